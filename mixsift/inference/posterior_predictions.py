"""Predictions, group effects and simulated responses from posterior draws."""

import copy
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mixsift import limits
from mixsift.arguments import whole_number
from mixsift.backends.bayes.draws import Draws, PosteriorEstimate
from mixsift.backends.bayes.rows import factors_of
from mixsift.inference.bands import Band
from mixsift.inference.fit import Fit
from mixsift.inference.predictions import Request
from mixsift.inference.predictors import Predictors

_VALUES_AT_ONCE = 4_000_000
_POPULATION_DRAWS = 500
"""A population average is an integral for each draw, so it uses only this many, evenly spaced."""
_RESPONSES_PER_DRAW = 5


class PosteriorPredictions(Fit):
    """Each quantity is computed for every draw, and then summarised."""

    estimate: PosteriorEstimate

    @property
    def _draws(self) -> Draws:
        return self.estimate.draws

    @cached_property
    def _effect_draws(self) -> list[np.ndarray]:
        """For each block, (draws, groups, size)."""
        found: dict[int, np.ndarray] = {}
        for factor in factors_of(self.problem, self.model):
            effects = self._draws.effects[:, factor.values].reshape(-1, factor.size, factor.levels).mT
            found |= {index: effects[..., part] for index, part in factor.blocks.items()}
        return [found[index] for index in sorted(found)]

    @cached_property
    def _conditional(self) -> list[tuple[np.ndarray, np.ndarray]]:
        moments = []
        for effects in self._effect_draws:
            centred = effects - effects.mean(axis=0)
            moments.append((effects.mean(axis=0), np.einsum("sga,sgb->gab", centred, centred) / (len(effects) - 1)))
        return moments

    def simulate(self, n: int = 1, *, groups: str = "population", seed: Any = None) -> pd.DataFrame:
        """As for any fit, but each simulation takes its parameters from another posterior draw."""
        n, rng = whole_number("n", n, 1), np.random.default_rng(seed)
        if n == 1:
            return Fit.simulate(self._at_random(rng), n, groups=groups, seed=rng)
        limits.require_memory((16 * self.problem.sample_size + 1000) * n, f"Simulating {n:,} sets of responses")
        found = pd.concat([self.simulate(groups=groups, seed=rng) for _ in range(n)], axis=1)
        return found.set_axis([f"sim_{at + 1}" for at in range(n)], axis=1)

    def _at_random(self, rng: np.random.Generator) -> Fit:
        """This fit with one draw in place of the posterior means."""
        draws, at, fit = self._draws, rng.integers(len(self._draws.coef)), copy.copy(self)
        factors = tuple(each[at] for each in draws.factors)
        fit.estimate = replace(self.estimate, coef=draws.coef[at], extra=draws.extra[at], factors=factors)
        pairs = zip(self._effect_draws, self._conditional, strict=True)
        fit._conditional = [(effects[at], covariances) for effects, (_, covariances) in pairs]
        return fit

    def _point(self, predictors: Predictors, request: Request) -> np.ndarray:
        if request.scale == "link" or self.sigma is not None or not predictors.n:
            return super()._point(predictors, request)
        return self._band(predictors, request._replace(interval=None)).estimate

    def _band(self, predictors: Predictors, request: Request) -> Band:
        precisions, width = np.broadcast_to(request.precisions, predictors.n), len(self._outputs(request.scale)) or 1
        parts = [
            predictors.fixed,
            predictors.offset,
            precisions,
            *(part for each in predictors.random for part in each[1:]),
        ]
        _, distinct, where = np.unique(np.column_stack(parts), return_index=True, return_inverse=True, axis=0)
        found, tail = np.empty((4, width, len(distinct))), (1 - request.level) / 2
        step = max(_VALUES_AT_ONCE // (len(self._draws.coef) * width), 1)
        for part in (slice(first, first + step) for first in range(0, len(distinct), step)):
            rows = predictors.take(distinct[part])
            etas = rows.eta(self._draws.coef, self._effect_draws if request.groups == "conditional" else ())
            values = self._means(rows, request, etas)
            found[0, :, part], method = values.mean(axis=0), "linear"
            if request.interval == "prediction":
                values = self._responses(rows, request, etas, precisions[distinct[part]])
                method = "linear" if self.sigma is not None else "inverted_cdf"
            if request.interval:
                found[1, :, part] = values.std(axis=0, ddof=1)
                found[2:, :, part] = np.quantile(values, [tail, 1 - tail], axis=0, method=method)  # type: ignore[call-overload]
        return Band(*found[..., where])

    def _means(self, rows: Predictors, request: Request, etas: np.ndarray) -> np.ndarray:
        """(draws, K, rows)"""
        draws = self._draws
        if request.scale == "link" or self.sigma is not None:
            return np.moveaxis(etas, 1, 0)
        stride = max(len(draws.coef) // _POPULATION_DRAWS, 1) if request.groups == "population" and rows.random else 1
        return np.array(
            [
                self._prediction(rows, request, etas[:, at], draws.extra[at], [each[at] for each in draws.factors])
                for at in range(0, len(draws.coef), stride)
            ]
        )

    def _responses(self, rows: Predictors, request: Request, etas: np.ndarray, precisions: np.ndarray) -> np.ndarray:
        """New responses, (several for each draw, 1, rows). A new group gets new effects."""
        rng, draws, found = np.random.default_rng(0), self._draws, []
        for at, (eta, extra) in enumerate(zip(etas[0], draws.extra, strict=True)):
            factors = [each[at] for each in draws.factors] if rows.random else []
            variance = rows.spread(factors, new_only=True)[:, 0, 0]
            if self.sigma is not None:
                variance += extra[0] ** 2 / precisions
            values = eta + np.sqrt(variance) * rng.standard_normal((_RESPONSES_PER_DRAW, rows.n))
            found.append(values if self.sigma is not None else self.likelihood.sample(values[None], extra, rng))
        return np.concatenate(found)[:, None]
