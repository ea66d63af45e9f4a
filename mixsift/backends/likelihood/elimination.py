"""The order in which several grouping factors are eliminated, and the pattern of the factor it gives.

Nothing here looks at how the formula was spelled: nesting shows as the absence of fill-in.
"""

import functools
from collections.abc import Mapping, Sequence

import numpy as np
from numba.extending import get_cython_function_address
from scipy import sparse

from mixsift import limits
from mixsift.backends.likelihood.kernels.effects import AT, SIZE, Effects
from mixsift.backends.likelihood.kernels.sparse import Sparse, head_pattern

Cells = Mapping[tuple[int, int], tuple[np.ndarray, np.ndarray]]
_SMALL_TAIL = 1500
_DENSE_SHARE = 0.02
_PANEL_SHARE, _NARROWEST_PANEL = 0.25, 8
"""A panel pays when this share of it is filled, and it has so many rows."""


class Pattern:
    """The symbolic factorisation that all candidates with one random structure share."""

    def __init__(self, effects: Effects, factors: Sequence[int], levels: Sequence[int], cells: Cells) -> None:
        first_group = np.cumsum([0, *levels])
        what = f"A model with {' by '.join(f'{count:,}' for count in levels)} crossed levels"
        sizes = np.repeat(np.bincount(factors), levels)
        rank = _elimination_ranks(levels, first_group, cells, sizes, what)
        self.order = np.argsort(
            np.concatenate([rank[first_group[factor] : first_group[factor + 1]] for factor in factors]), kind="stable"
        )
        size, step = len(self.order), np.argsort(self.order)
        self.entries = _entries(effects, factors, cells)
        ends = step[self.entries[1:]]
        rows, columns = ends.max(axis=0), ends.min(axis=0)
        lower = sparse.csc_array((np.ones(len(rows), np.int8), (rows, columns)), shape=(size, size))
        largest = int(np.argmax(levels))
        own = factors.count(largest)
        first = own * levels[largest]
        filled = int(np.count_nonzero((columns < first) & (rows >= first)))
        self.has_panel = size - first >= _NARROWEST_PANEL and filled >= _PANEL_SHARE * first * (size - first)
        self.column_start, self.row_of = _full_head(own, first, size) if self.has_panel else _head(lower, what)
        head = len(self.column_start) - 1
        self.tail = size - head
        limits.require_memory(16 * (len(self.row_of) * (1 + self.has_panel) + self.tail**2), what)
        keys = np.repeat(np.arange(head) * size, np.diff(self.column_start)) + self.row_of
        in_tail = len(self.row_of) + (columns - head) * self.tail + rows - head
        self.entries[0] = np.where(columns < head, np.searchsorted(keys, columns * size + rows), in_tail)

    def system(self) -> Sparse:
        stored = len(self.row_of) + self.tail**2
        head = len(self.column_start) - 1
        arguments = np.array([0, self.tail, 0, 0, head], np.int32)
        arguments.view(np.uint8)[[0, 12]] = ord("L"), ord("N")
        work = np.empty(stored), np.empty(stored), np.empty(len(self.order))
        for_blas = np.empty((2, head, self.tail * self.has_panel)), _routines(), arguments, np.array([-1.0, 0, 1])
        return Sparse(self.column_start, self.row_of, self.order, self.entries, *work, *for_blas)


@functools.cache
def _routines() -> np.ndarray:
    names = ("lapack", "dpotrf"), ("lapack", "dpotri"), ("blas", "dsyrk"), ("blas", "dsymm")
    return np.array([get_cython_function_address(f"scipy.linalg.cython_{library}", name) for library, name in names])


def _full_head(per_group: int, head: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """As `_head`, where each column holds the rest of its group's effects and then the whole tail."""
    column, place = np.arange(head)[:, None], np.arange(per_group + size - head)
    rows = np.where(place < per_group, column - column % per_group + place, head + place - per_group)
    kept = rows >= column
    return np.r_[0, np.cumsum(kept.sum(axis=1))], rows[kept].astype(np.int32)


def _entries(effects: Effects, factors: Sequence[int], cells: Cells) -> np.ndarray:
    """`Sparse.entries`, without its first row."""
    pairs = effects.pairs
    entries = np.empty((3, pairs[-1, -1, AT] + pairs[-1, -1, SIZE]), np.int64)
    for e, factor in enumerate(factors):
        for f, other in enumerate(factors[: e + 1]):
            own, others = cells[factor, other] if (factor, other) in cells else cells[other, factor][::-1]
            span = slice(pairs[e, f, AT], pairs[e, f, AT] + pairs[e, f, SIZE])
            entries[1, span], entries[2, span] = effects.start[e] + own, effects.start[f] + others
    return entries


def _elimination_ranks(
    levels: Sequence[int], first_group: np.ndarray, cells: Cells, sizes: np.ndarray, what: str
) -> np.ndarray:
    """When each group is eliminated: larger factors first, so children go before their parents.

    Crossed factors after the largest fill in. When they are many and loosely linked, as with pupils
    and teachers, they are ordered by minimum degree so that most of the factor stays sparse.
    """
    ranked = sorted(range(len(levels)), key=lambda factor: -levels[factor])
    between = {key: ends for key, ends in cells.items() if key[0] != key[1]}
    order = np.concatenate([np.arange(first_group[factor], first_group[factor + 1]) for factor in ranked])
    largest, rest = order[: levels[ranked[0]]], order[levels[ranked[0]] :]
    if all(len(ends[0]) == levels[larger] for (larger, _), ends in between.items()):
        return np.argsort(order)
    left, right = (
        np.concatenate([first_group[key[side]] + ends[side] for key, ends in between.items()]) for side in (0, 1)
    )
    degree = np.bincount(np.r_[left, right])
    rest = rest[np.argsort(degree[rest], kind="stable")]
    if sizes[rest].sum() > _SMALL_TAIL:
        links = sparse.csr_array((np.ones(len(left), bool), (left, right)), shape=(len(order),) * 2)
        through, among = links[largest][:, rest], links[rest][:, rest]
        if not limits.fits_in_memory(16.0 * sizes[rest].sum() ** 2):
            limits.require_memory(16.0 * (_separator_estimate(through) * sizes[rest].mean()) ** 2, what)
        limits.require_memory(20 * min(float((degree[largest] ** 2).sum()), len(rest) ** 2), what)
        graph = sparse.csr_array(through.T @ through + among + among.T)
        if graph.nnz < _DENSE_SHARE * len(rest) ** 2:
            rest = rest[_minimum_degree(graph)]
    return np.argsort(np.r_[largest, rest])


def _separator_estimate(through: sparse.csr_array) -> int:
    """Half of the narrowest cut through the middle of the levels, found by breadth-first search.

    Where everything is linked to everything within a few steps, no ordering avoids a dense block of
    about this size, and the search finds that out in a fraction of the time that ordering would take.
    """
    reached = np.zeros(through.shape[1], bool)
    frontier = np.arange(len(reached)) == np.argmax(np.bincount(through.indices, minlength=len(reached)))
    for _ in range(12):
        reached |= frontier
        if 2 * reached.sum() > len(reached):
            return int(frontier.sum()) // 2
        frontier = (through.T @ (through @ frontier)) & ~reached
    return 0


def _minimum_degree(graph: sparse.csr_array) -> np.ndarray:
    """SuperLU's multiple minimum degree order. SciPy offers it only with a factorisation, so all fill is dropped."""
    from scipy.sparse.linalg import spilu

    size = graph.shape[0]
    dominant = sparse.csc_array(graph.astype(float) + size * sparse.eye_array(size))
    return np.argsort(spilu(dominant, 1, 1, permc_spec="MMD_AT_PLUS_A", options={"SymmetricMode": True}).perm_c)


def _head(lower: sparse.csc_array, what: str) -> tuple[np.ndarray, np.ndarray]:
    """The starts and the sorted rows of the columns of the factor's sparse head."""
    size, capacity, head = lower.shape[0], lower.nnz + lower.shape[0], -1
    start, rows = lower.indptr.astype(np.int64), lower.indices.astype(np.int32)
    while head < 0:
        capacity *= 3
        limits.require_memory(12 * capacity, what)
        column_start, row_of = np.empty(size + 1, np.int64), np.empty(capacity, np.int32)
        head = head_pattern(start, rows, column_start, row_of, np.full((3, size), -1))
    filled = column_start[head]
    pattern = sparse.csc_array(
        (np.ones(filled, np.int8), row_of[:filled], column_start[: head + 1]), shape=(size, head)
    )
    pattern.sort_indices()
    return column_start[: head + 1].copy(), pattern.indices.astype(np.int32)
