"""The ordinal model with nominal effects: columns whose coefficients differ from one threshold to the next."""

import numpy as np

from mixsift.backends.likelihood.optimiser import curvature
from mixsift.backends.likelihood.row_surface import RowSurface
from mixsift.inference.estimates import Estimates
from mixsift.inference.refitting import engine

_FAR = 100.0
"""Stands for the infinite thresholds at the two ends."""
_TOLERANCE = 1e-8
_MOST_STEPS = 100


class NominalEffects:
    """P(Y ≤ j) = F(threshold_j + x'δ_j - η), with δ_1 = 0 and the fit's random effects and approximation.

    The vector is the ordinal surface's, followed by δ. The ordinal kernel does the work unchanged:
    it is told that each row is a category of its own, between two thresholds of its own.
    """

    def __init__(self, fit: Estimates) -> None:
        fitter = engine(fit)
        self.ordinal = surface = RowSurface(fitter.bench, fit.model)
        self.columns, n = surface.pool.rows, fit.nobs
        self.category = surface.laplace.data.response[0].astype(np.intp)
        above = 2 * np.arange(n) + 1
        data = surface.laplace.data._replace(
            response=np.array([above, surface.laplace.data.response[1]], float),
            slots=np.array([above, above - 1], np.int32),
        )
        surface.laplace = surface.laplace._replace(data=data)
        self.by_rows = surface.with_points(fitter.points)
        self.first, self.last, self.size = surface.n_beta, surface.n_beta + surface.n_phi, len(surface.owner)
        self.null = np.r_[surface.pack(fit.estimate), np.zeros((surface.n_phi - 1) * surface.n_beta)]
        everything = np.ones(len(self.null), bool)
        self.start = self._curvature(self.null, 0.1 * fit.problem.sample_size * self.metric(self.null), everything)

    def gain(self, released: np.ndarray) -> float:
        """The rise in log-likelihood when the columns in the mask are nominal; NaN if that model has no valid fit."""
        free = np.r_[np.ones(self.size, bool), np.tile(released, self.ordinal.n_phi - 1)]
        x, (value, gradient, hessian), previous = self.null, self.start, np.inf
        for _ in range(_MOST_STEPS):
            step = np.zeros(len(x))
            step[free] = -np.linalg.solve(hessian[np.ix_(free, free)], gradient[free])
            fall = -0.5 * gradient @ step
            if fall < _TOLERANCE:
                break
            step /= max(1, np.sqrt(step @ self.metric(x) @ step) / 2)
            for length in 0.5 ** np.arange(30):
                (lower,), (slope,) = self.evaluate([x + length * step])
                if lower < value:
                    break
            else:
                break
            x, value, gradient = x + length * step, lower, slope
            if fall > 0.1 * previous:
                value, gradient, hessian = self._curvature(x, hessian, free)
            previous = fall
        ordered = (np.diff(self._thresholds(x), axis=0) > 0).all()
        return float(self.start[0] - value) if fall < 1e-4 and ordered else np.nan

    def predicted_gain(self, released: np.ndarray) -> float:
        """The rise that the slope and curvature at the ordinal fit promise: half the score statistic."""
        free = np.r_[np.ones(self.size, bool), np.tile(released, self.ordinal.n_phi - 1)]
        _, gradient, hessian = self.start
        return float(0.5 * gradient[free] @ np.linalg.solve(hessian[np.ix_(free, free)], gradient[free]))

    def metric(self, x: np.ndarray) -> np.ndarray:
        metric = np.eye(len(x))
        metric[: self.size, : self.size] = self.ordinal.metric(x[: self.size])
        return metric

    def evaluate(self, points: np.ndarray | list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The objective and its gradient at each point, as `Surface.evaluate` gives them."""
        values, gradients = zip(*map(self._objective, points), strict=True)
        return np.array(values), np.array(gradients)

    def _curvature(self, x: np.ndarray, guess: np.ndarray, free: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        return curvature(self, x, guess, free)[:3]  # type: ignore[arg-type]

    def _thresholds(self, x: np.ndarray) -> np.ndarray:
        """(thresholds, n)"""
        shifts = np.r_[np.zeros(self.first), x[self.size :]].reshape(self.ordinal.n_phi, self.first)
        return np.asarray(x[self.first : self.last, None] + shifts @ self.columns)

    def _objective(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        n, first = len(self.category), self.first
        edges = np.vstack([np.full(n, -_FAR), self._thresholds(x), np.full(n, _FAR)])
        around = self.category[:, None] + [0, 1], np.arange(n)[:, None]
        (value,), (slope,) = self.by_rows.evaluate([np.r_[x[:first], edges[around].ravel(), x[self.last : self.size]]])
        by_edge = np.zeros(edges.shape)
        by_edge[around] = slope[first : first + 2 * n].reshape(n, 2)
        by_shift = by_edge[2:-1] @ self.columns.T
        return value, np.r_[slope[:first], by_edge[1:-1].sum(axis=1), slope[first + 2 * n :], by_shift.ravel()]
