"""How a value and a table read, in every format."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd

from mixsift.report.document import Table, flat
from mixsift.report.headings import heading

_TWO_DECIMALS = {"loglik", "deviance", "aic", "aicc", "bic", "hqic", "loo", "waic", "cv", "delta"}
_CONTROL = dict.fromkeys(
    [*range(32), *range(127, 160), *range(0x2028, 0x202F), *range(0x2066, 0x206A), 0xFFFE, 0xFFFF], "�"
)
"""Control characters, line separators and the marks that reverse the direction of the text after them."""


def cell(value: Any, column: str = "") -> str:
    """One value as it is shown. Control characters in users' labels never reach the terminal."""
    if not isinstance(value, float):
        return "" if value is None or value is pd.NA else str(value).translate(_CONTROL)
    if math.isnan(value):
        return ""
    if column in _TWO_DECIMALS:
        return f"{value:.2f}"
    if column.endswith("df") and value.is_integer():
        return f"{value:.0f}"
    if column.endswith("df"):
        return f"{value:.1f}" if 10 <= value < 1e12 else f"{value:.3g}"
    if column == "weight":
        return f"{value:.3f}"
    if column == "p" and value < 1e-4:
        return "<0.0001"
    return (
        f"{value:.4f}" if column == "p" else f"{value:.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:#.4g}".rstrip(".")
    )


class Printed(NamedTuple):
    """A table as its readers see it."""

    headings: list[str]
    rows: list[tuple[str, ...]]
    numeric: list[bool]
    """Which columns are aligned to the right."""
    subheadings: Sequence[int]


def printed(table: Table) -> Printed:
    frame = flat(table.frame)
    rows = list(zip(*([cell(each, str(name)) for each in own.tolist()] for name, own in frame.items()), strict=True))
    names = list(map(cell, frame.columns))
    if table.subheadings is not None:
        return Printed(names, rows, [at > 0 for at in range(len(names))], table.subheadings)
    return Printed(list(map(heading, names)), rows, [is_numeric(own) for _, own in frame.items()], ())


def is_numeric(values: pd.Series) -> bool:
    """Whether a column is aligned to the right."""
    return pd.api.types.is_numeric_dtype(values.infer_objects())
