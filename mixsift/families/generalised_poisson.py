"""Consul's generalised Poisson. It stops at the Poisson limit: below it the formula does not sum to 1."""

import math

import numpy as np

from mixsift.families import jets
from mixsift.families.jets import Jet
from mixsift.families.poisson import Overdispersed, half_deviance, poisson_counts, saturated_log_density

_TERMS_AT_ONCE = 200_000


class GeneralisedPoisson(Overdispersed):
    """The variance is μ · dispersion, with dispersion = (1 + α)²."""

    kind = "genpoisson"
    description = "the variance is mean * dispersion"

    sub_models = ("zi", "hurdle")
    """`disp()` could take the dispersion below 1."""
    power = 2

    def dispersed_loss(self, response: list[Jet], eta: Jet, square: Jet, others: list[Jet]) -> Jet:
        """P(y) = t s^(y-1) e^-s / y!, with c = 1 / (1 + α), t = c μ and s = t + (1 - c) y."""
        (y, weight, _), mean, c = response, jets.exp(jets.clip(eta, 300)), 1 / (1 + square)
        t, over_y = c * mean, 1 / jets.where(y > 0, y, 1)
        s = t + square * c * y
        log_ratio = jets.log(s * over_y, c * (mean - y) * over_y)
        value = jets.where(y > 0, half_deviance(y, s, log_ratio) - jets.log(t / s), t)
        spare = (s - y + 1) / s
        return jets.with_slopes(value, (t * spare - 1, eta), ((mean - y) * spare * c - 1, jets.log(c))) * weight

    def to_extra(self, phi: np.ndarray) -> np.ndarray:
        return (1 + phi**2) ** 2

    def to_phi(self, extra: np.ndarray) -> np.ndarray:
        return np.sqrt(np.maximum(np.sqrt(extra) - 1, 0))

    def _first_phi(self) -> float:
        return math.sqrt(math.sqrt(1.3 + 0.25 * self.y.mean()) - 1)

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
