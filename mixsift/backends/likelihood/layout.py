"""The order of the rows, chosen once for a search so that sums over groups vectorise.

`kernels/effects.py` describes chunks and tiles.
"""

from collections.abc import Sequence

import numpy as np

from mixsift.data.frames import Labels

_DEPTH, _WIDTH = 16, 128


class Layout:
    """Tiles for the rows of `groups`, the grouping factors of the fullest model."""

    def __init__(self, n: int, groups: Sequence[Labels]) -> None:
        cell = groups[0].codes if groups else np.zeros(n, np.intp)
        for group in groups[1:]:
            cell = cells_of(cell, group.codes, len(group.levels))[0]
        sizes = np.bincount(cell)
        n_chunks = -(-sizes // _DEPTH)
        owner = np.repeat(np.arange(len(sizes)), n_chunks)
        skipped = (np.arange(len(owner)) - (np.cumsum(n_chunks) - n_chunks)[owner]) * _DEPTH
        depth = np.minimum(sizes[owner] - skipped, _DEPTH).astype(np.int8)
        deepest_first = np.argsort(-depth, kind="stable")
        depths = _by_tile(depth[deepest_first])
        starts = _by_tile(((np.cumsum(sizes) - sizes)[owner] + skipped)[deepest_first])
        filled = depths[:, None, :] > np.arange(_DEPTH, dtype=np.int8)[:, None]
        self.widths = np.ascontiguousarray(filled.sum(axis=2, dtype=np.int64))
        self.first_row = np.concatenate([[0], np.cumsum(self.widths.sum(axis=1))])
        self.order: np.ndarray | None = None
        """The user's row at each place, or None if the rows stay as they are."""
        self.chunk_rows = starts
        """(tiles, width): one of the user's rows from each chunk."""
        if groups:
            by_cell = np.sort(cell.astype(np.int64) << 32 | np.arange(n)) & 0xFFFFFFFF  # A stable argsort, but faster.
            self.chunk_rows = by_cell[starts]
            deep = int(depths[0, 0])
            self.order = by_cell[(starts[:, None, :] + np.arange(deep)[:, None])[filled[:, :deep]]]

    def arrange(self, by_row: np.ndarray) -> np.ndarray:
        """An array whose last axis is the user's rows, in this order."""
        return (
            np.require(by_row, requirements=["C", "W"]) if self.order is None else np.take(by_row, self.order, axis=-1)
        )

    def restore(self, arranged: np.ndarray) -> np.ndarray:
        """The inverse of `arrange`."""
        restored = np.empty_like(arranged)
        restored[..., slice(None) if self.order is None else self.order] = arranged
        return restored


def cells_of(first: np.ndarray, second: np.ndarray, second_levels: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Number the pairs of codes that occur: each element's cell, and each cell's first and second code."""
    partner = np.zeros(first.max() + 1, np.int64)
    partner[first] = second
    if (partner[first] == second).all():
        return first, np.arange(len(partner)), partner
    pairs, cell = np.unique(first.astype(np.int64) * second_levels + second, return_inverse=True)
    return cell, *np.divmod(pairs, second_levels)


def _by_tile(by_chunk: np.ndarray) -> np.ndarray:
    padded = np.zeros(-(-len(by_chunk) // _WIDTH) * _WIDTH, by_chunk.dtype)
    padded[: len(by_chunk)] = by_chunk
    return padded.reshape(-1, _WIDTH)
