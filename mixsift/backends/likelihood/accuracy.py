"""Whether quadrature would change a Laplace answer, and how many points it then needs."""

from collections.abc import Iterator, Sequence

import numpy as np

from mixsift import limits
from mixsift.backends.likelihood.fitter import LikelihoodFitter
from mixsift.backends.likelihood.optimiser import descend_from
from mixsift.backends.likelihood.row_surface import RowSurface
from mixsift.backends.likelihood.surface import Optimum
from mixsift.errors import MixsiftError
from mixsift.model.predictor import Model
from mixsift.model.problem import Problem

FEWEST_POINTS = 4
"""Three points have the same order of error as one: the first correction needs sixth moments."""
_MOST_PROBE_DIMENSIONS = 6
_LADDER = (5, 7, 9, 11, 15, 21, 31, 41, 61, 81, 101)
_COEFFICIENT_ERRORS, _SD_SHARE, _SD_AMOUNT, _DEVIANCE_SPREAD = 0.1, 0.05, 0.02, 0.5
_SETTLED_DEVIANCE = 0.04


def dimensions(problem: Problem) -> int:
    """The most random effects that a group has in any model."""
    return max(map(problem.n_effects, problem.widest))


def most_points(size: int) -> int:
    return min(int(limits.QUADRATURE_NODES ** (1 / size) + 1e-9), limits.QUADRATURE_POINTS)


def can_probe(problem: Problem) -> bool:
    return len(problem.design.formula.groups) == 1 and dimensions(problem) <= _MOST_PROBE_DIMENSIONS


def quadrature_matters(laplace: LikelihoodFitter, fullest: Sequence[Model], leaders: Sequence[Model]) -> bool:
    """Take one Newton step on the quadrature objective from each Laplace optimum, and see what moves."""
    errors = {model: 0.0 for model in leaders if not model.formula.bars}
    for surface, optimum in _optima(laplace, dict.fromkeys([*fullest, *leaders])):
        free, size = surface.free, len(surface.structure.effects.pairs)
        (value,), (gradient,) = surface.with_points(FEWEST_POINTS + (size == 1) * 3).evaluate([optimum.x], 1e-9)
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


def enough_points(laplace: LikelihoodFitter, models: Sequence[Model]) -> int:
    """The fewest points on the ladder at which the next rungs would hardly move any model's -2LL."""
    most = most_points(dimensions(laplace.problem))
    ladder = [points for points in _LADDER if points <= most] or [most]
    rung = 0
    for surface, optimum in _optima(laplace, models):
        x, ahead = optimum.x, 2 if len(surface.structure.effects.pairs) < 3 else 1
        while rung < len(ladder) - 1:
            x, value, _ = descend_from(surface.with_points(ladder[rung]), x, optimum.hessian, surface.free, 1e-3)
            finer = (
                surface.with_points(points).evaluate([x], 1e-9)[0][0] for points in ladder[rung + 1 : rung + 1 + ahead]
            )
            if all(2 * abs(other - value) < _SETTLED_DEVIANCE for other in finer):
                break
            rung += 1
    return ladder[rung]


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
