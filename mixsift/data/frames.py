"""Users' tables as pandas frames, and their columns as numbers or labels."""

import unicodedata
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types as dtypes

from mixsift.errors import MixsiftError, unknown


class Labels(NamedTuple):
    """A categorical variable: `codes` index `levels`, and -1 is missing."""

    codes: np.ndarray
    levels: tuple[str, ...]
    ordered: bool = False
    declared: bool = False
    """Whether the user chose the order of the levels."""

    def used(self) -> "Labels":
        """The same values, without the levels that never occur."""
        occurs = np.bincount(self.codes + 1, minlength=len(self.levels) + 1)[1:] > 0
        if occurs.all():
            return self
        return self.with_levels(tuple(level for level, keep in zip(self.levels, occurs, strict=True) if keep))

    def with_levels(self, levels: tuple[str, ...]) -> "Labels":
        """The same values coded by `levels`; values not among them become missing."""
        position = {level: code for code, level in enumerate(levels)}
        recode = np.array([*(position.get(level, -1) for level in self.levels), -1])
        return self._replace(codes=recode[self.codes], levels=levels)


def as_frame(data: Any) -> pd.DataFrame:
    """A pandas frame from a pandas or polars frame, or from a mapping of names to arrays."""
    if type(data).__module__.startswith("polars"):
        import polars as pl

        # Only a polars Enum has an order of its own: a Categorical lists levels as they happen to appear.
        data = data.lazy().with_columns(pl.col(pl.Categorical).cast(pl.String)).collect().to_pandas()
    elif isinstance(data, Mapping):
        try:
            data = pd.DataFrame(dict(data))
        except ValueError as error:
            raise MixsiftError(f"The data do not form a table: {error}.") from None
    if not isinstance(data, pd.DataFrame):
        raise MixsiftError(
            f"The data must be a pandas or polars frame or a dict of arrays, not {type(data).__name__}. "
            "To use a file, pass mixsift.read(path)."
        )
    return data


def column(frame: pd.DataFrame, name: str) -> pd.Series:
    """The one column called `name`, however its accents are encoded."""
    if name not in frame.columns:
        spellings = {unicodedata.normalize("NFC", str(each)): each for each in frame.columns}
        if unicodedata.normalize("NFC", name) not in spellings:
            raise unknown("column", name, frame.columns)
        name = spellings[unicodedata.normalize("NFC", name)]
    found = frame[name]
    if isinstance(found, pd.DataFrame):
        raise MixsiftError(f"The data have {found.shape[1]} columns called {name!r}. Rename all but one.")
    return found


def values(series: pd.Series) -> np.ndarray | Labels:
    """A complete column as floats, booleans or labels."""
    if series.dtype == object:
        kind = dtypes.infer_dtype(series)
        if kind in ("boolean", "integer", "floating", "mixed-integer-float", "decimal"):
            series = series.astype(bool if kind == "boolean" else float)
    if isinstance(series.dtype, pd.CategoricalDtype):
        return labels(series)
    if dtypes.is_bool_dtype(series.dtype):
        return series.to_numpy(bool)
    if dtypes.is_any_real_numeric_dtype(series.dtype):
        return series.to_numpy(float)
    if dtypes.is_string_dtype(series.dtype) and not (
        series.dtype == object and dtypes.infer_dtype(series) in ("date", "datetime", "time", "timedelta")
    ):
        return labels(series)
    raise MixsiftError(
        f"Column {series.name!r} holds dates, times or other values that are neither numbers nor labels. "
        "Convert it to a number, such as days since the start, or to text."
    )


def labels(source: pd.Series | np.ndarray | Labels) -> Labels:
    """Any column as labels: a categorical keeps its order, numbers sort by value and text as in R."""
    if isinstance(source, Labels):
        return source
    if isinstance(source, pd.Series) and isinstance(source.dtype, pd.CategoricalDtype):
        categorical = source.array
        levels = tuple(map(label, categorical.categories.tolist()))
        declared = categorical.ordered or source.name not in source.attrs.get("alphabetical", ())
        return Labels(categorical.codes.astype(np.intp), levels, bool(categorical.ordered), bool(declared))
    whole = dtypes.is_integer_dtype(source.dtype)
    codes, distinct = pd.factorize(source, sort=whole)
    found = distinct.tolist()
    if whole:
        return Labels(codes, tuple(map(str, found)))
    names = [label(value) for value in found]
    if all(isinstance(value, int | float) for value in found):
        levels = tuple(dict.fromkeys(name for _, name in sorted(zip(found, names, strict=True))))
    else:
        levels = tuple(sorted(set(names), key=_collation_key))
    return Labels(codes, tuple(names)).with_levels(levels)


def label(value: object) -> str:
    """One value as R prints it, so that 2, 2.0 and "2" name the same level."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool | np.bool_):
        return "TRUE" if value else "FALSE"
    if isinstance(value, float | np.floating):
        return str(int(value)) if float(value).is_integer() else f"{value:.15g}"
    return str(value)


_PUNCTUATION_FIRST = {ord(mark): rank for rank, mark in enumerate(" _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$")}


def _collation_key(text: str) -> tuple[str, str, str]:
    """R's order in an English locale: letters first, then accents, then lower case before upper."""
    folded = letters = text.casefold()
    if not text.isascii():
        folded = unicodedata.normalize("NFD", folded)
        letters = "".join(each for each in folded if not unicodedata.combining(each))
    return letters if letters.isalnum() else letters.translate(_PUNCTUATION_FIRST), folded, text.swapcase()
