"""A fitted model's parameters and criteria, under the names that users know."""

from functools import cached_property

import numpy as np
import pandas as pd

from mixsift.backends.problem import Model, Problem
from mixsift.backends.protocol import Backend, Estimate
from mixsift.criteria import Scored
from mixsift.families.base import Family


class Estimates(Scored):
    """The part of a `Fit` that needs no further computing."""

    def __init__(self, problem: Problem, model: Model, estimate: Estimate, method: str, backend: Backend) -> None:
        self.problem, self.model, self.estimate, self.method, self.backend = problem, model, estimate, method, backend
        self.formula, self.family = str(model.formula), model.family
        self.nobs, self.n_dropped = problem.design.n, problem.design.n_dropped
        self.n_params, self.reml = problem.n_params(model), problem.reml
        self.loglik, self.status, self.note = float(estimate.loglik), estimate.status, estimate.note
        self.singular = estimate.singular

    @property
    def likelihood(self) -> Family:
        """The family, bound to the response."""
        return self.problem.families[self.family]

    @property
    def _sample_size(self) -> float:
        return self.problem.sample_size

    @cached_property
    def _names(self) -> pd.Index:
        return pd.Index(self.problem.coefficient_names(self.model), name="term")

    @property
    def _is_slope(self) -> np.ndarray:
        """Which coefficients are not intercepts."""
        return np.array([bool(term) for term in self.problem.coefficient_terms(self.model)], bool)

    @property
    def coef(self) -> pd.Series:
        """The regression coefficients. Aliased columns have none; `aliased` names them."""
        return pd.Series(self.estimate.coef, self._names, name="coef", copy=True)

    @property
    def se(self) -> pd.Series:
        """The coefficients' standard errors; NaN for a coefficient with no finite estimate."""
        return pd.Series(np.sqrt(np.diag(self.estimate.vcov)[: len(self._names)]), self._names, name="se")

    @property
    def vcov(self) -> pd.DataFrame:
        size = len(self._names)
        return pd.DataFrame(self.estimate.vcov[:size, :size], self._names, self._names, copy=True)

    @property
    def aliased(self) -> list[str]:
        """The columns that were dropped because earlier ones already span them."""
        return self.problem.design.aliased(self.problem.fixed_terms(self.model))

    @property
    def thresholds(self) -> pd.Series | None:
        if self.likelihood.has_intercept:
            return None
        return pd.Series(self.estimate.extra, self.likelihood.extra_names, name="threshold", copy=True)

    def _extra(self, name: str) -> float | None:
        return float(self.estimate.extra[0]) if self.likelihood.extra_names == (name,) else None

    @property
    def sigma(self) -> float | None:
        """The residual SD of a gaussian model."""
        return self._extra("sigma")

    @property
    def dispersion(self) -> float | None:
        """The dispersion of an over-dispersed count model; docs/families.md defines each."""
        return self._extra("dispersion")

    @property
    def random_cov(self) -> list[pd.DataFrame]:
        """The covariance matrix of each block of random effects, labelled `group|effect`."""
        matrices = []
        for block, factor in zip(self.problem.blocks(self.model), self.estimate.factors, strict=True):
            names = [f"{':'.join(block.group)}|{name}" for name in self.problem.effect_names(self.model, block)]
            matrices.append(pd.DataFrame(factor @ factor.T, names, names))
        return matrices

    @property
    def random_sd(self) -> pd.Series:
        matrices = self.random_cov
        names = [name for matrix in matrices for name in matrix.index]
        return pd.Series([sd for matrix in matrices for sd in np.sqrt(np.diag(matrix))], names, float, "sd")

    def __repr__(self) -> str:
        return f"<Fit {self.formula}, {self.family}, loglik {self.loglik:.2f}, {self.status}>"
