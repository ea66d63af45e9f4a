"""The numbers of a fitted curve: estimates, intervals, predictions and bands."""

import itertools
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from mixsift.arguments import tail_of
from mixsift.criteria import Scored
from mixsift.curves import algebra
from mixsift.curves.derived import delta_table, read_quantities
from mixsift.curves.form import Columns, finite
from mixsift.curves.losses import LOSSES
from mixsift.curves.solving import Solution
from mixsift.curves.specification import Sample, Specification, numeric
from mixsift.data.frames import as_frame
from mixsift.distributions import t_multiplier
from mixsift.errors import listing, unknown

INTERVALS = ("confidence", "prediction")


class CurveEstimates(Scored):
    """`params`, `se` and `vcov` are in the parameters and units of the user's equation."""

    def __init__(self, specification: Specification, sample: Sample, solution: Solution) -> None:
        self.specification, self.sample, self.solution = specification, sample, solution
        self.formula, self.curve, self.loss = specification.formula, specification.curve, specification.loss
        self.nobs, self.n_dropped = len(sample.frame), sample.n_dropped
        self.n_params = specification.n_fitted + 1
        """The fitted parameters and the residual scale, as the criteria count them."""
        self.df_resid = self.nobs - specification.n_fitted
        self.rows, self._loss, self._form = sample.rows(specification), LOSSES[self.loss], solution.coordinates.form
        self._index = pd.Index(specification.parameters, name="parameter")
        values = self._form.report(solution.theta)
        limits = np.array([specification.bounds.get(name, (-np.inf, np.inf)) for name in self._index])
        self.params = pd.Series(np.clip(values, *limits.T), self._index, name="estimate")
        held = np.isclose(values[:, None], limits, rtol=1e-9, atol=0) & np.isfinite(limits)
        self.at_bound = tuple(self._index[held.any(axis=1)])
        """The parameters that ended on one of the user's bounds."""
        form, found = self._form, solution.uncertainty
        bounded = [name for each in self.at_bound for name in algebra.names(form.reported[each])]
        self.undetermined = self._resting_on(found.undetermined | (found.on_bound & ~np.isin(form.names, bounded)))
        """The parameters that the data do not determine. They have no standard error or interval."""
        self.open_ended = tuple(name for name in self._resting_on(found.open_ended) if name not in self.undetermined)
        """The parameters that have a clear optimum and a standard error, but no finite 95% interval."""

    def _resting_on(self, mask: np.ndarray) -> tuple[str, ...]:
        """The user's parameters that depend on the masked parameters of the form."""
        masked = set(itertools.compress(self._form.names, mask))
        return tuple(name for name, tree in self._form.reported.items() if masked.intersection(algebra.names(tree)))

    @property
    def equation(self) -> str:
        return self.specification.equation

    @property
    def status(self) -> str:
        """`ok`; `singular` if a parameter ended on a bound; `undetermined` if the data leave one open."""
        return "undetermined" if self.undetermined or self.open_ended else "singular" if self._pressed else "ok"

    @property
    def _pressed(self) -> list[str]:
        return [name for name in self.at_bound if np.ptp(self.specification.bounds[name]) > 0]

    @property
    def note(self) -> str:
        """What a reader must know before using the estimates."""
        root = np.hypot.reduce(self._root, axis=1, initial=0)
        lost = self._index[~np.isfinite(self.params) | ((self.params == 0) & (root == 0) & (self.objective > 0))]
        notes = {
            "the data do not determine {}": self.undetermined,
            "the data give no finite 95% interval for {}": self.open_ended,
            "on a bound: {}": self._pressed,
            "beyond floating point in these units, though predictions are not affected: {}": [
                name for name in lost if name not in self.undetermined + self.at_bound
            ],
        }
        return "; ".join(text.format(listing(names, 30)) for text, names in notes.items() if names)

    @cached_property
    def fitted(self) -> pd.Series:
        return pd.Series(self.curve_at(self.rows.columns), self.sample.frame.index, name="fitted")

    @property
    def residuals(self) -> pd.Series:
        """Observed minus fitted, without weights."""
        return (self.rows.y - self.fitted).rename("residual")

    @cached_property
    def objective(self) -> float:
        """Σ w r² for least squares, and Σ w |r| for least absolute deviations."""
        return float(np.sum(np.abs(self.rows.scale * self.residuals.to_numpy()) ** self._loss.power))

    @property
    def sigma(self) -> float:
        """The standard deviation of an error of weight one; under `lad`, of a Laplace error."""
        return float((self.objective / self.df_resid) ** (1 / self._loss.power) * np.sqrt(2 / self._loss.power))

    @property
    def r_squared(self) -> float:
        """1 - Σ w r² / Σ w (y - ȳ)², whatever the loss."""
        y, weights = self.rows.y, self.rows.scale**self._loss.power
        total = weights @ (y - np.average(y, weights=weights)) ** 2
        return float(1 - weights @ self.residuals.to_numpy() ** 2 / total) if np.ptp(y) else np.nan

    @property
    def loglik(self) -> float:
        """Normal for least squares, Laplace for absolute deviations. Fits that are exact to rounding all tie."""
        objective = max(self.objective, self.nobs * self.rows.rounding**self._loss.power)
        return float(self._loss.loglik(objective, self.nobs) + np.log(self.rows.scale).sum())

    @property
    def _sample_size(self) -> float:
        return self.nobs

    @cached_property
    def _root(self) -> np.ndarray:
        with np.errstate(all="ignore"):
            root = self._form.report_slopes(self.solution.theta) @ self.solution.uncertainty.root
        root = np.column_stack([root, np.zeros(len(root))])
        root[self._index.isin(self.undetermined + self.at_bound)] = np.nan
        return root

    @property
    def se(self) -> pd.Series:
        with np.errstate(over="ignore"):
            return pd.Series(np.hypot.reduce(np.abs(self._root), axis=1), self._index, name="se").where(
                ~np.isnan(self._root).any(axis=1)
            )

    @property
    def vcov(self) -> pd.DataFrame:
        with np.errstate(all="ignore"):
            return pd.DataFrame(self._root @ self._root.T, self._index, self._index.rename(None))

    def _quantile(self, level: float) -> float:
        return float(t_multiplier(np.asarray(self.df_resid), tail_of(level)))

    def confint(self, level: float = 0.95) -> pd.DataFrame:
        """Wald intervals on the t distribution, cut at the bounds."""
        margin = self._quantile(level) * self.se.mask(self._index.isin(self.open_ended))
        low, high = np.array([self.specification.bounds.get(name, (-np.inf, np.inf)) for name in self._index]).T
        return pd.DataFrame(
            {"lower": np.maximum(self.params - margin, low), "upper": np.minimum(self.params + margin, high)}
        )

    def derived(self, quantities: Any, *, level: float = 0.95, log: bool = False) -> pd.DataFrame:
        """Functions of the parameters, with standard errors and intervals by the delta method.

        Args:
            quantities: An expression such as `"log(2)/k"`, a list of them, or a dict by name.
            level: The intervals' coverage.
            log: Whether intervals are symmetric in the logarithm, which keeps them positive.
        """
        trees, values = read_quantities(quantities, list(self._index)), self.params.to_dict()
        estimates, errors = np.array(algebra.Program(list(trees.values()))(values), float), []
        root = np.where(self._index.isin(self.at_bound)[:, None], 0, self._root)
        for at, tree in enumerate(trees.values()):
            used = self._index.isin(algebra.names(tree))
            slopes = algebra.Program([algebra.derivative(tree, name) for name in self._index[used]])(values)
            is_open = self._index[used].isin(self.undetermined + self.open_ended).any()
            errors.append(np.nan if is_open else np.linalg.norm(np.array(slopes) @ root[used]))
            estimates[at] = np.nan if self._index[used].isin(self.undetermined).any() else estimates[at]
        table = delta_table(estimates, np.array(errors), self.df_resid, level, log)
        return table.set_axis(pd.Index(list(trees), name="quantity"))

    def curve_at(self, columns: Columns) -> np.ndarray:
        return self._form.curve(self.solution.theta, self.solution.coordinates.columns(columns))

    def bands_at(self, columns: Columns, interval: str, level: float, weights: Any = 1.0) -> pd.DataFrame:
        """The curve, its standard error by the delta method, and a band."""
        curve, found, quantile = self.curve_at(columns), self.solution.uncertainty, self._quantile(level)
        with np.errstate(all="ignore"):
            slopes = finite(self._form.jacobian(self.solution.theta, self.solution.coordinates.columns(columns)))
            se = np.where(np.isfinite(curve), np.hypot.reduce(slopes @ found.root, axis=1, initial=0), np.nan)
            margin = quantile * se
            if interval == "prediction":
                # The error's own quantile, in SDs: Laplace's under absolute deviations, and never below the normal's.
                tail = max(-np.log1p(-level) / np.sqrt(2) / special.ndtri(0.5 + level / 2), 1)
                error = self.sigma / weights ** (1 / self._loss.power) * (tail if self.loss == "lad" else 1)
                margin = quantile * np.hypot(se, error)
            return pd.DataFrame({"fit": curve, "se": se, "lower": curve - margin, "upper": curve + margin})

    def predict(
        self, data: Any = None, *, interval: str | None = None, level: float = 0.95, weights: Any = None
    ) -> pd.Series | pd.DataFrame:
        """The curve on the rows of `data`, or on the fitted rows. An incomplete row gives NaN.

        Args:
            data: A frame with the predictors.
            interval: `confidence` for the curve or `prediction` for a new observation. The result
                is then a frame of `fit`, `se`, `lower` and `upper`.
            level: The interval's coverage.
            weights: The new rows' weights, which the prediction band of a weighted fit needs:
                a number, a column name or an array. By default, the column that the fit used.
        """
        if interval is not None and interval not in INTERVALS:
            raise unknown("interval", interval, INTERVALS)
        frame = self.sample.frame if data is None else as_frame(data)
        variables, usable = self.sample.new_rows(frame, self.specification.predictors.values())
        columns = {name: np.full(len(frame), np.nan) for name in self.specification.predictors}
        for name, variable in self.specification.predictors.items() if usable.any() else ():
            columns[name][usable] = numeric(variables, variable)
        if interval is None:
            return pd.Series(self.curve_at(columns), frame.index, name="fit").where(usable)
        own = self.sample.new_weights(frame, weights, data is None) if interval == "prediction" else 1.0
        bands = self.bands_at(columns, interval, level, own).set_axis(frame.index)
        bands.loc[~usable] = np.nan
        return bands
