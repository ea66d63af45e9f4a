"""A table that prints what its numbers mean."""

from html import escape
from typing import Any

import pandas as pd

from mixsift.data.atomic import FilePath
from mixsift.report.document import section_of
from mixsift.report.export import export
from mixsift.report.text import Summary, cell, wrap

_MOST_ROWS = 60


class Noted(pd.DataFrame):
    """A DataFrame that shows the sentences in `attrs["notes"]` below itself."""

    @property
    def _constructor(self) -> type["Noted"]:
        return Noted

    def export(self, path: FilePath, title: str | None = None) -> None:
        """Write the table to a .docx, .tex, .md or .html file with its notes, or unrounded to a .csv or .xlsx file."""
        export({title or self.attrs.get("title", "table"): self}, path)

    def __repr__(self) -> str:
        """Every column is shown, where pandas would leave out the middle ones."""
        if not isinstance(self.index, pd.RangeIndex) or not 0 < len(self) <= _MOST_ROWS:
            return super().__repr__()
        return str(Summary.of([section_of(self.attrs.get("title", "table"), self)]))

    def to_string(self, buf: Any = None, *arguments: Any, **options: Any) -> Any:
        table = super().to_string(buf, *arguments, **options)
        notes = [line for note in self.attrs.get("notes", ()) for line in wrap(cell(note), 100)]
        return table and "\n".join([table, *notes])

    def _repr_html_(self) -> Any:
        table = super()._repr_html_()
        return table and table + "".join(f"<p>{escape(cell(note))}</p>" for note in self.attrs.get("notes", ()))


def noted(table: pd.DataFrame, *notes: str, **attributes: Any) -> Noted:
    found = Noted(table)
    found.attrs = attributes | {"notes": [note for note in notes if note]}
    return found
