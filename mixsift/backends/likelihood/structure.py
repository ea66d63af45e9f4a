"""A model's random part, numbered and scaled for the kernels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mixsift.backends.likelihood.kernels.effects import AT, SIZE, Effects, Rows
from mixsift.backends.likelihood.kernels.sparse import Sparse
from mixsift.backends.likelihood.kernels.systems import Blocks
from mixsift.backends.likelihood.layout import Layout, cells_of
from mixsift.backends.problem import Block
from mixsift.formulas.coding import Column
from mixsift.formulas.design import Design


class _Placed(NamedTuple):
    """Where a block is: its first effect, its entries of θ, and the matrix from our effects to the user's."""

    first: int
    theta: slice
    to_user: np.ndarray


class Structure:
    """The effects of `blocks`, in their order. θ is each block's lower triangle, by rows.

    A block's columns are made orthonormal. That does not change the model, as the block's covariance
    is unstructured, and it leaves a block of one column merely scaled.
    """

    def __init__(self, design: Design, layout: Layout, blocks: Sequence[Block]) -> None:
        self.blocks = blocks
        self.placed: list[_Placed] = []
        groups = list(dict.fromkeys(block.group for block in blocks))
        slopes: list[np.ndarray] = []
        whitened: dict[tuple[Column, ...], tuple[list[int], np.ndarray]] = {}
        effects: list[tuple[int, int, int]] = []
        entries: list[tuple[int, int]] = []
        for block in blocks:
            if block.columns not in whitened:
                whitened[block.columns] = _whiten(design, layout, block.columns, slopes)
            rows, to_user = whitened[block.columns]
            first, before = len(effects), len(entries)
            effects += [(groups.index(block.group), row, logit) for logit in block.logits for row in rows]
            entries += [(first + i, first + j) for i in range(block.size) for j in range(i + 1)]
            joined = to_user if len(block.logits) == 1 else np.kron(np.eye(len(block.logits)), to_user)
            self.placed.append(_Placed(first, slice(before, len(entries)), joined))
        labels = [design.variables.group(group) for group in groups]
        self.n_factors, self.levels = len(groups), [len(each.levels) for each in labels]
        partitions = _partitions([each.codes[layout.chunk_rows].ravel() for each in labels], self.levels)
        cells = np.array([cell for cell, _ in partitions.values()], np.int32).reshape(-1, *layout.chunk_rows.shape)
        self._rows = Rows(layout.first_row, layout.widths, cells, np.array(slopes or [np.zeros(1)]), np.empty(0))
        start = np.cumsum([0, *(self.levels[factor] for factor, _, _ in effects)])
        theta_row, theta_column = np.array(entries, np.int64).reshape(-1, 2).T.copy()
        pairs, self.cross_size = _pairs(effects, partitions)
        self.effects = Effects(start, pairs, theta_row, theta_column)
        self.vector_size, self.n_theta = int(start[-1]), len(entries)
        self.diagonal = theta_row == theta_column
        self.is_intercept = np.array([effects[row][1] < 0 for row in theta_row], bool)
        self.reach = max([1.0, *(float(np.abs(each).max()) / 4 for each in slopes)])
        """How far the rarest values of the slopes stand out beyond those of a normal column."""
        self._pattern = None
        if self.n_factors > 1:
            from mixsift.backends.likelihood.elimination import Pattern

            factors = [factor for factor, _, _ in effects]
            self._pattern = Pattern(
                self.effects, factors, self.levels, {key: ends for key, (_, ends) in partitions.items()}
            )

    def rows(self) -> Rows:
        """Z, with scratch of its own."""
        return self._rows._replace(lanes=np.empty(self._rows.cells.shape[2]))

    def workspace(self) -> tuple[Rows, Blocks | Sparse]:
        """Z and a system for H, with scratch arrays of their own."""
        rows = self.rows()
        if self._pattern:
            return rows, self._pattern.system()
        return rows, Blocks(np.empty(self.cross_size), np.empty(sum(self.levels)))

    def factors(self, theta: np.ndarray) -> tuple[np.ndarray, ...]:
        """Each block's covariance factor, in the user's units."""
        size = len(self.effects.pairs)
        whole = np.zeros((size, size))
        whole[self.effects.theta_row, self.effects.theta_column] = theta
        spans = [slice(each.first, each.first + len(each.to_user)) for each in self.placed]
        return tuple(each.to_user @ whole[span, span] for each, span in zip(self.placed, spans, strict=True))

    def theta(self, factors: Sequence[np.ndarray]) -> np.ndarray:
        """The inverse of `factors`, for any square roots of the covariances."""
        theta = np.empty(self.n_theta)
        for placed, factor in zip(self.placed, factors, strict=True):
            lower = np.linalg.qr(np.linalg.solve(placed.to_user, factor).T).R.T
            theta[placed.theta] = (lower * np.where(np.diag(lower) < 0, -1, 1))[np.tril_indices(len(lower))]
        return theta

    def by_block(
        self, theta: np.ndarray, modes: np.ndarray, inverse: np.ndarray
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each block, in the user's units, Λu (groups, size) and ΛH⁻¹Λ' (groups, size, size)."""
        start, pairs, found = self.effects.start, self.effects.pairs, []
        for placed, factor in zip(self.placed, self.factors(theta), strict=True):
            own = range(placed.first, placed.first + len(factor))
            spherical = modes[start[own.start] : start[own.stop]].reshape(len(own), -1).T
            within = np.array([[inverse[pairs[e, f, AT] :][: pairs[e, f, SIZE]] for f in own] for e in own])
            found.append((spherical @ factor.T, factor @ within.T @ factor.T))
        return found


def _whiten(
    design: Design, layout: Layout, columns: tuple[Column, ...], slopes: list[np.ndarray]
) -> tuple[list[int], np.ndarray]:
    """Append the whitened columns to `slopes`. Returns their rows there (-1 for ones) and the map of effects back."""
    ones = int(not columns[0].parts)
    if len(columns) == ones:
        return [-1], np.ones((1, 1))
    z, to_user = design.rows(columns), np.eye(len(columns))
    for j in range(ones, len(z)):
        size = np.sqrt(z[j] @ z[j] / design.n)
        shares = z[:j] @ z[j] / design.n
        rest = z[j] - shares @ z[:j]
        length = np.sqrt(rest @ rest / design.n)
        if length <= 1e-12 * size:
            shares, rest, length = 0 * shares, z[j], size
        z[j] = rest / length
        to_user[:, j] = (to_user[:, j] - to_user[:, :j] @ shares) / length
    rows = [-1] * ones + list(range(len(slopes), len(slopes) + len(z) - ones))
    slopes.extend(layout.arrange(z[ones:]))
    return rows, to_user


Partitions = dict[tuple[int, int], tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]]


def _partitions(codes: list[np.ndarray], levels: list[int]) -> Partitions:
    """For each two factors, the larger first: each chunk's cell, and each cell's two groups."""
    ranked = sorted(range(len(codes)), key=lambda factor: -levels[factor])
    found: Partitions = {
        (factor, factor): (codes[factor], (np.arange(levels[factor]),) * 2) for factor in range(len(codes))
    }
    for rank, larger in enumerate(ranked):
        for smaller in ranked[rank + 1 :]:
            cell, *ends = cells_of(codes[larger], codes[smaller], levels[smaller])
            found[larger, smaller] = (cell, (ends[0], ends[1]))
    return found


def _pairs(effects: list[tuple[int, int, int]], partitions: Partitions) -> tuple[np.ndarray, int]:
    """`Effects.pairs`, and the length of a cross array."""
    keys, pairs, filled = list(partitions), np.empty((len(effects), len(effects), 6), np.int64), 0
    for e, (factor, slope, logit) in enumerate(effects):
        for f, (other, other_slope, other_logit) in enumerate(effects[: e + 1]):
            key = (factor, other) if (factor, other) in partitions else (other, factor)
            high, low = max(logit, other_logit), min(logit, other_logit)
            shared = (filled, len(partitions[key][1][0]), keys.index(key))
            pairs[e, f] = (*shared, slope, logit, high * (high + 1) // 2 + low)
            pairs[f, e] = (*shared, other_slope, other_logit, high * (high + 1) // 2 + low)
            filled += shared[1]
    return pairs, filled
