"""`ar1()`: a correlation that falls by one ratio with each step between effects."""

from typing import Any

import numpy as np

from mixsift.covariances.base import Covariance
from mixsift.covariances.compound_symmetry import SOFTNESS, sizes_of


class Autoregressive(Covariance):
    """F[i, j] = s_i ρ^(i - j), times cos a after the first column, where ρ = sin a.

    The parameters are one for each SD, or for all with `hom`, and then a.
    """

    name = "ar1"
    hom_by_default = True
    is_free = False

    @property
    def places(self) -> list[tuple[int, int]]:
        return [*((i, i) for i in range(1 if self.hom else self.size)), (1, 0)]

    @staticmethod
    def fill(parameters: Any, size: int, hom: bool, entries: Any) -> int:
        angle = parameters[len(parameters) - 1]
        rho, fresh = np.sin(angle), np.cos(angle)
        for i in range(size):
            given = parameters[0 if hom else i]
            entry = given if hom else given * given / np.sqrt(given * given + SOFTNESS**2)
            for j in range(i, -1, -1):
                entries[i * (i + 1) // 2 + j] = entry * fresh if j else entry
                entry = entry * rho
        return 0

    def parameters(self, root: np.ndarray) -> np.ndarray:
        matrix = root @ root.T
        variances = np.full(self.size, np.trace(matrix) / self.size) if self.hom else np.diag(matrix)
        products = np.sqrt(variances[1:] * variances[:-1]).sum()
        rho = np.trace(matrix, 1) / products if products > 1e-12 * variances.sum() else 0.0
        return np.r_[np.sqrt(variances[:1]) if self.hom else sizes_of(variances), np.arcsin(np.clip(rho, -1, 1))]
