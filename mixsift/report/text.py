"""Sections as aligned plain text."""

import re
import shutil
from collections.abc import Sequence
from itertools import zip_longest
from typing import Self

import pandas as pd
from rich.cells import cell_len, chop_cells

from mixsift.report.cells import cell, is_numeric
from mixsift.report.document import Facts, Section, Table, flat
from mixsift.report.html import fragment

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
        return fragment(self.sections)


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
                lines += _table(part, width)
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


def _span(columns: Sequence[_Column]) -> int:
    return sum(column.width + len(_GAP) for column in columns) - len(_GAP)


def _kept_together(columns: Sequence[_Column]) -> list[list[_Column]]:
    """Each column alone, except that the two limits of an interval are a pair."""
    found: list[list[_Column]] = []
    for column in columns:
        if found and column.texts[0].endswith("upper") and found[-1][-1].texts[0].endswith("lower"):
            found[-1].append(column)
        else:
            found.append([column])
    return found


def _table(table: Table, width: int) -> list[str]:
    """In a table that is too wide, long text moves below its row, the first column wraps, and the rest continues."""
    frame = flat(table.frame)
    if not len(frame.columns):
        return []
    first, *rest = (_Column(name, values) for name, values in frame.items())
    for column in rest if table.subheadings is not None else ():
        column.left = False
    below = []
    for column in sorted(rest, key=lambda each: -each.width):
        if column.left and column.width > min(_LONG, width // 2) and _span([first, *rest]) > width:
            rest.remove(column)
            below.append(column)
    below.sort(key=lambda each: "" in each.texts)
    if first.left:
        unbroken = min(max(cell_len(word) for text in first.texts for word in text.split() or [""]), 2 * width // 3)
        widest = max((_span(each) for each in _kept_together(rest)), default=0)
        unbroken = min(unbroken, width - widest - len(_GAP))
        first.width = min(first.width, max(width - _span(rest) - len(_GAP), width // 3, unbroken))
    blocks = [[first]]
    for together in _kept_together(rest):
        for piece in [together] if _span([first, *together]) <= width else ([each] for each in together):
            if len(blocks[-1]) > 1 and _span([*blocks[-1], *piece]) > width:
                blocks.append([first])
            blocks[-1] += piece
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
