"""The backends that users name: Laplace, quadrature, and the automatic choice between them."""

from collections.abc import Sequence
from dataclasses import dataclass

from mixsift import limits
from mixsift.arguments import whole_number
from mixsift.backends.likelihood import accuracy
from mixsift.backends.likelihood.fitter import LikelihoodFitter
from mixsift.backends.likelihood.workbench import Workbench
from mixsift.backends.protocol import Backend, Fitter
from mixsift.errors import MixsiftError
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
        groups, size = problem.design.formula.groups, accuracy.dimensions(problem)
        if len(groups) > 1:
            raise MixsiftError(
                f"Quadrature serves one grouping factor, and this formula has {len(groups)}. "
                "Use backend='laplace' or backend='pymc'."
            )
        points = int(self.points or accuracy.FEWEST_POINTS)
        if points**size > limits.QUADRATURE_NODES:
            most = accuracy.most_points(size)
            raise MixsiftError(
                f"Quadrature with {points} points in {size} dimensions has {points**size:,} nodes; the limit is "
                f"{limits.QUADRATURE_NODES:,}. Use {f'at most {most} points, ' * (most > 1)}fewer random effects, "
                "backend='laplace' or backend='pymc'."
            )
        return LikelihoodFitter(laplace.bench, int(self.points or accuracy.enough_points(laplace, problem.widest)))


@dataclass(frozen=True)
class Automatic:
    """Laplace, unless quadrature is possible and would change the answer."""

    def prepare(self, problem: Problem) -> Fitter:
        return _Probing(Workbench(problem))


class _Probing(LikelihoodFitter):
    def review(self, leaders: Sequence[Model]) -> Backend | None:
        if self.is_exact or not accuracy.can_probe(self.problem):
            return None
        if not accuracy.quadrature_matters(self, self.problem.widest, leaders):
            return None
        return Quadrature(accuracy.enough_points(self, list(dict.fromkeys([*self.problem.widest, *leaders[:1]]))))
