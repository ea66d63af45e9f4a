"""Checks of the plain options that users pass, each with one wording for its error."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

from mixsift.errors import MixsiftError, unknown


def one_of(name: str, given: Any, known: Sequence[str]) -> None:
    if not isinstance(given, str) or given not in known:
        raise unknown(f"choice for {name}= called", given, known)


def share(name: str, given: Any) -> float:
    """A probability other than 0 and 1."""
    if not (isinstance(given, Real) and 0 < float(given) < 1):
        raise MixsiftError(f"{name} must lie between 0 and 1, not {given!r}. Write 95% as 0.95 and 5% as 0.05.")
    return float(given)


def tail_of(level: float) -> float:
    """The probability beyond each end of an interval."""
    return (1 - share("level", level)) / 2


def whole_number(name: str, given: Any, least: int, most: int | None = None) -> int:
    """An integer within the limits, which may be written as 1e4 is."""
    whole = isinstance(given, Integral) or (isinstance(given, Real) and float(given).is_integer())
    if isinstance(given, bool) or not whole or given < least or (most is not None and given > most):
        upper = "" if most is None else f" to {most:,}"
        raise MixsiftError(f"{name} must be a whole number from {least:,}{upper}, not {given!r}.")
    return int(given)
