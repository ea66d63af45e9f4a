"""The two negative binomial families, which differ in how the shape k depends on the mean μ."""

import math
from abc import abstractmethod
from typing import Any

import numpy as np

from mixsift.families import jets
from mixsift.families.jets import Jet
from mixsift.families.poisson import Overdispersed, poisson_counts


class _GammaMixture(Overdispersed):
    """Poisson counts whose mean is multiplied by a gamma variable of shape k and mean 1."""

    @abstractmethod
    def _shape(self, mean: Any, square: Any) -> Any:
        """k, from μ and α, as jets or as arrays."""

    def dispersed_loss(self, response: list[Jet], eta: Jet, square: Jet, others: list[Jet]) -> Jet:
        """-k log ρ - y log(μ ρ / y) - h(k + y) + h(k), where ρ = (k + y) / (k + μ) and h is `gamma_remainder`."""
        (y, weight, _), mean = response, jets.exp(jets.clip(eta, 300))
        k, over_y = self._shape(mean, square), 1 / jets.where(y > 0, y, 1)
        inverse = 1 / (k + mean)
        rho, excess = (k + y) * inverse, (y - mean) * inverse
        log_rho = jets.log(rho, excess)
        log_share = jets.log(mean * rho * over_y, -k * excess * over_y)
        value = jets.gamma_remainder(k) - jets.gamma_remainder(k + y) - k * log_rho - y * log_share
        by_log_k = jets.gamma_remainder_slope(k) - k * (log_rho - excess + jets.gamma_remainder_slope(k + y) / (k + y))
        return jets.with_slopes(value, (-k * excess, eta), (by_log_k, jets.log(k))) * weight

    def _shape_and_scale(self, eta: np.ndarray, extra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of the gamma distribution of the Poisson mean. Both stay finite at the Poisson limit."""
        mean = self.mean(eta, extra)[0]
        with np.errstate(divide="ignore", invalid="ignore"):
            scale = np.fmax(mean / self._shape(mean, self.dispersion(eta, extra) ** (2 / self.power)), 1e-10)
        return mean / scale, scale

    def variance(self, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
        return np.asarray(self.mean(eta, extra) * (1 + self._shape_and_scale(eta, extra)[1]))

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
    scale, power = Overdispersed.scale._replace(has_posterior_mean=False), -2

    def _shape(self, mean: Any, square: Any) -> Any:
        return 1 / square


class NegativeBinomial1(_GammaMixture):
    """NB1: the variance is μ (1 + dispersion), so k = μ / dispersion and dispersion = α."""

    kind = "negbin1"
    description = "the variance is mean * (1 + dispersion)"
    power = 2

    def _shape(self, mean: Any, square: Any) -> Any:
        return mean / square

    def _first_phi(self) -> float:
        return math.sqrt(0.3 + 0.25 * self.y.mean())
