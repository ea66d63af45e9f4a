"""Intervals around predictions: by the delta method for a mean, and by quantiles for a new response."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mixsift.distributions import t_multiplier
from mixsift.families.base import Family
from mixsift.inference.fitted import Search

STEP = 1e-5
"""For central differences in parameters on the link scale."""
_DRAWS = 10_000
_ROWS_AT_ONCE = 100


class Request(NamedTuple):
    """What `predict` was asked for."""

    scale: str = "response"
    groups: str = "conditional"
    interval: str | None = None
    level: float = 0.95
    precisions: np.ndarray | float = 1.0
    """Of new responses."""
    df: str = "auto"
    inverse: Callable[[np.ndarray], np.ndarray] = np.asarray
    """Takes a mean to the units in which it is wanted."""
    search: Search | None = None
    """The search that the interval of a mean allows for."""


class Band(NamedTuple):
    """Each is (K, n)."""

    estimate: np.ndarray
    se: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    df: np.ndarray


class Errors(NamedTuple):
    """What makes η uncertain. The parameters are the coefficients, the thresholds, and then any others."""

    slopes: np.ndarray
    """(L, n, coefficients and thresholds): the derivatives of η."""
    vcov: np.ndarray
    own: np.ndarray
    """(n, L, L): the covariance of η that remains once the parameters are known."""
    df: np.ndarray
    """(n,): the degrees of freedom of the parameters' part."""
    inflation: np.ndarray
    """(n,): what that part is multiplied by."""
    most_df: float

    def variances(self, by_eta: np.ndarray, direct: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The parameters' part and the rest, each (K, n), of the variance of K values.

        Their derivatives are `by_eta` (L, K, n) and `direct` (last parameters, K, n).
        """
        shared: np.ndarray = np.empty(by_eta.shape[1:])
        for k in range(len(shared)):
            gradient = self.gradient(by_eta[:, k], direct[:, k])
            shared[k] = np.einsum("np,np->n", gradient @ self.vcov, gradient)
        return self.inflation * shared.clip(0), np.einsum("akn,nab,bkn->kn", by_eta, self.own, by_eta).clip(0)

    def gradient(self, by_eta: np.ndarray, direct: np.ndarray) -> np.ndarray:
        """(n, parameters): the derivatives of one of the K values."""
        gradient = np.zeros((by_eta.shape[1], len(self.vcov)))
        gradient[:, : self.slopes.shape[2]] = np.einsum("an,anp->np", by_eta, self.slopes)
        gradient[:, len(self.vcov) - len(direct) :] += direct.T
        return gradient

    def link_variances(self) -> tuple[np.ndarray, np.ndarray]:
        size, n = self.slopes.shape[:2]
        return self.variances(np.broadcast_to(np.eye(size)[:, :, None], (size, size, n)), np.empty((0, size, n)))

    def margin(self, shared: np.ndarray, rest: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The standard error, a t interval's half-width, and its df, by Satterthwaite's rule for summed variances."""
        with np.errstate(all="ignore"):
            df = np.where(shared > 0, self.df * (1 + rest / shared) ** 2, np.inf)
        se, df = np.sqrt(shared + rest), np.where(rest > 0, np.minimum(df, self.most_df), df)
        return se, se * t_multiplier(df, (1 - level) / 2), df


def differences(function: Callable[[np.ndarray], np.ndarray], at: np.ndarray) -> list[np.ndarray]:
    """The derivative of `function` along each entry of the first axis of `at`."""
    moves = STEP * np.eye(len(at)).reshape(len(at), len(at), *[1] * (at.ndim - 1))
    return [(function(at + move) - function(at - move)) / (2 * STEP) for move in moves]


def simulated_limits(
    family: Family, eta: np.ndarray, sd: np.ndarray, precisions: np.ndarray, extra: np.ndarray, level: float
) -> np.ndarray:
    """The SD and the limits, (3, 1, n), of responses whose channels are N(`eta`, `sd`²), from a fixed set of draws."""
    from scipy.special import ndtri

    rng, size = np.random.default_rng(0), len(eta)
    normals = ndtri((np.arange(_DRAWS) + 0.5) / _DRAWS)
    normals = np.array([normals, *(rng.permutation(normals) for _ in range(size - 1))])
    distinct, where = np.unique(np.vstack([eta, sd, precisions]), axis=1, return_inverse=True)
    found = np.empty((3, distinct.shape[1]))
    for start in range(0, distinct.shape[1], _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        etas = distinct[:size, None, rows] + normals[:, :, None] * distinct[size:-1, None, rows]
        draws = family.with_precisions(distinct[-1, rows]).sample(etas, extra, rng)
        found[0, rows] = draws.std(axis=0)
        found[1:, rows] = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0, method="inverted_cdf")
    return found[:, None, where.ravel()]
