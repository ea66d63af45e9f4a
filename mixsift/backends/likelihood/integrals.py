"""Laplace's kernel and those that improve on it, set up for one model."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from mixsift import limits
from mixsift.backends.gauss_hermite import group_rule, product_rule
from mixsift.backends.likelihood.kernels.descent import objective_address
from mixsift.backends.likelihood.kernels.effects import AT, PARTITION
from mixsift.backends.likelihood.kernels.integrals.corrected import Corrected
from mixsift.backends.likelihood.kernels.integrals.nested import Chain, Nested
from mixsift.backends.likelihood.kernels.integrals.propagation import Propagation, Rules
from mixsift.backends.likelihood.kernels.laplace import Data, Laplace, Work, compile_halves
from mixsift.backends.likelihood.kernels.quadrature import Quadrature
from mixsift.backends.likelihood.structure import Structure
from mixsift.backends.likelihood.workbench import Workbench
from mixsift.model.estimate import PROPAGATED

_ROW_POINTS = (7, 10, 14, 20, 28, 40, 56, 80, 112, 160)
_MOST_ROW_NODES = 1000
_PROPAGATION_PASSES = 100


def laplace_kernel(data: Data, structure: Structure, heights: Sequence[int]) -> Laplace:
    """`heights` are those of the arrays of `Work`."""
    rows, system = structure.workspace()
    scratch = np.zeros((8, structure.vector_size)), np.zeros((3, structure.cross_size)), np.zeros(1, bool)
    work = Work(*(np.empty((height, data.response.shape[1])) for height in heights))
    kernel = Laplace(data, work, rows, structure.effects, system, *scratch, np.zeros(2, np.int64))
    compile_halves(kernel)
    return kernel


def integrating(laplace: Laplace, bench: Workbench, structure: Structure, points: int, lead: int) -> Any:
    """The kernel for `points`, as `Estimate.points` counts them, of an x with `lead` entries before θ.

    It shares the scratch arrays of `laplace`.
    """
    if points == 1 or not structure.n_factors:
        return laplace
    if points == PROPAGATED:
        return _propagation(laplace)
    if structure.is_chain:
        return (_quadrature if structure.n_factors == 1 else _nested)(laplace, structure, points)
    kernel: Any = _propagation(laplace)
    for factor, group in enumerate(dict.fromkeys(block.group for block in structure.blocks)):
        alone = bench.structure(tuple(block for block in structure.blocks if block.group == group))
        own = laplace_kernel(laplace.data, alone, [len(each) for each in laplace.work])
        terms = kernel, _quadrature(own, alone, points), _propagation(own)
        places = np.flatnonzero(np.r_[[True] * lead, np.take(structure.factor_of, laplace.effects.theta_row) == factor])
        kernel = Corrected(*terms, np.array([*map(objective_address, terms)]), places, np.empty((3, len(places))))
    return kernel


def passes(structure: Structure, points: int) -> int:
    """Roughly how many times an evaluation goes through the rows."""
    if points == 1 or not structure.n_factors:
        return 3
    if points == PROPAGATED:
        return _PROPAGATION_PASSES
    size = structure.dimensions
    nodes = len(group_rule(points, size)[0]) if structure.n_factors == 1 else points**size
    return int(nodes if structure.is_chain else nodes + 2 * _PROPAGATION_PASSES)


def forget(kernel: Any) -> None:
    """Make the next evaluation start from nothing."""
    if hasattr(kernel, "warm"):
        kernel.warm[0] = False
    for part in kernel:
        if isinstance(part, tuple):
            forget(part)


def _empty(*shapes: Any) -> list[np.ndarray]:
    return [np.empty(shape) for shape in shapes]


def _first_derivatives(laplace: Laplace) -> np.ndarray:
    """Their rows in the family's `out`."""
    curved, end = laplace.data.n_curved, len(laplace.work.derivatives)
    height = 1 + curved + len(laplace.work.leverage)
    return np.array([*range(1, 1 + curved), *range(end - height * len(laplace.data.slots), end, height)])


def _quadrature(laplace: Laplace, structure: Structure, points: int) -> Quadrature:
    size, (groups,), averaged = len(structure.factor_of), structure.levels, _first_derivatives(laplace)
    out = laplace.work.derivatives.shape
    shapes = out, (len(averaged), out[1]), (5, size * groups), (3, groups), (structure.n_entries, groups)
    scratch = _empty(*shapes, (2, size, size * groups))
    return Quadrature(laplace, *group_rule(points, size), averaged, *scratch)


def _nested(laplace: Laplace, structure: Structure, points: int) -> Nested:
    averaged, curved, (channels, n) = _first_derivatives(laplace), laplace.data.n_curved, laplace.work.eta.shape
    chain, (nodes, log_weights) = _chain(structure, len(averaged), curved), product_rule(points, 1)
    size = len(chain.start)
    by_effect = [(size, height, n) for height in (chain.first_mean[-1], channels, curved)]
    limits.require_memory(8.0 * np.prod(by_effect, axis=1).sum(), f"Nested quadrature on {n:,} rows")
    shapes = laplace.work.derivatives.shape, *by_effect, (3, n), (5, structure.vector_size), structure.cross_size
    scratch = [*_empty(*shapes), np.zeros(size, np.int64)]
    return Nested(laplace, chain, nodes.ravel(), log_weights, averaged, *scratch)


def _chain(structure: Structure, n_averaged: int, curved: int) -> Chain:
    effects, rows, groups = structure.effects, structure.rows(), np.diff(structure.effects.start)
    order = np.lexsort(np.array([structure.factor_of, -groups]))
    pairs, above = effects.pairs[np.ix_(order, order)], np.empty(structure.cross_size, np.int64)
    for i, j in zip(*np.tril_indices(len(order)), strict=True):
        above[pairs[i, j, AT] :][: groups[order[j]]] = structure.cell_ends[pairs[i, j, PARTITION]][1][1]
    tile, _, lane = np.nonzero(rows.widths[:, :, None] > np.arange(rows.cells.shape[2]))
    group_of = np.ascontiguousarray(rows.cells[:, tile, lane][pairs[..., PARTITION].diagonal()], np.int64)
    first_mean = np.cumsum([n_averaged, *(curved + 2 + np.arange(len(order)))])
    return Chain(effects.start[order], groups[order], pairs[..., AT].copy(), above, group_of, first_mean)


def _propagation(laplace: Laplace) -> Propagation:
    curved, (packed, n) = laplace.data.n_curved, laplace.work.leverage.shape
    heights = curved + packed, curved, packed, curved + packed
    shapes = *((height, n) for height in heights), (2, curved, n), laplace.work.derivatives.shape, (4, n)
    limits.require_memory(8.0 * sum(map(np.prod, shapes)), f"Expectation propagation on {n:,} rows")
    return Propagation(laplace, _row_rules(curved), *[*_empty(*shapes), np.zeros(1, bool)])


@functools.cache
def _row_rules(curved: int) -> Rules:
    """The points that a row needs grow in step with the variance of its η."""
    points = np.array([each for each in _ROW_POINTS if each**curved <= _MOST_ROW_NODES])
    nodes, log_weights = map(np.concatenate, zip(*(product_rule(int(each), curved) for each in points), strict=True))
    return Rules((points - 6) / 12, np.cumsum([0, *points**curved]), nodes, log_weights - 0.5 * (nodes**2).sum(axis=1))
