"""The gaussian family."""

import math
from typing import Any, ClassVar

import numpy as np

from mixsift.families import jets
from mixsift.families.base import Extra, Normal
from mixsift.families.dispersed import Dispersed
from mixsift.families.elementary import HALF_LOG_2PI
from mixsift.families.jets import Jet
from mixsift.families.response import Response, require_variation


class Gaussian(Dispersed):
    """y ~ N(η, σ² / precision). The kernel's `response` is y and the precision."""

    kind: ClassVar[str] = "gaussian"
    links: ClassVar[tuple[str, ...]] = ("identity", "log")
    discrete = False
    weights_are_precisions = True
    reml_by_default: ClassVar[bool] = True
    scale, power = Extra("sigma", "scale"), 1

    def __init__(self, response: Response, link: str) -> None:
        super().__init__(response, link)
        self.y, values = self._read()
        self.frequencies, self.precisions = np.ones(len(self.y)), response.weights
        self.packed = np.array([values, self.frequencies if response.weights is None else response.weights])

    def _read(self) -> tuple[np.ndarray, np.ndarray]:
        """The response, and the response on the scale on which it is normal."""
        y = self.response.numbers(self.kind)
        require_variation(self.response.name, y)
        return y, y

    @property
    def name(self) -> str:
        return self.kind

    @property
    def unit(self) -> float:  # type: ignore[override]
        return float(self.packed[0].std())

    @property
    def normal(self) -> Normal | None:
        return None if self.parts else Normal(self.packed[0], self.packed[1], 0.0, np.asarray)

    @property
    def laplace_is_exact(self) -> bool:
        return not self.curved_parts

    def dispersed_loss(self, response: list[Jet], eta: Jet, square: Jet, others: list[Jet]) -> Jet:
        miss = response[0] - eta
        return 0.5 * (response[1] * miss * miss / square + jets.log(square))

    def constants(self) -> np.ndarray:
        return np.asarray(0.5 * np.log(self.packed[1]) - HALF_LOG_2PI)

    def first_guess(self) -> tuple[np.ndarray, float]:
        return self.packed[0], self.unit * float(np.sqrt(self.packed[1].mean()))

    def prior_scales(self, offset: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
        rest = self.packed[0] - offset
        squares = (rest - rest.mean()) ** 2
        return np.array([rest.mean()]), math.sqrt(squares.mean()), np.sqrt([np.mean(self.packed[1] * squares)])

    def _sd(self, eta: np.ndarray, extra: np.ndarray) -> Any:
        return self.dispersion(eta, extra) / (1.0 if self.precisions is None else np.sqrt(self.precisions))

    def mean(self, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
        return eta[:1]

    def variance(self, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
        return np.broadcast_to(self._sd(eta, extra) ** 2, eta[:1].shape)

    @property
    def latent_variance_needs_mean(self) -> bool:
        return False

    def latent_variance(self, eta: np.ndarray, extra: np.ndarray) -> float:
        return float(np.mean(self._sd(eta, extra) ** 2))

    def sample(self, eta: np.ndarray, extra: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.asarray(rng.normal(eta[0], self._sd(eta, extra)))

    def tails(self, eta: np.ndarray, extra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        from scipy.special import ndtr

        score = (self.packed[0] - eta[0]) / self._sd(eta, extra)
        return ndtr(score), ndtr(-score)
