"""The binomial family: two-valued outcomes, `cbind(events, non-events)` and proportions with trials."""

from typing import Any, ClassVar, Self

import numpy as np

from mixsift.data.frames import Labels, label, labels
from mixsift.errors import MixsiftError, listing, unknown
from mixsift.families.base import Constraints
from mixsift.families.categorical import as_labelled
from mixsift.families.jets import Jet
from mixsift.families.links import DISTRIBUTIONS, log_tail
from mixsift.families.response import Response, is_whole
from mixsift.families.rows import Row
from mixsift.families.zeros import TakesZeros


class Binomial(TakesZeros):
    """y events in `trials`, each with probability F(η)."""

    kind: ClassVar[str] = "binomial"
    links = DISTRIBUTIONS
    sub_models: tuple[str, ...] = ("zi",)
    options: ClassVar[tuple[str, ...]] = ("event",)
    gives_probabilities = True

    def __init__(self, response: Response, link: str) -> None:
        super().__init__(response, link)
        values = response.values
        if isinstance(values, np.ndarray) and values.ndim == 2:
            self._read_counts(values)
        elif isinstance(values, np.ndarray) and is_proportion(values) and response.event is None:
            self._read_proportions(values)
        else:
            self._read_two_values(values)
        if response.event is not None and not self.levels:
            raise MixsiftError(
                f"event= is for a response with two values; in {response.name} the first column is the event."
            )
        self._binary = bool((self.trials == 1).all())
        if self._binary:  # One trial cannot tell a structural zero from any other.
            self.sub_models = ()
        self.packed = np.array([self.y, self.trials - self.y]) * self.frequencies
        if not self.packed.any(axis=1).all():
            raise MixsiftError(f"The response {response.name} is constant: either all trials are events or none is.")

    def _read_counts(self, counts: np.ndarray) -> None:
        if counts.shape[1] != 2:
            raise MixsiftError(f"{self.response.name} must have two columns: events and non-events.")
        bad = ((counts < 0) | ~is_whole(counts)).any(axis=1)
        if bad.any():
            raise MixsiftError(
                f"{self.response.name} must hold whole numbers that are not negative, but {self.response.row(bad)} "
                f"has {counts[bad][0, 0]:g} and {counts[bad][0, 1]:g}."
            )
        self.y, self.trials = np.round(counts[:, 0]), np.round(counts).sum(axis=1)
        self.frequencies = self.response.frequencies()
        self.description = "the first column counts the events"

    def _read_proportions(self, shares: np.ndarray) -> None:
        if self.response.weights is None:
            raise MixsiftError(
                f"{self.response.name} holds proportions. Give the number of trials as weights, or use "
                "cbind(events, non-events). Proportions that count no trials take the beta or ordbeta family."
            )
        self.trials = self.response.frequencies()
        events = shares * self.trials
        bad = np.abs(events - np.round(events)) > 1e-3 + 1e-7 * self.trials
        if bad.any():
            raise MixsiftError(
                f"A proportion times its trials must be a whole number of events, but {self.response.row(bad)} gives "
                f"{events[bad][0]:g}. If the proportions were rounded, use cbind(events, non-events)."
            )
        self.y, self.frequencies = np.round(events), np.ones(len(shares))
        self.description = "a proportion of events, with the weights as trials"

    def _read_two_values(self, values: np.ndarray | Labels) -> None:
        name, event = self.response.name, self.response.event
        found = labels(values)
        if len(found.levels) == 1:
            raise MixsiftError(f"The response {name} is constant on the rows used, so there is nothing to model.")
        if len(found.levels) > 2:
            raise MixsiftError(
                f"A binomial response has two values, but {name} has {len(found.levels):,}: {listing(found.levels)}."
            )
        if event is None and not isinstance(values, Labels) and found.levels != ("0", "1"):
            raise MixsiftError(f"{name} is coded {' and '.join(found.levels)}. Say which is the event with event=.")
        chosen = found.levels[1] if event is None else named_level(event, found.levels)
        self.levels = (*(level for level in found.levels if level != chosen), chosen)
        self.y = (found.codes == found.levels.index(chosen)).astype(float)
        self.trials, self.frequencies = np.ones(len(self.y)), self.response.frequencies()
        self.description = f"the event is {name} = {chosen}"

    @property
    def measure(self) -> str:
        return "probability" if self._binary else "probability of a number of events"

    @property
    def informative_observations(self) -> float:
        return float(min(self.frequencies @ self.y, self.frequencies @ (self.trials - self.y)))

    def with_response(self, y: np.ndarray) -> Self:
        return type(self)(Response(self.response.name, np.column_stack([y, self.trials - y]).astype(float)), self.link)

    def as_given(self, y: np.ndarray) -> Any:
        if self.levels:
            return as_labelled(y, self.levels, self.response)
        return y / self.trials if np.asarray(self.response.values).ndim == 1 else y

    @property
    def kernel_variant(self) -> tuple[Any, ...]:
        return *super().kernel_variant, self._binary

    def loss(self, row: Row) -> Jet:
        """-a log F(η) - b log(1 - F(η)), where `response` is the weighted events a and non-events b."""
        (events, misses), (eta,), link = row.response, row.eta, self.mean_link.code
        if self._binary:
            return eta.through(log_tail, link, misses > 0) * -(events + misses)
        return -events * eta.through(log_tail, link, False) - misses * eta.through(log_tail, link, True)

    def constants(self) -> np.ndarray:
        if self._binary:
            return np.zeros(len(self.y))
        from scipy.special import betaln

        return np.asarray(-self.frequencies * (np.log1p(self.trials) + betaln(self.y + 1, self.trials - self.y + 1)))

    def start(self) -> tuple[np.ndarray, np.ndarray]:
        """One step of iteratively reweighted least squares from the overall rate."""
        quantile, rate = self.mean_link.function, self.frequencies @ self.y / self.observations.sum()
        if not self._binary:
            return quantile((self.y + rate) / (self.trials + 1))[None], np.empty(0)
        step = 1e-3 * min(rate, 1 - rate)
        slope = min((quantile(rate + step) - quantile(rate)) / step, 8.0)
        return (quantile(rate) + slope * (self.y - rate))[None], np.empty(0)

    def constraints(self) -> Constraints:
        n = len(self.y)
        mixed = (self.y > 0) & (self.y < self.trials)
        return Constraints(np.arange(n), np.where(self.y > 0, 1.0, -1.0)[:, None], np.empty((n, 0)), mixed)

    @property
    def observations(self) -> np.ndarray:
        return np.asarray(self.frequencies * self.trials)

    @property
    def observed(self) -> np.ndarray:
        return np.asarray(self.y / self.trials)[None]

    def mean(self, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
        """The probability of the event."""
        return np.asarray(self.mean_link.tails(eta[:1])[0])

    def variance(self, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
        event, miss = self.mean_link.tails(eta[:1])
        return np.asarray(event * miss / self.trials)

    def sample(self, eta: np.ndarray, extra: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.binomial(self.trials.astype(np.int64), np.minimum(self.mean(eta, extra)[0], 1))

    def tails(self, eta: np.ndarray, extra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        from scipy.special import betainc

        y, misses, (event, miss) = self.y, self.trials - self.y, self.mean_link.tails(eta[0])
        below = betainc(misses + 1, np.maximum(y, 1), np.minimum(miss, 1))
        above = betainc(y + 1, np.maximum(misses, 1), np.minimum(event, 1))
        return below * (y > 0), above * (misses > 0)


def is_proportion(values: np.ndarray) -> bool:
    return bool(values.min() >= 0 and values.max() <= 1 and ((values > 0) & (values < 1)).any())


def named_level(given: object, levels: tuple[str, ...]) -> str:
    """The level that the user means by `given`, where 1, True and "true" all name TRUE."""
    name = label(given)
    truths = {"1": "TRUE", "0": "FALSE", "TRUE": "1", "FALSE": "0"}
    for spelling in (name, name.upper() if name.upper() in truths else name, truths.get(name.upper())):
        if spelling in levels:
            return str(spelling)
    raise unknown("level of the response called", name, levels)
