"""Posterior draws in the user's units."""

from typing import NamedTuple

import numpy as np

from mixsift.backends.bayes.names import Names
from mixsift.model.predictor import Model
from mixsift.model.problem import Problem


class Draws(NamedTuple):
    """Arrays whose first axis is the draws, chain after chain."""

    coef: np.ndarray
    extra: np.ndarray
    factors: tuple[np.ndarray, ...]
    """For each of `Problem.blocks`, the Cholesky factor of its covariance."""
    effects: np.ndarray
    """Every group effect, where `Factor.values` says."""
    stats: dict[str, np.ndarray]
    """The sampler's statistics, each (chains, draws)."""
    residual: np.ndarray | None = None
    """The value of `repeated()`."""

    def by_chain(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(self.stats["diverging"].shape + values.shape[1:])

    def named(self, problem: Problem, model: Model) -> dict[str, np.ndarray]:
        """Every parameter but the group effects."""
        names = Names(problem, model, spelled=str)
        named = dict(zip([*names.coefficients, *names.extra], [*self.coef.T, *self.extra.T], strict=False))
        if self.residual is not None and self.residual.ndim == 2:
            named["range"] = self.residual[:, 0]
        elif self.residual is not None:
            sds = np.sqrt(np.einsum("saa->as", self.residual))
            named |= dict(zip(names.visit_sds, sds, strict=False))
            named |= {
                name: self.residual[:, a, b] / sds[a] / sds[b] for (a, b), name in names.visit_correlations.items()
            }
        correlations: dict[str, np.ndarray] = {}
        for factor, sd_names, pairs in zip(self.factors, names.sds, names.correlations, strict=True):
            sds = np.linalg.norm(factor, axis=2)
            unit = factor / sds[..., None]
            named |= dict(zip(sd_names, sds.T, strict=True))
            correlations |= {name: (unit[:, a] * unit[:, b]).sum(axis=1) for (a, b), name in pairs.items()}
        return named | correlations
