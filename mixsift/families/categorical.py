"""What the families of ordered and unordered categories share."""

from typing import Any, Self

import numpy as np
import pandas as pd

from mixsift.data.frames import Labels, labels
from mixsift.errors import MixsiftError
from mixsift.families.base import Family
from mixsift.families.response import Response, require_variation

_MOST_CATEGORIES = 200


def categories(response: Response, family: str) -> Labels:
    """The response as labels, of which there are at least two."""
    found = labels(response.values if isinstance(response.values, Labels) else response.numbers(family))
    require_variation(response.name, found.codes)
    if len(found.levels) > _MOST_CATEGORIES:
        raise MixsiftError(
            f"{response.name} has {len(found.levels):,} values; the limit for {family} is {_MOST_CATEGORIES}."
        )
    return found


def as_labelled(codes: np.ndarray, levels: tuple[str, ...], response: Response, *, ordered: bool = False) -> Any:
    """Codes into `levels` as the numbers, truth values or categories that the response has in the data."""
    given = response.values
    if not isinstance(given, Labels):
        return np.array(levels, float)[codes]
    if given.levels == ("FALSE", "TRUE"):
        return (np.array(levels) == "TRUE")[codes]
    codes = Labels(codes, levels).with_levels(given.levels).codes
    return pd.Categorical.from_codes(codes, list(given.levels), given.ordered or ordered)


class Categorical(Family):
    """A family whose `y` is a category's code."""

    categorical = gives_probabilities = True

    @property
    def observed(self) -> np.ndarray:
        return np.asarray(self.y == np.arange(len(self.levels))[:, None], float)

    @property
    def informative_observations(self) -> float:
        return float(self.frequencies.sum() - np.bincount(self.y, self.frequencies).max())

    def with_response(self, y: np.ndarray) -> Self:
        if len(np.unique(y)) < len(self.levels):
            raise MixsiftError("A category of the response has no rows.")
        return type(self)(Response(self.response.name, Labels(y, self.levels, ordered=True, declared=True)), self.link)

    def as_given(self, y: np.ndarray) -> Any:
        return as_labelled(y, self.levels, self.response, ordered=bool(self.n_thresholds))

    def constants(self) -> np.ndarray:
        return np.zeros(len(self.y))

    def variance(self, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
        chances = self.mean(eta, extra)
        return np.asarray(chances * (1 - chances))

    def sample(self, eta: np.ndarray, extra: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.asarray((self.mean(eta, extra).cumsum(axis=0)[:-1] < rng.random(eta.shape[1:])).sum(axis=0))

    def tails(self, eta: np.ndarray, extra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chances, codes = self.mean(eta, extra), np.arange(len(self.levels))[:, None]
        return (chances * (codes < self.y)).sum(axis=0), (chances * (codes > self.y)).sum(axis=0)
