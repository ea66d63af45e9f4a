"""The Conway-Maxwell-Poisson family, for counts that vary less than Poisson's, or more."""

from typing import Any

import numpy as np

from mixsift.errors import MixsiftError
from mixsift.families import conway_maxwell_sums as sums
from mixsift.families import jets
from mixsift.families.base import Extra
from mixsift.families.dispersed import Dispersed
from mixsift.families.jets import Jet
from mixsift.families.poisson import Counts

_FURTHEST_ETA = 30.0
_TWO_VALUES = 14.0
"""Where ν / (μ + 1) is above this, all but a millionth of the probability is on the two counts beside the mean."""


class ConwayMaxwell(Counts, Dispersed):
    """P(y) ∝ λ^y / y!^ν, with λ such that the mean is μ = e^η. The dispersion is 1 / ν, so α is ν."""

    kind = "compois"
    sub_models = ("zi", "hurdle", "disp")
    sets = ()
    special_case = "poisson"
    description = "the variance is about mean * dispersion"
    scale = Extra(
        "dispersion", "scale", "the counts vary more than compois can, so the fit is at its geometric limit", False
    )
    power = -2

    def dispersed_loss(self, response: list[Jet], eta: Jet, square: Jet, others: list[Jet]) -> Jet:
        """An exponential family in y and L(y), with parameters θ and -ν, whose `cumulants` are k_ab.

        The change u in θ that keeps up with the mean solves Σ k_(a+1)b u^a v^b / a! b! = Δμ, where v = -Δν.
        Each round of substitution makes it right to one more order.
        """
        (y, weight, _), mean, v = response, jets.exp(jets.clip(eta, _FURTHEST_ETA)), -square.change
        value, miss, k20, k11, k02, k30, k21, k12, k03, k40, k31, k22, k13 = jets.results(
            sums.cumulants, 13, mean, square, y
        )
        inverse = 1 / k20
        u = first = (mean.change - k11 * v) * inverse
        for _ in range(2):
            second = 0.5 * (k30 * u * u + k12 * v * v) + k21 * u * v
            third = u * u * (k40 * u * (1 / 6) + k31 * v * 0.5) + v * v * (k22 * u * 0.5 + k13 * v * (1 / 6))
            u = first - (second + third) * inverse
        shift = k11 * u + k02 * v + 0.5 * (k21 * u * u + k03 * v * v) + k12 * u * v
        return jets.with_slopes(value, (mean - y, u), (miss - shift, square)) * weight

    def constants(self) -> np.ndarray:
        return np.zeros(len(self.y))

    def first_guess(self) -> tuple[np.ndarray, float]:
        return self.rough_logs(), float(np.sqrt(np.clip(2 * self.y.mean() / self.y.var(), 1e-3, 2)))

    @property
    def has_limits(self) -> bool:
        return True

    def at_limit(self, eta: np.ndarray, extra: np.ndarray) -> str:
        if (self.dispersion(eta, extra) * (np.exp(eta[0]) + 1) < 1 / _TWO_VALUES).all():
            return "the counts vary as little as whole numbers can, so the dispersion runs to zero"
        return super().at_limit(eta, extra)

    def _each(self, what: int, eta: np.ndarray, extra: np.ndarray, given: Any) -> np.ndarray:
        mean = np.exp(np.clip(eta[0], -_FURTHEST_ETA, _FURTHEST_ETA))
        inputs = np.array(np.broadcast_arrays(mean, 1 / self.dispersion(eta, extra), given), float).reshape(3, -1)
        found = np.empty((2, mean.size))
        sums.describe(what, inputs, found)
        return found.reshape(2, *mean.shape)

    def variance(self, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
        return self._each(sums.VARIANCE, eta, extra, 0.0)[:1]

    def sample(self, eta: np.ndarray, extra: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        drawn = self._each(sums.DRAW, eta, extra, rng.random(eta.shape[1:]))[0]
        if np.isnan(drawn).any():
            raise MixsiftError(f"The model gives a mean count of {np.exp(eta[0].max()):.3g}, too large to simulate.")
        return np.asarray(drawn.astype(np.int64))

    def tails(self, eta: np.ndarray, extra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        below, above = self._each(sums.TAILS, eta, extra, self.y)
        return below, above
