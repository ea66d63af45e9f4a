"""Among parameters that draw the same curve, the ones that a reader expects: positive widths, small phases."""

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
