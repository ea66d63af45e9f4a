"""A time limit that reaches into a fit."""

import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_DEADLINE = ContextVar("deadline", default=math.inf)
_POLL_SECONDS = 0.1


class OutOfTime(KeyboardInterrupt):
    """It ends a search as Ctrl-C does, and is never taken for a candidate's failure."""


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


def why_stopped(stop: KeyboardInterrupt) -> str:
    return "it reached its time limit" if isinstance(stop, OutOfTime) else "it was interrupted"


def run_stoppably(compiled: Callable[[], None], stop: Any) -> None:
    """Compiled code sees neither Ctrl-C nor the clock, so it runs in a thread while this one sets `stop[0]` for it."""
    with ThreadPoolExecutor(1, "mixsift") as pool:
        running = pool.submit(compiled)
        try:
            while not wait([running], _POLL_SECONDS).done:
                check_deadline()
        finally:
            stop[0] = True
        running.result()
