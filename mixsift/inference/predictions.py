"""Predictions and their intervals."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mixsift.arguments import one_of, share
from mixsift.backends.likelihood.row_surface import RowSurface
from mixsift.data.frames import as_frame
from mixsift.errors import MixsiftError
from mixsift.families.poisson import Poisson
from mixsift.formulas.variables import complete_rows
from mixsift.inference.bands import Band, Errors, count_limits, differences, probability_band
from mixsift.inference.grids import effect_grid
from mixsift.inference.groups import GroupEffects
from mixsift.inference.peak import Peak
from mixsift.inference.population import population_mean
from mixsift.inference.predictors import GROUPS, NewRows, Predictors, fitted_predictors, new_rows
from mixsift.inference.wald import Wald


class Request(NamedTuple):
    """What `predict` was asked for."""

    scale: str = "response"
    groups: str = "conditional"
    interval: str | None = None
    level: float = 0.95
    precisions: np.ndarray | float = 1.0
    """Of new gaussian responses."""


class Predictions(GroupEffects, Wald):
    """`predictors.py` builds the design on any rows; `_point` and `_band` combine it with the parameters."""

    def predict(
        self,
        data: Any = None,
        *,
        scale: str = "response",
        groups: str = "conditional",
        interval: str | bool | None = None,
        level: float = 0.95,
        weights: Any = None,
    ) -> pd.Series | pd.DataFrame:
        """The model's value for each row of `data`, or for the fitted rows. Incomplete rows get NaN.

        Args:
            data: A table with the predictors, offsets and, for conditional predictions, the groups.
            scale: `response` (a mean or a probability) or `link`.
            groups: `conditional` uses each row's own group, and treats a new group as typical;
                `typical` sets the random effects to zero; `population` averages over them.
            interval: `confidence` for the mean, or `prediction` for a new gaussian or count response.
            level: The interval's coverage.
            weights: For a gaussian prediction interval, the new rows' precisions: a column or an array.

        Returns:
            A Series on the data's index, or a column for each category or logit. With `interval`, the
            columns `estimate`, `se`, `lower` and `upper`, and a row for each row and `category`.
        """
        request = self._request(scale, groups, interval, level)
        rows = new_rows(self.problem, self.model, data, groups)
        if request.interval == "prediction" and self.sigma is not None:
            request = request._replace(precisions=self._precisions(data, weights, rows))
        elif weights is not None:
            raise MixsiftError("weights= applies only to the prediction interval of a gaussian model.")
        if request.interval:
            return self._tidy(rows, request)
        return self._wide(rows.filled(self._point(rows.predictors, request)), rows.index, scale, "predicted")

    def effect(
        self,
        variable: str,
        values: Any = None,
        *,
        at: Mapping[str, Any] | None = None,
        points: int = 100,
        scale: str = "response",
        groups: str = "typical",
        interval: str = "confidence",
        level: float = 0.95,
    ) -> pd.DataFrame:
        """The fitted curve over one predictor, with its band. `attrs["held"]` has the other predictors' values.

        Args:
            variable: A column of the data that the model uses.
            values: Where to evaluate; by default each level, or `points` values across the fitted range.
            at: A value, or a list of values, for other columns. The rest are at their mean or commonest level.
            points: The size of the default grid.
            scale: As in `predict`.
            groups: As in `predict`. `conditional` needs the group in `at`.
            interval: As in `predict`.
            level: As in `predict`.
        """
        request = self._request(scale, groups, interval or "confidence", level)
        if request.interval == "prediction" and self.sigma is not None and self.problem.design.weights is not None:
            raise MixsiftError("The fit has weights, so a prediction interval needs them too: use predict(weights=).")
        grid, chosen = effect_grid(
            self.problem, self.model, variable, values, points, at or {}, groups == "conditional"
        )
        band = self._tidy(new_rows(self.problem, self.model, grid, groups), request)
        shown = grid.loc[band.index, chosen].rename(columns={name: f"{name}_" for name in band})
        table = pd.concat([shown.reset_index(drop=True), band.reset_index(drop=True)], axis=1)
        table.attrs["held"] = {name: each.tolist()[0] for name, each in grid.head(1).drop(columns=chosen).items()}
        return table

    def _request(self, scale: str, groups: str, interval: Any, level: float) -> Request:
        one_of("scale", scale, ("response", "link"))
        one_of("groups", groups, GROUPS)
        interval = "confidence" if interval is True else interval or None
        if interval:
            one_of("interval", interval, ("confidence", "prediction"))
        is_count = isinstance(self.likelihood, Poisson)
        if interval == "prediction" and not (self.sigma is not None or (is_count and scale == "response")):
            raise MixsiftError(
                "A prediction interval is for a gaussian or count response, on the response scale. "
                "Use interval='confidence' for a probability or a linear predictor."
            )
        return Request(scale, groups, interval, share("level", level))

    def _precisions(self, data: Any, weights: Any, rows: NewRows) -> np.ndarray | float:
        fitted = self.problem.design.weights
        if weights is None:
            if fitted is not None and data is not None:
                raise MixsiftError("The fit has weights, so a prediction interval needs weights= for the new rows.")
            return 1.0 if fitted is None else fitted
        frame = pd.DataFrame(index=rows.index) if data is None else as_frame(data)
        _, weighted, found = complete_rows(frame, [], weights)
        return np.where(weighted, found, np.nan)[rows.usable]

    def _outputs(self, scale: str) -> tuple[str, ...]:
        """The categories or logits that a prediction has a value for; none if it is one number."""
        family = self.likelihood
        if scale == "link":
            return family.logits if family.kind == "multinomial" else ()
        return family.levels if family.categorical else ()

    def _wide(self, values: np.ndarray, index: pd.Index, scale: str, name: str) -> pd.Series | pd.DataFrame:
        outputs = self._outputs(scale)
        return pd.DataFrame(values, index, list(outputs)) if outputs else pd.Series(values[:, 0], index, name=name)

    def _tidy(self, rows: NewRows, request: Request) -> pd.DataFrame:
        band, outputs = self._band(rows.predictors, request), self._outputs(request.scale)
        columns = {name: rows.filled(values).ravel() for name, values in band._asdict().items()}
        table = pd.DataFrame(columns, rows.index.repeat(len(outputs) or 1))
        if outputs:
            codes = np.tile(np.arange(len(outputs)), len(rows.index))
            table.insert(0, "category", pd.Categorical.from_codes(codes, list(outputs)))
        return table

    def _eta(self, predictors: Predictors, groups: str) -> np.ndarray:
        return predictors.eta(self.estimate.coef, self._effects if groups == "conditional" else ())

    def _prediction(
        self,
        predictors: Predictors,
        request: Request,
        eta: np.ndarray,
        extra: np.ndarray,
        factors: Sequence[np.ndarray],
    ) -> np.ndarray:
        """The prediction (K, n) under one set of parameters."""
        if request.scale == "link":
            return eta
        if request.groups == "population":
            return population_mean(self.likelihood, eta, extra, predictors.spread(factors))
        return self.likelihood.mean(eta, extra)

    def _point(self, predictors: Predictors, request: Request) -> np.ndarray:
        eta = self._eta(predictors, request.groups)
        return self._prediction(predictors, request, eta, self.estimate.extra, self.estimate.factors)

    def _band(self, predictors: Predictors, request: Request) -> Band:
        """Rows that depend on a coefficient with no finite estimate get no interval."""
        n_thresholds = len(self.estimate.vcov) - len(self.estimate.coef)
        reads = np.c_[np.tile(predictors.fixed != 0, predictors.n_logits), np.ones((predictors.n, n_thresholds), bool)]
        bounded = ~reads[:, list(self.estimate.separated)].any(axis=1)
        estimate = self._point(predictors, request)
        limits = np.full((3, *estimate.shape), np.nan)
        if bounded.any():
            request = request._replace(precisions=np.broadcast_to(request.precisions, predictors.n)[bounded])
            build = self._response_band if request.interval == "prediction" else self._mean_band
            limits[:, :, bounded] = build(predictors.take(bounded), request)[1:]
        return Band(estimate, *limits)

    def _errors(self, predictors: Predictors, request: Request) -> Errors:
        size, width, source = predictors.n_logits, predictors.fixed.shape[1], self._tested
        slopes, own = np.zeros((size, predictors.n, len(self.estimate.vcov))), np.zeros((predictors.n, size, size))
        if request.groups == "conditional" and predictors.random:
            slopes, own = source._effect_errors.of(predictors)
        for k in range(size):
            slopes[k, :, k * width : (k + 1) * width] += predictors.fixed
        involved = slopes.sum(axis=0)
        if request.scale == "response":  # A probability rests on η less a threshold.
            thresholds = involved[:, size * width :]
            thresholds -= 1 / max(thresholds.shape[1], 1)
        most_df = 1e15 if self.sigma is None else self.nobs - width
        rule, vcov = self._rule("auto"), np.nan_to_num(source.estimate.vcov)
        return Errors(slopes, vcov, own, rule.each(involved), rule.inflation(involved), most_df)

    @cached_property
    def _effect_errors(self) -> Any:
        from mixsift.inference.effect_errors import EffectErrors

        fitted = fitted_predictors(self.problem, self.model)
        return EffectErrors(self.likelihood, fitted, self.estimate, self._effects)

    def _mean_band(self, predictors: Predictors, request: Request) -> Band:
        family, extra, factors = self.likelihood, self.estimate.extra, self.estimate.factors
        eta, errors = self._eta(predictors, request.groups), self._errors(predictors, request)
        link_se, link_margin = errors.margin(*errors.link_variances(), request.level)
        if request.scale == "link" or self.sigma is not None:
            return Band(eta, link_se, eta - link_margin, eta + link_margin)
        predicted = partial(self._prediction, predictors, request)
        mean, by_eta = predicted(eta, extra, factors), differences(lambda at: predicted(at, extra, factors), eta)
        direct = [] if family.has_intercept else differences(lambda at: predicted(eta, at, factors), extra)
        averaged = request.groups == "population" and bool(factors)
        if averaged and not self.estimate.separated:
            surface, theta, vcov = self._with_variances()
            errors = errors._replace(vcov=vcov)
            direct += differences(lambda at: predicted(eta, extra, surface.structure.factors(at)), theta)
        variances = errors.variances(np.array(by_eta), np.reshape(direct, (-1, *mean.shape)))
        se, margin = errors.margin(*variances, request.level)
        if not (averaged or family.categorical):
            return Band(mean, se, family.mean(eta - link_margin, extra), family.mean(eta + link_margin, extra))
        if isinstance(family, Poisson):
            return Band(mean, se, mean * np.exp(-margin / mean), mean * np.exp(margin / mean))
        return probability_band(mean, se, margin)

    def _with_variances(self) -> tuple[RowSurface, np.ndarray, np.ndarray]:
        """The surface, its variance parameters θ, and the covariance of the coefficients, thresholds and θ."""
        peak = Peak(self)
        surface, size = peak.surface, len(peak.x)
        assert isinstance(surface, RowSurface)
        linear = surface.linear_map()
        to_user = np.vstack([linear @ np.eye(len(linear), size), surface.theta(np.eye(size))])
        return surface, surface.theta(peak.x), to_user @ np.linalg.solve(peak.hessian, to_user.T)

    def _response_band(self, predictors: Predictors, request: Request) -> Band:
        eta, errors = self._eta(predictors, request.groups), self._errors(predictors, request)
        (shared, rest), source = errors.link_variances(), self._tested.estimate
        if request.groups != "typical":
            shared += predictors.spread(source.factors, new_only=True)[:, 0, 0]
        if self.sigma is None:
            limits = count_limits(self.likelihood, eta, np.sqrt(shared + rest), source.extra, request.level)
            return Band(self._point(predictors, request), *limits)
        sd, margin = errors.margin(shared, rest + source.extra[0] ** 2 / request.precisions, request.level)
        return Band(eta, sd, eta - margin, eta + margin)
