"""What a covariance structure tells the rest of mixsift, and the unstructured one."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np


@dataclass(frozen=True)
class Covariance:
    """Any covariance of `size` effects: F F', where the parameters are the lower triangle of F by rows.

    A structure overrides what differs. Its parameters are free of constraints, so that a boundary is an ordinary point.
    Each is a *size*, which is about an SD and gives a zero variance at 0, or shapes correlations and gives none at 0.
    """

    size: int
    hom: bool = False
    """Whether all effects share one variance."""

    name: ClassVar[str] = "us"
    hom_by_default: ClassVar[bool] = False
    is_free: ClassVar[bool] = True
    """Whether it is any covariance. Only then may its columns be centred or whitened."""

    @property
    def splits(self) -> bool:
        """Whether it is just independent effects, each with a variance of its own."""
        return False

    @property
    def entries(self) -> list[tuple[int, int]]:
        """The places in F that may not be zero."""
        return [(i, j) for i in range(self.size) for j in range(i + 1)]

    @property
    def places(self) -> list[tuple[int, int]]:
        """For each parameter, an entry that it governs. A size has one on the diagonal."""
        return self.entries

    @property
    def n_params(self) -> int:
        return len(self.places)

    @property
    def n_variances(self) -> int:
        return sum(i == j for i, j in self.places)

    @staticmethod
    def fill(parameters: Any, size: int, hom: bool, entries: Any) -> int:
        """Set the `entries` of F. It is compiled, and differentiated by complex steps, so it uses plain loops only."""
        for k in range(len(entries)):
            entries[k] = parameters[k]
        return 0

    def parameters(self, root: np.ndarray) -> np.ndarray:
        """The parameters of the covariance `root root'`, or of a near one if the structure cannot take it."""
        lower = np.linalg.qr(root.T).R.T
        return np.asarray((lower * np.where(np.diag(lower) < 0, -1, 1))[np.tril_indices(self.size)])

    def factor(self, parameters: np.ndarray) -> np.ndarray:
        entries, factor = np.empty(len(self.entries)), np.zeros((self.size, self.size))
        self.fill(parameters, self.size, self.hom, entries)
        factor[tuple(zip(*self.entries, strict=True))] = entries
        return factor

    def holds(self, root: np.ndarray) -> bool:
        """Whether `root root'` has this structure."""
        own, wanted = self.factor(self.parameters(root)), root @ root.T
        return bool(np.abs(own @ own.T - wanted).max() <= 1e-6 * np.abs(wanted).max())
