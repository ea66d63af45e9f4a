"""The surface of a family with a row kernel, by Laplace or a finer integral. x is β, then φ, then θ."""

from functools import cached_property
from typing import Any, Self

import numpy as np

from mixsift import limits
from mixsift.backends.likelihood import integrals
from mixsift.backends.likelihood.kernels import laplace
from mixsift.backends.likelihood.surface import Optimum, Surface
from mixsift.backends.likelihood.wide import weighted_gram
from mixsift.backends.likelihood.workbench import Workbench
from mixsift.backends.notes import EXACT_FIT, NOT_CONVERGED
from mixsift.errors import MixsiftError
from mixsift.model.estimate import Estimate
from mixsift.model.predictor import Model

_MANY_PARAMETERS = 40
_CHEAP_PASSES = 50
_RUNAWAY_SD = 12.0
"""On the scale of any link, effects this large put most groups' probabilities at 0 or 1."""


_HOPELESS_SD = 1e3
_NOISELESS = 1e-14


class RowSurface(Surface):
    def __init__(self, bench: Workbench, model: Model, points: int = 1) -> None:
        super().__init__(bench, model)
        family, response, self._constant = bench.response(self.family)
        structure, design, n = self.structure, self.problem.design, self.problem.design.n
        self.family, curved, channels = family, family.n_curved, family.n_channels
        pairs = [
            (j, k) for each in self.predictors for k in each.channels for j in self.pool.position[each.name].values()
        ]
        self.coefficients = np.array(pairs, np.int64).reshape(-1, 2)
        """Each coefficient's row of the pool, and its channel."""
        self.n_beta, self.n_phi, self.n_thresholds = len(pairs), len(family.extras), family.n_thresholds
        self.owner = np.concatenate([self.coefficients[:, 0], np.full(self.n_phi + structure.n_theta, -1)])
        at_zero = [bool(each.boundary) for each in family.extras]
        self.on_boundary = np.concatenate([np.zeros(self.n_beta, bool), np.array(at_zero, bool), structure.diagonal])
        self._sizes = [
            self.n_beta + at for at, each in enumerate(family.extras) if each.role == "scale" and not at_zero[at]
        ]
        self._units = np.where(np.arange(channels) < len(family.logits), family.kernel_unit, 1.0)
        offset = np.empty((0, n))
        if model.formula.every_offset:
            offsets = np.array([design.offset(each.offsets) for each in self.predictors for _ in each.labels])
            offset = bench.layout.arrange(offsets / self._units[:, None])
        slots, kernels = np.array(family.slots, np.int64).reshape(-1, 4), (family.row_kernel(), family.skew_kernel())
        data = laplace.Data(self.pool.rows, self.coefficients, offset, response, slots, curved, *kernels)
        heights = (channels, channels, family.n_derivatives, curved * (curved + 1) // 2, channels + 1)
        limits.require_memory(8 * (n * sum(heights) + 4 * structure.cross_size), f"A {family.name} model of {n:,} rows")
        self.laplace = integrals.laplace_kernel(data, structure, heights)
        self._runaways: dict[bytes, bool] = {}
        self._integrate_by(points)

    def _integrate_by(self, points: int) -> None:
        self.points, self.passes = points, integrals.passes(self.structure, points)
        self.kernel = integrals.integrating(self.laplace, self.bench, self.structure, points, self.n_beta + self.n_phi)

    @property
    def constant(self) -> float:
        return self._constant

    def with_points(self, points: int) -> Self:
        """The same model by another integral, as `Estimate.points` names it. It shares our scratch arrays."""
        other = self.within(self.model, self.active)
        other._integrate_by(points)
        return other

    def scout(self) -> Self:
        return self.with_points(1) if self.passes > _CHEAP_PASSES else self

    def start(self) -> np.ndarray:
        eta, phi = self.family.start()
        eta, offset = self.bench.layout.arrange(eta / self._units[:, None]), self.laplace.data.offset
        if len(offset):
            eta = eta - offset
            phi[: self.n_thresholds] += offset[0].mean()
        beta, (rows, channels) = np.zeros(self.n_beta), self.coefficients.T
        projected = (self.pool.rows @ eta.T)[rows, channels] / eta.shape[1]
        free = self.active[rows]
        beta[free] = np.linalg.solve(self._gram[free][:, free] + 1e-4 * np.eye(free.sum()), projected[free])
        theta = self.structure.diagonal * np.where(self.structure.is_intercept, 0.6, 0.3)
        return np.concatenate([beta, phi, theta])

    @cached_property
    def _gram(self) -> np.ndarray:
        """Of the coefficients' columns, with zeros between channels."""
        rows, channels = self.coefficients.T
        return np.asarray(self.pool.gram[rows][:, rows] * (channels[:, None] == channels))

    def metric(self, x: np.ndarray) -> np.ndarray:
        metric = np.diag(1 / (1 + x * x))
        metric[: self.n_beta, : self.n_beta] = self._gram + 1e-13 * np.eye(self.n_beta)
        if self._sizes:
            metric[self._sizes, self._sizes] = 1 / np.maximum(x[self._sizes] ** 2, 1e-30)
        return metric

    def forget(self) -> None:
        integrals.forget(self.kernel)

    def exact_hessian(self, x: np.ndarray) -> tuple[float, np.ndarray, np.ndarray] | None:
        if len(x) < _MANY_PARAMETERS or len(x) > self.n_beta or self.family.n_channels > 1:
            return None
        (value,), (gradient,) = self.evaluate([x])
        if not value < np.inf:
            return None
        return float(value), gradient, weighted_gram(self.pool.rows, self.laplace.work.derivatives[2])

    def rough_hessian(self, x: np.ndarray) -> np.ndarray | None:
        if len(x) < _MANY_PARAMETERS and (self.structure.n_theta or self.n_phi or self.family.parts):
            return None
        self.evaluate([x], 1e-3)
        logits, out = self.family.n_curved, self.laplace.work.derivatives
        weights = np.zeros((logits, logits))
        weights[np.tril_indices(logits)] = out[1 + logits : 1 + logits + logits * (logits + 1) // 2].sum(axis=1)
        if self.n_phi or self.family.parts or not (np.isfinite(weights).all() and np.diag(weights).min() > 0):
            return None if len(x) < _MANY_PARAMETERS else 0.2 * self.problem.sample_size * self.metric(x)
        hessian = self.metric(x) * min(self.structure.levels, default=1)
        hessian[: self.n_beta, : self.n_beta] += np.kron(weights + np.tril(weights, -1).T, self.pool.gram)
        return hessian

    def runs_away(self, x: np.ndarray) -> bool:
        if not np.abs(self.theta(x)).max(initial=0) > _RUNAWAY_SD / 4 / self.structure.reach:
            return False
        if (key := x.tobytes()) not in self._runaways:
            self._runaways[key] = self._has_run_away(x)
        return self._runaways[key]

    def _has_run_away(self, x: np.ndarray) -> bool:
        """Some rows have huge effects, no other row restrains them, and those rows are predicted without error."""
        theta, design = self.theta(x), self.problem.design
        saturated, hopeless = self._saturated(theta)
        rows = np.asarray(saturated.any(axis=0))
        if hopeless or not rows.any():
            return hopeless
        constraints = self.family.constraints()
        if constraints.exact[rows[constraints.row]].mean() > 0.5:
            return False
        if not self.with_points(1).evaluate([x], 1e-6)[0][0] < np.inf:
            return True
        out = self.bench.layout.restore(self.laplace.work.derivatives[: 1 + len(saturated)])
        # One category of a nominal outcome can run away alone. Its misses are the slopes in its own logit.
        misses = np.abs(out[1:] * saturated).sum(axis=1)[saturated.any(axis=1)] if len(self.family.logits) > 1 else []
        touched = (np.unique(design.variables.group(each.group).codes[rows]).size for each in self.structure.blocks)
        return not min([out[0, rows].sum(), *misses]) > 2 * max(touched)

    def _saturated(self, theta: np.ndarray) -> tuple[np.ndarray, bool]:
        """(L, n): the rows with a huge SD, where they are most rows or alone see some direction of the effects.

        With it comes whether their SD is past all sense.
        """
        design, blocks = self.problem.design, self.structure.blocks
        variances, columns = np.zeros((self.family.n_curved, design.n)), []
        for block, factor in zip(blocks, self.structure.factors(theta), strict=True):
            z, by_logit = design.matrix(block.columns), factor.reshape(len(block.logits), len(block.columns), -1)
            variances[list(block.logits)] += ((z @ by_logit) ** 2).sum(axis=2)
            columns.append(z)
        saturated, z = variances >= _RUNAWAY_SD**2, np.hstack(columns)
        if saturated.any():
            z = z / np.abs(z).max(axis=0)
            for rows in saturated:
                if rows.mean() < 0.5 and np.linalg.matrix_rank(z[~rows]) == np.linalg.matrix_rank(z):
                    rows[:] = False
        return saturated, bool(saturated.any() and np.median(variances[saturated]) > _HOPELESS_SD**2)

    def require_hope(self) -> None:
        """Groups that never differ within are likeliest with an infinite variance."""
        for block in self.structure.blocks:
            is_in_mean = block.logits[0] < len(self.family.logits)
            if is_in_mean and not block.columns[0].parts and self.bench.is_unanimous(self.model.family, block.group):
                raise MixsiftError(
                    f"The outcome never varies within {block.name}, so the random effects predict nearly every outcome "
                    f"and their variance has no finite estimate. Analyse one row for each {block.name}, or use "
                    "backend='pymc'."
                )

    def require_optimum(self, optimum: Optimum) -> None:
        if (self.points <= 1 or not optimum.converged) and self.runs_away(optimum.x):
            raise MixsiftError(
                "The random effects predict nearly every outcome, so their variance grows beyond where the likelihood "
                "can be approximated. Fit a simpler model, or use backend='pymc'."
            )
        if not self.family.discrete and self._is_noiseless(optimum.x):
            raise MixsiftError(EXACT_FIT)
        if self.family.discrete and self.constant - optimum.value > 1e-3:
            raise MixsiftError(NOT_CONVERGED)
        super().require_optimum(optimum)

    def _is_noiseless(self, x: np.ndarray) -> bool:
        """Whether the density of some rows has closed in on their response."""
        eta = self.bench.layout.restore(self._fixed_part(x)) * self._units[:, None]
        with np.errstate(all="ignore"):
            variance = self.family.variance(eta, self._extra(x))
        return bool(
            (variance < _NOISELESS * np.minimum(self.family.y.var(), self.family.mean(eta, self._extra(x)) ** 2)).any()
        )

    def _extra(self, x: np.ndarray) -> np.ndarray:
        return self.family.to_extra(x[self.n_beta : self.n_beta + self.n_phi])

    def _fixed_part(self, x: np.ndarray) -> np.ndarray:
        """Xβ + offset, (L, n), as the kernel has it."""
        by_channel = np.zeros((self.family.n_channels, len(self.pool.rows)))
        by_channel[self.coefficients[:, 1], self.coefficients[:, 0]] = x[: self.n_beta]
        offset = self.laplace.data.offset
        return np.asarray(by_channel @ self.pool.rows + (offset if len(offset) else 0))

    def limit_note(self, x: np.ndarray) -> str:
        if not self.family.has_limits:
            return ""
        return self.family.at_limit(self.bench.layout.restore(self._fixed_part(x)), self._extra(x))

    def linear_map(self) -> np.ndarray:
        """The matrix from β and the thresholds, if there are any, to the user's."""
        matrix = np.eye(self.n_beta + self.n_thresholds)
        for predictor in self.predictors:
            to_user, shifts = self.to_user(predictor)
            for at, own in enumerate(predictor.coefficients):
                matrix[np.ix_(own, own)] = to_user * self._units[predictor.first_channel]
                for threshold in predictor.shifts[at] if predictor.shifts else ():
                    matrix[self.n_beta + threshold, own] = shifts
        return matrix

    def factors(self, x: np.ndarray) -> tuple[np.ndarray, ...]:
        pairs = zip(self.structure.blocks, self.structure.factors(self.theta(x)), strict=True)
        return tuple(self._units[block.logits[0]] * factor for block, factor in pairs)

    def estimate(self, optimum: Optimum) -> Estimate:
        x, free, matrix = optimum.x, self.free, self.linear_map()
        matrix = matrix[free[: len(matrix)]]
        values, n_coef = matrix @ x[: matrix.shape[1]], int(free[: self.n_beta].sum())
        moves = np.eye(len(x))[:, free]
        unbounded = np.zeros(len(matrix), bool)
        if optimum.directions is not None:
            reach = np.linalg.norm(matrix @ optimum.directions[: matrix.shape[1]], axis=1)
            unbounded = reach > 1e-7 * np.linalg.norm(matrix, axis=1)
            moves = moves @ np.linalg.qr(optimum.directions[free], mode="complete").Q[:, optimum.directions.shape[1] :]
        reported = matrix @ moves[: matrix.shape[1]]
        vcov = reported @ np.linalg.solve(moves.T @ optimum.hessian @ moves, reported.T)
        vcov[unbounded] = vcov[:, unbounded] = np.nan
        return Estimate(
            loglik=self.constant - optimum.value,
            coef=values[:n_coef],
            vcov=0.5 * (vcov + vcov.T),
            extra=np.concatenate([values[n_coef:], self._extra(x)[self.n_thresholds :]]),
            factors=self.factors(x),
            separated=tuple(np.flatnonzero(unbounded).tolist()),
            points=self.points,
        )

    def pack(self, estimate: Estimate) -> np.ndarray:
        x, matrix = np.zeros(len(self.owner)), self.linear_map()
        pairs = zip(self.structure.blocks, estimate.factors, strict=True)
        theta = self.structure.theta([factor / self._units[block.logits[0]] for block, factor in pairs])
        x[self.free] = np.concatenate([estimate.coef, self.family.to_phi(estimate.extra), theta])
        x[: len(matrix)] = np.linalg.solve(matrix, x[: len(matrix)]) * self.free[: len(matrix)]
        return x

    def modes(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, Any]:
        self.with_points(1).evaluate([x])
        return self.laplace.vectors[laplace.MODES], self.laplace.crosses[laplace.INVERSE], self.laplace.system

    def linear_predictor(self, x: np.ndarray) -> np.ndarray:
        """η (L, n) at the conditional modes, as the kernel has it but in the user's row order."""
        design, structure = self.problem.design, self.structure
        modes = structure.by_block(structure.factors(self.theta(x)), *self.modes(x)[:2])
        eta = self.bench.layout.restore(self.laplace.work.fixed)
        for block, (effects, _) in zip(structure.blocks, modes, strict=True):
            by_row = effects[design.variables.group(block.group).codes].reshape(design.n, len(block.logits), -1)
            eta[list(block.logits)] += np.einsum("nkc,cn->kn", by_row, design.rows(block.columns))
        return eta
