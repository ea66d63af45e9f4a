"""R's words and symbols, shared by the formula grammar and the expressions inside it."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from mixsift import limits
from mixsift.errors import MixsiftError

_MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0eff\u3099\u309a"
_NAME = rf"(?:[^\W\d]|\.(?!\d))[\w.{_MARKS}]*"
_LEXEME = re.compile(
    rf"""\s*(?:
        (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?L?)
      | (?:(?P<package>{_NAME})\s*:::?\s*)?(?P<name>{_NAME})
      | (?P<ticked>`(?:[^`\\]|\\.)+`)
      | (?P<string>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
      | (?P<symbol>%in%|%/%|%%|\*\*|\|\||&&|[=!<>]=|[-+*/^:~|&!<>=(),])
    )""",
    re.VERBOSE | re.DOTALL,
)
_R_PACKAGES = ("base", "stats", "splines", "MASS")
CONSTANTS = {"TRUE": True, "FALSE": False}
_SPACED = {"+", "-", "*", "==", "!=", "<", "<=", ">", ">=", "&", "|", "&&", "||", "=", "%in%"}


class Lexeme(NamedTuple):
    """One word or symbol. `kind` is number, name, constant, string or symbol; `text` has no quotes."""

    kind: str
    text: str
    start: int

    def is_symbol(self, *symbols: str) -> bool:
        return self.kind == "symbol" and self.text in symbols

    @property
    def ends_operand(self) -> bool:
        return self.kind != "symbol" or self.text == ")"


def syntax_error(source: str, position: int, cause: str) -> MixsiftError:
    """The error for `cause`, with a caret under `position` of `source`."""
    from rich.cells import cell_len

    first = max(position - 60, 0)
    line = re.sub(r"\s", " ", source[first : position + 40])
    return MixsiftError(f"{cause}\n  {line}\n  {' ' * cell_len(line[: position - first])}^")


def split(source: str) -> list[Lexeme]:
    """The lexemes of `source`, whose parentheses are known to balance afterwards."""
    if len(source) > limits.FORMULA_CHARACTERS:
        raise MixsiftError(f"The formula has {len(source):,} characters; the limit is {limits.FORMULA_CHARACTERS:,}.")
    lexemes, open_at, position, end = [], [], 0, len(source.rstrip())
    while position < end:
        match = _LEXEME.match(source, position)
        if match is None:
            position = len(source) - len(source[position:].lstrip())
            if source[position] in "`'\"":
                raise syntax_error(source, position, "This quote is never closed.")
            raise syntax_error(
                source,
                position,
                f"A formula cannot hold {source[position]!r}. Put an unusual column name in `backticks`.",
            )
        kind = str(match.lastgroup)
        text, start, position = match[kind], match.start(kind), match.end()
        if match["package"] not in (None, *_R_PACKAGES):
            cause = f"A formula has no functions of the package {match['package']}. Hand in your own with functions=."
            raise syntax_error(source, match.start("package"), cause)
        if kind in ("ticked", "string"):
            kind, text = "name" if kind == "ticked" else kind, re.sub(r"\\(.)", r"\1", text[1:-1], flags=re.DOTALL)
        elif text in CONSTANTS:
            kind = "constant"
        elif text == "**":
            text = "^"
        elif kind == "number":
            text = text.removesuffix("L")
        elif text == "(":
            open_at.append(start)
            if len(open_at) > limits.FORMULA_NESTING:
                raise syntax_error(
                    source, start, f"Parentheses nest deeper than the limit of {limits.FORMULA_NESTING}."
                )
        elif text == ")":
            if not open_at:
                raise syntax_error(source, start, "This parenthesis closes nothing.")
            open_at.pop()
        lexemes.append(Lexeme(kind, text, start))
    if open_at:
        raise syntax_error(source, open_at[-1], "This parenthesis is never closed.")
    return lexemes


def quoted(name: str) -> str:
    """A column's name as a formula spells it."""
    return name if re.fullmatch(_NAME, name) and name not in CONSTANTS else _enclosed(name, "`")


def spell(lexemes: Sequence[Lexeme]) -> str:
    """The one spelling of an expression, spaced as R prints it. Our own `s(x, knots=3)` is tight."""
    words = []
    for index, (kind, text, _) in enumerate(lexemes):
        follows_operand = index > 0 and lexemes[index - 1].ends_operand
        if kind != "symbol":
            word = quoted(text) if kind == "name" else _enclosed(text, '"') if kind == "string" else text
            words.append(" " * follows_operand + word)
        elif text == "=" and lexemes[0].text == "s":
            words.append(text)
        elif text in _SPACED and follows_operand:
            words.append(f" {text} ")
        else:
            words.append(", " if text == "," else text)
    return "".join(words)


def variable_end(lexemes: Sequence[Lexeme], first: int) -> int:
    """One past the variable that starts at `first`: a name, or a whole call."""
    if first + 1 == len(lexemes) or not lexemes[first + 1].is_symbol("("):
        return first + 1
    end, depth = first + 2, 1
    while depth:
        depth += lexemes[end].is_symbol("(") - lexemes[end].is_symbol(")")
        end += 1
    return end


def as_variable(lexemes: Sequence[Lexeme]) -> str:
    """An expression spelled as one variable of a formula: arithmetic goes inside I()."""
    is_whole = lexemes[0].kind == "name" and variable_end(lexemes, 0) == len(lexemes)
    return spell(lexemes) if is_whole else f"I({spell(lexemes)})"


def _enclosed(text: str, quote: str) -> str:
    return quote + text.replace("\\", "\\\\").replace(quote, "\\" + quote) + quote
