"""The command line. Nothing heavy is imported until the arguments have been accepted."""

import os
import sys
from collections.abc import Sequence

from mixsift.cli.parser import build_parser
from mixsift.errors import MixsiftError


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    options = vars(build_parser().parse_args(arguments))
    try:
        from mixsift.cli.commands import run

        run(options)
        sys.stdout.flush()
    except MixsiftError as error:
        print(f"mixsift: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("mixsift: interrupted.", file=sys.stderr)
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 0
