"""Gives plots, a report, exports, notebook HTML and saving to a result that can describe itself."""

from __future__ import annotations

import functools
import inspect
import platform
from collections.abc import Callable, Sequence
from importlib import import_module, metadata
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import pandas as pd

from mixsift.data.atomic import FilePath, replacing
from mixsift.errors import MixsiftError, unknown
from mixsift.report import export, html
from mixsift.report.document import Facts, Section, Table
from mixsift.report.text import Summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Plot(NamedTuple):
    """`draw(figure, **options)` sizes an empty figure and draws on it, or raises `MixsiftError` if it cannot."""

    caption: str
    draw: Callable[..., None]


class Account(NamedTuple):
    """What a report says besides the summary."""

    title: str
    subtitle: str
    methods: str
    """A paragraph for a paper's methods section."""
    call: str
    """Python source that computes the result from `data`."""
    data: Sequence[Section] = ()
    """A description of the rows, which goes before the summary."""


class Result:
    """A subclass gives `sections`, `_account` and `to_state`, and may give `_plots` and `tables`."""

    saved_kind: ClassVar[str]
    """`api/loading.py` lists each with what restores it."""
    computed_with: dict[str, str] | None = None
    """The versions in the file that this result was loaded from."""

    def _packages(self) -> list[str]:
        """The packages whose versions can change the numbers."""
        return ["numpy", "scipy", "pandas", "numba", "formulaic"]

    def versions(self) -> dict[str, str]:
        """The versions of mixsift, Python and the libraries that computed this result."""
        own = {"mixsift": import_module("mixsift").__version__, "Python": platform.python_version()}
        return self.computed_with or own | {name: metadata.version(name) for name in self._packages()}

    def to_state(self) -> dict[str, Any]:
        """The result as dicts, lists, numbers, text, numeric arrays, Series and frames."""
        raise NotImplementedError

    def save(self, path: FilePath) -> None:
        """Write the result, with the rows that it was fitted to, to a file that `mixsift.load` reads."""
        from mixsift.storage import archive

        archive.write(path, self.saved_kind, self.to_state(), self.versions())

    def sections(self) -> list[Section]:
        raise NotImplementedError

    def summary(self) -> Summary:
        """The result as text."""
        return Summary.of(self.sections())

    def _account(self) -> Account:
        raise NotImplementedError

    def _plots(self) -> dict[str, Plot]:
        """The plots that apply to this result, by kind. The first is the default."""
        return {}

    def _report_sections(self) -> list[Section]:
        return self.sections()

    def tables(self) -> dict[str, pd.DataFrame]:
        """The tables that `export` writes, by name. The first is the main one."""
        return tables_in(self.sections())

    def plot(self, kind: str | None = None, **options: object) -> Figure:
        """A matplotlib figure. docs/reports.md lists each result's kinds of plot, and their options."""
        from mixsift.report.figures import on_screen

        plots = self._plots()
        if not plots:
            raise MixsiftError("This result has nothing to plot.")
        if kind is not None and kind not in plots:
            raise unknown("plot of this result called", kind, plots)
        draw = plots[kind or next(iter(plots))].draw
        known = list(inspect.signature(draw).parameters)[1:]
        for name in options:
            if name not in known:
                raise unknown("option of this plot called", name, known or ["(none)"])
        return on_screen(functools.partial(draw, **options))

    def report(self, path: FilePath, *, title: str | None = None, command: str | None = None) -> None:
        """Write one self-contained HTML page. `command` is a shell command to show before the Python call."""
        from mixsift.report.figures import as_svg

        account, pictures, missing = self._account(), [], []
        for caption, draw in self._plots().values():
            try:
                pictures.append(html.Picture(caption, as_svg(draw)))
            except MixsiftError as error:
                missing.append(f"{caption} {error}")
        closing = [
            *[Section("Plots that could not be drawn", missing)] * bool(missing),
            Section("Methods", [account.methods]),
            Section("Versions and call", [Facts(list(self.versions().items()))]),
        ]
        shell = "".join(f"# {line}\n" for line in ["In a shell:", *command.splitlines()]) + "\n" if command else ""
        code = f"{shell}import mixsift as ms\n\n{account.call}"
        sections = [*account.data, *self._report_sections()]
        page = html.page(title or account.title, account.subtitle, sections, pictures, closing, code)
        with replacing(path) as file:
            file.write(page.encode(errors="replace"))

    def export(self, path: FilePath, table: str | None = None) -> None:
        """Write all `tables` to an .xlsx workbook, or the main one to a .csv file. `table` names one to write alone."""
        tables = self.tables()
        if table is not None and table not in tables:
            raise unknown("table", table, tables)
        export.export(tables if table is None else {table: tables[table]}, path)

    def _repr_html_(self) -> str:
        return html.fragment(self.sections())


def tables_in(sections: Sequence[Section]) -> dict[str, pd.DataFrame]:
    """The tables of `sections`, named after their headings in lower case."""
    found: dict[str, pd.DataFrame] = {}
    for section in sections:
        for frame in (part.frame for part in section.parts if isinstance(part, Table)):
            stem = name = section.title.lower()
            number = 1
            while name in found:
                number += 1
                name = f"{stem} {number}"
            found[name] = frame
    return found
