"""Hands a NamedTuple of arrays and whole numbers to a C function, through the one pointer that a sampler passes on."""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from mixsift.compiled import intrinsic

_WIDTH = 9
"""Room for an address, and the shape and strides of four axes."""


def table_of(members: tuple[Any, ...]) -> np.ndarray:
    """A row for each member. It holds addresses only, so the members must outlive it."""
    table = np.zeros((len(members), _WIDTH), np.int64)
    for row, each in zip(table, members, strict=True):
        words = [each.ctypes.data, *each.shape, *each.strides] if isinstance(each, np.ndarray) else [each]
        row[: len(words)] = words
    return table


def reader(kind: Any) -> Any:
    """`read(pointer)` for use in kernels: the tuple of numba type `kind` whose table lies at the pointer."""

    @intrinsic
    def read(typing_context: Any, pointer: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            table, members = builder.bitcast(values[0], context.get_value_type(types.int64).as_pointer()), []
            for at, each in enumerate(kind):
                first, *rest = (builder.load(cgutils.gep(builder, table, at * _WIDTH + k)) for k in range(_WIDTH))
                if isinstance(each, types.Array):
                    array = context.make_array(each)(context, builder)
                    data, size = builder.inttoptr(first, array.data.type), each.dtype.bitwidth // 8
                    shape, strides = rest[: each.ndim], rest[each.ndim : 2 * each.ndim]
                    context.populate_array(array, data=data, shape=shape, strides=strides, itemsize=size, meminfo=None)
                    first = array._getvalue()
                members.append(first)
            return context.make_tuple(builder, kind, members)

        return kind(pointer), generate

    return read
