"""Minimises a batch of likelihoods: by average information at first, and by Newton's method where that is slow."""

from typing import NamedTuple

import numpy as np

from mixsift.backends.likelihood.marginal.likelihood import Likelihood

_ROUNDS, _QUICK_ROUNDS = 120, 12
_DIFFERENCE = 1e-6
_FLAT = 1e-9
"""The least curvature that a step assumes, in a matrix with ones on its diagonal."""
_SAME_PEAK = 0.2
_RUN_AWAY = 1e6
_CONCAVE = -1e-3
_SHORTEST, _ROUNDING = 1e-7, 1e-5
"""A step that fails at this share of its length ends the search, which has converged if it promised only this."""


class Minima(NamedTuple):
    x: np.ndarray
    value: np.ndarray
    converged: np.ndarray


def hessians(likelihood: Likelihood, x: np.ndarray, active: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """(B, r, r), by differences of exact gradients."""
    size = x.shape[1]
    points = (x[:, None] + _DIFFERENCE * np.eye(size)).reshape(-1, size)
    moved = likelihood.evaluate(points, active.repeat(size, axis=0))[1].reshape(len(x), size, size)
    found = np.nan_to_num(moved - gradient[:, None]) / _DIFFERENCE
    return np.asarray(0.5 * (found + found.mT))


def minimise(likelihood: Likelihood, x: np.ndarray, active: np.ndarray, tolerance: float, count: int) -> Minima:
    """From each x, until a step promises a fall below `tolerance`. Each model has `count` starts in a row.

    A variance at zero is stationary, so with random effects only the true Hessian can confirm a minimum.
    """
    x, needs_hessian = x.copy(), bool(likelihood.blocks)
    if not likelihood.size:
        return Minima(x, likelihood.solve(x, active).value, np.ones(len(x), bool))
    value, gradient, curvature = likelihood.evaluate(x, active, informed=True)
    going, converged, exact = np.isfinite(value), np.zeros(len(x), bool), np.zeros(len(x), bool)
    lengths = np.ones(len(x))
    for turn in range(_ROUNDS):
        at = np.flatnonzero(going)
        steps, falls = _steps(curvature[at], gradient[at], x[at], exact[at])
        arrived = falls < tolerance
        recheck = at[arrived & ~exact[at]] if needs_hessian else at[:0]
        stuck = lengths[at] < _SHORTEST
        converged[at], going[at] = (
            arrived | (stuck & (falls < _ROUNDING)),
            ~(arrived | stuck) & (np.abs(x[at]).max(axis=1) < _RUN_AWAY),
        )
        moving = going[at]
        at, steps, falls = at[moving], steps[moving] * lengths[at[moving], None], falls[moving]
        if len(at):
            is_quick = turn < max(_QUICK_ROUNDS, likelihood.size)
            there, slope, *informed = likelihood.evaluate(x[at] + steps, active[at], informed=is_quick)
            better = (there < value[at]) & np.isfinite(slope).all(axis=1)
            lengths[at] = np.where(better, np.minimum(4 * lengths[at], 1), lengths[at] / 4)
            took, change = at[better], (slope - gradient[at])[better]
            x[took], value[took], gradient[took] = x[took] + steps[better], there[better], slope[better]
            if is_quick:
                curvature[took], exact[took] = _secant(informed[0][better], steps[better], change, falls[better]), False
            else:
                recheck = np.r_[recheck, at[better | ~exact[at]]]
        if count > 1:
            follows = going & _is_following(x, value, curvature, count)
            going[follows], converged[follows], recheck = False, False, recheck[~follows[recheck]]
        if len(recheck):
            curvature[recheck] = hessians(likelihood, x[recheck], active[recheck], gradient[recheck])
            exact[recheck], going[recheck], lengths[recheck] = True, True, 1.0
        if not going.any():
            break
    return Minima(x, value, converged & ~going)


def _is_following(x: np.ndarray, value: np.ndarray, curvature: np.ndarray, count: int) -> np.ndarray:
    """Whether each is just above its model's lowest start and well within a standard error of it: on the same peak."""
    leaders = (value.reshape(-1, count).argmin(axis=1) + np.arange(0, len(x), count)).repeat(count)
    apart = x - x[leaders]
    distances = np.abs(apart[:, None] @ curvature[leaders] @ apart[..., None])[:, 0, 0]
    is_close = (distances < _SAME_PEAK) & (np.abs(apart).max(axis=1) < _SAME_PEAK)
    return np.asarray(is_close & (value < value[leaders] + _SAME_PEAK) & (leaders != np.arange(len(x))))


def _steps(curvature: np.ndarray, gradient: np.ndarray, x: np.ndarray, exact: np.ndarray) -> tuple[np.ndarray, ...]:
    """Newton steps of bounded length, which follow negative curvature too, and the falls that they promise."""
    reach = 1 + 0.5 * np.abs(x)
    scales = np.sqrt(np.abs(np.einsum("bii->bi", curvature)) + 1e-3 / reach**2)
    sizes, axes = np.linalg.eigh(np.nan_to_num(curvature / scales[:, None] / scales[..., None]))
    axes = axes / scales[..., None]
    slopes, longest = (gradient[:, None] @ axes)[:, 0], 1 / np.abs(axes / reach[..., None]).max(axis=1)
    along = np.minimum(np.abs(slopes) / np.maximum(np.abs(sizes), _FLAT), longest)
    along = np.where(exact[:, None] & (sizes < _CONCAVE), np.maximum(along, np.minimum(0.3, longest)), along)
    steps = -(axes @ np.copysign(along, slopes)[..., None])[..., 0]
    falls = (along * np.abs(slopes) - 0.5 * sizes * along**2).sum(axis=1)
    return steps / np.maximum(np.abs(steps / reach).max(axis=1, keepdims=True), 1), falls


def _secant(information: np.ndarray, steps: np.ndarray, changes: np.ndarray, falls: np.ndarray) -> np.ndarray:
    """The information, with the curvature that was seen along the last step if that was short."""
    expected = (information @ steps[..., None])[..., 0]
    seen, assumed = (steps * changes).sum(axis=1), (steps * expected).sum(axis=1)
    use = (falls < 0.5) & (seen > 0.01 * assumed) & (assumed > 0)
    for vector, size in ((changes, seen), (expected, -assumed)):
        information = information + vector[:, None] * vector[..., None] / np.where(use, size, np.inf)[:, None, None]
    return information
