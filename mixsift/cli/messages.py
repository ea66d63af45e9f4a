"""What the command line says on standard error."""

import re
import sys
from difflib import get_close_matches

from mixsift.cli.parser import COMMANDS

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_ARGUMENT = re.compile(r"(?<![\w'\"`])(\w+)=(?:(True|False)\b|['\"]([\w ]+)['\"]|(?=[\s.,;)]))")


def say(message: object) -> None:
    print(f"mixsift: {_CONTROL.sub('�', str(message))}", file=sys.stderr)


def with_flags(message: str, command: str) -> str:
    """A message of the Python calls, with the flags of `command` in place of the arguments that it names."""
    # `levels=` is also an argument of factor() in a formula.
    names = {
        flag.dest: flag.name for group in COMMANDS[command].groups for flag in group.flags if flag.dest != "levels"
    }

    def as_flag(match: re.Match[str]) -> str:
        name, truth, value = match.groups()
        if name not in names:
            return match[0]
        flag = names[name].replace("--", "--no-") if truth == "False" else names[name]
        return f"{flag} {value}" if value else flag

    message = message.replace("Make it an ordered categorical", "Give one with --ordered COLUMN=LOWEST,...,HIGHEST")
    return message if "\n" in message else _ARGUMENT.sub(as_flag, message)


def not_understood(extras: list[str], command: str) -> str:
    """The message for arguments that `command` has no place for."""
    flag = next((each.partition("=")[0] for each in extras if each.startswith("--")), None)
    if flag is None:
        return f"There is no place for {' '.join(extras)!r}. Put quotes around a formula, and commas in a list."
    nearest = get_close_matches(
        flag, [each.name for group in COMMANDS[command].groups for each in group.flags], 1, 0.75
    )
    advice = f"Did you mean {nearest[0]}?" if nearest else f"See 'mixsift {command} --help'."
    return f"{command} has no flag {flag}. {advice}"
