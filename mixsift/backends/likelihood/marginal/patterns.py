"""A model's rows as independent *units*, of which those with one covariance matrix share a *pattern*.

The random effects of groups that lie within a unit are *inner*, and are part of its matrix R. The others are *outer*,
and join the fixed effects as columns. A pattern's units share one inverse of R and one set of cross-products, so
that once those are summed nothing depends on the number of units.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from mixsift import limits
from mixsift.backends.likelihood.marginal import ragged
from mixsift.data.frames import Labels
from mixsift.data.grouping import lies_within
from mixsift.errors import MixsiftError
from mixsift.model.visits import pairs_within

_DENSE_PRODUCTS = 400_000


def best_units(n: int, subjects: Labels | None, effects: Sequence[tuple[Labels, int]]) -> tuple[np.ndarray, list[bool]]:
    """Each row's unit, and which of the groups, each with its number of effects, are then inner."""
    choices = [subjects or Labels(np.arange(n), ("",) * n)]
    choices += [group for group, _ in effects if not subjects or lies_within(subjects, group)]
    found = []
    for units in choices:
        inner = [group is units or lies_within(group, units) for group, _ in effects]
        outer = sum(len(group.levels) * size for (group, size), own in zip(effects, inner, strict=True) if not own)
        sizes = np.bincount(units.codes).astype(float)
        if outer <= limits.OUTER_EFFECTS and sizes.max() <= limits.UNIT_ROWS:
            found.append((20 * (sizes**3).sum() + outer**3, units.codes, inner))
    if not found:
        raise MixsiftError(
            "repeated(), se(), REML with disp(), and Kenward-Roger and robust tests need rows that fall into subjects "
            f"or groups of at most {limits.UNIT_ROWS:,}, with at most {limits.OUTER_EFFECTS:,} random effects that "
            "span several of those. This model is past that limit. disp() has none with reml=False."
        )
    return min(found, key=lambda each: each[0])[1:]


class Patterns:
    """Flat arrays, as in `ragged.py`, have a matrix for each pattern. An entry is of rows `first` and `second`."""

    def __init__(self, units: np.ndarray, traits: Sequence[np.ndarray], groups: Sequence[np.ndarray]) -> None:
        """Units share a pattern if their rows have the same `traits`, and fall alike into each of `groups`."""
        self._order = np.lexsort((*traits, *groups, units))
        self._sizes = np.bincount(units)
        self._starts = np.cumsum(self._sizes) - self._sizes
        self._units, self._slots = units, np.empty(len(units), np.intp)
        self._slots[self._order] = np.arange(len(units)) - self._starts[units[self._order]]
        leaders = [np.unique(codes[self._order], return_index=True)[1] for codes in groups]
        local = [self._slots[self._order[first]][codes] for first, codes in zip(leaders, groups, strict=True)]
        rows = np.column_stack([np.zeros(len(units)), *traits, *local])[self._order]
        text, width = rows.tobytes(), rows[0].nbytes
        ends = np.cumsum(self._sizes * width).tolist()
        keys = np.array([text[start:end] for start, end in zip([0, *ends], ends, strict=False)], object)
        self._pattern = pd.factorize(keys)[0]
        examples, counts = np.unique(self._pattern, return_index=True, return_counts=True)[1:]
        self.sizes, self.counts = self._sizes[examples], counts.astype(float)
        self._offsets = np.cumsum(self.sizes**2) - self.sizes**2
        limits.require_memory(200 * float((self.sizes**2).sum()), "The covariance of each subject's rows")
        which, row, column = pairs_within(self.sizes)
        self.first, self.second = (self._order[self._starts[examples][which] + each] for each in (row, column))
        self.entry_counts = self.counts[which]

    def cross_products(self, columns: Any) -> Any:
        """(E, w²): for each entry, the sum over its pattern's units of the outer product of its rows of `columns`."""
        from scipy import sparse

        width, firsts = columns.shape[1], np.cumsum(self.sizes) - self.sizes
        shape = len(self.first), width * width
        if shape[0] * shape[1] <= _DENSE_PRODUCTS and len(self.sizes) <= 40:
            dense, blocks = columns.toarray() if sparse.issparse(columns) else columns, []
            for pattern, size in enumerate(self.sizes):
                own = dense[self._order[self._starts[self._pattern == pattern, None] + np.arange(size)]]
                own = own.reshape(len(own), -1)
                blocks.append((own.T @ own).reshape(size, width, size, width).swapaxes(1, 2).reshape(size * size, -1))
            return np.vstack(blocks)
        filled = sparse.coo_array(columns)
        slots = (firsts[self._pattern[self._units]] + self._slots)[filled.row]
        used, places = np.unique(slots * width + filled.col, return_inverse=True)
        pattern_of = np.repeat(np.arange(len(self.sizes)), self.sizes)
        most = (np.bincount(pattern_of[used // width]) ** 2.0).sum()
        limits.require_memory(80 * most, "Summing the cross-products of each subject's rows")
        by_unit = sparse.csr_array((filled.data, (self._units[filled.row], places)))
        sums = (by_unit.T @ by_unit).tocoo()
        (slot, column), pattern = np.divmod(used, width), pattern_of[used // width]
        slot -= firsts[pattern]
        entries = (self._offsets[pattern] + slot * self.sizes[pattern])[sums.row] + slot[sums.col]
        products = sparse.csr_array((sums.data, (entries, column[sums.row] * width + column[sums.col])), shape)
        return products.toarray() if shape[0] * shape[1] <= _DENSE_PRODUCTS else products

    def on_rows(self, flat: np.ndarray) -> Any:
        """The sparse (n, n) matrix that has each unit's matrix of `flat` (E,)."""
        from scipy import sparse

        unit, row, column = pairs_within(self._sizes)
        places = tuple(self._order[self._starts[unit] + each] for each in (row, column))
        return sparse.csr_array((flat[self._offsets[self._pattern[unit]] + row * self._sizes[unit] + column], places))

    def inverted(self, flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of `flat` (B, E): the inverses, and the log determinant over all units."""
        inverse, logdet = np.empty(flat.shape), np.empty(len(flat))
        ragged.invert(np.ascontiguousarray(flat), self.sizes, self.counts, inverse, logdet)
        return inverse, logdet

    def times(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """`left` (B, E) times the transpose of each of `right` (B, E, r)."""
        product = np.empty(right.mT.shape)
        ragged.multiply(np.ascontiguousarray(left), np.ascontiguousarray(right.mT), self.sizes, product)
        return product.mT
