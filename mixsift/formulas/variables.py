"""The rows of an analysis, and the values that a formula's variables take on them."""

import ast
import copy
from collections.abc import Callable, Container, Iterable, Mapping
from functools import cached_property
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from mixsift.data.checks import check_column
from mixsift.data.frames import Labels, column, is_dates, labels, own_rows, values
from mixsift.errors import MixsiftError, listing
from mixsift.formulas.expressions import IMPLICIT, Expression, Interpreter
from mixsift.formulas.terms import Formula, Term
from mixsift.formulas.values import Dates, has_times

Functions = Mapping[str, Callable[..., Any]]
Value = np.ndarray | Labels
"""A variable on n rows: floats of shape (n,) or (n, k), or labels. Booleans are labels, as in R."""


Gaps = Callable[[dict[str, pd.Series], dict[str, np.ndarray]], dict[str, np.ndarray]]


def columns_used(variables: Iterable[str], frame: Container[str]) -> list[str]:
    """The names of the columns that `variables` read."""
    names: dict[str, None] = {}
    for expression in map(Expression.of, variables):
        bare = isinstance(expression.tree, ast.Name)
        names.update(
            dict.fromkeys(name for name in expression.columns if bare or name in frame or name not in IMPLICIT)
        )
    return list(names)


def all_variables(formula: Formula) -> list[str]:
    return [
        formula.response,
        *formula.predictors,
        *formula.every_offset,
        *formula.of_residuals,
        *(name for each in formula.groups for name in each),
    ]


def complete_rows(
    frame: pd.DataFrame, names: list[str], weights: Any, gaps: Gaps | None = None
) -> tuple[dict[str, pd.Series], np.ndarray, Any]:
    """The columns `names`, a mask of the rows that are complete and have weight, and the weights.

    `gaps` gives the rows that lack each variable, where those are not simply the rows that lack a column.
    """
    if not len(frame):
        raise MixsiftError("The data have no rows.")
    found = {name: column(frame, name) for name in names}
    missing = {name: np.asarray(pd.isna(series.array)) for name, series in found.items()}
    if gaps and any(mask.any() for mask in missing.values()):
        missing = gaps(found, missing)
    if weights is not None:
        weights = _read_weights(frame, weights)
        missing["the weights"] = ~(weights > 0)
    usable = ~np.logical_or.reduce([np.zeros(len(frame), bool), *missing.values()])
    if not usable.any():
        counts = listing(f"{name} ({mask.sum():,})" for name, mask in missing.items() if mask.any())
        raise MixsiftError(f"There are no complete rows. Of {len(frame):,} rows, values are missing in: {counts}.")
    return found, usable, weights


def gaps_of(variables: Iterable[str], functions: Functions, fitted: "Variables | None" = None) -> Gaps:
    """As in R, a row is dropped for a gap in a variable, and `ifelse(smokes, amount, 0)` may have none."""

    def gaps(source: dict[str, pd.Series], missing: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        expressions = list(map(Expression.of, variables))
        needed = {name for each in expressions if not each.bridges_gaps for name in each.columns}
        found = {name: mask for name, mask in missing.items() if name in needed}
        usable = ~np.logical_or.reduce([np.zeros(len(next(iter(missing.values()))), bool), *found.values()])
        for each in expressions:
            doubtful = usable & np.any([missing[name] for name in each.columns if name in missing], axis=0)
            if doubtful.any():
                doubtful[usable] &= Variables(source, usable, functions, fitted).undefined(each.text)
                found[each.text] = doubtful
        return found

    return gaps


def _read_weights(frame: pd.DataFrame, weights: Any) -> np.ndarray:
    if isinstance(weights, str):
        weights = column(frame, weights)
        check_column(weights)
    elif isinstance(weights, pd.Series) and _is_reordered(weights.index, frame.index):
        raise MixsiftError("The weights' index is in another order than the data's. Put them in a column and name it.")
    try:
        found = pd.Series(weights).to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError):
        raise MixsiftError("The weights must be a column name, or one number for each row.") from None
    if len(found) != len(frame):
        raise MixsiftError(f"There are {len(found):,} weights for {len(frame):,} rows.")
    bad = np.flatnonzero((found < 0) | np.isinf(found))
    if len(bad):
        raise MixsiftError(f"Weights must be finite and not negative, but row {bad[0] + 1} has {found[bad[0]]:g}.")
    return found


def _is_reordered(index: pd.Index, other: pd.Index) -> bool:
    return not index.equals(other) and index.is_unique and len(index) == len(other) and other.isin(index).all()


class Variables:
    """Evaluates variables on chosen rows, each once.

    With `fitted`, these are new rows: bases and factor levels are those of the fitted rows.
    """

    def __init__(
        self,
        source: Mapping[str, pd.Series],
        usable: np.ndarray,
        functions: Functions,
        fitted: "Variables | None" = None,
    ) -> None:
        self.positions = np.flatnonzero(usable)
        """Where each row is in the user's table, from 0."""
        self.n = len(self.positions)
        self.source = {name: own_rows(each, self.positions) for name, each in source.items()}
        self.functions, self.fitted = dict(functions), fitted
        self.learned: dict[str, dict[str, Any]] = fitted.learned if fitted else {}
        self._values: dict[str, Value] = {}
        self._groups: dict[Term, Labels] = {}

    def __getitem__(self, variable: str) -> Value:
        if variable not in self._values:
            self._values[variable] = self._as_fitted(variable, self._evaluate(variable))
        return self._values[variable]

    def take(self, rows: np.ndarray, response: str, groups: Mapping[Term, Labels]) -> "Variables":
        """The variables that have been evaluated, on some of the rows. Only `response` loses its unused levels."""
        other = copy.copy(self)
        other.positions, other.n = self.positions[rows], len(rows)
        other.source = {name: series.iloc[rows] for name, series in self.source.items()}
        other._groups = {group: each._replace(codes=each.codes[rows]).used() for group, each in self._groups.items()}
        other._groups |= groups
        other._values = {}
        for name, value in self._values.items():
            taken = value._replace(codes=value.codes[rows]) if isinstance(value, Labels) else value[rows]
            other._values[name] = taken.used() if name == response and isinstance(taken, Labels) else taken
        return other

    def group(self, group: Term) -> Labels:
        """Each row's group, among the groups on these rows. An interaction's labels are joined by colons."""
        if group not in self._groups:
            found = self._group_labels(group[0])
            for inner in map(self._group_labels, group[1:]):
                codes, cells = pd.factorize(found.codes * len(inner.levels) + inner.codes, sort=True)
                pairs = zip(*(each.tolist() for each in np.divmod(cells, len(inner.levels))), strict=True)
                found = Labels(codes, tuple(f"{found.levels[first]}:{inner.levels[second]}" for first, second in pairs))
            self._groups[group] = found
        return self._groups[group]

    def _group_labels(self, variable: str) -> Labels:
        tree = Expression.of(variable).tree
        return labels(self.source[tree.id] if isinstance(tree, ast.Name) else self._evaluate(variable)).used()

    @property
    def interpreter(self) -> Interpreter:
        return Interpreter(self._column, self.learned, self.functions)

    def listed_levels(self, variable: str) -> tuple[str, ...]:
        """A factor's levels, with those that no row has."""
        return labels(self._interpreted(variable)).levels

    def undefined(self, variable: str) -> np.ndarray:
        """The rows in which a variable has no value."""
        found = self._interpreted(variable)
        if isinstance(found, Labels):
            return found.codes < 0
        return np.asarray(np.isnan(found.reshape(self.n, -1)).any(axis=1))

    @cached_property
    def _has_times(self) -> bool:
        """If any column of dates has times of day, all are counted in seconds, so that they can be subtracted."""
        return any(has_times(each) for each in (self.fitted or self).source.values() if is_dates(each))

    def _column(self, name: str) -> Any:
        if name not in self.source:
            return IMPLICIT[name]
        known = (self.fitted or self).source.get(name, self.source[name])
        if is_dates(known):
            return Dates(pd.DatetimeIndex(self.source[name]), self._has_times)
        found = values(self.source[name])
        if self.fitted and isinstance(known.dtype, pd.CategoricalDtype):
            declared, given = labels(known.iloc[:0]), labels(found).used()
            unseen = tuple(level for level in given.levels if level not in declared.levels)
            levels = declared.levels + unseen
            ordered = declared.ordered and not unseen  # A new level has no place in the order.
            return declared._replace(codes=given.with_levels(levels).codes, levels=levels, ordered=ordered)
        return found

    def _interpreted(self, variable: str) -> Value:
        expression = Expression.of(variable)
        found = self.interpreter(expression)
        if isinstance(found, Dates):
            return values(self.source[next(name for name in expression.columns if is_dates(self.source[name]))])
        if isinstance(found, Labels):
            return Labels(*found)
        found = np.asarray(found)
        if found.ndim not in (1, 2) or len(found) != self.n:
            raise MixsiftError(f"{variable} does not give one value for each row.")
        if found.dtype.kind in "bUT" or (found.dtype == object and not isinstance(found.flat[0], Number)):
            if found.size > self.n:
                raise MixsiftError(f"{variable} gives several columns that are not numbers.")
            return labels(found.ravel())
        found = found.astype(float, copy=False)
        return found[:, 0] if found.shape[1:] == (1,) else found

    def _evaluate(self, variable: str) -> Value:
        found = self._interpreted(variable)
        if isinstance(found, Labels):
            undefined = found.codes < 0
        elif np.isfinite(found.sum()) and np.abs(found).max(initial=0) < 1e100:
            return found
        else:
            undefined = ~np.asarray((np.abs(found.reshape(self.n, -1)) < 1e100).all(axis=1))
        if undefined.any():
            raise MixsiftError(
                f"{variable} is infinite, undefined or beyond ±1e100 in {undefined.sum():,} of {self.n:,} rows, "
                f"first in row {self.positions[undefined][0] + 1}."
            )
        return found

    def _as_fitted(self, variable: str, found: Value) -> Value:
        if self.fitted is None:
            return found.used() if isinstance(found, Labels) else found
        known = self.fitted[variable]
        if not isinstance(known, Labels):
            if isinstance(found, Labels):
                raise MixsiftError(f"{variable} held numbers in the fitted data, but holds labels in the new rows.")
            return found
        given = labels(found).used()
        unseen = [level for level in given.levels if level not in known.levels]
        if unseen:
            raise MixsiftError(
                f"{variable} has the level {unseen[0]!r}, which the fitted data did not have "
                f"(they had {listing(map(repr, known.levels))})."
            )
        return known._replace(codes=given.with_levels(known.levels).codes)
