"""H for several grouping factors: a sparse head, eliminated column by column, and a dense tail for LAPACK.

With nested factors the head is nearly everything and nothing fills in. With crossed factors the head
is the largest factor, and the tail is its Schur complement. Where most of their cells are filled, every column of the
head holds all the rows of the tail, and BLAS takes that *panel* whole.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types, uintp

from mixsift.backends.likelihood.kernels.effects import Effects
from mixsift.backends.likelihood.kernels.systems import add_cross_times, backward, factorise, forward, invert
from mixsift.backends.likelihood.kernels.vectors import add_scaled, copy, dot, fill
from mixsift.compiled import caller, entry, inlined, kernel, span

_call_lapack = caller(types.void(*[types.intp] * 5))
_call_syrk, _call_symm = (caller(types.void(*[types.intp] * count)) for count in (10, 12))


class Sparse(NamedTuple):
    """L in elimination order. `values` holds the head's columns, diagonal first, then the tail by columns."""

    column_start: np.ndarray
    """(head + 1,)"""
    row_of: np.ndarray
    """The row of each entry of the head."""
    order: np.ndarray
    """The entry of a vector that is eliminated at each step."""
    entries: np.ndarray
    """(3, cross): for each entry of a cross array, its place in `values` and its two places in a vector."""
    values: np.ndarray
    inverse: np.ndarray
    """H⁻¹ on the pattern of `values`."""
    permuted: np.ndarray
    """Scratch, a vector."""
    panels: np.ndarray
    """(2, head, tail): the panel, and its product with the tail's inverse. Without a panel it is (2, head, 0)."""
    lapack: np.ndarray
    """The addresses of dpotrf, dpotri, dsyrk and dsymm."""
    arguments: np.ndarray
    """Their 32-bit arguments: the letter L, the tail's size, a status, the letter N, and the head's size."""
    scalars: np.ndarray
    """-1, 0 and 1."""


@kernel
def _on_tail(system: Sparse, routine: int, values: Any) -> bool:
    letter = system.arguments.ctypes.data
    tail = values.ctypes.data + 8 * len(system.row_of)
    _call_lapack(system.lapack[routine], (letter, letter + 4, tail, letter + 4, letter + 8))
    return bool(system.arguments[2] == 0)


@kernel
def _subtract_panel(system: Sparse) -> None:
    """tail -= panel panel'."""
    at, minus_one, panel = system.arguments.ctypes.data, system.scalars.ctypes.data, system.panels.ctypes.data
    tail, size = system.values.ctypes.data + 8 * len(system.row_of), at + 4
    _call_syrk(system.lapack[2], (at, at + 12, size, at + 16, minus_one, panel, size, minus_one + 16, tail, size))


@kernel
def _multiply_panel(system: Sparse) -> None:
    """Set the product of the tail's inverse and the panel."""
    at, zero, panel = system.arguments.ctypes.data, system.scalars.ctypes.data + 8, system.panels.ctypes.data
    tail, size, product = system.inverse.ctypes.data + 8 * len(system.row_of), at + 4, panel + 4 * system.panels.size
    _call_symm(system.lapack[3], (at, at, size, at + 16, zero + 8, tail, size, panel, size, zero, product, size))


@inlined
def _tail_origin(system: Sparse, column: int) -> int:
    """Where row 0 of a column of the tail would be in `values`."""
    head = len(system.column_start) - 1
    return int(len(system.row_of) + (column - head) * (len(system.order) - head) - head)


@inlined
def _seek(row_of: Any, row: int, low: int, high: int) -> int:
    """The entry from `low` up to `high` that is in `row`, usually the first or the next."""
    while row_of[low] != row:
        middle = (low + high) // 2
        if row_of[low + 1] == row:
            return low + 1
        low, high = (middle, high) if row_of[middle] <= row else (low, middle)
    return low


@factorise.register(Sparse)
def _factorise(system: Sparse, effects: Effects, matrix: Any) -> float:
    values, start, row_of, place = system.values, system.column_start, system.row_of, system.entries[0]
    head, size, dense = len(start) - 1, len(system.order), system.panels.shape[2]
    fill(values, 0.0)
    for k in span(0, len(matrix)):
        values[uintp(place[k])] = matrix[k]
    half_log_det = 0.0
    for j in range(head):
        pivot, end = np.sqrt(1.0 + values[start[j]]), start[j + 1]
        values[start[j]] = pivot
        half_log_det += np.log(pivot)
        reciprocal = 1.0 / pivot
        for p in span(start[j] + 1, end):
            values[p] *= reciprocal
        if dense:
            copy(system.panels[0, j], values[end - dense : end])
            for p in range(start[j] + 1, end - dense):
                add_scaled(values, start[row_of[p]], -values[p], values, p, end - p)
            continue
        for p in range(start[j] + 1, end):
            k, scale = row_of[p], values[p]
            if k >= head:
                origin = _tail_origin(system, k)
                for q in span(p, end):
                    values[uintp(origin + row_of[q])] -= scale * values[q]
                continue
            found = start[k]
            for q in range(p, end):
                found = _seek(row_of, row_of[q], found, start[k + 1])
                values[found] -= scale * values[q]
    if dense:
        _subtract_panel(system)
    for j in range(head, size):
        values[_tail_origin(system, j) + j] += 1.0
    if not (half_log_det < np.inf and _on_tail(system, 0, values)):
        return np.nan
    for j in range(head, size):
        half_log_det += np.log(values[_tail_origin(system, j) + j])
    return half_log_det


@forward.register(Sparse)
def _forward(system: Sparse, effects: Effects, vector: Any) -> None:
    values, start, x, size = system.values, system.column_start, system.permuted, len(system.order)
    dense = system.panels.shape[2]
    for j in range(size):
        x[j] = vector[system.order[j]]
    for j in range(size):
        if j < len(start) - 1:
            solved = x[j] / values[start[j]]
            for p in span(start[j] + 1, start[j + 1] - dense):
                x[uintp(system.row_of[p])] -= values[p] * solved
            if dense:
                add_scaled(x, size - dense, -solved, values, start[j + 1] - dense, dense)
        else:
            diagonal = _tail_origin(system, j) + j
            solved = x[j] / values[diagonal]
            add_scaled(x, j + 1, -solved, values, diagonal + 1, size - j - 1)
        vector[system.order[j]] = solved


@backward.register(Sparse)
def _backward(system: Sparse, effects: Effects, vector: Any) -> None:
    values, start, x, size = system.values, system.column_start, system.permuted, len(system.order)
    dense = system.panels.shape[2]
    for j in range(size - 1, -1, -1):
        rest = vector[system.order[j]]
        if j < len(start) - 1:
            diagonal = start[j]
            for p in span(diagonal + 1, start[j + 1] - dense):
                rest -= values[p] * x[uintp(system.row_of[p])]
            if dense:
                rest -= dot(values, start[j + 1] - dense, x, size - dense, dense)
        else:
            diagonal = _tail_origin(system, j) + j
            rest -= dot(values, diagonal + 1, x, j + 1, size - j - 1)
        x[j] = vector[system.order[j]] = rest / values[diagonal]


@invert.register(Sparse)
def _invert(system: Sparse, effects: Effects, target: Any) -> None:
    """Takahashi's recurrence, from the tail's full inverse back through the head."""
    values, inverse, start, row_of = system.values, system.inverse, system.column_start, system.row_of
    head = len(start) - 1
    for j in range(head, len(system.order)):
        origin = _tail_origin(system, j)
        for p in span(origin + j, origin + len(system.order)):
            inverse[p] = values[p]
    _on_tail(system, 1, inverse)
    if system.panels.size:
        _invert_through_panel(system)
    for j in range(-1 if system.panels.size else head - 1, -1, -1):
        end, pivot = start[j + 1], values[start[j]]
        for p in span(start[j], end):
            inverse[p] = 0.0
        diagonal = 1.0 / pivot
        for p in range(start[j] + 1, end):
            k, scale = row_of[p], values[p]
            if k >= head:
                origin = _tail_origin(system, k)
                own = inverse[origin + k] * scale
                for q in span(p + 1, end):
                    between = inverse[uintp(origin + row_of[q])]
                    inverse[q] += between * scale
                    own += between * values[q]
            else:
                found = start[k]
                own = inverse[found] * scale
                for q in range(p + 1, end):
                    found = _seek(row_of, row_of[q], found, start[k + 1])
                    inverse[q] += inverse[found] * scale
                    own += inverse[found] * values[q]
            inverse[p] = -(inverse[p] + own) / pivot
            diagonal -= scale * inverse[p]
        inverse[start[j]] = diagonal / pivot
    place = system.entries[0]
    for k in span(0, len(target)):
        target[k] = inverse[uintp(place[k])]


@kernel
def _invert_through_panel(system: Sparse) -> None:
    """The head's part of the recurrence. A column has the rows of its group's first column, from its own on."""
    values, inverse, start, dense = system.values, system.inverse, system.column_start, system.panels.shape[2]
    _multiply_panel(system)
    for j in range(len(start) - 2, -1, -1):
        first, end = start[j], start[j + 1]
        for p in span(first, end - dense):
            inverse[p] = 0.0
        copy(inverse[end - dense : end], system.panels[1, j])
        for p in range(first + 1, end - dense):
            below = start[system.row_of[p]]
            inverse[p] += dot(inverse, below, values, p, end - p)
            add_scaled(inverse, p + 1, values[p], inverse, below + 1, end - p - 1)
        reciprocal = 1.0 / values[first]
        for p in span(first + 1, end):
            inverse[p] *= -reciprocal
        inverse[first] = (reciprocal - dot(values, first + 1, inverse, first + 1, end - first - 1)) * reciprocal


@add_cross_times.register(Sparse)
def _add_cross_times(system: Sparse, effects: Effects, scale: float, cross: Any, vector: Any, target: Any) -> None:
    for k in span(0, len(cross)):
        left, right = uintp(system.entries[1, k]), uintp(system.entries[2, k])
        target[left] += scale * cross[k] * vector[right]
        if left != right:
            target[right] += scale * cross[k] * vector[left]


@entry
def head_pattern(start: Any, rows: Any, column_start: Any, row_of: Any, links: Any) -> int:
    """Fill in the pattern of L's head from the lower triangle of H (`start`, `rows`), and return its width.

    A column of L is its column of H joined with its children in the elimination tree. The head ends
    at the first column that is a quarter full, from where dense arithmetic is faster. Rows come out
    unsorted. `links` is (3, size) of -1. The result is -1 if `row_of` is too short.
    """
    size, filled = len(start) - 1, 0
    seen, first_child, next_sibling = links[0], links[1], links[2]
    for j in range(size):
        column_start[j] = filled
        if filled + size - j > len(row_of):
            return -1
        source, first, last, child, parent = rows, start[j], start[j + 1], first_child[j], size
        while True:
            for p in range(first, last):
                row = source[p]
                if row >= j and seen[row] != j:
                    seen[row], row_of[filled] = j, row
                    filled += 1
                    parent = min(parent, row) if row > j else parent
            if child < 0:
                break
            source, first, last, child = row_of, column_start[child], column_start[child + 1], next_sibling[child]
        if 4 * (filled - column_start[j]) > size - j:
            return j
        if parent < size:
            next_sibling[j], first_child[parent] = first_child[parent], j
    return size
