"""The command line. Nothing heavy is imported until the arguments have been accepted."""

import atexit
import gc
import io
import os
import shlex
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from mixsift.cli.messages import not_understood, say, with_flags
from mixsift.cli.parser import UsageError, build_parser
from mixsift.errors import MixsiftError

_REFUSED, _MISUSED, _FAULT, _INTERRUPTED, _PIPE_CLOSED = 1, 2, 70, 130, 141
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    if arguments is None:
        arguments = sys.argv[1:]
        # Most of a short run is imports, whose objects the collector would walk again and again, and once more at exit.
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        atexit.register(gc.freeze)
    try:
        namespace, extras = build_parser().parse_known_args(arguments)
        if extras:
            raise UsageError(not_understood(extras, namespace.command))
    except UsageError as error:
        say(error)
        return _MISUSED
    options = vars(namespace) | {"command_line": shlex.join(["mixsift", *arguments])}
    try:
        _run(options)
    except KeyboardInterrupt:
        say("Interrupted.")
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more as it exits.
        return _PIPE_CLOSED
    except Exception as error:
        if "traceback" in options:
            raise
        return _explain(error, options["command"])
    return 0


def _run(options: dict[str, Any]) -> None:
    from mixsift.cli.commands import run

    if isinstance(sys.stdout, io.TextIOWrapper):
        if options.get("format", "text") != "text":
            sys.stdout.reconfigure(encoding="utf-8", newline="")
        sys.stdout.reconfigure(errors="replace")
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper) and not stream.isatty():
            stream.reconfigure(encoding="utf-8", errors="replace")  # Windows would write a file in its code page.
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
        run(options)
    sys.stdout.flush()


def _explain(error: Exception, command: str) -> int:
    if isinstance(error, MixsiftError | OSError):
        say(with_flags(str(error), command))
    elif isinstance(error, MemoryError):
        say("There is not enough memory for this model.")
    else:
        say(f"A fault in mixsift stopped it ({type(error).__name__}: {error}). --traceback shows where.")
        return _FAULT
    return _REFUSED
