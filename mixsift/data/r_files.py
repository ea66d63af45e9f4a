"""Data frames in R's files.

Only a frame's own columns are converted, with the few attributes that give them their meaning, so whatever else a
file holds (models, functions, dplyr's groups, list columns) cannot stop it from being read.
"""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mixsift.data.labelled import Coded, ValueLabels
from mixsift.errors import MixsiftError, listing, unknown

R_FILES = (".rds", ".rda", ".rdata")
_ATOMIC = ("LGL", "INT", "REAL", "STR")


class _Node:
    """One parsed R object."""

    def __init__(self, parsed: Any, encoding: str) -> None:
        self.parsed, self.encoding = parsed.referenced_object or parsed, encoding
        self.kind = self.parsed.info.type.name

    def entries(self) -> Iterator[tuple[str, "_Node"]]:
        """The named members of a pair list."""
        node = self
        while node.kind == "LIST":
            symbol, (value, rest) = _Node(node.parsed.tag, self.encoding).parsed, node.parsed.value
            yield str(self._text(symbol.value)), _Node(value, self.encoding)
            node = _Node(rest, self.encoding)

    def attribute(self, name: str) -> "_Node | None":
        listed = self.parsed.attributes
        return None if listed is None else dict(_Node(listed, self.encoding).entries()).get(name)

    def listed(self, attribute: str) -> list[Any]:
        found = self.attribute(attribute)
        return found.vector().tolist() if found and found.kind in _ATOMIC else []

    def vector(self) -> pd.Series:
        """An atomic vector, without its attributes."""
        values = self.parsed.value
        if self.kind == "STR":
            return pd.Series([self._text(each) for each in values], dtype="string")
        if self.kind == "REAL":
            return pd.Series(np.asarray(values, float))
        nullable = pd.Series(np.ma.getdata(values), dtype="boolean" if self.kind == "LGL" else "Int32")
        return nullable.mask(np.ma.getmaskarray(values))

    def _text(self, parsed: Any) -> str | None:
        from rdata.conversion import convert_char

        found = convert_char(parsed, default_encoding=self.encoding)
        if isinstance(found, bytes):
            raise MixsiftError(f"Its text is not {self.encoding}. Give its encoding with encoding=.")
        return found


def read_r(path: Path, encoding: str | None, name: str | int | None) -> Coded:
    """The data frame in an rds file, or the one called `name` in an RData file."""
    from rdata import parser

    is_rds = path.suffix.lower() == ".rds"
    try:
        parsed = parser.parse_file(path)
    except (NotImplementedError, AssertionError, KeyError, ValueError, RecursionError) as error:
        raise MixsiftError(
            f"It is damaged, or holds an object that only R can read ({error}). "
            'In R, save the data frame on its own: saveRDS(data, "data.rds").'
        ) from error
    top = _Node(parsed.object, encoding or "utf-8")
    objects = {path.stem: top} if is_rds else dict(top.entries())
    if is_rds and top.kind == "VEC" and "data.frame" not in top.listed("class"):
        objects = dict(_members(top))
    frames = {key: each for key, each in objects.items() if "data.frame" in each.listed("class")}
    if not frames:
        raise MixsiftError("It holds no data frame.")
    if name is None and len(frames) > 1:
        raise MixsiftError(f"It holds {len(frames)} data frames: {listing(frames)}. Choose one with sheet=.")
    if name is not None and name not in frames:
        raise unknown("data frame", name, frames)
    return _frame(frames[str(name)] if name else next(iter(frames.values())))


def _members(node: _Node) -> list[tuple[str, _Node]]:
    pairs = zip(node.listed("names"), node.parsed.value, strict=False)
    return [(str(name), _Node(each, node.encoding)) for name, each in pairs]


def _frame(node: _Node) -> Coded:
    """List columns, and matrices of more than the one column that `scale` gives, are left out."""
    kept = [
        (name, each) for name, each in _members(node) if each.kind in _ATOMIC and each.listed("dim")[1:] in ([], [1])
    ]
    frame = pd.DataFrame(dict(enumerate(_column(each) for _, each in kept)))
    frame.columns = pd.Index([name for name, _ in kept])
    row_names = node.attribute("row.names")
    if row_names and row_names.kind == "STR":
        frame.index = pd.Index(row_names.vector())
    if coded := [name for name, each in kept if each.attribute("contrasts")]:
        advice = f"Write them in the formula, as in C({coded[0]}, contr.sum)."
        warnings.warn(f"The contrasts that R stored with {listing(coded)} are not used. {advice}", stacklevel=5)
    value_labels = {}
    for name, each in kept:
        if (named := each.attribute("labels")) and "haven_labelled" in each.listed("class"):
            value_labels[name] = ValueLabels(dict(zip(each.listed("labels"), named.listed("names"), strict=False)))
    return frame, value_labels


def _column(node: _Node) -> pd.Series:
    values, classes = node.vector(), node.listed("class")
    if "factor" in classes:
        levels = pd.Series(node.listed("levels"), dtype=object)
        codes, distinct = pd.factorize(levels)  # A level that is itself NA becomes missing.
        by_row = np.r_[-1, codes][values.fillna(0).to_numpy(int)]
        return pd.Series(pd.Categorical.from_codes(by_row, distinct.tolist(), "ordered" in classes))
    if "integer64" in classes:
        bits = values.to_numpy().view(np.int64)
        return pd.Series(pd.arrays.IntegerArray(bits, bits == -(2**63)))
    if "Date" in classes:
        return pd.to_datetime(values.astype(float), unit="D")
    if "POSIXct" in classes:
        return pd.to_datetime(values.astype(float), unit="s", utc=True)
    if "haven_labelled" in classes:
        values = values.mask(values.isin(node.listed("na_values")))
        if ends := node.listed("na_range"):
            values = values.mask(values.between(*ends))
    return values
