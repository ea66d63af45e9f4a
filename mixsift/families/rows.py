"""The calling convention of a row kernel, and the kernel that a loss written in jets compiles to.

A model has L linear predictors, or *channels*, of which the first R are *curved*: random effects may enter them.
Each other input of the loss is a *slot*: an extra parameter φ, a channel that is not curved, or their difference.

    rows(eta, response, phi, out, first, last)

fills columns `first` to `last` of `out` from `eta` (L, n) and `response` (any, n). With f the row's weighted negative
log-likelihood less its constant, g = ∂f/∂η and W = ∂²f/∂η² over the curved channels, and W packed as its lower
triangle by rows (T entries), the rows of `out` are

    f;  g (R);  W (T);  what `skew` needs;  then for each slot s:  ∂f/∂s;  ∂g/∂s (R);  ∂W/∂s (T).

    skew(out, leverage, result, first, last)

sets `result` (R, n) to ½ ∂/∂η of Σ_ab C_ab W_ab, with C in `leverage`, packed as W is.
"""

import inspect
import math
import threading
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from mixsift.compiled import by_address, caller, entry, intrinsic, span
from mixsift.families.jets import Emitter, Jet, Monomial

_MATRIX = types.float64[:, ::1]
ROWS = types.int64(_MATRIX, _MATRIX, types.float64[::1], _MATRIX, types.int64, types.int64)
SKEW = types.int64(_MATRIX, _MATRIX, _MATRIX, types.int64, types.int64)
call_rows, call_skew = caller(ROWS), caller(SKEW)

NONE = -1
_COMPILED: dict[tuple[Any, ...], Any] = {}
_COMPILING = threading.Lock()


class Slot(NamedTuple):
    """φ[`phi` + j] + `sign` · η[`channel` + j], where j is the row's entry in `index_row` of the response, or 0."""

    phi: int = NONE
    channel: int = NONE
    index_row: int = NONE
    sign: int = 1


class Row(NamedTuple):
    """What a loss is computed from."""

    response: list[Jet]
    eta: list[Jet]
    """The curved channels."""
    slots: list[Jet]


class KernelShape(NamedTuple):
    """What a kernel reads."""

    n_response: int
    n_curved: int
    slots: tuple[Slot, ...]

    @property
    def outputs(self) -> list[Monomial]:
        """The derivative in each row of `out`. Variables are the curved channels and then the slots."""
        curved = range(self.n_curved)
        pairs = [(b, a) for a in curved for b in range(a + 1)]
        own: list[Monomial] = [(), *((a,) for a in curved), *pairs]
        thirds = [tuple(sorted((*pair, c))) for c in curved for pair in pairs]
        return [*own, *thirds, *((*each, self.n_curved + s) for s in range(len(self.slots)) for each in own)]


def packed_places(size: int) -> np.ndarray:
    """Where each entry of a symmetric matrix is in its lower triangle by rows."""
    high, low = np.maximum.outer(range(size), range(size)), np.minimum.outer(range(size), range(size))
    return np.asarray(high * (high + 1) // 2 + low)


def kernel_address(source: Callable[..., Any], signature: Any = ROWS) -> int:
    """The address of a kernel that is written out, compiled on first use."""
    return _address((source,), lambda: by_address(source, signature))


def derived_address(loss: Callable[[Row], Jet], shape: KernelShape, owner: type, variant: tuple[Any, ...]) -> int:
    """The address of the kernel of `loss`, which the class `owner`, `shape` and `variant` determine."""
    key = (owner.__qualname__, shape, variant)
    return _address((owner, key), lambda: by_address(_rows_of(loss, shape), ROWS, key, inspect.getfile(owner)))


def _address(key: tuple[Any, ...], compile_it: Callable[[], Any]) -> int:
    with _COMPILING:
        if key not in _COMPILED:
            _COMPILED[key] = compile_it()
        return int(_COMPILED[key].address)


def _rows_of(loss: Callable[[Row], Jet], shape: KernelShape) -> Callable[..., int]:
    @intrinsic
    def loop(typing_context: Any, eta: Any, response: Any, phi: Any, out: Any, first: Any, last: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pairs = zip(signature.args[:4], values, strict=False)
            arrays = [context.make_array(kind)(context, builder, each) for kind, each in pairs]
            _Loop(Emitter(context, builder, frozenset(shape.outputs)), shape, *arrays).write(loss, *values[4:])
            return context.get_constant(types.int64, 0)

        return ROWS, generate

    def rows(eta: Any, response: Any, phi: Any, out: Any, first: int, last: int) -> int:
        return loop(eta, response, phi, out, first, last)

    return rows


class _Loop:
    """Writes the loop over rows. Every access is marked as independent of other rows', so that it vectorises."""

    def __init__(self, emitter: Emitter, shape: KernelShape, eta: Any, response: Any, phi: Any, out: Any) -> None:
        self.emitter, self.builder, self.shape = emitter, emitter.builder, shape
        self.eta, self.response, self.phi, self.out = eta, response, phi, out
        module = self.builder.module
        domain = module.add_metadata(["rows"])
        self.scopes = [module.add_metadata([f"array row {at}", domain]) for at in range(len(shape.outputs) + 1)]

    def write(self, loss: Callable[[Row], Jet], first: Any, last: Any) -> None:
        emitter, builder, shape = self.emitter, self.builder, self.shape
        with cgutils.for_range_slice(builder, first, last, first.type(1)) as (i, _):
            response = [self._read(self.response, i.type(k), i) for k in range(shape.n_response)]
            values = [self._read(self.eta, i.type(k), i) for k in range(shape.n_curved)]
            values += [self._slot(slot, response, i) for slot in shape.slots]
            inputs = [Jet(emitter, {(): value, (at,): 1.0}) for at, value in enumerate(values)]
            constants = [Jet(emitter, {(): each}) for each in response]
            terms = loss(Row(constants, inputs[: shape.n_curved], inputs[shape.n_curved :])).terms
            for at, key in enumerate(shape.outputs):
                repeats = float(math.prod(map(math.factorial, Counter(key).values())))
                derivative = emitter.constant(emitter.times(terms.get(key, 0.0), repeats))
                self._apart(builder.store(derivative, self._place(self.out, i.type(at), i)), at + 1)

    def _slot(self, slot: Slot, response: list[Any], i: Any) -> Any:
        builder, parts = self.builder, []
        index = i.type(0) if slot.index_row == NONE else builder.fptosi(response[slot.index_row], ir.IntType(32))
        index = builder.sext(index, i.type)
        if slot.phi != NONE:
            parts.append(self._apart(builder.load(builder.gep(self.phi.data, [builder.add(index, i.type(slot.phi))]))))
        if slot.channel != NONE:
            channel = self._read(self.eta, builder.add(index, i.type(slot.channel)), i)
            parts.append(self.emitter.times(channel, float(slot.sign)))
        return self.emitter.plus(*parts) if len(parts) == 2 else parts[0]

    def _place(self, array: Any, row: Any, i: Any) -> Any:
        width = self.builder.extract_value(array.shape, 1)
        return self.builder.gep(array.data, [self.builder.add(self.builder.mul(row, width), i)], inbounds=True)

    def _read(self, array: Any, row: Any, i: Any) -> Any:
        return self._apart(self.builder.load(self._place(array, row, i)))

    def _apart(self, access: Any, scope: int = 0) -> Any:
        """Scope 0 holds all the inputs, and each row of `out` has its own."""
        metadata = self.builder.module.add_metadata
        access.set_metadata("alias.scope", metadata([self.scopes[scope]]))
        access.set_metadata("noalias", metadata(self.scopes[:scope] + self.scopes[scope + 1 :]))
        return access


def skew_from_thirds(out: Any, leverage: Any, result: Any, first: int, last: int) -> int:
    """The `skew` of a derived kernel, whose `out` holds ∂W/∂η_c for each channel c in turn."""
    size, packed = len(result), len(leverage)
    for c in range(size):
        for a in range(size):
            for b in range(a + 1):
                at, share, kept = a * (a + 1) // 2 + b, 0.5 if a == b else 1.0, a + b > 0
                third = out[1 + size + (c + 1) * packed + at]
                for i in span(first, last):
                    result[c, i] = share * third[i] * leverage[at, i] + (result[c, i] if kept else 0.0)
    return 0


@entry
def run_rows(address: int, eta: Any, response: Any, phi: Any, out: Any) -> None:
    call_rows(address, (eta, response, phi, out, 0, eta.shape[1]))
