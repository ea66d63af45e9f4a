"""Fits many models at once from their anchor, the fitted model that has all their columns."""

from typing import NamedTuple

import numpy as np

from mixsift.backends.likelihood.optimiser import (
    CONCAVE,
    DIFFERENCE_STEP,
    negligible,
    whitening,
)
from mixsift.backends.likelihood.restarts import FEW_ROWS, has_rival_peaks, is_only_peak
from mixsift.backends.likelihood.surface import Optimum, Surface

SEARCH_LIMITS = (1e-6, 1e-7, 40)
"""For a candidate: the fall in log-likelihood that may remain, the precision of modes, and the most evaluations."""
_TRUSTED_EVALUATIONS = 15
"""A candidate that needs more is so unlike its anchor that the anchor's curvature may hide a remaining fall."""
_LEVEL_SLOPE, _LOST_FALL = 1e-5, 2e-5


class Relatives(NamedTuple):
    x: np.ndarray
    """(models, x), with exact zeros at boundaries."""
    values: np.ndarray
    settled: np.ndarray
    """Which are at their optimum. The others need the care of a lone fit."""


def fit_relatives(surface: Surface, anchor: Optimum, active: np.ndarray) -> Relatives:
    """Minimise the models whose columns are the rows of `active`."""
    centres = anchor.x[None]
    if len(anchor.x) and (surface.owner < 0).all():
        # Where x is θ alone, all models share one factorisation at the anchor's x: take the first step from there.
        gradients = surface.evaluate(centres.repeat(len(active), axis=0), active=active)[1]
        steps = np.linalg.solve(anchor.hessian, gradients.T).T
        centres = centres - steps / np.maximum(np.abs(steps).max(axis=1, keepdims=True), 1)
    found = _descend(surface, anchor, active, centres)
    doubtful = np.flatnonzero(found.settled & _near_boundary(surface, anchor, found.x).any(axis=1))
    for _ in range(2):
        if not len(doubtful):
            break
        escapes = _settle_boundaries(surface, anchor, active, found, doubtful)
        doubtful = doubtful[escapes.any(axis=1)]
        if len(doubtful):
            again = _descend(surface, anchor, active[doubtful], found.x[doubtful] + escapes[escapes.any(axis=1)])
            found.x[doubtful], found.values[doubtful], found.settled[doubtful] = again
            doubtful = doubtful[again.settled]
    found.settled[doubtful] = False
    _doubt_what_may_be_zero(surface, anchor, active, found)
    if surface.problem.design.n < FEW_ROWS:  # Laplace has extra peaks at large variances, which a lone fit may not see.
        found.settled[(np.abs(found.x[:, surface.in_theta]) > surface.restart_sds[-1]).any(axis=1)] = False
    rivalled = found.settled & has_rival_peaks(surface, found.x, anchor.hessian)
    if rivalled.any():
        found.settled[rivalled] = is_only_peak(
            surface, anchor, active[rivalled], found.x[rivalled], found.values[rivalled]
        )
    return found


def _descend(surface: Surface, anchor: Optimum, active: np.ndarray, centres: np.ndarray) -> Relatives:
    free = surface.free_for(active)
    batch = surface.descend(active, free, np.zeros(free.shape), centres, anchor.hessian, SEARCH_LIMITS)
    values, fall, evaluations = batch.outcome.T
    met = (fall < SEARCH_LIMITS[0]) & (evaluations <= _TRUSTED_EVALUATIONS)
    if anchor.directions is not None:
        # Along a separating move the anchor has no curvature, and one long step can teach the optimiser far too much.
        met[met] = np.abs((batch.gradient[met] * free[met]) @ anchor.directions).max(axis=1) < _LEVEL_SLOPE
    return Relatives(batch.x, values - np.where(met, fall, 0), met)


def _doubt_what_may_be_zero(surface: Surface, anchor: Optimum, active: np.ndarray, found: Relatives) -> None:
    """Unsettle each model that stopped short of a boundary where the likelihood is as high."""
    which, entry = np.nonzero(found.settled[:, None] & _near_boundary(surface, anchor, found.x) & (found.x != 0))
    if len(which):
        points = found.x[which]
        points[np.arange(len(which)), entry] = 0
        values = surface.evaluate(points, SEARCH_LIMITS[1], active[which])[0]
        found.settled[which[values < found.values[which] + _LOST_FALL]] = False


def _near_boundary(surface: Surface, anchor: Optimum, x: np.ndarray) -> np.ndarray:
    return np.asarray(surface.on_boundary & (np.diag(anchor.hessian) * x**2 < 1))


def _settle_boundaries(
    surface: Surface, anchor: Optimum, active: np.ndarray, found: Relatives, which: np.ndarray
) -> np.ndarray:
    """Test the models `which` by a fresh Hessian in the variance parameters, and update `found`.

    Returns a step downhill for each model that is at a saddle, and zeros for the others.
    """
    x = np.where(negligible(surface, found.x[which], anchor.hessian), 0.0, found.x[which])
    variance = surface.on_boundary | surface.in_theta
    _, directions = whitening(anchor.hessian + surface.metric(anchor.x), variance)
    points = (x[:, None] + DIFFERENCE_STEP * directions).reshape(-1, x.shape[1])
    values, gradients = surface.evaluate(points, active=active[which].repeat(len(directions), axis=0))
    values, directions = values.reshape(len(x), -1), directions[:-1]
    slopes = gradients.reshape(len(x), -1, x.shape[1]) @ directions.T
    curvatures = (slopes[:, :-1] - slopes[:, -1:]) / DIFFERENCE_STEP
    eigenvalues, vectors = np.linalg.eigh(np.nan_to_num(curvatures + curvatures.mT) / 2)
    falls = 0.5 * ((slopes[:, -1:] @ vectors)[:, 0] ** 2 / np.maximum(np.abs(eigenvalues), 1e-4)).sum(axis=1)
    found.settled[which] = (falls < _LOST_FALL) & (values.max(axis=1) < found.values[which] + _LOST_FALL)
    found.x[which] = x
    downhill = vectors[:, :, 0] @ directions
    lengths = np.maximum(np.abs(downhill).max(axis=1, keepdims=True) / 0.3, 1)
    return np.asarray(downhill / lengths * (eigenvalues[:, :1] < CONCAVE))
