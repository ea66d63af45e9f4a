"""Careful minimisation of one surface near a point: quasi-Newton runs checked by fresh Hessians and boundaries."""

from typing import NamedTuple

import numpy as np

from mixsift.backends.likelihood.surface import Optimum, Surface

_TOLERANCE = 1e-10
"""The fall in the objective that may remain."""
DIFFERENCE_STEP = 2e-5
"""In standard errors."""
CONCAVE = -1e-4
"""A whitened eigenvalue below this is more than the error of differencing."""
_ROUNDS = 25
_MOST_STRAYS = 2
"""Runs that may end with a variance still running away, before it is given up."""
_FLAT = 1e-9
"""The least curvature, under a surface's metric, that a Hessian is given."""


class LocalShape(NamedTuple):
    value: float
    gradient: np.ndarray
    hessian: np.ndarray
    """With the absolute values of its eigenvalues, and the metric where x is not free."""
    downhill: np.ndarray | None
    """A direction of negative curvature, long enough to predict a fall of ½."""


def whitening(matrix: np.ndarray, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The factor of the `free` part of `matrix`, and moves of x that are orthonormal under it, then no move."""
    root = np.linalg.cholesky(matrix[free][:, free])
    directions = np.zeros((len(root) + 1, len(free)))
    directions[:-1, free] = np.linalg.inv(root)
    return root, directions


def curvature(surface: Surface, x: np.ndarray, guess: np.ndarray, free: np.ndarray) -> LocalShape:
    """The Hessian by differences of exact gradients, along directions that `guess` makes independent.

    Those directions keep the small eigenvalues of an ill-conditioned Hessian accurate.
    """
    metric, inside = surface.metric(x), np.ix_(free, free)
    root, directions = whitening(guess + metric, free)
    if exact := surface.exact_hessian(x):
        value, gradient, whitened = *exact[:2], directions[:-1] @ exact[2] @ directions[:-1].T
    else:
        for step in (DIFFERENCE_STEP, 1e-7):
            values, gradients = surface.evaluate(x + step * directions)
            value, gradient = float(values[-1]), gradients[-1]
            if values.max() < np.inf:
                break
        else:
            return LocalShape(value, gradient, guess + metric, None)
        whitened = directions[:-1] @ (gradients[:-1] - gradient).T / step
    eigenvalues, vectors = np.linalg.eigh(0.5 * (whitened + whitened.T))
    scaled = root @ vectors * np.sqrt(np.maximum(np.abs(eigenvalues), 1e-10))
    hessian = np.diag(np.diag(metric))
    hessian[inside] = scaled @ scaled.T + _FLAT * metric[inside]
    concave = len(eigenvalues) and eigenvalues[0] < CONCAVE
    downhill = vectors[:, 0] @ directions[:-1] / np.sqrt(-eigenvalues[0]) if concave else None
    return LocalShape(value, gradient, hessian, downhill)


def descend_from(
    surface: Surface, x: np.ndarray, hessian: np.ndarray, free: np.ndarray, tolerance: float = _TOLERANCE
) -> tuple[np.ndarray, float, bool]:
    """One quasi-Newton run: where it ends, the objective there, and whether it met `tolerance`."""
    limits = (tolerance, 1e-2 * tolerance, 30 + 2 * int(free.sum()))
    batch = surface.descend(surface.active[None], free[None], x[None], x[None], hessian, limits)
    return batch.x[0], float(batch.outcome[0, 0]), bool(batch.outcome[0, 1] < tolerance)


def polish(surface: Surface, x: np.ndarray, guess: np.ndarray | None = None, free: np.ndarray | None = None) -> Optimum:
    """The local minimum near x, over the `free` entries, accepted only once a fresh Hessian agrees.

    A Cholesky factor at zero is stationary whether or not the optimum is there, so negative
    curvature is followed before anything is accepted.
    """
    free = surface.free if free is None else free
    plain = 0.1 * surface.problem.sample_size * surface.metric(x)
    try:
        return _polish(surface, x, plain if guess is None else guess, free)
    except np.linalg.LinAlgError:  # Where a conditional mode splits in two, Laplace's surface has a bottomless crack.
        return Optimum(x, np.inf, plain, False)


def _polish(surface: Surface, x: np.ndarray, hessian: np.ndarray, free: np.ndarray) -> Optimum:
    reached, strays = np.inf, 0
    for _ in range(_ROUNDS):
        value, gradient, hessian, downhill = curvature(surface, x, hessian, free)
        if not value < np.inf:
            break
        fall = 0.5 * gradient[free] @ np.linalg.solve(hessian[np.ix_(free, free)], gradient[free])
        noise = 1e-9 + 1e-13 * abs(value)
        stalled = value > reached - noise
        if fall < 100 * _TOLERANCE or stalled:
            lower = None if downhill is None else _step_downhill(surface, x, value - 100 * noise, downhill)
            if lower is None:
                return _snap(surface, Optimum(x, value, hessian, bool(fall < 1e-4)), free)
            x = lower
        reached = value
        x, value, ended = descend_from(surface, x, hessian, free)
        strays += not ended and surface.runs_away(x)
        if strays == _MOST_STRAYS:
            break
    return Optimum(x, value, hessian, False)


def _step_downhill(surface: Surface, x: np.ndarray, target: float, direction: np.ndarray) -> np.ndarray | None:
    direction = direction / max(1, np.sqrt(direction @ surface.metric(x) @ direction))
    points = x + np.array([1, -1, 0.25, -0.25, 0.05, -0.05, 0.01])[:, None] * direction
    values = surface.evaluate(points, 1e-12)[0]
    return points[values.argmin()] if values.min() < target else None


def negligible(surface: Surface, x: np.ndarray, hessian: np.ndarray) -> np.ndarray:
    """The variance parameters of x, or of each x, that may be zero but for the optimiser's tolerance."""
    tiny = (np.diag(hessian) * x * x < 1e-4) & (np.abs(x) < 0.1)
    return np.asarray(
        tiny & (surface.on_boundary | surface.in_theta) & (tiny & surface.on_boundary).any(axis=-1, keepdims=True)
    )


def _snap(surface: Surface, optimum: Optimum, free: np.ndarray) -> Optimum:
    """Put at exactly zero the variance parameters that cannot be told from it."""
    x, value = optimum.x, optimum.value
    tiny = free & negligible(surface, x, optimum.hessian)
    edges = tiny & surface.on_boundary
    if not edges.any():
        return optimum
    for chosen in (tiny, *np.eye(len(x), dtype=bool)[edges]):
        if x[chosen].any():
            snapped = np.where(chosen, 0.0, x)
            there = float(surface.evaluate([snapped])[0][0])
            if there <= optimum.value + 1e-6:
                x, value = snapped, there
    return optimum._replace(x=x, value=value)
