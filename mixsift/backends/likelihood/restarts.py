"""The highest peak of a surface: when there may be several, and where to start again from."""

import functools

import numpy as np

from mixsift.backends.likelihood.kernels.descent import Batch
from mixsift.backends.likelihood.optimiser import descend_from, negligible, polish
from mixsift.backends.likelihood.surface import Optimum, Surface

FEW_ROWS = 150
"""With fewer, likelihoods often have several peaks."""
_SOME_ROWS = 600
"""With fewer, they sometimes do."""
_FEW_GROUPS, _SMALL_GROUP, _MANY_ROWS = 12, 5, 50_000
_NEAR_ZERO = 0.02
_ROUGHLY = 1e-5
"""The fall that may remain after a restart, which is polished only if it is promising."""
SAME_PEAK = 1e-4
"""Optima closer than this in log-likelihood count as one."""
_SAME_ROUGH_PEAK = 1e-2
_RANDOM_STARTS, _MOST_DROPPED_COLUMNS = 12, 12


def minimise(surface: Surface, x: np.ndarray | None = None, guess: np.ndarray | None = None) -> Optimum:
    """The best optimum from x, or from the surface's own start, and from other starts if it is in doubt."""
    surface.require_hope()
    rank, scout = functools.partial(rank_of, surface), surface.scout()
    best = _from_own_start(surface) if x is None else polish(surface, x, guess)
    if x is not None and rank(best)[0]:
        best = min(best, _from_own_start(surface), key=rank)
    if not (rank(best)[0] and surface.on_boundary.any()) and not has_rival_peaks(surface, best.x, best.hessian):
        return best
    starts = _other_starts(surface, (surface.start() if rank(best)[0] else best.x)[None])[0]
    if surface.problem.design.n < FEW_ROWS:
        starts = np.vstack([starts, *_nested_optima(scout, best.hessian)])
    if scout is not surface:
        starts = _other_peaks(scout, best, starts)
    for start in starts:
        x, value, ended = descend_from(surface, start, best.hessian + surface.metric(start), surface.free, _ROUGHLY)
        if (rank(best)[0] or value < best.value - SAME_PEAK or not ended) and not surface.runs_away(x):
            best = min(best, polish(surface, x, best.hessian), key=rank)
    return best


def _other_peaks(scout: Surface, best: Optimum, starts: np.ndarray) -> np.ndarray:
    """One point on each peak of `scout` that `starts` lead to, apart from the peak that stands for `best`."""
    seen, peaks = [descend_from(scout, best.x, best.hessian, scout.free, _ROUGHLY)[1]] * is_sound(scout, best), []
    for start in starts:
        x, value, _ = descend_from(scout, start, best.hessian + scout.metric(start), scout.free, _ROUGHLY)
        is_new = value < np.inf and all(abs(value - each) > _SAME_ROUGH_PEAK for each in seen)
        if is_new and not scout.runs_away(x):
            seen.append(value)
            peaks.append(x)
    return np.array(peaks)


def is_only_peak(
    surface: Surface, anchor: Optimum, active: np.ndarray, x: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """For each model, whose columns are a row of `active`, whether every restart leads back to its x."""
    if (scout := surface.scout()) is not surface:
        batch = _descend_roughly(scout, active, scout.free_for(active), x, anchor.hessian)
        return is_only_peak(scout, anchor, active, batch.x, batch.outcome[:, 0])
    starts, alone = _other_starts(surface, x), np.ones(len(x), bool)
    for which in range(starts.shape[1]):
        if alone.any():
            own, start = active[alone], starts[alone, which]
            hessian = anchor.hessian + surface.metric(starts[0, which])
            batch = _descend_roughly(surface, own, surface.free_for(own), start, hessian)
            alone[alone] = np.abs(batch.outcome[:, 0] - values[alone]) < 10 * SAME_PEAK
    return alone


def has_rival_peaks(surface: Surface, x: np.ndarray, hessian: np.ndarray) -> np.ndarray:
    """Whether another peak may be higher than the one at x, or at each x.

    With few rows or groups, a variance that is within a few standard errors of zero can have one peak there and
    another inside. With few rows or small groups, a variance and a dispersion can each explain the same outliers.
    A zero on a block's diagonal can hide a correlation worth having, unless its column and all later ones are zero:
    then the Hessian sees every direction in which the covariance can grow.
    """
    structure, n = surface.structure, surface.problem.design.n
    if not surface.on_boundary.any() or n > _MANY_ROWS:
        return np.zeros(x.shape[:-1], bool)
    if structure.n_theta and _dispersion(surface).any() and n < max(FEW_ROWS, _SMALL_GROUP * max(structure.levels)):
        return np.ones(x.shape[:-1], bool)
    if n < _SOME_ROWS or min(structure.levels, default=_FEW_GROUPS) < _FEW_GROUPS:
        reach = (4.0 if n < FEW_ROWS else 2.0) ** 2 * np.diag(np.linalg.inv(hessian))
        return np.asarray((surface.on_boundary & ~(x * x > reach)).any(axis=-1))
    zero, column = negligible(surface, x, hessian)[..., x.shape[-1] - structure.n_theta :], structure.column
    block = np.repeat(
        np.arange(len(structure.placed)), [each.theta.stop - each.theta.start for each in structure.placed]
    )
    onwards = (block[:, None] == block) & (column[:, None] >= column)
    return np.asarray((zero & structure.diagonal & (~zero @ onwards)).any(axis=-1))


def _from_own_start(surface: Surface) -> Optimum:
    x = surface.start()
    guess = surface.rough_hessian(x)
    return polish(surface, x if guess is None else descend_from(surface, x, guess, surface.free)[0], guess)


def is_sound(surface: Surface, optimum: Optimum) -> bool:
    """Whether it is a peak, and not one of the false ones that Laplace has at huge variances."""
    return optimum.converged and not (surface.runs_away(optimum.x) or surface.has_split_mode(optimum.x))


def rank_of(surface: Surface, optimum: Optimum) -> tuple[bool, float]:
    """Smaller is better. An optimum that is sound comes before one that is not."""
    return not is_sound(surface, optimum), optimum.value


def _dispersion(surface: Surface) -> np.ndarray:
    """Which entry of x, if any, is a count family's dispersion."""
    return np.asarray(surface.on_boundary & ~surface.in_theta)


def _other_starts(surface: Surface, bases: np.ndarray) -> np.ndarray:
    """(bases, starts, x): each base with each other θ, and with a variance in place of its dispersion."""
    thetas, dispersion = _other_thetas(surface), _dispersion(surface)
    swaps = bool(dispersion.any() and surface.structure.n_theta)
    thetas += [1.0 * surface.structure.diagonal] * swaps
    starts = np.where(dispersion & (np.abs(bases) < 0.1), 0.5, bases)[:, None].repeat(len(thetas), axis=1)
    starts[..., surface.in_theta] = thetas
    if swaps:
        starts[:, -1, dispersion] = _NEAR_ZERO
    return starts


def _other_thetas(surface: Surface) -> list[np.ndarray]:
    """Variances near zero, large, and large with strong correlations of either sign.

    With few rows, also a fixed set of random ones, and each effect large on its own.
    """
    structure, diagonal = surface.structure, surface.structure.diagonal
    thetas = [sd * diagonal for sd in surface.restart_sds[: None if structure.n_theta else 1]]
    if not diagonal.all():
        thetas += [np.where(diagonal, np.where(structure.is_intercept, 1.0, 0.2), sign) for sign in (1.0, -1.0)]
    if surface.problem.design.n < FEW_ROWS and structure.n_theta > 1:
        sizes = np.geomspace(0.5, 2 * np.sqrt(surface.restart_sds[-1]), _RANDOM_STARTS)
        thetas += list(sizes[:, None] * np.random.default_rng(0).normal(size=(len(sizes), structure.n_theta)))
        thetas += list(np.where(np.diag(diagonal)[diagonal], 1.5, _NEAR_ZERO * diagonal))
    return thetas


def _descend_roughly(
    surface: Surface, active: np.ndarray, free: np.ndarray, starts: np.ndarray, hessian: np.ndarray
) -> Batch:
    limits = (_ROUGHLY, 1e-2 * _ROUGHLY, 30 + 2 * free.shape[1])
    return surface.descend(active, free, starts * free, starts * free, hessian, limits)


def _nested_optima(surface: Surface, hessian: np.ndarray) -> list[np.ndarray]:
    """The optima without each random effect and each fixed column, from which a search would also start this model."""
    effects, start = surface.structure.effects, surface.start()
    each, dropped = np.arange(len(effects.pairs))[:, None], np.flatnonzero(surface.active)[-_MOST_DROPPED_COLUMNS:]
    if not len(each):
        return []
    active = np.tile(surface.active, (len(each) + len(dropped), 1))
    active[len(each) + np.arange(len(dropped)), dropped] = False
    free = surface.free_for(active)
    free[: len(each), surface.in_theta] = (surface.structure.row != each) & (surface.structure.column != each)
    batch = _descend_roughly(surface, active, free, start, hessian + surface.metric(start))
    found = batch.x[np.isfinite(batch.outcome[:, 0])]
    return list(np.where(surface.on_boundary & (np.abs(found) < _NEAR_ZERO), _NEAR_ZERO, found))
