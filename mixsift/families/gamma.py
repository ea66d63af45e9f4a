"""The gamma family, for positive responses whose SD is proportional to their mean."""

import numpy as np

from mixsift.families import jets
from mixsift.families.base import Extra
from mixsift.families.dispersed import Dispersed
from mixsift.families.jets import Jet
from mixsift.families.response import Response
from mixsift.families.zeros import TakesZeros


class Gamma(TakesZeros, Dispersed):
    """Mean μ = e^η and variance μ² / dispersion, so the shape k is the dispersion and φ the coefficient of variation.

    The kernel's `response` is log y and the weight.
    """

    kind = "gamma"
    links = ("log",)
    sub_models = ("hurdle", "disp")
    discrete = False
    description = "the variance is mean^2 / dispersion"
    scale, power = Extra("dispersion", "scale"), -2

    def __init__(self, response: Response, link: str) -> None:
        super().__init__(response, link)
        self.y, self.frequencies = response.positive(self.kind), response.frequencies()
        self.packed = np.array([np.log(self.leave_zeros_to_hurdle()), self.frequencies])

    def dispersed_loss(self, response: list[Jet], eta: Jet, square: Jet, others: list[Jet]) -> Jet:
        """k (r - 1 - log r) + h(k), where r = y / μ and h is `gamma_remainder`."""
        log_ratio, shape = response[0] - eta, 1 / square
        distance = jets.exp(jets.clip(log_ratio, 300)) - 1 - log_ratio
        return (shape * distance + jets.gamma_remainder(shape)) * response[1]

    def constants(self) -> np.ndarray:
        return np.asarray(-self.frequencies * self.packed[0])

    def first_guess(self) -> tuple[np.ndarray, float]:
        y, weights = np.exp(self.packed[0]), self.frequencies * (self.y > 0)
        mean = np.average(y, weights=weights)
        return np.log((y + mean) / 2), float(np.sqrt(np.average((y / mean - 1) ** 2, weights=weights)))

    def mean(self, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
        return np.asarray(np.exp(eta[:1]))

    def variance(self, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
        return np.asarray(np.exp(2 * eta[:1]) / self.dispersion(eta, extra))

    def sample(self, eta: np.ndarray, extra: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A draw that would round to zero, as those of tiny shapes do, is the smallest positive number."""
        shape = self.dispersion(eta, extra)
        return np.asarray(np.maximum(rng.gamma(shape, np.exp(eta[0]) / shape), np.finfo(float).tiny))

    def tails(self, eta: np.ndarray, extra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        from scipy.special import gammainc, gammaincc

        shape = self.dispersion(eta, extra)
        scaled = shape * np.exp(self.packed[0] - eta[0])
        return gammainc(shape, scaled), gammaincc(shape, scaled)
