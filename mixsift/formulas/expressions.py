"""The R expressions that a formula's variables are: checked, then interpreted without `eval`."""

import ast
import functools
import inspect
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mixsift.data.frames import Labels, label, truths
from mixsift.errors import MixsiftError, unknown
from mixsift.formulas.functions import FUNCTIONS
from mixsift.formulas.lexemes import CONSTANTS, split, syntax_error
from mixsift.formulas.values import Dates, is_text, level_names, numbers, side_by_side, texts

_PYTHON = {
    "^": "**",
    "%%": "%",
    "%/%": "//",
    "%in%": "@",
    ":": "<<",
    "&": "and",
    "&&": "and",
    "|": "or",
    "||": "or",
    "!": "not",
}
_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.Mod: operator.mod,
    ast.FloorDiv: operator.floordiv,
}
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_PARENTHESES = "("
_MOST_LEXEMES = 400
_NAMES_A_FUNCTION = {("C", 1), ("C", "contr"), ("ave", "FUN")}
IMPLICIT = {"pi": np.pi, "T": True, "F": False, "Inf": np.inf}
"""Names with a value of their own, unless a column has the name."""


class Expression(NamedTuple):
    """A checked expression. In `tree`, a `Name` is a column and parentheses are a call to `(`."""

    text: str
    tree: ast.expr
    columns: tuple[str, ...]

    @staticmethod
    @functools.lru_cache(maxsize=4096)
    def of(text: str) -> "Expression":
        """Check `text`, which is in R's syntax."""
        lexemes = split(text)
        if len(lexemes) > _MOST_LEXEMES:
            raise MixsiftError(f"An expression in the formula has more than {_MOST_LEXEMES} words and symbols.")
        words = []
        for index, (kind, word, _) in enumerate(lexemes):
            if kind != "symbol":
                words.append(f"_{index}")
            elif word == "(" and not (index and lexemes[index - 1].ends_operand):
                words.append("_(")
            else:
                words.append(_PYTHON.get(word, word))
        try:
            tree = ast.parse(" ".join(words), mode="eval").body
        except SyntaxError as error:
            index = min(" ".join(words)[: max((error.offset or 1) - 1, 0)].count(" "), len(lexemes) - 1)
            raise syntax_error(text, lexemes[index].start, "This expression cannot be read.") from None
        columns: dict[str, None] = {}

        def word_of(placeholder: str) -> str:
            return _PARENTHESES if placeholder == "_" else lexemes[int(placeholder[1:])].text

        def argument(function: str, place: int | str, node: ast.expr) -> ast.expr:
            """Where R takes a function, as in `C(f, contr.sum)`, its name stands as text and is no column."""
            if isinstance(node, ast.Name) and (word_of(function), place) in _NAMES_A_FUNCTION:
                return ast.Constant(word_of(node.id))
            return restore(node)

        def restore(node: ast.expr) -> ast.expr:
            match node:
                case ast.Name(id=placeholder):
                    kind, word, _ = lexemes[int(placeholder[1:])]
                    if kind == "name":
                        columns[word] = None
                        return ast.Name(word)
                    return ast.Constant(
                        float(word) if kind == "number" else word if kind == "string" else CONSTANTS[word]
                    )
                case ast.Call(func=ast.Name(id=name)) if all(each.arg for each in node.keywords):
                    arguments = [argument(name, at, each) for at, each in enumerate(node.args)]
                    keywords = [
                        ast.keyword(word_of(str(each.arg)), argument(name, word_of(str(each.arg)), each.value))
                        for each in node.keywords
                    ]
                    if name != "_" or (len(arguments) == 1 and not keywords):
                        return ast.Call(ast.Name(word_of(name)), arguments, keywords)
                case ast.BinOp(op=ast.LShift(), left=ast.BinOp()) | ast.BinOp(op=ast.LShift(), right=ast.BinOp()):
                    return _range_binds_tightest(ast.BinOp(restore(node.left), node.op, restore(node.right)))
                case ast.BinOp():
                    return _percent_binds_tighter(ast.BinOp(restore(node.left), node.op, restore(node.right)))
                case ast.UnaryOp():
                    return ast.UnaryOp(node.op, restore(node.operand))
                case ast.BoolOp():
                    return ast.BoolOp(node.op, [restore(each) for each in node.values])
                case ast.Compare(ops=[_], comparators=[right]):
                    return ast.Compare(restore(node.left), node.ops, [restore(right)])
            raise syntax_error(text, 0, "This expression cannot be read.")

        return Expression(text, restore(tree), tuple(columns))

    @property
    def bridges_gaps(self) -> bool:
        """Whether it can have a value in a row where a column that it reads has none."""
        return not isinstance(self.tree, ast.Name) and any(map(_bridges_gaps, ast.walk(self.tree)))


def averaged_within(variables: Iterable[str]) -> set[str]:
    """The columns that `variables` read only as the groups of `ave`."""
    groups, others = set[str](), set[str]()

    def visit(node: ast.AST, into: set[str]) -> None:
        match node:
            case ast.Name(id=name):
                into.add(name)
            case ast.Call(func=ast.Name(id=function), args=arguments, keywords=keywords):
                for at, each in enumerate([*arguments, *keywords]):
                    visit(each, groups if function == "ave" and at and isinstance(each, ast.Name) else others)
            case _:
                for child in ast.iter_child_nodes(node):
                    visit(child, into)

    for variable in variables:
        visit(Expression.of(variable).tree, others)
    return groups - others


def made_factors(variables: Iterable[str]) -> set[str]:
    """The columns that `variables` take as labels, even if they hold numbers."""
    found = set()
    for node in (each for variable in variables for each in ast.walk(Expression.of(variable).tree)):
        match node:
            case ast.Call(func=ast.Name(id="interaction" | "ave" as function), args=arguments):
                found |= {each.id for each in arguments[function == "ave" :] if isinstance(each, ast.Name)}
            case ast.Call(func=ast.Name(id="C"), args=[ast.Name(id=name), *_]):
                found.add(name)
    return found


def _bridges_gaps(node: ast.AST) -> bool:
    match node:
        case ast.Call(func=ast.Name(id=name)):
            return name in ("ifelse", "pmin", "pmax")
    return isinstance(node, ast.BoolOp | ast.MatMult)


def _percent_binds_tighter(node: ast.BinOp) -> ast.expr:
    """R reads `a * b %% c` as `a * (b %% c)`, where Python reads from the left."""
    left = node.left
    if (
        isinstance(node.op, ast.Mod | ast.FloorDiv | ast.MatMult)
        and isinstance(left, ast.BinOp)
        and isinstance(left.op, ast.Mult | ast.Div)
    ):
        return ast.BinOp(left.left, left.op, ast.BinOp(left.right, node.op, node.right))
    return node


def _range_binds_tightest(node: ast.BinOp) -> ast.expr:
    """R reads `x %in% 1:3` as `x %in% (1:3)`, and `1:3 * 2` as `(1:3) * 2`."""
    left, right = node.left, node.right
    if isinstance(left, ast.BinOp) and not isinstance(left.op, ast.Pow):
        if isinstance(right, ast.BinOp) and not isinstance(right.op, ast.Pow):
            raise MixsiftError("Put parentheses around a range that stands inside arithmetic, as in (1:3).")
        return ast.BinOp(left.left, left.op, _range_binds_tightest(ast.BinOp(left.right, node.op, right)))
    if isinstance(right, ast.BinOp) and not isinstance(right.op, ast.Pow):
        return ast.BinOp(_range_binds_tightest(ast.BinOp(left, node.op, right.left)), right.op, right.right)
    return node


class Interpreter:
    """Evaluates expressions on one table.

    `column` gives a column's values. `learned` holds what functions such as `scale` took from the
    rows they first saw: hand the same mapping to an interpreter on new rows to get the same bases.
    """

    def __init__(
        self,
        column: Callable[[str], Any],
        learned: dict[str, dict[str, Any]],
        functions: Mapping[str, Callable[..., Any]],
    ) -> None:
        self.column, self.learned, self.functions = column, learned, functions

    def __call__(self, expression: Expression) -> Any:
        try:
            with np.errstate(all="ignore"):
                return self.value(expression.tree)
        except (TypeError, ValueError, IndexError, OverflowError) as error:
            if isinstance(expression.tree, ast.Name):
                raise
            raise MixsiftError(f"Cannot compute {expression.text}: {str(error).rstrip('.')}.") from None

    def value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=float() as number):
                return np.float64(number)
            case ast.Constant():
                return node.value
            case ast.Name():
                return self.column(node.id)
            case ast.Call(func=ast.Name(id=name)):
                return self._call(name, node)
            case ast.UnaryOp(op=ast.Not()):
                return truths(1 - np.abs(np.sign(numbers(self.value(node.operand)))))
            case ast.UnaryOp():
                return numbers(self.value(node.operand)) * (-1 if isinstance(node.op, ast.USub) else 1)
            case ast.BoolOp():
                return _joined([self.value(each) for each in node.values], deciding=isinstance(node.op, ast.Or))
            case ast.Compare():
                return _compare(_COMPARISONS[type(node.ops[0])], self.value(node.left), self.value(node.comparators[0]))
        assert isinstance(node, ast.BinOp)
        left, right = self.value(node.left), self.value(node.right)
        if isinstance(node.op, ast.MatMult):
            if is_text(left) or is_text(right):
                wanted = set(level_names(right))
                return np.array([each in wanted for each in texts(left)])
            return np.isin(numbers(left), numbers(right))
        if isinstance(node.op, ast.LShift):
            if abs(float(right) - float(left)) > 1e5:
                raise ValueError("the range is too long")
            step = 1 if right >= left else -1
            return np.arange(float(left), float(right) + step * 1e-9, step)
        return _ARITHMETIC[type(node.op)](*side_by_side(left, right))

    def _call(self, name: str, node: ast.Call) -> Any:
        if name == _PARENTHESES:
            return self.value(node.args[0])
        if name not in self.functions and name not in FUNCTIONS:
            raise unknown("function", name, [*FUNCTIONS, *self.functions])
        arguments = [self.value(each) for each in node.args]
        keywords = {str(each.arg).replace(".", "_"): self.value(each.value) for each in node.keywords}
        if name in self.functions:
            return np.asarray(self.functions[name](*map(_plain, arguments), **keywords))
        function, keywords = FUNCTIONS[name], {key.lower(): value for key, value in keywords.items()}
        signature = _signature(function)
        if "learned" in signature.parameters:
            arguments.insert(0, self.learned.setdefault(ast.dump(node), {}))
        try:
            signature.bind(*arguments, **keywords)
        except TypeError:
            names = (each.replace("_", ".") for each in signature.parameters if each != "learned")
            raise ValueError(f"the arguments of {name} are {', '.join(names)}") from None
        return function(*arguments, **keywords)


_signature = functools.cache(inspect.signature)


def _plain(value: Any) -> Any:
    """A value as a user's own function gets it."""
    if isinstance(value, Dates):
        return value.stamps.to_numpy()
    if not isinstance(value, Labels):
        return numbers(value) if np.asarray(value).dtype == object else value
    return np.array(value.levels)[value.codes] if value.codes.min() >= 0 else texts(value)


def _joined(values: list[Any], *, deciding: bool) -> Any:
    """`|` or `&`. One operand with the `deciding` value settles a row, even beside a gap."""
    operands = np.abs(np.sign(np.broadcast_arrays(*side_by_side(*values))))
    undecided = np.where(np.isnan(operands).any(axis=0), np.nan, not deciding)
    return truths(np.where((operands == deciding).any(axis=0), deciding, undecided))


def _compare(compare: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    if is_text(left) or is_text(right):
        if compare in (operator.eq, operator.ne):
            left, right = texts(left), texts(right)
            return truths(np.where(pd.isna(left) | pd.isna(right), np.nan, compare(left, right)))
        scale = next((side for side in (left, right) if isinstance(side, Labels) and side.ordered), None)
        if scale is None:
            raise ValueError("labels without an order can only be compared with == and !=")
        left, right = (_rank(side, scale.levels) for side in (left, right))
    left, right = side_by_side(left, right)
    return truths(np.where(np.isnan(left) | np.isnan(right), np.nan, compare(left, right)))


def _rank(side: Any, levels: tuple[str, ...]) -> Any:
    if isinstance(side, Labels):
        codes = side.with_levels(levels).codes
        return np.where(codes < 0, np.nan, codes)
    if label(side) not in levels:
        raise unknown("level", label(side), levels)
    return levels.index(label(side))
