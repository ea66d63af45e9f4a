"""Posterior draws in the user's units."""

from typing import NamedTuple

import numpy as np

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

    def by_chain(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(self.stats["diverging"].shape + values.shape[1:])

    def named(self, problem: Problem, model: Model) -> dict[str, np.ndarray]:
        """Every parameter but the group effects."""
        named = dict(zip(problem.coefficient_names(model), self.coef.T, strict=True))
        for name, values in zip(problem.families[model.family].extra_names, self.extra.T, strict=True):
            named[f"{name} (family)" if name in named else name] = values
        correlations = {}
        for block, factor in zip(problem.blocks(model), self.factors, strict=True):
            group, names = ":".join(block.group), problem.effect_names(model, block)
            sds = np.linalg.norm(factor, axis=2)
            unit = factor / sds[..., None]
            for a, name in enumerate(names):
                named[f"sd({group}|{name})"] = sds[:, a]
                for b in range(a):
                    correlations[f"cor({group}|{names[b]}, {name})"] = (unit[:, a] * unit[:, b]).sum(axis=1)
        return named | correlations
