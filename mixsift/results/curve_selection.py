"""Several curves fitted to the same rows, and ranked."""

from functools import cached_property, partial
from typing import Any, Self

import pandas as pd

from mixsift.curves import nesting
from mixsift.curves.specification import Sample
from mixsift.errors import MixsiftError, unknown
from mixsift.report.calls import Source, call
from mixsift.report.document import Facts, Section, Table
from mixsift.report.result import Account, Plot, Result
from mixsift.report.text import Summary
from mixsift.results.curve import CurveFit, how_fitted, weights_source
from mixsift.results.plots import curves as plots
from mixsift.results.saving.standins import Loader


class CurveSelection(Result):
    """Curves ranked best first. `ranking[0]` and `ranking["logistic"]` are whole fits."""

    saved_kind = "curve-selection"

    def __init__(
        self,
        formula: str,
        criterion: str,
        sample: Sample,
        table: pd.DataFrame,
        fits: dict[str, CurveFit],
        same_as: dict[str, str],
    ) -> None:
        self.formula, self.criterion, self.sample, self.table, self.fits = formula, criterion, sample, table, fits
        self.same_as = same_as
        """Each curve that was left out of the table as another spelling, with the one that stands for it."""
        self.nobs, self.n_dropped = len(sample.frame), sample.n_dropped
        self.n_candidates, self.n_fitted = len(table), int((table["status"] != "failed").sum())

    @property
    def best(self) -> CurveFit:
        return self[0]

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, row: int | str) -> CurveFit:
        name = row if isinstance(row, str) else self.table["curve"].iloc[row]
        if name in self.fits:
            return self.fits[name]
        reasons = self.table.loc[self.table["curve"] == name, "note"]
        if len(reasons):
            raise MixsiftError(f"The curve {name} failed: {reasons.iloc[0]}")
        raise unknown("curve in this ranking called", name, self.fits)

    def __repr__(self) -> str:
        return str(self.summary())

    def _ranked_fits(self) -> dict[str, CurveFit]:
        return {name: self.fits[name] for name in self.table["curve"] if name in self.fits}

    @cached_property
    def f_tests(self) -> pd.DataFrame:
        """An F test for each pair of nested curves. A small p favours the larger."""
        return nesting.f_tests(self._ranked_fits())

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"ranking": self.table, "f tests": self.f_tests, "parameters": self.best.table}

    def sections(self, rows: int = 20) -> list[Section]:
        """What `summary` shows."""
        facts = [
            ("Formula", self.formula),
            ("Curves", f"{self.n_candidates} distinct, {self.n_fitted} fitted"),
            ("Ranked by", self.criterion.upper()),
            *how_fitted(self.best.loss, self.sample),
        ]
        shown = self.table.head(rows)
        notes = [f"{name}: {note}" for name, note in zip(shown["curve"], shown["note"], strict=True) if note]
        ranking = Table(shown.drop(columns=["formula", "note"]).rename_axis("row"))
        leaders = set(shown["curve"].head(5))
        tests = self.f_tests[self.f_tests["smaller"].isin(leaders) | self.f_tests["larger"].isin(leaders)]
        tested = [Section("F tests of nested curves, where one is among the best five", [Table(tests)])]
        return [
            Section("Search", [Facts(facts)]),
            Section("Ranking", [ranking, *notes]),
            *tested * (len(tests) > 0),
            *self.best.sections(),
        ]

    def summary(self, rows: int = 20) -> Summary:
        """The search, its best `rows` curves, the F tests and the winner."""
        return Summary.of(self.sections(rows))

    def _plots(self) -> dict[str, Plot]:
        fits = self._ranked_fits()
        axes = {tuple(fit.specification.predictors.values()) for fit in fits.values()}
        rivals = Plot("The leading curves, and the residuals of the best.", partial(plots.rival_curves, fits))
        comparable = len(axes) == 1 and len(self.best.rows.columns) == 1
        return ({"curves": rivals} if comparable else {}) | self.best._plots()

    def _account(self) -> Account:
        options = {
            "curves": [*self.table["curve"], *self.same_as],
            "criterion": self.criterion,
            "loss": self.best.loss,
            "weights": weights_source(self.sample),
        }
        text = (
            f"{self.n_candidates} curves were fitted to the same observations and ranked by {self.criterion.upper()}. "
            f"{self.best._account().methods} They do not allow for the choice among curves."
        )
        return Account(
            "Curves ranked", self.formula, text, call("select_curve", [self.formula, Source("data")], options)
        )

    def to_state(self) -> dict[str, Any]:
        return {
            "formula": self.formula,
            "criterion": self.criterion,
            "rows": self.sample.state(self.formula),
            "table": self.table,
            "fits": {name: fit.own_state() for name, fit in self.fits.items()},
            "same_as": self.same_as,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], loader: Loader) -> Self:
        sample = Sample(**state["rows"])
        fits = {name: CurveFit.restored(own, sample) for name, own in state["fits"].items()}
        return cls(state["formula"], state["criterion"], sample, state["table"], fits, state["same_as"])
