"""The result of `build_up`."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mixsift.errors import MixsiftError, unknown
from mixsift.report import plots
from mixsift.report.calls import Source, call
from mixsift.report.cells import cell
from mixsift.report.document import Facts, Section, Table
from mixsift.report.result import Account, Plot, Result
from mixsift.results import model_table, reproduction
from mixsift.results.fit import Fit
from mixsift.results.saving import models as saving
from mixsift.results.saving.standins import Loader, backend_state
from mixsift.selection.steps import INDIVIDUAL, levels_of

_NOT_SHOWN = ["formula", "loglik", "aicc", "hqic", "distribution", "status", "note"]


class Ladder(Result):
    """The steps in `table`. `ladder[2]` or `ladder["random slopes"]` is a step's whole `Fit`."""

    saved_kind = "ladder"

    def __init__(self, table: pd.DataFrame, fits: Sequence[Fit | None], alpha: float) -> None:
        empty = fits[0]
        assert empty is not None
        self.table, self._fits, self.alpha = table, list(fits), alpha
        self.problem, self.family, self.method, self.nobs = empty.problem, empty.family, empty.method, empty.nobs

    def __len__(self) -> int:
        return len(self._fits)

    def __iter__(self) -> Iterator[Fit]:
        """The steps that could be fitted."""
        return (fit for fit in self._fits if fit is not None)

    def __getitem__(self, step: int | str) -> Fit:
        names = self.table["step"].tolist()
        if isinstance(step, str) and step not in names:
            raise unknown("step", step, names)
        at = names.index(step) if isinstance(step, str) else step
        fit = self._fits[at]
        if fit is None:
            raise MixsiftError(f"The step {names[at]!r} failed. {self.table['note'].iloc[at]}")
        return fit

    @property
    def levels(self) -> pd.Series:
        """Each predictor's level: the grouping factor within which it is constant, or `individual`."""
        found = {name: ":".join(group) or INDIVIDUAL for name, group in levels_of(self.problem.design).items()}
        return pd.Series(found, dtype=object, name="level").rename_axis("predictor")

    @property
    def supported(self) -> int:
        """The last step whose test has p below `alpha`, or 0."""
        return int(np.flatnonzero(self.table["p"] < self.alpha).max(initial=0))

    @property
    def best(self) -> Fit:
        """The fit at which the evidence stops."""
        return self[self.supported]

    @property
    def conclusion(self) -> str:
        """Where the evidence stops, in words."""
        table, last, bar = self.table, self.supported, f"at the {100 * self.alpha:g}% level"
        names, weak = table["step"], table["p"] >= self.alpha
        sentences = [f"There is no evidence {bar} that the groups differ in the empty model."] * bool(weak.iloc[0])
        if len(table) == 1:
            sentences.append("The formula has nothing to add to the empty model.")
        elif last == len(table) - 1:
            sentences.append(f"The evidence reaches the last step, {names[last]}, which improves the fit {bar}.")
        else:
            sentences.append(f"The evidence stops at step {last}, {names[last]}: no later test is significant {bar}.")
        skipped, untested = names[weak].loc[1:last], names[table["p"].isna()]
        if len(skipped):
            sentences.append(f"On the way, adding {reproduction.in_words(skipped)} did not improve the fit.")
        if len(untested):
            sentences.append(f"There is no test of {reproduction.in_words(untested)}.")
        return " ".join(sentences)

    def sections(self) -> list[Section]:
        """What `summary` shows."""
        table, design = self.table, self.problem.design
        facts = [
            ("Formula", str(design.formula)),
            ("Family", "; ".join(filter(None, [self.family, self[0].likelihood.description]))),
            ("Method", self.method),
            ("Rows", f"{design.n:,} used, {design.n_dropped:,} dropped"),
            *(
                (f"Level {level}", ", ".join(each.index))
                for level, each in self.levels.groupby(self.levels, sort=False)
            ),
        ]
        shown = table.drop(columns=_NOT_SHOWN).assign(step=table["step"].str.removesuffix(" predictors"))
        estimates = pd.DataFrame({str(at): _estimates(fit) for at, fit in enumerate(self._fits) if fit})
        estimates = estimates.loc[list(dict.fromkeys(name for fit in self for name in fit.linear_names))].rename_axis(
            "term"
        )
        flagged = table[table["status"] != "ok"]
        key = (
            "deviance is -2 log-likelihood. Each step is tested against the one before, and the empty model against "
            "one without groups; tests of variances use the boundary mixture. r2 is Snijders and Bosker's, and "
            "explained is Raudenbush and Bryk's fall in each level's variance from the empty model."
        )
        return [
            Section("Model-building ladder", [Facts(facts)]),
            Section("Steps", [Table(shown.rename_axis("row")), key]),
            Section(
                "Coefficients", [Table(estimates, ()), "Standard errors are in parentheses. ms.table() gives more."]
            ),
            Section("Models", [Facts([(str(at), formula) for at, formula in table["formula"].items()])]),
            Section(
                "Conclusion",
                [self.conclusion, *(f"Step {row.Index} is {row.status}: {row.note}" for row in flagged.itertuples())],
            ),
        ]

    def _answer(self, sections: Sequence[Section]) -> list[Section]:
        return [each for each in sections if each.title == "Conclusion"]

    def _report_sections(self) -> list[Section]:
        return [
            *(each for each in self.sections() if each.title != "Coefficients"),
            *model_table.table(self, title="Estimates at each step").sections(),
        ]

    def tables(self) -> dict[str, pd.DataFrame]:
        estimates = {step: fit.tidy() for step, fit in zip(self.table["step"], self._fits, strict=True) if fit}
        found = {"steps": self.table.rename_axis("row"), "levels": self.levels.to_frame()}
        return found | {"coefficients": pd.concat(estimates, names=["step"])}

    def __repr__(self) -> str:
        return f"<Ladder of {len(self)} steps to {self.problem.design.formula}, {self.family}>"

    def tested_by(self, df: str) -> "Ladder":
        other = copy.copy(self)
        other._fits = [fit and fit.tested_by(df) for fit in self._fits]
        return other

    def _plots(self) -> dict[str, Plot]:
        return {"steps": Plot("AIC and BIC at each step of the ladder.", self._draw_steps)}

    def _draw_steps(self, figure: Any) -> None:
        (axes,) = plots.panels(figure, size=(6.0, plots.rows_height(self.table["step"].tolist())))
        lines = [axes.plot(self.table[name], range(len(self)), "o-")[0] for name in ("aic", "bic")]
        plots.name_rows(axes, self.table["step"].tolist())
        plots.titles(axes, "criterion (smaller is better)")
        plots.legend(figure, lines, ["AIC", "BIC"])

    def _account(self) -> Account:
        problem, formula = self.problem, self.problem.design.formula
        sentences = [
            reproduction.rows_sentence(problem),
            f"We built {formula}, in the {reproduction.family_in_words(self.family)} family,",
            f"in steps: {reproduction.in_words(self.table['step'])}.",
            reproduction.method_sentence(self.method),
            "Each step was compared with the one before by a likelihood-ratio test, on the same rows.",
            self.conclusion,
            reproduction.software_sentence(self.versions()),
        ]
        options = {
            "family": self.family,
            "backend": reproduction.backend_argument(self[0].backend),
            "alpha": self.alpha,
            **reproduction.problem_options(problem, [self.family]),
        }
        source = reproduction.preamble(problem) + call("build_up", [str(formula), Source("data")], options)
        data = [reproduction.data_section(problem)]
        return Account(f"Building up a model of {formula.response}", str(formula), " ".join(sentences), source, data)

    def to_state(self) -> dict[str, Any]:
        steps = [
            fit
            and {
                "model": saving.model_state(fit.model),
                "estimate": saving.estimate_state(self.problem, fit.model, fit.estimate, fit.toolkit),
            }
            for fit in self._fits
        ]
        shared = {"problem": saving.problem_state(self.problem), "backend": backend_state(self[0].backend)}
        return shared | {"method": self.method, "alpha": self.alpha, "table": self.table, "steps": steps}


def _estimates(fit: Fit) -> pd.Series:
    table = fit.tidy(thresholds=True)
    texts = [f"{cell(row.estimate)} ({cell(row.se)})" if pd.notna(row.se) else "–" for row in table.itertuples()]
    return pd.Series(texts, table.index, object).groupby(level=0).first()


def restored_ladder(state: dict[str, Any], loader: Loader) -> Ladder:
    problem = saving.restored_problem(state["problem"], loader.functions)
    fits = [step and saving.restored_fit(step, problem, state, loader) for step in state["steps"]]
    return Ladder(state["table"], fits, state["alpha"])
