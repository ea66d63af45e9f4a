"""Kernels on *flat* arrays: square matrices of `sizes`, laid end to end by rows along the last axis."""

import math

import numpy as np

from mixsift.compiled import entry, span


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


@entry
def multiply(left: np.ndarray, right: np.ndarray, sizes: np.ndarray, product: np.ndarray) -> None:
    """`product` (B, E, r) += the matrices of `left` (B, E) times the transposes of those of `right` (B, E, r)."""
    for b in range(len(left)):
        at, own, out = 0, right[b], product[b]
        for m in sizes:
            for i in range(m):
                for j in range(m):
                    target = np.uintp(at + i * m + j)
                    for k in range(m):
                        share, source = left[b, np.uintp(at + i * m + k)], np.uintp(at + j * m + k)
                        for column in span(0, own.shape[1]):
                            out[target, column] += share * own[source, column]
            at += m * m
