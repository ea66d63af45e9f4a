"""The surface of a gaussian model. x is θ alone, relative to σ; β and σ are profiled out."""

from typing import Any

import numpy as np

from mixsift.backends.likelihood.exact_fits import spans_response, spans_the_rows
from mixsift.backends.likelihood.kernels import gaussian
from mixsift.backends.likelihood.kernels.effects import AT, SIZE
from mixsift.backends.likelihood.surface import Optimum, Surface
from mixsift.backends.likelihood.workbench import Workbench
from mixsift.backends.notes import EXACT_EFFECTS, EXACT_FIT
from mixsift.errors import MixsiftError
from mixsift.model.estimate import Estimate
from mixsift.model.predictor import Model

_ROUNDING = 1e-11
_BEYOND_ROUNDING = 1e7
"""With effects this many times the residual SD, H has lost its identity to rounding."""


class GaussianSurface(Surface):
    restart_sds = (0.02, 3.0, 100.0)

    def __init__(self, bench: Workbench, model: Model, reml: bool = False) -> None:
        super().__init__(bench, model)
        structure, design = self.structure, self.problem.design
        self.reml, self.owner, self.on_boundary = reml, np.full(structure.n_theta, -1), structure.diagonal
        y, precisions, gram, self.centre, self.spread, self.unit, self._log_jacobian = bench.gaussian_response(
            model.family, self.columns, model.formula.offsets
        )
        self._spanned: dict[bytes, bool] = {}
        size, scratch = len(gram), np.empty((1, design.n))
        products = gaussian.Products(
            self.pool.rows, y, precisions, gram, np.zeros((size, structure.vector_size)), np.zeros(structure.cross_size)
        )
        rows, system = structure.workspace()
        if structure.n_theta:
            gaussian.fill_products(products, rows, structure.effects, scratch)
        self.kernel = gaussian.Profiled(
            products,
            rows,
            structure.effects,
            system,
            reml,
            chosen=np.empty(size, np.int64),
            solved=np.empty((size, structure.vector_size)),
            triangle=np.zeros((size, size)),
            combination=np.empty(size),
            vectors=np.empty((3, structure.vector_size)),
            crosses=np.empty((2, structure.cross_size)),
            residual=scratch,
            factored=np.full(2 * structure.n_entries + 1, np.nan),
        )

    @property
    def freedom(self) -> int:
        """What the residual sum of squares is divided by."""
        return self.problem.design.n - int(self.active.sum()) * self.reml

    @property
    def constant(self) -> float:
        units = self.freedom * np.log(self.spread) + self.reml * np.log(self.pool.scales[self.active]).sum()
        return float(self._log_jacobian - units)

    def start(self) -> np.ndarray:
        """Moments of the least-squares residuals r: for one effect and group, E (z'r)² / z'z = σ² + z'z · variance."""
        products, structure, active = self.kernel.products, self.structure, np.append(self.active, False)
        if not structure.n_theta:
            return np.empty(0)
        combination = np.eye(len(active))[-1]
        ridge = 1e-9 * self.problem.design.n * np.eye(active.sum())
        combination[active] = -np.linalg.solve(products.gram[active][:, active] + ridge, products.gram[active, -1])
        total = max(combination @ products.gram @ combination / self.problem.design.n, 1e-30)
        sums, shares = np.split(combination @ products.z_columns, structure.effects.start[1:-1]), []
        for own, sizes in zip(sums, self._group_sizes(), strict=True):
            excess = np.sum(own**2 / np.maximum(sizes, 1e-30)) / total - len(sizes)
            shares.append(min(max(excess / sizes.sum(), 0.01), 1))
        return np.asarray(structure.diagonal * np.sqrt(np.array(shares) / max(1 - sum(shares), 0.2))[structure.row])

    def _group_sizes(self) -> list[np.ndarray]:
        """For each effect, z'Wz in each of its groups."""
        own = self.structure.effects.pairs.diagonal().T
        return [self.kernel.products.cross[pair[AT] : pair[AT] + pair[SIZE]] for pair in own]

    def rough_hessian(self, x: np.ndarray) -> np.ndarray:
        """The expected information as if the effects were independent of each other."""
        structure = self.structure
        sds = x[structure.diagonal] if structure.is_free else np.concatenate([*map(np.diag, structure.own_factors(x))])
        by_effect = np.array(
            [
                np.sum((sd * sizes / (1 + sd * sd * sizes)) ** 2)
                for sd, sizes in zip(sds, self._group_sizes(), strict=True)
            ]
        )
        return np.diag(by_effect[structure.row] * (1 + structure.diagonal)) + self.metric(x)

    def metric(self, x: np.ndarray) -> np.ndarray:
        row = self.structure.row
        return np.diag(1 / (1 + np.bincount(row, x * x)[row]))

    def triangle(self, x: np.ndarray) -> np.ndarray:
        """T at x, over the active columns and then the response, as `kernels/gaussian.py` defines it."""
        self.evaluate([x])
        size = int(self.active.sum()) + 1
        return np.tril(self.kernel.triangle[:size, :size])

    def estimate(self, optimum: Optimum) -> Estimate:
        triangle = self.triangle(optimum.x)
        sigma = self.spread * triangle[-1, -1] / np.sqrt(self.freedom)
        to_user = self.to_user(self.predictors[0])[0][self.active][:, self.active]
        coef = -self.spread * to_user @ self.kernel.combination[: len(triangle) - 1]
        coef[:1] += self.centre
        root = sigma * np.linalg.solve(triangle[:-1, :-1], to_user.T)
        factors = tuple(sigma * each for each in self.structure.factors(optimum.x))
        return Estimate(self.constant - optimum.value, coef, root.T @ root, np.array([sigma * self.unit]), factors)

    def pack(self, estimate: Estimate) -> np.ndarray:
        (sigma,) = estimate.extra
        return self.structure.theta([each * self.unit / sigma for each in estimate.factors])

    def _residual_sd(self, x: np.ndarray) -> float:
        return float(self.triangle(x)[-1, -1] / np.sqrt(self.freedom))

    def factors(self, x: np.ndarray) -> tuple[np.ndarray, ...]:
        sigma = self.spread * self._residual_sd(x)
        return tuple(sigma * each for each in self.structure.factors(x))

    def modes(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, Any]:
        sd, kernel = self._residual_sd(x), self.kernel
        return kernel.vectors[gaussian.MODES] / sd, kernel.crosses[gaussian.INVERSE], kernel.system

    def require_optimum(self, optimum: Optimum) -> None:
        n = self.problem.design.n
        if spans_the_rows(self):
            raise MixsiftError(
                f"The model's effects can fit all {n:,} rows exactly, which leaves no residual variance."
            )
        if not optimum.value < np.inf or not self.triangle(optimum.x)[-1, -1] > _ROUNDING * np.sqrt(n):
            raise MixsiftError(EXACT_FIT)
        if np.abs(optimum.x).max(initial=0) > (_BEYOND_ROUNDING if optimum.converged else 1e4) or self._is_spanned():
            raise MixsiftError(EXACT_EFFECTS)
        super().require_optimum(optimum)

    def require_hope(self) -> None:
        """Asked after the fit, this would cost a second factorisation at the optimum."""
        self._is_spanned()

    def _is_spanned(self) -> bool:
        if (key := self.active.tobytes()) not in self._spanned:
            self._spanned[key] = self._spans_y()
        return self._spanned[key]

    def _spans_y(self) -> bool:
        """With huge variances the penalised residuals are those of least squares, which clears nearly every model."""
        if not self.structure.n_theta or self._residual_sd(1e3 * self.structure.diagonal) > 1e-2:
            return False
        y = self.bench.layout.restore(self.kernel.products.y)
        return spans_response(self, y, 1e-9 + 1e-15 * abs(self.centre) / self.spread)
