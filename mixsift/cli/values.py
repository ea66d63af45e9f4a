"""How the text of a flag becomes a value."""

import argparse
import math
from typing import Any


def items(text: str) -> list[str]:
    """Items between commas. A comma inside brackets, backticks or double quotes is part of its item."""
    found, depth, quote = [""], 0, ""
    for character in text:
        if quote or character in '"`':
            quote = "" if character == quote else quote or character
        else:
            depth = max(depth + (character in "([") - (character in ")]"), 0)
        if character == "," and not depth and not quote:
            found.append("")
        else:
            found[-1] += character
    trimmed = [each.strip() for each in found if each.strip()]
    return [each[1:-1] if len(each) > 1 and each[0] == each[-1] == '"' else each for each in trimmed]


def _named(text: str, form: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (equals and name.strip() and value.strip()):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form {form}")
    return name.strip(), value.strip()


def _has_name(text: str) -> bool:
    """Whether `text` is NAME=VALUE, and not a value such as >=3."""
    name, equals, _ = text.partition("=")
    return bool(equals and name.strip()) and not name.endswith(("<", ">"))


def named_items(text: str) -> tuple[str, list[str]]:
    name, value = _named(text, "COLUMN=A,B,...")
    return name, items(value)


def name_with_optional_items(text: str) -> tuple[str, list[str]]:
    return named_items(text) if "=" in text else (text, [])


def items_with_optional_name(text: str) -> tuple[str | None, list[str]]:
    return named_items(text) if _has_name(text) else (None, items(text))


def value_with_optional_name(text: str) -> tuple[str | None, str]:
    return _named(text, "COLUMN=LEVEL") if _has_name(text) else (None, text)


def named_text(text: str) -> tuple[str, str]:
    """The name may hold an equals sign of its own, as `s(x, knots=3)` does."""
    name, _, value = text.rpartition("=")
    if not (name.strip() and value.strip()):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=VALUE")
    return name.strip(), value.strip()


def name_and_label(text: str) -> tuple[str, str]:
    """Both may hold an equals sign: the name's is inside brackets."""
    signs = (at for at, each in enumerate(text) if each == "=" and text.count("(", 0, at) == text.count(")", 0, at))
    at = next(signs, 0)
    if not at:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=TEXT")
    return text[:at].strip(), text[at + 1 :].strip()


def named_terms(text: str) -> tuple[str, str]:
    return _named(text, "PARAMETER=TERMS")


def named_numbers(text: str) -> list[tuple[str, float]]:
    return [(name, number(value)) for name, value in (_named(each, "NAME=NUMBER") for each in items(text))]


def named_ranges(text: str) -> list[tuple[str, tuple[float, float]]]:
    found = []
    for name, value in (_named(each, "NAME=LOW:HIGH") for each in items(text)):
        low, colon, high = value.partition(":")
        if not colon:
            raise argparse.ArgumentTypeError(f"{value!r} is not a range such as 0:10, 0: or :10")
        found.append((name, (number(low) if low else -math.inf, number(high) if high else math.inf)))
    return found


def number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number") from None


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1")
    return int(text)


def one_or_list(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else values
