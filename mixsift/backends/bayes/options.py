"""The options of sampling, and what it needs installed."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module

from mixsift.arguments import one_of, whole_number
from mixsift.errors import MixsiftError

_LEAST = {"draws": 50, "tune": 20, "chains": 1, "seed": 0, "screen": 1, "refits": 0}


@dataclass(frozen=True)
class Sampling:
    """`PyMC` explains each."""

    draws: int = 1000
    tune: int = 150
    chains: int = 2
    seed: int | None = 0
    priors: Mapping[str, str] | None = None
    leave_out: str = "auto"
    screen: int | None = None
    engine: str = "auto"
    refits: int = 20

    def __post_init__(self) -> None:
        if self.seed is None:
            object.__setattr__(self, "seed", secrets.randbits(31))
        for name, least in _LEAST.items():
            if name != "screen" or self.screen is not None:
                object.__setattr__(self, name, whole_number(name, getattr(self, name), least))
        one_of("engine", self.engine, ("auto", "pymc"))
        if not isinstance(self.priors, Mapping | None):
            raise MixsiftError(f"priors must be a dict such as {{'age': 'normal(0, 1)'}}, not {self.priors!r}.")
        if not isinstance(self.leave_out, str):
            raise MixsiftError(f"leave_out must be 'auto', 'row' or a grouping factor's name, not {self.leave_out!r}.")


def require_extra(*more: str) -> None:
    try:
        for library in ("arviz", "nutpie", *more):
            import_module(library)
    except ImportError as error:
        raise MixsiftError(
            f'The PyMC backend needs the bayes extra ({error}). In the mixsift project, run: pip install ".[bayes]"'
        ) from error
