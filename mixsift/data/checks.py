"""Refusals of a column that a formula uses and that is probably not what its author meant.

They run when a column is used, so a file is never refused for a column that no model reads.
"""

import re
import unicodedata
from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd

from mixsift.data.frames import label
from mixsift.errors import MixsiftError

Role = Literal["variable", "group"]

MANY_LEVELS, MANY_CODES, RARE_SHARE = 12, 50, 0.1
NUMBER = re.compile(r"\s*[-+−]?[.,]?\d(?:\d|[.,'’\s]\d)*\.?(?:[eE][-+]?\d+)?\s*")
NO_ANSWER = re.compile(
    r"(?i)\W*(n\W?[ad]|nan|null|dk|unk(nown)?|missing|refus\w+|declined|no (answer|response)"
    r"|(do not|don.?t) know|not (applicable|available|answered|asked|recorded|stated|known))?\W*"
)
_BAND = re.compile(r"\s*([<>≤≥]=?\s*\d+|\d+\s*(\+|plus|(or|and) \w+|(-|–|to)\s*\d+))\s*")
_QUANTITY = re.compile(
    r"[-−]?[$€£¥(<>~'][$€£¥\s]?[-−]?\d[\d.,\s]*[)']?|[-+−]?\d[\d.,\s]*([-%€]|\s\D{1,8}|[kmcµ]?[gmls])"
)
_DATE = re.compile(r"(\d{1,4}([-/.])\w{1,3}\2\d{1,4}|\d\d?:\d\d)([ T:].*)?")
_STARTS_AS_NUMBER = re.compile(r"\0[-+−.,(<>~'$€£¥\s]*\d")
_SPACES = re.compile(r"(?<![\d\s])\s+|\s+(?![\d\s])")


def doubt(frame: pd.DataFrame, name: str, value: str | float, roles: Sequence[Role], message: str) -> None:
    """Have `check_column` refuse column `name` in `roles`, for as long as it holds `value`."""
    frame.attrs.setdefault("doubts", {})[name] = {"value": value, "roles": list(roles), "message": message}


def check_column(series: pd.Series, role: Role = "variable") -> None:
    """Refuse a stray word among numbers, labels that differ only in case or spaces, or a reader's doubt.

    `series` has all the user's rows. A categorical column is taken as meant.
    """
    if isinstance(series.dtype, pd.CategoricalDtype):
        return
    found = series.attrs.get("doubts", {}).get(series.name)
    if found and role in found["roles"] and series.isin([found["value"]]).any():
        raise MixsiftError(f"Column {series.name!r} has {_where(series, label(found['value']))}. {found['message']}")
    if not pd.api.types.is_string_dtype(series.dtype):
        return
    distinct = series.unique().tolist()
    levels = [each for each in distinct if isinstance(each, str)]
    if not levels:
        return
    joined = "\0" + "\0".join(levels)
    if role == "variable" and (len(levels) < len(distinct) or _STARTS_AS_NUMBER.search(joined)):
        _check_numbers(series)
    keys = _SPACES.sub("", unicodedata.normalize("NFKC", joined).casefold()).split("\0")[1:]
    if len(set(keys)) < len(keys) == len(levels):
        first: dict[str, str] = {}
        twin, other = next(
            (first[key], level)
            for key, level in zip(keys, levels, strict=True)
            if first.setdefault(key, level) != level
        )
        raise MixsiftError(
            f"Column {series.name!r} has labels that differ only in case or spaces: {_where(series, twin)} and "
            f"{_where(series, other)}. Spell them alike, or write {_call('factor', series)} if they do differ."
        )


def _check_numbers(series: pd.Series) -> None:
    counts = series.value_counts(sort=False)
    cells = list(zip(map(label, counts.index.tolist()), counts.tolist(), strict=True))
    numbers = [text for text, _ in cells if NUMBER.fullmatch(text)]
    words = [(text, count) for text, count in cells if not NUMBER.fullmatch(text)]
    as_labels = f"write {_call('factor', series)} if the column holds labels"
    if numbers and words and (stray := _stray_word(words, len(numbers), int(counts.sum()))) is not None:
        others = sum(count for _, count in words) - 1
        raise MixsiftError(
            f"Column {series.name!r} holds numbers, but has {_where(series, stray)}"
            f"{f' and text in {others:,} more' * (others > 0)}. Correct it, or make it missing "
            f"(with missing= when reading a file), or {as_labels}."
        )
    if not words and len(numbers) > (MANY_CODES if all(text.isdigit() for text in numbers) else MANY_LEVELS):
        raise MixsiftError(
            f"Column {series.name!r} holds numbers stored as text, such as {_where(series, numbers[0])}, and would "
            f"become a factor with {len(numbers):,} levels. Convert it to numbers, or {as_labels}."
        )
    for pattern, kind in ((_QUANTITY, "numbers with a unit or symbol"), (_DATE, "dates or times")):
        matches = [text for text, _ in words if pattern.fullmatch(text)]
        if matches and len(matches) + len(numbers) > max(MANY_LEVELS, len(cells) / 2):
            raise MixsiftError(
                f"Column {series.name!r} holds {kind}, such as {_where(series, matches[0])}, and would become a "
                f"factor with {len(cells):,} levels. Convert it to plain numbers, or {as_labels}."
            )


def _stray_word(words: list[tuple[str, int]], n_numbers: int, n_rows: int) -> str | None:
    """The word that does not belong, unless words and numbers read as a set of labels such as 0, 1, 2, 3+."""
    if n_numbers > MANY_LEVELS:
        return words[0][0]
    unbanded = [(text, count) for text, count in words if not _BAND.fullmatch(text)]
    rows = sum(count for _, count in unbanded)
    rare = rows < RARE_SHARE * n_rows or rows == 1 < n_numbers
    if unbanded and (rare or all(NO_ANSWER.fullmatch(text) for text, _ in unbanded)):
        return unbanded[0][0]
    return None


def _where(series: pd.Series, text: str) -> str:
    codes, distinct = pd.factorize(series)
    code = [label(value) for value in distinct.tolist()].index(text)
    return f"{text[:60]!r} in row {np.argmax(codes == code) + 1}"


def _call(function: str, series: pd.Series) -> str:
    name = str(series.name)
    return f"{function}({name})" if name.replace(".", "_").isidentifier() else f"{function}(`{name}`)"
