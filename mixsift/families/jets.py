"""Exact derivatives of a row's loss, worked out while its kernel is compiled.

A family writes its loss once, as arithmetic on `Jet`s. A jet is a truncated Taylor series whose coefficients are
machine instructions, so running that arithmetic writes straight-line code for the loss and for just the derivatives
that a model needs. Comparisons give conditions for `where`; a Python `if` sees only what is fixed at compile time.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils

from mixsift.compiled import inlined
from mixsift.families import elementary

Monomial = tuple[int, ...]
"""The variables that a derivative is taken in, sorted."""
Derivatives = tuple[float, float, float, float]
_FLAGS = ("contract",)


class Emitter(NamedTuple):
    """Where the instructions go, and which derivatives are wanted."""

    context: Any
    builder: Any
    wanted: frozenset[Monomial]

    def constant(self, value: Any) -> Any:
        return ir.Constant(ir.DoubleType(), float(value)) if isinstance(value, int | float) else value

    def times(self, a: Any, b: Any) -> Any:
        if isinstance(a, float) and isinstance(b, float):
            return a * b
        if isinstance(a, float):
            a, b = b, a
        return a if isinstance(b, float) and b == 1 else self.builder.fmul(a, self.constant(b), flags=_FLAGS)

    def plus(self, a: Any, b: Any) -> Any:
        if isinstance(a, float) and isinstance(b, float):
            return a + b
        return self.builder.fadd(self.constant(a), self.constant(b), flags=_FLAGS)

    def memo(self, size: int) -> Any:
        """Room for `size` numbers that a kernel wants to keep from row to row. They are zero before the first row."""
        with self.builder.goto_entry_block():
            room = cgutils.alloca_once(self.builder, ir.ArrayType(ir.DoubleType(), size), zfill=True)
            return cgutils.gep_inbounds(self.builder, room, 0, 0)

    def call(self, kernel: Any, *arguments: Any) -> Any:
        """A compiled kernel's result. Arguments are instructions, floats, truth values or whole numbers."""
        whole: dict[type, Any] = {int: ir.IntType(64), bool: ir.IntType(1)}
        values = [whole.get(type(each), self.constant)(each) for each in arguments]
        kinds: dict[str, Any] = {"double": types.float64, "i64": types.int64, "i1": types.boolean}
        kinds["double*"] = kinds["ptr"] = types.CPointer(types.float64)
        callee = types.Dispatcher(kernel)
        signature = callee.get_call_type(self.context.typing_context, tuple(kinds[str(v.type)] for v in values), {})
        return self.context.get_function(callee, signature)(self.builder, values)


class Condition(NamedTuple):
    emitter: Emitter
    truth: Any

    def __and__(self, other: Condition) -> Condition:
        return Condition(self.emitter, self.emitter.builder.and_(self.truth, other.truth))

    def __or__(self, other: Condition) -> Condition:
        return Condition(self.emitter, self.emitter.builder.or_(self.truth, other.truth))

    def __invert__(self) -> Condition:
        return Condition(self.emitter, self.emitter.builder.not_(self.truth))


class Jet:
    """`terms` holds the Taylor coefficient of each monomial that is not zero; the empty monomial's is the value."""

    def __init__(self, emitter: Emitter, terms: dict[Monomial, Any]) -> None:
        self.emitter, self.terms = emitter, terms

    @property
    def value(self) -> Jet:
        """The value alone, as a constant."""
        return Jet(self.emitter, {(): self.terms[()]})

    @property
    def change(self) -> Jet:
        """The derivatives alone. Added to a value that is computed in another way, they keep the digits of both."""
        return Jet(self.emitter, {key: each for key, each in self.terms.items() if key})

    def constant(self, value: float) -> Jet:
        """A number as a jet of the same kernel."""
        return self._lifted(value)

    def _lifted(self, other: Jet | float) -> Jet:
        return other if isinstance(other, Jet) else Jet(self.emitter, {(): float(other)})

    def __add__(self, other: Jet | float) -> Jet:
        terms = dict(self.terms)
        for key, each in self._lifted(other).terms.items():
            terms[key] = self.emitter.plus(terms[key], each) if key in terms else each
        return Jet(self.emitter, terms)

    def __mul__(self, other: Jet | float) -> Jet:
        emitter, terms = self.emitter, dict[Monomial, Any]()
        for (left, a), (right, b) in itertools.product(self.terms.items(), self._lifted(other).terms.items()):
            if (key := tuple(sorted(left + right))) in emitter.wanted:
                terms[key] = emitter.plus(terms[key], emitter.times(a, b)) if key in terms else emitter.times(a, b)
        return Jet(emitter, terms)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Jet:
        return self * -1.0

    def __sub__(self, other: Jet | float) -> Jet:
        return self + -self._lifted(other)

    def __rsub__(self, other: float) -> Jet:
        return -self + other

    def __truediv__(self, other: Jet | float) -> Jet:
        return self * (1.0 / other)

    def __rtruediv__(self, other: float) -> Jet:
        inverse = self._inverse
        return self._composed([inverse, -inverse, 2 * inverse, -6 * inverse], inverse) * other

    def _compared(self, relation: str, other: Jet | float) -> Condition:
        sides = (self.emitter.constant(each.terms[()]) for each in (self, self._lifted(other)))
        return Condition(self.emitter, self.emitter.builder.fcmp_ordered(relation, *sides))

    def __lt__(self, other: Jet | float) -> Condition:
        return self._compared("<", other)

    def __gt__(self, other: Jet | float) -> Condition:
        return self._compared(">", other)

    @property
    def _inverse(self) -> Jet:
        return Jet(self.emitter, {(): self.emitter.builder.fdiv(*map(self.emitter.constant, (1.0, self.terms[()])))})

    def _composed(self, derivatives: list[Jet], unit: Jet | float = 1.0) -> Jet:
        """A function of this jet, from its value and first three derivatives with respect to the jet times `unit`."""
        step = self.change * unit
        square = step * step
        first, second, third = derivatives[1], derivatives[2] * 0.5, derivatives[3] * (1 / 6)
        return derivatives[0] + step * first + square * second + square * step * third

    def through(self, kernel: Callable[..., Derivatives], *more: Any, relative: bool = False) -> Jet:
        """f of this jet. `kernel(x, *more)` gives f, f', f'' and f‴; or if `relative`, f, x f', x² f'' and x³ f‴."""
        return self._composed(results(kernel, 4, self, *more), self._inverse if relative else 1.0)


def results(kernel: Callable[..., Any], count: int, first: Jet, *more: Any) -> list[Jet]:
    """The `count` numbers that a kernel gives for the values of its arguments, as constants."""
    given = [each.terms[()] if isinstance(each, Jet) else getattr(each, "truth", each) for each in (first, *more)]
    found, builder = first.emitter.call(kernel, *given), first.emitter.builder
    return [Jet(first.emitter, {(): builder.extract_value(found, at)}) for at in range(count)]


def where(condition: Condition, yes: Jet | float, no: Jet | float) -> Jet:
    """`yes if condition else no`. Both are computed, and a NaN in the one not chosen does no harm."""
    emitter = condition.emitter
    both: list[dict[Monomial, Any]] = [each.terms if isinstance(each, Jet) else {(): each} for each in (yes, no)]
    first, second = both
    pairs = {key: [emitter.constant(each.get(key, 0.0)) for each in (first, second)] for key in first | second}
    return Jet(emitter, {key: emitter.builder.select(condition.truth, *pair) for key, pair in pairs.items()})


def with_slopes(value: Jet, *slopes: tuple[Jet, Jet]) -> Jet:
    """A function with this `value`, whose differential is the sum of slope · dx over the pairs (slope, x).

    Where a loss is a small difference of large terms, its slopes can often be written so that they are not.
    """
    emitter, change = value.emitter, value.value.change
    for slope, x in slopes:
        change += slope * Jet(
            emitter, {key: emitter.times(each, float(len(key))) for key, each in x.change.terms.items()}
        )
    return value.value + Jet(emitter, {key: emitter.times(each, 1 / len(key)) for key, each in change.terms.items()})


def clip(x: Jet, limit: float) -> Jet:
    """x with its value held within ±limit, and its derivatives as they were, so that they still point back."""
    return where(x < -limit, -limit, where(x > limit, limit, x.value)) + x.change


@inlined
def _exp(x: float) -> Derivatives:
    value = elementary.exp(x)
    return value, value, value, value


@inlined
def _expm1(x: float) -> Derivatives:
    value = elementary.exp(x)
    return elementary.expm1(x), value, value, value


@inlined
def _log(x: float, excess: float) -> Derivatives:
    return elementary.log_near_one(x, excess), 1.0, -1.0, 2.0


@inlined
def _remainder_slope(x: float) -> Derivatives:
    _, first, second, third = elementary.gamma_remainder(x)
    return first, first + second, 2.0 * second + third, 0.0


def exp(x: Jet) -> Jet:
    return x.through(_exp)


def expm1(x: Jet) -> Jet:
    return x.through(_expm1)


def log(x: Jet, excess: Jet | None = None) -> Jet:
    """`excess` is x - 1, where that is known to more digits than x holds. The derivatives are then taken from it."""
    if excess is None:
        return x.through(_log, x - 1.0, relative=True)
    return (x.value + excess.change).through(_log, excess, relative=True)


def gamma_remainder(x: Jet) -> Jet:
    """log Γ(x) - x log x + x, which stays small for large x."""
    return x.through(elementary.gamma_remainder, relative=True)


def gamma_remainder_slope(x: Jet) -> Jet:
    """The slope of `gamma_remainder` in log x, for `with_slopes`."""
    return x.through(_remainder_slope, relative=True)
