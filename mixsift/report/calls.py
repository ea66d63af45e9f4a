"""Python source for the call that reproduces a result."""

from collections.abc import Mapping, Sequence
from typing import Any


class Source(str):
    """Text that stands in a call as it is, such as a variable's name."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def call(function: str, arguments: Sequence[Any], options: Mapping[str, Any]) -> str:
    """`result = ms.function(...)`, with one argument a line. Options that are None are left out."""
    parts = [*map(repr, arguments), *(f"{name}={value!r}" for name, value in options.items() if value is not None)]
    return "\n".join([f"result = ms.{function}(", *(f"    {part}," for part in parts), ")"])
