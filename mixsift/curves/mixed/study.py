"""One mixed curve on its rows: the columns, the groups, and the place of each number in θ = (β, Λ, error)."""

import functools
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mixsift.curves import algebra
from mixsift.curves.form import Columns, finite
from mixsift.curves.mixed.structure import Structure, logged
from mixsift.curves.mixed.variances import ERRORS
from mixsift.curves.specification import Sample, Specification, is_column, numeric
from mixsift.data.frames import Labels, column
from mixsift.errors import MixsiftError
from mixsift.formulas.design import Design
from mixsift.formulas.lexemes import quoted
from mixsift.formulas.terms import Formula
from mixsift.formulas.variables import Variables
from mixsift.model.matrix import estimable_rows


class Points(NamedTuple):
    """Rows at which the curve can be evaluated."""

    columns: Columns
    x: np.ndarray
    """(coefficients, n)"""
    codes: np.ndarray
    """Each row's group, or -1 for none."""

    def take(self, rows: np.ndarray | slice) -> "Points":
        return Points({name: each[rows] for name, each in self.columns.items()}, self.x[:, rows], self.codes[rows])


@functools.lru_cache(256)
def _programs(tree: algebra.Tree, parameters: tuple[str, ...]) -> tuple[algebra.Program, algebra.Program]:
    return algebra.Program([tree]), algebra.Program([algebra.derivative(tree, name) for name in parameters])


class Study:
    """Λ is the lower-triangular factor of the random effects' covariance."""

    def __init__(self, specification: Specification, structure: Structure, sample: Sample) -> None:
        self.specification, self.structure, self.sample = specification, structure, sample
        self.error, self.rows = ERRORS[structure.error], sample.rows(specification)
        self.n = len(self.rows.y)
        self.exponentials = {name: ("exp", logged(name)) for name in structure.logs}
        self.tree = algebra.substitute(specification.tree, self.exponentials)
        self.parameters = tuple(logged(name) if name in structure.logs else name for name in specification.parameters)
        self.designs = {
            name: Design(Formula(specification.response, terms), sample.frame) for name, terms in structure.covariates
        }
        self.names: list[str] = []
        """Of the coefficients."""
        owners = []
        for at, name in enumerate(self.parameters):
            design = self.designs.get(name)
            own = [f"{name}:{each.name}" for each in design.columns(design.formula.fixed)] if design else [name]
            self.names += own
            owners += [at] * len(own)
        self.owners = np.array(owners)
        self.varying = np.array([self.parameters.index(name) for name in structure.varying], np.intp)
        block = np.repeat(np.arange(len(structure.blocks)), [len(each) for each in structure.blocks])
        self.entries = np.array(np.nonzero(np.tril(block[:, None] == block)), order="C")
        """(2, entries): the row and column of each free entry of Λ."""
        self.coefficients = slice(0, len(owners))
        self.factors = slice(len(owners), len(owners) + self.entries.shape[1])
        self.errors = slice(self.factors.stop, self.factors.stop + len(self.error.names))
        self.size: int = self.errors.stop
        self.groups = self.groups_in(sample.variables()) if structure.blocks else Labels(np.full(self.n, -1), ())
        self.points = Points(
            self.rows.columns,
            self._matrix(self.n, {name: design.variables for name, design in self.designs.items()}),
            self.groups.codes,
        )
        if structure.blocks and len(self.groups.levels) < 2:
            raise MixsiftError(f"The group {structure.group_name} has only one level; random= needs at least two.")
        if self.n < self.size:
            raise MixsiftError(f"The model has {self.size} parameters, and the data only {self.n} complete rows.")

    def groups_in(self, variables: Variables) -> Labels:
        return variables.group(tuple(map(quoted, self.structure.group)))

    def _matrix(self, n: int, variables: Mapping[str, Variables]) -> np.ndarray:
        """(coefficients, n): the columns of the parameters that `variables` names, and ones for the others."""
        x = np.ones((len(self.names), n))
        for name, each in variables.items():
            design = self.designs[name]
            x[self.owners == self.parameters.index(name)] = design.rows(design.columns(design.formula.fixed), each)
        return x

    def new_matrix(self, frame: pd.DataFrame, parameters: Collection[str]) -> tuple[np.ndarray, np.ndarray]:
        """The columns of these parameters' models on the rows of `frame`, and a mask of the rows that have them."""
        designs = {name: self.designs[name] for name in parameters}
        needed = dict.fromkeys(variable for design in designs.values() for variable in design.formula.predictors)
        (variables, usable), x = self.sample.new_rows(frame, needed), np.ones((len(self.names), len(frame)))
        if designs and usable.any():
            x[:, usable] = self._matrix(variables.n, dict.fromkeys(designs, variables))
            found = [estimable_rows(design, design.formula.fixed, variables) for design in designs.values()]
            usable[usable] = np.logical_and.reduce(found)
        return x, usable

    def new_points(self, frame: pd.DataFrame, with_groups: bool) -> tuple[Points, np.ndarray]:
        """The complete rows of `frame`, and a mask of them. A group that was not fitted has the code -1."""
        (x, usable), predictors = self.new_matrix(frame, self.designs), self.specification.predictors
        variables, complete = self.sample.new_rows(frame, predictors.values())
        columns, codes = {name: np.zeros(len(frame)) for name in predictors}, np.full(len(frame), -1)
        for name, variable in predictors.items() if complete.any() else ():
            columns[name][complete] = numeric(variables, variable)
        if with_groups and self.structure.blocks:
            for name in (name for name in self.structure.group if not is_column(frame, name)):
                raise MixsiftError(f"The data lack {name}. Without it, pass groups='typical' or 'population'.")
            source = {name: column(frame, name) for name in self.structure.group}
            named = np.logical_and.reduce([each.notna() for each in source.values()])
            codes[named] = self.groups_in(Variables(source, named, {})).with_levels(self.groups.levels).codes
            usable &= named
        usable &= complete
        return Points(columns, x, codes).take(usable), usable

    @cached_property
    def is_exact(self) -> bool:
        """Whether Laplace's approximation is the likelihood itself."""
        varying = self.structure.varying
        return not varying or (self.structure.error == "constant" and algebra.is_linear(self.tree, varying))

    def factor(self, theta: np.ndarray) -> np.ndarray:
        factor = np.zeros((len(self.varying),) * 2)
        factor[tuple(self.entries)] = theta[self.factors]
        return factor

    def bind(self, theta: np.ndarray, points: Points, effects: np.ndarray | None = None) -> dict[str, Any]:
        """Every name's value on each row. `effects` (..., n or 1, q) are added to the parameters that vary."""
        beta, values = theta[self.coefficients], dict[str, Any](points.columns)
        for at, name in enumerate(self.parameters):
            values[name] = (beta * (self.owners == at)) @ points.x
        for at, name in enumerate(self.structure.varying if effects is not None else ()):
            values[name] = values[name] + np.asarray(effects)[..., at]
        return values

    def curve(self, theta: np.ndarray, points: Points, effects: np.ndarray | None = None) -> np.ndarray:
        return np.asarray(_programs(self.tree, self.parameters)[0](self.bind(theta, points, effects))[0])

    def slopes(self, theta: np.ndarray, points: Points, effects: np.ndarray | None = None) -> np.ndarray:
        """(parameters, ..., n): the curve's slopes in its parameters."""
        values = self.bind(theta, points, effects)
        found = _programs(self.tree, self.parameters)[1](values)
        slopes = np.empty((len(found), *np.broadcast_shapes(*(each.shape for each in values.values()))))
        for at, slope in enumerate(found):
            slopes[at] = slope
        return finite(slopes)

    def effects(self, theta: np.ndarray, modes: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """(n, q): each row's effects, from its group's standardised ones. A row with no group has none."""
        return np.vstack([modes @ self.factor(theta).T, np.zeros(len(self.varying))])[codes]

    def is_between(self, values: np.ndarray) -> np.ndarray:
        """Whether each row of `values` (..., n) is constant within every group."""
        codes = self.groups.codes
        member = np.zeros(len(self.groups.levels) + 1, np.intp)
        member[codes] = np.arange(self.n)
        return np.asarray((values == values[..., member[codes]]).all(axis=-1))
