"""The groups' effects given the data, read from the H that the surface has factored.

The effects are F u, where u has precision H. A *loading* is what one entry of u adds to a row's linear predictors.
"""

import threading
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mixsift.backends.likelihood.kernels.effects import AT, PARTITION
from mixsift.backends.likelihood.kernels.systems import solve
from mixsift.backends.likelihood.surface import Surface
from mixsift.families.rows import NONE
from mixsift.model.estimate import Estimate
from mixsift.model.matrix import ModelMatrix, fitted_matrix

_VALUES_AT_ONCE = 4_000_000


class _Loading(NamedTuple):
    """Of one effect."""

    codes: np.ndarray
    """(n,): each row's group, or any group where `values` is zero."""
    values: np.ndarray
    """(L, n)"""


class GroupEffects:
    def __init__(self, surface: Surface, estimate: Estimate) -> None:
        self._surface, self._estimate, self._structure = surface, estimate, surface.structure
        x = surface.pack(estimate)
        self._factors = surface.factors(x)
        modes, self._inverse, self._system = surface.modes(x)
        self.modes = self._structure.by_block(self._factors, modes, self._inverse)
        self._solving = threading.Lock()

    def covariance(self, matrix: ModelMatrix) -> np.ndarray:
        loadings, total = self._loadings(matrix), np.zeros((matrix.n, len(matrix.offset), len(matrix.offset)))
        for e, own in enumerate(loadings):
            for f, other in enumerate(loadings[: e + 1]):
                product = np.einsum("an,bn,n->nab", own.values, other.values, self._entries(e, own, f, other))
                total += product if e == f else product + product.mT
        return total

    def slopes(self, matrix: ModelMatrix) -> np.ndarray:
        start, total = self._structure.effects.start, np.zeros((len(matrix.offset), matrix.n, self._moves.shape[1]))
        for first, (codes, values) in zip(start, self._loadings(matrix), strict=False):
            total += values[:, :, None] * self._moves[first + codes]
        return total

    @cached_property
    def _moves(self) -> np.ndarray:
        """(vector, linear parameters): ∂u = -H⁻¹ (ZF)' ∂g."""
        problem, model, estimate = self._surface.problem, self._surface.model, self._estimate
        family, matrix, rows = problem.family(model), fitted_matrix(problem, model), np.arange(problem.design.n)
        eta = matrix.eta(estimate.coef, [effects for effects, _ in self.modes])
        (_, weights, by_slot), slopes = family.curvatures(eta, estimate.extra), matrix.slopes(len(estimate.vcov))
        changes = np.einsum("abn,bnp->anp", weights, slopes[: len(weights)])
        for slot, index, mixed in zip(family.slots, family.slot_indices(), by_slot, strict=True):
            if slot.channel != NONE:
                changes += slot.sign * mixed[:, :, None] * slopes[slot.channel + index, rows]
            if 0 <= slot.phi < family.n_thresholds:
                changes[:, rows, len(estimate.coef) + slot.phi + index] += mixed
        start, pulls = self._structure.effects.start, np.zeros((self._structure.vector_size, len(estimate.vcov)))
        for first, (codes, values) in zip(start, self._loadings(matrix), strict=False):
            np.add.at(pulls, first + codes, np.einsum("an,anp->np", values[: len(changes)], changes))
        return -self._solved(pulls.T).T

    def _solved(self, vectors: np.ndarray) -> np.ndarray:
        vectors = np.array(vectors, order="C")
        with self._solving:
            solve(self._system, self._structure.effects, vectors)
        return vectors

    def _loadings(self, matrix: ModelMatrix) -> list[_Loading]:
        found = []
        for (block, z, codes), factor in zip(matrix.random, self._factors, strict=True):
            values = np.zeros((block.size, len(matrix.offset), matrix.n))
            by_logit = factor.reshape(len(block.logits), z.shape[1], block.size)
            values[:, list(block.logits)] = np.einsum("nc,kce->ekn", z * (codes >= 0)[:, None], by_logit)
            found += [_Loading(np.maximum(codes, 0), each) for each in values]
        return found

    def _entries(self, e: int, own: _Loading, f: int, other: _Loading) -> np.ndarray:
        """Each row's entry of H⁻¹ for two effects. That of two groups that share no fitted row is solved for."""
        structure = self._structure
        pair, start = structure.effects.pairs[e, f], structure.effects.start
        (larger, smaller), (firsts, seconds) = structure.cell_ends[pair[PARTITION]]
        if larger == smaller:
            return np.asarray(self._inverse[pair[AT] + own.codes])
        if structure.factor_of[e] != larger:
            e, own, f, other = f, other, e, own
        width = structure.levels[smaller]
        keys, wanted = firsts * width + seconds, own.codes * width + other.codes
        cell = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
        found = self._inverse[pair[AT] + cell]
        lacking = np.flatnonzero((keys[cell] != wanted) & own.values.any(axis=0) & other.values.any(axis=0))
        groups, which = np.unique(other.codes[lacking], return_inverse=True)
        step = max(_VALUES_AT_ONCE // structure.vector_size, 1)
        for first in range(0, len(groups), step):
            columns = self._solved(np.equal.outer(start[f] + groups[first : first + step], range(start[-1])) * 1.0)
            rows = np.flatnonzero(which // step == first // step)
            found[lacking[rows]] = columns[which[rows] - first, start[e] + own.codes[lacking[rows]]]
        return np.asarray(found)
