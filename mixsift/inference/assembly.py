"""Makes the right kind of fit from a backend's estimate."""

from mixsift.backends.bayes.draws import PosteriorEstimate
from mixsift.backends.problem import Model, Problem
from mixsift.backends.protocol import Backend, Estimate
from mixsift.inference.fit import Fit


def assemble(problem: Problem, model: Model, estimate: Estimate, method: str, backend: Backend) -> Fit:
    if isinstance(estimate, PosteriorEstimate):
        from mixsift.inference.posterior import PosteriorFit

        return PosteriorFit(problem, model, estimate, method, backend)
    return Fit(problem, model, estimate, method, backend)
