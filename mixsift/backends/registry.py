"""From the user's `backend=` to a backend."""

from collections.abc import Callable

from mixsift.backends.bayes.backend import PyMC
from mixsift.backends.likelihood.backends import Automatic, Laplace, Quadrature
from mixsift.backends.protocol import Backend
from mixsift.backends.statsmodels.backend import Statsmodels
from mixsift.errors import MixsiftError, unknown

BACKENDS: dict[str, Callable[[], Backend]] = {
    "auto": Automatic,
    "laplace": Laplace,
    "quadrature": Quadrature,
    "pymc": PyMC,
    "statsmodels": Statsmodels,
}


def resolve(backend: str | Backend) -> Backend:
    if isinstance(backend, str):
        if backend.lower() not in BACKENDS:
            raise unknown("backend", backend, BACKENDS)
        return BACKENDS[backend.lower()]()
    if isinstance(backend, type) or not isinstance(backend, Backend):
        raise MixsiftError(f"backend must be a name, or an object with a prepare(problem) method, not {backend!r}.")
    return backend
