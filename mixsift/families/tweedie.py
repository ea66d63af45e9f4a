"""The Tweedie family, for amounts that are zero or positive: a Poisson number of gamma variables, summed."""

import math
from typing import Any

import numpy as np

from mixsift.compiled import inlined, kernel, out_of_line
from mixsift.errors import MixsiftError
from mixsift.families import elementary, jets
from mixsift.families.base import Constraints, Extra
from mixsift.families.dispersed import Dispersed
from mixsift.families.jets import Jet
from mixsift.families.poisson import poisson_counts
from mixsift.families.response import ANY_NUMBER, Response, require_variation
from mixsift.families.zeros import TakesZeros

_SMALLEST_SHAPE = 1e-8
"""Of the gamma variables, at the gamma limit."""
_LOWEST_POWER = 1.005
_NEGLIGIBLE = -38.0
_MOST_TERMS = 2_000
_TAIL_REACH = 9.0


class Tweedie(TakesZeros, Dispersed):
    """Mean μ = e^η and variance dispersion · μ^p, with p the `shape`, between 1 and 2.

    With q = 2 - p, the number of gamma variables has mean μ^q / (q · dispersion), and each has shape a = q / (1 - q).
    The shape's φ is √a. The kernel's `response` is log y (0 at a zero), the weight, and y.
    """

    kind = "tweedie"
    links = ("log",)
    sub_models = ("zi", "disp")
    discrete = False
    masses = (0.0,)
    limit = "gamma"
    description = "the variance is dispersion * mean^shape"
    scale, power = Extra("dispersion", "scale"), 2
    others = (Extra("shape", "scale", "the power is 2, so the fit is at its gamma limit"),)
    first_others = (1.0,)

    def __init__(self, response: Response, link: str) -> None:
        super().__init__(response, link)
        self.y, self.frequencies = response.numbers(self.kind), response.frequencies()
        response.require(self.y >= 0, self.kind, "zero or above", ANY_NUMBER)
        require_variation(response.name, self.y)
        self.packed = np.array([np.log(np.where(self.y > 0, self.y, 1)), self.frequencies, self.y])

    def dispersed_loss(self, response: list[Jet], eta: Jet, square: Jet, others: list[Jet]) -> Jet:
        """At a zero, the mean number of variables. Elsewhere half the deviance, less `_series`."""
        (log_y, weight, y), a = response, others[0] * others[0] + _SMALLEST_SHAPE
        rest = 1 / (1 + a)
        q, log_ratio = a * rest, jets.clip(eta - log_y, 300)
        log_count = q * log_y - jets.log(square * q)
        count, growth = jets.exp(log_count), jets.expm1(q * log_ratio)
        f, f1, f2, f3, g, g1, g2 = jets.results(_series, 7, log_count, a, y > 0, y.emitter.memo(2 * _TABLE))
        step = log_count.change
        series = f + step * (f1 + step * (f2 * 0.5 + step * f3 * (1 / 6)))
        series += jets.log(a).change * (g + step * (g1 + step * g2 * 0.5))
        positive = count * (growth + a * jets.expm1(-rest * log_ratio)) - series
        return jets.where(y > 0, positive, jets.exp(log_count + q * log_ratio)) * weight

    def constants(self) -> np.ndarray:
        return np.asarray(-self.frequencies * self.packed[0])

    def first_guess(self) -> tuple[np.ndarray, float]:
        mean = np.average(self.y, weights=self.frequencies)
        variance = np.average((self.y - mean) ** 2, weights=self.frequencies)
        return np.log((self.y + mean) / 2), float(np.sqrt(0.7 * variance / mean**1.5))

    @property
    def rival_shapes(self) -> tuple[float, ...]:
        """Its zeros can be its own, at a low power, or structural ones, at a high power."""
        return (0.4, 1.6) if "zi" in self.parts else ()

    def constraints(self) -> Constraints:
        return self.falling_at(self.y == 0)

    def to_extra(self, phi: np.ndarray) -> np.ndarray:
        return np.r_[super().to_extra(phi)[:-1], 1 + 1 / (1 + phi[-1] ** 2)]

    def to_phi(self, extra: np.ndarray) -> np.ndarray:
        return np.r_[super().to_phi(extra)[:-1], np.sqrt((2 - extra[-1]) / (extra[-1] - 1))]

    @property
    def has_limits(self) -> bool:
        return True

    def at_limit(self, eta: np.ndarray, extra: np.ndarray) -> str:
        if extra[-1] < _LOWEST_POWER:
            raise MixsiftError(
                "The Tweedie power runs to 1, where the density has spikes at multiples of the dispersion and no "
                "maximum. Use a count family for whole numbers, or gamma with hurdle()."
            )
        return ""

    def mean(self, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
        return np.asarray(np.exp(eta[:1]))

    def variance(self, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
        return np.asarray(self.dispersion(eta, extra) * np.exp(extra[-1] * eta[:1]))

    def _compound(self, eta: np.ndarray, extra: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
        """The mean number of gamma variables, their shape and their scale."""
        a = self.to_phi(extra)[-1] ** 2 + _SMALLEST_SHAPE
        count = np.exp(eta[0] * a / (1 + a)) * (1 + 1 / a) / self.dispersion(eta, extra)
        return count, a, np.exp(eta[0]) / (count * a)

    def sample(self, eta: np.ndarray, extra: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        count, shape, scale = self._compound(eta, extra)
        return np.asarray(rng.gamma(shape * poisson_counts(count, rng), scale))

    def tails(self, eta: np.ndarray, extra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Gamma tails, averaged over the number of variables: over every few numbers, where they change slowly."""
        from scipy.special import gammainc, gammaincc
        from scipy.stats import poisson

        count, shape, scale = self._compound(eta, extra)
        reach = _TAIL_REACH * np.sqrt(count)
        stride = np.where(count > 2 * reach, np.maximum(np.floor(np.sqrt(count / (1 + shape)) / 2), 1), 1)
        number, last = np.maximum(np.floor(count - reach), 1), count + reach + 12
        (below, above), total = np.zeros((2, len(count))), np.exp(-count)
        below += total
        while len(rows := np.flatnonzero(number <= last)):
            chance, at = stride[rows] * poisson.pmf(number[rows], count[rows]), self.y[rows] / scale[rows]
            below[rows] += chance * gammainc(shape * number[rows], at)
            above[rows] += chance * gammaincc(shape * number[rows], at)
            total[rows] += chance
            number = number + stride
        return below / total * (self.y > 0), above / total


_TABLE = 256
_LOGS = np.log(np.maximum(np.arange(_TABLE), 1))
_SATURATED = np.array([j * _LOGS[j] - j - math.lgamma(j + 1) for j in range(_TABLE)])


@kernel
def _remainder(x: float) -> tuple[float, float]:
    out_of_line()
    value, slope, _, _ = elementary.gamma_remainder(x)
    return value, slope


@inlined
def _term(j: float, log_m: float, m: float, a: float, memo: Any) -> tuple[float, float]:
    """The log of one term of `_series`, and its slope in log a. All rows share a, so `memo` keeps h(j a)."""
    if j < _TABLE:
        at = int(j)
        if memo[2 * at + 1] == 0.0:
            memo[2 * at], memo[2 * at + 1] = _remainder(j * a)
        distance, saturated = m - j - j * (log_m - _LOGS[at]), _SATURATED[at]
        remainder, slope = memo[2 * at], memo[2 * at + 1]
    else:
        distance = m - j - j * elementary.log_near_one(m / j, (m - j) / j)
        saturated = -0.5 * elementary.log(j) - elementary.HALF_LOG_2PI - (1 / 12 - 1 / (360 * j * j)) / j
        remainder, slope = _remainder(j * a)
    return saturated - (1.0 + a) * distance - remainder, -a * distance - slope


@kernel
def _series(log_m: float, a: float, is_needed: bool, memo: Any) -> Any:
    """S = log(y · the density at y = μ), where m is the mean number of gamma variables and a their shape.

    Returns S and three derivatives in log m; then ∂S/∂log a and two derivatives of that in log m. They are cumulants
    over the terms j ≥ 1. Where many terms count, they follow a smooth bell, and every few of them give the same sum.
    """
    if not is_needed:
        return 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
    m, b = elementary.exp(log_m), 1.0 + a
    stride = max(np.floor(0.5 * math.sqrt(m / b)), 1.0) if m * b > 80.0 else 1.0
    centre = max(np.floor(m + 0.5), 1.0)
    peak, central_slope = _term(centre, log_m, m, a, memo)
    total, s1, s2, s3, u0, u1, u2 = 1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
    for direction in (-stride, stride):
        for step in range(1, _MOST_TERMS):
            s = step * direction
            if centre + s < 1.0:
                break
            value, slope = _term(centre + s, log_m, m, a, memo)
            if not value - peak > _NEGLIGIBLE:
                break
            w = elementary.exp(value - peak)
            u = w * (slope - central_slope)
            total, s1, s2, s3 = total + w, s1 + w * s, s2 + w * s * s, s3 + w * s * s * s
            u0, u1, u2 = u0 + u, u1 + u * s, u2 + u * s * s
    s1, s2, s3, u0, u1, u2 = s1 / total, s2 / total, s3 / total, u0 / total, u1 / total, u2 / total
    excess, variance, skew = centre - m + s1, s2 - s1 * s1, s3 - s1 * (3.0 * s2 - 2.0 * s1 * s1)
    with_slope = u1 - u0 * s1
    return (
        peak + elementary.log(total * stride),
        b * excess,
        b * (b * variance - m),
        b * (b * b * skew - m),
        central_slope + u0,
        b * with_slope + a * excess,
        b * b * (u2 - u0 * s2 - 2.0 * s1 * with_slope) + a * (2.0 * b * variance - m),
    )
