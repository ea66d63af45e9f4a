"""Takes a transformed response, such as `log(y + 1)`, back to its own units."""

import ast
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mixsift.formulas.expressions import Expression, Interpreter
from mixsift.formulas.lexemes import quoted
from mixsift.formulas.values import numbers

Step = Callable[[np.ndarray], np.ndarray]
_INVERSES: dict[str, Step] = {
    "log": np.exp,
    "log2": np.exp2,
    "log10": lambda z: 10.0**z,
    "log1p": np.expm1,
    "exp": lambda z: np.log(np.maximum(z, 0)),
    "expm1": lambda z: np.log1p(np.maximum(z, -1)),
    "sqrt": lambda z: np.maximum(z, 0) ** 2,
    "asin": lambda z: np.sin(np.clip(z, -np.pi / 2, np.pi / 2)),
    "acos": lambda z: np.cos(np.clip(z, 0, np.pi)),
    "atan": lambda z: np.tan(np.clip(z, -np.pi / 2, np.pi / 2)),
    "tanh": lambda z: np.arctanh(np.clip(z, -1, 1)),
}
_SYMBOLS: dict[type, str] = {ast.Add: " + ", ast.Sub: " - ", ast.Mult: " * ", ast.Div: "/", ast.Pow: "^"}


class Inverse(NamedTuple):
    """`steps` undo the response's outer calls, one after the other, and leave the quantity `name`."""

    name: str
    steps: tuple[Step, ...] = ()

    def undo(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return functools.reduce(lambda found, step: step(found), self.steps, values)


class _Layer(NamedTuple):
    inner: ast.expr
    step: Step
    is_rescaling: bool = False


def inverse_of(response: str, interpreter: Interpreter) -> Inverse:
    """As much of the response as can be undone. Plain arithmetic, as in `y/100`, only names other units, and stays."""
    node, layers = Expression.of(response).tree, []
    while layer := _outer_layer(node, interpreter):
        layers.append(layer)
        node = layer.inner
    if all(layer.is_rescaling for layer in layers):
        return Inverse(response)
    return Inverse(_text(node), tuple(layer.step for layer in layers))


def _outer_layer(node: ast.expr, interpreter: Interpreter) -> _Layer | None:
    def value(part: ast.expr) -> Any:
        return numbers(interpreter.value(part))

    match node:
        case ast.Call(func=ast.Name(id=name)) if name in interpreter.functions:
            return None
        case ast.Call(func=ast.Name(id="I" | "("), args=[inner]):
            return _Layer(inner, np.asarray, True)
        case ast.Call(func=ast.Name(id="log"), args=[inner, *rest]) if rest or node.keywords:
            base = value([*rest, *(each.value for each in node.keywords)][0])
            return None if base.ndim else _Layer(inner, lambda z: base**z)
        case ast.Call(func=ast.Name(id="scale"), args=[inner, *_]):
            learned = interpreter.learned[ast.dump(node)]
            return _Layer(inner, lambda z: z * learned["spread"] + learned["shift"])
        case ast.Call(func=ast.Name(id=name), args=[inner]) if name in _INVERSES:
            return _Layer(inner, _INVERSES[name])
        case ast.UnaryOp(op=ast.USub()):
            return _Layer(node.operand, np.negative, True)
        case ast.BinOp(
            op=ast.Div(), left=ast.Name(id=share), right=ast.Call(args=[ast.BinOp(op=ast.Sub()) as rest])
        ) if ast.dump(rest.right) == ast.dump(ast.Name(share)) and not value(rest.left).ndim:  # The odds of a share.
            whole = value(rest.left)
            return _Layer(node.left, lambda z: whole / (1 + 1 / np.maximum(z, 0)))
        case ast.BinOp() if type(node.op) in _SYMBOLS:
            return _arithmetic_layer(node, value(node.left), value(node.right))
    return None


def _arithmetic_layer(node: ast.BinOp, left: np.ndarray, right: np.ndarray) -> _Layer | None:
    if (left.ndim == 0) == (right.ndim == 0):
        return None
    first = bool(left.ndim)
    inner, rows, constant = (node.left, left, right) if first else (node.right, right, left)
    match node.op:
        case ast.Add():
            return _Layer(inner, lambda z: z - constant, True)
        case ast.Sub():
            return _Layer(inner, lambda z: z + constant if first else constant - z, True)
        case ast.Mult():
            return _Layer(inner, lambda z: z / constant, True)
        case ast.Div() if first:
            return _Layer(inner, lambda z: z * constant, True)
        case ast.Div() if (rows > 0).all():
            return _Layer(inner, lambda z: 1 / np.maximum(z / constant, 0))
        case ast.Pow() if not first:
            return _Layer(inner, lambda z: np.log(np.maximum(z, 0)) / np.log(constant))
        case ast.Pow() if (rows >= 0).all():
            return _Layer(inner, lambda z: np.maximum(z, 0) ** (1 / constant))
    return None


def _text(node: ast.expr) -> str:
    match node:
        case ast.Name():
            return quoted(node.id)
        case ast.Constant(value=float() as number):
            return f"{number:g}"
        case ast.BinOp() if type(node.op) in _SYMBOLS:
            return _text(node.left) + _SYMBOLS[type(node.op)] + _text(node.right)
        case ast.Call(func=ast.Name(id=name)) if not node.keywords:
            return f"{name.strip('(')}({', '.join(map(_text, node.args))})"
    return ast.unparse(node)
