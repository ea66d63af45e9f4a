"""Rows of an Excel or OpenDocument sheet."""

import unicodedata
from pathlib import Path

from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from mixsift.data.grid import Grid
from mixsift.errors import MixsiftError, listing, unknown


def read_sheet(path: Path, sheet: str | int | None, decimal: str) -> Grid:
    """The sheet's cells as text, with `decimal` as the mark in those that are numbers."""
    with path.open("rb") as file:
        found = _choose(CalamineWorkbook.from_filelike(file), sheet, merges=path.suffix.lower() != ".ods")
    rows = [[_text(cell, decimal) for cell in row] for row in found.to_python(skip_empty_area=False)]
    for (top, left), (bottom, _) in found.merged_cell_ranges or []:
        # A cell merged down several rows holds its value for each of them.
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return Grid(enumerate(rows, 1))


def _choose(book: CalamineWorkbook, sheet: str | int | None, *, merges: bool) -> CalamineSheet:
    names = book.sheet_names
    if sheet is not None:
        by_number = {str(number): name for number, name in enumerate(names, 1)}
        name = sheet if sheet in names else by_number.get(str(sheet))
        if name is None:
            raise unknown("sheet", sheet, names)
        return book.get_sheet_by_name(str(name), load_merged_cells=merges)
    shown = [
        book.get_sheet_by_name(each.name, load_merged_cells=merges)
        for each in book.sheets_metadata
        if each.typ == SheetTypeEnum.WorkSheet and each.visible == SheetVisibleEnum.Visible
    ]
    tables = [each for each in shown if each.width > 1 and each.height > 2] or [each for each in shown if each.height]
    if len(tables) > 1:
        sizes = listing(f"{each.name!r} ({each.height:,} rows)" for each in tables)
        raise MixsiftError(f"It has {len(tables)} sheets with tables: {sizes}. Choose one with sheet=.")
    if not tables:
        raise MixsiftError("It is empty.")
    return tables[0]


def _text(cell: object, decimal: str) -> str:
    if isinstance(cell, float):
        text = repr(cell).removesuffix(".0")
        # A fourth decimal tells the number 1.234 from the text 1.234, whose point may separate thousands.
        return (text + "0" * (text[-4:-3] == "." and "e" not in text)).replace(".", decimal)
    return str(cell).upper() if isinstance(cell, bool) else unicodedata.normalize("NFC", str(cell))
