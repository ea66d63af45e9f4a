"""The statsmodels backend."""

import importlib.util
import threading
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

from mixsift.backends.notes import naming_breakdowns
from mixsift.backends.problem import Model, Problem
from mixsift.backends.protocol import Estimate, Fitter, Score
from mixsift.errors import MixsiftError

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
            kind, formula = problem.families[model.family].kind, model.formula
            if formula.bars and kind != "gaussian":
                raise MixsiftError(
                    f"statsmodels cannot fit the random term {formula.bars[0]} with the {kind} family by maximum "
                    "likelihood. Use backend='laplace', 'quadrature' or 'pymc'."
                )
            if formula.offsets and kind == "multinomial":
                raise MixsiftError(f"statsmodels cannot fit {formula.offsets[0]} with the multinomial family.")
            if formula.bars:
                arrangement(problem, model)
        return _Fitter(problem)


class _Fitter:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.method = f"{'REML' if problem.reml else 'ML'}; statsmodels"

    def score(self, models: Sequence[Model]) -> list[Score]:
        scores = []
        for model in models:
            try:
                scores.append(self.estimate(model).score)
            except MixsiftError as error:
                scores.append(Score.failed(str(error)))
        return scores

    def estimate(self, model: Model) -> Estimate:
        from mixsift.backends.statsmodels.discrete import fit_discrete
        from mixsift.backends.statsmodels.linear import fit_linear

        with _ONE_AT_A_TIME, warnings.catch_warnings(action="ignore"), naming_breakdowns():
            return (fit_linear if model.family == "gaussian" else fit_discrete)(self.problem, model)
