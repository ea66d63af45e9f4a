"""The covariance of the estimates, and which parameters the data leave open."""

from typing import NamedTuple

import numpy as np
from scipy import special

from mixsift.curves.form import Form, Rows
from mixsift.curves.losses import Loss, objective
from mixsift.curves.projection import project

_NO_INFORMATION = 1e-11
EDGE = 1e280
"""A parameter beyond this, or below its inverse, is at the edge of floating point."""
_RUNGS, _MOST_RUNGS = 7, 17
_FLAT = {2: 1e-6, 1: 1e-2}
"""A rise too small to tell from the error of a refit, by the power of the loss."""
_PROFILE_ROWS = 2_000


class Uncertainty(NamedTuple):
    """The covariance of a form's parameters is `root @ root.T`. The masks are over those parameters."""

    root: np.ndarray
    spread: float
    on_bound: np.ndarray
    undetermined: np.ndarray
    open_ended: np.ndarray
    """Parameters with a clear optimum, whose 95% profile interval nevertheless has no end."""


def assess(form: Form, theta: np.ndarray, rows: Rows, loss: Loss, n_fitted: int) -> Uncertainty:
    """A parameter is undetermined if others can stand in for it, or if the fit hardly suffers as it runs away."""
    jacobian, lengths = form.scaled_jacobian(theta, rows)
    residuals = form.residuals(theta, rows)
    gap = np.minimum(theta - form.low, form.high - theta)
    on_bound = gap <= 1e-12 * np.abs(theta) + rows.rounding / lengths * jacobian.any(axis=0)
    free = np.flatnonzero(~on_bound)
    left, singular, right = np.linalg.svd(jacobian[:, free], full_matrices=False)
    informed = singular > _NO_INFORMATION
    spread = loss.spread(residuals, n_fitted)
    inverse = np.zeros((len(theta), informed.sum()))
    inverse[free] = right[informed].T / singular[informed] / lengths[free, None]
    undetermined, open_ended = np.zeros((2, len(theta)), bool)
    undetermined[free] = np.linalg.norm(right[~informed], axis=0) > 1e-4

    noise = np.fmax(spread, rows.rounding)
    se, quantile = noise * np.hypot.reduce(inverse, axis=1, initial=0), special.stdtrit(len(rows.y) - n_fitted, 0.975)
    still_moving = np.abs(inverse @ (left[:, informed].T @ residuals)) > 0.02 * np.abs(theta)
    doubtful = ~on_bound & ((2 * quantile * se > np.abs(theta)) | still_moving)
    few = rows.thinned(_PROFILE_ROWS)
    for at in np.flatnonzero(doubtful).tolist():
        if not undetermined[at]:
            profile = _Profile(form, theta, at, rows, few, loss, loss.per_test(noise))
            if se[at] < 30 * abs(theta[at]) or not profile.is_quadratic(inverse @ inverse[at] * noise**2 / se[at]):
                runaways, rise = profile.runaways(quantile**2)
                flags = open_ended if rise > quantile**2 / 2 else undetermined
                flags |= runaways & ~on_bound
    if form.searched:
        # On data without noise, a runaway stops only where rounding error does.
        reach = np.hypot.reduce(inverse, axis=1, initial=0)
        undetermined |= (reach * lengths > 1e6) & (1e7 * rows.rounding * reach > np.abs(theta))
    if np.linalg.norm(left[:, informed].T @ residuals) > 0.1 * noise or loss.power != 2:
        undetermined |= ~on_bound & is_at_edge(theta)
    return Uncertainty(spread * inverse, spread, on_bound, undetermined, open_ended)


def is_at_edge(theta: np.ndarray) -> np.ndarray:
    return (np.abs(theta) > EDGE) | ((np.abs(theta) < 1 / EDGE) & (theta != 0))


class _Profile:
    """The objective's rise, in units of F, as parameter `at` is moved and the others follow."""

    def __init__(self, form: Form, theta: np.ndarray, at: int, rows: Rows, few: Rows, loss: Loss, unit: float) -> None:
        self.form, self.theta, self.at, self.rows, self.few = form, theta, at, rows, few
        self.loss, self.unit, self.least = loss, unit, objective(loss, form, theta, rows)

    def _refit(self, starts: np.ndarray, value: float) -> tuple[np.ndarray, float]:
        held = Form(self.form.tree, self.form.names, {**self.form.bounds, self.form.names[self.at]: (value, value)})
        starts = project(held, np.clip(starts, held.low, held.high), self.few).theta
        found, values = self.loss.improve(held, starts, self.few, 30)
        if self.few is not self.rows:
            found, values = self.loss.improve(held, found[[np.argmin(values)]], self.rows, 10)
        return found[np.argmin(values)], (values.min() - self.least) / self.unit

    def is_quadratic(self, step: np.ndarray) -> bool:
        """Whether one standard error either way costs what it should, as for an estimate that is just near zero."""
        moved = self.theta + step, self.theta - step
        return all(0.1 < self._refit(np.array([each, self.theta]), each[self.at])[1] < 10 for each in moved)

    def runaways(self, threshold: float) -> tuple[np.ndarray, float]:
        """The parameters that find no limit as this one is tripled again and again, and the rise that costs."""
        path, rises, none = [self.theta, self.theta], [0.0], (np.zeros(len(self.theta), bool), np.inf)
        factor, stretch = 3.0, 1.0
        for rung in range(1, _MOST_RUNGS + 1):
            before, last = path[-2:]
            factor **= stretch
            value = factor * last[self.at]
            if abs(value) > EDGE:
                break
            if not self.form.low[self.at] <= value <= self.form.high[self.at]:
                return none
            guesses = [last, last + stretch * (last - before), last + factor * (last - before), factor * last]
            theta, rise = self._refit(np.array([*guesses, last * (last / before) ** stretch]), value)
            if not rise < threshold:
                return none
            path.append(theta)
            rises.append(rise)
            if rung == _RUNGS:
                earlier, latest = np.diff(rises[-3:])
                if latest <= max(1.05 * earlier, 0) + _FLAT[self.loss.power]:
                    break
                stretch = 1.4  # The profile is still steepening, and may cross the threshold much further out.
        if len(path) < 4:
            return none
        sizes = np.abs(path[-3:])
        earlier, latest = np.diff(sizes, axis=0)
        moving = (latest / earlier > 0.6) & (np.abs(latest) > 1e-3 * sizes[-1])
        return moving | (sizes[-1] < 0.6 * sizes[-2]), rises[-1]
