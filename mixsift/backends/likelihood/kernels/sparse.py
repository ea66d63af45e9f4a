"""H for several grouping factors: a sparse head, eliminated column by column, and a dense tail for LAPACK.

With nested factors the head is nearly everything and nothing fills in. With crossed factors the head
is the largest factor, and the tail is its Schur complement.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types, uintp

from mixsift.backends.likelihood.kernels.effects import Effects
from mixsift.backends.likelihood.kernels.systems import add_cross_times, backward, factorise, forward, invert
from mixsift.backends.likelihood.kernels.vectors import add_scaled, dot, fill
from mixsift.compiled import caller, entry, inlined, kernel, span

_call_lapack = caller(types.void(*[types.intp] * 5))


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
    lapack: np.ndarray
    """The addresses of dpotrf and dpotri."""
    arguments: np.ndarray
    """LAPACK's arguments, as 32-bit integers: the letter L, the tail's size, and its status."""


@kernel
def _on_tail(system: Sparse, routine: int, values: Any) -> bool:
    letter = system.arguments.ctypes.data
    tail = values.ctypes.data + 8 * len(system.row_of)
    _call_lapack(system.lapack[routine], (letter, letter + 4, tail, letter + 4, letter + 8))
    return bool(system.arguments[2] == 0)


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
    head, size = len(start) - 1, len(system.order)
    fill(values, 0.0)
    for k in span(0, len(matrix)):
        values[uintp(place[k])] = matrix[k]
    half_log_det = 0.0
    for j in range(head):
        pivot, end = np.sqrt(1.0 + values[start[j]]), start[j + 1]
        values[start[j]] = pivot
        half_log_det += np.log(pivot)
        for p in span(start[j] + 1, end):
            values[p] /= pivot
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
    for j in range(size):
        x[j] = vector[system.order[j]]
    for j in range(size):
        if j < len(start) - 1:
            solved = x[j] / values[start[j]]
            for p in span(start[j] + 1, start[j + 1]):
                x[uintp(system.row_of[p])] -= values[p] * solved
        else:
            diagonal = _tail_origin(system, j) + j
            solved = x[j] / values[diagonal]
            add_scaled(x, j + 1, -solved, values, diagonal + 1, size - j - 1)
        vector[system.order[j]] = solved


@backward.register(Sparse)
def _backward(system: Sparse, effects: Effects, vector: Any) -> None:
    values, start, x, size = system.values, system.column_start, system.permuted, len(system.order)
    for j in range(size - 1, -1, -1):
        rest = vector[system.order[j]]
        if j < len(start) - 1:
            diagonal = start[j]
            for p in span(diagonal + 1, start[j + 1]):
                rest -= values[p] * x[uintp(system.row_of[p])]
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
    for j in range(head - 1, -1, -1):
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
