"""Among parameters that draw the same curve, the ones that a reader expects: positive widths, small phases."""

import itertools
from collections.abc import Mapping

import numpy as np

from mixsift.curves.form import Form, Rows
from mixsift.curves.losses import Loss, objective
from mixsift.curves.projection import project


def tidied(form: Form, theta: np.ndarray, rows: Rows, loss: Loss) -> np.ndarray:
    least = objective(loss, form, theta, rows) * (1 + 1e-8) + len(rows.y) * rows.rounding**loss.power

    def changed(places: list[int], values: np.ndarray | float) -> np.ndarray:
        """`theta` with new values and, to match, new signs of its linear parameters, if the curve stays the same."""
        trial = theta.copy()
        trial[places] = values
        trial = np.copysign(trial, project(form, trial[None], rows).theta[0])
        allowed = ((form.low <= trial) & (trial <= form.high)).all()
        return trial if allowed and objective(loss, form, trial, rows) <= least else theta

    shifts = [at for at in form.searched if _period(form, theta, at, rows)]
    for at in form.searched:
        for places in [at], *([at, shift] for shift in shifts):
            if theta[at] < 0 and at not in shifts:
                theta = changed(places, -theta[places])
    for at in shifts:
        period = _period(form, theta, at, rows)
        opposite = changed([at], theta[at] + period / 2)
        theta = min(theta, opposite, key=lambda each: np.sum(each[form.linear] < 0))
        theta = changed([at], theta[at] - period * np.round(theta[at] / period))
    return theta


def _period(form: Form, theta: np.ndarray, at: int, rows: Rows) -> float:
    """The change of a parameter that shifts a phase by a whole turn on every row, or zero if there is none."""
    for slope in form.phase_slopes(form.names[at])(form.bind(theta, rows.columns)):
        if np.size(slope) == 1 and np.all(slope):
            return 2 * np.pi / abs(np.asarray(slope).item())
    return 0.0


def nearest_twin(form: Form, theta: np.ndarray, rows: Rows, loss: Loss, anchor: Mapping[str, float]) -> np.ndarray:
    """Among the parameters that draw the same curve as `theta`, those nearest to `anchor`."""
    named = [at for at, name in enumerate(form.names) if name in anchor]
    moved = [at for at in named if at in form.searched] or named
    target = np.array([anchor.get(name, value) for name, value in zip(form.names, theta, strict=True)])
    close = _rivals(form, theta, rows, loss, [target])
    distances = np.linalg.norm((close - target)[:, moved], axis=1)
    for at in np.argsort(distances, kind="stable")[:4].tolist():
        if distances[at] >= 0.999 * np.linalg.norm((theta - target)[moved]):
            break
        twin = loss.polish(form, close[at], rows)
        if _is_twin(form, theta, twin, rows, loss):
            return twin
    return theta


def twins(form: Form, theta: np.ndarray, rows: Rows, loss: Loss, most: int) -> list[np.ndarray]:
    """`theta`, and the other parameters that draw its curve, up to `most` in all."""
    found = [theta]
    for known in found:
        for rival in _rivals(form, known, rows, loss, []):
            is_new = not any(np.allclose(rival, each, rtol=0.02, atol=0) for each in found)
            if len(found) < most and is_new and _is_twin(form, theta, rival, rows, loss):
                found.append(rival)
    return found


def _rivals(form: Form, theta: np.ndarray, rows: Rows, loss: Loss, more: list[np.ndarray]) -> np.ndarray:
    """Optima about as good as `theta`. Twins come of swapping two terms or rates, or of changing a sign."""
    starts = [*more, *(np.where(np.arange(len(theta)) == at, -theta, theta) for at in form.searched)]
    for first, second in itertools.combinations(form.searched, 2):
        starts.append(theta.copy())
        starts[-1][[first, second]] = theta[[second, first]]
    found, values = loss.improve(form, np.clip(starts or [theta], form.low, form.high), rows, 40)
    return found[values <= objective(loss, form, theta, rows) * 1.05 + len(rows.y) * rows.rounding**loss.power]


def _is_twin(form: Form, theta: np.ndarray, other: np.ndarray, rows: Rows, loss: Loss) -> bool:
    least, rounding = objective(loss, form, theta, rows), len(rows.y) * rows.rounding**loss.power
    gap = np.sum(np.abs(form.residuals(other, rows) - form.residuals(theta, rows)) ** loss.power)
    return objective(loss, form, other, rows) <= least * (1 + 1e-7) + rounding and gap <= 1e-3 * least + rounding
