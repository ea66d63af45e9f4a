"""Users' tables as pandas frames, and their columns as numbers or labels."""

import unicodedata
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types as dtypes

from mixsift.errors import MixsiftError, unknown

EXACT_INTEGERS = 2**53
"""From here on, floats cannot tell neighbouring whole numbers apart."""


class Contrasts(NamedTuple):
    """The columns that code a factor beside an intercept: what each adds to the factor's name, and its values."""

    names: tuple[str, ...]
    matrix: np.ndarray
    """(levels, levels - 1)"""


class Labels(NamedTuple):
    """A categorical variable: `codes` index `levels`, and -1 is missing."""

    codes: np.ndarray
    levels: tuple[str, ...]
    ordered: bool = False
    declared: bool = False
    """Whether the user chose the order of the levels."""
    is_factor: bool = False
    """Whether R would call it a factor, whose numbers are its codes, and not text."""
    values: Mapping[str, float] | None = None
    """The number behind each level, where a file's value labels gave one."""
    contrasts: Contrasts | None = None
    """Without these, each level but the first has a column."""

    def by_level(self, column: int) -> np.ndarray:
        """Each level's value in a column. Columns count the levels' indicators, and then the contrasts."""
        size = len(self.levels)
        return (
            self.contrasts.matrix[:, column - size] if self.contrasts and column >= size else np.arange(size) == column
        )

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
        contrasts = self.contrasts if levels == self.levels else None
        return self._replace(codes=recode[self.codes], levels=levels, contrasts=contrasts)


def as_frame(data: Any) -> pd.DataFrame:
    """A pandas frame from a pandas or polars frame, or from a mapping of names to arrays."""
    if type(data).__module__.startswith("polars"):
        import polars as pl

        # Only a polars Enum has an order of its own: a Categorical lists levels as they happen to appear.
        data = from_arrow(data.lazy().with_columns(pl.col(pl.Categorical).cast(pl.String)).collect().to_arrow())
    elif isinstance(data, Mapping):
        try:
            data = pd.DataFrame({name: _whole_numbers_kept(each) for name, each in data.items()})
        except ValueError as error:
            raise MixsiftError(f"The data do not form a table: {error}.") from None
    if not isinstance(data, pd.DataFrame):
        raise MixsiftError(
            f"The data must be a pandas or polars frame or a dict of arrays, not {type(data).__name__}. "
            "To use a file, pass mixsift.read(path)."
        )
    return data.copy(deep=False)  # pandas 2 caches a frame's columns, which then keep the attrs they first had.


def _whole_numbers_kept(given: Any) -> Any:
    """pandas makes floats of a list of integers with a gap, which merges long ids."""
    is_list = isinstance(given, list | tuple)
    return pd.array(given) if is_list and dtypes.infer_dtype(given) in ("integer", "integer-na") else given


def from_arrow(table: Any) -> pd.DataFrame:
    """An Arrow table as a frame. Integers with a gap become floats only if that keeps every digit."""
    import pyarrow as pa
    import pyarrow.compute as pc

    fields = [field.with_type(_plain_type(field.type)) for field in table.schema]
    table = table.cast(pa.schema(fields, table.schema.metadata))
    exact = {}
    for kind, nullable in ((pa.int64(), pd.Int64Dtype()), (pa.uint64(), pd.UInt64Dtype())):
        gapped = (each for each in table.columns if each.type == kind and each.null_count)
        if any(abs(end or 0) >= EXACT_INTEGERS for each in gapped for end in pc.min_max(each).as_py().values()):
            exact[kind] = nullable
    return table.to_pandas(types_mapper=exact.get)


def _plain_type(kind: Any) -> Any:
    import pyarrow as pa

    if pa.types.is_dictionary(kind):
        return pa.dictionary(pa.int32(), _plain_type(kind.value_type), kind.ordered)
    return pa.large_string() if str(kind) == "string_view" else kind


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
    if isinstance(found.dtype, pd.ArrowDtype):
        import pyarrow as pa

        plain = from_arrow(pa.table({"values": found.array.__arrow_array__()}))["values"]
        return plain.set_axis(found.index).__finalize__(found).rename(found.name)
    return found


def own_rows(series: pd.Series, positions: np.ndarray) -> pd.Series:
    """The column on some of its rows, sharing no memory with the caller's table."""
    return (series if len(positions) == len(series) else series.iloc[positions]).copy()


def frame_of(source: Mapping[str, pd.Series], index: pd.Index) -> pd.DataFrame:
    """Columns as a frame that remembers the numbers behind their value labels."""
    frame = pd.DataFrame({name: series.array for name, series in source.items()}, index=index)
    coded = {name: series.attrs.get("codes", {}).get(series.name) for name, series in source.items()}
    if any(coded.values()):
        frame.attrs["codes"] = {name: codes for name, codes in coded.items() if codes}
    return frame


def anonymised(frame: pd.DataFrame, spared: str) -> pd.DataFrame:
    """The frame with no label that is absent from its rows and from the text `spared`. Levels keep their places."""
    frame = frame.copy(deep=False)
    for name, series in list(frame.items()):
        if isinstance(series.dtype, pd.CategoricalDtype):
            shown = set(labels(series).used().levels)
            kept = {level for level in labels(series).levels if level in shown or f'"{level}"' in spared}
            frame[name] = series.cat.rename_categories(
                [each if label(each) in kept else f"(absent {at + 1})" for at, each in enumerate(series.cat.categories)]
            )
            if codes := frame.attrs.get("codes", {}).get(name):
                frame.attrs["codes"][name] = {level: code for level, code in codes.items() if level in kept}
    return frame


def is_dates(series: pd.Series) -> bool:
    return series.dtype.kind == "M" or (series.dtype == object and dtypes.infer_dtype(series) in ("date", "datetime"))


def mean_of(series: pd.Series, weights: np.ndarray) -> Any:
    """The mean of a column of numbers or dates, over the rows that have a value."""
    if is_dates(series):
        stamps = pd.DatetimeIndex(series)
        return stamps.min() + pd.Timedelta(
            seconds=mean_of((stamps - stamps.min()).total_seconds().to_series(), weights)
        )
    present = series.notna().to_numpy()
    return float(np.average(series[present].to_numpy(float), weights=weights[present]))


def values(series: pd.Series) -> np.ndarray | Labels:
    """A column as floats, booleans or labels, with NaN or the code -1 in its gaps.

    Whole numbers that floats would merge stay Python's integers.
    """
    if isinstance(series.dtype, pd.CategoricalDtype):
        return labels(series)
    kind = dtypes.infer_dtype(series) if series.dtype == object else ""
    if kind == "boolean" or dtypes.is_bool_dtype(series.dtype):
        return truths(series.to_numpy(float, na_value=np.nan)) if series.hasnans else series.to_numpy(bool)
    if kind in _NUMERIC_KINDS or dtypes.is_any_real_numeric_dtype(series.dtype):
        found = series.to_numpy(float, na_value=np.nan)
        is_whole = kind in ("integer", "decimal") or dtypes.is_integer_dtype(series.dtype)
        return series.to_numpy(object, na_value=np.nan) if is_whole and (abs(found) >= EXACT_INTEGERS).any() else found
    if dtypes.is_string_dtype(series.dtype) and kind not in ("date", "datetime", "time", "timedelta"):
        return labels(series)
    remedy = "Write as.numeric() or factor() around its name, or convert it" if is_dates(series) else "Convert it"
    raise MixsiftError(
        f"Column {series.name!r} holds dates, times or other values that are neither numbers nor labels. "
        f"{remedy} to a number, such as days since the start, or to text."
    )


_NUMERIC_KINDS = ("integer", "floating", "mixed-integer-float", "decimal")


class Truths(Labels):
    """True and false with gaps, which a boolean array cannot hold."""

    __slots__ = ()


def truths(numbers: np.ndarray) -> np.ndarray | Truths:
    """True where a number is not zero, and missing where it is NaN."""
    gaps = np.isnan(numbers)
    return Truths(np.where(gaps, -1, numbers != 0), ("FALSE", "TRUE")) if gaps.any() else numbers != 0


def labels(source: pd.Series | np.ndarray | Labels) -> Labels:
    """Any column as labels: a categorical keeps its order, numbers sort by value and text as in R."""
    if isinstance(source, Labels):
        return source
    if isinstance(source, pd.Series) and isinstance(source.dtype, pd.CategoricalDtype):
        categorical = source.array
        levels = tuple(map(label, categorical.categories.tolist()))
        declared = categorical.ordered or source.name not in source.attrs.get("alphabetical", ())
        coded = source.attrs.get("codes", {}).get(source.name)
        return Labels(categorical.codes.astype(np.intp), levels, bool(categorical.ordered), bool(declared), True, coded)
    whole = dtypes.is_integer_dtype(source.dtype)
    codes, distinct = pd.factorize(source, sort=whole)
    found = distinct.tolist()
    if whole:
        return Labels(codes, tuple(map(str, found)))
    names = [label(value) for value in found]
    if all(isinstance(value, int | float | Decimal) for value in found):
        if isinstance(source, pd.Series) and source.dtype.kind == "f":
            _require_exact(source, found)
        levels = tuple(dict.fromkeys(name for _, name in sorted(zip(found, names, strict=True))))
    else:
        levels = tuple(sorted(set(names), key=_collation_key))
    return Labels(codes, tuple(names)).with_levels(levels)


def _require_exact(series: pd.Series, distinct: list[float]) -> None:
    limit = 2**24 if series.dtype.itemsize == 4 else EXACT_INTEGERS
    if limit < max(map(abs, distinct), default=0) < np.inf:
        raise MixsiftError(
            f"Column {series.name!r} holds codes above {limit:,} as floating-point numbers, which have lost their "
            "last digits, so different codes may have merged. Load it as text or as integers."
        )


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
