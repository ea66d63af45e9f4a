"""`fit`: one formula, one family, one model."""

from typing import Any

from mixsift.api.toolkit import TOOLKIT
from mixsift.backends.protocol import Backend
from mixsift.data.frames import as_frame
from mixsift.formulas.design import Design
from mixsift.formulas.parser import parse
from mixsift.formulas.variables import Functions
from mixsift.inference.fitted import fit_model
from mixsift.model.problem import Problem
from mixsift.results.fit import Fit
from mixsift.selection.knots import with_knots


def fit(
    formula: str,
    data: Any,
    family: str = "auto",
    *,
    backend: str | Backend = "auto",
    weights: Any = None,
    reml: bool | None = None,
    correlated_logits: bool = False,
    reference: Any = None,
    event: Any = None,
    functions: Functions | None = None,
) -> Fit:
    """Fit the model that an lme4-style formula describes.

    Args:
        formula: Such as `"y ~ x + (1 + x | g)"`.
        data: A pandas or polars frame, or a dict of arrays. Incomplete rows are dropped.
        family: Such as `gaussian`, `binomial(probit)`, `ordinal` or `negbin`; docs/families.md lists them all.
            `auto` reads the response.
        backend: `auto`, `laplace`, `quadrature`, `pymc`, `statsmodels`, or a `Backend` object.
        weights: A column name or one number a row: precisions for gaussian, trials for a
            binomial proportion, and otherwise frequencies.
        reml: Whether a gaussian model uses REML. It does by default.
        correlated_logits: Whether a multinomial model's logits share one block of random effects.
        reference: The baseline of a multinomial response; by default its first level.
        event: The event of a two-valued response; by default 1, True or the second level.
        functions: More functions that the formula may call, by name.

    Raises:
        MixsiftError: If the input cannot be used or the fit fails; the message names the cause.
    """
    frame = as_frame(data)
    design = Design(parse(formula, frame.columns, own=functions or ()), frame, weights, functions)
    problem = Problem(design, family, reml=reml, correlated_logits=correlated_logits, event=event, reference=reference)
    return fit_model(TOOLKIT, with_knots(problem, TOOLKIT.exact), TOOLKIT.resolve(backend))
