"""From a study to its estimate: the search by Laplace's approximation, and quadrature where that matters."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mixsift import limits
from mixsift.backends.gauss_hermite import COEFFICIENT_ERRORS, SETTLED_DEVIANCE
from mixsift.backends.notes import EXACT_EFFECTS, NOT_CONVERGED, naming_breakdowns
from mixsift.curves.mixed import starts, verdict
from mixsift.curves.mixed.newton import Optimum, minimise
from mixsift.curves.mixed.study import Study
from mixsift.curves.mixed.surface import Surface
from mixsift.errors import MixsiftError

_LADDER = (5, 7, 9, 11, 15, 21, 31, 41)
_DEFAULT_NODES = 4_096
_SD_SHARE = 0.05
_SAME_PEAK = 1e-3
_OTHER_STARTS = 6
"""The pooled starts a branch that are always tried. The rest wait for a vague optimum."""


class Accuracy(NamedTuple):
    """Points in each dimension, or None for as many as matter. If `optional`, Laplace stays where it would do."""

    points: int | None = None
    optional: bool = False


class Estimate(NamedTuple):
    theta: np.ndarray
    loglik: float
    points: int
    modes: np.ndarray
    root: np.ndarray
    """θ's covariance is `root @ root.T`."""
    zero: np.ndarray
    """A mask over θ of the SDs that are zero."""
    undetermined: np.ndarray
    branch: int
    """Which of the pooled fit's twins it descends from."""


def require_nodes(points: int, q: int) -> None:
    if points**q > limits.QUADRATURE_NODES:
        raise MixsiftError(
            f"Quadrature with {points} points in {q} dimensions has {points**q:,} nodes; the limit is "
            f"{limits.QUADRATURE_NODES:,}. Use fewer points, fewer random effects or backend='laplace'."
        )


def ladder(q: int) -> list[int]:
    """The numbers of points that are tried when the user names none."""
    return [points for points in _LADDER if points**q <= _DEFAULT_NODES] or [4] * (4**q <= _DEFAULT_NODES)


class Fitting:
    """One model's search. `search` or `resume` finds Laplace's optimum, and the other methods go on from there."""

    def __init__(self, study: Study) -> None:
        self.study, self.surface = study, Surface(study)
        self.best: Optimum | None = None
        self.branch = 0

    def _offer(self, start: starts.Start | None, branch: int) -> None:
        """Descend from a start, and keep the result if it is the best so far."""
        if start is None:
            return
        place = self.surface.at(start.theta, self.surface.origin)
        found = minimise(self.surface, place, start.units)
        for _ in range(4 if found.place.value < np.inf else 0):
            if self.best and abs(found.place.value - self.best.place.value) < _SAME_PEAK and self.best.converged:
                return
            if (better := self.surface.better_modes(found.place)) is None:
                break
            found = minimise(self.surface, self.surface.at(found.place.theta, better), start.units)
        if found.place.value < np.inf and (self.best is None or _merit(found) < _merit(self.best) - _SAME_PEAK):
            self.best, self.branch = found, branch

    def search(self, branches: Sequence[starts.Pooled] | None = None) -> "Fitting":
        """From the user's start if it is whole and leads to a peak, and otherwise from the pooled `branches`."""
        study, asked = self.study, self.study.specification
        if len(asked.start) == len(asked.parameters):
            given = starts.modelled(study, np.array([asked.start[name] for name in asked.parameters]))
            self._offer(starts.start_at(study, given, 0.7), 0)
            if self.best and self.best.converged:
                return self
        pooled = branches or starts.pooled(asked, study.rows, study.structure.logs)
        enough = _OTHER_STARTS * len({each.branch for each in pooled})
        for at, (values, branch, is_optimum) in enumerate(pooled):
            if at >= enough and self._is_sharp():
                break
            typical = starts.modelled(study, values)
            self._offer(starts.start_at(study, typical, 0.7), branch)
            if not is_optimum:
                continue
            self._offer(starts.start_at(study, typical, 0.15, 0.1), branch)
            for median in starts.from_groups(study, typical):
                self._offer(starts.start_at(study, median, 0.7, 0.9), branch)
        return self

    def _is_sharp(self) -> bool:
        """Whether the best optimum so far tells each of the curve's parameters from zero, or from infinity."""
        if self.best is None or not self.best.converged:
            return False
        study, zero = self.study, np.zeros(self.study.size, bool)
        root, undetermined = verdict.uncertainty(study, self.best, zero)
        sharp = ~undetermined & (2 * np.linalg.norm(root, axis=1) < np.abs(self.best.place.theta))
        return bool(sharp[np.unique(study.owners, return_index=True)[1]].all())

    def resume(self, theta: np.ndarray, branch: int) -> "Fitting":
        self._offer(starts.Start(theta, starts.units_at(self.study, theta)), branch)
        return self

    @property
    def laplace(self) -> Optimum:
        if self.best is None:
            raise MixsiftError(
                "The likelihood is undefined at every start that was tried. Let a parameter that must be positive vary "
                "as log(name), subtract the origin of a predictor such as a calendar year, or give start=."
            )
        return self.best

    def probe(self) -> tuple[bool, float]:
        """Whether a Newton step on the quadrature objective moves an estimate, and Laplace's error in -2LL."""
        rungs = ladder(len(self.study.varying))
        if self.study.is_exact or not rungs:
            return False, 0.0
        study, (place, units, hessian, _) = self.study, self.laplace
        finer = self.surface.at(place.theta, place.modes, rungs[len(study.varying) < 3])
        if finer.value == np.inf:
            return False, 0.0
        values, axes = np.linalg.eigh(hessian)
        root = units @ axes[:, values > 1e-6] / np.sqrt(values[values > 1e-6])
        step = -root @ (finer.gradient @ root)
        moves = (np.abs(step) > COEFFICIENT_ERRORS * np.linalg.norm(root, axis=1))[study.coefficients]
        old, new = (np.linalg.norm(study.factor(each), axis=1) for each in (place.theta, place.theta + step))
        unit = np.abs(units).sum(axis=1)[study.factors][study.entries[0] == study.entries[1]]
        widens = np.abs(new - old) > _SD_SHARE * np.maximum(old, 0.1 * unit)
        return bool(moves.any() or widens.any()), 2 * (place.value - finer.value - 0.5 * finer.gradient @ step)

    def enough_points(self) -> int:
        """The fewest points on the ladder at which the next rung would hardly move -2LL."""
        rungs, (place, units, hessian, _) = ladder(len(self.study.varying)) or [4], self.laplace
        for points, finer in itertools.pairwise(rungs):
            start = self.surface.at(place.theta, place.modes, points)
            place = minimise(self.surface, start, units, points, hessian, tolerance=1e-3, confirm=False).place
            if 2 * abs(self.surface.at(place.theta, place.modes, finer).value - place.value) < SETTLED_DEVIANCE:
                return points
        return rungs[-1]

    def estimate(self, points: int, rival: np.ndarray | None = None) -> Estimate:
        """The optimum with so many points, from Laplace's or from a `rival` θ if that is better."""
        study, surface, found = self.study, self.surface, self.laplace
        points = 1 if study.is_exact else points
        require_nodes(points, len(study.varying))
        place, zero = verdict.at_zero(surface, found.place, 1)
        root, undetermined = verdict.uncertainty(study, found, zero)
        self._require_noise(found)
        undetermined |= verdict.runaways(surface, found, root, undetermined) | verdict.confounded(
            surface, found, root, zero
        )
        if points > 1:
            start = surface.at(found.place.theta, found.place.modes, points)
            if rival is not None:
                start = min(start, surface.at(rival, surface.origin, points), key=lambda each: each.value)
            found = minimise(surface, start, found.units, points, found.hessian, tolerance=1e-6, most_steps=100)
            if found.place.value == np.inf:
                raise MixsiftError("The curve is undefined at the nodes of the quadrature. Use backend='laplace'.")
            place, zero = verdict.at_zero(surface, found.place, points)
            root, redundant = verdict.uncertainty(study, found, zero)
            undetermined |= redundant | ~np.isfinite(np.linalg.norm(root, axis=1))
            if not found.converged:
                undetermined |= verdict.runaways(surface, found, root, undetermined, points)
        if not found.converged and not undetermined.any():
            raise MixsiftError(f"{NOT_CONVERGED} Try fewer random effects, or let positive parameters vary as log().")
        modes = place.modes if len(study.varying) else np.zeros((0, 0))
        return Estimate(place.theta, -place.value, points, modes, root, zero, undetermined, self.branch)

    def _require_noise(self, found: Optimum) -> None:
        study, theta = self.study, found.place.theta
        sd = study.error.sd(theta[study.errors], np.abs(study.rows.y).mean())
        if sd < (1e-9 if found.converged else 1e-6) * np.std(study.rows.y * study.rows.scale):
            raise MixsiftError(EXACT_EFFECTS)

    def finish(self, accuracy: Accuracy) -> Estimate:
        if self.study.is_exact or accuracy.points or (accuracy.optional and not self.probe()[0]):
            return self.estimate(accuracy.points or 1)
        return self.estimate(self.enough_points())


def _merit(optimum: Optimum) -> float:
    """A descent that did not settle must be clearly ahead to displace one that did."""
    return optimum.place.value + 0.01 * (not optimum.converged)


def fit(study: Study, accuracy: Accuracy, earlier: Estimate | None = None) -> Estimate:
    """The best estimate that the search finds, or the one that an `earlier` estimate leads to."""
    if not study.is_exact:
        require_nodes(accuracy.points or (1 if accuracy.optional else 4), len(study.varying))
    with np.errstate(all="ignore"), naming_breakdowns():
        fitting = Fitting(study)
        return (fitting.resume(earlier.theta, earlier.branch) if earlier else fitting.search()).finish(accuracy)
