"""Each observation's distribution given the others, which is what its quantile residual is taken from.

A group's estimated effect leans towards the observation itself, so residuals from it are too small and rise with the
fitted value. With η ~ N(m, C) given all the data, and g and W the slope and curvature of one observation's negative
log-likelihood, η has the covariance V = (I - C W)⁻¹ C and the mean m + V g without it. That is exact for a gaussian
model, and otherwise Laplace's approximation.
"""

from typing import NamedTuple

import numpy as np

from mixsift.families.base import CompiledFamily, Family
from mixsift.inference.effect_errors import curvatures
from mixsift.inference.population import population_mean

_REACH, _MOST_NODES, _LEAST_SHARE = 6.0, 400, 1e-9


class LeftOut(NamedTuple):
    eta: np.ndarray
    """(L, n)"""
    spread: np.ndarray
    """(n, L, L)"""

    def take(self, rows: np.ndarray) -> "LeftOut":
        return LeftOut(self.eta[:, rows], self.spread[rows])


def left_out(family: Family, eta: np.ndarray, extra: np.ndarray, covariance: np.ndarray) -> LeftOut:
    """From η (L, n) at the modes and its conditional covariance (n, L, L)."""
    slopes, weights = _derivatives(family, eta, extra)
    shares = np.eye(len(eta)) * (1 + _LEAST_SHARE) - covariance @ weights
    shares[np.linalg.det(shares) <= 0] = np.eye(len(eta))
    spread = np.linalg.solve(shares, covariance)
    return LeftOut(eta + np.einsum("nab,bn->an", spread, slopes), spread)


def _derivatives(family: Family, eta: np.ndarray, extra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """g (L, n) and W (n, L, L), for one of each row's observations."""
    weights = curvatures(family, eta, extra)[0] / family.frequencies
    if isinstance(family, CompiledFamily):
        return family.derivatives(eta, family.to_phi(extra))[1 : 1 + len(eta)] / family.frequencies, weights.T
    return (eta - family.y) * weights[0], weights.T


def quantile_residuals(family: Family, given: LeftOut, extra: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Dunn and Smyth's residuals, (n,), each from its smaller tail so that outliers keep their size."""
    from scipy.special import ndtri

    if not given.spread.any():
        return family.quantile_residuals(given.eta, extra, rng)
    if not isinstance(family, CompiledFamily):
        return np.asarray(
            (family.y - given.eta[0]) / np.sqrt(family.variance(given.eta, extra)[0] + given.spread[:, 0, 0])
        )
    below, above = _tails(family, given, extra)
    at, share = np.maximum(1 - below - above, 0), rng.random(len(below))
    below, above = below + share * at, above + (1 - share) * at
    size = ndtri(np.clip(np.minimum(below, above), np.finfo(float).tiny, 0.5))
    return np.where(below < above, size, -size)


def _tails(family: CompiledFamily, given: LeftOut, extra: np.ndarray) -> np.ndarray:
    """P(Y < y) and P(Y > y), averaged over η by a trapezoid rule that is finer where they change faster."""
    if family.categorical:
        chances, codes = population_mean(family, given.eta, extra, given.spread), np.arange(len(family.levels))[:, None]
        return np.array([(chances * (codes < family.y)).sum(axis=0), (chances * (codes > family.y)).sum(axis=0)])
    sd = np.sqrt(given.spread[:, 0, 0].clip(0))
    information = np.abs(_derivatives(family, given.eta, extra)[1][:, 0, 0])
    sharpness = sd * np.sqrt(np.maximum(information, np.maximum(family.y, 1) ** 0.5))
    halves = np.minimum(5 * 2 ** np.ceil(np.log2(np.hypot(0.9, sharpness))), _MOST_NODES // 2).astype(int)
    found = np.zeros((2, len(sd)))
    for half in np.unique(halves).tolist():
        rows, nodes = np.flatnonzero(halves == half), np.linspace(-_REACH, _REACH, 2 * half + 1)
        own, weights = family.on_rows(rows), np.exp(-0.5 * nodes**2)
        for node, weight in zip(nodes, weights / weights.sum(), strict=True):
            found[:, rows] += weight * np.array(own.tails(given.eta[:, rows] + node * sd[rows], extra))
    return found
