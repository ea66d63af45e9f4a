"""Loops over stretches of flat arrays, each given as an array and the index where it starts."""

from typing import Any

import numpy as np
from numba import uintp

from mixsift.compiled import kernel, out_of_line, span, summing


@kernel
def fill(target: Any, value: float) -> None:
    out_of_line()
    for i in span(0, len(target)):
        target[i] = value


@kernel
def copy(target: Any, source: Any) -> None:
    out_of_line()
    for i in span(0, len(target)):
        target[i] = source[i]


@kernel
def add_scaled(target: Any, t: int, scale: float, source: Any, s: int, size: int) -> None:
    out_of_line()
    for i in range(size):
        target[uintp(t + i)] += scale * source[uintp(s + i)]


@kernel
def add_product(target: Any, t: int, scale: float, first: Any, f: int, second: Any, s: int, size: int) -> None:
    out_of_line()
    for i in range(size):
        target[uintp(t + i)] += scale * first[uintp(f + i)] * second[uintp(s + i)]


@kernel
def multiply(target: Any, t: int, source: Any, s: int, size: int) -> None:
    out_of_line()
    for i in range(size):
        target[uintp(t + i)] *= source[uintp(s + i)]


@summing
def dot(first: Any, f: int, second: Any, s: int, size: int) -> float:
    out_of_line()
    found = 0.0
    for i in range(size):
        found += first[uintp(f + i)] * second[uintp(s + i)]
    return found


@summing
def total(source: Any, s: int, size: int) -> float:
    out_of_line()
    found = 0.0
    for i in range(size):
        found += source[uintp(s + i)]
    return found


@kernel
def cholesky(matrix: Any, size: int) -> bool:
    """Replace the lower triangle of the leading `size` rows by its factor. False if not positive definite."""
    for i in range(size):
        row = matrix[i]
        for j in range(i + 1):
            rest = row[j] - dot(row, 0, matrix[j], 0, j)
            if j < i:
                row[j] = rest / matrix[j, j]
            elif rest > 0.0:
                row[j] = np.sqrt(rest)
            else:
                return False
    return True


@kernel
def solve_lower(factor: Any, vector: Any, size: int) -> None:
    for i in range(size):
        vector[i] = (vector[i] - dot(factor[i], 0, vector, 0, i)) / factor[i, i]


@kernel
def solve_upper(factor: Any, vector: Any, size: int) -> None:
    """Solve with the transpose of the lower-triangular `factor`."""
    for i in range(size - 1, -1, -1):
        vector[i] /= factor[i, i]
        add_scaled(vector, 0, -vector[i], factor[i], 0, i)
