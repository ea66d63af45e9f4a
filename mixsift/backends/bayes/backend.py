"""The Bayesian backend's options. This module imports without the `bayes` extra."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Self

from mixsift.arguments import whole_number
from mixsift.backends.problem import Problem
from mixsift.backends.protocol import Fitter
from mixsift.errors import MixsiftError
from mixsift.formulas.terms import Term

_LEAST = {"draws": 50, "tune": 20, "chains": 1, "seed": 0, "screen": 1}


@dataclass(frozen=True)
class PyMC:
    """Sample the posterior with nutpie, the PyMC project's NUTS sampler, and rank by LOO or WAIC.

    Args:
        draws: The draws to keep from each chain.
        tune: The tuning draws in each chain.
        chains: The number of chains.
        seed: The same seed gives the same draws. None picks one at random.
        priors: Text such as `"normal(0, 1)"` by parameter or term; docs/bayesian.md lists both.
        leave_out: `row`, or a grouping factor's name. `auto` is rows, unless a searched term is constant within groups.
        screen: In a search, sample only this many candidates: the best by AIC.
    """

    draws: int = 1000
    tune: int = 150
    chains: int = 2
    seed: int | None = 0
    priors: Mapping[str, str] | None = None
    leave_out: str = "auto"
    screen: int | None = None

    def __post_init__(self) -> None:
        if self.seed is None:
            object.__setattr__(self, "seed", secrets.randbits(31))
        for name, least in _LEAST.items():
            if name != "screen" or self.screen is not None:
                object.__setattr__(self, name, whole_number(name, getattr(self, name), least))
        if not isinstance(self.priors, Mapping | None):
            raise MixsiftError(f"priors must be a dict such as {{'age': 'normal(0, 1)'}}, not {self.priors!r}.")
        if not isinstance(self.leave_out, str):
            raise MixsiftError(f"leave_out must be 'auto', 'row' or a grouping factor's name, not {self.leave_out!r}.")

    def for_search(self, problem: Problem, searched: Sequence[Term], screen: int | None) -> Self:
        from mixsift.backends.bayes.units import default_group

        unit = self.leave_out if self.leave_out != "auto" else ":".join(default_group(problem, searched)) or "row"
        return replace(self, leave_out=unit, screen=self.screen if screen is None else screen)

    def prepare(self, problem: Problem) -> Fitter:
        require_extra()
        from mixsift.backends.bayes.fitter import PosteriorFitter

        return PosteriorFitter(problem, self)


def require_extra() -> None:
    try:
        for library in ("arviz", "nutpie"):
            import_module(library)
    except ImportError as error:
        raise MixsiftError(
            f'The PyMC backend needs the bayes extra ({error}). In the mixsift project, run: pip install ".[bayes]"'
        ) from error
