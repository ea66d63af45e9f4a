"""Gives plots, a report, exports, notebook HTML and saving to a result that can describe itself."""

from __future__ import annotations

import functools
import inspect
import platform
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module, metadata
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import pandas as pd

from mixsift.data.atomic import FilePath, replacing
from mixsift.errors import MixsiftError, unknown
from mixsift.report import export, html
from mixsift.report.document import Facts, Section, Table, section_of
from mixsift.report.text import Summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PAGES, PICTURES = (".html", ".htm"), (".png", ".pdf", ".svg")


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
    """A description of the rows, which goes before the methods."""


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

    def _answer(self, sections: Sequence[Section]) -> list[Section]:
        """What a report opens with, above its first plot. Any of the report's `sections` among them moves up."""
        return []

    def tables(self) -> dict[str, pd.DataFrame]:
        """The tables that `export` writes, by name. The first is the main one."""
        return tables_in(self.sections())

    def plot(self, kind: str | None = None, **options: object) -> Figure:
        """A matplotlib figure. docs/reports.md lists each result's kinds of plot, and their options."""
        from mixsift.report.figures import on_screen

        return on_screen(self._drawing(kind, options))

    def _drawing(self, kind: str | None, options: Mapping[str, object]) -> Callable[[Figure], None]:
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
        return functools.partial(draw, **options)

    def save_plot(self, path: FilePath, kind: str | None = None, **options: object) -> None:
        """Write `plot(kind, **options)` to a .png, .pdf or .svg file, with no window and no open figure."""
        from mixsift.report.figures import as_file

        content = as_file(self._drawing(kind, options), export.extension(path, PICTURES)[1:])
        with replacing(path) as file:
            file.write(content)

    def report(
        self,
        path: FilePath,
        *,
        title: str | None = None,
        command: str | None = None,
        df: str = "auto",
        include: Mapping[str, Any] | None = None,
    ) -> None:
        """Write one self-contained HTML page.

        Args:
            command: A shell command to show before the Python call.
            df: The rule for the degrees of freedom of its tests, as in `tidy`.
            include: More tables by title, such as contrasts or an `ms.table`. They follow the opening.
        """
        export.extension(path, PAGES)
        page = self.tested_by(df)._page(title, command, _included(include or {}))
        with replacing(path) as file:
            file.write(page.encode(errors="replace"))

    def tested_by(self, df: str) -> Self:
        """This result, with `df` as the rule that all its tests take by default. A saved file does not keep it."""
        if df != "auto":
            raise MixsiftError("df= applies to a fit, a ranking or a ladder.")
        return self

    def _page(self, title: str | None, command: str | None, included: Sequence[Section]) -> str:
        from mixsift.report.figures import as_svg

        account, pictures, missing = self._account(), [], []
        for caption, draw in self._plots().values():
            try:
                pictures.append(html.Picture(caption, as_svg(draw)))
            except MixsiftError as error:
                missing.append(f"{caption} {error}")
        sections = self._report_sections()
        answer = self._answer(sections)
        leading = 1 if answer else 0
        closing = [
            *[Section("Plots that could not be drawn", missing)] * bool(missing),
            *account.data,
            Section("Methods", [account.methods]),
            Section("Versions and call", [Facts(list(self.versions().items()))]),
        ]
        contents = [
            *html.chapters(answer),
            *html.gallery("", pictures[:leading]),
            *html.chapters([*included, *(each for each in sections if not any(each is own for own in answer))]),
            *html.gallery("Plots", pictures[leading:]),
            *html.chapters(closing),
        ]
        shell = "".join(f"# {line}\n" for line in ["In a shell:", *command.splitlines()]) + "\n" if command else ""
        return html.page(
            title or account.title, account.subtitle, contents, f"{shell}import mixsift as ms\n\n{account.call}"
        )

    def export(self, path: FilePath, table: str | None = None) -> None:
        """Write all `tables` to an .xlsx, .docx, .tex, .md or .html file, or the main one to a .csv file.

        `table` names one to write alone.
        """
        export.extension(path)
        tables = self.tables()
        if table is not None and table not in tables:
            raise unknown("table", table, tables)
        export.export(tables if table is None else {table: tables[table]}, path)

    def _repr_html_(self) -> str:
        return html.fragment(self.sections())


def _included(tables: Mapping[str, Any]) -> list[Section]:
    if not isinstance(tables, Mapping):
        raise MixsiftError('include= maps titles to tables, as in include={"Contrasts": fit.contrast("arm")}.')
    found = []
    for title, table in tables.items():
        if isinstance(table, pd.DataFrame):
            found.append(section_of(str(title), table))
        elif isinstance(table, Section):
            found.append(table._replace(title=str(title)))
        elif hasattr(table, "sections"):
            first, *rest = table.sections()
            found += [first._replace(title=str(title)), *rest]
        else:
            raise MixsiftError(f"include= takes tables and results, and {title!r} is a {type(table).__name__}.")
    return found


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
