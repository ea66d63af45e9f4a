"""Cluster-bootstrap samples of a problem."""

import numpy as np

from mixsift.data.frames import Labels
from mixsift.data.grouping import lies_within
from mixsift.errors import MixsiftError, listing, unknown
from mixsift.model.problem import Problem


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
            group: [name for name, outer in self._clusters.items() if lies_within(found, outer)]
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
        return self._problem.take(rows, None if weights is None else weights[rows], groups)


def _outermost(groups: dict[str, Labels]) -> dict[str, Labels]:
    found: dict[str, Labels] = {}
    for name in sorted(groups, key=lambda name: (len(groups[name].levels), name)):
        if not any(lies_within(groups[name], outer) for outer in found.values()):
            found[name] = groups[name]
    return found


def _relabelled(codes: np.ndarray, copies: list[np.ndarray]) -> Labels:
    if not len(codes):
        raise MixsiftError("The sample has no rows.")
    for number in copies:
        codes = codes * (number.max() + 1) + number
    distinct, codes = np.unique(codes, return_inverse=True)
    return Labels(codes, tuple(map(str, range(len(distinct)))))
