"""The rows and columns that the fullest formula and all its candidates share."""

import ast
import copy
import functools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mixsift import limits
from mixsift.data.frames import Labels, as_frame, frame_of, labels
from mixsift.errors import MixsiftError
from mixsift.formulas.bases import smoothed_variable
from mixsift.formulas.coding import Coder, Column
from mixsift.formulas.expressions import Expression
from mixsift.formulas.scrutiny import check_source
from mixsift.formulas.terms import Formula, Term
from mixsift.formulas.variables import Functions, Variables, all_variables, columns_used, complete_rows, gaps_of

_ALIASED = 1e-6
"""A column is aliased when earlier ones leave less than this share of its centred length."""


class Design:
    """Rows chosen once, from the variables of `formula`, and the columns of any model within it."""

    def __init__(
        self,
        formula: Formula,
        data: Any,
        weights: Any = None,
        functions: Functions | None = None,
        *,
        checked: bool = True,
    ) -> None:
        """`checked` looks for typing slips in the columns. Rows that have passed once are not judged again."""
        frame = as_frame(data)
        self.weights_name = weights if isinstance(weights, str) else None
        needed = all_variables(formula)
        gaps = gaps_of(needed, functions or {})
        source, usable, weights = complete_rows(frame, columns_used(needed, frame), weights, gaps)
        if checked:
            check_source(formula, source)
        counts = {} if usable.all() else {name: int(series[~usable].isna().sum()) for name, series in source.items()}
        self.missing = {name: count for name, count in counts.items() if count}
        """How many rows lack each column."""
        self.formula = formula
        self.variables = Variables(source, usable, functions or {})
        response = self.variables[formula.response]
        if isinstance(response, np.ndarray) and response.ndim == 2 and 0 < response.any(axis=1).sum() < len(response):
            usable[usable] = response.any(axis=1)  # Rows with no trials say nothing, like rows of weight zero.
            self.variables = Variables(source, usable, functions or {})
        self.n = self.variables.n
        self.n_dropped = len(frame) - self.n
        self.index = frame.index.copy(deep=True) if not self.n_dropped else frame.index[usable]
        self.weights: np.ndarray | None = None if weights is None else weights[usable]
        lines = [line for line in map(smoothed_variable, formula.predictors) if line]
        self.coder = Coder(self.variables, (*formula.predictors, *lines))
        self._examine_rows()
        self.empty_categories = self._absent_levels(formula.response, source) if checked else ()
        """The response's categories that no row used has, and that the model therefore leaves out."""
        for name in formula.predictors if checked else ():
            if (absent := self._absent_levels(name, source)) and absent[:1] == _declared_levels(name, source)[:1]:
                reference = labels(self.variables[name]).levels[0]
                warnings.warn(
                    f"No row used has {absent[0]!r}, so the reference of {name} is {reference!r}.", stacklevel=3
                )

    def _absent_levels(self, variable: str, source: Mapping[str, pd.Series]) -> tuple[str, ...]:
        used = self.variables[variable]
        if not isinstance(used, Labels) or not (used.is_factor or self.n_dropped):
            return ()
        present = set(used.levels)
        listed = _declared_levels(variable, source) or self.variables.listed_levels(variable)
        return tuple(level for level in listed if level not in present)

    def _examine_rows(self) -> None:
        """Check the variables, and find which of the fullest model's columns are independent, on these rows."""
        self._check_variables()
        self._kept: dict[tuple[Term, ...], tuple[Column, ...]] = {}
        self._independent: set[tuple[tuple[str, int], ...]] = set()
        self._independent = {column.parts for column in self.columns(self.formula.fixed)}

    @property
    def frame(self) -> pd.DataFrame:
        """The columns that the formula reads, on the rows used."""
        return frame_of(self.variables.source, self.index)

    def take(self, rows: np.ndarray, weights: np.ndarray | None, groups: Mapping[Term, Labels]) -> "Design":
        """The design on some of its rows, which may repeat, with these `weights`, and `groups` in place of its own.

        Bases and factors stay as they were coded, so the column of a level that is not among the rows is aliased.
        """
        other = copy.copy(self)
        other.variables = self.variables.take(rows, self.formula.response, groups)
        other.n, other.index, other.weights = len(rows), self.index[rows], weights
        other._examine_rows()
        return other

    def columns(self, terms: tuple[Term, ...]) -> tuple[Column, ...]:
        """The columns of the fixed terms `terms`, without those that earlier ones make redundant."""
        kept = self._kept.get(terms)
        if kept is None:
            kept = self.coder.columns(terms)
            parts = {column.parts for column in kept}
            if len(parts) < len(kept) or not parts <= self._independent:
                kept = tuple(kept[index] for index in _independent_rows(self.rows(kept)))
            if len(self._kept) > limits.EXHAUSTIVE_CANDIDATES:
                self._kept = {}
            self._kept[terms] = kept
        return kept

    def aliased(self, terms: tuple[Term, ...]) -> list[str]:
        """The names of the columns that `columns` leaves out."""
        kept = set(self.columns(terms))
        return [column.name for column in self.coder.columns(terms) if column not in kept]

    def values(self, column: Column, variables: Variables | None = None) -> np.ndarray:
        """One column, (n,), on the fitted rows or on `variables`. It may be the data's own: do not write to it."""
        variables = variables or self.variables
        pieces = [_part(variables[variable], index) for variable, index in column.parts] or [np.ones(variables.n)]
        return np.asarray(functools.reduce(np.multiply, pieces), float)

    def rows(self, columns: Sequence[Column], variables: Variables | None = None) -> np.ndarray:
        """The transposed model matrix, (columns, n), on the fitted rows or on `variables`."""
        self.require_room(len(columns))
        matrix = np.empty((len(columns), (variables or self.variables).n))
        for row, column in zip(matrix, columns, strict=True):
            row[:] = self.values(column, variables)
        return matrix

    def require_room(self, n_columns: int) -> None:
        limits.require_memory(24 * n_columns * self.n, f"A model of {self.n:,} rows by {n_columns:,} columns")

    def matrix(self, columns: Sequence[Column], variables: Variables | None = None) -> np.ndarray:
        """The model matrix, (n, columns), on the fitted rows or on `variables`."""
        return self.rows(columns, variables).T

    def offset(self, offsets: tuple[str, ...], variables: Variables | None = None) -> np.ndarray:
        variables = variables or self.variables
        return sum((np.asarray(variables[name]) for name in offsets), np.zeros(variables.n))

    def new_rows(self, data: Any, needed: Sequence[str]) -> tuple[Variables, np.ndarray]:
        """The variables `needed` on other data, coded as they were fitted, and a mask of its complete rows."""
        frame = as_frame(data)
        names = [name for name in columns_used(needed, self.variables.source) if name in self.variables.source]
        gaps = gaps_of(needed, self.variables.functions, self.variables)
        source, usable, _ = complete_rows(frame, names, None, gaps) if names else ({}, np.ones(len(frame), bool), None)
        return Variables(source, usable, self.variables.functions, self.variables), usable

    def _check_variables(self) -> None:
        for name in self.formula.predictors:
            value = self.variables[name]
            if isinstance(value, Labels) and len(value.levels) < 2:
                raise MixsiftError(f"{name} is {value.levels[0]!r} in every row used, so it cannot be a predictor.")
        for name in self.formula.every_offset:
            if np.asarray(self.variables[name]).ndim != 1:
                raise MixsiftError(f"{name} must give one number for each row.")
        self.precisions = self._known_precisions() if self.formula.known else self.weights
        """The weights, or one over the squares of `se()`."""
        if self.formula.repeated:
            self.variables[self.formula.repeated.visit], self.variables.group(self.formula.repeated.group)
        for group in (bar.group for bar in self.formula.bars):
            levels = self.variables.group(group).levels
            if len(levels) < 2:
                raise MixsiftError(
                    f"The group {':'.join(group)} has only one level ({levels[0]!r}); a random term needs at least two."
                )

    def _known_precisions(self) -> np.ndarray:
        if self.weights is not None:
            raise MixsiftError("se() gives each row its variance, so weights= does not apply.")
        return precisions_of(self.formula.known, self.variables)


def precisions_of(known: str, variables: Variables) -> np.ndarray:
    """One over the square of each row's standard error."""
    errors = variables[known]
    if isinstance(errors, Labels) or errors.ndim != 1:
        raise MixsiftError(f"se({known}) must give one number for each row: its standard error.")
    for at in np.flatnonzero(~(errors > 1e-100)):
        raise MixsiftError(f"se({known}) must be above zero, but row {variables.positions[at] + 1} has {errors[at]:g}.")
    return np.asarray(errors**-2.0)


def _declared_levels(variable: str, source: Mapping[str, pd.Series]) -> tuple[str, ...]:
    """The levels that a variable has in all the user's rows, if it is a bare column."""
    tree = Expression.of(variable).tree
    return labels(source[tree.id]).levels if isinstance(tree, ast.Name) else ()


def _part(value: np.ndarray | Labels, index: int) -> np.ndarray:
    if isinstance(value, Labels):
        return np.asarray(value.codes == index if index < len(value.levels) else value.by_level(index)[value.codes])
    return value if value.ndim == 1 else value[:, index]


def _independent_rows(rows: np.ndarray) -> list[int]:
    """The rows that are not, to within rounding, combinations of earlier rows."""
    gram = rows @ rows.T
    lengths = np.sqrt(np.diag(gram))
    if lengths.all():
        try:
            if np.diag(np.linalg.cholesky(gram / lengths / lengths[:, None])).min(initial=1) > 1e-4:
                return list(range(len(rows)))
        except np.linalg.LinAlgError:
            pass
    if len(rows) and (rows[0] == 1).all():
        # Centring keeps a predictor such as a timestamp, whose spread is tiny beside its size.
        rows = np.vstack([rows[:1], rows[1:] - rows[1:].mean(axis=1, keepdims=True)])
    reduced = np.transpose(np.linalg.qr(rows.T, mode="r"))
    basis, kept = np.empty((0, reduced.shape[1])), []
    for index, row in enumerate(reduced):
        rest = row - (basis @ row) @ basis
        rest -= (basis @ rest) @ basis
        length = np.linalg.norm(rest)
        if length > max(_ALIASED * np.linalg.norm(row), 1e-13 * lengths[index]):
            basis = np.vstack([basis, rest / length])
            kept.append(index)
    return kept
