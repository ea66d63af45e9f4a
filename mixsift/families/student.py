"""Student's t family, for measurements with outliers."""

from typing import Any

import numpy as np

from mixsift.families import jets
from mixsift.families.base import Extra, Normal
from mixsift.families.dispersed import SMALLEST_SQUARE
from mixsift.families.gaussian import Gaussian
from mixsift.families.jets import Jet

_AS_GOOD_AS_NORMAL = 1e15


class Student(Gaussian):
    """(y - η) √precision / σ is t with `shape` degrees of freedom. The shape's φ is 1 / √shape."""

    kind = "student"
    links = ("identity",)
    is_redescending = True
    reml_by_default = False
    limit = "gaussian"
    description = "the residual over sigma is t, with shape degrees of freedom"
    others = (Extra("shape", "scale", "the tails are not heavy, so the fit is at its gaussian limit", False),)
    first_others = (0.4,)

    @property
    def normal(self) -> Normal | None:
        return None

    @property
    def laplace_is_exact(self) -> bool:
        return False

    def dispersed_loss(self, response: list[Jet], eta: Jet, square: Jet, others: list[Jet]) -> Jet:
        """With k half the shape, z the standard residual and h `gamma_remainder`, the gaussian's z² / 2 becomes

        (k + ½) (log(1 + z² / 2k) - log(1 + 1 / 2k)) + h(k) - h(k + ½) + ½.
        """
        inverse, miss = others[0] * others[0] + SMALLEST_SQUARE, response[0] - eta
        k, excess = 0.5 / inverse, response[1] * miss * miss * inverse / square
        logs = jets.log(1 + excess, excess) - jets.log(1 + inverse, inverse)
        return (
            (k + 0.5) * logs + (jets.gamma_remainder(k) - jets.gamma_remainder(k + 0.5)) + 0.5 * (jets.log(square) + 1)
        )

    def to_extra(self, phi: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.r_[super().to_extra(phi)[:-1], phi[-1] ** -2.0]

    def to_phi(self, extra: np.ndarray) -> np.ndarray:
        return np.r_[super().to_phi(extra)[:-1], extra[-1] ** -0.5]

    def _stretch(self, extra: np.ndarray) -> Any:
        """The variance of t, which is infinite up to 2 degrees of freedom."""
        return 1 / (1 - 2 / extra[-1]) if extra[-1] > 2 else np.inf

    def variance(self, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
        return np.asarray(super().variance(eta, extra) * self._stretch(extra))

    def latent_variance(self, eta: np.ndarray, extra: np.ndarray) -> float:
        """There is none where the variance is infinite."""
        return float(super().latent_variance(eta, extra) * self._stretch(extra)) if extra[-1] > 2 else np.nan

    def sample(self, eta: np.ndarray, extra: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        noise = rng.standard_t(min(extra[-1], _AS_GOOD_AS_NORMAL), eta.shape[1:])
        return np.asarray(eta[0] + self._sd(eta, extra) * noise)

    def tails(self, eta: np.ndarray, extra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        from scipy.special import stdtr

        score, shape = (self.y - eta[0]) / self._sd(eta, extra), min(extra[-1], _AS_GOOD_AS_NORMAL)
        return stdtr(shape, score), stdtr(shape, -score)
