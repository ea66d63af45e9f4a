"""A model's random part, numbered and scaled for the kernels."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mixsift.backends.likelihood.kernels.descent import objective_address
from mixsift.backends.likelihood.kernels.effects import AT, SIZE, Effects, Rows
from mixsift.backends.likelihood.kernels.sparse import Sparse
from mixsift.backends.likelihood.kernels.structured import FILL, Structured
from mixsift.backends.likelihood.kernels.systems import Blocks
from mixsift.backends.likelihood.layout import Layout, cells_of
from mixsift.compiled import by_address
from mixsift.covariances.base import Covariance
from mixsift.formulas.design import Design
from mixsift.model.predictor import Block

_AT_LIMIT = 1e-3


@functools.cache
def _compiled_fill(fill: Any) -> Any:
    return by_address(fill, FILL)


def fill_address(covariance: Covariance) -> int:
    return int(_compiled_fill(covariance.fill).address)


class _Placed(NamedTuple):
    """Where a block is: its first effect, its entries of θ, and the matrix from our effects to the user's."""

    first: int
    theta: slice
    to_user: np.ndarray


class Structure:
    """The effects of `blocks`, in their order. θ is the parameters of each block's covariance in turn.

    The columns of a block with a free covariance are made orthonormal, which does not change the model. Those of any
    other are only scaled: each on its own, or all alike if they share a variance.
    """

    def __init__(self, design: Design, layout: Layout, blocks: Sequence[Block]) -> None:
        self.blocks = blocks
        self.placed: list[_Placed] = []
        groups = list(dict.fromkeys(block.group for block in blocks))
        slopes: list[np.ndarray] = []
        whitened: dict[Any, tuple[list[int], np.ndarray]] = {}
        effects: list[tuple[int, int, int]] = []
        entries: list[tuple[int, int]] = []
        places: list[tuple[int, int]] = []
        for block in blocks:
            key = block.columns, block.covariance.is_free, block.covariance.hom
            if key not in whitened:
                whitened[key] = _whiten(design, layout, block, slopes)
            rows, to_user = whitened[key]
            first, before = len(effects), len(places)
            effects += [(groups.index(block.group), row, logit) for logit in block.logits for row in rows]
            entries += [(first + i, first + j) for i, j in block.covariance.entries]
            places += [(first + i, first + j) for i, j in block.covariance.places]
            joined = to_user if len(block.logits) == 1 else np.kron(np.eye(len(block.logits)), to_user)
            self.placed.append(_Placed(first, slice(before, len(places)), joined))
        labels = [design.variables.group(group) for group in groups]
        self.n_factors, self.levels = len(groups), [len(each.levels) for each in labels]
        partitions = _partitions([each.codes[layout.chunk_rows].ravel() for each in labels], self.levels)
        cells = np.array([cell for cell, _ in partitions.values()], np.int32).reshape(-1, *layout.chunk_rows.shape)
        self._rows = Rows(layout.first_row, layout.widths, cells, np.array(slopes or [np.zeros(1)]), np.empty(0))
        start = np.cumsum([0, *(self.levels[factor] for factor, _, _ in effects)])
        theta_row, theta_column = np.array(entries, np.int64).reshape(-1, 2).T.copy()
        pairs, self.cross_size = _pairs(effects, partitions)
        self.effects = Effects(start, pairs, theta_row, theta_column)
        self.vector_size, self.n_theta, self.n_entries = int(start[-1]), len(places), len(entries)
        self.row, self.column = np.array(places, np.int64).reshape(-1, 2).T
        """The two effects that each θ concerns."""
        self.diagonal = self.row == self.column
        self.is_intercept = np.array([effects[row][1] < 0 for row in self.row], bool)
        self.is_free = all(block.covariance.is_free for block in blocks)
        self.cell_ends = [(key, ends) for key, (_, ends) in partitions.items()]
        """For each partition: its two factors, and each cell's group in both."""
        self.factor_of = [factor for factor, _, _ in effects]
        nested = [len(ends[0]) == self.levels[key[0]] for key, ends in self.cell_ends if key[0] != key[1]]
        self.is_chain, self.is_crossed = all(nested), not any(nested)
        """Whether of every two factors one is nested in the other; and whether none is."""
        self.dimensions = len(effects) if self.is_chain else int(np.bincount(self.factor_of).max())
        """Of the largest grid that quadrature needs."""
        self.reach = max([1.0, *(float(np.abs(each).max()) / 4 for each in slopes)])
        """How far the rarest values of the slopes stand out beyond those of a normal column."""
        self._pattern = None
        if self.n_factors > 1:
            from mixsift.backends.likelihood.elimination import Pattern

            self._pattern = Pattern(self.effects, self.factor_of, self.levels, dict(self.cell_ends))

    @property
    def dense_size(self) -> int:
        """Of the part of H that is factored as a dense matrix."""
        return self._pattern.tail if self._pattern else 0

    def rows(self) -> Rows:
        """Z, with scratch of its own."""
        return self._rows._replace(lanes=np.empty(self._rows.cells.shape[2]))

    def workspace(self) -> tuple[Rows, Blocks | Sparse]:
        """Z and a system for H, with scratch arrays of their own."""
        rows = self.rows()
        if self._pattern:
            return rows, self._pattern.system()
        return rows, Blocks(np.empty(self.cross_size), np.empty(sum(self.levels)))

    def objective(self, kernel: Any, size: int) -> Any:
        """A model of the kernels whose x, of `size` entries, ends with θ in place of the entries of Λ."""
        if self.is_free:
            return kernel
        table = [
            (fill_address(each), each.size, each.hom, each.n_params, len(each.entries)) for each in self._covariances
        ]
        full, scratch = np.zeros((2, size - self.n_theta + self.n_entries)), np.zeros((2, self.n_entries), complex)
        return Structured(kernel, objective_address(kernel), np.array(table, np.int64), full, scratch)

    @property
    def _covariances(self) -> list[Covariance]:
        return [block.covariance for block in self.blocks]

    def own_factors(self, theta: np.ndarray) -> list[np.ndarray]:
        """Each block's part of Λ."""
        return [each.factor(theta[placed.theta]) for each, placed in zip(self._covariances, self.placed, strict=True)]

    def factors(self, theta: np.ndarray) -> tuple[np.ndarray, ...]:
        """Each block's covariance factor, in the user's columns."""
        return tuple(placed.to_user @ own for placed, own in zip(self.placed, self.own_factors(theta), strict=True))

    def theta(self, factors: Sequence[np.ndarray]) -> np.ndarray:
        """The inverse of `factors`, for any square roots of the covariances."""
        pieces = zip(self._covariances, self.placed, factors, strict=True)
        return np.concatenate([[], *(each.parameters(np.linalg.solve(at.to_user, root)) for each, at, root in pieces)])

    def deficient(self, theta: np.ndarray) -> list[Block]:
        """The blocks whose covariance is singular. A structure's correlation ends near its limit, and not on it."""
        found = []
        for block, placed in zip(self.blocks, self.placed, strict=True):
            own = theta[placed.theta]
            if not own[self.diagonal[placed.theta]].all():
                found.append(block)
            elif not block.covariance.is_free:
                root = block.covariance.factor(own)
                found += [block] * bool(np.linalg.svd(root / np.linalg.norm(root, axis=1)[:, None]).S[-1] < _AT_LIMIT)
        return found

    def by_block(
        self, factors: Sequence[np.ndarray], modes: np.ndarray, inverse: np.ndarray
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each block, with F its factor, F u (groups, size) and F H⁻¹ F' (groups, size, size)."""
        start, pairs, found = self.effects.start, self.effects.pairs, []
        for placed, factor in zip(self.placed, factors, strict=True):
            own = range(placed.first, placed.first + len(factor))
            spherical = modes[start[own.start] : start[own.stop]].reshape(len(own), -1).T
            within = np.array([[inverse[pairs[e, f, AT] :][: pairs[e, f, SIZE]] for f in own] for e in own])
            found.append((spherical @ factor.T, factor @ within.T @ factor.T))
        return found


def _whiten(design: Design, layout: Layout, block: Block, slopes: list[np.ndarray]) -> tuple[list[int], np.ndarray]:
    """Append the whitened columns to `slopes`. Returns their rows there (-1 for ones) and the map of effects back."""
    columns, covariance = block.columns, block.covariance
    ones = int(not columns[0].parts and covariance.is_free)
    if len(columns) == ones:
        return [-1], np.ones((1, 1))
    z, to_user = design.rows(columns), np.eye(len(columns))
    if not covariance.is_free:
        sizes = np.sqrt(np.mean(z * z, axis=None if covariance.hom else 1)) * np.ones(len(z))
        z, to_user = z / sizes[:, None], to_user / sizes
    for j in range(ones, len(z) * covariance.is_free):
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
