"""What the models of one problem share: the row layout, standardised columns and random structures."""

import functools
from typing import Any, NamedTuple

import numpy as np

from mixsift.backends.likelihood.layout import Layout
from mixsift.backends.likelihood.structure import Structure
from mixsift.errors import MixsiftError
from mixsift.families.base import Family
from mixsift.formulas.coding import Column
from mixsift.formulas.design import Design
from mixsift.model.problem import Problem


class Pool(NamedTuple):
    """Each predictor's fixed columns in turn, in the layout's order, as (value - mean) / scale."""

    rows: np.ndarray
    """(P, n)"""
    means: np.ndarray
    scales: np.ndarray
    gram: np.ndarray
    """(P, P), over n."""
    position: dict[str, dict[tuple[tuple[str, int], ...], int]]
    """The row of each predictor's columns, by their parts."""


class GaussianResponse(NamedTuple):
    """(y - offset - centre) / spread in the layout's order, with precisions whose geometric mean is 1."""

    y: np.ndarray
    precisions: np.ndarray
    """(1, n)"""
    gram: np.ndarray
    """(P + 1, P + 1): the weighted cross-products of a pool's columns and y."""
    centre: float
    spread: float
    unit: float
    """The square root of the geometric mean of the user's precisions."""
    log_jacobian: float


Columns = tuple[tuple[str, tuple[Column, ...], bool], ...]
"""For each predictor: its name, its columns, and whether they may be centred."""


class Workbench:
    """Recently used pieces are kept. All are read-only, so threads share them."""

    def __init__(self, problem: Problem) -> None:
        self.problem, design = problem, problem.design
        self.layout = layout = Layout(design.n, [design.variables.group(group) for group in design.formula.groups])
        self.pool = pool = functools.lru_cache(4)(functools.partial(_pool, design, layout))
        self.structure = functools.lru_cache(16)(functools.partial(Structure, design, layout))
        self.response = functools.cache(functools.partial(_response, layout))
        self.is_unanimous = functools.cache(functools.partial(_is_unanimous, problem))
        self.gaussian_response = functools.lru_cache(4)(
            lambda name, columns, offsets: _gaussian_response(
                design, problem.families[name], layout, pool(columns), columns[0][2], offsets
            )
        )

    def __reduce__(self) -> tuple[type, tuple[Problem]]:
        return Workbench, (self.problem,)


def _pool(design: Design, layout: Layout, wanted: Columns) -> Pool:
    columns = [(name, column, centred) for name, own, centred in wanted for column in own]
    design.require_room(len(columns))
    position: dict[str, dict[Any, int]] = {name: {} for name, _, _ in wanted}
    rows, means, scales = np.empty((len(columns), design.n)), np.zeros(len(columns)), np.ones(len(columns))
    for j, (name, column, centred) in enumerate(columns):
        position[name][column.parts] = j
        if not column.parts:
            rows[j] = 1.0
            continue
        values = layout.arrange(design.values(column))
        means[j] = values.sum() / design.n if centred else 0.0
        np.subtract(values, means[j], out=rows[j])
        scales[j] = np.sqrt(np.einsum("i,i", rows[j], rows[j]) / design.n)
        rows[j] *= 1 / scales[j]
    return Pool(rows, means, scales, rows @ rows.T / design.n, position)


def _is_unanimous(problem: Problem, name: str, group: Any) -> bool:
    """Whether all the rows of each group are in one category, and enough groups have several rows for that to tell."""
    family, labels = problem.families[name], problem.design.variables.group(group)
    if not family.gives_probabilities or problem.design.n < 1.5 * len(labels.levels):
        return False
    observed, one_row = family.observed, np.empty(len(labels.levels), int)
    one_row[labels.codes] = np.arange(problem.design.n)
    return bool((observed == observed[:, one_row[labels.codes]]).all() and np.isin(observed, (0, 1)).all())


def _response(layout: Layout, family: Family) -> tuple[Family, np.ndarray, float]:
    """The family in its own unit, its packed response in the layout's order, and its log-likelihood's constant."""
    family = family.in_own_unit()
    return family, layout.arrange(family.packed), float(family.constants().sum())


def _gaussian_response(
    design: Design, family: Family, layout: Layout, pool: Pool, centred: bool, offsets: tuple[str, ...]
) -> GaussianResponse:
    normal = family.normal
    assert normal
    y = layout.arrange(normal.values - design.offset(offsets) if offsets else normal.values)
    centre = float(y.mean()) if centred else 0.0
    y = y - centre
    spread = float(np.sqrt(np.einsum("i,i", y, y) / design.n))
    if not spread:
        raise MixsiftError("The response less its offset is constant, so there is nothing to model.")
    y /= spread
    gram, precisions, unit = np.empty((len(pool.rows) + 1,) * 2), np.ones(design.n), 1.0
    gram[:-1, :-1] = pool.gram * design.n
    if family.precisions is not None:
        unit = float(np.exp(0.5 * np.log(normal.precisions).mean()))
        precisions = layout.arrange(normal.precisions) / unit**2
        gram[:-1, :-1] = (pool.rows * precisions) @ pool.rows.T
    weighted = precisions * y
    gram[-1, :-1] = gram[:-1, -1] = pool.rows @ weighted
    gram[-1, -1] = np.einsum("i,i", y, weighted)
    return GaussianResponse(y, precisions[None], gram, centre, spread, unit, normal.log_jacobian)
