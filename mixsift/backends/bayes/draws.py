"""Posterior draws in the user's units."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from mixsift.backends.problem import Model, Problem
from mixsift.backends.protocol import Estimate
from mixsift.formulas.terms import Term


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


@dataclass(frozen=True, kw_only=True)
class PosteriorEstimate(Estimate):
    """Posterior means and covariances, with the draws behind them. `loglik` is the maximum likelihood."""

    draws: Draws
    priors: tuple[tuple[str, str], ...]
    left_out: Term
    """The grouping factor whose groups LOO leaves out; empty for rows."""
    integrated: np.ndarray
    """The distinct rows whose LOO has their group's effects integrated out."""
    saved_as: ClassVar[str] = "posterior"

    def to_state(self) -> dict[str, Any]:
        """The fields beyond an `Estimate`'s as plain data. Draws are (chain, draw, ...)."""
        draws = self.draws
        return {name: draws.by_chain(getattr(draws, name)) for name in ("coef", "extra", "effects")} | {
            "factors": [draws.by_chain(factor) for factor in draws.factors],
            "stats": draws.stats,
            "priors": [list(pair) for pair in self.priors],
            "left_out": list(self.left_out),
            "integrated": self.integrated,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], **base_fields: Any) -> Self:
        coef, extra, effects = (np.concatenate(state[name]) for name in ("coef", "extra", "effects"))
        return cls(
            draws=Draws(coef, extra, tuple(map(np.concatenate, state["factors"])), effects, dict(state["stats"])),
            priors=tuple((name, prior) for name, prior in state["priors"]),
            left_out=tuple(state["left_out"]),
            integrated=np.asarray(state["integrated"], np.intp),
            **base_fields,
        )
