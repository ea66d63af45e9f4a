"""Consul's generalised Poisson. It stops at the Poisson limit: below it the formula does not sum to 1."""

from typing import Any

import numpy as np

from mixsift.compiled import span
from mixsift.families.base import kernel_address
from mixsift.families.elementary import choose, exp, log, log_near_one
from mixsift.families.poisson import Overdispersed, half_deviance, poisson_counts, saturated_log_density

_TERMS_AT_ONCE = 200_000


class GeneralisedPoisson(Overdispersed):
    """The variance is μ · dispersion, with dispersion = (1 + α)²."""

    kind = "genpoisson"
    description = "the variance is mean * dispersion"

    def row_kernel(self) -> int:
        return kernel_address(_rows)

    def to_extra(self, phi: np.ndarray) -> np.ndarray:
        return (1 + phi**2) ** 2

    def to_phi(self, extra: np.ndarray) -> np.ndarray:
        return np.sqrt(np.maximum(np.sqrt(extra) - 1, 0))

    def _first_phi(self) -> np.ndarray:
        return self.to_phi(np.array([1.3 + 0.25 * self.y.mean()]))

    def variance(self, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
        return np.asarray(self.mean(eta, extra) * extra[0])

    def sample(self, eta: np.ndarray, extra: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The count is the total size of a branching process with Poisson founders and Poisson offspring."""
        founding = min(1 / np.sqrt(extra[0]), 1.0)
        total = poisson_counts(founding * self.mean(eta, extra).ravel(), rng)
        alive = np.flatnonzero(total)
        generation = total[alive]
        while len(alive):
            generation = rng.poisson((1 - founding) * generation)
            alive, generation = alive[generation > 0], generation[generation > 0]
            total[alive] += generation
        return total.reshape(eta.shape[1:])

    def tails(self, eta: np.ndarray, extra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """There is no closed form, so the lower tail is summed, over the counts that add anything to it."""
        mean, sd = self.mean(eta, extra)[0], np.sqrt(self.variance(eta, extra)[0])
        first = np.maximum(np.floor(np.minimum(self.y, mean) - 10 * sd), 0)
        last = np.minimum(self.y, np.ceil(mean + 10 * sd + 100 * extra[0]))
        below = np.zeros(len(mean))
        while len(rows := np.flatnonzero(first < last)):
            width = int(min(max(_TERMS_AT_ONCE // len(rows), 1), (last - first).max()))
            counts = first[rows, None] + np.arange(width)
            packed = self.pack(counts.ravel(), np.ones(counts.size))
            distance = self.derivatives(np.repeat(eta[:, rows], width, axis=1), self.to_phi(extra), packed)[0]
            chances = np.exp(saturated_log_density(counts) - distance.reshape(counts.shape))
            below[rows] += (chances * (counts < last[rows, None])).sum(axis=1)
            first[rows] += width
        return below, np.maximum(1 - below - np.exp(self.log_density(eta, extra) / self.frequencies), 0)


def _rows(eta: Any, response: Any, phi: Any, out: Any, first: int, last: int) -> int:
    """P(y) = t s^(y-1) e^-s / y!, with c = 1 / (1 + φ²), t = c μ and s = t + (1 - c) y; a is t / s."""
    c = 1.0 / (1.0 + phi[0] * phi[0])
    rest, chain = phi[0] * phi[0] * c, -2.0 * phi[0] * c * c
    for i in span(first, last):
        y, w = response[0, i], response[1, i]
        mean = exp(choose(eta[0, i] < -300.0, -300.0, eta[0, i]))
        t = c * mean
        s = t + rest * y
        over_s, over_y = 1.0 / s, 1.0 / choose(y > 0.0, y, 1.0)
        a, b = t * over_s, rest * y * over_s
        bend, a_by_c = (y - 1.0) * a * b, (y - 1.0) * (mean * over_s) * (y * over_s)
        out[0, i] = w * (half_deviance(y, s, log_near_one(s * over_y, c * (mean - y) * over_y)) - log(a))
        out[1, i], out[2, i], out[3, i] = w * (t - y * a - b), w * (t - bend), w * (t - bend * (b - a))
        out[4, i] = w * chain * ((mean - y) * (s - y + 1.0) * over_s - 1.0 / c)
        out[5, i], out[6, i] = w * chain * (mean - a_by_c), w * chain * (mean - a_by_c * (b - a))
    return 0
