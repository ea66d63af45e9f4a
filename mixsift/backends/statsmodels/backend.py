"""The statsmodels backend."""

import importlib.util
import threading
import warnings
from dataclasses import dataclass

from mixsift.backends.notes import naming_breakdowns
from mixsift.backends.protocol import Fitter
from mixsift.errors import MixsiftError
from mixsift.model.estimate import Estimate
from mixsift.model.predictor import Model
from mixsift.model.problem import Problem

_DISCRETE = ("binomial", "ordinal", "multinomial", "poisson", "negbin", "negbin1", "genpoisson")
_ONE_AT_A_TIME = threading.Lock()
"""Silencing warnings changes the whole process. statsmodels holds the GIL, so threads would gain little."""


@dataclass(frozen=True)
class Statsmodels:
    """Every family without random terms, and the gaussian mixed models that `MixedLM` can express."""

    def prepare(self, problem: Problem) -> Fitter:
        if not importlib.util.find_spec("statsmodels"):
            raise MixsiftError("backend='statsmodels' needs statsmodels. Install it with: pip install statsmodels")
        from mixsift.backends.statsmodels.linear import arrangement

        for model in problem.widest:
            family, formula = problem.families[model.family], model.formula
            kind = family.kind
            if not (family.normal or kind in _DISCRETE):
                raise MixsiftError(f"The statsmodels backend has no {kind} family. Use backend='auto'.")
            if formula.bars and not family.normal:
                raise MixsiftError(
                    f"statsmodels cannot fit the random term {formula.bars[0]} with the {kind} family by maximum "
                    "likelihood. Use backend='laplace', 'quadrature' or 'pymc'."
                )
            if formula.offsets and kind == "multinomial":
                raise MixsiftError(f"statsmodels cannot fit {formula.offsets[0]} with the multinomial family.")
            if formula.bars and not problem.features:
                arrangement(problem, model)
        return _Fitter(problem)


class _Fitter(Fitter):
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.method = f"{'REML' if problem.reml else 'ML'}; statsmodels"

    def estimate(self, model: Model) -> Estimate:
        from mixsift.backends.statsmodels.discrete import fit_discrete
        from mixsift.backends.statsmodels.linear import fit_linear

        with _ONE_AT_A_TIME, warnings.catch_warnings(action="ignore"), naming_breakdowns():
            return (fit_linear if self.problem.family(model).normal else fit_discrete)(self.problem, model)
