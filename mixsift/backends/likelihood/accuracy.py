"""Whether a finer integral would change a Laplace answer, and which one is then fine enough."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from mixsift import limits
from mixsift.backends.gauss_hermite import COEFFICIENT_ERRORS, DEVIANCE_SPREAD, SETTLED_DEVIANCE
from mixsift.backends.likelihood.fitter import LikelihoodFitter
from mixsift.backends.likelihood.optimiser import descend_from
from mixsift.backends.likelihood.row_surface import RowSurface
from mixsift.backends.likelihood.structure import Structure
from mixsift.backends.likelihood.surface import Optimum
from mixsift.errors import MixsiftError
from mixsift.model.estimate import PROPAGATED
from mixsift.model.predictor import Model
from mixsift.model.problem import Problem

FEWEST_POINTS = 4
"""Three points have the same order of error as one: the first correction needs sixth moments."""
_CHEAP_DIMENSIONS, _MOST_DIMENSIONS, _MOST_NESTED_DIMENSIONS = 3, 8, 5
_AFFORDABLE_NODES, _BEARABLE_NODES = 1000, 20_000
"""The largest grids that are used to settle -2LL, and to bring it within `DEVIANCE_SPREAD`."""
_CHECKING_SHARE = 20
"""A grid this many times larger than those may be evaluated once, as a check."""
_LADDER = (5, 7, 9, 11, 15, 21, 31, 41, 61, 81, 101)
_SD_MOVE, _PROPAGATED_SD_MOVE = (0.05, 0.02), (0.025, 0.04)
"""The share and the amount by which an SD must move. Propagation sees only part of Laplace's error in a large one."""
_PROBE_PRECISION = 1e-3


def _structures(laplace: LikelihoodFitter) -> list[Structure]:
    return [laplace.bench.structure(laplace.problem.blocks(each)) for each in laplace.problem.widest]


def dimensions(laplace: LikelihoodFitter) -> int:
    """Of the largest grid that any model needs."""
    return max(each.dimensions for each in _structures(laplace))


def most_points(size: int) -> int:
    return min(int(limits.QUADRATURE_NODES ** (1 / size) + 1e-9), limits.QUADRATURE_POINTS)


def is_chain(laplace: LikelihoodFitter) -> bool:
    return all(each.is_chain for each in _structures(laplace))


def has_grid(laplace: LikelihoodFitter) -> bool:
    """Whether quadrature serves: the grouping factors are all nested, or all crossed."""
    crossed = all(each.is_crossed for each in _structures(laplace))
    return is_chain(laplace) or (crossed and can_propagate(laplace.problem))


def can_propagate(problem: Problem) -> bool:
    return all(problem.family(each).n_curved <= limits.PROPAGATED_LOGITS for each in problem.widest)


def chosen_points(laplace: LikelihoodFitter, leaders: Sequence[Model]) -> int:
    """The integral, as `Estimate.points` names it, for a problem with these leading models."""
    problem, size, chained = laplace.problem, dimensions(laplace), is_chain(laplace)
    most = _MOST_DIMENSIONS if len(problem.design.formula.groups) == 1 else _MOST_NESTED_DIMENSIONS
    gridded, propagates = size <= most and has_grid(laplace), can_propagate(problem)
    if not (gridded or propagates):
        return 1
    by_grid = gridded and chained and (size <= _CHEAP_DIMENSIONS or most == _MOST_DIMENSIONS or not propagates)
    if not _matters(laplace, leaders, FEWEST_POINTS if by_grid else PROPAGATED):
        return 1
    models = list(dict.fromkeys([*problem.widest, *leaders[:1]]))
    if not (gridded and chained) and not _propagation_works(laplace, models):
        return 1
    if not gridded or (not chained and _propagation_suffices(laplace, models)):
        return PROPAGATED
    points, error = enough_points(laplace, models, _AFFORDABLE_NODES)
    if error(points) < DEVIANCE_SPREAD:
        return points
    if propagates and error(PROPAGATED) < DEVIANCE_SPREAD and _propagation_works(laplace, models):
        return PROPAGATED
    return max(points, enough_points(laplace, models, _BEARABLE_NODES, DEVIANCE_SPREAD)[0])


def _propagation_works(laplace: LikelihoodFitter, models: Sequence[Model]) -> bool:
    """It may not where rows are far from log-concave, or where a variance runs away."""
    for surface, optimum in _optima(laplace, models):
        x, value, _ = descend_from(surface.with_points(PROPAGATED), optimum.x, optimum.hessian, surface.free, 1e-3)
        if not value < np.inf or surface.runs_away(x):
            return False
    return True


def _propagation_suffices(laplace: LikelihoodFitter, models: Sequence[Model]) -> bool:
    """Whether quadrature over crossed factors would add next to nothing."""
    for surface, optimum in _optima(laplace, models):
        points = FEWEST_POINTS if surface.structure.dimensions > 2 else 9
        if not 2 * abs(_value(surface, optimum.x, points) - _value(surface, optimum.x, PROPAGATED)) < SETTLED_DEVIANCE:
            return False
    return True


def _matters(laplace: LikelihoodFitter, leaders: Sequence[Model], points: int) -> bool:
    """Take one Newton step on the finer objective from each Laplace optimum, and see what moves."""
    share, amount = _PROPAGATED_SD_MOVE if points == PROPAGATED else _SD_MOVE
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
        if (moves > COEFFICIENT_ERRORS).any() or (np.abs(new - old) > np.maximum(share * old, amount)).any():
            return True
        if surface.model in leaders:
            errors[surface.model] = 2 * (optimum.value - value - 0.5 * gradient @ step)
    return bool(errors) and max(errors.values()) - min(errors.values()) > DEVIANCE_SPREAD


def enough_points(
    laplace: LikelihoodFitter,
    models: Sequence[Model],
    nodes: int = limits.QUADRATURE_NODES,
    tolerance: float = SETTLED_DEVIANCE,
) -> tuple[int, Callable[[int], float]]:
    """The fewest points on the ladder at which the next rungs move no model's -2LL by `tolerance`, within `nodes`.

    With it comes the largest error of any integral on the models that need more. A model whose variance runs away
    has no say, as no number of points would settle it.
    """
    size = dimensions(laplace)
    finest = min(_CHECKING_SHARE * nodes, limits.QUADRATURE_NODES)
    ladder = [FEWEST_POINTS] * (size > _CHEAP_DIMENSIONS) + [each for each in _LADDER if each**size <= finest]
    rung, last, unsettled = 0, max(sum(points**size <= nodes for points in ladder) - 1, 0), []
    if len(ladder) < 2:
        return min(ladder[0], most_points(size)), lambda _: 0.0
    for surface, optimum in _optima(laplace, models):
        x, ahead = optimum.x, 2 if surface.structure.dimensions < _CHEAP_DIMENSIONS else 1
        for tried in range(min(rung, len(ladder) - 2), min(last + 1, len(ladder) - 1)):
            x, value, _ = descend_from(surface.with_points(ladder[tried]), x, optimum.hessian, surface.free, 1e-3)
            if not value < np.inf or surface.runs_away(x):
                break
            finer = (_value(surface, x, points) for points in ladder[tried + 1 : tried + 1 + ahead])
            if all(2 * abs(other - value) < tolerance for other in finer):
                rung = max(rung, tried)
                break
        else:
            rung = last
            unsettled.append((surface, x, _value(surface, x, ladder[tried + 1])))

    def error(points: int) -> float:
        return max((2 * abs(_value(surface, x, points) - best) for surface, x, best in unsettled), default=0.0)

    return ladder[rung], error


def _value(surface: RowSurface, x: np.ndarray, points: int) -> float:
    return float(surface.with_points(points).evaluate([x], 1e-7)[0][0])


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
