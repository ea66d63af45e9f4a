"""The Poisson family, and what the over-dispersed count families share with it."""

import math
from typing import Any, ClassVar

import numpy as np

from mixsift.errors import MixsiftError
from mixsift.families import jets
from mixsift.families.base import Constraints, Extra
from mixsift.families.dispersed import Dispersed
from mixsift.families.jets import Jet
from mixsift.families.links import Link
from mixsift.families.response import ANY_NUMBER, Response, is_whole, require_variation
from mixsift.families.rows import Row
from mixsift.families.zeros import TakesZeros


class Counts(TakesZeros):
    """Counts with mean e^η.

    Their losses are distances from the saturated Poisson model, so huge counts keep their digits. The kernel's
    `response` is y, the weight and log y (0 where y is 0).
    """

    links = ("log",)
    sub_models: tuple[str, ...] = ("zi", "hurdle")
    sets: ClassVar[tuple[str, ...]] = ("count",)

    def __init__(self, response: Response, link: str) -> None:
        super().__init__(response, link)
        counts = response.numbers(self.kind)
        amounts = "The tweedie family takes amounts with zeros, and gamma those without; for a rate, use an offset."
        for bad, fault, remedy in (
            (counts < 0, "negative", ANY_NUMBER),
            (~is_whole(counts), "not a whole number", amounts),
        ):
            if bad.any():
                raise MixsiftError(
                    f"A {self.kind} response is a count, but {response.name} is {fault} in {response.row(bad)}: "
                    f"{counts[bad][0]:g}. {remedy}"
                )
        require_variation(response.name, counts)
        self.y, self.frequencies = np.round(counts), response.frequencies()
        self.packed = self.pack(self.y, self.frequencies)

    @staticmethod
    def pack(y: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
        return np.array([y, frequencies, np.log(np.maximum(y, 1))])

    def as_counts(self, y: Any, weight: Any) -> list[Any]:
        return [y, weight, y] if isinstance(y, Jet) else list(self.pack(y, weight))

    @property
    def mean_link(self) -> Link:
        return super().mean_link._replace(ratio="rate ratio")

    def constants(self) -> np.ndarray:
        return self.frequencies * saturated_log_density(self.y)

    def rough_logs(self) -> np.ndarray:
        logs = np.log(self.y + 0.5 * min(self.y.mean(), 1))
        return np.asarray(logs + np.log(self.y.mean() / np.exp(logs).mean()))

    def prior_scales(self, offset: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
        shares = self.frequencies / self.frequencies.sum()
        mean, shift = shares @ self.y, shares @ offset
        excess = np.full(len(self.extras), shares @ (self.y - mean) ** 2 / mean)
        centre = math.log(mean / (shares @ np.exp(offset - shift))) - shift
        return np.array([centre]), 1.0, np.maximum(self.to_phi(excess), 1)

    def constraints(self) -> Constraints:
        return self.falling_at(self.y == 0)

    def mean(self, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.exp(eta[:1])


class Poisson(Counts):
    kind = "poisson"
    dispersed_as = "negbin"

    def loss(self, row: Row) -> Jet:
        y, weight, log_y = row.response
        log_ratio = row.eta[0] - log_y
        return half_deviance(y, jets.where(y > 0, y, 1) * jets.exp(log_ratio), log_ratio) * weight

    def start(self) -> tuple[np.ndarray, np.ndarray]:
        return self.rough_logs()[None], np.empty(0)

    def variance(self, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
        return self.mean(eta, extra)

    def sample(self, eta: np.ndarray, extra: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return poisson_counts(self.mean(eta, extra)[0], rng)

    def tails(self, eta: np.ndarray, extra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        from scipy.special import pdtr, pdtrc

        mean = self.mean(eta, extra)[0]
        return pdtr(np.maximum(self.y - 1, 0), mean) * (self.y > 0), pdtrc(self.y, mean)


class Overdispersed(Counts, Dispersed):
    """A count family whose variance exceeds the mean by an amount that grows with α, and is Poisson's at α = 0."""

    scale = Extra("dispersion", "scale", "the counts are not over-dispersed, so the fit is at its Poisson limit")
    limit = "poisson"
    sub_models: tuple[str, ...] = ("zi", "hurdle", "disp")

    def first_guess(self) -> tuple[np.ndarray, float]:
        return self.rough_logs(), self._first_phi()

    def _first_phi(self) -> float:
        return 0.7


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


def half_deviance(y: Jet, mean: Jet, log_ratio: Jet) -> Jet:
    """mean - y - y log(mean / y), given that logarithm."""
    return (mean - y) - y * log_ratio
