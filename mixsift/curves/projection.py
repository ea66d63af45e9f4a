"""Variable projection for many starts at once: linear parameters are solved, the rest descend together.

`theta` has one start in each row. Arrays over the data have the shape (starts, rows).
"""

from typing import NamedTuple

import numpy as np

from mixsift.curves.form import Form, Rows, finite

_COLLINEAR = 1e-11


class Projected(NamedTuple):
    """Starts with their linear parameters solved. `basis` is orthonormal: (starts, linear parameters, rows)."""

    theta: np.ndarray
    residuals: np.ndarray
    basis: np.ndarray
    squares: np.ndarray


def _dot(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.einsum("...n,...n->...", left, right)


def project(form: Form, theta: np.ndarray, rows: Rows) -> Projected:
    """Solve the linear parameters by modified Gram-Schmidt. A start where the curve is undefined scores infinity."""
    *bases, offset = form.split(form.bind(theta, rows.columns))
    count, size = len(theta), len(bases)
    basis, triangle = np.empty((count, size, len(rows.y))), np.zeros((count, size, size))
    residuals = (rows.y - offset) * rows.scale + np.zeros((count, 1))
    peaks, solved = np.empty((count, size)), np.empty((count, size))
    for at, values in enumerate(bases):
        column = basis[:, at]
        column[:] = values * rows.scale
        peaks[:, at] = np.maximum(np.abs(column).max(axis=1), 1e-290)
        column /= peaks[:, at, None]
        for earlier in range(at):
            triangle[:, earlier, at] = _dot(basis[:, earlier], column)
            column -= triangle[:, earlier, at, None] * basis[:, earlier]
        length = np.sqrt(_dot(column, column))
        triangle[:, at, at] = np.where(length < _COLLINEAR, np.inf, length)
        column /= triangle[:, at, at, None]
        solved[:, at] = _dot(column, residuals)
        residuals -= solved[:, at, None] * column
    for at in reversed(range(size)):
        solved[:, at] = (solved[:, at] - _dot(triangle[:, at, at + 1 :], solved[:, at + 1 :])) / triangle[:, at, at]
    theta = theta.copy()
    theta[:, form.linear] = solved / peaks
    # Huge terms that cancel leave rounding error in the curve, which the orthogonal residuals do not show.
    squares = _dot(residuals, residuals) + 1e-31 * _dot(solved, solved)
    squares += 1e-16 * np.sqrt(squares * _dot(solved, solved))
    return Projected(
        theta, residuals, basis, np.where(np.isfinite(squares) & np.isfinite(theta).all(axis=1), squares, np.inf)
    )


def descend(form: Form, theta: np.ndarray, rows: Rows, steps: int, tolerance: float = 1e-9) -> Projected:
    """Levenberg-Marquardt steps with Kaufman's Jacobian. `rows.scale` may have a row for each start."""
    state = project(form, theta, rows)
    damping, active = np.full(len(theta), 1e-4), np.flatnonzero(np.isfinite(state.squares))
    for _ in range(steps if form.searched else 0):
        if not len(active):
            break
        own = rows._replace(scale=rows.scale[active]) if rows.scale.ndim == 2 else rows
        now = Projected(*(each[active] for each in state))
        trial = project(form, _step(form, now, own, damping[active]), own)
        better = trial.squares < now.squares
        for whole, part in zip(state, trial, strict=True):
            whole[active[better]] = part[better]
        settled = np.abs(now.squares - trial.squares) <= tolerance * now.squares
        damping[active] = np.maximum(damping[active] * np.where(better, 0.2, 8.0), 1e-15)
        active = active[~settled & (damping[active] < 1e7)]
    return state


def _step(form: Form, now: Projected, rows: Rows, damping: np.ndarray) -> np.ndarray:
    slopes = np.empty((len(now.theta), len(form.searched), len(rows.y)))
    for at, slope in enumerate(form.searched_slopes(form.bind(now.theta, rows.columns))):
        slopes[:, at] = slope * rows.scale
    peaks = np.abs(slopes).max(axis=2)
    if not np.isfinite(peaks).all():
        slopes = finite(slopes)
        peaks = np.abs(slopes).max(axis=2)
    peaks[peaks < 1e-300] = np.inf
    slopes /= peaks[..., None]
    slopes -= slopes @ now.basis.mT @ now.basis
    pull = _dot(slopes, now.residuals[:, None])
    values, low, high = now.theta[:, form.searched], form.low[form.searched], form.high[form.searched]
    lengths = np.sqrt(_dot(slopes, slopes))
    lengths[(lengths < 1e-13) | ((values <= low) & (pull < 0)) | ((values >= high) & (pull > 0))] = np.inf
    normal = finite(slopes @ slopes.mT / lengths[:, None] / lengths[..., None])
    normal += (damping[:, None, None] + 2e-15 * len(low)) * np.eye(len(low))
    change = np.linalg.solve(normal, finite(pull / lengths)[..., None])[..., 0] / lengths / peaks
    theta = now.theta.copy()
    theta[:, form.searched] = np.clip(values + change, low, high)
    # A long step in frequency can land on an alias, which fits evenly spaced rows just as well.
    turn = _turn(form, now.theta, theta, rows)
    if turn.max() > np.pi:
        theta[:, form.searched] = np.clip(values + change * np.minimum(np.pi / 2 / turn, 1), low, high)
        theta = np.where(_turn(form, now.theta, theta, rows) > np.pi, np.nan, theta)
    return theta


def _turn(form: Form, before: np.ndarray, after: np.ndarray, rows: Rows) -> np.ndarray:
    """For each start, the largest change of a phase on any row."""
    turn = np.zeros((len(before), 1))
    for old, new in zip(*(form.phases(form.bind(each, rows.columns)) for each in (before, after)), strict=True):
        turn = np.fmax(turn, np.abs(np.atleast_2d(new - old)).max(axis=1, keepdims=True))
    return turn


def descend_absolute(form: Form, theta: np.ndarray, rows: Rows, rounds: int) -> tuple[np.ndarray, np.ndarray]:
    """Starts moved towards least absolute deviations by reweighting, with their objectives."""
    residuals = np.abs(form.residuals(theta, rows))
    for done in range(rounds):
        floor = np.median(residuals, axis=1, keepdims=True) * max(0.7**done, 1e-5) + rows.rounding
        weighted = rows._replace(scale=rows.scale / np.sqrt(np.maximum(residuals, floor)))
        moved = descend(form, theta, weighted, 4, 1e-3)
        theta = np.where(np.isfinite(moved.squares)[:, None], moved.theta, theta)
        residuals = np.abs(form.residuals(theta, rows))
    return theta, np.nan_to_num(residuals.sum(axis=1), nan=np.inf, posinf=np.inf)
