"""The two negative binomial families, which differ in how the shape k depends on the mean μ."""

from abc import abstractmethod
from typing import Any

import numpy as np

from mixsift.compiled import inlined, span
from mixsift.families.base import kernel_address
from mixsift.families.elementary import choose, exp, gamma_remainder, log_near_one
from mixsift.families.poisson import EXCESS_FLOOR, Overdispersed, poisson_counts


class _GammaMixture(Overdispersed):
    """Poisson counts whose mean is multiplied by a gamma variable of shape k and mean 1."""

    @abstractmethod
    def _excess(self, mean: np.ndarray, extra: np.ndarray) -> np.ndarray:
        """μ / k, the share by which the variance exceeds the mean."""

    def variance(self, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
        mean = self.mean(eta, extra)
        return np.asarray(mean * (1 + self._excess(mean, extra)))

    def _shape_and_scale(self, eta: np.ndarray, extra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of the gamma distribution of the Poisson mean. Both stay finite at the Poisson limit."""
        mean = self.mean(eta, extra)[0]
        scale = np.maximum(self._excess(mean, extra), 1e-10)
        return mean / scale, scale

    def sample(self, eta: np.ndarray, extra: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return poisson_counts(rng.gamma(*self._shape_and_scale(eta, extra)), rng)

    def tails(self, eta: np.ndarray, extra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        from scipy.special import betainc, betaincc

        shape, scale = self._shape_and_scale(eta, extra)
        chance = scale / (1 + scale)
        return betaincc(np.maximum(self.y, 1), shape, chance) * (self.y > 0), betainc(self.y + 1, shape, chance)


class NegativeBinomial(_GammaMixture):
    """NB2: the variance is μ + μ² / dispersion, so k = dispersion = 1 / α."""

    kind = "negbin"
    description = "the variance is mean + mean^2 / dispersion"

    def row_kernel(self) -> int:
        return kernel_address(_quadratic_rows)

    def to_extra(self, phi: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return 1 / phi**2

    def to_phi(self, extra: np.ndarray) -> np.ndarray:
        return 1 / np.sqrt(extra)

    def _excess(self, mean: np.ndarray, extra: np.ndarray) -> np.ndarray:
        return np.asarray(mean / extra[0])


class NegativeBinomial1(_GammaMixture):
    """NB1: the variance is μ (1 + dispersion), so k = μ / dispersion and dispersion = α."""

    kind = "negbin1"
    description = "the variance is mean * (1 + dispersion)"

    def row_kernel(self) -> int:
        return kernel_address(_linear_rows)

    def to_extra(self, phi: np.ndarray) -> np.ndarray:
        return phi**2

    def to_phi(self, extra: np.ndarray) -> np.ndarray:
        return np.sqrt(extra)

    def _first_phi(self) -> np.ndarray:
        return self.to_phi(np.array([0.3 + 0.25 * self.y.mean()]))

    def _excess(self, mean: np.ndarray, extra: np.ndarray) -> np.ndarray:
        return np.full_like(mean, extra[0])


@inlined
def _distance(y: float, mean: float, k: float) -> tuple[float, float]:
    """f without its two gamma remainders, and log ρ, where ρ = (k + y) / (k + μ).

    f = -k log ρ - y log(μ ρ / y) - h(k + y) + h(k), with h as in `gamma_remainder`.
    """
    inverse = 1.0 / (k + mean)
    rho, excess = (k + y) * inverse, (y - mean) * inverse
    log_rho, over_y = log_near_one(rho, excess), 1.0 / choose(y > 0.0, y, 1.0)
    return -k * log_rho - y * log_near_one(mean * rho * over_y, -k * excess * over_y), log_rho


@inlined
def _bounded_mean(eta: float) -> float:
    return exp(choose(eta < -300.0, -300.0, choose(eta > 300.0, 300.0, eta)))


def _quadratic_rows(eta: Any, response: Any, phi: Any, out: Any, first: int, last: int) -> int:
    """Derivatives in φ go through log k = -log α. Rows 0 and 4 first hold h(k + y) and its slope."""
    alpha = phi[0] * phi[0] + EXCESS_FLOOR
    k, chain = 1.0 / alpha, -2.0 * phi[0] / alpha
    h0, h1, _, _ = gamma_remainder(k)
    for i in span(first, last):
        out[0, i], out[4, i], _, _ = gamma_remainder(k + response[0, i])
    for i in span(first, last):
        y, w, mean = response[0, i], response[1, i], _bounded_mean(eta[0, i])
        distance, log_rho = _distance(y, mean, k)
        inverse = 1.0 / (k + mean)
        p, q = mean * inverse, k * inverse
        curvature = w * (k + y) * p * q
        by_log_k = -k * (log_rho - (y - mean) * inverse) - k / (k + y) * out[4, i] + h1
        out[0, i] = w * (distance - out[0, i] + h0)
        out[1, i], out[2, i], out[3, i] = w * (mean - y) * q, curvature, curvature * (q - p)
        out[4, i], out[5, i] = w * chain * by_log_k, w * chain * (mean - y) * p * q
        out[6, i] = w * chain * p * q * (2.0 * k * p - y * (q - p))
    return 0


def _linear_rows(eta: Any, response: Any, phi: Any, out: Any, first: int, last: int) -> int:
    """With a = k / (k + y), the trigamma and tetragamma differences are -y a and y a (1 + a) plus remainders."""
    alpha = phi[0] * phi[0] + EXCESS_FLOOR
    chain, shrink = 2.0 * phi[0] / alpha, 1.0 / (1.0 + alpha)
    for i in span(first, last):
        out[6, i] = _bounded_mean(eta[0, i])
        out[0, i], out[1, i], out[2, i], out[3, i] = gamma_remainder(out[6, i] / alpha)
    for i in span(first, last):
        y, w, mean = response[0, i], response[1, i], out[6, i]
        k = mean / alpha
        distance, log_rho = _distance(y, mean, k)
        h0, h1, h2, h3 = gamma_remainder(k + y)
        a = k / (k + y)
        trigamma = -y * a + a * a * h2 - out[2, i]
        tetragamma = y * a * (1.0 + a) + a * a * a * h3 - out[3, i]
        d1 = -k * log_rho - a * h1 + out[1, i]
        d2 = d1 - trigamma
        d3 = d2 - 2.0 * trigamma - tetragamma
        out[0, i], out[1, i], out[2, i], out[3, i] = w * (distance - h0 + out[0, i]), w * d1, w * d2, w * d3
        out[4, i] = w * chain * ((mean - y) * shrink - d1)
        out[5, i], out[6, i] = w * chain * (mean * shrink - d2), w * chain * (mean * shrink - d3)
    return 0
