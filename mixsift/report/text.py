"""Sections as aligned plain text."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any, Self

import pandas as pd
from rich.cells import cell_len

from mixsift.report.document import Facts, Section, Table

_TWO_DECIMALS = {"loglik", "aic", "aicc", "bic", "hqic", "loo", "waic", "delta"}
_CONTROL = dict.fromkeys([*range(32), *range(127, 160)], "�")


class Summary(str):
    """Text that keeps the sections it was made from, and shows itself without quotes."""

    __slots__ = ("sections",)
    sections: Sequence[Section]

    @classmethod
    def of(cls, sections: Sequence[Section]) -> Self:
        summary = cls(render(sections))
        summary.sections = sections
        return summary

    def __repr__(self) -> str:
        return str(self)


def cell(value: Any, column: str = "") -> str:
    """One value as it is shown. Control characters in users' labels never reach the terminal."""
    if not isinstance(value, float):
        return "" if value is None else str(value).translate(_CONTROL)
    if math.isnan(value):
        return ""
    if column in _TWO_DECIMALS:
        return f"{value:.2f}"
    if column == "weight":
        return f"{value:.3f}"
    if column == "p" and value < 1e-4:
        return "<0.0001"
    return (
        f"{value:.4f}" if column == "p" else f"{value:.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:#.4g}".rstrip(".")
    )


def render(sections: Sequence[Section], width: int = 100) -> str:
    blocks = []
    for section in sections:
        title = cell(section.title)
        lines = [title, "-" * cell_len(title)]
        for part in section.parts:
            if isinstance(part, Table):
                lines += _table(part.frame)
            elif isinstance(part, Facts):
                indent = max(cell_len(name) for name, _ in part.items) + 2
                lines += [_pad(f"{name}:", indent, left=True) + cell(value) for name, value in part.items]
            else:
                lines += textwrap.wrap(cell(part), width)
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def _table(frame: pd.DataFrame) -> list[str]:
    frame = frame.reset_index() if frame.index.name else frame
    columns = []
    for name, values in frame.items():
        texts = [cell(name), *(cell(value, str(name)) for value in values.tolist())]
        widest, left = max(map(cell_len, texts)), not pd.api.types.is_numeric_dtype(values)
        columns.append([_pad(text, widest, left=left) for text in texts])
    return ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]


def _pad(text: str, width: int, *, left: bool) -> str:
    space = " " * (width - cell_len(text))
    return text + space if left else space + text
