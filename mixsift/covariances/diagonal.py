"""`diag()`: uncorrelated effects."""

from typing import Any

import numpy as np

from mixsift.covariances.base import Covariance


class Diagonal(Covariance):
    """With `hom`, F = s I. Without, each effect is a block of its own, as under `||`."""

    name = "diag"
    is_free = False

    @property
    def splits(self) -> bool:
        return not self.hom

    @property
    def entries(self) -> list[tuple[int, int]]:
        return [(i, i) for i in range(self.size)]

    @property
    def places(self) -> list[tuple[int, int]]:
        return [(0, 0)]

    @staticmethod
    def fill(parameters: Any, size: int, hom: bool, entries: Any) -> int:
        for i in range(size):
            entries[i] = parameters[0]
        return 0

    def parameters(self, root: np.ndarray) -> np.ndarray:
        return np.sqrt([(root**2).sum() / self.size])
