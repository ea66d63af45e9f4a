"""Makes the right kind of fit from a backend's estimate."""

from mixsift.backends.problem import Model, Problem
from mixsift.backends.protocol import Backend, Estimate
from mixsift.inference.fit import Fit


def assemble(problem: Problem, model: Model, estimate: Estimate, method: str, backend: Backend) -> Fit:
    return Fit(problem, model, estimate, method, backend)
