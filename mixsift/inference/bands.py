"""Intervals around predictions: by the delta method for a mean, and by quantiles for a new response."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from mixsift.families.base import Family

STEP = 1e-5
"""For central differences in parameters on the link scale."""
_DRAWS = 10_000
_ROWS_AT_ONCE = 100


class Band(NamedTuple):
    """Each is (K, n)."""

    estimate: np.ndarray
    se: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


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
            gradient = np.zeros((shared.shape[1], len(self.vcov)))
            gradient[:, : self.slopes.shape[2]] = np.einsum("an,anp->np", by_eta[:, k], self.slopes)
            gradient[:, len(self.vcov) - len(direct) :] += direct[:, k].T
            shared[k] = np.einsum("np,np->n", gradient @ self.vcov, gradient)
        return self.inflation * shared.clip(0), np.einsum("akn,nab,bkn->kn", by_eta, self.own, by_eta).clip(0)

    def link_variances(self) -> tuple[np.ndarray, np.ndarray]:
        size, n = self.slopes.shape[:2]
        return self.variances(np.broadcast_to(np.eye(size)[:, :, None], (size, size, n)), np.empty((0, size, n)))

    def margin(self, shared: np.ndarray, rest: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
        """The standard error and the half-width of a t interval, with Satterthwaite's df for a sum of variances."""
        from scipy.special import stdtrit

        with np.errstate(all="ignore"):
            df = np.where(shared > 0, self.df * (1 + rest / shared) ** 2, np.inf)
        se = np.sqrt(shared + rest)
        return se, se * stdtrit(np.minimum(df, self.most_df), (1 + level) / 2)


def differences(function: Callable[[np.ndarray], np.ndarray], at: np.ndarray) -> list[np.ndarray]:
    """The derivative of `function` along each entry of the first axis of `at`."""
    moves = STEP * np.eye(len(at)).reshape(len(at), len(at), *[1] * (at.ndim - 1))
    return [(function(at + move) - function(at - move)) / (2 * STEP) for move in moves]


def probability_band(chance: np.ndarray, se: np.ndarray, margin: np.ndarray) -> Band:
    """Symmetric on the logit scale, so that it stays between 0 and 1."""
    from scipy.special import expit

    hit, miss = np.maximum(chance, 1e-300), np.maximum(1 - chance, 1e-9)
    centre, half = np.log(hit / miss), margin / (hit * miss)
    return Band(chance, se, np.minimum(expit(centre - half), chance), np.maximum(expit(centre + half), chance))


def count_limits(
    family: Family, eta: np.ndarray, sd: np.ndarray, extra: np.ndarray, level: float
) -> Sequence[np.ndarray]:
    """The SD and the limits, each (1, n), of counts whose η is N(`eta`, `sd`²), from a fixed set of draws."""
    from scipy.special import ndtri

    rng, normals = np.random.default_rng(0), ndtri((np.arange(_DRAWS) + 0.5) / _DRAWS)
    distinct, where = np.unique(np.vstack([eta, sd]), axis=1, return_inverse=True)
    found = np.empty((3, distinct.shape[1]))
    for start in range(0, distinct.shape[1], _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        counts = family.sample((distinct[0, rows] + normals[:, None] * distinct[1, rows])[None], extra, rng)
        found[0, rows] = counts.std(axis=0)
        found[1:, rows] = np.quantile(counts, [(1 - level) / 2, (1 + level) / 2], axis=0, method="inverted_cdf")
    return list(found[:, None, where])
