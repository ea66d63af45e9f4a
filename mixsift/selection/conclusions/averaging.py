"""Coefficients and predictions averaged over a ranking's models by their weights."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from mixsift.distributions import normal_multiplier
from mixsift.errors import MixsiftError, listing
from mixsift.model.estimate import Estimate
from mixsift.model.predictor import Model
from mixsift.report.document import Facts, Section, Table
from mixsift.report.text import Summary
from mixsift.selection.conclusions.blending import Blend
from mixsift.selection.conclusions.fullest import fullest_limits, holding
from mixsift.selection.conclusions.matching import Matching
from mixsift.selection.execution.workers import thread_count, threads
from mixsift.selection.ranking import Ranking

_NEGLIGIBLE = 1e-7
"""The share of the weight that may be left out, of all models and of those that have any one coefficient."""
_MINOR = 1e-3
"""The share of the weight, likewise, whose models may have normal intervals in place of their own tests'."""
T = TypeVar("T")


class _Parameters(NamedTuple):
    """The rows of the models that matter, and arrays of (those models, names)."""

    rows: np.ndarray
    present: np.ndarray
    values: np.ndarray
    variances: np.ndarray


class Average:
    """A model average. Models are fitted in full when it first needs them."""

    def __init__(self, ranking: Ranking, level: float, n_jobs: int | None) -> None:
        self._ranking, self._threads, self._multiplier = ranking, thread_count(n_jobs), normal_multiplier(level)
        fitted = ranking.table[ranking.table["status"] != "failed"].sort_values(
            "weight", ascending=False, kind="stable"
        )
        self._models = [ranking.models[row] for row in fitted.index]
        self._weights = fitted["weight"].to_numpy()
        self._estimates: dict[Model, Estimate] = {}
        self.level, self.scope, self.n_models = level, ranking.scope, len(fitted)
        self.families = list(dict.fromkeys(fitted["family"]))

    @property
    def full(self) -> pd.DataFrame:
        """Each coefficient averaged over all models, as zero where it is absent, with its unconditional SE."""
        return self._table(conditional=False).iloc[: self._n_coefficients]

    @property
    def conditional(self) -> pd.DataFrame:
        """Each coefficient averaged over the models that have it."""
        return self._table(conditional=True).iloc[: self._n_coefficients]

    @property
    def coef(self) -> pd.Series:
        """The estimates of `full`."""
        return self._moments(conditional=False)[0]["estimate"].iloc[: self._n_coefficients].rename("coef")

    @property
    def se(self) -> pd.Series:
        return self._moments(conditional=False)[0]["se"].iloc[: self._n_coefficients]

    @property
    def thresholds(self) -> pd.DataFrame | None:
        table = self._table(conditional=False).iloc[self._n_coefficients :]
        return table.rename_axis("threshold") if len(table) else None

    def predict(
        self,
        data: Any = None,
        *,
        scale: str = "response",
        interval: str | bool | None = None,
        level: float | None = None,
        **options: Any,
    ) -> pd.Series | pd.DataFrame:
        """The weighted mean of the models' predictions. Arguments and result are those of `Fit.predict`.

        Standard errors and intervals add the spread between the models to each model's own uncertainty.
        """
        if scale == "link":
            self._require_one_family("linear predictors")
        level = self.level if level is None else level
        rows = np.flatnonzero(_matters(self._weights))
        families = [self._ranking.problem.families[name] for name in self.families]
        blend = Blend(families, scale, interval, level)
        each = self._each(rows, lambda fit: fit.predict(data, scale=scale, interval=interval, level=level, **options))
        for weight, predicted in zip(self._weights[rows] / self._weights[rows].sum(), each, strict=True):
            blend.add(weight, predicted)
        return blend.result()

    def sections(self) -> list[Section]:
        """What `summary` shows."""
        facts: list[tuple[str, object]] = [
            ("Models", self.scope),
            ("Families", ", ".join(self.families)),
            ("Weights", self._ranking.criterion.upper()),
        ]
        if len(self.families) > 1:
            why = "Families differ, so only predictions are averaged. For coefficients, choose one with family=."
            return [Section("Model average", [Facts(facts), why])]
        limits = f"Standard errors and {100 * self.level:g}% limits include the spread between models."
        notes = [limits + " Limits also hold the fullest model's." * bool(len(self._fullest_limits))]
        unbounded = self.coef.index[self.coef.isna()]
        if len(unbounded):
            notes.append(
                f"There is no average for {listing(unbounded)}: in some models it is separated, in a smooth, "
                "or coded another way."
            )
        thresholds = self.thresholds
        return [
            Section("Model average", [Facts(facts), *notes]),
            Section("Full average: zero where absent", [Table(self.full)]),
            Section("Conditional average: where present", [Table(self.conditional)]),
            *([] if thresholds is None else [Section("Thresholds", [Table(thresholds)])]),
        ]

    def summary(self) -> Summary:
        return Summary.of(self.sections())

    def __repr__(self) -> str:
        return f"<Average over {self.scope}>"

    def _require_one_family(self, what: str) -> None:
        if len(self.families) > 1:
            raise MixsiftError(
                f"The models differ in family or link ({listing(self.families)}), so their {what} cannot be averaged. "
                f"Average predictions, or choose one: average(family={self.families[0]!r})."
            )

    def _each(self, rows: Sequence[int] | np.ndarray, read: Callable[[Any], T]) -> Iterator[T]:
        ranking = self._ranking

        def one(row: int) -> T:
            model = self._models[row]
            if model not in self._estimates:
                fit = ranking.fit_of(model)
                self._estimates[model] = fit.estimate
                return read(fit)
            return read(
                ranking.plan.toolkit.fit(
                    ranking.problem, model, self._estimates[model], ranking.method, ranking.plan.backend
                )
            )

        with threads(self._threads) as pool:
            yield from pool.map(one, rows)

    @cached_property
    def _matching(self) -> Matching:
        self._require_one_family("coefficients")
        return Matching(self._ranking.problem, self._models)

    @property
    def _n_coefficients(self) -> int:
        return len(self._matching.names)

    @cached_property
    def _names(self) -> pd.Index:
        """The coefficients, then the thresholds."""
        family = self._ranking.problem.families[self.families[0]]
        return pd.Index([*self._matching.names, *family.extra_names[: family.n_thresholds]], name="term")

    def _places(self, model: Model) -> np.ndarray:
        """Where a model's coefficients and thresholds are among `_names`."""
        return np.r_[self._matching.places(model), self._n_coefficients : len(self._names)]

    def _rows_that_matter(self, negligible: float) -> np.ndarray:
        holders = defaultdict(list)
        for row, model in enumerate(self._models):
            for place in self._matching.places(model).tolist():
                holders[place].append(row)
        needed = _matters(self._weights, negligible)
        for rows in map(np.array, holders.values()):
            needed[rows[_matters(self._weights[rows], negligible)]] = True
        return np.flatnonzero(needed)

    @cached_property
    def _parameters(self) -> _Parameters:
        rows = self._rows_that_matter(_NEGLIGIBLE)
        shape = len(rows), len(self._names)
        present, values, variances = np.zeros(shape, bool), np.zeros(shape), np.zeros(shape)
        for at, (model, estimate) in enumerate(self._each(rows, lambda fit: (fit.model, fit.estimate))):
            own, found = self._places(model), estimate.linear
            found[list(estimate.separated)] = np.nan
            present[at, own], values[at, own], variances[at, own] = True, found, np.diag(estimate.vcov)
            values[at, self._matching.undefined(model)] = np.nan
        return _Parameters(rows, present, values, variances)

    @cached_property
    def _margins(self) -> np.ndarray:
        """(models, names): half the width of each model's own interval."""
        margins, rows = self._multiplier * np.sqrt(self._parameters.variances), self._rows_that_matter(_MINOR)
        for row, table in zip(rows, self._each(rows, lambda fit: fit.tidy(self.level, thresholds=True)), strict=True):
            at = np.searchsorted(self._parameters.rows, row)
            margins[at, self._places(self._models[row])] = (table["upper"] - table["lower"]) / 2
        return np.asarray(margins)

    def _moments(self, *, conditional: bool) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
        """The estimates with their errors; each model's share in them; and the variance between models."""
        rows, present, values, variances = self._parameters
        shares = self._weights[rows, None] * (present | (not conditional))
        with np.errstate(invalid="ignore"):
            shares = shares / shares.sum(axis=0)
        values = np.where(shares > 0, values, 0)
        mean = (shares * values).sum(axis=0)
        between = (shares * (values - mean) ** 2).sum(axis=0)
        table = pd.DataFrame({"estimate": mean, "se": np.sqrt((shares * variances).sum(axis=0) + between)}, self._names)
        return self._ranking.labelled(table), shares, between

    def _table(self, *, conditional: bool) -> pd.DataFrame:
        table, shares, between = self._moments(conditional=conditional)
        margin = np.sqrt((shares * self._margins**2).sum(axis=0) + self._multiplier**2 * between)
        weights = self._weights[self._parameters.rows]
        weight = weights @ self._parameters.present / weights.sum()
        table = table.assign(lower=table["estimate"] - margin, upper=table["estimate"] + margin, weight=weight)
        return holding(table, self._fullest_limits)

    @cached_property
    def _fullest_limits(self) -> pd.DataFrame:
        return fullest_limits(self._ranking, self.families[0], self.level)


def _matters(weights: np.ndarray, negligible: float = _NEGLIGIBLE) -> np.ndarray:
    """Which of `weights`, largest first, come before a negligible tail."""
    return np.asarray(np.cumsum(weights[::-1])[::-1] > negligible * weights.sum())
