"""Finds the table among a file's rows of text: below titles, above notes and totals, and without empty rows."""

import itertools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mixsift.data.cells import MISSING
from mixsift.data.checks import NO_ANSWER, NUMBER
from mixsift.errors import MixsiftError

HEAD_ROWS = 200
"""How many rows decide where the header is."""
_CHUNK_ROWS = 256
"""Few enough rows that they are freed before the garbage collector walks them."""
_PADDING = "\0 \t\r\n\x1a\xa0\u2007\u2009\u200b\u202f\u3000\ufeff"
_SUMMARY = re.compile(r"(?i)((grand )?totals?|sum|mean|average|median|sd|gesamt|summe|合计|总计|平均值?):?")


class Grid:
    """Rows of trimmed text, with the line on which each starts. Empty rows are left out."""

    def __init__(self, numbered_rows: Iterable[tuple[int, Sequence[str]]]) -> None:
        rest, chunks, lines = iter(numbered_rows), [], list[int]()
        while chunk := list(itertools.islice(rest, _CHUNK_ROWS)):
            lines += [line for line, _ in chunk]
            chunks.append(pa.array([row for _, row in chunk], pa.list_(pa.large_string())))
        rows = pa.chunked_array(chunks, pa.list_(pa.large_string()))
        self._cells = pc.utf8_trim(pc.list_flatten(rows), _PADDING).combine_chunks()
        lengths = pc.list_value_length(rows).to_numpy().astype(np.intp)
        starts = np.cumsum(lengths) - lengths
        filled = np.flatnonzero(pc.not_equal(self._cells, "").to_numpy(zero_copy_only=False))
        before, through = np.searchsorted(filled, starts), np.searchsorted(filled, starts + lengths)
        kept = through > before
        self._starts, self.lines, self.lengths = starts[kept], np.array(lines, int)[kept], lengths[kept]
        self.n_filled = (through - before)[kept]
        self.extents = filled[through[kept] - 1] - self._starts + 1
        """Each row's length without its trailing empty cells."""

    def __len__(self) -> int:
        return len(self.lines)

    def row(self, index: int) -> list[str]:
        return self._cells.slice(self._starts[index], self.extents[index]).to_pylist()

    def column(self, position: int, rows: np.ndarray) -> pa.Array:
        return self._cells.take(pa.array(self._starts[rows] + position, mask=self.lengths[rows] <= position)).fill_null(
            ""
        )


class TextTable(NamedTuple):
    names: list[str]
    columns: list[pa.Array]
    row_names: pd.Index | None
    notes: list[str]
    """What was left out, apart from empty rows."""


def find_table(grid: Grid, header: int | None, *, delimited: bool) -> TextTable:
    """The table in `grid`, whose names are on line `header` if that is given."""
    if not len(grid):
        raise MixsiftError("It is empty.")
    first = _opening_comments(grid)
    head = _head(grid, first)
    numeric = _numeric_positions(head)
    top = first + _find_header(head, numeric, grid.lines[first]) if header is None else _row_on_line(grid, header)
    names = grid.row(top)
    rows = _data_rows(grid, top, numeric)
    if not len(rows):
        raise MixsiftError(f"It has no rows of data below the names on line {grid.lines[top]}.")
    if delimited:
        width = int(grid.lengths[top])
        if (grid.lengths[rows] == width + 1).all() and (grid.extents[rows] > width).mean() > 0.5:
            names, width = _with_row_names(grid, rows, names), width + 1
        _check_lengths(grid, rows, len(names), width)
    names += [""] * (grid.extents[rows].max() - len(names))
    found = [(position, name, grid.column(position, rows)) for position, name in enumerate(names)]
    found = [each for each in found if each[1] or pc.any(pc.not_equal(each[2], "")).as_py()]
    row_names = None
    if not found[0][1] and len(found) > 1 and len(found[0][2].unique()) == len(rows):
        first = found.pop(0)[2]
        row_names = None if pc.all(pc.utf8_is_digit(first)).as_py() else pd.Index(first.to_pandas())
    skipped = grid.lines[np.setdiff1d(np.arange(len(grid)), np.append(rows, top), assume_unique=True)]
    shown = ", ".join(map(str, skipped[:8])) + ", ..." * (len(skipped) > 8)
    notes = [f"Skipped as titles, notes or totals: line{'s' * (len(skipped) > 1)} {shown}."] * (len(skipped) > 0)
    final = [" ".join(name.splitlines()) or f"V{position + 1}" for position, name, _ in found]
    return TextTable(final, [cells for _, _, cells in found], row_names, notes)


def _head(grid: Grid, first: int) -> list[list[str]]:
    return [grid.row(index) for index in range(first, min(len(grid), first + HEAD_ROWS))]


def _opening_comments(grid: Grid) -> int:
    """How many rows at the top are `#` comments. The last such row holds the names if no row below it can."""
    count = next((index for index in range(len(grid)) if not is_comment(grid.row(index)[0])), 0)
    if not count:
        return 0
    head = [row for row in _head(grid, count) if not row[0].startswith("# ")]
    if numeric := _numeric_positions(head):
        names_follow = bool(_words_over_numbers(head[0], numeric)) or len(head[0]) < len(head[len(head) // 2])
    else:
        names_follow = len(grid.row(count - 1)) != len(head[0]) or grid.row(count - 1)[0].startswith("# ")
    return count if names_follow else count - 1


def is_comment(text: str) -> bool:
    """A `#` alone is the usual name of a column of row numbers."""
    return text.startswith("#") and text != "#"


def _is_word(cell: str) -> bool:
    return cell not in MISSING and not NUMBER.fullmatch(cell)


def _numeric_positions(head: list[list[str]]) -> list[int]:
    head = [row for row in head if not row[0].startswith("# ")]
    columns = itertools.zip_longest(*head[len(head) // 3 : len(head) - len(head) // 4], fillvalue="")
    return [
        position
        for position, cells in enumerate(columns)
        if sum(bool(NUMBER.fullmatch(cell)) for cell in cells) >= max(2 * sum(map(_is_word, cells)), 1)
    ]


def _words_over_numbers(row: list[str], numeric: list[int]) -> int:
    return sum(_is_word(row[position]) for position in numeric if position < len(row))


def _find_header(head: list[list[str]], numeric: list[int], first_line: int) -> int:
    """The row above the data that has words over the most columns of numbers, and most looks like names."""
    filled = [sum(map(bool, row)) for row in head]
    usual = sorted(filled)[len(filled) // 2]
    if not numeric:
        return next(index for index, count in enumerate(filled) if count >= usual - (not head[index][0]))
    words = [_words_over_numbers(row, numeric) for row in head]
    end = next((index for index, count in enumerate(filled) if count >= usual and not words[index]), len(head))
    if not any(words[:end]):
        raise MixsiftError(
            f"It has no row of column names: line {first_line} looks like data. Add names above the data, or say "
            "which line holds them with header=."
        )

    def likeness(index: int) -> tuple[bool, int, int, int]:
        plain = sum(cell.replace(".", "_").isidentifier() for cell in set(head[index]))
        return filled[index] > usual / 2, words[index], len(head[index]) - head[index][1:].count(""), plain

    return max(range(end), key=likeness)


def _row_on_line(grid: Grid, line: int) -> int:
    if line not in grid.lines:
        raise MixsiftError(f"The header cannot be on line {line}: that line is empty or not in the file.")
    return int(np.searchsorted(grid.lines, line))


def _data_rows(grid: Grid, top: int, numeric: list[int]) -> np.ndarray:
    """The rows under the header, without units, comments, repeats of the header, totals and footnotes."""
    names, rows = grid.row(top), np.arange(top + 1, len(grid))
    first = grid.column(0, rows)
    comments = pc.starts_with(first, "#").to_numpy(zero_copy_only=False) & (grid.lengths[rows] < len(names))
    if 0 in numeric:
        comments |= pc.match_substring_regex(first, r"^#\s+\D").to_numpy(zero_copy_only=False)
    repeats = pc.equal(grid.column(len(names) - 1, rows), names[-1]).to_numpy(zero_copy_only=False, writable=True)
    repeats[repeats] = [grid.row(index) == names for index in rows[repeats]]
    rows = rows[~comments & ~repeats]
    for _ in range(2):
        if len(rows) > 1 and len(numeric) > 1 and _describes_columns(grid.row(rows[0]), numeric):
            rows = rows[1:]
    for _ in range(HEAD_ROWS):
        if len(rows) < 2 or not _is_footer(grid, rows, len(names), numeric):
            break
        rows = rows[:-1]
    return rows


def _describes_columns(row: list[str], numeric: list[int]) -> bool:
    words = _words_over_numbers(
        ["" if NO_ANSWER.fullmatch(cell) and cell[:1].isalpha() else cell for cell in row], numeric
    )
    return words > len(numeric) / 2 and not _has_number(row)


def _is_footer(grid: Grid, rows: np.ndarray, width: int, numeric: list[int]) -> bool:
    last = rows[-1]
    position, text = next((position, cell) for position, cell in enumerate(grid.row(last)) if cell)
    if not _is_word(text) or text in grid.column(position, rows[:-1][-10_000:]).unique().to_pylist():
        return False
    if _SUMMARY.fullmatch(text):
        # SD alone may be South Dakota.
        return text != "SD" or position in numeric or any(map(_SUMMARY.fullmatch, grid.row(rows[-2])))
    if position or grid.n_filled[last] == width:
        return False
    if grid.lines[last] > grid.lines[last - 1] + 1:
        return not _has_number(grid.row(last))
    return bool(grid.n_filled[last] == 1 and (" " in text or 0 in numeric))


def _has_number(row: list[str]) -> bool:
    return any(map(NUMBER.fullmatch, row))


def _with_row_names(grid: Grid, rows: np.ndarray, names: list[str]) -> list[str]:
    """R's `write.table` gives its row names no header, and they are all different."""
    if len(grid.column(0, rows).unique()) < len(rows):
        raise _uneven(grid, rows[0], len(names))
    return ["", *names]


def _check_lengths(grid: Grid, rows: np.ndarray, n_names: int, width: int) -> None:
    """Refuse a row whose values may have slipped into other columns."""
    long, short = rows[grid.extents[rows] > width], rows[grid.lengths[rows] < n_names]
    if len(long):
        raise _uneven(grid, long[0], width)
    writes_empty_ends = ((grid.extents[rows] < n_names) & (grid.lengths[rows] >= n_names)).any()
    if len(short) == 1 or (len(short) and writes_empty_ends):
        raise _uneven(grid, short[0], n_names)


def _uneven(grid: Grid, index: int, width: int) -> MixsiftError:
    length = grid.lengths[index]
    advice = "Put quotes around a value that holds the delimiter" if length > width else "Mark each missing value as NA"
    return MixsiftError(
        f"Line {grid.lines[index]} has {length} value{'s' * int(length > 1)}, but there are {width} column names. "
        f"{advice}, or correct the line."
    )
