"""The beta-binomial family, for events in trials that vary more than the binomial allows."""

from typing import Any

import numpy as np

from mixsift.errors import MixsiftError
from mixsift.families import jets
from mixsift.families.base import Constraints, Extra
from mixsift.families.binomial import Binomial
from mixsift.families.dispersed import SMALLEST_SQUARE, Dispersed
from mixsift.families.jets import Jet
from mixsift.families.links import log_tails
from mixsift.families.response import Response
from mixsift.families.rows import Row

_TERMS_AT_ONCE = 200_000


class BetaBinomial(Binomial, Dispersed):
    """Each row's probability is beta, with mean F(η) and shapes a + b = dispersion = 1 / α.

    The kernel's `response` is the events, the non-events and the weight.
    """

    kind = "betabinomial"
    sub_models = ("zi", "disp")
    options = ()
    is_redescending = True
    scale = Extra(
        "dispersion", "scale", "the events are not over-dispersed, so the fit is at its binomial limit", False
    )
    power = -2

    def __init__(self, response: Response, link: str) -> None:
        super().__init__(response, link)
        if self._binary:
            raise MixsiftError(
                f"{response.name} has one trial in each row, which cannot show over-dispersion. Use the binomial "
                "family, or give cbind(events, non-events)."
            )
        self.limit = f"binomial({link})"
        self.description += "; the variance is the binomial's * (dispersion + trials) / (dispersion + 1)"
        self.packed = np.array([self.y, self.trials - self.y, self.frequencies])

    def loss(self, row: Row) -> Jet:
        return Dispersed.loss(self, row)

    def dispersed_loss(self, response: list[Jet], eta: Jet, square: Jet, others: list[Jet]) -> Jet:
        """G(d, n), less G(a, y) + y log((a + y) / (d + n)) for the events y with shape a, and for the non-events."""
        (*counts, weight), precision = response, 1 / square
        trials = counts[0] + counts[1]
        total = _rising(precision, trials)
        for log_mean, count in zip(log_tails(eta, self.mean_link), counts, strict=True):
            shape = jets.exp(log_mean) * precision
            total -= _rising(shape, count) + count * jets.log((shape + count) / (precision + trials))
        return total * weight

    def first_guess(self) -> tuple[np.ndarray, float]:
        return Binomial.start(self)[0][0], 0.3

    def start(self) -> tuple[np.ndarray, np.ndarray]:
        return Dispersed.start(self)

    def constraints(self) -> Constraints:
        found = super().constraints()
        found = found._replace(on_eta=found.on_eta * np.eye(self.n_channels)[0])
        return found.pinning(1, len(self.y)) if "disp" in self.parts else found

    def _precision(self, eta: np.ndarray, extra: np.ndarray) -> Any:
        return np.minimum(self.dispersion(eta, extra), 1 / SMALLEST_SQUARE)

    def variance(self, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
        return np.asarray(super().variance(eta, extra) * (1 + (self.trials - 1) / (self._precision(eta, extra) + 1)))

    def latent_variance(self, eta: np.ndarray, extra: np.ndarray) -> float:
        """Over a row's trials, this is the variance of its proportion."""
        inflation = 1 + (self.trials - 1) / (self._precision(eta, extra) + 1)
        return float(super().latent_variance(eta, extra) * np.average(inflation, weights=self.frequencies))

    def sample(self, eta: np.ndarray, extra: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        shapes = (np.maximum(each * self._precision(eta, extra), 1e-300) for each in self.mean_link.tails(eta[0]))
        return rng.binomial(self.trials.astype(np.int64), rng.beta(*shapes))

    def tails(self, eta: np.ndarray, extra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """There is no closed form, so the side with fewer outcomes is summed."""
        from scipy.special import betaln

        misses = self.trials - self.y
        terms, side, done = np.minimum(self.y, misses), np.zeros(len(misses)), 0
        while len(rows := np.flatnonzero(terms > done)):
            width = int(min(max(_TERMS_AT_ONCE // len(rows), 1), terms.max() - done))
            row, step = np.nonzero(done + np.arange(width) < terms[rows, None])
            row, trials = rows[row], self.trials[rows[row]]
            events = np.where((self.y <= misses)[row], done + step, trials - done - step)
            packed = np.array([events, trials - events, np.ones(len(row))])
            loss = self.derivatives(eta[:, row], self.to_phi(extra), packed)[0]
            chances = np.exp(-loss - np.log1p(trials) - betaln(events + 1, trials - events + 1))
            side, done = side + np.bincount(row, chances, len(side)), done + width
        other = np.maximum(1 - side - np.exp(self.log_density(eta, extra) / self.frequencies), 0)
        return np.where(self.y <= misses, side, other), np.where(self.y <= misses, other, side)


def _rising(shape: Jet, count: Jet) -> Jet:
    """G(a, y) = log Γ(a + y) - log Γ(a) - y log(a + y) + y, which stays small for large a."""
    ratio = count / shape
    return jets.gamma_remainder(shape + count) - jets.gamma_remainder(shape) + shape * jets.log(1 + ratio, ratio)
