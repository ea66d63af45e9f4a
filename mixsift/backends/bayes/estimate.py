"""An estimate that has posterior draws behind it."""

import functools
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from mixsift.backends.bayes.draws import Draws
from mixsift.backends.bayes.inference_data import inference_data
from mixsift.backends.bayes.rows import factors_of
from mixsift.formulas.terms import Term
from mixsift.model.estimate import Estimate, Posterior
from mixsift.model.predictor import Model
from mixsift.model.problem import Problem


@dataclass(frozen=True, kw_only=True)
class PosteriorEstimate(Estimate):
    """Posterior means and covariances, with the draws behind them. `loglik` is the maximum likelihood."""

    draws: Draws
    priors: tuple[tuple[str, str], ...]
    left_out: Term
    """The grouping factor whose groups LOO leaves out; empty for rows."""
    integrated: np.ndarray
    """The distinct rows whose LOO has their group's effects integrated out."""

    def posterior(self, problem: Problem, model: Model) -> Posterior:
        draws, by_block = self.draws, dict[int, np.ndarray]()
        for factor in factors_of(problem, model):
            flat = draws.effects[:, factor.values].reshape(-1, factor.size, factor.levels).mT
            by_block |= {index: flat[..., part] for index, part in factor.blocks.items()}
        index = pd.MultiIndex.from_product(map(range, draws.stats["diverging"].shape), names=["chain", "draw"])
        named, effects = (
            pd.DataFrame(draws.named(problem, model), index),
            tuple(by_block[at] for at in sorted(by_block)),
        )
        as_arviz = functools.partial(inference_data, problem, model, draws, self.left_out, self.integrated)
        return Posterior(draws.coef, draws.extra, draws.factors, effects, named, self.priors, as_arviz, draws.residual)

    def to_state(self) -> dict[str, Any]:
        """The fields beyond an `Estimate`'s as plain data. Draws are (chain, draw, ...)."""
        draws = self.draws
        return {name: draws.by_chain(getattr(draws, name)) for name in ("coef", "extra", "effects")} | {
            "factors": [draws.by_chain(factor) for factor in draws.factors],
            "stats": draws.stats,
            "priors": [list(pair) for pair in self.priors],
            "left_out": list(self.left_out),
            "integrated": self.integrated,
            **({} if draws.residual is None else {"residual": draws.by_chain(draws.residual)}),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], **base_fields: Any) -> Self:
        coef, extra, effects = (np.concatenate(state[name]) for name in ("coef", "extra", "effects"))
        factors = tuple(map(np.concatenate, state["factors"]))
        residual = np.concatenate(state["residual"]) if "residual" in state else None
        return cls(
            draws=Draws(coef, extra, factors, effects, dict(state["stats"]), residual),
            priors=tuple((name, prior) for name, prior in state["priors"]),
            left_out=tuple(state["left_out"]),
            integrated=np.asarray(state["integrated"], np.intp),
            **base_fields,
        )
