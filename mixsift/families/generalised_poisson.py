"""Consul's generalised Poisson. It stops at the Poisson limit: below it the formula does not sum to 1."""

from typing import Any

import numpy as np

from mixsift.compiled import span
from mixsift.families.base import kernel_address
from mixsift.families.elementary import choose, exp, log, log_near_one
from mixsift.families.poisson import Overdispersed, half_deviance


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
