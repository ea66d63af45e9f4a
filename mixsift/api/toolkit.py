"""The concrete backends and result classes, as the layers below are handed them."""

from collections.abc import Callable, Mapping
from typing import Any

from mixsift.backends.bayes.backend import PyMC
from mixsift.backends.bayes.estimate import PosteriorEstimate
from mixsift.backends.likelihood.backends import Automatic, Laplace, Propagation, Quadrature
from mixsift.backends.likelihood.engine import LikelihoodEngine
from mixsift.backends.likelihood.workbench import Workbench
from mixsift.backends.protocol import Backend, Engine
from mixsift.backends.statsmodels.backend import Statsmodels
from mixsift.errors import MixsiftError, unknown
from mixsift.model.estimate import Estimate
from mixsift.model.predictor import Model
from mixsift.model.problem import Problem
from mixsift.results.fit import Fit
from mixsift.results.posterior import PosteriorFit

BACKENDS: dict[str, Callable[[], Backend]] = {
    "auto": Automatic,
    "laplace": Laplace,
    "quadrature": Quadrature,
    "propagation": Propagation,
    "pymc": PyMC,
    "statsmodels": Statsmodels,
}


_PACKAGES: dict[type, list[str]] = {PyMC: ["nutpie", "arviz"], Statsmodels: ["statsmodels"]}


class BuiltIn:
    """The `Toolkit` of every result."""

    exact: Backend = Laplace()
    default: Backend = Automatic()

    def resolve(self, backend: str | Backend) -> Backend:
        if isinstance(backend, str):
            if backend.lower() not in BACKENDS:
                raise unknown("backend", backend, BACKENDS)
            return BACKENDS[backend.lower()]()
        if isinstance(backend, type) or not isinstance(backend, Backend):
            raise MixsiftError(f"backend must be a name, or an object with a prepare(problem) method, not {backend!r}.")
        return backend

    def engine(self, problem: Problem, points: int) -> Engine:
        return LikelihoodEngine(Workbench(problem), points)

    def fit(self, problem: Problem, model: Model, estimate: Estimate, method: str, backend: Backend) -> Fit:
        kind = PosteriorFit if isinstance(estimate, PosteriorEstimate) else Fit
        return kind(problem, model, estimate, method, backend, self)

    def pymc_model(self, problem: Problem, model: Model, backend: Backend) -> Any:
        return (backend if isinstance(backend, PyMC) else PyMC()).model_of(problem, model)

    def packages(self, backend: Backend) -> list[str]:
        return _PACKAGES.get(type(backend), []) + ["pymc"] * (isinstance(backend, PyMC) and backend.engine == "pymc")

    @property
    def estimate_kinds(self) -> Mapping[str, Any]:
        return {"posterior": PosteriorEstimate}


TOOLKIT = BuiltIn()
