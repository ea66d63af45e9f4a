"""Tables as files, by extension. In CSV and Excel files no text is ever a formula."""

import io
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mixsift.data.atomic import FilePath, replacing
from mixsift.errors import MixsiftError
from mixsift.report.document import Section, flat, section_of
from mixsift.report.manuscript import WRITERS

EXTENSIONS = (*WRITERS, ".csv", ".xlsx")
_FORMULA = re.compile(r"[\t\r\n]|\s*(?![+-]?\d+\.?\d*\Z)[=+\-@＝＋－＠]")
"""The start of text that a spreadsheet would evaluate. A plain number is harmless."""
_SHEET_ROWS, _SHEET_COLUMNS, _SHEET_NAME = 1_048_576, 16_384, 31
_WIDEST_COLUMN = 80


def extension(path: FilePath, known: Sequence[str] = EXTENSIONS) -> str:
    """The extension of a file to be written, which must be among `known`."""
    suffix = Path(path).suffix.lower()
    if suffix not in known:
        choices = " or ".join(filter(None, [", ".join(known[:-1]), known[-1]]))
        raise MixsiftError(f"Cannot write {path}: the name must end in {choices}.")
    return suffix


def export(tables: Mapping[str, pd.DataFrame], path: FilePath, sections: Sequence[Section] = ()) -> None:
    """Write every table, or to a .csv file the first. A named index is written too.

    A manuscript's formats show `sections` if there are any, and otherwise each table, rounded and with its notes.
    """
    suffix = extension(path)
    if suffix == ".csv":
        # Excel reads a CSV file as UTF-8 only if it starts with a byte-order mark.
        content = to_csv(next(iter(tables.values()))).encode("utf-8-sig")
    elif suffix == ".xlsx":
        content = _workbook(tables)
    else:
        content = WRITERS[suffix](sections or [section_of(name, frame) for name, frame in tables.items()])
    with replacing(path) as file:
        file.write(content)


def to_csv(frame: pd.DataFrame) -> str:
    """The table in full precision. Text that a spreadsheet would evaluate gets an apostrophe in front."""
    # With both characters in the line ending, a cell that holds either one is quoted.
    return str(flat(frame).map(_inert).rename(columns=_inert).to_csv(index=False, lineterminator="\r\n"))


def _inert(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def _workbook(tables: Mapping[str, pd.DataFrame]) -> bytes:
    from xlsxwriter import Workbook

    buffer = io.BytesIO()
    with Workbook(buffer, {"in_memory": True}) as book:
        bold = book.add_format({"bold": True})
        for name, frame in zip(_sheet_names(tables), map(flat, tables.values()), strict=True):
            if len(frame) >= _SHEET_ROWS or frame.shape[1] > _SHEET_COLUMNS:
                raise MixsiftError(f"The table {name} is too large for an Excel sheet. Export it to a .csv file.")
            sheet = book.add_worksheet(name)
            sheet.freeze_panes(1, 0)
            for column, (heading, values) in enumerate(frame.items()):
                sheet.write_string(0, column, str(heading), bold)
                cells = values.tolist()
                for row in np.flatnonzero(values.notna()).tolist():
                    _write(sheet, row + 1, column, cells[row])
                longest = max(len(text) for text in [str(heading), *cells] if isinstance(text, str))
                sheet.set_column(column, column, min(max(longest + 2, 12), _WIDEST_COLUMN))
    return buffer.getvalue()


def _write(sheet: Any, row: int, column: int, value: Any) -> None:
    if isinstance(value, bool):
        sheet.write_boolean(row, column, value)
    elif isinstance(value, int | float) and math.isfinite(value):
        sheet.write_number(row, column, value)
    elif str(value).startswith("<r>") and str(value).endswith("</r>"):
        sheet.write_rich_string(row, column, "<", "r", str(value)[2:])  # xlsxwriter would take it for its own XML.
    else:
        sheet.write_string(row, column, str(value))


def _sheet_names(titles: Iterable[str]) -> list[str]:
    names: dict[str, str] = {}
    for title in titles:
        stem = name = re.sub(r"[\[\]:*?/\\'\x00-\x1f]", " ", title)[:_SHEET_NAME].strip() or "table"
        number = 1
        while name.lower() in names:
            number += 1
            name = f"{stem[: _SHEET_NAME - 6]} {number}"
        names[name.lower()] = name
    return list(names.values())
