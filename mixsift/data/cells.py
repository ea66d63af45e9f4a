"""Columns of text as numbers, booleans or labels."""

import re
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mixsift.data.checks import Role, doubt

MISSING = frozenset(["", "NA", ".", "N/A", "n/a", "#N/A", "#NULL!", "#DIV/0!", "NaN", "nan", "NULL", "null", "<NA>"])
_GROUPING = {".": ",'’ \xa0\u2009\u202f", ",": ".'’ \xa0\u2009\u202f"}
_FULL_WIDTH = str.maketrans("０１２３４５６７８９．＋－", "0123456789.+-")
_CODE = r"^(0\d+|\d{16,})$"


class Conventions(NamedTuple):
    """What is known of how a file writes its values."""

    missing: Callable[[str], Collection[str]]
    """The texts that the user says are missing in a column, beside the usual ones."""
    keep_na: bool | None
    """Whether NA is a label in a column of labels, if the user has said."""
    decimal: str | None
    delimiter: str
    as_text: Collection[str]


def to_frame(names: Sequence[str], cells: Sequence[pa.Array], conventions: Conventions) -> pd.DataFrame:
    """The frame of a table of text. A column that can be read in two ways stays text, with a doubt recorded."""
    columns = [_Column(name, each, conventions) for name, each in zip(names, cells, strict=True)]
    certain = {column.marks[0] for column in columns if len(column.marks) == 1}
    spellings = {text for column in columns if column.marks for text in column.missing_found}
    arrays = [column.convert(certain, spellings) for column in columns]
    frame = pd.DataFrame(dict(enumerate(arrays))).set_axis(list(names), axis=1)
    for column in columns:
        if column.doubt:
            doubt(frame, column.name, *column.doubt)
    return frame


def _number_pattern(mark: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{_GROUPING[mark]}]\d{{3}})+)"
    return rf"^[-+−]?(({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?|Inf|inf|Infinity)$"


def _all_match(texts: pa.Array, pattern: str) -> bool:
    """The first few texts usually say no."""
    return all(
        pc.all(pc.match_substring_regex(some, pattern), min_count=0).as_py() for some in (texts[:100], texts[100:])
    )


class _Column:
    """A column's distinct texts, and the decimal marks under which they are all numbers."""

    def __init__(self, name: str, cells: pa.Array, conventions: Conventions) -> None:
        self.name, self.conventions = name, conventions
        self.doubt: tuple[str | float, Sequence[Role], str] | None = None
        coded = cells.dictionary_encode()
        self.distinct = distinct = coded.dictionary
        self.codes = coded.indices
        is_missing = pc.is_in(distinct, pa.array([*MISSING, *conventions.missing(name)], distinct.type))
        self.missing_found = distinct.filter(is_missing).to_pylist()
        self.texts = distinct.filter(pc.invert(is_missing))
        self.spelt = self.texts
        """The texts as numbers would be spelt, with ASCII for full-width digits."""
        if pc.any(pc.match_substring_regex(self.texts, "[０-９]")).as_py():
            self.spelt = pa.array([text.translate(_FULL_WIDTH) for text in self.texts.to_pylist()], distinct.type)
        marks = "" if name in conventions.as_text else conventions.decimal or ".,"
        self.marks = [mark for mark in marks if _all_match(self.spelt, _number_pattern(mark))]

    def convert(self, certain: set[str], spellings: set[str]) -> pd.Series:
        """`certain` holds the decimal marks, and `spellings` the missing values, that other columns prove."""
        if not self.marks:
            return self._booleans_or_labels(spellings)
        if codes := self._matching(_CODE):
            message = (
                "With a leading zero or more than 15 digits, that may be a code or a quantity. "
                "Write factor(...) or as.numeric(...) around the name in the formula."
            )
            self.doubt = codes[0], ["variable"], message
            return self._expand(self.texts)
        marked = self._matching("[.,]")
        mark = self._settle_mark(marked, certain) if marked and len(self.marks) == 2 else self.marks[0]
        if mark is None:
            message = "Its mark may separate thousands or decimals. Give the decimal mark with decimal=."
            self.doubt = marked[0], ["variable"], message
            return self._expand(self.texts)
        return self._numbers(mark)

    def _matching(self, pattern: str) -> list[str]:
        """The first text that matches, in a list."""
        return self.texts.filter(pc.match_substring_regex(self.spelt, pattern))[:1].to_pylist()

    def _settle_mark(self, marked: list[str], certain: set[str]) -> str | None:
        """The decimal mark of values such as 1,234 or 1.234, if the rest of the file gives it away."""
        seen, delimiter = "," if "," in marked[0] else ".", self.conventions.delimiter
        if seen == "." and delimiter == ",":
            return None if certain == {","} else "."
        if len(certain) == 1:
            return next(iter(certain))
        always_marked = _all_match(self.texts, f"[{seen}]")
        return seen if always_marked and not certain and (seen == ",") == (delimiter == ";") else None

    def _numbers(self, mark: str) -> pd.Series:
        plain = pc.replace_substring_regex(self.spelt, f"^[+]|[{_GROUPING[mark]}]", "")
        plain = pc.replace_substring(pc.replace_substring(plain, "−", "-"), mark, ".")
        numbers = plain.cast(pa.int64() if _all_match(plain, r"^-?\d{1,15}$") and len(plain) else pa.float64())
        # Codes such as 1.1 and 1.10 are one number and two groups.
        tenths = plain.filter(pc.match_substring_regex(plain, r"\.\d*[1-9]0$"))
        twins = tenths.filter(pc.is_in(pc.utf8_rtrim(tenths, "0"), plain))[:1].to_pylist()
        if twins:
            message = f"The file spells it both so and as {twins[0]}. If they differ, read it with factors=."
            self.doubt = float(twins[0]), ["group"], message
        return self._expand(numbers)

    def _booleans_or_labels(self, spellings: set[str]) -> pd.Series:
        lower = pc.utf8_lower(self.texts)
        if self.name not in self.conventions.as_text and _all_match(lower, "^(true|false)$"):
            found = self._expand(pc.equal(lower, "true"))
            return found.astype("boolean") if self.missing_found else found
        if "NA" in self.missing_found and "NA" not in self.conventions.missing(self.name):
            keep = self.conventions.keep_na
            if keep is None and "NA" not in spellings and all(map(_is_initials, self.texts[:300].to_pylist())):
                message = (
                    "Among these codes it may be a label, as for North America, or a missing value. "
                    "Say which with keep_na=True or keep_na=False."
                )
                keep, self.doubt = True, ("NA", ["variable", "group"], message)
            if keep:
                self.texts = pa.concat_arrays([self.texts, pa.array(["NA"], self.texts.type)])
        return self._expand(self.texts)

    def _expand(self, values: pa.Array) -> pd.Series:
        """`values`, which go with the distinct texts, for every row."""
        if self.missing_found:
            values = values.take(pc.index_in(self.distinct, self.texts))
        return values.take(self.codes).to_pandas()


def _is_initials(text: str) -> bool:
    return bool(re.fullmatch("[A-Z]{2}", text))
