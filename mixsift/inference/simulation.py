"""Responses simulated from a fit, and its residuals."""

from typing import Any

import numpy as np
import pandas as pd

from mixsift import limits
from mixsift.arguments import one_of, whole_number
from mixsift.data.frames import Labels
from mixsift.families.binomial import Binomial
from mixsift.inference.left_out import LeftOut, left_out, quantile_residuals
from mixsift.inference.predictions import Predictions
from mixsift.inference.predictors import GROUPS, fitted_predictors


class Simulation(Predictions):
    """Sets the data beside what the model expects of them."""

    def residuals(self, kind: str = "response", *, seed: Any = 0) -> pd.Series | pd.DataFrame:
        """The residuals of the fitted rows, given each row's group.

        Args:
            kind: `response` (observed less fitted), `pearson` (that over its SD) or `quantile`
                (given the other rows, and standard normal if the model is right). For ordinal and nominal
                outcomes the first two have a column for each category.
            seed: For the randomisation of quantile residuals.
        """
        one_of("kind", kind, ("response", "pearson", "quantile"))
        family, extra, index = self.likelihood, self.estimate.extra, self.problem.design.index
        if kind == "quantile":
            found = quantile_residuals(family, self._left_out(), extra, np.random.default_rng(seed))
            return pd.Series(found, index, name="residual")
        eta = self._eta(fitted_predictors(self.problem, self.model), "conditional")
        found = family.observed - family.mean(eta, extra)
        if kind == "pearson":
            found = found / np.sqrt(np.maximum(family.variance(eta, extra), np.finfo(float).tiny))
        return self._wide(found.T, index, "response", "residual")

    def _left_out(self) -> LeftOut:
        predictors = fitted_predictors(self.problem, self.model)
        eta = self._eta(predictors, "conditional")
        if not predictors.random:
            return LeftOut(eta, np.zeros((predictors.n, len(eta), len(eta))))
        return left_out(self.likelihood, eta, self.estimate.extra, self._effect_errors.of(predictors)[1])

    def simulate(self, n: int = 1, *, groups: str = "population", seed: Any = None) -> pd.DataFrame:
        """`n` new responses for the fitted rows, as the columns `sim_1`, `sim_2` and so on.

        A row with a frequency weight appears that many times. `cbind(...)` gives the number of events.

        Args:
            n: How many.
            groups: `population` draws new effects for every group; `conditional` keeps the
                estimated ones; `typical` sets them to zero.
            seed: A number or a NumPy generator.
        """
        one_of("groups", groups, GROUPS)
        n, size = whole_number("n", n, 1), self.problem.sample_size
        limits.require_memory(8 * size * (2 * n + 24) + 1000 * n, f"Simulating {n:,} × {size:,.0f} responses")
        rng, predictors = np.random.default_rng(seed), fitted_predictors(self.problem, self.model)
        rows = np.repeat(np.arange(self.nobs), self.likelihood.frequencies.astype(np.intp))
        family, fixed_eta = self.likelihood.on_rows(rows), self._eta(predictors, groups)
        columns = {}
        for draw in range(n):
            eta = predictors.eta(self.estimate.coef, self._new_effects(rng)) if groups == "population" else fixed_eta
            columns[f"sim_{draw + 1}"] = self._as_response(family.sample(eta[:, rows], self.estimate.extra, rng), rows)
        return pd.DataFrame(columns, self.problem.design.index[rows])

    def _new_effects(self, rng: np.random.Generator) -> list[np.ndarray]:
        counts = [
            len(self.problem.design.variables.group(each.group).levels) for each in self.problem.blocks(self.model)
        ]
        return [
            rng.standard_normal((count, len(factor))) @ factor.T
            for count, factor in zip(counts, self.estimate.factors, strict=True)
        ]

    def _as_response(self, y: np.ndarray, rows: np.ndarray) -> Any:
        """A family's `y` in the form that the response has in the data."""
        family, given = self.likelihood, self.problem.response.values
        if not family.levels:
            return y / family.trials[rows] if isinstance(family, Binomial) and np.asarray(given).ndim == 1 else y
        if not isinstance(given, Labels):
            return np.array(family.levels, float)[y]
        if given.levels == ("FALSE", "TRUE"):
            return (np.array(family.levels) == "TRUE")[y]
        codes = Labels(y, family.levels).with_levels(given.levels).codes
        return pd.Categorical.from_codes(codes, list(given.levels), given.ordered or family.kind == "ordinal")
