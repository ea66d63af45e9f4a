"""How kernels are compiled, cached and called.

A kernel allocates nothing: Python hands it every array. That removes reference counting from the
loops, so threads share no counter, and it halves the time to compile.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numba
from numba import extending, types
from numba.core import event
from numba.core.ccallback import CFunc

from mixsift.kernel_cache import KernelCache

# No `nnan` or `ninf`: kernels report trouble as NaN and infinity. No `reassoc`, except in sums.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}
_INNER: Any = _OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": False}

intrinsic: Callable[..., Any] = extending.intrinsic
"""A function that writes its own machine instructions."""

kernel: Callable[..., Any] = numba.njit(**_INNER)
"""A function that only other kernels call."""

inlined: Callable[..., Any] = numba.njit(**_INNER | {"forceinline": True})
"""A kernel merged into its caller, so that a loop around it can vectorise."""

summing: Callable[..., Any] = numba.njit(**_INNER | {"fastmath": {"contract", "reassoc", "nsz"}})
"""A kernel whose sum may be added up in any order."""


@inlined
def span(first: int, last: int) -> Any:
    """The range of rows, unsigned: an index that might be negative would stop the loop from vectorising."""
    return range(types.uintp(first), types.uintp(last))


@intrinsic
def out_of_line(typing_context: Any) -> Any:
    """Keeps the calling kernel from being copied into its callers. Each copy of a loop is slow to compile."""

    def generate(context: Any, builder: Any, *_: Any) -> Any:
        builder.function.attributes.add("noinline")
        return context.get_dummy_value()

    return types.none(), generate


def entry(function: Callable[..., Any]) -> Any:
    """A kernel that Python calls, cached on disk."""
    dispatcher = numba.njit(**_INNER | {"no_cpython_wrapper": False})(function)
    dispatcher._cache = KernelCache(function)
    return dispatcher


def by_address(function: Callable[..., Any], signature: Any, variant: object = "", source: str | None = None) -> Any:
    """`function` compiled on its own, for kernels to call through its `address`. Keep the result alive.

    A function that is made to order names what it depends on: its `variant`, and the file `source`.
    """
    options = {key: value for key, value in _OPTIONS.items() if key != "nogil"}
    compiled = CFunc(function, (signature.args, signature.return_type), {}, options)
    compiled._cache = KernelCache(function, variant, source)
    compiled.compile()
    return compiled


def caller(signature: Any) -> Any:
    """`call(address, arguments)` for use in kernels, where `address` is a C function of `signature`.

    A bare return type stands for a function of exactly the arguments given.
    """

    @intrinsic
    def call(typing_context: Any, address: Any, arguments: Any) -> Any:
        callee = signature(*arguments) if isinstance(signature, types.Type) else signature

        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            from llvmlite import ir

            given = [
                context.cast(builder, builder.extract_value(values[1], index), arguments[index], wanted)
                for index, wanted in enumerate(callee.args)
            ]
            function = ir.FunctionType(context.get_value_type(callee.return_type), [each.type for each in given])
            return builder.call(builder.inttoptr(values[0], function.as_pointer()), given)

        return callee.return_type(types.intp, arguments), generate

    return call


def generic(declaration: Callable[..., Any]) -> Any:
    """A kernel chosen, when compiled, by the NamedTuple class of its first argument.

    `@declaration.register(SomeClass)` adds a version. Only the versions that a model uses are compiled.
    """
    versions: dict[type, Callable[..., Any]] = {}

    def register(owner: type) -> Callable[[Callable[..., Any]], None]:
        return functools.partial(versions.__setitem__, owner)

    @extending.overload(declaration, jit_options=_INNER, strict=False)
    def choose(first: Any, *rest: Any) -> Any:
        return versions[first.instance_class]

    declaration.register = register  # type: ignore[attr-defined]
    return declaration


class _CompileNotice(event.Listener):
    """Says, once in a process, why the first use is slow."""

    said = False

    def on_start(self, started: Any) -> None:
        if not self.said and str(started.data["dispatcher"].py_func.__module__).startswith("mixsift."):
            self.said = True
            print(
                "mixsift: compiling its fitter for this machine; this happens once and is then cached.", file=sys.stderr
            )

    def on_end(self, ended: Any) -> None:
        """Nothing more is said."""


event.register("numba:compile", _CompileNotice())
