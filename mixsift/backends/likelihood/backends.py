"""The backends that users name: Laplace, quadrature, propagation, and the automatic choice among them."""

from collections.abc import Sequence
from dataclasses import dataclass

from mixsift import limits
from mixsift.arguments import whole_number
from mixsift.backends.likelihood import accuracy
from mixsift.backends.likelihood.fitter import LikelihoodFitter
from mixsift.backends.likelihood.workbench import Workbench
from mixsift.backends.protocol import Backend, Fitter
from mixsift.errors import MixsiftError
from mixsift.model.estimate import PROPAGATED
from mixsift.model.predictor import Model
from mixsift.model.problem import Problem


@dataclass(frozen=True)
class Laplace:
    """The Laplace approximation, with the observed Hessian at the conditional modes."""

    def prepare(self, problem: Problem) -> Fitter:
        return LikelihoodFitter(Workbench(problem))


@dataclass(frozen=True)
class Quadrature:
    """Adaptive Gauss-Hermite quadrature with `points` in each dimension; by default, as many as matter."""

    points: int | None = None

    def __post_init__(self) -> None:
        if self.points is not None:
            object.__setattr__(self, "points", whole_number("points", self.points, 1, limits.QUADRATURE_POINTS))

    def prepare(self, problem: Problem) -> Fitter:
        laplace = LikelihoodFitter(Workbench(problem))
        if laplace.is_exact:
            return laplace
        size = accuracy.dimensions(laplace)
        if not accuracy.has_grid(laplace):
            raise MixsiftError(
                "Quadrature serves grouping factors that are all nested, or all crossed with random effects in at most "
                f"{limits.PROPAGATED_LOGITS} linear predictors. "
                "Use backend='propagation', 'laplace' or 'pymc'."
            )
        points = int(self.points or accuracy.FEWEST_POINTS)
        if points**size > limits.QUADRATURE_NODES:
            most = accuracy.most_points(size)
            raise MixsiftError(
                f"Quadrature with {points} points in {size} dimensions has {points**size:,} nodes; the limit is "
                f"{limits.QUADRATURE_NODES:,}. Use {f'at most {most} points, ' * (most > 1)}fewer random effects, "
                "or backend='propagation', 'laplace' or 'pymc'."
            )
        return LikelihoodFitter(laplace.bench, int(self.points or accuracy.enough_points(laplace, problem.widest)[0]))


@dataclass(frozen=True)
class Propagation:
    """Expectation propagation: much closer than Laplace where groups are small, for any random structure."""

    def prepare(self, problem: Problem) -> Fitter:
        fitter = LikelihoodFitter(Workbench(problem), PROPAGATED)
        if fitter.is_exact:
            return LikelihoodFitter(fitter.bench)
        if not accuracy.can_propagate(problem):
            raise MixsiftError(
                f"Expectation propagation serves random effects in at most {limits.PROPAGATED_LOGITS} linear "
                "predictors, such as the logits of a nominal response. Use backend='auto'."
            )
        return fitter


@dataclass(frozen=True)
class Automatic:
    """Laplace, unless quadrature or expectation propagation would change the answer."""

    def prepare(self, problem: Problem) -> Fitter:
        return _Probing(Workbench(problem))


class _Probing(LikelihoodFitter):
    def review(self, leaders: Sequence[Model]) -> Backend | None:
        points = 1 if self.is_exact else accuracy.chosen_points(self, leaders)
        return None if points == 1 else Propagation() if points == PROPAGATED else Quadrature(points)
