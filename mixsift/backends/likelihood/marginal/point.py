"""One x of one model: its estimate in the user's units, and the likelihood's curvature there."""

import dataclasses
from functools import cached_property
from typing import Any, Self

import numpy as np

from mixsift.backends.likelihood.marginal.likelihood import Likelihood, Solved
from mixsift.backends.likelihood.marginal.newton import hessians
from mixsift.backends.protocol import Curvature
from mixsift.errors import MixsiftError
from mixsift.model.estimate import Estimate
from mixsift.model.predictor import Model
from mixsift.model.problem import Problem

_STEP = 1e-4
_FLAT = 1e-5
"""The error of a differenced Hessian with ones on its diagonal."""


def inverse_root(information: np.ndarray, flat: float = _FLAT) -> np.ndarray:
    """(r, directions): a root of the inverse, without the directions that the data say nothing of."""
    scales = np.sqrt(np.abs(information.diagonal()) + 1e-12)
    sizes, axes = np.linalg.eigh(information / scales / scales[:, None])
    return np.asarray(axes[:, sizes > flat] / np.sqrt(sizes[sizes > flat]) / scales[:, None])


class Point:
    def __init__(self, problem: Problem, model: Model, likelihood: Likelihood, x: np.ndarray) -> None:
        self.problem, self.model, self.likelihood, self.rows, self.x = problem, model, likelihood, likelihood.rows, x
        self.active = np.ones((1, len(self.rows.position)), bool)
        self.fixed = slice(self.rows.n_outer, -1)
        """The columns of X among those of W."""

    @classmethod
    def of(cls, problem: Problem, model: Model, likelihood: Likelihood, estimate: Estimate) -> Self:
        """An estimate with no `residual` has independent residuals."""
        rows, residual, x = likelihood.rows, likelihood.residual, np.empty(likelihood.size)
        scale = estimate.coef[len(rows.position) :] if model.formula.parts else np.log(estimate.extra)
        x[likelihood.scale] = np.linalg.solve(rows.disp_to_user, scale[likelihood.scale] - rows.disp_origin)
        if residual:
            if estimate.residual is not None and estimate.residual.shape != residual.decaying(0).shape:
                raise MixsiftError("Some visit has no row left, so its covariance cannot be estimated.")
            x[likelihood.shape] = residual.parameters(
                residual.decaying(0) if estimate.residual is None else estimate.residual
            )
        x[likelihood.theta] = rows.structure.theta([each / rows.spread for each in estimate.factors])
        return cls(problem, model, likelihood, x)

    @cached_property
    def solved(self) -> Solved:
        return self.likelihood.solve(self.x[None], self.active)

    @cached_property
    def hessian(self) -> np.ndarray:
        if not len(self.x):
            return np.empty((0, 0))
        gradient = self.likelihood.evaluate(self.x[None], self.active)[1]
        return np.asarray(hessians(self.likelihood, self.x[None], self.active, gradient)[0])

    @cached_property
    def directions(self) -> np.ndarray:
        """(x, directions): independent moves of one standard error, by the observed information."""
        return inverse_root(self.hessian)

    @cached_property
    def estimate(self) -> Estimate:
        return self._estimate(self.x, self.solved)

    @cached_property
    def _disp_moves(self) -> np.ndarray:
        """(coefficients of `disp()`, directions)"""
        return np.asarray(self.rows.disp_to_user @ self.directions[self.likelihood.scale])

    def log_scale(self, x: np.ndarray) -> np.ndarray:
        """The user's log σ, or coefficients of `disp()`."""
        return np.asarray(self.rows.disp_origin + self.rows.disp_to_user @ x[self.likelihood.scale])

    def factors(self, x: np.ndarray) -> tuple[np.ndarray, ...]:
        return tuple(self.rows.spread * each for each in self.rows.structure.factors(x[self.likelihood.theta]))

    def moved_to(self, x: np.ndarray) -> Estimate:
        return self._estimate(x, self.likelihood.solve(x[None], self.active))

    def _estimate(self, x: np.ndarray, solved: Solved) -> Estimate:
        rows, likelihood, to_user = self.rows, self.likelihood, self.rows.spread * self.rows.to_user
        coef = to_user @ (rows.fitted - solved.combination[0, self.fixed])
        vcov = to_user @ solved.kernel[0, self.fixed, self.fixed] @ to_user.T
        scale = self.log_scale(x)
        extra = np.exp(scale) if len(scale) else np.ones(1)
        if self.model.formula.parts:
            vcov = np.pad(vcov, (0, len(scale)))
            vcov[len(coef) :, len(coef) :] = self._disp_moves @ self._disp_moves.T
            coef, extra = np.r_[coef, scale], np.empty(0)
        loglik = float(likelihood.constant(self.active)[0] - solved.value[0])
        estimate = Estimate(loglik, coef, 0.5 * (vcov + vcov.T), extra, self.factors(x))
        residual = likelihood.residual
        return dataclasses.replace(estimate, residual=residual.value(x[likelihood.shape])) if residual else estimate

    def curvature(self) -> Curvature:
        found, steps = [], _STEP / np.maximum(1, np.abs(self.directions).max(axis=0, initial=0))
        moves = (self.directions * steps).T
        for part in np.array_split(np.arange(len(moves)), 1 + len(moves) // max(self.likelihood.batch_size // 2, 1)):
            if len(part):
                points = self.x + np.vstack([-moves[part], moves[part]])
                solved = self.likelihood.solve(points, self.active.repeat(len(points), axis=0))
                ends = [self._estimate(x, Solved(*(each[at:] for each in solved))) for at, x in enumerate(points)]
                found += list(zip(ends, ends[len(part) :], (2 * steps[part]).tolist(), strict=False))
        with_mean = np.zeros((len(self.rows.position), len(found)))
        return Curvature(found, np.vstack([with_mean, self._disp_moves]) if self.model.formula.parts else with_mean)

    @cached_property
    def precision(self) -> Any:
        """R⁻¹, sparse (n, n). This and all below are in standardised units."""
        return self.likelihood.patterns.on_rows(self.solved.inverse[0])

    @cached_property
    def weighted(self) -> Any:
        """R⁻¹ W"""
        return self.precision @ self.rows.columns()

    @cached_property
    def x_solved(self) -> np.ndarray:
        """(w, p): the B for which V⁻¹ X = R⁻¹ W B."""
        whole = np.eye(self.rows.width) - self.solved.effects_kernel[0] @ self.solved.gram[0]
        return np.asarray(whole[:, self.fixed])
