"""The groups' effects, and the residuals of visits that were not made, given the data.

The effects b have the mean G Z' V⁻¹ r and the covariance G - G Z' V⁻¹ Z G. A new row's residual is expected to be A e,
where e is the residuals of its subject's rows and A their regression weights. So the row's part of η is
A r + (z - A Z) b.
"""

from functools import cached_property
from typing import Any

import numpy as np

from mixsift.backends.likelihood.marginal.point import Point
from mixsift.model.carry import carried
from mixsift.model.estimate import Estimate
from mixsift.model.matrix import ModelMatrix, fitted_matrix


class MarginalEffects:
    def __init__(self, point: Point, estimate: Estimate) -> None:
        from scipy import sparse

        self._point, self._estimate, rows = point, estimate, point.rows
        self._fitted = fitted_matrix(point.problem, point.model)
        self._z = self._random_columns(self._fitted)
        pairs = zip(rows.effects, estimate.factors, strict=True)
        blocks = [sparse.kron(sparse.eye_array(each.levels), root @ root.T, "csr") for each, root in pairs]
        prior = sparse.block_diag([*blocks, sparse.csr_array((0, 0))], "csr")
        shared = prior @ self._z.T / rows.spread
        pulls = shared @ point.weighted
        self._within = prior - shared @ point.precision @ shared.T
        self._across = pulls[:, : rows.n_outer].toarray() if rows.n_outer else np.empty((prior.shape[0], 0))
        self._kernel = point.solved.effects_kernel[0, : rows.n_outer, : rows.n_outer]
        self._moves = -(pulls @ point.x_solved) @ np.linalg.inv(rows.spread * rows.to_user)
        self._effects = pulls @ point.solved.combination[0]

    @cached_property
    def modes(self) -> list[tuple[np.ndarray, np.ndarray]]:
        found, first = [], 0
        for z, _, levels, _ in self._point.rows.effects:
            own = first + np.arange(levels * z.shape[1]).reshape(levels, -1)
            pairs = tuple(each.ravel() for each in np.broadcast_arrays(own[:, :, None], own[:, None, :]))
            within, across = self._within[pairs].reshape(*own.shape, -1), self._across[own]
            found.append((self._effects[own], within + across @ self._kernel @ across.mT))
            first += own.size
        return found

    def covariance(self, matrix: ModelMatrix) -> np.ndarray:
        loadings = self._random_columns(matrix) - self._carried(matrix) @ self._z
        across, total = loadings @ self._across, np.zeros((matrix.n, len(matrix.offset), len(matrix.offset)))
        total[:, 0, 0] = (loadings @ self._within * loadings).sum(axis=1) + (across @ self._kernel * across).sum(axis=1)
        return total

    def slopes(self, matrix: ModelMatrix) -> np.ndarray:
        weights, total = self._carried(matrix), np.zeros((len(matrix.offset), matrix.n, len(self._estimate.vcov)))
        loadings = self._random_columns(matrix) - weights @ self._z
        total[0, :, : self._moves.shape[1]] = loadings @ self._moves - weights @ self._fitted.fixed[0]
        return total

    def _carried(self, matrix: ModelMatrix) -> Any:
        return carried(self._point.problem, self._point.model, self._estimate, matrix).weights

    def _random_columns(self, matrix: ModelMatrix) -> Any:
        """The sparse Z of these rows, in the user's units. A new group has no column."""
        from scipy import sparse

        parts = [
            each._replace(z=z * (codes >= 0)[:, None], codes=np.maximum(codes, 0)).matrix()
            for each, (_, z, codes) in zip(self._point.rows.effects, matrix.random, strict=True)
        ]
        return sparse.hstack([*parts, sparse.csr_array((matrix.n, 0))], "csr")


def left_out(point: Point) -> tuple[np.ndarray, np.ndarray]:
    """Each row less its mean given all the others, and its variance given them."""
    outer = point.rows.n_outer
    precisions = point.precision.diagonal()
    if outer:
        own = point.weighted[:, :outer]
        precisions = precisions - (own * (own @ point.solved.effects_kernel[0, :outer, :outer])).sum(axis=1)
    spread = point.rows.spread
    return spread * (point.weighted @ point.solved.combination[0]) / precisions, spread**2 / precisions
