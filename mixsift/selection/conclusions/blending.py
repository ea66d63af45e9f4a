"""The weighted mean of several models' predictions, one model at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from mixsift.distributions import normal_multiplier
from mixsift.errors import MixsiftError
from mixsift.families.base import Family
from mixsift.families.links import ALL_NUMBERS

_BAND = ["estimate", "se", "lower", "upper"]


class Blend:
    """Sums that give the averaged prediction, once weights that total 1 have been added.

    With g a scale on which the prediction is unbounded, the distance to each limit is the root of
    Σ w [(g(limit_i) - g(y_i))² + z² (g(y_i) - g(y))²]. So limits stay in range, and a model that has all
    the weight keeps its own interval.
    """

    def __init__(self, families: Sequence[Family], scale: str, interval: Any, level: float) -> None:
        self._banded, self._multiplier = bool(interval), normal_multiplier(level)
        supports = {each.mean_link.support for each in families}
        is_bounded = len(supports) == 1 and scale != "link" and not (interval == "prediction" and families[0].discrete)
        self._forward, self._back, _ = supports.pop() if is_bounded else ALL_NUMBERS
        self._counts = interval == "prediction" and families[0].discrete
        self._first: Any = None
        self._sums: Any = 0.0

    def add(self, weight: float, predicted: pd.Series | pd.DataFrame) -> None:
        if self._first is None:
            self._first = predicted
            self._origin = self._values(predicted)[0]
        values = self._values(predicted)
        shift = values[0] - self._origin
        terms = [shift]
        if self._banded:
            centre, lower, upper = self._forward(values[[0, 2, 3]])
            moved = centre - self._forward(self._origin)
            terms += [values[1] ** 2 + shift**2, moved, moved**2, (centre - lower) ** 2, (upper - centre) ** 2]
        self._sums = self._sums + weight * np.array(terms)

    def result(self) -> pd.Series | pd.DataFrame:
        result, mean = self._first.copy(), self._origin + self._sums[0]
        if not self._banded:
            result[:] = mean.reshape(result.shape)
            return result
        shift, square, moved, moved_square, below, above = self._sums
        centre = self._forward(mean)
        gap = centre - self._forward(self._origin)
        between = self._multiplier**2 * np.maximum(moved_square - 2 * gap * moved + gap**2, 0)
        lower, upper = self._back(centre - np.sqrt(below + between)), self._back(centre + np.sqrt(above + between))
        if self._counts:
            lower, upper = np.maximum(np.round(lower), 0), np.round(upper)
        result[_BAND] = np.array([mean, np.sqrt(np.maximum(square - shift**2, 0)), lower, upper]).reshape(4, -1).T
        return result

    def _values(self, predicted: pd.Series | pd.DataFrame) -> np.ndarray:
        """(1 or 4, rows, categories), with the categories in the first model's order."""
        own, first = self._categories(predicted), self._categories(self._first)
        if set(own) != set(first):
            raise MixsiftError("These families predict different things. Choose one with average(family=...).")
        values = predicted[_BAND].to_numpy(float).T if self._banded else predicted.to_numpy(float)[None]
        return np.asarray(values.reshape(len(values), -1, len(own))[:, :, [own.index(each) for each in first]])

    def _categories(self, predicted: pd.Series | pd.DataFrame) -> list[Any]:
        if self._banded:
            return list(predicted["category"].cat.categories) if "category" in predicted else [None]
        return list(predicted.columns) if predicted.ndim == 2 else [None]
