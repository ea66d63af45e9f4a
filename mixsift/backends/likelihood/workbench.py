"""What the models of one problem share: the row layout, standardised columns and random structures."""

import functools
from typing import NamedTuple

import numpy as np

from mixsift.backends.likelihood.layout import Layout
from mixsift.backends.likelihood.structure import Structure
from mixsift.backends.problem import Problem
from mixsift.errors import MixsiftError
from mixsift.families.base import CompiledFamily
from mixsift.families.gaussian import Gaussian
from mixsift.formulas.coding import Column
from mixsift.formulas.design import Design


class Pool(NamedTuple):
    """Fixed columns in the layout's order, as (value - mean) / scale."""

    rows: np.ndarray
    """(P, n)"""
    means: np.ndarray
    scales: np.ndarray
    gram: np.ndarray
    """(P, P), over n."""
    position: dict[tuple[tuple[str, int], ...], int]
    """The row of each column, by its parts."""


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


class Workbench:
    """Recently used pieces are kept. All are read-only, so threads share them."""

    def __init__(self, problem: Problem) -> None:
        self.problem, design = problem, problem.design
        self.layout = layout = Layout(design.n, [design.variables.group(group) for group in design.formula.groups])
        self.pool = pool = functools.lru_cache(4)(functools.partial(_pool, design, layout))
        self.structure = functools.lru_cache(16)(functools.partial(Structure, design, layout))
        self.response = functools.cache(functools.partial(_response, problem, layout))
        self.gaussian_response = functools.lru_cache(4)(
            lambda columns, centred, offsets: _gaussian_response(
                problem, layout, pool(columns, centred), centred, offsets
            )
        )

    def __reduce__(self) -> tuple[type, tuple[Problem]]:
        return Workbench, (self.problem,)


def _pool(design: Design, layout: Layout, columns: tuple[Column, ...], centred: bool) -> Pool:
    design.require_room(len(columns))
    rows, means, scales = np.empty((len(columns), design.n)), np.zeros(len(columns)), np.ones(len(columns))
    for j, column in enumerate(columns):
        if not column.parts:
            rows[j] = 1.0
            continue
        values = layout.arrange(design.values(column))
        means[j] = values.sum() / design.n if centred else 0.0
        np.subtract(values, means[j], out=rows[j])
        scales[j] = np.sqrt(np.einsum("i,i", rows[j], rows[j]) / design.n)
        rows[j] *= 1 / scales[j]
    position = {column.parts: j for j, column in enumerate(columns)}
    return Pool(rows, means, scales, rows @ rows.T / design.n, position)


def _response(problem: Problem, layout: Layout, name: str) -> tuple[np.ndarray, np.ndarray, float]:
    """A family's packed response and slots in the layout's order, and its log-likelihood's constant."""
    family = problem.families[name]
    assert isinstance(family, CompiledFamily)
    return layout.arrange(family.packed), layout.arrange(family.slots), float(family.constants().sum())


def _gaussian_response(
    problem: Problem, layout: Layout, pool: Pool, centred: bool, offsets: tuple[str, ...]
) -> GaussianResponse:
    family, design = problem.families["gaussian"], problem.design
    assert isinstance(family, Gaussian)
    y = layout.arrange(family.y - design.offset(offsets) if offsets else family.y)
    centre = float(y.mean()) if centred else 0.0
    y = y - centre
    spread = float(np.sqrt(np.einsum("i,i", y, y) / design.n))
    if not spread:
        raise MixsiftError("The response less its offset is constant, so there is nothing to model.")
    y /= spread
    gram, precisions, unit = np.empty((len(pool.rows) + 1,) * 2), np.ones(design.n), 1.0
    gram[:-1, :-1] = pool.gram * design.n
    if design.weights is not None:
        unit = float(np.exp(0.5 * np.log(design.weights).mean()))
        precisions = layout.arrange(design.weights) / unit**2
        gram[:-1, :-1] = (pool.rows * precisions) @ pool.rows.T
    weighted = precisions * y
    gram[-1, :-1] = gram[:-1, -1] = pool.rows @ weighted
    gram[-1, -1] = np.einsum("i,i", y, weighted)
    return GaussianResponse(y, precisions[None], gram, centre, spread, unit)
