"""Whether a finer integral would change a Laplace answer, and which one is then fine enough."""

from collections.abc import Iterator, Sequence

import numpy as np

from mixsift import limits
from mixsift.backends.likelihood.fitter import LikelihoodFitter
from mixsift.backends.likelihood.optimiser import descend_from
from mixsift.backends.likelihood.row_surface import RowSurface
from mixsift.backends.likelihood.surface import Optimum
from mixsift.errors import MixsiftError
from mixsift.model.estimate import PROPAGATED
from mixsift.model.predictor import Model
from mixsift.model.problem import Problem

FEWEST_POINTS = 4
"""Three points have the same order of error as one: the first correction needs sixth moments."""
_CHEAP_DIMENSIONS, _MOST_PROBE_DIMENSIONS = 3, 6
_AFFORDABLE_NODES = 1400
"""A larger grid costs over ten times what expectation propagation does."""
_LADDER = (5, 7, 9, 11, 15, 21, 31, 41, 61, 81, 101)
_COEFFICIENT_ERRORS, _SD_SHARE, _SD_AMOUNT, _DEVIANCE_SPREAD = 0.1, 0.05, 0.02, 0.5
_SETTLED_DEVIANCE, _PROBE_PRECISION = 0.04, 1e-3


def dimensions(problem: Problem) -> int:
    """The most random effects that a group has in any model."""
    return max(map(problem.n_effects, problem.widest))


def most_points(size: int) -> int:
    return min(int(limits.QUADRATURE_NODES ** (1 / size) + 1e-9), limits.QUADRATURE_POINTS)


def has_grid(laplace: LikelihoodFitter) -> bool:
    """Whether the grouping factors are nested, so that quadrature can take them one at a time."""
    return all(laplace.bench.structure(laplace.problem.blocks(each)).is_chain for each in laplace.problem.widest)


def can_propagate(problem: Problem) -> bool:
    return all(problem.family(each).n_curved <= limits.PROPAGATED_LOGITS for each in problem.widest)


def chosen_points(laplace: LikelihoodFitter, leaders: Sequence[Model]) -> int:
    """The integral, as `Estimate.points` names it, for a problem with these leading models."""
    problem, size = laplace.problem, dimensions(laplace.problem)
    gridded, propagates = size <= _MOST_PROBE_DIMENSIONS and has_grid(laplace), can_propagate(problem)
    if not (gridded or propagates):
        return 1
    by_grid = gridded and (size <= _CHEAP_DIMENSIONS or not propagates)
    if not _matters(laplace, leaders, FEWEST_POINTS if by_grid else PROPAGATED):
        return 1
    models, points = list(dict.fromkeys([*problem.widest, *leaders[:1]])), 1
    if gridded:
        plain = size < _CHEAP_DIMENSIONS and len(problem.design.formula.groups) == 1
        points, settled = enough_points(laplace, models, limits.QUADRATURE_NODES if plain else _AFFORDABLE_NODES)
        if settled or plain or not propagates:
            return points
    return PROPAGATED if _propagation_works(laplace, models) else points


def _propagation_works(laplace: LikelihoodFitter, models: Sequence[Model]) -> bool:
    """It may not where rows are far from log-concave, or where a variance runs away."""
    for surface, optimum in _optima(laplace, models):
        x, value, _ = descend_from(surface.with_points(PROPAGATED), optimum.x, optimum.hessian, surface.free, 1e-3)
        if not value < np.inf or surface.runs_away(x):
            return False
    return True


def _matters(laplace: LikelihoodFitter, leaders: Sequence[Model], points: int) -> bool:
    """Take one Newton step on the finer objective from each Laplace optimum, and see what moves."""
    errors = {model: 0.0 for model in leaders if not model.formula.bars}
    for surface, optimum in _optima(laplace, dict.fromkeys([*laplace.problem.widest, *leaders])):
        free, alone = surface.free, points > 1 and len(surface.structure.factor_of) == 1
        (value,), (gradient,) = surface.with_points(7 if alone else points).evaluate([optimum.x], _PROBE_PRECISION)
        step = np.zeros(len(free))
        step[free] = -np.linalg.solve(optimum.hessian[np.ix_(free, free)], gradient[free])
        if not value < np.inf:
            continue
        before, after = surface.estimate(optimum), surface.estimate(optimum._replace(x=optimum.x + step))
        moves = np.abs(after.coef - before.coef) / np.sqrt(np.diag(before.vcov))[: len(before.coef)]
        old, new = (np.concatenate([np.linalg.norm(each, axis=1) for each in fit.factors]) for fit in (before, after))
        if (moves > _COEFFICIENT_ERRORS).any() or (np.abs(new - old) > np.maximum(_SD_SHARE * old, _SD_AMOUNT)).any():
            return True
        if surface.model in leaders:
            errors[surface.model] = 2 * (optimum.value - value - 0.5 * gradient @ step)
    return bool(errors) and max(errors.values()) - min(errors.values()) > _DEVIANCE_SPREAD


def enough_points(
    laplace: LikelihoodFitter, models: Sequence[Model], nodes: int = limits.QUADRATURE_NODES
) -> tuple[int, bool]:
    """The fewest points on the ladder at which the next rungs would hardly move any model's -2LL, and True.

    If no grid of at most `nodes` is that fine: the finest, and False.
    """
    size = dimensions(laplace.problem)
    ladder = [points for points in _LADDER if points <= most_points(size)]
    rung, affordable = 0, sum(points**size <= nodes for points in ladder)
    if not affordable:
        return min(FEWEST_POINTS, most_points(size)), False
    for surface, optimum in _optima(laplace, models):
        x, ahead = optimum.x, 2 if len(surface.structure.factor_of) < _CHEAP_DIMENSIONS else 1
        while rung < len(ladder) - 1:
            x, value, _ = descend_from(surface.with_points(ladder[rung]), x, optimum.hessian, surface.free, 1e-3)
            finer = (
                surface.with_points(points).evaluate([x], 1e-9)[0][0] for points in ladder[rung + 1 : rung + 1 + ahead]
            )
            if all(2 * abs(other - value) < _SETTLED_DEVIANCE for other in finer):
                break
            if rung + 1 == affordable:
                return ladder[rung], False
            rung += 1
    return ladder[rung], rung < len(ladder) - 1


def _optima(
    laplace: LikelihoodFitter, models: Sequence[Model] | dict[Model, None]
) -> Iterator[tuple[RowSurface, Optimum]]:
    """The Laplace optimum of each mixed model that has a finite one."""
    for model in models:
        if model.formula.bars:
            try:
                surface, optimum = laplace.approximate(model)
            except (MixsiftError, np.linalg.LinAlgError):
                continue
            if isinstance(surface, RowSurface) and optimum.converged:
                yield surface, optimum
