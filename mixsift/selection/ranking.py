"""A search's table, whose rows open as fits."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import pandas as pd

from mixsift.backends.protocol import Backend, Fitter
from mixsift.errors import MixsiftError
from mixsift.formulas.terms import Formula
from mixsift.inference.fitted import IGNORES_SELECTION, Toolkit
from mixsift.model.estimate import Estimate
from mixsift.model.predictor import Model
from mixsift.model.problem import Problem
from mixsift.selection.conclusions.contest import Contest, Victory
from mixsift.selection.search.folds import Folds


class Plan(NamedTuple):
    """What to search, and how to rank it."""

    space: Sequence[Formula]
    """A `Space`, or a list."""
    backend: Backend
    criterion: str | None
    top: int | None
    toolkit: Toolkit
    folds: Folds | None = None
    """If the criterion is cross-validation."""


class Coverage(NamedTuple):
    n_candidates: int
    n_fitted: int
    stopped: str
    """Why the search ended before it had proved its ranking, if it did."""
    view: str = ""
    """Which of the search's candidates the table is restricted to, if it is."""


class Ranking:
    """Candidates ranked best first. `table` lists them, and `ranking[i]` is row i as a whole `Fit`."""

    def __init__(
        self,
        problem: Problem,
        plan: Plan,
        fitter: Fitter,
        table: pd.DataFrame,
        models: list[Model],
        coverage: Coverage,
        estimates: dict[Model, Estimate],
    ) -> None:
        self.problem, self.plan, self.fitter, self.coverage = problem, plan, fitter, coverage
        self.table, self.models, self.estimates = table, models, estimates
        self.criterion, self.method = str(plan.criterion), fitter.method
        self.n_candidates, self.n_fitted = coverage.n_candidates, coverage.n_fitted
        self.nobs, self.n_dropped = problem.design.n, problem.design.n_dropped
        screened = (getattr(plan.backend, "screen", None) or self.n_candidates) < self.n_candidates
        self.proven = not coverage.stopped and not screened
        """Whether the search ran to its end, so that no candidate outside `table` is better than those in it."""
        self.contest: Contest | None = None
        """The search that the tests of the first row allow for, if they do."""
        self._winner: Any = None

    @classmethod
    def of(cls, other: "Ranking") -> Self:
        """A ranking as this kind of one."""
        found = cls(other.problem, other.plan, other.fitter, other.table, other.models, other.coverage, other.estimates)
        found.contest = other.contest
        return found

    def __len__(self) -> int:
        return len(self.models)

    def __getitem__(self, row: int) -> Any:
        model, listed = self.models[operator.index(row)], self.table.iloc[row]
        if listed["status"] == "failed":
            raise MixsiftError(f"{model.formula} could not be fitted. {listed['note']}")
        fit = self.fit_of(model)
        self.estimates[model] = fit.estimate
        if self.contest and model == self.models[0] and not fit.posterior:
            if self._winner is None:
                self._winner = Victory.of(self.contest, fit)
            return self._winner
        return replace(fit, remarks=(IGNORES_SELECTION,)) if self.n_candidates > 1 else fit

    def fit_of(self, model: Model) -> Any:
        """A candidate as a whole fit, which the ranking does not keep."""
        estimate = self.estimates.get(model) or self.fitter.estimate(model)
        return self.plan.toolkit.fit(self.problem, model, estimate, self.method, self.plan.backend)

    def __iter__(self) -> Iterator[Any]:
        """The fits in order, without those that failed."""
        return (self[row] for row, status in enumerate(self.table["status"]) if status != "failed")

    @property
    def best(self) -> Any:
        """The winner, whose p-values and intervals allow for the search."""
        return self[0]

    def head(self, count: int) -> Self:
        """The best `count` rows, with weights that sum to 1 over them."""
        return self._with_rows(slice(count), self.models[:count], self.coverage)

    def restricted(self, rows: Sequence[int], what: str) -> Self:
        """The ranking of `rows` alone, which `what` describes."""
        coverage = self.coverage._replace(view=f"{what}, among {self.scope}")
        return self._with_rows(list(rows), [self.models[row] for row in rows], coverage)

    def _with_rows(self, rows: slice | list[int], models: list[Model], coverage: Coverage) -> Self:
        table = self.table.iloc[rows].reset_index(drop=True)
        if isinstance(rows, list):
            table["delta"] -= table["delta"].iloc[0]
            # Stacking weights belong to the whole set, and the error of a difference to the winner.
            table = table.drop(columns="stacking", errors="ignore")
            if rows[0] and "delta_se" in table:
                table["delta_se"] = np.nan
        # Rows far behind the winner have weights that underflow to zero.
        support = table["weight"] if table["weight"].sum() > 1e-200 else np.exp(-0.5 * table["delta"]).fillna(0)
        table["weight"] = support / support.sum()
        found = type(self)(self.problem, self.plan, self.fitter, table, models, coverage, self.estimates)
        found.contest = self.contest if models[:1] == self.models[:1] else None
        return found

    @property
    def scope(self) -> str:
        """Which candidates the table holds, in words."""
        if self.coverage.view:
            return f"{len(self):,} from {self.coverage.view}"
        fitted, total = f"{self.n_fitted:,} fits", f"{self.n_candidates:,}"
        if self.coverage.stopped:
            return f"unproven: the best found in {fitted} of {total} candidates, when {self.coverage.stopped}"
        if len(self) < self.n_candidates:
            return f"the provably best {len(self):,} of {total}, from {fitted}; weights cover these alone"
        return f"all {total}"

    def labelled(self, conclusion: pd.DataFrame) -> pd.DataFrame:
        """A table drawn from these rows, marked with `scope`. Its corner says so if candidates are left out."""
        conclusion.attrs["scope"] = self.scope
        if len(self) < self.n_candidates:
            conclusion.columns.name = f"over the {len(self):,} models kept"
        return conclusion

    def __repr__(self) -> str:
        return f"<Selection by {self.criterion} of {self.scope}; best {self.models[0].formula}>"


AnyRanking = TypeVar("AnyRanking", bound=Ranking)
