"""Rows of CSV, TSV and other delimited text."""

import bz2
import csv
import gzip
import io
import itertools
import lzma
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from mixsift.data.checks import NUMBER
from mixsift.data.grid import HEAD_ROWS, Grid
from mixsift.errors import MixsiftError

ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252", "gb18030"]
_DECOMPRESS: dict[str, Callable[[bytes], bytes]] = {
    ".gz": gzip.decompress,
    ".bz2": bz2.decompress,
    ".xz": lzma.decompress,
}
_DELIMITERS = "\t;|,"
_NAMED = {"tab": "\t", "\\t": "\t", "space": " "}


def read_delimited(path: Path, encoding: str | None, delimiter: str | None) -> tuple[Grid, str, list[str]]:
    """The file's rows, the delimiter that separates their values, and a note of the encoding if that was a guess."""
    text, guess = _decode(_DECOMPRESS.get(path.suffix.lower(), bytes)(path.read_bytes()), encoding)
    lines = io.StringIO(unicodedata.normalize("NFC", text), newline=None).readlines()
    delimiter = _find_delimiter(lines) if delimiter is None else _NAMED.get(delimiter, delimiter)
    if len(delimiter) != 1:
        raise MixsiftError(f"The delimiter must be one character, 'tab' or 'space', not {delimiter!r}.")
    notes = [f"Read as {guess} text. If letters look wrong, give the encoding with encoding=."] * bool(guess)
    return Grid(_numbered_rows(lines, delimiter)), delimiter, notes


def _decode(raw: bytes, encoding: str | None) -> tuple[str, str]:
    if encoding is None:
        # A table is not prose, so no reading is too untidy; and other text is seldom valid UTF-8 by chance.
        matches = from_bytes(raw, chunk_size=8192, threshold=1.0, cp_isolation=ENCODINGS, preemptive_behaviour=False)
        match = next(
            (each for each in matches if "utf_8" in each.could_be_from_charset and b"\0" not in raw), matches.best()
        )
        if match is None:
            raise MixsiftError(
                "It is not text in UTF-8, UTF-16, Windows-1252 or GB18030. If it is text, give its encoding with "
                "encoding=; if not, give it the extension of its format."
            )
        return str(match), "" if str(match).isascii() or match.encoding.startswith("utf") else match.encoding
    try:
        return raw.decode(encoding), ""
    except LookupError:
        raise MixsiftError(f"There is no encoding {encoding!r}.") from None
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise MixsiftError(f"Line {line} is not text in the encoding {encoding}.") from None


def _split(lines: Iterable[str], delimiter: str, *, strict: bool = False) -> Any:
    lines = (line.strip() + "\n" for line in lines) if delimiter == " " else lines
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _find_delimiter(lines: list[str]) -> str:
    """The delimiter that splits most rows, a row of names among them, and that leaves the most numbers whole."""
    opening = next((at for at, line in enumerate(lines) if line.strip() and not line.startswith("#")), 0)
    head = list(itertools.islice(filter(str.strip, lines[max(opening - 1, 0) :]), HEAD_ROWS))

    def merit(delimiter: str) -> tuple[bool, bool, int]:
        rows: list[list[str]] = [next(_split([line[:100_000]], delimiter), []) for line in head]
        numbers = [sum(bool(NUMBER.fullmatch(cell)) for cell in row) for row in rows]
        usual = sorted(map(len, rows))[len(rows) // 2] if rows else 0
        named = any(len(row) >= max(usual - 1, 2) and not count for row, count in zip(rows, numbers, strict=True))
        return usual > 1, named, sum(numbers)

    merits = {delimiter: merit(delimiter) for delimiter in _DELIMITERS + " "}
    best = max(_DELIMITERS, key=merits.__getitem__)
    if merits[" "][0] and merits[" "][:2] > merits[best][:2]:
        return " "
    return best if merits[best][0] else ","


def _numbered_rows(lines: list[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader, done = _split(lines, delimiter), 0
    try:
        for row in reader:
            if reader.line_num > done + 1:
                # An unclosed quote would swallow the rows after it.
                list(_split(lines[done : reader.line_num], delimiter, strict=True))
            yield done + 1, row
            done = reader.line_num
    except csv.Error:
        raise MixsiftError(
            f"A quote on line {done + 1} is not closed, or a value has over {csv.field_size_limit():,} characters."
        ) from None
