"""`read`: from the user's file to a frame."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from mixsift.data.cells import Conventions, to_frame
from mixsift.data.declarations import Declarations, make_factors, mask_missing
from mixsift.data.delimited import read_delimited
from mixsift.data.frames import as_frame, from_arrow
from mixsift.data.grid import find_table
from mixsift.data.labelled import READSTAT, Coded, ValueLabels, apply_labels, read_readstat
from mixsift.data.r_files import R_FILES, read_r
from mixsift.data.workbooks import read_sheet
from mixsift.errors import MixsiftError

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_PARQUET, _FEATHER = (".parquet", ".pq"), (".feather", ".arrow")


def read(
    path: str | os.PathLike[str],
    *,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: int | None = None,
    sheet: str | int | None = None,
    catalog: str | os.PathLike[str] | None = None,
    missing: Iterable[Any] | Mapping[str | None, Any] = (),
    keep_na: bool | None = None,
    factors: Iterable[str] = (),
    levels: Mapping[str, Sequence[Any]] | None = None,
    ordered: Iterable[str] | Mapping[str, Sequence[Any] | None] = (),
    references: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Read a CSV, TSV, Excel, Parquet, SAS, SPSS, Stata or R file, whose extension gives its format.

    `attrs["notes"]` says which lines were skipped. docs/data.md gives the rules.

    Args:
        path: The file.
        encoding: The text's encoding; by default UTF-8, UTF-16, Windows-1252 or GB18030, whichever fits.
        delimiter: The character between values; by default a comma, semicolon, tab, bar or spaces.
        decimal: The decimal mark, `.` or `,`; by default the one that the file shows.
        header: The line of the column names, from 1; by default it is found.
        sheet: An Excel sheet's name or number from 1, or the name of a data frame in an RData file.
        catalog: A SAS format catalog; by default the one beside the file.
        missing: More values that mean missing, such as `[-99]` or `{"age": [999]}`.
        keep_na: Whether `NA` is a label, and not missing, in columns of labels.
        factors: Columns that hold labels, whatever they look like.
        levels: Each named column's levels in order; the first is the reference.
        ordered: Ordered factors: columns of numbers, or a dict of each column's levels from lowest to highest.
        references: Each named column's reference level.

    Raises:
        MixsiftError: If the file cannot be read; the message names the cause.
    """
    file, declared = Path(path).expanduser(), Declarations.of(factors, levels, ordered, references, missing)
    suffix = file.suffix.lower()
    if decimal not in (None, ".", ","):
        raise MixsiftError(f"The decimal mark must be '.' or ',', not {decimal!r}.")
    if sheet is not None and suffix not in _WORKBOOKS + R_FILES:
        raise MixsiftError(f"{file} has no sheets to choose from.")
    if not file.exists() or file.is_dir():
        raise MixsiftError(f"{file} is a folder, not a file." if file.is_dir() else f"There is no file {file}.")
    try:
        if suffix in (*READSTAT, *R_FILES, *_PARQUET, *_FEATHER):
            frame, value_labels = _read_typed(file, encoding, sheet, Path(catalog) if catalog else None)
        else:
            if suffix in _WORKBOOKS:
                grid, mark, notes = read_sheet(file, sheet, decimal or "."), ",", list[str]()
            else:
                grid, mark, notes = read_delimited(file, encoding, delimiter)
            table = find_table(grid, header, delimited=suffix not in _WORKBOOKS)
            conventions = Conventions(declared.missing_in, keep_na, decimal, mark, declared.categorical)
            frame, value_labels = to_frame(table.names, table.columns, conventions), {}
            frame.index = frame.index if table.row_names is None else table.row_names
            if notes or table.notes:
                frame.attrs["notes"] = notes + table.notes
    except MixsiftError as error:
        raise MixsiftError(f"Cannot read {file}. {error}") from None
    except Exception as error:  # Each format's library has its own errors for a damaged file.
        reason = getattr(error, "strerror", None) or f"It is damaged, or is not a {suffix or 'text'} file ({error})"
        raise MixsiftError(f"Cannot read {file}. {reason}.") from error
    mask_missing(frame, declared)
    for name in value_labels.keys() & set(frame.columns):
        apply_labels(frame, name, value_labels[name], is_factor=name in declared.categorical)
    if value_labels:
        mask_missing(frame, declared)  # A missing code may be named by its label.
    make_factors(frame, declared)
    return as_frame(frame)


def _read_typed(file: Path, encoding: str | None, sheet: str | int | None, catalog: Path | None) -> Coded:
    """A file whose columns have types of their own. Its text is trimmed, and is missing where it is blank."""
    suffix = file.suffix.lower()
    value_labels: dict[str, ValueLabels] = {}
    if suffix in _PARQUET + _FEATHER:
        from pyarrow import feather, parquet

        frame = from_arrow((parquet if suffix in _PARQUET else feather).read_table(file))
        if all(frame.index.names) and not frame.columns.isin(frame.index.names).any():
            frame = frame.reset_index()
    else:
        frame, value_labels = (
            read_r(file, encoding, sheet) if suffix in R_FILES else read_readstat(file, encoding, catalog)
        )
    for position, (_, series) in enumerate(frame.items()):
        if pd.api.types.infer_dtype(series) == "string":
            trimmed = series.str.strip()
            frame.isetitem(position, trimmed.mask(trimmed.isin([""])))
    return frame, value_labels
