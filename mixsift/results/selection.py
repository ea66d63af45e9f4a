"""The result of a search: a ranking with its summary, plots, report and saved state."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import pandas as pd

from mixsift.criteria import criterion_of
from mixsift.model.predictor import Model
from mixsift.report.calls import Source, call
from mixsift.report.document import Facts, Section, Table
from mixsift.report.result import Account, Plot, Result
from mixsift.report.text import Summary
from mixsift.results import answers, reproduction
from mixsift.results.checks import with_all_checks
from mixsift.results.plots import ranking as ranking_plots
from mixsift.results.saving import rankings as saving
from mixsift.results.saving.contests import shape_state
from mixsift.selection.conclusions import views
from mixsift.selection.ranking import Coverage, Ranking

_REPORTED_ROWS = 30


class Selection(Ranking, Result):
    """Candidates ranked best first, and what can be concluded from them."""

    saved_kind = "selection"

    importance, confidence_set, significant = views.importance, views.confidence_set, views.significant
    average, stability = views.average, views.stability

    _df = "auto"

    def __getitem__(self, row: int) -> Any:
        return super().__getitem__(row).tested_by(self._df)

    def tested_by(self, df: str) -> Self:
        other = copy.copy(self)
        other._df = self._df if df == "auto" else df
        return other

    def _with_rows(self, rows: slice | list[int], models: list[Model], coverage: Coverage) -> Self:
        return super()._with_rows(rows, models, coverage).tested_by(self._df)

    def sections(self, rows: int = 10, *, selection: str = "adjust") -> list[Section]:
        """What `summary` shows."""
        facts: list[tuple[str, object]] = [
            ("Fullest model", self.problem.design.formula),
            ("Families", ", ".join(self.problem.families)),
            ("Candidates", self.scope),
            ("Ranked by", self.criterion.upper() + self._folds_aside),
            ("Method", self.method),
            ("Rows", f"{self.nobs:,} used, {self.n_dropped:,} dropped"),
        ]
        shown = self.table.head(rows).drop(columns="note").rename_axis("row")
        winner = self.best.sections(selection=selection) if selection != "adjust" else self.best.sections()
        return [Section("Search", [Facts(facts)]), Section("Ranking", [Table(shown)]), *winner]

    def summary(self, rows: int = 10, *, selection: str = "adjust") -> Summary:
        """The search, its best `rows` candidates, and the winner, whose tests are plain if `selection` is `ignore`."""
        return Summary.of(self.sections(rows, selection=selection))

    @property
    def _folds_aside(self) -> str:
        return reproduction.aside(self.plan.folds.description if self.plan.folds else "")

    def _report_sections(self) -> list[Section]:
        flagged = self.table[self.table["status"] != "ok"].value_counts(["status", "note"]).rename("candidates")
        more = [f"{len(flagged) - _REPORTED_ROWS:,} rarer reasons are in the exported ranking."] * (
            len(flagged) > _REPORTED_ROWS
        )
        return [
            *with_all_checks(self.best, self.sections(_REPORTED_ROWS)),
            Section("Importance", [Table(self.importance()), f"Candidates covered: {self.scope}."]),
            *[Section("Flagged candidates", [Table(flagged.head(_REPORTED_ROWS).to_frame()), *more])]
            * bool(len(flagged)),
        ]

    def _answer(self, sections: Sequence[Section]) -> list[Section]:
        return [answers.of_ranking(self, sections)]

    def _plots(self) -> dict[str, Plot]:
        winner = {
            kind: plot._replace(caption=f"Best model. {plot.caption}") for kind, plot in self.best._plots().items()
        }
        return {
            "ranking": Plot(
                "The terms of the best models, under each model's weight.", partial(ranking_plots.grid, self)
            ),
            "importance": Plot("The weight behind each term.", partial(ranking_plots.importance, self)),
        } | winner

    def tables(self) -> dict[str, pd.DataFrame]:
        """The whole ranking, each term's importance, and the tables of the best model, by name."""
        return {"ranking": self.table.rename_axis("row"), "importance": self.importance()} | self.best.tables()

    def _packages(self) -> list[str]:
        return [*super()._packages(), *self.plan.toolkit.packages(self.plan.backend)]

    def _account(self) -> Account:
        problem, plan = self.problem, self.plan
        families, fullest = list(problem.families), problem.design.formula
        options = {
            "family": families if len(families) > 1 else families[0],
            "backend": reproduction.backend_argument(plan.backend),
            "criterion": self.criterion,
            "reml": problem.reml or None,
            **({"folds": folds.k, "seed": folds.seed, "leave_out": folds.leave_out} if (folds := plan.folds) else {}),
            "top": plan.top,
            **shape_state(plan.space),
            "selection": "ignore" if self.n_candidates > 1 and not (self.contest or self.coverage.view) else None,
            **reproduction.problem_options(problem, families),
        }
        formulas = [str(each) for each in problem.formulas] or str(fullest)
        source = reproduction.preamble(problem) + call("select", [formulas, Source("data")], options)
        if not self.proven or self.coverage.view:
            source += f"\n# The call runs the whole search. This report shows only {self.scope}."
        subtitle = f"{len(problem.formulas):,} listed formulas" if problem.formulas else str(fullest)
        data = [reproduction.data_section(problem)]
        return Account(f"Model selection for {fullest.response}", subtitle, self._methods(), source, data)

    def _methods(self) -> str:
        problem, best, statuses = self.problem, self.best, self.table["status"].value_counts()
        within = f"nested within {problem.design.formula}"
        families = reproduction.in_words(map(reproduction.family_in_words, problem.families))
        families += " families" if len(problem.families) > 1 else " family"
        flagged = reproduction.in_words(
            f"{count:,} {status}" for status, count in statuses.drop("ok", errors="ignore").items()
        )
        lead = ""
        if len(self) > 1 and self.table["status"].iloc[1] != "failed":
            lead = f"; the next was {self.table['delta'].iloc[1]:.2f} behind in {self.criterion.upper()}"
        sentences = [
            reproduction.rows_sentence(problem),
            f"We considered {self.n_candidates:,} candidate models {'from a list' if problem.formulas else within},",
            f"in the {families}, all fitted to the same observations.",
            reproduction.shape_sentence(shape_state(self.plan.space)),
            reproduction.method_sentence(self.method),
            f"Candidates were ranked by {criterion_of(self.criterion).title}{self._folds_aside}.",
            f"The ranking holds: {self.scope}." * (len(self) < self.n_candidates or not self.proven),
            f"The fits ranked include {flagged}." * bool(flagged),
            f"The best model was {best._in_words()},",
            f"with a weight of {self.table['weight'].iloc[0]:.3f}{lead}.",
            best._tests_sentence(),
            *best._cautions(),
            reproduction.software_sentence(self.versions()),
        ]
        return " ".join(filter(None, sentences))

    def to_state(self) -> dict[str, Any]:
        return saving.ranking_state(self)
