"""The kernels that improve on Laplace's approximation, set up for one model."""

import functools
from typing import Any

import numpy as np

from mixsift import limits
from mixsift.backends.gauss_hermite import product_rule
from mixsift.backends.likelihood.kernels.effects import AT, PARTITION
from mixsift.backends.likelihood.kernels.integrals.nested import Chain, Nested
from mixsift.backends.likelihood.kernels.integrals.propagation import Propagation, Rules
from mixsift.backends.likelihood.kernels.laplace import Laplace
from mixsift.backends.likelihood.kernels.quadrature import Quadrature
from mixsift.backends.likelihood.structure import Structure
from mixsift.model.estimate import PROPAGATED

_ROW_POINTS = (7, 10, 14, 20, 28, 40, 56, 80, 112, 160)
_MOST_ROW_NODES = 1000


def integrating(laplace: Laplace, structure: Structure, points: int) -> Any:
    """The kernel for `points`, as `Estimate.points` counts them. It shares the scratch arrays of `laplace`."""
    if points == 1 or not structure.n_factors:
        return laplace
    if points == PROPAGATED:
        return _propagation(laplace)
    return (_quadrature if structure.n_factors == 1 else _nested)(laplace, structure, points)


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
    return Quadrature(laplace, *product_rule(points, size), averaged, *scratch)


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
