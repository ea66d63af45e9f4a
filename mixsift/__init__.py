"""Fit and rank every mixed model within one lme4-style formula."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Names load on first use, so that `mixsift --help` imports neither pandas nor numba.
_HOMES = {
    "Backend": "backends.protocol",
    "CurveFit": "curves.fit",
    "CurveSelection": "curves.ranking",
    "Estimate": "backends.protocol",
    "Fit": "inference.fit",
    "Fitter": "backends.protocol",
    "Ladder": "selection.ladder_result",
    "Laplace": "backends.likelihood.backends",
    "MixsiftError": "errors",
    "Model": "backends.problem",
    "Problem": "backends.problem",
    "PyMC": "backends.bayes.backend",
    "Quadrature": "backends.likelihood.backends",
    "Score": "backends.protocol",
    "Selection": "selection.result",
    "build_up": "selection.ladder",
    "candidates": "formulas.space",
    "compare": "inference.comparison",
    "example": "data.examples",
    "fit": "inference.fitting",
    "fit_curve": "curves.fitting",
    "load": "results",
    "read": "data.reading",
    "select": "selection.search",
    "select_curve": "curves.ranking",
}
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from mixsift.backends.bayes.backend import PyMC as PyMC
    from mixsift.backends.likelihood.backends import Laplace as Laplace
    from mixsift.backends.likelihood.backends import Quadrature as Quadrature
    from mixsift.backends.problem import Model as Model
    from mixsift.backends.problem import Problem as Problem
    from mixsift.backends.protocol import Backend as Backend
    from mixsift.backends.protocol import Estimate as Estimate
    from mixsift.backends.protocol import Fitter as Fitter
    from mixsift.backends.protocol import Score as Score
    from mixsift.curves.fit import CurveFit as CurveFit
    from mixsift.curves.fitting import fit_curve as fit_curve
    from mixsift.curves.ranking import CurveSelection as CurveSelection
    from mixsift.curves.ranking import select_curve as select_curve
    from mixsift.data.examples import example as example
    from mixsift.data.reading import read as read
    from mixsift.errors import MixsiftError as MixsiftError
    from mixsift.formulas.space import candidates as candidates
    from mixsift.inference.comparison import compare as compare
    from mixsift.inference.fit import Fit as Fit
    from mixsift.inference.fitting import fit as fit
    from mixsift.results import load as load
    from mixsift.selection.ladder import build_up as build_up
    from mixsift.selection.ladder_result import Ladder as Ladder
    from mixsift.selection.result import Selection as Selection
    from mixsift.selection.search import select as select


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mixsift' has no attribute {name!r}")
    return getattr(import_module(f"mixsift.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
