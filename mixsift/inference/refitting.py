"""The same model fitted again, and the likelihood engine behind a fit from any backend."""

from typing import Self, cast

from mixsift.backends.likelihood.backends import Laplace
from mixsift.backends.likelihood.fitter import LikelihoodFitter
from mixsift.backends.likelihood.workbench import Workbench
from mixsift.backends.problem import Problem
from mixsift.backends.protocol import Backend
from mixsift.backends.registry import resolve
from mixsift.inference.estimates import Estimates


class Refitting(Estimates):
    """Fits the model again on the same rows."""

    def refit(self, *, reml: bool | None = None, backend: str | Backend | None = None) -> Self:
        """This model as a lone fit on the same rows, by REML or ML, or by another backend.

        What is not given stays as it is, except that a gaussian model is refitted by the exact built-in solver.
        """
        from mixsift.inference.fitting import fit_model

        problem = alone(self, reml=self.reml if reml is None else reml)
        if backend is None:
            backend = Laplace() if self.family == "gaussian" else self.backend
        return cast(Self, fit_model(problem, problem.widest[0], resolve(backend)))


def alone(fit: Estimates, **changes: object) -> Problem:
    """The problem whose only model is the fit's, with `changes` to its options."""
    return fit.problem.variant(fit.model.formula, None, **({"family": fit.family, "search": False} | changes))


def engine(fit: Estimates, problem: Problem | None = None) -> LikelihoodFitter:
    """A fitter that uses the fit's approximation, for its problem or another."""
    return LikelihoodFitter(Workbench(problem or fit.problem), fit.estimate.points)
