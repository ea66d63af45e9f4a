"""The Poisson family, and what the over-dispersed count families share with it."""

from typing import Any, ClassVar

import numpy as np

from mixsift.compiled import inlined, span
from mixsift.errors import MixsiftError
from mixsift.families.base import CompiledFamily, Constraints, Response, is_whole, kernel_address, require_variation
from mixsift.families.elementary import choose, exp

EXCESS_FLOOR = 1e-18
"""Keeps the excess variance α = φ² + floor positive at the Poisson limit φ = 0."""


class Poisson(CompiledFamily):
    """Counts with mean e^η.

    Kernels of count families give f as a distance from the saturated Poisson model, so huge counts
    keep their digits. Their `response` is y, w and log y (0 where y is 0).
    """

    kind: ClassVar[str] = "poisson"
    links = ("log",)

    def __init__(self, response: Response, link: str) -> None:
        super().__init__(response, link)
        counts = response.numbers(self.kind)
        for bad, fault in ((counts < 0, "negative"), (~is_whole(counts), "not a whole number")):
            if bad.any():
                raise MixsiftError(
                    f"A {self.kind} response is a count, but {response.name} is {fault} in {response.row(bad)}: "
                    f"{counts[bad][0]:g}."
                )
        require_variation(response.name, counts)
        self.y, self.frequencies = np.round(counts), response.frequencies()
        self.packed = self.pack(self.y, self.frequencies)
        self.slots = np.zeros((len(self.extra_names), len(counts)), np.int32)

    @staticmethod
    def pack(y: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
        return np.array([y, frequencies, np.log(np.maximum(y, 1))])

    def row_kernel(self) -> int:
        return kernel_address(_rows)

    def constants(self) -> np.ndarray:
        return self.frequencies * saturated_log_density(self.y)

    def start(self) -> tuple[np.ndarray, np.ndarray]:
        logs = np.log(self.y + 0.5 * min(self.y.mean(), 1))
        return (logs + np.log(self.y.mean() / np.exp(logs).mean()))[None], self._first_phi()

    def _first_phi(self) -> np.ndarray:
        return np.full(len(self.extra_names), 0.7)

    def constraints(self) -> Constraints:
        n = len(self.y)
        return Constraints(np.arange(n), -np.ones((n, 1)), np.zeros((n, len(self.extra_names))), self.y > 0)

    def mean(self, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.exp(eta)

    def variance(self, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
        return self.mean(eta, extra)

    def sample(self, eta: np.ndarray, extra: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return poisson_counts(self.mean(eta, extra)[0], rng)

    def tails(self, eta: np.ndarray, extra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        from scipy.special import pdtr, pdtrc

        mean = self.mean(eta, extra)[0]
        return pdtr(np.maximum(self.y - 1, 0), mean) * (self.y > 0), pdtrc(self.y, mean)


class Overdispersed(Poisson):
    """A count family whose variance exceeds the mean by an amount that grows with α = φ².

    Squaring makes the Poisson limit, φ = 0, an ordinary point that the optimiser can reach.
    """

    extra_names = ("dispersion",)
    boundary = "the counts are not over-dispersed, so the fit is at its Poisson limit"
    limit = "poisson"


def poisson_counts(mean: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if not (mean < 1e17).all():
        raise MixsiftError(f"The model gives a mean count of {mean.max():.3g}, which is too large to simulate.")
    return rng.poisson(mean)


def saturated_log_density(y: np.ndarray) -> np.ndarray:
    """y log y - y - log y!, from a table for small counts and Stirling's series for large ones."""
    small = np.arange(1.0, 100)
    table = np.r_[0, small * np.log(small) - small - np.cumsum(np.log(small))]
    large = np.maximum(y, 100)
    series = -0.5 * np.log(2 * np.pi * large) - (1 / 12 - 1 / (360 * large * large)) / large
    return np.where(y < 100, table[np.minimum(y, 99).astype(np.intp)], series)


@inlined
def half_deviance(y: float, mean: float, log_ratio: float) -> float:
    """mean - y - y log(mean / y), given that logarithm."""
    return choose(y > 0.0, (mean - y) - y * log_ratio, mean)


def _rows(eta: Any, response: Any, phi: Any, out: Any, first: int, last: int) -> int:
    for i in span(first, last):
        y, w, log_ratio = response[0, i], response[1, i], eta[0, i] - response[2, i]
        mean = choose(y > 0.0, y, 1.0) * exp(log_ratio)
        out[0, i], out[1, i] = w * half_deviance(y, mean, log_ratio), w * (mean - y)
        out[2, i], out[3, i] = w * mean, w * mean
    return 0
