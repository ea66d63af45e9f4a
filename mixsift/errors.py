"""The error that users can mend, and the wording that its messages share."""

from collections.abc import Iterable
from difflib import get_close_matches


class MixsiftError(ValueError):
    """Something in the formula, the data or the options that the user can mend."""


def unknown(kind: str, name: object, known: Iterable[object]) -> MixsiftError:
    """The error for a name that is not among `known`, offering the nearest one."""
    names = [str(each) for each in known]
    folded = {each.casefold(): each for each in names}
    nearest = get_close_matches(str(name).casefold(), folded, n=1)
    if nearest:
        return MixsiftError(f"There is no {kind} {name!r}. Did you mean {folded[nearest[0]]!r}?")
    return MixsiftError(f"There is no {kind} {name!r}. Choose from: {listing(names, 20)}.")


def listing(names: Iterable[object], most: int = 8) -> str:
    """Names joined by commas, cut short after `most`."""
    texts = [str(name) for name in names]
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more
