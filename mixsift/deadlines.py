"""A time limit that reaches into a fit."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_DEADLINE = ContextVar("deadline", default=math.inf)


class OutOfTime(BaseException):
    """Like Ctrl-C, it passes the handlers that turn an error into a failed candidate."""


@contextmanager
def stopping_at(deadline: float) -> Iterator[None]:
    """Within this, `check_deadline` raises once `time.monotonic()` has passed `deadline`."""
    token = _DEADLINE.set(min(deadline, _DEADLINE.get()))
    try:
        yield
    finally:
        _DEADLINE.reset(token)


def check_deadline() -> None:
    if time.monotonic() > _DEADLINE.get():
        raise OutOfTime
