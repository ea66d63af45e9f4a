"""The lognormal family: a gaussian model of log y, with the likelihood and the mean of y."""

import numpy as np

from mixsift.families.base import Normal
from mixsift.families.gaussian import Gaussian
from mixsift.families.zeros import TakesZeros


class Lognormal(TakesZeros, Gaussian):
    """log y ~ N(η, σ² / precision)."""

    kind = "lognormal"
    links = ("log",)
    sub_models = ("hurdle", "disp")
    reml_by_default = False
    description = "the log of the response is normal, with SD sigma"

    def _read(self) -> tuple[np.ndarray, np.ndarray]:
        self.y = self.response.positive(self.kind)
        return self.y, np.log(self.leave_zeros_to_hurdle())

    @property
    def normal(self) -> Normal | None:
        if self.parts or self.needs:
            return None
        return Normal(self.packed[0], self.packed[1], -float(self.packed[0].sum()), np.exp)

    @property
    def mean_is_inverse_link(self) -> bool:
        return False

    def constants(self) -> np.ndarray:
        return np.asarray(super().constants() - self.packed[0])

    def mean(self, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
        """That of a response whose precision is 1."""
        return np.asarray(np.exp(eta[:1] + self.dispersion(eta, extra) ** 2 / 2))

    def variance(self, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
        square = self._sd(eta, extra) ** 2
        return np.asarray(np.expm1(square) * np.exp(2 * eta[:1] + square))

    def sample(self, eta: np.ndarray, extra: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.asarray(np.exp(super().sample(eta, extra, rng)))
