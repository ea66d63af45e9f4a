"""The optimum near a point: Newton's method, whose differenced Hessian BFGS keeps up between renewals."""

from typing import NamedTuple

import numpy as np

from mixsift.curves.form import finite
from mixsift.curves.mixed.surface import Place, Surface

_DIFFERENCE = 1e-4
"""In standard errors."""
_FLAT = 1e-9
_MOST_STEPS = 400


class Optimum(NamedTuple):
    place: Place
    units: np.ndarray
    """Columns: the changes of θ that are the search's coordinates."""
    hessian: np.ndarray
    """In those coordinates."""
    converged: bool


def minimise(
    surface: Surface,
    place: Place,
    units: np.ndarray,
    points: int = 1,
    hessian: np.ndarray | None = None,
    *,
    tolerance: float = 1e-8,
    most_steps: int = _MOST_STEPS,
    confirm: bool = True,
) -> Optimum:
    """Descend from `place` until a step promises under `tolerance`. To `confirm` that takes a fresh Hessian."""
    size, spreads = units.shape[1], slice(surface.study.factors.start, None)
    # No step moves a variance parameter by more than its own size or its unit, whichever is larger.
    spread_units = np.abs(units[spreads]).sum(axis=1) + 1e-300
    is_sd = np.arange(surface.study.size)[spreads] < surface.study.factors.stop
    stale, age, history = hessian is None, 1, [place.value]
    curvature = np.eye(size) if hessian is None else hessian
    inverse = _inverse(curvature)[0]
    for _ in range(most_steps if place.value < np.inf else 0):
        gradient, downhill = place.gradient @ units, None
        if stale:
            curvature = _differenced(surface, place, units, points, curvature)
            (inverse, downhill), stale, age = _inverse(curvature), False, 0
        step = -inverse @ gradient
        promised = -gradient @ step
        if promised < tolerance:
            if age and confirm:
                stale = True
                continue
            if downhill is None:
                return Optimum(place, units, curvature, True)
            step = -np.copysign(1, gradient @ downhill) * downhill
        change = units @ step
        room = np.maximum(spread_units, np.abs(place.theta[spreads]) * is_sd)
        first = share = 1 / max(1, (np.abs(change[spreads]) / room).max())
        for _ in range(25 if promised >= tolerance else 5):
            trial = surface.at(place.theta + share * change, place.modes, points)
            if trial.value < place.value - max(1e-4 * share * promised, 0.01 * tolerance):
                break
            share *= 0.3
        else:
            if not age:
                return Optimum(place, units, curvature, promised < 1e-3)
            stale = True
            continue
        moved, turned = share * step, trial.gradient @ units - gradient
        place, age, along = trial, age + 1, moved @ turned
        if along > 0:
            pushed = inverse @ turned
            outer = moved[:, None] * ((0.5 + 0.5 * (turned @ pushed) / along) * moved - pushed) / along
            inverse = inverse + outer + outer.T
        stale = along <= 0 or share < 0.1 * first or age > size + 2
        history.append(place.value)
        if len(history) > 30 and history[-30] - place.value < 1e-3:
            break
    if place.value < np.inf and confirm:
        curvature = _differenced(surface, place, units, points, curvature)
    return Optimum(place, units, curvature, False)


def _differenced(surface: Surface, place: Place, units: np.ndarray, points: int, earlier: np.ndarray) -> np.ndarray:
    """The Hessian, from steps along the axes of an `earlier` one, so that each is the same share of an error."""
    values, axes = np.linalg.eigh(earlier)
    scales = np.sqrt(np.maximum(np.abs(values), 1e-2))
    directions = units @ axes / scales
    found = surface.many(place.theta + _DIFFERENCE * directions.T, place.modes, points)[0]
    within = (found[:, :-1] - place.gradient) @ directions / _DIFFERENCE
    broken = ~np.isfinite(found).all(axis=1)
    within[broken] = np.eye(len(values))[broken] / _DIFFERENCE
    back = axes * scales
    return finite(back @ (0.5 * (within + within.T)) @ back.T)


def _inverse(hessian: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """The inverse with every curvature made positive, and a direction in which it was clearly negative."""
    values, axes = np.linalg.eigh(hessian)
    downhill = axes[:, 0] / np.sqrt(max(-values[0], 1)) if values[0] < -1e-3 else None
    return axes / np.maximum(np.abs(values), _FLAT) @ axes.T, downhill
