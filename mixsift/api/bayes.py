"""`pymc_model`: a formula as a PyMC model."""

from collections.abc import Mapping
from typing import Any

from mixsift.api.toolkit import TOOLKIT
from mixsift.backends.bayes.backend import PyMC
from mixsift.data.frames import as_frame
from mixsift.formulas.design import Design
from mixsift.formulas.parser import parse
from mixsift.formulas.variables import Functions
from mixsift.model.problem import Problem
from mixsift.selection.knots import with_knots


def pymc_model(
    formula: str,
    data: Any,
    family: str = "auto",
    *,
    priors: Mapping[str, str] | None = None,
    weights: Any = None,
    correlated_logits: bool = False,
    reference: Any = None,
    event: Any = None,
    functions: Functions | None = None,
) -> Any:
    """The `pymc.Model` whose posterior `fit(..., backend="pymc")` samples. Nothing is sampled or compiled.

    Its variables have the names that they have in `idata`. `priors` is as in `PyMC`, and the rest as in `fit`.
    """
    frame = as_frame(data)
    design = Design(parse(formula, frame.columns, own=functions or ()), frame, weights, functions)
    problem = Problem(design, family, correlated_logits=correlated_logits, event=event, reference=reference)
    problem = with_knots(problem, TOOLKIT.exact)
    return PyMC(priors=priors).model_of(problem, *problem.widest)
