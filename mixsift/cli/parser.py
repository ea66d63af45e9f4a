"""The commands, with their help."""

import argparse
import textwrap
from typing import Any, NamedTuple, NoReturn

from mixsift import __version__
from mixsift.cli import flags


class Command(NamedTuple):
    purpose: str
    arguments: dict[str, dict[str, Any]]
    groups: list[flags.Group]
    examples: list[str]


_DATA = {"data": {"metavar": "DATA", "help": "a CSV, TSV, Excel, Parquet, SAS, SPSS, Stata or R file, or example:NAME"}}
_READING = [flags.COLUMNS, flags.FILE]


def _formula(help: str, **settings: Any) -> dict[str, dict[str, Any]]:
    return {"formula": {"metavar": "FORMULA", "help": f"{help}; in quotes", **settings}}


COMMANDS = {
    "select": Command(
        "fit every candidate within a formula, and rank them",
        _DATA | _formula("the fullest model, or several models to rank as they are", nargs="+"),
        [
            flags.MODELS,
            flags.SPACE,
            flags.SEARCH,
            flags.CONCLUSIONS,
            flags.EFFECTS,
            flags.CHECKS,
            flags.BACKEND,
            flags.RANKING_BY_PYMC,
            *_READING,
            flags.OUTPUT,
        ],
        [
            'select example:contraception "use ~ age*urban + livch + (1 | district)"',
            'select example:sleepstudy "Reaction ~ Days + (Days | Subject)" --format csv',
        ],
    ),
    "fit": Command(
        "fit one model",
        _DATA | _formula("an lme4-style formula"),
        [flags.MODEL, flags.EFFECTS, flags.CHECKS, flags.BACKEND, *_READING, flags.OUTPUT],
        [
            'fit example:sleepstudy "Reaction ~ Days + (Days | Subject)" --report fit.html',
            'fit example:wine "rating ~ temp + (1 | judge)" --reference temp=warm',
        ],
    ),
    "build-up": Command(
        "build a multilevel model step by step, from the empty model",
        _DATA | _formula("the fullest model"),
        [flags.FAMILY, flags.LADDER, flags.EFFECTS, flags.CHECKS, flags.BACKEND, *_READING, flags.OUTPUT],
        ['build-up example:sleepstudy "Reaction ~ Days + (Days | Subject)"'],
    ),
    "curve": Command(
        "fit a nonlinear curve, or rank several, with no starting values",
        _DATA | _formula("y ~ x, or a curve written out, as in y ~ a*exp(-b*x)"),
        [flags.CURVES, flags.MIXED_CURVES, *_READING, flags.OUTPUT],
        [
            'curve example:sleepstudy "Reaction ~ a*exp(b*Days)"',
            'curve example:sleepstudy "Reaction ~ Days" --curve growth',
            'curve example:sleepstudy "Reaction ~ a*exp(b*Days)" --random "(a + b | Subject)"',
        ],
    ),
    "candidates": Command(
        "list what select would try, without fitting",
        _formula("the fullest model"),
        [flags.SPACE, flags.Group("output", [flags.COUNT])],
        ['candidates "y ~ race + (1 + race | site)"'],
    ),
    "columns": Command(
        "show how a file is read, column by column", _DATA, [*_READING, flags.FORMAT], ["columns example:inject"]
    ),
    "show": Command(
        "show, report or export a saved result",
        {"result": {"metavar": "RESULT", "help": "a file written by --save"}},
        [flags.CONCLUSIONS, flags.EFFECTS, flags.CHECKS, flags.RESAMPLING, flags.OUTPUT],
        ["show search.mixsift --importance --report search.html"],
    ),
    "table": Command(
        "set saved models side by side, for a paper",
        {"results": {"metavar": "RESULT", "help": "files written by --save", "nargs": "+"}},
        [flags.TABLE, flags.TABLE_OUTPUT],
        ["table search.mixsift --top 2 --show se,stars --export models.docx"],
    ),
}


class UsageError(Exception):
    """The arguments do not form a command."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}. See '{self.prog} --help'.")


def build_parser() -> argparse.ArgumentParser:
    shared: dict[str, Any] = {
        "formatter_class": argparse.RawDescriptionHelpFormatter,
        "argument_default": argparse.SUPPRESS,
        "allow_abbrev": False,
    }
    parser = _Parser(
        "mixsift",
        description="Fit and rank every mixed model within one lme4-style formula.",
        epilog=_examples([COMMANDS[name].examples[0] for name in ("select", "fit", "build-up", "curve")])
        + "\n\n'mixsift COMMAND --help' lists a command's flags.",
        **shared,
    )
    parser.add_argument("--version", action="version", version=f"mixsift {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", title="commands", required=True)
    for name, (purpose, arguments, groups, examples) in COMMANDS.items():
        usage = " ".join(["%(prog)s", *(each["metavar"] for each in arguments.values()), "[flags]"])
        description = f"{purpose[0].upper()}{purpose[1:]}."
        command = commands.add_parser(
            name, help=purpose, usage=usage, description=description, epilog=_examples(examples), **shared
        )
        for argument, settings in arguments.items():
            command.add_argument(argument, **settings)
        command.add_argument("--traceback", action="store_true", help="show where an error arose, for a bug report")
        for title, members in groups:
            group = command.add_argument_group(title)
            for flag in members:
                group.add_argument(flag.name, **flag.settings)
    return parser


def _examples(commands: list[str]) -> str:
    return "examples:\n" + textwrap.indent("\n".join(commands), "  mixsift ")
