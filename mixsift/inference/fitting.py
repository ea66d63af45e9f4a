"""`fit`: one formula, one family, one model."""

from collections.abc import Sequence
from typing import Any

from mixsift.backends.problem import Model, Problem
from mixsift.backends.protocol import Backend, Fitter
from mixsift.backends.registry import resolve
from mixsift.data.frames import as_frame
from mixsift.formulas.design import Design
from mixsift.formulas.parser import parse
from mixsift.formulas.variables import Functions
from mixsift.inference.assembly import assemble
from mixsift.inference.fit import Fit
from mixsift.inference.smoothing import with_knots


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
        family: `gaussian`, `binomial`, `ordinal`, `multinomial`, `poisson`, `negbin`, `negbin1` or
            `genpoisson`, with a link in brackets if it has several; `auto` reads the response.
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
    design = Design(parse(formula, frame.columns), frame, weights, functions)
    problem = Problem(design, family, reml=reml, correlated_logits=correlated_logits, event=event, reference=reference)
    problem = with_knots(problem)
    return fit_model(problem, problem.widest[0], resolve(backend))


def fit_model(problem: Problem, model: Model, backend: Backend) -> Fit:
    backend, fitter = reviewed_fitter(problem, [model], backend)
    return assemble(problem, model, fitter.estimate(model), fitter.method, backend)


def reviewed_fitter(problem: Problem, models: Sequence[Model], backend: Backend) -> tuple[Backend, Fitter]:
    """The backend to fit `models` with, after any second opinion, and its fitter."""
    fitter = backend.prepare(problem)
    better = second_opinion(fitter, models)
    return (better, better.prepare(problem)) if better else (backend, fitter)


def second_opinion(fitter: Fitter, leaders: Sequence[Model]) -> Backend | None:
    """The backend that `fitter` would rather the work were done with, if any."""
    review = getattr(fitter, "review", None)
    return review(leaders) if review else None
