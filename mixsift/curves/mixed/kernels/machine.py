"""Runs a curve's arithmetic on the rows of one group."""

import math
from typing import NamedTuple

import numpy as np

from mixsift.compiled import kernel, out_of_line, span

OPERATIONS = (
    *("+", "-", "*", "/", "chain", "exp", "^", "log", "expm1", "log1p", "plogis", "softplus", "pnorm", "erf"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "abs", "sign", "<", "<=", ">", ">=", "=="),
)
"""An instruction's code is its place here."""
ADD, SUBTRACT, MULTIPLY, DIVIDE, CHAIN, EXP, POWER, LOG, EXPM1, LOG1P, PLOGIS, SOFTPLUS, PNORM, ERF = range(14)
SIN, COS, TAN, ASIN, ACOS, ATAN, SINH, COSH, TANH, ABS, SIGN, BELOW, AT_MOST, ABOVE, AT_LEAST = range(14, 29)
FIXED, VALUE, SLOPES, CURVATURES = range(4)
"""The stages of a tape: all that no random effect moves, then the rest of f, of its slopes and of their slopes."""


class Tape(NamedTuple):
    """Instructions over registers. The first registers hold the p parameters, and the next the predictors."""

    code: np.ndarray
    """(instructions, 5): the operation, its result, its two arguments, and whether a group's rows all agree."""
    stages: np.ndarray
    """Where each stage starts in `code`, and where the last ends."""
    varying: np.ndarray
    """(q,): the parameters that vary."""
    value: int
    slopes: np.ndarray
    """(p,): the registers of ∂f/∂φ."""
    curvatures: np.ndarray
    """(q, p): those of ∂²f/∂φ∂φ, for the q parameters that vary."""


@kernel
def _rare(operation: int, u: float, v: float) -> float:
    out_of_line()
    if operation == POWER:
        return u * u if v == 2.0 else u**v
    if operation == LOG:
        return np.log(u)
    if operation == EXPM1:
        return math.expm1(u)
    if operation == LOG1P:
        return np.log1p(u)
    if operation == PLOGIS:
        return 1.0 / (1.0 + math.exp(-u))
    if operation == SOFTPLUS:
        return (u if u > 0.0 else 0.0) + math.log1p(math.exp(-abs(u)))
    if operation == PNORM:
        return 0.5 * math.erfc(-u * 0.7071067811865476)
    if operation == ERF:
        return math.erf(u)
    if operation == SIN:
        return math.sin(u)
    if operation == COS:
        return math.cos(u)
    if operation == TAN:
        return math.tan(u)
    if operation == ASIN:
        return math.asin(u)
    if operation == ACOS:
        return math.acos(u)
    if operation == ATAN:
        return math.atan(u)
    if operation == SINH:
        return math.sinh(u)
    if operation == COSH:
        return math.cosh(u)
    if operation == TANH:
        return math.tanh(u)
    if operation == ABS:
        return abs(u)
    if operation == SIGN:
        return 1.0 if u > 0.0 else -1.0 if u < 0.0 else u
    if operation == BELOW:
        return 1.0 * (u < v)
    if operation == AT_MOST:
        return 1.0 * (u <= v)
    if operation == ABOVE:
        return 1.0 * (u > v)
    if operation == AT_LEAST:
        return 1.0 * (u >= v)
    return 1.0 * (u == v)


@kernel
def run(code: np.ndarray, first: int, last: int, registers: np.ndarray, n: int) -> None:
    """Carry out instructions `first` to `last` on the first n columns of `registers`."""
    out_of_line()
    for at in span(first, last):
        operation, to, u, v = code[at, 0], code[at, 1], code[at, 2], code[at, 3]
        if operation == ADD:
            for j in span(0, n):
                registers[to, j] = registers[u, j] + registers[v, j]
        elif operation == SUBTRACT:
            for j in span(0, n):
                registers[to, j] = registers[u, j] - registers[v, j]
        elif operation == MULTIPLY:
            for j in span(0, n):
                registers[to, j] = registers[u, j] * registers[v, j]
        elif operation == DIVIDE:
            for j in span(0, n):
                registers[to, j] = registers[u, j] / registers[v, j]
        elif operation == CHAIN:
            for j in span(0, n):
                left, right = registers[u, j], registers[v, j]
                registers[to, j] = 0.0 if (left == 0.0) | (right == 0.0) else left * right
        else:
            distinct = 1 if code[at, 4] else n
            for j in span(0, distinct):
                left = registers[u, j]
                registers[to, j] = math.exp(left) if operation == EXP else _rare(operation, left, registers[v, j])
            for j in span(distinct, n):
                registers[to, j] = registers[to, 0]
