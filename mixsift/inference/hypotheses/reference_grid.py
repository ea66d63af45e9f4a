"""The fixed columns averaged over a balanced grid, from which marginal means and their contrasts come."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mixsift.data.frames import Labels, is_dates, label, labels, mean_of, values
from mixsift.errors import MixsiftError, listing, unknown
from mixsift.formulas.cells import Cells, Cluster, crossed
from mixsift.formulas.expressions import averaged_within, made_factors
from mixsift.formulas.groupings import AVERAGE_GROUP
from mixsift.formulas.values import texts
from mixsift.formulas.variables import Variables, columns_used
from mixsift.inference.fitted import Fitted
from mixsift.inference.hypotheses.coding import Coding
from mixsift.model.matrix import ModelMatrix

MOST_CELLS, _MOST_ROWS = 2_000, 200_000


class ReferenceGrid:
    """Every factor and two-valued column at each of its values, and other numbers at their means, unless `at` says.

    A nested factor has only the levels that occur within each level of the factors above it.
    """

    def __init__(
        self, fit: Fitted, shown: Sequence[str], at: Mapping[str, Any] | None, *, proportional: bool = False
    ) -> None:
        self.fit, self.design, self.proportional = fit, fit.problem.design, proportional
        self.codings = [Coding(fit, each) for each in fit.problem.predictors(fit.model)]
        self.frame, formula = self.design.frame, fit.model.formula
        self.read = [*formula._replace(bars=()).predictors, *formula.every_offset]
        self.known = columns_used(self.read, self.frame)
        self.shown = [self.column(name) for name in shown]
        if not self.shown or len(set(self.shown)) < len(self.shown):
            raise MixsiftError("Name at least one predictor, and each only once.")
        if not isinstance(at, Mapping | None):
            raise MixsiftError("at= maps predictors to values, as in at={'age': [20, 40]}.")
        self.given = {self.column(name): each for name, each in (at or {}).items()}
        self._pooled = averaged_within(self.read) - {*self.shown, *self.given}
        """The groups of `ave`, whose means are held at their mean as any covariate is."""
        self._levels = {
            name: found for name in self.known if name not in self._pooled and (found := self._as_factor(name))
        }
        self.values = {name: self._values(name) for name in self.known}
        terms = [*(term for each in self.codings for term in each.terms), *zip(formula.every_offset)]
        terms = [tuple(columns_used(term, self.frame)) for term in terms]
        self._cells = Cells({name: own for name, own in self._levels.items() if own.codes.min() >= 0}, terms)

    def _clusters(self) -> list[Cluster]:
        """Clusters whose codes index `values`."""
        nested = [each for each in self._cells.clusters if len(each.codes) > 1]
        free = {name: len(own) for name, own in self.values.items() if not any(name in each.codes for each in nested)}
        alone = [Cluster({name: np.arange(size)}, np.full(size, 1 / size)) for name, size in free.items()]
        if not self.proportional:
            return [*map(self._at_values, nested), *alone]
        is_averaged = {name: name in self._levels and name not in self.shown for name in free}
        others = [each for name, each in zip(free, alone, strict=True) if not is_averaged[name]]
        jointly = [name for name in free if is_averaged[name]]
        return [*map(self._as_found, [*(list(each.codes) for each in nested), *[jointly] * bool(jointly)]), *others]

    def _as_found(self, names: Sequence[str]) -> Cluster:
        """The combinations of some factors, weighted by their observations among the rows that `at` allows."""
        codes = {}
        for name, own in self._levels.items():
            wanted = tuple(label(each) for each in self.values[name].tolist())
            codes[name] = own.with_levels(wanted).codes if name in self.given else own.codes
        kept = np.all([own >= 0 for own in codes.values()], axis=0)
        if not kept.any():
            raise MixsiftError("No row has the values in at=, so there are no proportions to weight by.")
        cells, cell = np.unique(np.transpose([codes[name][kept] for name in names]), axis=0, return_inverse=True)
        counts = np.bincount(cell.ravel(), self.fit.likelihood.observations[kept])
        return Cluster(dict(zip(names, cells.T, strict=True)), counts / counts.sum())

    def _at_values(self, cluster: Cluster) -> Cluster:
        codes, kept = dict(cluster.codes), np.ones(len(cluster.weights), bool)
        for name in codes:
            if name in self.given:
                wanted = [label(each) for each in self.values[name].tolist()]
                for each in set(wanted) - set(self._levels[name].levels):
                    raise unknown(f"level of {name} called", each, self._levels[name].levels)
                codes[name] = Labels(codes[name], self._levels[name].levels).with_levels(tuple(wanted)).codes
            if name in self.given or name in self.shown:
                kept &= codes[name] >= 0
        if not kept.any():
            raise MixsiftError(f"No row has these values of {listing(codes)}, which are nested.")
        return Cluster({name: np.maximum(own[kept], 0) for name, own in codes.items()}, cluster.weights[kept])

    def _grid(self, columns: Sequence[str]) -> tuple[Cluster, np.ndarray]:
        """The cells of the shown columns and of `columns`, and the shown cell that each belongs to."""
        grid = crossed(each for each in self._clusters() if each.codes.keys() & {*self.shown, *columns})
        shown = np.transpose([grid.codes[name] for name in self.shown])
        return grid, np.unique(shown, axis=0, return_inverse=True)[1].ravel()

    def _rows(self, grid: Cluster) -> pd.DataFrame:
        return pd.DataFrame({name: self.values[name].array[codes] for name, codes in grid.codes.items()})

    def cells(self) -> pd.DataFrame:
        """Each combination of the shown columns; the last varies fastest."""
        shown = [[each.codes[name] for name in self.shown if name in each.codes] for each in self._clusters()]
        count = math.prod(np.unique(each, axis=1).shape[1] for each in shown if each)
        if count > MOST_CELLS:
            raise MixsiftError(f"That gives {count:,} combinations; the limit is {MOST_CELLS:,}.")
        grid, cell = self._grid([])
        rows = self._rows(grid)[self.shown].iloc[np.unique(cell, return_index=True)[1]].reset_index(drop=True)
        for name in self._levels.keys() & self.shown - self.given.keys():
            uses = [each for each in self.read if name in columns_used([each], self.frame)]
            if len(uses) == 1 and uses[0].startswith("cut(") and columns_used(uses, self.frame) == [name]:
                rows[name] = texts(self.design.new_rows(rows, uses)[0][uses[0]])
        return rows

    def averages(self, coding: Coding) -> tuple[np.ndarray, np.ndarray]:
        """For each cell, the mean of each of `coding.columns` and of the offset.

        A term is averaged over its own predictors only, so many factors do not make a huge grid.
        """
        count, design = len(self.cells()), self.design
        means, offset = np.ones((count, len(coding.columns))), np.zeros(count)
        for term in filter(None, coding.terms):
            variables, average = self._averaging(term)
            for index, column in enumerate(coding.columns):
                if column.term == term:
                    parts = tuple((name, k) for name, (_, k) in zip(term, column.parts, strict=True))
                    means[:, index] = average(design.values(column._replace(parts=parts), variables))
        for name in coding.predictor.offsets:
            variables, average = self._averaging([name])
            offset += average(design.offset((name,), variables))
        return means, offset

    def matrix(self) -> tuple[ModelMatrix, np.ndarray]:
        """The cells as rows to predict at, and which of them the data determine."""
        return self._as_matrix([self.averages(coding) for coding in self.codings])

    def whole(self) -> tuple[ModelMatrix, np.ndarray, Any]:
        """The same for every combination of all predictors, and the sparse (cells, rows) that averages those."""
        from scipy.sparse import csr_array

        if (count := math.prod(len(each.weights) for each in self._clusters())) > _MOST_ROWS:
            raise MixsiftError(f"average='response' needs {count:,} combinations; the limit is {_MOST_ROWS:,}.")
        grid, cell = self._grid(self.known)
        variables, design = self.design.new_rows(self._rows(grid), self.read)[0], self.design
        parts = [
            (design.matrix(each.columns, variables), design.offset(each.predictor.offsets, variables))
            for each in self.codings
        ]
        shares = grid.weights / np.bincount(cell, grid.weights)[cell]
        return *self._as_matrix(parts), csr_array((shares, (cell, np.arange(len(cell)))))

    def _as_matrix(self, parts: Sequence[tuple[np.ndarray, np.ndarray]]) -> tuple[ModelMatrix, np.ndarray]:
        fixed, offsets, estimable = [], [], []
        for coding, (columns, offset) in zip(self.codings, parts, strict=True):
            fixed.append(columns[:, [column in coding.predictor.columns for column in coding.columns]])
            offsets += [offset] * len(coding.predictor.labels)
            estimable.append(coding.estimable(columns))
        matrix = ModelMatrix([each.predictor for each in self.codings], fixed, np.array(offsets))
        return matrix, np.all(estimable, axis=0)

    def _averaging(self, needed: Sequence[str]) -> tuple[Variables, Callable[[np.ndarray], np.ndarray]]:
        grid, cell = self._grid(columns_used(needed, self.frame))
        shares = grid.weights / np.bincount(cell, grid.weights)[cell]
        return self.design.new_rows(self._rows(grid), needed)[0], lambda values: np.bincount(cell, shares * values)

    def described(self, scale: str = "") -> tuple[list[str], dict[str, Any]]:
        """What the cells are averaged over, on which `scale`, and held at, in words and as values."""
        others = {name: own.tolist() for name, own in self.values.items() if name not in self.shown}
        determined = self._cells.closure(self.shown)
        averaged = {name: own for name, own in others.items() if len(own) > 1 and name not in determined}
        held = {name: own[0] for name, own in others.items() if len(own) == 1}
        over = (f"{name} ({listing(map(_shown, own), 4)})" for name, own in averaged.items())
        nests = [f"{name} in {' and '.join(parents)}" for name, parents in self._cells.parents.items() if parents]
        how = "proportional" if self.proportional else "equal"
        sentences = [
            averaged
            and f"Averaged with {how} weights over {listing(over, 30)}{f', on the {scale} scale' * bool(scale)}.",
            held and f"Held at {listing((f'{name} = {_shown(own)}' for name, own in held.items()), 30)}.",
            nests and f"Nested: {listing(nests)}.",
            self.fit.model.formula.bars and "Random effects are zero, as in a typical group.",
        ]
        return [each for each in sentences if isinstance(each, str)], {"averaged_over": averaged, "held": held}

    def column(self, name: str) -> str:
        """The column that the user means: `factor(dose)` and `dose` are the same one."""
        inside = columns_used([name], self.frame) if name in self.read else [name]
        if len(inside) != 1 or inside[0] not in self.known:
            if not self.known:
                raise MixsiftError(f"{self.fit.formula} has no fixed predictors.")
            raise unknown("fixed predictor", name, self.known)
        return inside[0]

    def _values(self, name: str) -> pd.Series:
        series = self.frame[name]
        if name in self.given:
            given = self.given[name]
            chosen = pd.Series(list(given) if pd.api.types.is_list_like(given) else [given])
            if chosen.empty or chosen.isna().any():
                raise MixsiftError(f"at= must give {name} at least one value, and none that is missing.")
            return chosen
        if name in self._pooled:
            return pd.Series([AVERAGE_GROUP])
        if name in self._levels:
            codes, first = np.unique(self._levels[name].codes, return_index=True)
            return series.iloc[first[codes >= 0]]
        return pd.Series([mean_of(series, self.fit.likelihood.observations)])

    def _as_factor(self, name: str) -> Labels | None:
        """The column's levels, if it is text, has two values, or is made a factor by the formula."""
        series = self.frame[name]
        uses = [self.design.variables[each] for each in self.read if columns_used([each], self.frame) == [name]]
        factors = [each for each in uses if isinstance(each, Labels)]
        is_text = not is_dates(series) and isinstance(values(series), Labels)
        if (
            is_text
            or name in made_factors(self.read)
            or series.nunique() <= max([2, *(len(each.levels) for each in factors)])
        ):
            return labels(series).used()
        if len(factors) < sum(name in columns_used([each], self.frame) for each in self.read):
            return None
        codes = functools.reduce(lambda first, each: first * len(each.levels) + each.codes, factors, np.zeros(1, int))
        _, first, codes = np.unique(codes, return_index=True, return_inverse=True)
        return Labels(codes, tuple(map(label, series.iloc[first].tolist())))


def _shown(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else label(value)
