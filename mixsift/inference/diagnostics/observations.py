"""A fit's single observations, each with its distribution given the others."""

from functools import cached_property

import numpy as np

from mixsift.families.base import Family
from mixsift.inference.fitted import Fitted, remembered
from mixsift.inference.prediction.left_out import LeftOut, left_out, quantile_residuals
from mixsift.inference.prediction.simulation import residuals
from mixsift.model.matrix import fitted_matrix

MOST_OBSERVATIONS = 100_000
_STEP, _RANDOMISATIONS = 1e-5, 9
_SHIFT = 0.1
"""About the largest shift, for each unit of variance, in simulations of counts in groups of two or three."""


class Observations:
    """A row with a frequency weight counts that many times. Past `MOST_OBSERVATIONS`, a random sample stands for all.

    They are sorted by their values, so that what is drawn for one does not depend on the order of the rows.
    """

    def __init__(self, fit: Fitted, seed: int) -> None:
        self.fit, self.seed, family, matrix = fit, seed, fit.likelihood, fitted_matrix(fit.problem, fit.model)
        self.is_marginal = fit.problem.is_marginal(fit.model)
        """If so, `given` is the fixed part alone, and the residuals come from the rows' covariance."""
        eta = matrix.eta(fit.estimate.coef)
        given = LeftOut(eta, np.zeros((matrix.n, len(eta), len(eta)))) if self.is_marginal else left_out(fit)
        order = np.lexsort([*given.eta.astype(np.float32), family.y])
        ends = np.cumsum(family.frequencies[order])
        self.total = int(ends[-1])
        self.n = min(self.total, MOST_OBSERVATIONS)
        drawn = np.arange(self.n) if self.n == self.total else self.rng(0).choice(self.total, self.n, replace=False)
        self.rows = order[np.searchsorted(ends, drawn, side="right")]
        self.given: LeftOut = given.take(self.rows)
        self.family = family.on_rows(self.rows)
        self.matrix = matrix.take(self.rows)

    def rng(self, stream: int) -> np.random.Generator:
        """Each use has a stream of its own, so that no check depends on which others have run."""
        return np.random.default_rng([self.seed, stream])

    @cached_property
    def residuals(self) -> np.ndarray:
        if self.is_marginal:
            return residuals(self.fit, "quantile" if self.matrix.random else "normalised").to_numpy()[self.rows]
        return quantile_residuals(self.family, self.given, self.fit.estimate.extra, self.rng(1))

    def typical_residuals(self, which: np.ndarray) -> np.ndarray:
        """Of these observations, the median of several randomisations: one alone can be extreme by chance."""
        if not (len(which) and self.family.has_mass.any()):
            return np.asarray(self.residuals[which])
        many = np.tile(which, _RANDOMISATIONS)
        found = quantile_residuals(
            self.family.on_rows(many), self.given.take(many), self.fit.estimate.extra, self.rng(5)
        )
        return np.asarray(np.median(found.reshape(_RANDOMISATIONS, -1), axis=0))

    @cached_property
    def fitted(self) -> np.ndarray:
        """The mean, or the expected number of the category."""
        mean = self.family.mean(self.given.eta, self.fit.estimate.extra)
        return np.asarray(np.arange(1, len(mean) + 1) @ mean)

    @cached_property
    def is_amount(self) -> bool:
        """Whether the response is a count or a measurement. The mean of a category or of one trial says everything."""
        return not self.family.levels and bool(
            not self.family.gives_probabilities or (self.family.observations > self.family.frequencies).any()
        )

    def allowance(self, count: int) -> float:
        """What Laplace's error multiplies the mean square of a standardised sum of `count` values by.

        It shifts each value by a share of its SD that grows with the variance of the effects given the other rows.
        Among many small groups that would outweigh chance, and fail a true model.
        """
        if self.family.laplace_is_exact:
            return 1.0
        variance = np.minimum(self.given.spread[:, 0, 0] / self.family.unit**2, 1).mean()
        return float(1 + count * (_SHIFT * variance) ** 2)

    @cached_property
    def inflation(self) -> float:
        """What a test multiplies the variance of a sum over the observations by."""
        return self._dependence() * self.allowance(self.n)

    def _dependence(self) -> float:
        """A bound on what correlations within groups multiply the variance of a sum of squared residuals by.

        With leverage h, a residual's squared correlations with all the residuals sum to at most 1 / (1 - h). A
        marginal model has no such bound, so its factor is estimated from the groups' sums.
        """
        if not self.matrix.random:
            return 1.0
        if self.is_marginal:
            sizes = np.abs(self.residuals) - np.abs(self.residuals).mean()
            sums = [np.bincount(each.codes, sizes) for each in self.matrix.random]
            return max(1.0, *(float(each @ each / (sizes @ sizes)) for each in sums))
        weight = self.family.curvatures(self.given.eta, self.fit.estimate.extra)[1][0, 0] / self.family.frequencies
        kept = np.mean(1 / (1 + np.abs(weight) * self.given.spread[:, 0, 0].clip(0)))
        return float(min(1 / kept, max(np.bincount(each.codes)[each.codes].mean() for each in self.matrix.random)))

    def replicated(self, copies: int, rng: np.random.Generator) -> Family:
        """The family bound to `copies` new responses for every observation, one copy after another."""
        values, vectors = np.linalg.eigh(self.given.spread) if len(self.given.eta) > 1 else (self.given.spread[:, 0], 1)
        roots = vectors * np.sqrt(values.clip(0))[:, None]
        noise = np.einsum("nab,bcn->acn", roots, rng.standard_normal((len(self.given.eta), copies, self.n)))
        many = self.family.on_rows(np.tile(np.arange(self.n), copies))
        eta = (self.given.eta[:, None] + noise).reshape(len(noise), -1)
        drawn = many.with_response(many.sample(eta, self.fit.estimate.extra, rng))
        return drawn.modelling(many.parts, many.curved_parts)


observations = remembered(Observations)


def row_scores(family: Family, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
    """(L + extras, n): the slopes of one observation's log-likelihood in each channel, and then in each φ."""
    phi, size = family.to_phi(extra), len(eta)
    steps = _STEP * np.r_[family.unit, np.ones(size - 1), np.where(phi == 0, 1, np.abs(phi))]
    steps[size : size + family.n_thresholds] = _STEP
    here = family.derivatives(eta, phi)
    found = list(-here[1 : 1 + family.n_curved])
    for move in np.diag(steps)[family.n_curved :]:
        moved = family.derivatives(eta + move[:size, None], phi + move[size:])[0]
        found.append((here[0] - moved) / move.sum() * (move[size:] @ phi != 0 or not move[size:].any()))
    return np.array(found) / family.frequencies
