"""Fit and rank every mixed model within one lme4-style formula."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Names load on first use, so that `mixsift --help` imports neither pandas nor numba.
_HOMES = {
    "Backend": "backends.protocol",
    "Checks": "results.checks",
    "CurveFit": "results.curve",
    "CurveSelection": "results.curve_selection",
    "Estimate": "model.estimate",
    "Fit": "results.fit",
    "Fitter": "backends.protocol",
    "Ladder": "results.ladder",
    "Laplace": "backends.likelihood.backends",
    "MixedCurveFit": "results.curve_mixed",
    "MixedCurveSelection": "results.curve_mixed_selection",
    "MixsiftError": "errors",
    "Model": "model.predictor",
    "Problem": "model.problem",
    "ModelTable": "results.model_table",
    "Propagation": "backends.likelihood.backends",
    "PyMC": "backends.bayes.backend",
    "Quadrature": "backends.likelihood.backends",
    "Score": "model.estimate",
    "Selection": "results.selection",
    "build_up": "api.ladder",
    "candidates": "formulas.space",
    "compare": "api.comparing",
    "example": "data.examples",
    "fit": "api.fitting",
    "fit_curve": "api.curves",
    "load": "api.loading",
    "pymc_model": "api.bayes",
    "read": "data.reading",
    "select": "api.searching",
    "select_curve": "api.curves",
    "table": "results.model_table",
}
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from mixsift.api.bayes import pymc_model as pymc_model
    from mixsift.api.comparing import compare as compare
    from mixsift.api.curves import fit_curve as fit_curve
    from mixsift.api.curves import select_curve as select_curve
    from mixsift.api.fitting import fit as fit
    from mixsift.api.ladder import build_up as build_up
    from mixsift.api.loading import load as load
    from mixsift.api.searching import select as select
    from mixsift.backends.bayes.backend import PyMC as PyMC
    from mixsift.backends.likelihood.backends import Laplace as Laplace
    from mixsift.backends.likelihood.backends import Propagation as Propagation
    from mixsift.backends.likelihood.backends import Quadrature as Quadrature
    from mixsift.backends.protocol import Backend as Backend
    from mixsift.backends.protocol import Fitter as Fitter
    from mixsift.data.examples import example as example
    from mixsift.data.reading import read as read
    from mixsift.errors import MixsiftError as MixsiftError
    from mixsift.formulas.space import candidates as candidates
    from mixsift.model.estimate import Estimate as Estimate
    from mixsift.model.estimate import Score as Score
    from mixsift.model.predictor import Model as Model
    from mixsift.model.problem import Problem as Problem
    from mixsift.results.checks import Checks as Checks
    from mixsift.results.curve import CurveFit as CurveFit
    from mixsift.results.curve_mixed import MixedCurveFit as MixedCurveFit
    from mixsift.results.curve_mixed_selection import MixedCurveSelection as MixedCurveSelection
    from mixsift.results.curve_selection import CurveSelection as CurveSelection
    from mixsift.results.fit import Fit as Fit
    from mixsift.results.ladder import Ladder as Ladder
    from mixsift.results.model_table import ModelTable as ModelTable
    from mixsift.results.model_table import table as table
    from mixsift.results.selection import Selection as Selection


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mixsift' has no attribute {name!r}")
    return getattr(import_module(f"mixsift.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
