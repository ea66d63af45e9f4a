"""What a user declares of a table's columns: missing codes, factors, the order of levels and the reference."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mixsift.data.checks import NUMBER
from mixsift.data.frames import EXACT_INTEGERS, column, label, labels
from mixsift.errors import MixsiftError, listing, unknown


class Declarations(NamedTuple):
    """The arguments of `read` that apply to a table from any source."""

    factors: Sequence[str]
    levels: Mapping[str, Sequence[Any]]
    ordered: Mapping[str, Sequence[Any]]
    references: Mapping[str, Any]
    missing: Mapping[str | None, Sequence[Any]]
    """Missing codes by column; those under None hold in every column."""

    @classmethod
    def of(
        cls, factors: Any = (), levels: Any = None, ordered: Any = None, references: Any = None, missing: Any = ()
    ) -> "Declarations":
        def by_column(given: Mapping[Any, Any]) -> dict[Any, list[Any]]:
            return {name: _listed(each) for name, each in given.items()}

        for argument, given in (("levels", levels), ("references", references)):
            if given is not None and not isinstance(given, Mapping):
                raise MixsiftError(f"{argument} must be a dict whose keys are column names.")
        return cls(
            _listed(factors),
            by_column(levels or {}),
            by_column(ordered if isinstance(ordered, Mapping) else dict.fromkeys(_listed(ordered))),
            references or {},
            by_column(missing if isinstance(missing, Mapping) else {None: missing}),
        )

    @property
    def categorical(self) -> list[str]:
        return list(dict.fromkeys([*self.factors, *self.levels, *self.ordered, *self.references]))

    def missing_in(self, name: str) -> list[str]:
        return [label(each) for key in (None, name) for each in self.missing.get(key, ())]


def _listed(given: Any) -> list[Any]:
    if given is None:
        return []
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def mask_missing(frame: pd.DataFrame, declared: Declarations) -> None:
    """Make the declared codes missing."""
    for name in filter(None, declared.missing):
        column(frame, name)
    for position, name in enumerate(frame.columns):
        if texts := declared.missing_in(name):
            series = frame.iloc[:, position]
            is_missing = series.isin(_as_stored(texts, series))
            if series.dtype.kind in "iu" and (series.abs() >= EXACT_INTEGERS).any():
                series = series.convert_dtypes()
            frame.isetitem(position, series.mask(is_missing))


def _as_stored(texts: list[str], series: pd.Series) -> list[Any]:
    """The values that these codes have in the column. In single precision, 99.9 is 99.90000153."""
    numbers = [each for each in (pd.to_numeric(text, errors="coerce") for text in texts) if not pd.isna(each)]
    if series.dtype.kind in "iu":
        return [int(each) for each in numbers if float(each).is_integer()]
    if series.dtype.kind != "f":
        return [*texts, *numbers]
    with np.errstate(over="ignore"):
        present = series.dropna().to_numpy(float)
        return (
            [*numbers, *np.array(numbers, np.float32).tolist()] if (present.astype("f") == present).all() else numbers
        )


def make_factors(frame: pd.DataFrame, declared: Declarations) -> None:
    """Make the declared columns categorical."""
    for name in declared.categorical:
        series = column(frame, name)
        found, order = labels(series), declared.ordered.get(name) or declared.levels.get(name)
        has_order = found.declared or series.dtype.kind in "biuf"
        if not has_order and all(map(NUMBER.fullmatch, found.levels)):
            by_value = pd.to_numeric(pd.Index(found.levels).str.replace(",", "."), errors="coerce")
            found = found.with_levels(tuple(found.levels[at] for at in by_value.argsort(kind="stable")))
            has_order = not by_value.hasnans
        if order:
            found = found.with_levels(_full_order(name, order, found.used().levels))
        elif name in declared.ordered and not has_order:
            raise MixsiftError(f"{name} is text ({listing(found.levels)}), so list its levels from lowest to highest.")
        elif not has_order:
            frame.attrs.setdefault("alphabetical", []).append(series.name)
        is_ordered = found.ordered or name in declared.ordered
        if name in declared.references:
            first = label(declared.references[name])
            if first not in found.used().levels:
                raise unknown(f"level of {name} called", first, found.used().levels)
            if name in declared.ordered and first != found.levels[0]:
                raise MixsiftError(f"{name} is ordered, so its reference is its lowest level, {found.levels[0]!r}.")
            is_ordered &= first == found.levels[0]
            found = found.with_levels(tuple(dict.fromkeys([first, *found.levels])))
        frame[series.name] = pd.Categorical.from_codes(found.codes, list(found.levels), is_ordered)


def _full_order(name: str, order: Sequence[Any], present: tuple[str, ...]) -> tuple[str, ...]:
    listed = tuple(map(label, order))
    if len(set(listed)) < len(listed):
        raise MixsiftError(f"The levels given for {name} list one twice: {listing(listed, 20)}.")
    left_out = [level for level in present if level not in listed]
    if left_out:
        raise MixsiftError(
            f"The levels given for {name} ({listing(map(repr, listed))}) leave out {listing(map(repr, left_out))}. "
            "List every level, or make the others missing."
        )
    return listed
