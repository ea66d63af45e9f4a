"""Kernels on *flat* arrays: square matrices of `sizes`, laid end to end by rows along the last axis."""

import math

import numpy as np

from mixsift.compiled import entry, span, summing


@entry
def invert(flat: np.ndarray, sizes: np.ndarray, counts: np.ndarray, inverse: np.ndarray, logdet: np.ndarray) -> None:
    """For each row of `flat` (B, E): the inverses, and Σ counts · log det, which is infinite unless all are definite.

    Each matrix is swept on its diagonal in turn, which leaves minus its inverse.
    """
    for b in range(len(flat)):
        out, at, total = inverse[b], 0, 0.0
        for e in range(len(out)):
            out[e] = flat[b, e]
        for which in range(len(sizes)):
            m = sizes[which]
            for k in range(m):
                row = at + k * m
                pivot = out[row + k]
                if not 1e-13 * flat[b, row + k] < pivot < 1e100:
                    total, pivot = np.inf, 1.0
                total += counts[which] * math.log(pivot)
                scale = 1 / pivot
                for i in range(m):
                    if i != k:
                        own = at + i * m
                        share = out[own + k] * scale
                        for j in span(0, m):
                            out[np.uintp(own) + j] -= share * out[np.uintp(row) + j]
                        out[own + k] = share
                for j in span(row, row + m):
                    out[j] *= scale
                out[row + k] = -scale
            at += m * m
        for e in range(len(out)):
            out[e] = -out[e]
        logdet[b] = total


@summing
def _dot(left: np.ndarray, first: int, right: np.ndarray, other: int, count: int) -> float:
    total = 0.0
    for k in span(0, count):
        total += left[np.uintp(first) + k] * right[np.uintp(other) + k]
    return total


@entry
def multiply(left: np.ndarray, right: np.ndarray, sizes: np.ndarray, product: np.ndarray) -> None:
    """`product` (B, r, E) = the matrices of `left` (B, E) times the transposes of those of `right` (B, r, E)."""
    for b in range(len(left)):
        for column in range(right.shape[1]):
            at, one, other, out = 0, left[b], right[b, column], product[b, column]
            for m in sizes:
                for i in range(m):
                    for j in range(m):
                        out[np.uintp(at + i * m + j)] = _dot(one, at + i * m, other, at + j * m, m)
                at += m * m
