"""The fixed columns averaged over a balanced grid, from which marginal means and their contrasts come."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mixsift import limits
from mixsift.data.frames import Labels, labels, values
from mixsift.errors import MixsiftError, unknown
from mixsift.formulas.variables import Variables, columns_used
from mixsift.inference.estimates import Estimates
from mixsift.inference.hypotheses import Coding

_MOST_CELLS = 2_000


class ReferenceGrid:
    """Every factor and two-valued column at each of its values, and other numbers at their means, unless `at` says."""

    def __init__(self, fit: Estimates, shown: Sequence[str], at: Mapping[str, Any] | None) -> None:
        self.fit, self.design, self.coding = fit, fit.problem.design, Coding(fit)
        self.frame, formula = self.design.frame, fit.model.formula
        self.read = [*formula._replace(bars=()).predictors, *formula.offsets]
        self.known = columns_used(self.read, self.frame)
        self.shown = [self._column(name) for name in shown]
        if not self.shown or len(set(self.shown)) < len(self.shown):
            raise MixsiftError("Name at least one predictor, and each only once.")
        if not isinstance(at, Mapping | None):
            raise MixsiftError("at= maps predictors to values, as in at={'age': [20, 40]}.")
        self.given = {self._column(name): each for name, each in (at or {}).items()}
        self.values = {name: self._values(name) for name in self.known}

    def cells(self) -> pd.DataFrame:
        """Each combination of the shown columns; the last varies fastest."""
        count = math.prod(len(self.values[name]) for name in self.shown)
        if count > _MOST_CELLS:
            raise MixsiftError(f"That gives {count:,} combinations; the limit is {_MOST_CELLS:,}.")
        return self._product(self.shown)

    def averages(self) -> tuple[np.ndarray, np.ndarray]:
        """For each cell, the mean of each of `coding.columns` and of the offset.

        A term is averaged over its own predictors only, so many factors do not make a huge grid.
        """
        count, design = len(self.cells()), self.design
        means, offset = np.ones((count, len(self.coding.columns))), np.zeros(count)
        for term in filter(None, self.coding.terms):
            variables = self._variables(term)
            for index, column in enumerate(self.coding.columns):
                if column.term == term:
                    own = column._replace(
                        parts=tuple((name, k) for name, (_, k) in zip(term, column.parts, strict=True))
                    )
                    means[:, index] = design.values(own, variables).reshape(count, -1).mean(axis=1)
        for name in self.fit.model.formula.offsets:
            offset += design.offset((name,), self._variables([name])).reshape(count, -1).mean(axis=1)
        return means, offset

    def _variables(self, needed: Sequence[str]) -> Variables:
        names = list(dict.fromkeys([*self.shown, *columns_used(needed, self.frame)]))
        return self.design.new_rows(self._product(names), needed)[0]

    def _product(self, names: Sequence[str]) -> pd.DataFrame:
        sizes = [len(self.values[name]) for name in names]
        limits.require_memory(32.0 * len(sizes) * math.prod(sizes), "The grid of predictor values")
        places = np.indices(sizes).reshape(len(sizes), -1)
        return pd.DataFrame({name: self.values[name].array[at] for name, at in zip(names, places, strict=True)})

    def _column(self, name: str) -> str:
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
        uses = [self.design.variables[each] for each in self.read if columns_used([each], self.frame) == [name]]
        factors = [each.codes for each in uses if isinstance(each, Labels)]
        alone = len(uses) == sum(name in columns_used([each], self.frame) for each in self.read)
        if isinstance(values(series), Labels) or series.nunique() <= 2:
            codes = labels(series).codes
        elif alone and len(factors) == len(uses):
            codes = functools.reduce(lambda first, second: first * (second.max() + 1) + second, factors)
        else:
            return pd.Series([np.average(series.to_numpy(float), weights=self.fit.likelihood.frequencies)])
        return series.iloc[np.unique(codes, return_index=True)[1]]
