"""The surface of a gaussian model. x is θ alone, relative to σ; β and σ are profiled out."""

import numpy as np

from mixsift.backends.likelihood.kernels import gaussian
from mixsift.backends.likelihood.kernels.effects import AT, SIZE
from mixsift.backends.likelihood.surface import Optimum, Surface
from mixsift.backends.likelihood.workbench import Workbench
from mixsift.backends.problem import Model
from mixsift.backends.protocol import Estimate


class GaussianSurface(Surface):
    restart_sds = (0.02, 3.0, 100.0)

    def __init__(self, bench: Workbench, model: Model, reml: bool = False) -> None:
        super().__init__(bench, model)
        structure, design = self.structure, self.problem.design
        self.reml, self.owner, self.on_boundary = reml, np.full(structure.n_theta, -1), structure.diagonal
        y, precisions, gram, self.centre, self.spread, self.unit = bench.gaussian_response(
            self.columns, self.centred, model.formula.offsets
        )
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
            factored=np.full(2 * structure.n_theta + 1, np.nan),
        )

    @property
    def freedom(self) -> int:
        """What the residual sum of squares is divided by."""
        return self.problem.design.n - int(self.active.sum()) * self.reml

    @property
    def constant(self) -> float:
        return float(-self.freedom * np.log(self.spread) - self.reml * np.log(self.pool.scales[self.active]).sum())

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
        theta = np.zeros(structure.n_theta)
        theta[structure.diagonal] = np.sqrt(np.array(shares) / max(1 - sum(shares), 0.2))
        return theta

    def _group_sizes(self) -> list[np.ndarray]:
        """For each effect, z'Wz in each of its groups."""
        own = self.structure.effects.pairs.diagonal().T
        return [self.kernel.products.cross[pair[AT] : pair[AT] + pair[SIZE]] for pair in own]

    def rough_hessian(self, x: np.ndarray) -> np.ndarray:
        """The expected information as if the effects were independent of each other."""
        effects, sds = self.structure.effects, x[self.structure.diagonal]
        by_effect = np.array(
            [
                np.sum((sd * sizes / (1 + sd * sd * sizes)) ** 2)
                for sd, sizes in zip(sds, self._group_sizes(), strict=True)
            ]
        )
        return np.diag(by_effect[effects.theta_row] * (1 + self.structure.diagonal)) + self.metric(x)

    def metric(self, x: np.ndarray) -> np.ndarray:
        row = self.structure.effects.theta_row
        return np.diag(1 / (1 + np.bincount(row, x * x)[row]))

    def triangle(self, x: np.ndarray) -> np.ndarray:
        """T at x, over the active columns and then the response, as `kernels/gaussian.py` defines it."""
        self.evaluate([x])
        size = int(self.active.sum()) + 1
        return np.tril(self.kernel.triangle[:size, :size])

    def estimate(self, optimum: Optimum) -> Estimate:
        triangle = self.triangle(optimum.x)
        sigma = self.spread * triangle[-1, -1] / np.sqrt(self.freedom)
        to_user = self.to_user()[self.active][:, self.active]
        coef = -self.spread * to_user @ self.kernel.combination[: len(triangle) - 1]
        coef[:1] += self.centre
        root = sigma * np.linalg.solve(triangle[:-1, :-1], to_user.T)
        factors = self.structure.factors(sigma * optimum.x)
        return Estimate(self.constant - optimum.value, coef, root.T @ root, np.array([sigma * self.unit]), factors)

    def pack(self, estimate: Estimate) -> np.ndarray:
        return np.asarray(self.structure.theta(estimate.factors) * self.unit / estimate.extra[0])

    def modes(self, x: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        residual_sd = self.triangle(x)[-1, -1] / np.sqrt(self.freedom)
        modes, inverse = self.kernel.vectors[gaussian.MODES], self.kernel.crosses[gaussian.INVERSE]
        return self.structure.by_block(self.spread * x, modes, residual_sd**2 * inverse)
