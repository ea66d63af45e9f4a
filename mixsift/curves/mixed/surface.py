"""A mixed curve's negative log-likelihood, as the optimiser sees it."""

from typing import NamedTuple

import numpy as np

from mixsift.backends.gauss_hermite import product_rule
from mixsift.curves.mixed.kernels import marginal
from mixsift.curves.mixed.study import Study
from mixsift.curves.mixed.tape import assemble

_BATCH = 128
"""Without groups, the kernel takes rows this many at a time."""
_FAR_MODES = 2.5


class Place(NamedTuple):
    """The objective at one θ."""

    theta: np.ndarray
    value: float
    gradient: np.ndarray
    modes: np.ndarray
    """(groups, q): the standardised effects u."""
    heights: np.ndarray
    """Each group's penalised loss at its mode."""


class Surface:
    """It owns scratch space, so it serves one thread. The order of the rows makes no difference."""

    def __init__(self, study: Study) -> None:
        self.study, rows, (columns, x, codes) = study, study.rows, study.points
        order, q = np.lexsort([rows.scale, rows.y, *x, *columns.values(), codes]), len(study.varying)
        edges = np.r_[0, np.cumsum(np.bincount(codes))] if q else np.r_[0 : study.n : _BATCH, study.n]
        predictors = np.array(list(columns.values()), float)
        uneven = study.owners[~study.is_between(x)]
        even = [name for at, name in enumerate(study.parameters) if at not in uneven]
        even += [name for name, is_even in zip(columns, study.is_between(predictors), strict=True) if is_even]
        self._tape, initial = assemble(
            study.tree, study.parameters, tuple(columns), study.structure.varying, frozenset(even)
        )
        self._groups = marginal.Groups(
            edges,
            np.asarray(rows.y[order], float),
            rows.scale[order] ** 2,
            np.ascontiguousarray(predictors[:, order]),
            np.ascontiguousarray(x[:, order]),
            study.owners.astype(np.uintp),
            study.entries,
        )
        longest = int(np.diff(edges).max())
        self._work = marginal.Work(
            np.repeat(initial[:, None], longest, axis=1),
            np.zeros((marginal.N_TABLES, max(len(study.parameters), 2), longest)),
            np.zeros((longest, marginal.N_TERMS)),
            np.zeros((marginal.N_VECTORS, q)),
            np.zeros((marginal.N_MATRICES, q, q)),
            np.zeros(5),
            study.error.code,
        )
        self._constant = 0.5 * study.n * np.log(2 * np.pi) - np.log(rows.scale).sum()
        self.origin = np.zeros((len(edges) - 1, q))
        """The modes of groups that are all typical."""

    def many(self, thetas: np.ndarray, starts: np.ndarray, points: int) -> tuple[np.ndarray, np.ndarray]:
        """For each θ, its gradient followed by its value; and each group's mode followed by its height."""
        groups, q = starts.shape
        nodes, logs = product_rule(points, q) if q else (np.zeros((1, 0)), np.zeros(1))
        found, modes = np.zeros((len(thetas), self.study.size + 1)), np.zeros((len(thetas), groups, q + 1))
        thetas, starts = np.ascontiguousarray(thetas), np.ascontiguousarray(starts)
        marginal.evaluate(self._groups, self._tape, self._work, nodes, logs, thetas, starts, found, modes)
        found[:, -1] += self._constant
        return found, modes

    def at(self, theta: np.ndarray, starts: np.ndarray, points: int = 1) -> Place:
        """The value is infinite where the curve or its slopes are undefined."""
        found, modes = self.many(theta[None], starts, points)
        value = float(found[0, -1]) if np.isfinite(found).all() else np.inf
        return Place(theta, value, found[0, :-1], modes[0, :, :-1], modes[0, :, -1])

    def better_modes(self, place: Place) -> np.ndarray | None:
        """The modes, if some group has a higher one that a search from zero or from far along an axis finds."""
        q = self.origin.shape[1]
        modes, heights = place.modes.copy(), place.heights.copy()
        for start in () if self.study.is_exact else _FAR_MODES * np.vstack([np.zeros(q), np.eye(q), -np.eye(q)]):
            other = self.at(place.theta, self.origin + start)
            better = other.heights < heights - 1e-4
            modes[better], heights[better] = other.modes[better], other.heights[better]
        return modes if (heights < place.heights).any() else None
