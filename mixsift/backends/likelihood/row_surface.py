"""The surface of a family with a row kernel, by Laplace or by quadrature. x is β, then φ, then θ."""

from typing import Self

import numpy as np

from mixsift import limits
from mixsift.backends.gauss_hermite import product_rule
from mixsift.backends.likelihood.kernels import laplace
from mixsift.backends.likelihood.kernels.quadrature import Quadrature
from mixsift.backends.likelihood.surface import Optimum, Surface
from mixsift.backends.likelihood.workbench import Workbench
from mixsift.backends.problem import Model
from mixsift.backends.protocol import Estimate
from mixsift.families.base import CompiledFamily

_MANY_PARAMETERS = 40
_RUNAWAY_SD = 12.0
"""On the scale of any link, effects this large put most groups' probabilities at 0 or 1."""


_HOPELESS_SD = 1e3


class RowSurface(Surface):
    def __init__(self, bench: Workbench, model: Model, points: int = 1) -> None:
        super().__init__(bench, model)
        family, structure, n = self.problem.families[model.family], self.structure, self.problem.design.n
        assert isinstance(family, CompiledFamily)
        self.family, logits = family, len(family.logits)
        self.n_beta, self.n_phi = logits * len(self.columns), len(family.extra_names)
        self.owner = np.concatenate(
            [*[np.arange(len(self.columns))] * logits, np.full(self.n_phi + structure.n_theta, -1)]
        )
        self.on_boundary = np.concatenate(
            [np.zeros(self.n_beta, bool), np.full(self.n_phi, bool(family.boundary)), structure.diagonal]
        )
        response, slots, self._constant = bench.response(model.family)
        offsets = model.formula.offsets
        offset = bench.layout.arrange(self.problem.design.offset(offsets)) if offsets else np.empty(0)
        data = laplace.Data(self.pool.rows, offset, response, slots, family.row_kernel(), family.skew_kernel())
        heights = (logits, logits, family.n_derivatives, logits * (logits + 1) // 2, logits)
        limits.require_memory(8 * (n * sum(heights) + 4 * structure.cross_size), f"A {family.name} model of {n:,} rows")
        rows, system = structure.workspace()
        scratch = np.zeros((8, structure.vector_size)), np.zeros((3, structure.cross_size)), np.zeros(1, bool)
        work = laplace.Work(*(np.empty((height, n)) for height in heights))
        self.kernel = self.laplace = laplace.Laplace(data, work, rows, structure.effects, system, *scratch)
        if points > 1:
            self.kernel, self.points = self._quadrature(points), points

    @property
    def constant(self) -> float:
        return self._constant

    def with_points(self, points: int) -> Self:
        """The same model by quadrature, or by Laplace for one point. It shares our scratch arrays."""
        other = self.within(self.model, self.active)
        other.kernel, other.points = self._quadrature(points), points
        return other

    def _quadrature(self, points: int) -> laplace.Laplace | Quadrature:
        size, structure = len(self.structure.effects.pairs), self.structure
        if points == 1 or not size:
            return self.laplace
        logits, out, (groups,) = len(self.family.logits), self.laplace.work.derivatives, structure.levels
        averaged = np.array([*range(1, 1 + logits), *range(4, 4 + 3 * len(self.family.slots), 3)])
        shapes = [
            out.shape,
            (len(averaged), out.shape[1]),
            (5, size * groups),
            (3, groups),
            (structure.n_theta, groups),
        ]
        shapes.append((2, size, size * groups))
        return Quadrature(self.laplace, *product_rule(points, size), averaged, *map(np.empty, shapes))

    def start(self) -> np.ndarray:
        eta, phi = self.family.start()
        eta, offset = self.bench.layout.arrange(eta), self.laplace.data.offset
        if len(offset):
            eta = eta - offset
            phi = phi if self.family.has_intercept else phi + offset.mean()
        beta, active = np.zeros((len(eta), len(self.columns))), self.active
        projected = (self.pool.rows @ eta.T)[active] / eta.shape[1]
        beta[:, active] = np.linalg.solve(
            self.pool.gram[active][:, active] + 1e-4 * np.eye(len(projected)), projected
        ).T
        theta = self.structure.diagonal * np.where(self.structure.is_intercept, 0.6, 0.3)
        return np.concatenate([beta.ravel(), phi, theta])

    def metric(self, x: np.ndarray) -> np.ndarray:
        metric, size = np.diag(1 / (1 + x * x)), len(self.columns)
        for first in range(0, self.n_beta, size or 1):
            metric[first : first + size, first : first + size] = self.pool.gram + 1e-13 * np.eye(size)
        return metric

    def forget(self) -> None:
        self.laplace.warm[0] = False

    def rough_hessian(self, x: np.ndarray) -> np.ndarray | None:
        if self.structure.n_theta and len(x) < _MANY_PARAMETERS:
            return None
        self.evaluate([x], 1e-3)
        logits, out = len(self.family.logits), self.laplace.work.derivatives
        weights = np.zeros((logits, logits))
        weights[np.tril_indices(logits)] = out[1 + logits : 1 + logits + logits * (logits + 1) // 2].sum(axis=1)
        if self.n_phi or not (np.isfinite(weights).all() and np.diag(weights).min() > 0):
            return None if len(x) < _MANY_PARAMETERS else 0.2 * self.problem.sample_size * self.metric(x)
        hessian = self.metric(x) * min(self.structure.levels, default=1)
        hessian[: self.n_beta, : self.n_beta] += np.kron(weights + np.tril(weights, -1).T, self.pool.gram)
        return hessian

    def runs_away(self, x: np.ndarray) -> bool:
        """Some rows have huge effects, no other row restrains them, and those rows are predicted without error."""
        theta, design = self.theta(x), self.problem.design
        if not np.abs(theta).max(initial=0) > _RUNAWAY_SD / 4 / self.structure.reach:
            return False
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
        misses = np.abs(out[1:] * saturated).sum(axis=1)[saturated.any(axis=1)] if len(saturated) > 1 else []
        touched = (np.unique(design.variables.group(each.group).codes[rows]).size for each in self.structure.blocks)
        return not min([out[0, rows].sum(), *misses]) > 2 * max(touched)

    def _saturated(self, theta: np.ndarray) -> tuple[np.ndarray, bool]:
        """(L, n): the rows with a huge SD, where they are most rows or alone see some direction of the effects.

        With it comes whether their SD is past all sense.
        """
        design, blocks = self.problem.design, self.structure.blocks
        variances, columns = np.zeros((len(self.family.logits), design.n)), []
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

    def linear_map(self) -> np.ndarray:
        """The matrix from β and the thresholds, if there are any, to the user's."""
        size, n_thresholds = len(self.columns), 0 if self.family.has_intercept else self.n_phi
        matrix, to_user = np.eye(self.n_beta + n_thresholds), self.to_user()
        for first in range(0, self.n_beta, size or 1):
            matrix[first : first + size, first : first + size] = to_user
        if n_thresholds:
            matrix[size:, :size] = self.pool.means / self.pool.scales
        return matrix

    def estimate(self, optimum: Optimum) -> Estimate:
        x, free, matrix = optimum.x, self.free, self.linear_map()
        matrix = matrix[free[: len(matrix)]]
        values, n_coef = matrix @ x[: matrix.shape[1]], int(free[: self.n_beta].sum())
        phi = x[self.n_beta : self.n_beta + self.n_phi]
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
            extra=self.family.to_extra(phi) if self.family.has_intercept else values[n_coef:],
            factors=self.structure.factors(self.theta(x)),
            separated=tuple(np.flatnonzero(unbounded).tolist()),
            points=self.points,
        )

    def pack(self, estimate: Estimate) -> np.ndarray:
        x, matrix = np.zeros(len(self.owner)), self.linear_map()
        x[self.free] = np.concatenate(
            [estimate.coef, self.family.to_phi(estimate.extra), self.structure.theta(estimate.factors)]
        )
        x[: len(matrix)] = np.linalg.solve(matrix, x[: len(matrix)]) * self.free[: len(matrix)]
        return x

    def modes(self, x: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        self.with_points(1).evaluate([x])
        return self.structure.by_block(
            self.theta(x), self.laplace.vectors[laplace.MODES], self.laplace.crosses[laplace.INVERSE]
        )

    def linear_predictor(self, x: np.ndarray) -> np.ndarray:
        """η (L, n) at the conditional modes, in the user's row order."""
        design, modes = self.problem.design, self.modes(x)
        eta = self.bench.layout.restore(self.laplace.work.fixed)
        for block, (effects, _) in zip(self.structure.blocks, modes, strict=True):
            by_row = effects[design.variables.group(block.group).codes].reshape(design.n, len(block.logits), -1)
            eta[list(block.logits)] += np.einsum("nkc,cn->kn", by_row, design.rows(block.columns))
        return eta
