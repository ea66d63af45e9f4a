"""`cs()`: one correlation for every pair of effects."""

from typing import Any

import numpy as np

from mixsift.covariances.base import Covariance

SOFTNESS = 0.05
"""Below about this, an SD is the square of its parameter over this, and above it the parameter's size."""


def sizes_of(variances: np.ndarray) -> np.ndarray:
    """The parameters that give these variances."""
    return np.asarray(np.sqrt((variances + np.sqrt(variances**2 + 4 * variances * SOFTNESS**2)) / 2))


class CompoundSymmetry(Covariance):
    """With k effects and J the matrix of ones, F = diag(s) (cos a √(k / (k - 1)) (I - J / k) + sin a J / √k).

    The correlation is sin² a - cos² a / (k - 1), which covers -1 / (k - 1) to 1. The parameters are one for each SD, or
    for all with `hom`, and then a less the angle at which the correlation is zero.
    """

    name = "cs"
    is_free = False

    @property
    def entries(self) -> list[tuple[int, int]]:
        return [(i, j) for i in range(self.size) for j in range(self.size)]

    @property
    def places(self) -> list[tuple[int, int]]:
        return [*((i, i) for i in range(1 if self.hom else self.size)), (1, 0)]

    @staticmethod
    def fill(parameters: Any, size: int, hom: bool, entries: Any) -> int:
        angle = parameters[len(parameters) - 1] + np.arcsin(size**-0.5)
        own, shared = np.cos(angle) * np.sqrt(size / (size - 1)), np.sin(angle) * size**-0.5
        for i in range(size):
            given = parameters[0 if hom else i]
            sd = given * given / np.sqrt(given * given + SOFTNESS**2)
            for j in range(size):
                entries[i * size + j] = sd * (shared + own * ((i == j) - 1 / size))
        return 0

    def parameters(self, root: np.ndarray) -> np.ndarray:
        matrix, size = root @ root.T, self.size
        variances = np.full(size, np.trace(matrix) / size) if self.hom else np.diag(matrix)
        products = np.sqrt(variances).sum() ** 2 - variances.sum()
        correlation = (matrix.sum() - np.trace(matrix)) / products if products > 1e-12 * variances.sum() else 0.0
        share = np.clip((1 + correlation * (size - 1)) / size, 0, 1)
        return np.r_[sizes_of(variances)[: self.n_variances], np.arcsin(np.sqrt(share)) - np.arcsin(size**-0.5)]
