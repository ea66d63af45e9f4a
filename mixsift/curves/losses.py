"""Least squares and least absolute deviations: the last steps to an optimum, and the errors that each implies."""

from typing import Protocol

import numpy as np
from scipy import special

from mixsift.curves.form import Form, Rows
from mixsift.curves.projection import descend, descend_absolute


class Loss(Protocol):
    title: str
    power: int
    """The objective is the sum of absolute scaled residuals to this power."""

    def improve(self, form: Form, theta: np.ndarray, rows: Rows, effort: int) -> tuple[np.ndarray, np.ndarray]:
        """Many starts moved downhill, with their objectives."""

    def polish(self, form: Form, theta: np.ndarray, rows: Rows) -> np.ndarray:
        """The optimum next to one good start."""

    def loglik(self, objective: float, n: int) -> float:
        """The log-likelihood of the scaled residuals, at the best scale."""

    def spread(self, residuals: np.ndarray, n_fitted: int) -> float:
        """s, such that the estimates' covariance is s² (J'J)⁻¹."""

    def per_test(self, spread: float) -> float:
        """The rise in the objective that is one unit of an F statistic."""


def objective(loss: Loss, form: Form, theta: np.ndarray, rows: Rows) -> float:
    found = float(np.sum(np.abs(form.residuals(theta, rows)) ** loss.power))
    return np.inf if np.isnan(found) else found


class Squares:
    title = "least squares"
    power = 2

    def improve(self, form: Form, theta: np.ndarray, rows: Rows, effort: int) -> tuple[np.ndarray, np.ndarray]:
        found = descend(form, theta, rows, effort)
        return found.theta, found.squares

    def polish(self, form: Form, theta: np.ndarray, rows: Rows) -> np.ndarray:
        from scipy.optimize import least_squares

        size, free = np.sqrt(objective(self, form, theta, rows)) + rows.rounding, form.is_inside(theta)
        units = size / form.scaled_jacobian(theta, rows)[1][free]

        def unscaled(scaled: np.ndarray) -> np.ndarray:
            whole = theta.copy()
            whole[free] = scaled * units
            return np.clip(whole, form.low, form.high)

        def slopes(scaled: np.ndarray) -> np.ndarray:
            jacobian, lengths = form.scaled_jacobian(unscaled(scaled), rows)
            return jacobian[:, free] * (-lengths[free] * units / size)

        first, box = theta[free] / units, (form.low[free] / units, form.high[free] / units)
        if not (free.any() and np.isfinite(first).all() and (box[0] < box[1]).all()):
            return theta
        found = least_squares(
            lambda scaled: form.residuals(unscaled(scaled), rows) / size,
            first,
            slopes,
            box,
            ftol=1e-15,
            xtol=1e-15,
            gtol=1e-11,
            max_nfev=40,
        )
        moved = unscaled(found.x)
        return min(moved, theta, key=lambda each: objective(self, form, each, rows))

    def loglik(self, objective: float, n: int) -> float:
        return -n / 2 * (np.log(2 * np.pi * objective / n) + 1)

    def spread(self, residuals: np.ndarray, n_fitted: int) -> float:
        return float(np.sqrt(residuals @ residuals / (len(residuals) - n_fitted)))

    def per_test(self, spread: float) -> float:
        return spread**2


class Absolute:
    title = "least absolute deviations"
    power = 1

    def improve(self, form: Form, theta: np.ndarray, rows: Rows, effort: int) -> tuple[np.ndarray, np.ndarray]:
        return descend_absolute(form, theta, rows, min(effort // 2, 40))

    def polish(self, form: Form, theta: np.ndarray, rows: Rows) -> np.ndarray:
        """Sequential linear programming in a trust region, which also finds optima that are not vertices."""
        best, radius = objective(self, form, theta, rows), 1.0
        for _ in range(100):
            size = best / len(rows.y)
            if size <= rows.rounding or radius < 1e-9:
                break
            residuals = form.residuals(theta, rows) / size
            jacobian, lengths = form.scaled_jacobian(theta, rows)
            units = size / lengths
            step = _median_step(jacobian, residuals, radius, (form.low - theta) / units, (form.high - theta) / units)
            promised = best - size * np.abs(residuals - jacobian @ step).sum()
            if not promised > 1e-11 * best:
                break
            trial = np.clip(theta + step * units, form.low, form.high)
            # Along a curved valley the step leaves the rows that it meant to pass through: return to them.
            through = np.abs(residuals - jacobian @ step) < 1e-7
            missed = np.nan_to_num(form.residuals(trial, rows)[through] / size, posinf=0, neginf=0)
            free = form.is_inside(trial)
            back = np.linalg.lstsq(jacobian[through] * free, missed)[0] * units * free
            trials = trial, np.clip(trial + back, form.low, form.high)
            reached, at = min((objective(self, form, each, rows), at) for at, each in enumerate(trials))
            radius *= 3 if best - reached > 0.7 * promised else 1 if best - reached > 0.25 * promised else 0.25
            if reached < best:
                theta, best = trials[at], reached
        return theta

    def loglik(self, objective: float, n: int) -> float:
        return -n * (np.log(2 * objective / n) + 1)

    def spread(self, residuals: np.ndarray, n_fitted: int) -> float:
        """1 / (2 × the errors' density at zero), from the width of a 95% interval for their median.

        The rows that the curve passes through say nothing about that density, and are left out.
        """
        others = residuals[np.argsort(np.abs(residuals))[n_fitted:]]
        if len(others) < 2:
            return np.nan
        half = min(special.ndtri(0.975) / (2 * np.sqrt(len(others))), 0.5)
        low, high = np.quantile(others, [0.5 - half, 0.5 + half])
        return float((high - low) / (4 * half) or np.abs(others).mean())

    def per_test(self, spread: float) -> float:
        return spread / 2


def _median_step(
    jacobian: np.ndarray, residuals: np.ndarray, radius: float, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """The step within the bounds that minimises Σ|residuals - jacobian @ step|, from the dual programme.

    The radius applies along the Jacobian's singular directions, so that correlated parameters move together.
    """
    from scipy.optimize import linprog

    _, singular, directions = np.linalg.svd(jacobian, full_matrices=False)
    axes = directions.T * np.where(singular > 1e-12, radius / np.maximum(singular, 1e-12), 0)
    walls = np.vstack([np.eye(len(low)), -np.eye(len(low)), axes / radius, -axes / radius])
    room = np.concatenate([np.ones(2 * len(low)), high / radius, -low / radius])
    walls, room = walls[room < 1e15], room[room < 1e15]
    slopes = jacobian @ axes / radius
    # A residual that no allowed step can bring to zero keeps its sign, and needs no variable.
    near = np.abs(residuals) <= radius * np.abs(slopes).sum(axis=1)
    found = linprog(
        np.concatenate([-residuals[near] / radius, room]),
        A_eq=np.hstack([slopes[near].T, -walls.T]),
        b_eq=-np.sign(residuals[~near]) @ slopes[~near],
        bounds=[(-1, 1)] * near.sum() + [(0, None)] * len(room),
    )
    return -axes @ found.eqlin.marginals if found.success else np.zeros(len(low))


LOSSES: dict[str, Loss] = {"ls": Squares(), "lad": Absolute()}
