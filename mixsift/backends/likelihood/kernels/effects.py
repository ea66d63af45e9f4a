"""Products with Z and Λ.

A *vector* holds one number for each effect and group: effect e's groups start at `start[e]`.
A *cross* array holds the entries of a symmetric matrix such as A that can be non-zero: for effects
e and f, one number for each *cell*, a pair of their groups that shares a row, from `at[e, f]`.

Rows are laid out so that sums over groups vectorise whatever the group sizes. Rows that share all
their groups are cut into *chunks*, and chunks, deepest first, into *tiles* that fit the cache. A tile
holds the first row of each of its chunks, then the second row of each that has one, and so on.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import uintp

from mixsift.backends.likelihood.kernels.vectors import add_scaled, dot, fill
from mixsift.compiled import inlined, kernel, out_of_line, span


class Rows(NamedTuple):
    """Z, by tiles."""

    first_row: np.ndarray
    """(tiles + 1,)"""
    widths: np.ndarray
    """(tiles, depth): how many of the tile's chunks have a row at each depth."""
    cells: np.ndarray
    """(partitions, tiles, width): each chunk's cell, for each pair of grouping factors."""
    z: np.ndarray
    """(columns, n): the values of the random slopes."""
    lanes: np.ndarray
    """(width,): scratch."""


class Effects(NamedTuple):
    """The shape of the random part."""

    start: np.ndarray
    """(Q + 1,)"""
    pairs: np.ndarray
    """(Q, Q, 6): for two effects, the entries named by AT, SIZE and the others below."""
    theta_row: np.ndarray
    theta_column: np.ndarray
    """Where each θ is in Λ, (θ,) each."""


AT, SIZE, PARTITION, SLOPE, LOGIT, CURVATURE = range(6)
"""Where the pair's cells start, how many there are, and their row of `cells`; the first effect's row of
`z` (-1 for an intercept) and its linear predictor; and the pair's place in a packed L by L matrix."""


@kernel
def spread(
    rows: Rows, tile: int, partition: int, values: Any, at: int, scale: float, a: Any, b: Any, factors: int, target: Any
) -> None:
    """target[i] += scale · values[at + cell of i], times a[i] and b[i] as far as `factors` says."""
    out_of_line()
    lanes, cells, row = rows.lanes, rows.cells[partition, tile], rows.first_row[tile]
    for lane in span(0, rows.widths[tile, 0]):
        lanes[lane] = scale * values[uintp(at + cells[lane])]
    for width in rows.widths[tile]:
        if width == 0:
            break
        if factors == 0:
            for lane in range(width):
                target[uintp(row + lane)] += lanes[uintp(lane)]
        elif factors == 1:
            for lane in range(width):
                target[uintp(row + lane)] += lanes[uintp(lane)] * a[uintp(row + lane)]
        else:
            for lane in range(width):
                target[uintp(row + lane)] += lanes[uintp(lane)] * a[uintp(row + lane)] * b[uintp(row + lane)]
        row += width


@kernel
def collect(
    rows: Rows, tile: int, partition: int, source: Any, a: Any, b: Any, factors: int, sums: Any, at: int
) -> None:
    """sums[at + cell of i] += source[i], times a[i] and b[i] as far as `factors` says."""
    out_of_line()
    lanes, cells, row = rows.lanes, rows.cells[partition, tile], rows.first_row[tile]
    fill(lanes, 0.0)
    for width in rows.widths[tile]:
        if width == 0:
            break
        if factors == 0:
            for lane in range(width):
                lanes[uintp(lane)] += source[uintp(row + lane)]
        elif factors == 1:
            for lane in range(width):
                lanes[uintp(lane)] += source[uintp(row + lane)] * a[uintp(row + lane)]
        else:
            for lane in range(width):
                lanes[uintp(lane)] += source[uintp(row + lane)] * a[uintp(row + lane)] * b[uintp(row + lane)]
        row += width
    for lane in span(0, rows.widths[tile, 0]):
        sums[uintp(at + cells[lane])] += lanes[lane]


@inlined
def _slopes(effects: Effects, e: int, f: int) -> tuple[int, int, int]:
    """The rows of `z` whose product is z_e z_f, and how many of the two count."""
    first, second = effects.pairs[e, e, SLOPE], effects.pairs[f, f, SLOPE]
    return max(first, second, 0), max(min(first, second), 0), int(first >= 0) + int(second >= 0)


@kernel
def add_z_times(rows: Rows, effects: Effects, tile: int, vector: Any, target: Any) -> None:
    """target (L, n) += Z vector, on one tile."""
    for e in range(len(effects.pairs)):
        own = effects.pairs[e, e]
        z = rows.z[max(own[SLOPE], 0)]
        spread(
            rows, tile, own[PARTITION], vector, effects.start[e], 1.0, z, z, int(own[SLOPE] >= 0), target[own[LOGIT]]
        )


@kernel
def add_z_transposed_times(rows: Rows, effects: Effects, tile: int, source: Any, first: int, vector: Any) -> None:
    """vector += Z' source[first : first + L], on one tile."""
    for e in range(len(effects.pairs)):
        own = effects.pairs[e, e]
        z = rows.z[max(own[SLOPE], 0)]
        collect(
            rows, tile, own[PARTITION], source[first + own[LOGIT]], z, z, int(own[SLOPE] >= 0), vector, effects.start[e]
        )


@kernel
def add_cross_products(rows: Rows, effects: Effects, tile: int, weights: Any, first: int, cross: Any) -> None:
    """cross += Z'WZ on one tile, where W is packed in `weights` from row `first`."""
    for e in range(len(effects.pairs)):
        for f in range(e + 1):
            pair, (a, b, factors) = effects.pairs[e, f], _slopes(effects, e, f)
            collect(
                rows,
                tile,
                pair[PARTITION],
                weights[first + pair[CURVATURE]],
                rows.z[a],
                rows.z[b],
                factors,
                cross,
                pair[AT],
            )


@kernel
def add_leverages(rows: Rows, effects: Effects, tile: int, cross: Any, target: Any) -> None:
    """target += each row's L by L block of Z cross Z', packed, on one tile."""
    for e in range(len(effects.pairs)):
        for f in range(e + 1):
            pair, (a, b, factors) = effects.pairs[e, f], _slopes(effects, e, f)
            scale = 2.0 if e != f and pair[LOGIT] == effects.pairs[f, f, LOGIT] else 1.0
            spread(
                rows,
                tile,
                pair[PARTITION],
                cross,
                pair[AT],
                scale,
                rows.z[a],
                rows.z[b],
                factors,
                target[pair[CURVATURE]],
            )


@kernel
def lambda_times(effects: Effects, theta: Any, transposed: bool, vector: Any, target: Any) -> None:
    """target = Λ vector, or Λ' vector."""
    fill(target, 0.0)
    start = effects.start
    for k in range(len(theta)):
        to, source = effects.theta_row[k], effects.theta_column[k]
        if transposed:
            to, source = source, to
        add_scaled(target, start[to], theta[k], vector, start[source], start[to + 1] - start[to])


@kernel
def sandwich(effects: Effects, theta: Any, transposed: bool, cross: Any, target: Any) -> None:
    """target = Λ cross Λ', or Λ' cross Λ."""
    fill(target, 0.0)
    to, source = effects.theta_row, effects.theta_column
    if transposed:
        to, source = source, to
    for j in range(len(theta)):
        for k in range(len(theta)):
            if to[j] >= to[k]:
                pair = effects.pairs[to[j], to[k]]
                add_scaled(
                    target, pair[AT], theta[j] * theta[k], cross, effects.pairs[source[j], source[k], AT], pair[SIZE]
                )


@kernel
def add_outer(effects: Effects, scale: float, left: Any, right: Any, gradient: Any) -> None:
    """gradient += scale · ∂(left' Λ right)/∂θ."""
    start = effects.start
    for k in range(len(gradient)):
        a, b = effects.theta_row[k], effects.theta_column[k]
        gradient[k] += scale * dot(left, start[a], right, start[b], start[a + 1] - start[a])


@kernel
def add_trace(effects: Effects, theta: Any, cross: Any, inverse: Any, gradient: Any) -> None:
    """gradient += ∂(½ tr(S Λ'AΛ))/∂θ, the entries of AΛS, for A in `cross` and S in `inverse`."""
    row, column = effects.theta_row, effects.theta_column
    for j in range(len(theta)):
        for k in range(len(theta)):
            pair = effects.pairs[row[j], row[k]]
            gradient[j] += theta[k] * dot(cross, pair[AT], inverse, effects.pairs[column[j], column[k], AT], pair[SIZE])
