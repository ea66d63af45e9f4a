"""Brings the state of an older format up to the current one. docs/saved-results.md says what each version changed."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from mixsift.errors import MixsiftError
from mixsift.formulas.lexemes import Lexeme, spell, split, variable_end
from mixsift.formulas.variables import Variables, columns_used

_Rewrite = Callable[[str, list[str]], str | None]


def migrated(state: dict[str, Any], version: int) -> dict[str, Any]:
    if version < 2 and "problem" in state:
        state["problem"]["empty_categories"] = []
        for old, new in _respelled(state["problem"]).items():
            state = _replaced(state, old, new)
    return state


def _respelled(problem: dict[str, Any]) -> dict[str, str]:
    """Version 1 gave a few calls other values than R does. Each is respelled so that it keeps the fitted values."""
    formula, rows = problem["formula"], problem["rows"]
    terms = [*formula["fixed"], *(term for bar in formula["random"] for term in (*bar["terms"], bar["group"]))]
    variables = {formula["response"], *formula["offsets"], *(name for term in terms for name in term)}
    users = {call["function"] for call in problem["calls"]}

    def value(text: str) -> Any:
        source = {name: rows[name] for name in columns_used([text], rows)}
        return Variables(source, np.ones(len(rows), bool), {})[text]

    def rewrite(function: str, arguments: list[str]) -> str | None:
        if function in users:
            return None
        try:
            return _as_version_1_meant(function, arguments, value)
        except MixsiftError:
            return None

    found = {each: spell(split(_rewritten(split(each), rewrite))) for each in sorted(variables, key=len, reverse=True)}
    return {old: new for old, new in found.items() if old != new}


def _as_version_1_meant(function: str, arguments: list[str], value: Callable[[str], Any]) -> str | None:
    first, *rest = arguments
    if function in ("min", "max", "mean") and rest and not rest[0].startswith("na.rm"):
        return f"{function}({first})"
    if function == "scale" and not rest and np.ndim(value(first)) == 2:
        return f"I(({first} - mean({first}))/sd({first}))"
    if function == "round" and rest:
        scale = f"10^({rest[0].removeprefix('digits =')})"
        plain = f"I(round(({first})*{scale})/{scale})"
        return None if np.allclose(value(plain), value(f"round({first}, {rest[0]})"), 1e-12, 0) else plain
    if function in ("as.numeric", "as.integer") and (inner := re.fullmatch(r"(?:as\.)?factor\(([^,]+)\)", first)):
        return None if value(first).declared else f"{function}({inner[1]})"
    return None


def _rewritten(lexemes: list[Lexeme], rewrite: _Rewrite) -> str:
    """An expression with each call, innermost first, replaced by what `rewrite` makes of it."""
    parts, at = [], 0
    while at < len(lexemes):
        end = variable_end(lexemes, at) if lexemes[at].kind == "name" else at + 1
        if end > at + 3:
            arguments = [spell(split(_rewritten(each, rewrite))) for each in _arguments(lexemes[at + 2 : end - 1])]
            parts.append(rewrite(lexemes[at].text, arguments) or f"{lexemes[at].text}({', '.join(arguments)})")
        else:
            parts.append(spell(lexemes[at:end]))
        at = end
    return " ".join(parts)


def _arguments(lexemes: list[Lexeme]) -> Iterator[list[Lexeme]]:
    depth, first = 0, 0
    for at, each in enumerate(lexemes):
        depth += each.is_symbol("(") - each.is_symbol(")")
        if not depth and each.is_symbol(","):
            yield lexemes[first:at]
            first = at + 1
    yield lexemes[first:]


def _replaced(value: Any, old: str, new: str) -> Any:
    """`value` with a variable respelled in every formula, name and note, but not in the rows."""
    if isinstance(value, str):
        return value.replace(old, new)
    if isinstance(value, list):
        return [_replaced(each, old, new) for each in value]
    if isinstance(value, dict):
        return {key: each if key == "rows" else _replaced(each, old, new) for key, each in value.items()}
    return value.map(_replaced, old=old, new=new) if isinstance(value, pd.DataFrame) else value
