"""Each observation's distribution given the others, which is what its quantile residual is taken from.

A group's estimated effect leans towards the observation itself, so residuals from it are too small and rise with the
fitted value. With η ~ N(m, C) given all the data, and g and W the slope and curvature of one observation's negative
log-likelihood, η has the covariance V = (I - C W)⁻¹ C and the mean m + V g without it. That is exact for a gaussian
model, and otherwise Laplace's approximation.
"""

from typing import NamedTuple

import numpy as np

from mixsift.families.base import Family
from mixsift.inference.fitted import Fitted, conditional, marginal
from mixsift.inference.prediction.correlated import normal_of
from mixsift.inference.prediction.means import linear_predictor
from mixsift.inference.prediction.population import population_mean
from mixsift.model.matrix import fitted_matrix

_REACH, _MOST_NODES, _LEAST_SHARE = 6.0, 400, 1e-9


class LeftOut(NamedTuple):
    eta: np.ndarray
    """(L, n)"""
    spread: np.ndarray
    """(n, L, L). Under `repeated()` it is negative where the other visits leave less variance than σ²."""

    def take(self, rows: np.ndarray) -> "LeftOut":
        return LeftOut(self.eta[:, rows], self.spread[rows])


def left_out(fit: Fitted) -> LeftOut:
    family, matrix = fit.likelihood, fitted_matrix(fit.problem, fit.model)
    eta, curved = linear_predictor(fit, matrix, "conditional"), slice(family.n_curved)
    spread = np.zeros((matrix.n, len(eta), len(eta)))
    if fit.problem.is_marginal(fit.model):
        normal, (misses, variances) = normal_of(fit.problem, fit.model), marginal(fit).left_out()
        eta[0] = normal.values - misses
        if family.normal:
            spread[:, 0, 0] = variances - fit.estimate.extra[0] ** 2 / normal.precisions
        else:
            eta[1] = 0.5 * np.log(variances * normal.precisions)
    elif matrix.random:
        slopes, weights = (each / family.frequencies for each in family.curvatures(eta, fit.estimate.extra)[:2])
        covariance, identity = conditional(fit).covariance(matrix)[:, curved, curved], np.eye(family.n_curved)
        shares = identity * (1 + _LEAST_SHARE) - covariance @ weights.T
        shares[np.linalg.det(shares) <= 0] = identity
        spread[:, curved, curved] = np.linalg.solve(shares, covariance)
        eta[curved] += np.einsum("nab,bn->an", spread[:, curved, curved], slopes)
    return LeftOut(eta, spread)


def quantile_residuals(family: Family, given: LeftOut, extra: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Dunn and Smyth's residuals, (n,), each from its smaller tail so that outliers keep their size."""
    from scipy.special import ndtri

    if normal := family.normal:
        variance = 1 / family.curvatures(given.eta, extra)[1][0, 0] + given.spread[:, 0, 0]
        return np.asarray((normal.values - given.eta[0]) / np.sqrt(variance))
    if given.spread.any():
        below, above = _tails(family, given, extra)
        at = np.maximum(1 - below - above, 0)
    else:
        (below, above), at = (
            family.tails(given.eta, extra),
            np.exp(family.log_density(given.eta, extra) / family.frequencies),
        )
    if family.has_mass.any():
        share, at = rng.random(len(below)), np.where(family.has_mass, at, 0)
        below, above = below + share * at, above + (1 - share) * at
    size = ndtri(np.clip(np.minimum(below, above), np.finfo(float).tiny, 0.5))
    return np.where(below < above, size, -size)


def _tails(family: Family, given: LeftOut, extra: np.ndarray) -> np.ndarray:
    """P(Y < y) and P(Y > y), averaged over the mean's η by a trapezoid rule that is finer where they change faster."""
    if family.categorical:
        chances, codes = population_mean(family, given.eta, extra, given.spread), np.arange(len(family.levels))[:, None]
        return np.array([(chances * (codes < family.y)).sum(axis=0), (chances * (codes > family.y)).sum(axis=0)])
    sd = np.sqrt(given.spread[:, 0, 0].clip(0))
    information = np.abs(family.curvatures(given.eta, extra)[1][0, 0] / family.frequencies)
    sharpness = sd * np.sqrt(np.maximum(information, np.maximum(family.y, 1) ** 0.5 * family.discrete))
    halves = np.minimum(5 * 2 ** np.ceil(np.log2(np.hypot(0.9, sharpness))), _MOST_NODES // 2).astype(int)
    found = np.zeros((2, len(sd)))
    for half in np.unique(halves).tolist():
        rows, nodes = np.flatnonzero(halves == half), np.linspace(-_REACH, _REACH, 2 * half + 1)
        own, weights = family.on_rows(rows), np.exp(-0.5 * nodes**2)
        for node, weight in zip(nodes, weights / weights.sum(), strict=True):
            found[:, rows] += weight * np.array(
                own.tails(given.eta[:, rows] + np.outer(np.eye(len(given.eta))[0], node * sd[rows]), extra)
            )
    return found
