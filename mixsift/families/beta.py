"""The beta family for proportions between 0 and 1, and the ordered beta, which takes 0 and 1 too."""

from typing import ClassVar

import numpy as np

from mixsift.errors import MixsiftError
from mixsift.families import jets
from mixsift.families.base import Constraints, Extra
from mixsift.families.dispersed import Dispersed
from mixsift.families.jets import Jet, where
from mixsift.families.links import DISTRIBUTIONS, LOGIT, Link, log_tail, log_tails
from mixsift.families.ordinal import minus_log_share
from mixsift.families.response import Response, require_variation
from mixsift.families.zeros import TakesZeros

_STEP = 1e-5


class Beta(TakesZeros, Dispersed):
    """Mean μ = F(η) and variance μ (1 - μ) / (1 + dispersion), so the shapes are μ / α and (1 - μ) / α.

    The kernel's `response` is log y, log(1 - y), the weight and y. The logs are of a stand-in where y is 0 or 1.
    """

    kind = "beta"
    links: ClassVar[tuple[str, ...]] = DISTRIBUTIONS
    sub_models: tuple[str, ...] = ("hurdle", "disp")
    discrete = False
    description = "the variance is mean * (1 - mean) / (1 + dispersion)"
    scale, power = Extra("dispersion", "scale"), -2

    def __init__(self, response: Response, link: str) -> None:
        super().__init__(response, link)
        self.y, self.frequencies = response.numbers(self.kind), response.frequencies()
        remedy = "Divide a percentage by 100, or use the gaussian family."
        response.require((self.y >= 0) & (self.y <= 1), self.kind, "a proportion", remedy)
        self._take_ends()
        if not (inside := (self.y > 0) & (self.y < 1)).any():
            raise MixsiftError(f"{response.name} is 0 or 1 in every row. Use the binomial family.")
        require_variation(response.name + ", between 0 and 1," * (not inside.all()), self.y[inside])
        inner = np.where(inside, self.y, np.median(self.y[inside]))
        self.packed = np.array([np.log(inner), np.log1p(-inner), self.frequencies, self.y])

    def _take_ends(self) -> None:
        require, remedy = self.response.require, "The ordbeta family takes 0 and 1."
        require(self.y < 1, self.kind, "below 1", remedy)
        require((self.y > 0) | self.response.has_hurdle, self.kind, "above 0", f"{remedy} Or add hurdle(1).")
        self.leave_zeros_to_hurdle()

    @property
    def mean_link(self) -> Link:
        return super().mean_link._replace(variance=None)

    def dispersed_loss(self, response: list[Jet], eta: Jet, square: Jet, others: list[Jet]) -> Jet:
        """h(a) + h(b) - h(a + b) + a log(μ / y) + b log((1 - μ) / (1 - y)), where h is `gamma_remainder`."""
        precision = 1 / square
        total = -jets.gamma_remainder(precision)
        for log_mean, log_y in zip(log_tails(eta, self.mean_link), response[:2], strict=True):
            shape = jets.exp(log_mean) * precision
            total += jets.gamma_remainder(shape) + shape * (log_mean - log_y)
        return total * response[2]

    def constants(self) -> np.ndarray:
        return np.where(self.has_mass, 0, -self.frequencies * (self.packed[0] + self.packed[1]))

    def first_guess(self) -> tuple[np.ndarray, float]:
        y, weights = np.exp(self.packed[0]), self.frequencies * ~self.has_mass
        mean = np.average(y, weights=weights)
        share = np.average((y - mean) ** 2, weights=weights) / (mean * (1 - mean))
        return self.mean_link.function((y + mean) / 2), float(np.sqrt(share / max(1 - share, 0.05)))

    def _shapes(self, eta: np.ndarray, extra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (mean, rest), precision = self.mean_link.tails(eta[0]), self.dispersion(eta, extra)
        return np.maximum(mean * precision, 1e-300), np.maximum(rest * precision, 1e-300)

    def mean(self, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
        return np.asarray(self.mean_link.tails(eta[:1])[0])

    def variance(self, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
        mean, rest = self.mean_link.tails(eta[:1])
        return np.asarray(mean * rest / (1 + self.dispersion(eta, extra)))

    @property
    def latent_variance_needs_mean(self) -> bool:
        return False

    def latent_variance(self, eta: np.ndarray, extra: np.ndarray) -> float:
        """The variance at the rows' average η, taken to the link scale by the delta method."""
        eta = np.vstack([np.full(eta.shape[1], np.average(eta[0], weights=self.frequencies)), eta[1:]])
        slope = (self.mean(eta + _STEP, extra) - self.mean(eta - _STEP, extra)) / (2 * _STEP)
        return float(np.average((self.variance(eta, extra) / slope**2)[0], weights=self.frequencies))

    def sample(self, eta: np.ndarray, extra: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A draw that would round to 0 or 1 is the nearest number between them."""
        return np.asarray(np.clip(rng.beta(*self._shapes(eta, extra)), np.finfo(float).tiny, np.nextafter(1, 0)))

    def tails(self, eta: np.ndarray, extra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        from scipy.special import betainc

        a, b = self._shapes(eta, extra)
        return betainc(a, b, self.y), betainc(b, a, 1 - self.y)


class OrderedBeta(Beta):
    """P(0) = F(c₁ - η) and P(1) = F(η - c₂), with F logistic. Any other response is beta, with mean F(η)."""

    kind = "ordbeta"
    links = ("logit",)
    sub_models = ("disp",)
    masses = (0.0, 1.0)
    description = "0 and 1 lie beyond the thresholds; between them the response is beta, with precision dispersion"
    others = (Extra("0|between", "threshold"), Extra("between|1", "threshold"))
    first_others = (-1.0, 1.0)

    def _take_ends(self) -> None:
        """It takes both."""

    @property
    def mean_is_inverse_link(self) -> bool:
        return False

    def dispersed_loss(self, response: list[Jet], eta: Jet, square: Jet, others: list[Jet]) -> Jet:
        """The probability between the thresholds is F(η - c₁) F(c₂ - η) (1 - e^(c₁ - c₂))."""
        (weight, y), (low, high) = response[2:], others
        zero, one = ~(y > 0), ~(y < 1)
        lower, upper = (low - eta).through(log_tail, LOGIT, ~zero), (high - eta).through(log_tail, LOGIT, one)
        between = ((high - low).through(minus_log_share) - lower - upper) * weight
        inside = between + super().dispersed_loss(response, eta, square, [])
        return where(zero, -lower * weight, where(one, -upper * weight, inside))

    def start(self) -> tuple[np.ndarray, np.ndarray]:
        eta, phi = super().start()
        shares = [(self.frequencies @ (self.y == end) + 0.5) / (self.frequencies.sum() + 2) for end in (0, 1)]
        return eta, np.r_[eta[0].mean() + self.mean_link.function(np.array([shares[0], 1 - shares[1]])), phi[2:]]

    def constraints(self) -> Constraints:
        """A 0 or a 1 may move further past its threshold. Other rows stay, and the thresholds may move from them."""
        pinned, y = super().constraints(), self.y
        kept = ~self.has_mass[pinned.row] | (pinned.on_eta[:, 0] == 0)
        lower, upper = np.flatnonzero(y < 1), np.flatnonzero(y > 0)
        sign = np.r_[np.where(y[lower] == 0, -1.0, 1.0), np.where(y[upper] == 1, 1.0, -1.0)][:, None]
        thresholds = -sign * np.eye(2).repeat([len(lower), len(upper)], axis=0)
        return Constraints(
            np.r_[pinned.row[kept], lower, upper],
            np.vstack([pinned.on_eta[kept], sign * np.eye(self.n_channels)[0]]),
            np.vstack([np.zeros((kept.sum(), 2)), thresholds]),
            np.r_[pinned.exact[kept], np.zeros(len(sign), bool)],
        )

    def _chances(self, eta: np.ndarray, extra: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of 0, of a response in between, and of 1."""
        (zero, not_zero), (not_one, one) = (self.mean_link.tails(each - eta[0]) for each in extra[:2])
        return zero, not_zero * not_one * -np.expm1(extra[0] - extra[1]), one

    def mean(self, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
        _, between, one = self._chances(eta, extra)
        return np.asarray(one + between * super().mean(eta, extra))

    def variance(self, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
        (zero, between, one), mean = self._chances(eta, extra), self.mean(eta, extra)
        inner = super().variance(eta, extra) + (super().mean(eta, extra) - mean) ** 2
        return np.asarray(zero * mean**2 + between * inner + one * (1 - mean) ** 2)

    def sample(self, eta: np.ndarray, extra: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        (zero, _, one), place = self._chances(eta, extra), rng.random(eta.shape[1:])
        return np.where(place < zero, 0.0, np.where(place > 1 - one, 1.0, super().sample(eta, extra, rng)))

    def tails(self, eta: np.ndarray, extra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (zero, between, one), (below, above) = self._chances(eta, extra), super().tails(eta, extra)
        return zero * (self.y > 0) + between * below, one * (self.y < 1) + between * above
