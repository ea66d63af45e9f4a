"""Arithmetic as trees: read from a formula, differentiated exactly, and evaluated on arrays."""

import ast
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special

from mixsift.errors import MixsiftError, unknown
from mixsift.formulas.expressions import Expression

Tree = float | str | tuple
"""A number, a name, or an operation followed by its arguments."""


def _chain(left: Any, right: Any) -> Any:
    """A product in which zero beats infinity, as it does in the slope of `x^b` at x = 0."""
    product = left * right
    return np.where((left == 0) | (right == 0), 0.0, product) if np.isnan(np.sum(product)) else product


_FUNCTIONS: dict[str, tuple[Callable[..., Any], str]] = {
    "exp": (np.exp, "exp(u)"),
    "expm1": (np.expm1, "exp(u)"),
    "log": (np.log, "1/u"),
    "log1p": (np.log1p, "1/(1 + u)"),
    "sin": (np.sin, "cos(u)"),
    "cos": (np.cos, "-sin(u)"),
    "tan": (np.tan, "1 + tan(u)^2"),
    "asin": (np.arcsin, "(1 - u^2)^-0.5"),
    "acos": (np.arccos, "-(1 - u^2)^-0.5"),
    "atan": (np.arctan, "1/(1 + u^2)"),
    "sinh": (np.sinh, "cosh(u)"),
    "cosh": (np.cosh, "sinh(u)"),
    "tanh": (np.tanh, "cosh(u)^-2"),
    "abs": (np.abs, "sign(u)"),
    "sign": (np.sign, "0"),
    "plogis": (special.expit, "plogis(u)*plogis(-u)"),
    "softplus": (lambda u: np.logaddexp(0, u), "plogis(u)"),
    "pnorm": (special.ndtr, "0.3989422804014327*exp(-u^2/2)"),
    "erf": (special.erf, "1.1283791670955126*exp(-u^2)"),
}
"""Each function of one argument, with its derivative."""

_SHORTHANDS = {
    "(": "u",
    "I": "u",
    "sqrt": "u^0.5",
    "log2": "log(u)/log(2)",
    "log10": "log(u)/log(10)",
    "arcsin": "asin(u)",
    "arccos": "acos(u)",
    "arctan": "atan(u)",
    "pmax": "u*(u >= v) + v*(u < v)",
    "pmin": "u*(u <= v) + v*(u > v)",
}
_COMPARISONS = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal, "==": np.equal}
_SYMBOLS: dict[type, str] = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "^"}
_SYMBOLS |= {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "=="}
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "chain": _chain,
    **{symbol: lambda u, v, compare=compare: compare(u, v) * 1.0 for symbol, compare in _COMPARISONS.items()},
    **{name: function for name, (function, _) in _FUNCTIONS.items()},
}


@functools.lru_cache(maxsize=1024)
def read(text: str) -> Tree:
    """The tree of `text`, which may hold arithmetic and nothing else."""
    return _convert(Expression.of(text).tree)


def _convert(node: ast.expr) -> Tree:
    match node:
        case ast.Constant(value=float() as number):
            return number
        case ast.Name():
            return node.id
        case ast.UnaryOp(op=ast.USub()):
            return apply("*", -1.0, _convert(node.operand))
        case ast.UnaryOp(op=ast.UAdd()):
            return _convert(node.operand)
        case ast.BinOp(left=left, op=op, right=right) | ast.Compare(left=left, ops=[op], comparators=[right]):
            if type(op) in _SYMBOLS:
                return apply(_SYMBOLS[type(op)], _convert(left), _convert(right))
        case ast.Call(func=ast.Name(id=name)):
            if name not in _FUNCTIONS and name not in _SHORTHANDS:
                raise unknown("function for curves called", name, [*_FUNCTIONS, *list(_SHORTHANDS)[1:]])
            meaning = (name, "u") if name in _FUNCTIONS else read(_SHORTHANDS[name])
            slots = names(meaning)
            if node.keywords or len(node.args) != len(slots):
                raise MixsiftError(f"In a curve, {name}() takes {len(slots)} unnamed argument{'s' * (len(slots) > 1)}.")
            arguments = [_convert(each) for each in node.args]
            if len(slots) > 1 and len(str(arguments)) > 5000:
                raise MixsiftError(f"The arguments of {name}() are too long or nest too deeply.")
            return substitute(meaning, dict(zip(slots, arguments, strict=True)))
    raise MixsiftError("A curve holds only numbers, names, + - * / ^, comparisons and functions such as exp().")


def apply(operation: str, *arguments: Tree) -> Tree:
    """The tree of an operation, without its zeros and ones."""
    if all(isinstance(each, float) for each in arguments):
        with np.errstate(all="ignore"):
            return float(_OPERATIONS[operation](*arguments))
    match operation, *arguments:
        case ("*" | "chain" | "/", 0.0, _) | ("*" | "chain", _, 0.0):
            return 0.0
        case ("+" | "-", kept, 0.0) | ("+", 0.0, kept) | ("*" | "chain" | "/" | "^", kept, 1.0):
            return kept
        case ("*" | "chain", 1.0, kept):
            return kept
    return (operation, *arguments)


def substitute(tree: Tree, replacements: Mapping[str, Tree]) -> Tree:
    if isinstance(tree, tuple):
        return apply(tree[0], *(substitute(each, replacements) for each in tree[1:]))
    return replacements.get(tree, tree) if isinstance(tree, str) else tree


@functools.lru_cache(maxsize=8192)
def names(tree: Tree) -> tuple[str, ...]:
    """The names in `tree`, in the order of their first use."""
    if isinstance(tree, tuple):
        return tuple(dict.fromkeys(name for each in tree[1:] for name in names(each)))
    return (tree,) if isinstance(tree, str) else ()


def derivative(tree: Tree, name: str) -> Tree:
    if not isinstance(tree, tuple):
        return float(tree == name)
    operation, u, v = tree[0], tree[1], tree[-1]
    if name not in names(tree) or operation in _COMPARISONS:
        return 0.0
    du = derivative(u, name)
    if operation in _FUNCTIONS:
        return apply("chain", substitute(read(_FUNCTIONS[operation][1]), {"u": u}), du)
    dv = derivative(v, name)
    if operation in "+-":
        return apply(operation, du, dv)
    if operation in ("*", "chain"):
        return apply("+", apply("chain", du, v), apply("chain", u, dv))
    if operation == "/":
        return apply("-", apply("/", du, v), apply("chain", tree, apply("chain", apply("/", 1.0, v), dv)))
    by_base = apply("chain", apply("*", v, apply("^", u, apply("-", v, 1.0))), du)
    return apply("+", by_base, apply("chain", apply("chain", tree, apply("log", u)), dv))


def is_linear(tree: Tree, among: Collection[str]) -> bool:
    """Whether `tree` is an affine function of the names `among`, taken together."""
    if not isinstance(tree, tuple):
        return True
    involved = [any(name in among for name in names(each)) for each in tree[1:]]
    if not any(involved):
        return True
    allowed = tree[0] in ("+", "-") or (tree[0] == "*" and not all(involved)) or (tree[0] == "/" and not involved[1])
    return allowed and all(is_linear(each, among) for each in tree[1:])


class Program:
    """Evaluates several trees at once, computing each shared part once. Values broadcast as in NumPy."""

    def __init__(self, trees: Sequence[Tree]) -> None:
        self.slots: dict[Tree, int] = {}
        """Each step in order: a number, a name, or an operation followed by the slots of its arguments."""
        self.outputs = [self._place(tree) for tree in trees]

    def _place(self, tree: Tree) -> int:
        step = (tree[0], *map(self._place, tree[1:])) if isinstance(tree, tuple) else tree
        return self.slots.setdefault(step, len(self.slots))

    def __call__(self, values: Mapping[str, Any]) -> list[Any]:
        results: list[Any] = []
        with np.errstate(all="ignore"):
            for step in self.slots:
                if isinstance(step, tuple):
                    results.append(_OPERATIONS[step[0]](*[results[slot] for slot in step[1:]]))
                else:
                    results.append(values[step] if isinstance(step, str) else step)
        return [results[slot] for slot in self.outputs]
