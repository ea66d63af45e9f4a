"""The values of R's expressions: numbers, truth values, text, factors and dates, each of which may have gaps."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mixsift.data.frames import Labels, Truths, label, labels
from mixsift.errors import listing

_SECONDS_IN_A_DAY = 86_400


class Dates(NamedTuple):
    """A column of dates, which R counts in days from 1970, or of times, which it counts in seconds."""

    stamps: pd.DatetimeIndex
    as_times: bool

    def numbers(self) -> np.ndarray:
        seconds = (self.stamps - pd.Timestamp(0, tz=self.stamps.tz)).total_seconds().to_numpy()
        return np.asarray(seconds / (1 if self.as_times else _SECONDS_IN_A_DAY))

    def labels(self) -> Labels:
        codes, distinct = pd.factorize(self.stamps, sort=True)
        names = [str(each.tz_localize(None)).removesuffix(" 00:00:00") for each in distinct]
        return Labels(codes, tuple(names)).with_levels(tuple(dict.fromkeys(names)))


def has_times(series: pd.Series) -> bool:
    """Whether a column of dates has a time zone or a time of day."""
    stamps = pd.DatetimeIndex(series).dropna()
    return stamps.tz is not None or not stamps.is_normalized


def numbers(value: Any) -> np.ndarray:
    """`value` as floats, for arithmetic."""
    if isinstance(value, Truths):
        return np.where(value.codes < 0, np.nan, value.codes)
    if isinstance(value, Labels):
        raise ValueError(f"it needs numbers, but was given labels ({listing(map(repr, value.levels), 4)})")
    if isinstance(value, Dates):
        raise ValueError("it needs numbers, but was given dates; write as.numeric() around each")
    return np.asarray(value, float)


def side_by_side(*given: Any) -> list[np.ndarray]:
    """Numbers for arithmetic, in which a vector goes down each column of a matrix."""
    found = [numbers(each) for each in given]
    has_matrix = any(each.ndim == 2 for each in found)
    return [each[:, None] if has_matrix and each.ndim == 1 else each for each in found]


def is_text(value: Any) -> bool:
    if isinstance(value, Labels):
        return not isinstance(value, Truths)
    return not isinstance(value, Dates) and np.asarray(value).dtype.kind in "UT"


def is_logical(value: Any) -> bool:
    return isinstance(value, Truths) or (not isinstance(value, tuple) and np.asarray(value).dtype == bool)


def texts(value: Any) -> np.ndarray:
    """Each value as R prints it, and None in a gap."""
    found = as_labels(value)
    return np.array([*found.levels, None], object)[found.codes]


def as_labels(value: Any) -> Labels:
    if isinstance(value, Dates):
        return value.labels()
    return Labels(*value) if isinstance(value, Labels) else labels(np.ravel(value))


def level_names(values: Any) -> tuple[str, ...]:
    if isinstance(values, tuple):
        raise ValueError("levels and labels are written out, as in c(1, 2)")
    return tuple(label(each) for each in np.ravel(values).tolist())
