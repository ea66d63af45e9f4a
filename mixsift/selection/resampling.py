"""Cluster-bootstrap samples of a problem."""

import copy

import numpy as np
import pandas as pd

from mixsift.backends.problem import Problem
from mixsift.data.frames import Labels
from mixsift.errors import MixsiftError, listing, unknown
from mixsift.formulas.design import Design
from mixsift.formulas.nesting import is_nested
from mixsift.formulas.terms import Term
from mixsift.formulas.variables import Value, Variables


class Resampler:
    """Draws the levels of the outermost grouping factors with replacement, or the rows if there are none.

    Each copy of a cluster is a new cluster, and so is each group within it. Crossed factors are drawn
    independently, and a row appears once for each combination of its copies (Owen's pigeonhole bootstrap).
    """

    def __init__(self, problem: Problem, cluster: str | None) -> None:
        self._problem, design = problem, problem.design
        self._groups = {group: design.variables.group(group) for group in design.formula.groups}
        named = {":".join(group): found for group, found in self._groups.items()}
        if cluster is None:
            self._clusters = _outermost(named)
        elif cluster in named:
            self._clusters = {cluster: named[cluster]}
        elif cluster in design.variables.source:
            self._clusters = {cluster: design.variables.group((f"`{cluster}`",))}
        else:
            raise unknown("group or column of the formula called", cluster, {*named, *design.variables.source})
        self._within = {
            group: [name for name, outer in self._clusters.items() if is_nested(found, outer)]
            for group, found in self._groups.items()
        }

    @property
    def unit(self) -> str:
        """What is drawn, in words."""
        drawn = listing(f"{name} ({len(found.levels):,} levels)" for name, found in self._clusters.items())
        return f"{drawn}, each independently" if len(self._clusters) > 1 else drawn or "single observations"

    def draw(self, random: np.random.Generator) -> Problem:
        design = self._problem.design
        rows, weights = np.arange(design.n), design.weights
        copies: dict[str, np.ndarray] = {}
        for name, found in self._clusters.items():
            size = len(found.levels)
            times = np.bincount(random.integers(size, size=size), minlength=size)[found.codes[rows]]
            rows, copies = rows.repeat(times), {each: number.repeat(times) for each, number in copies.items()}
            copies[name] = np.arange(len(rows)) - (np.cumsum(times) - times).repeat(times)
        if not self._clusters:
            frequencies = next(iter(self._problem.families.values())).frequencies
            times = random.multinomial(int(frequencies.sum()), frequencies / frequencies.sum())
            if (frequencies == 1).all():
                rows = rows.repeat(times)
            else:
                rows, weights = np.flatnonzero(times), times.astype(float)
        groups = {
            group: _relabelled(found.codes[rows], [copies[name] for name in self._within[group]])
            for group, found in self._groups.items()
        }
        shell = copy.copy(self._problem)
        shell.design = _SampleDesign(design, rows, weights, groups)
        return shell.variant()


class _SampleVariables(Variables):
    """Rows of variables that are already evaluated, so `scale`, `poly` and smooths keep their bases."""

    def __init__(self, original: Variables, rows: np.ndarray, response: str, groups: dict[Term, Labels]) -> None:
        source = {name: series.iloc[rows] for name, series in original.source.items()}
        super().__init__(source, np.ones(len(rows), bool), original.functions)
        self.positions, self.learned = original.positions[rows], original.learned
        self._original, self._rows, self._response, self._groups = original, rows, response, groups

    def __getitem__(self, variable: str) -> Value:
        if variable not in self._values:
            value = self._original[variable]
            if isinstance(value, Labels):
                value = value._replace(codes=value.codes[self._rows])
                self._values[variable] = value.used() if variable == self._response else value
            else:
                self._values[variable] = value[self._rows]
        return self._values[variable]


class _SampleDesign(Design):
    """Factors keep their coding. The column of a level that was not drawn is zero, and so aliased."""

    def __init__(
        self, original: Design, rows: np.ndarray, weights: np.ndarray | None, groups: dict[Term, Labels]
    ) -> None:
        vars(self).update(vars(original))
        self.variables = _SampleVariables(original.variables, rows, original.formula.response, groups)
        self.n, self.index = len(rows), pd.RangeIndex(len(rows))
        self.weights = None if weights is None else weights[rows]
        self._examine_rows()


def _outermost(groups: dict[str, Labels]) -> dict[str, Labels]:
    found: dict[str, Labels] = {}
    for name in sorted(groups, key=lambda name: (len(groups[name].levels), name)):
        if not any(is_nested(groups[name], outer) for outer in found.values()):
            found[name] = groups[name]
    return found


def _relabelled(codes: np.ndarray, copies: list[np.ndarray]) -> Labels:
    if not len(codes):
        raise MixsiftError("The sample has no rows.")
    for number in copies:
        codes = codes * (number.max() + 1) + number
    distinct, codes = np.unique(codes, return_inverse=True)
    return Labels(codes, tuple(map(str, range(len(distinct)))))
