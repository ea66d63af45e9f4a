"""What an optimum is worth: which variances are zero, which parameters are open, and the errors of the rest."""

import numpy as np
from scipy.linalg import null_space

from mixsift.curves.form import finite
from mixsift.curves.mixed.newton import Optimum, minimise
from mixsift.curves.mixed.study import Study
from mixsift.curves.mixed.surface import Place, Surface

_NO_LOSS = 1e-5
_NO_INFORMATION = 1e-9


def at_zero(surface: Surface, place: Place, points: int) -> tuple[Place, np.ndarray]:
    """The place with each SD that costs nothing set to zero, and a mask over θ of those."""
    study, zero = surface.study, np.zeros(surface.study.size, bool)
    entries, (rows, columns) = np.arange(study.size)[study.factors], study.entries
    choices = [[entries[(rows == at) & (columns == at)], entries[rows == at]] for at in range(len(study.varying))]
    choices += [[np.array([at])] for at in range(study.size)[study.errors] if study.error.adds_variances]
    limit = place.value + _NO_LOSS
    for widening in choices:
        for chosen in widening:
            theta = place.theta.copy()
            theta[chosen] = 0
            trial = surface.at(theta, place.modes, points)
            if not trial.value <= limit:
                break
            place, zero[chosen] = trial, True
    return place, zero


def _redundant(study: Study, place: Place, least: float = _NO_INFORMATION) -> tuple[np.ndarray, np.ndarray]:
    """Rows: constraints on θ that remove the changes of β which no row's mean feels. And a mask of those in them."""
    effects = study.effects(place.theta, place.modes, study.groups.codes)
    jacobian = study.slopes(place.theta, study.points, effects)[study.owners] * study.points.x
    lengths = np.hypot.reduce(jacobian, axis=1)
    lengths[lengths < 1e-300] = 1.0
    _, singular, axes = np.linalg.svd(np.linalg.qr((jacobian / lengths[:, None]).T, mode="r"))
    unfelt = np.zeros((np.count_nonzero(singular < least), study.size))
    unfelt[:, study.coefficients] = axes[singular < least]
    involved = np.linalg.norm(unfelt, axis=0) > max(1e-4, 1e3 * least)
    unfelt[:, study.coefficients] *= lengths
    return unfelt, involved


def uncertainty(study: Study, optimum: Optimum, zero: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A root of θ's covariance, from the observed information, and a mask of the parameters that it leaves open."""
    unfelt, is_open = _redundant(study, optimum.place)
    free = held_directions(optimum.units, np.vstack([unfelt, np.eye(study.size)[zero]]))
    values, axes = np.linalg.eigh(free.T @ optimum.hessian @ free)
    root = optimum.units @ free @ axes / np.sqrt(np.maximum(np.abs(values), 1e-12))
    root[zero] = 0
    return root, is_open


def held_directions(units: np.ndarray, constraints: np.ndarray) -> np.ndarray:
    """An orthonormal basis of the coordinates that leave `constraints @ θ` as it is."""
    if not len(constraints):
        return np.eye(units.shape[1])
    rows = constraints @ units
    return np.asarray(null_space(finite(rows / np.abs(rows).max(axis=1, keepdims=True))))


def profile(surface: Surface, optimum: Optimum, root: np.ndarray, at: int, change: float, points: int = 1) -> float:
    """The rise in -2 log-likelihood when θ[at] changes by this much and the other parameters follow."""
    place, free = optimum.place, held_directions(optimum.units, np.eye(len(root))[[at]])
    following, alone = root @ root[at] / (root[at] @ root[at]), np.eye(len(root))[at]
    starts = [surface.at(place.theta + change * each, place.modes, points) for each in (following, alone)]
    start, hessian = min(starts, key=lambda each: each.value), free.T @ optimum.hessian @ free
    found = minimise(
        surface, start, optimum.units @ free, points, hessian, tolerance=1e-5, most_steps=60, confirm=False
    )
    return 2 * (found.place.value - place.value)


def runaways(surface: Surface, optimum: Optimum, root: np.ndarray, known: np.ndarray, points: int = 1) -> np.ndarray:
    """The coefficients whose standard errors mean nothing, and the parameters that go along with them.

    Two standard errors either way should cost 4. An estimate that is merely near zero passes that test; one on its
    way to infinity, or on a ridge, does not.
    """
    study, theta, se = surface.study, optimum.place.theta, np.linalg.norm(root, axis=1)
    found = ~np.isfinite(se)
    for at in range(study.coefficients.stop):
        if not known[at] and not found[at] and 2 * se[at] > abs(theta[at]):
            outward = np.copysign(2 * se[at], theta[at])
            found[at] = (rise := profile(surface, optimum, root, at, outward, points)) < 0.4
            if not found[at] and se[at] > 5 * abs(theta[at]):
                found[at] = not max(rise, profile(surface, optimum, root, at, -outward, points)) < 40
    if found.any():
        directions = finite(root / se[:, None])
        found |= (np.abs(directions @ directions[found].T) > 0.999).any(axis=1)
        tied = _redundant(study, optimum.place._replace(modes=surface.origin), 1e-5)[1]
        found |= tied & (tied & found).any()
    return found


def confounded(surface: Surface, optimum: Optimum, root: np.ndarray, zero: np.ndarray) -> np.ndarray:
    """The SDs that can shrink at no cost because another takes their place, as when each group has one row."""
    study, theta, unit = surface.study, optimum.place.theta, np.abs(optimum.units).sum(axis=1)
    is_sd, is_log = np.zeros((2, study.size), bool)
    # Where a block is singular, its factor can turn without changing the covariance.
    can_turn = zero[study.factors].any() and len(study.structure.blocks) < len(study.varying)
    is_sd[study.factors] = (study.entries[0] == study.entries[1]) & (not can_turn)
    (is_sd if study.error.adds_variances else is_log)[study.errors] = True
    found = (np.linalg.norm(root, axis=1) > 3 * unit) & (is_log | (is_sd & (np.abs(theta) > 0.1 * unit)))
    for at in np.flatnonzero(found).tolist():
        found[at] = profile(surface, optimum, root, at, -0.3 * (1 if is_log[at] else theta[at])) < 1e-3
    return found
