"""The cells over which tests and marginal means average: crossed factors in every combination, nested ones as found."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from mixsift import limits
from mixsift.data.frames import Labels
from mixsift.data.grouping import lies_within


class Cluster(NamedTuple):
    """Factors linked by nesting. Each level has an equal share of the cell of the factors that it is nested in."""

    codes: dict[str, np.ndarray]
    """Each factor's level in each cell; -1 where the factors above it form a cell that has no rows."""
    weights: np.ndarray


class Cells:
    """A factor is nested in another if each of its levels occurs with only one of the other's, or if the formula has
    it only in terms with the other, as in `a/b`.
    """

    def __init__(self, factors: Mapping[str, Labels], terms: Iterable[Collection[str]]) -> None:
        self.factors, sets = factors, [set(term) for term in terms]
        self.implied = {
            name: {other for other, outer in factors.items() if other != name and _determines(inner, outer)}
            for name, inner in factors.items()
        }
        """The factors whose level follows from each factor's own."""
        beside = {name: set.intersection(*(each for each in sets if name in each)) & set(factors) for name in factors}
        parents = {
            name: self.implied[name]
            | {other for other in beside[name] if name not in beside[other] and name not in self.implied[other]}
            for name in factors
        }
        self.clusters: list[Cluster] = []
        self.parents: dict[str, list[str]] = {}
        for name in sorted(factors, key=lambda each: (len(parents[each]), len(factors[each].levels))):
            self.parents[name] = [each for each in self.parents if each in parents[name]]
            self._add(name)

    def closure(self, term: Collection[str]) -> set[str]:
        """A term's variables, with the factors that they are nested in by the data."""
        return set(term).union(*(self.implied.get(name, ()) for name in term))

    def _add(self, name: str) -> None:
        parents, own = self.parents[name], self.factors[name]
        if not parents:
            self.clusters.append(
                Cluster({name: np.arange(len(own.levels))}, np.full(len(own.levels), 1 / len(own.levels)))
            )
            return
        joined = [each for each in self.clusters if each.codes.keys() & parents]
        self.clusters = [each for each in self.clusters if not each.codes.keys() & parents]
        above = crossed(joined)
        found = pd.DataFrame({each: self.factors[each].codes for each in [*parents, name]}).drop_duplicates()
        cells = pd.DataFrame(above.codes).rename_axis("").reset_index().merge(found, "left", parents).fillna(-1)
        place = cells.pop("").to_numpy()
        codes = {str(each): values.to_numpy(np.intp) for each, values in cells.items()}
        self.clusters.append(Cluster(codes, above.weights[place] / np.bincount(place)[place]))


def crossed(clusters: Iterable[Cluster]) -> Cluster:
    """Every combination of the clusters' cells; the last varies fastest."""
    codes: dict[str, np.ndarray] = {}
    weights = np.ones(1)
    for each in clusters:
        size = len(each.weights)
        limits.require_memory(32.0 * (len(codes) + 1) * size * len(weights), "The grid of predictor values")
        codes = {name: np.repeat(own, size) for name, own in codes.items()}
        codes |= {name: np.tile(own, len(weights)) for name, own in each.codes.items()}
        weights = np.outer(weights, each.weights).ravel()
    return Cluster(codes, weights)


def _determines(inner: Labels, outer: Labels) -> bool:
    return len(inner.levels) >= len(outer.levels) and lies_within(inner, outer)
