"""A result's description, apart from how it is shown."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd


class Table(NamedTuple):
    """A frame to show. A named index is shown as its first column."""

    frame: pd.DataFrame
    subheadings: Sequence[int] | None = None
    """Given for a table that is already laid out as text, with labels first: the rows that head the ones below."""


class Facts(NamedTuple):
    """Labelled values, one a line."""

    items: Sequence[tuple[str, object]]


class Section(NamedTuple):
    """A heading and what stands under it. A plain string is a paragraph."""

    title: str
    parts: Sequence[str | Table | Facts]


def flat(frame: pd.DataFrame) -> pd.DataFrame:
    """The columns that a table shows: its index, if that is named, and then its own."""
    return frame.reset_index(allow_duplicates=True) if any(frame.index.names) else frame


def section_of(title: str, frame: pd.DataFrame) -> Section:
    """A table under its name, above its notes."""
    return Section(
        title[:1].upper() + title[1:], [Table(frame), *filter(None, [" ".join(frame.attrs.get("notes", ()))])]
    )
