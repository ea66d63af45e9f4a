"""Sections as aligned plain text."""

import math
import re
import shutil
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, Self

import pandas as pd
from rich.cells import cell_len, chop_cells

from mixsift.report.document import Facts, Section, Table, flat

_TWO_DECIMALS = {"loglik", "deviance", "aic", "aicc", "bic", "hqic", "loo", "waic", "delta"}
_CONTROL = dict.fromkeys([*range(32), *range(127, 160), *range(0x2028, 0x202F), *range(0x2066, 0x206A)], "�")
"""Control characters, line separators and the marks that reverse the direction of the text after them."""
_GAP, _INDENT = "  ", "    "
_LONG = 24
"""A column of text that is wider than this may leave its row for a line of its own."""
_WORD = re.compile(r"\s*(?:[+~] )?(?:\([^()|]{1,20}\|[^()]{1,20}\)\S*|\S+)")
"""What a line does not break within: a word or a short random term, with the sign before it."""


class Summary(str):
    """Text that keeps the sections it was made from, and shows itself without quotes."""

    __slots__ = ("sections",)
    sections: Sequence[Section]

    @classmethod
    def of(cls, sections: Sequence[Section]) -> Self:
        summary = cls(render(sections, shutil.get_terminal_size((100, 24)).columns))
        summary.sections = sections
        return summary

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        from mixsift.report.html import fragment

        return fragment(self.sections)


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
    if column == "weight":
        return f"{value:.3f}"
    if column == "p" and value < 1e-4:
        return "<0.0001"
    return (
        f"{value:.4f}" if column == "p" else f"{value:.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:#.4g}".rstrip(".")
    )


def render(sections: Sequence[Section], width: int = 100) -> str:
    """The sections in lines of at most `width` terminal cells. Nothing is cut off, and no number is broken."""
    blocks = []
    for section in sections:
        lines = wrap(cell(section.title), width)
        lines += ["-" * max(map(cell_len, lines))]
        for at, part in enumerate(section.parts):
            if at and Table in (type(part), type(section.parts[at - 1])):
                lines.append("")
            if isinstance(part, Table):
                lines += _table(flat(part.frame), width)
            elif isinstance(part, Facts):
                lines += _facts(part, width)
            else:
                lines += wrap(cell(part), width)
        blocks.append("\n".join(line.rstrip() for line in lines))
    return "\n\n".join(blocks)


def wrap(text: str, width: int) -> list[str]:
    """Lines of at most `width` cells, where a Chinese character takes two. A formula breaks before a plus."""
    width, lines = max(width, 2), [""]
    if cell_len(text) <= width:
        return [text]
    for word in _WORD.findall(text):
        if cell_len(lines[-1] + word) <= width:
            lines[-1] += word
        elif cell_len(word.strip()) <= width:
            lines.append(word.strip())
        else:
            lines[-1:] = [line.strip() for line in chop_cells(lines[-1] + word, width)]
    return [line for line in lines if line] or [""]


def _hanging(lead: str, text: str, width: int) -> list[str]:
    first, *rest = wrap(text, width - cell_len(lead))
    return [lead + first, *(" " * cell_len(lead) + line for line in rest)]


def _facts(facts: Facts, width: int) -> list[str]:
    items = [(f"{cell(name)}: ", cell(value)) for name, value in facts.items]
    indent = max((cell_len(name) for name, _ in items), default=0)
    if indent > width // 2:
        return [line for name, value in items for line in wrap(name + value, width)]
    return [line for name, value in items for line in _hanging(_pad(name, indent, left=True), value, width)]


class _Column:
    """A heading and the cells below it."""

    def __init__(self, name: object, values: pd.Series) -> None:
        self.texts = [cell(name), *(cell(value, str(name)) for value in values.tolist())]
        self.width, self.left = max(map(cell_len, self.texts)), not is_numeric(values)

    def lines(self, row: int) -> list[str]:
        return wrap(self.texts[row], self.width)


def is_numeric(values: pd.Series) -> bool:
    """Whether a column is aligned to the right."""
    return pd.api.types.is_numeric_dtype(values.infer_objects())


def _span(columns: Sequence[_Column]) -> int:
    return sum(column.width + len(_GAP) for column in columns) - len(_GAP)


def _table(frame: pd.DataFrame, width: int) -> list[str]:
    """In a table that is too wide, long text moves below its row, the first column wraps, and the rest continues."""
    if not len(frame.columns):
        return []
    first, *rest = (_Column(name, values) for name, values in frame.items())
    below = []
    for column in sorted(rest, key=lambda each: -each.width):
        if column.left and column.width > min(_LONG, width // 2) and _span([first, *rest]) > width:
            rest.remove(column)
            below.append(column)
    below.sort(key=lambda each: "" in each.texts)
    if first.left:
        first.width = min(first.width, max(width - _span(rest) - len(_GAP), width // 3))
    blocks = [[first]]
    for column in rest:
        if len(blocks[-1]) > 1 and _span([*blocks[-1], column]) > width:
            blocks.append([first])
        blocks[-1].append(column)
    lines = []
    for block in blocks:
        lines.append("")
        for row in range(len(first.texts)):
            for texts in zip_longest(*(column.lines(row) for column in block), fillvalue=""):
                cells = (_pad(text, each.width, left=each.left) for text, each in zip(texts, block, strict=True))
                lines.append(_GAP.join(cells))
            for column in below if block is blocks[0] else []:
                if column.texts[row] and (row or column is below[0]):
                    name = f"{column.texts[0]}: " * (row > 0 and column is not below[0])
                    lines += _hanging(_INDENT, name + column.texts[row], width)
    return lines[1:]


def _pad(text: str, width: int, *, left: bool) -> str:
    space = " " * (width - cell_len(text))
    return text + space if left else space + text
