"""Mixed curves fitted to the same rows, and ranked."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from mixsift.arguments import share, whole_number
from mixsift.criteria import criterion_of
from mixsift.curves.mixed.estimates import method_of
from mixsift.curves.mixed.fitting import Accuracy, Estimate
from mixsift.curves.mixed.space import Candidate
from mixsift.curves.mixed.structure import Structure
from mixsift.curves.mixed.study import Study
from mixsift.curves.specification import Sample, Specification, specify
from mixsift.errors import MixsiftError
from mixsift.inference.fitted import IGNORES_SELECTION
from mixsift.report.calls import Source, call
from mixsift.report.document import Facts, Section, Table
from mixsift.report.result import Account, Plot, Result
from mixsift.report.text import Summary
from mixsift.results.curve import weights_source
from mixsift.results.curve_average import CurveAverage
from mixsift.results.curve_mixed import MixedCurveFit, asked_state, backend_source, restored_structure
from mixsift.results.plots import mixed_curves as plots
from mixsift.results.saving.standins import Loader

_KINDS = ("curve", "random", "covariate", "error")


class Search(NamedTuple):
    """What was searched, and how."""

    formula: str
    curves: Mapping[str, Specification]
    fullest: Structure
    errors: Sequence[str]
    criterion: str
    accuracy: Accuracy
    points: int
    same_as: dict[str, str]


class MixedCurveSelection(Result):
    """Candidates ranked best first. `table` lists them, and `ranking[i]` is row i as a whole `MixedCurveFit`."""

    saved_kind = "mixed-curve-selection"

    def __init__(
        self, search: Search, sample: Sample, table: pd.DataFrame, rows: Sequence[tuple[Candidate, Estimate | None]]
    ) -> None:
        self.search, self.sample, self.table, self.rows = search, sample, table, rows
        self.formula, self.criterion = search.formula, search.criterion
        self.method = method_of(search.points, not search.fullest.blocks)
        self.same_as = search.same_as
        """Each candidate that was left out as another's spelling, with the one that stands for it."""
        self.nobs, self.n_dropped = len(sample.frame), sample.n_dropped
        self.n_candidates, self.n_fitted = len(table), int((table["status"] != "failed").sum())

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, row: int) -> MixedCurveFit:
        candidate, estimate = self.rows[operator.index(row)]
        if estimate is None:
            raise MixsiftError(f"{candidate} could not be fitted. {self.table['note'].iloc[row]}")
        study = Study(self.search.curves[candidate.curve], candidate.structure, self.sample)
        return MixedCurveFit(study, estimate, Accuracy(self.search.points), (IGNORES_SELECTION,))

    def __iter__(self) -> Iterator[MixedCurveFit]:
        """The fits in order, without those that failed."""
        return (self[row] for row in range(self.n_fitted))

    @property
    def best(self) -> MixedCurveFit:
        return self[0]

    def head(self, count: int) -> Self:
        """The best `count` rows, with weights that sum to 1 over them."""
        table = self.table.head(whole_number("count", count, 1))
        table = table.assign(weight=table["weight"] / table["weight"].sum())
        return type(self)(self.search, self.sample, table, self.rows[: len(table)])

    def confidence_set(self, level: float = 0.95) -> Self:
        """The fewest best candidates whose weights reach `level`, with any that tie with the last."""
        weights = self.table["weight"].to_numpy()
        last = np.searchsorted(np.cumsum(weights), share("level", level) * weights.sum() - 1e-12)
        return self.head(int(np.sum(weights >= weights[last])))

    def importance(self) -> pd.DataFrame:
        """For each curve, varying parameter, covariate term and error model, the weight of the rows that have it."""
        pairs = zip(self.rows[: self.n_fitted], self.table["weight"], strict=False)
        found = [(*feature, weight) for (candidate, _), weight in pairs for feature in candidate.features]
        grouped = pd.DataFrame(found, columns=["kind", "term", "weight"]).groupby(["kind", "term"])["weight"]
        table = grouped.agg(importance="sum", n_models="size").reset_index("kind")
        table = table.sort_values("importance", ascending=False, kind="stable")
        table = table.sort_values("kind", key=lambda kinds: kinds.map(_KINDS.index), kind="stable")
        return table.assign(importance=table["importance"].clip(upper=1))[["importance", "kind", "n_models"]]

    def average(self, *, level: float = 0.95) -> CurveAverage:
        """Coefficients, derived quantities and predictions, averaged over the candidates by their weights."""
        return CurveAverage(self.__getitem__, self.table["weight"].to_numpy(), level)

    def sections(self, rows: int = 10) -> list[Section]:
        """What `summary` shows."""
        left_out = f", and {len(self.same_as):,} that are these under other names" * bool(self.same_as)
        facts = [
            ("Formula", self.formula),
            ("Candidates", f"{self.n_candidates:,}, of which {self.n_fitted:,} were fitted{left_out}"),
            ("Ranked by", self.criterion.upper()),
            ("Method", self.method),
            ("Rows", f"{self.nobs:,} used, {self.n_dropped:,} dropped"),
        ]
        constant = [name for name in ("curve", "random", "covariates", "error") if self.table[name].nunique() == 1]
        shown = self.table.head(rows).drop(columns=["formula", "note", *constant]).rename_axis("row")
        best, estimate = self.rows[0]
        swapped = [
            str(row)
            for row, (candidate, own) in enumerate(self.rows[:rows])
            if own and estimate and candidate.curve == best.curve and own.branch != estimate.branch
        ]
        notes = [f"Two rates or terms have changed places, from the best model, in rows {', '.join(swapped)}."]
        return [
            Section("Search", [Facts(facts)]),
            Section("Ranking", [Table(shown), *notes * bool(swapped)]),
            Section("Importance", [Table(self.importance())]),
            *self.best.sections(),
        ]

    def summary(self, rows: int = 10) -> Summary:
        """The search, its best `rows` candidates, and the winner."""
        return Summary.of(self.sections(rows))

    def __repr__(self) -> str:
        return f"<MixedCurveSelection by {self.criterion} of {len(self):,}; best {self.rows[0][0]}>"

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"ranking": self.table.rename_axis("row"), "importance": self.importance()} | self.best.tables()

    def _plots(self) -> dict[str, Plot]:
        weights = Plot("The weight behind each choice.", partial(plots.importance, self.importance()["importance"]))
        return self.best._plots() | {"importance": weights}

    def _account(self) -> Account:
        search = self.search
        options = {
            "curves": list(search.curves),
            **search.fullest.options(),
            "error": list(search.errors),
            "backend": backend_source(search.accuracy),
            "criterion": self.criterion,
            "weights": weights_source(self.sample),
        }
        text = (
            f"{self.n_candidates:,} candidates were fitted to the same observations and ranked by "
            f"{criterion_of(self.criterion).title}. The best had a weight of {self.table['weight'].iloc[0]:.3f}. "
            f"{self.best._account().methods}"
        )
        source = call("select_curve", [self.formula, Source("data")], options)
        return Account("Curves ranked", self.formula, text, source)

    def to_state(self) -> dict[str, Any]:
        search = self.search._asdict() | {
            "curves": {name: asked_state(each) for name, each in self.search.curves.items()},
            "fullest": self.search.fullest._asdict(),
            "accuracy": self.search.accuracy._asdict(),
        }
        candidates = [
            {"curve": curve, "structure": structure._asdict(), "estimate": estimate and estimate._asdict()}
            for (curve, structure), estimate in self.rows
        ]
        rows = self.sample.state(f"{self.formula} {self.search.fullest}")
        return {"rows": rows, "search": search, "table": self.table, "candidates": candidates}

    @classmethod
    def from_state(cls, state: dict[str, Any], loader: Loader) -> Self:
        sample, saved = Sample(**state["rows"]), state["search"]
        search = Search(**saved)._replace(
            curves={name: specify(frame=sample.frame, **asked) for name, asked in saved["curves"].items()},
            fullest=restored_structure(saved["fullest"]),
            accuracy=Accuracy(**saved["accuracy"]),
        )
        rows = [
            (
                Candidate(each["curve"], restored_structure(each["structure"])),
                each["estimate"] and Estimate(**each["estimate"]),
            )
            for each in state["candidates"]
        ]
        return cls(search, sample, state["table"], rows)
