"""`build_up`: the multilevel model-building ladder, from the empty model to the whole formula."""

from typing import Any

import numpy as np
import pandas as pd

from mixsift.api.toolkit import TOOLKIT
from mixsift.arguments import share
from mixsift.backends.protocol import Backend, Fitter, reviewed
from mixsift.criteria import PENALISED
from mixsift.data.frames import as_frame
from mixsift.errors import MixsiftError
from mixsift.formulas.design import Design
from mixsift.formulas.parser import parse
from mixsift.formulas.variables import Functions
from mixsift.inference.hypotheses.comparison import likelihood_ratio
from mixsift.inference.multilevel.partition import explained
from mixsift.model.estimate import Estimate
from mixsift.model.predictor import Model
from mixsift.model.problem import Problem
from mixsift.results.fit import Fit
from mixsift.results.ladder import Ladder
from mixsift.selection.knots import with_knots
from mixsift.selection.steps import require_intercepts, steps_of

_SHORTFALL = 1e-6


def build_up(
    formula: str,
    data: Any,
    family: str = "auto",
    *,
    backend: str | Backend = "auto",
    weights: Any = None,
    alpha: float = 0.05,
    correlated_logits: bool = False,
    reference: Any = None,
    event: Any = None,
    functions: Functions | None = None,
) -> Ladder:
    """Fit the empty model, then add group-level predictors, individual-level ones, slopes and cross-level terms.

    Each variable's level is found from the data. All steps use the same rows, ML and one approximation.
    `alpha` is the level of the tests that decide where the evidence stops; the other arguments are those of `fit`.
    """
    alpha = share("alpha", alpha)
    frame = as_frame(data)
    parsed = parse(formula, frame.columns, own=functions or ())
    require_intercepts(parsed)
    options = {"correlated_logits": correlated_logits, "event": event, "reference": reference}
    problem = with_knots(Problem(Design(parsed, frame, weights, functions), family, **options), TOOLKIT.exact).variant(
        search=True
    )
    (name,), steps = problem.families, steps_of(problem.design)
    models = [Model(step.formula, name) for step in steps]
    chosen, fitter = reviewed(TOOLKIT.resolve(backend), problem, models)
    if fitter.criteria:
        raise MixsiftError("build_up tests likelihoods, so it needs an ML backend. Rank posteriors with select.")

    ungrouped = Model(steps[0].formula._replace(bars=()), name)
    below, rows = (ungrouped, fitter.estimate(ungrouped)), []
    fits: list[Fit | None] = []
    for step, model in zip(steps, models, strict=True):
        row = {"step": step.name, "formula": str(step.formula), "n_params": problem.n_params(model)}
        try:
            fit = TOOLKIT.fit(problem, model, _climb(fitter, model, *below), fitter.method, chosen)
        except MixsiftError as error:
            if not fits:
                raise MixsiftError(f"The empty model {step.formula} cannot be fitted. {error}") from None
            fits.append(None)
            rows.append(row | {"distribution": "", "status": "failed", "note": str(error)})
            continue
        fits.append(fit)
        rows.append(
            row | _tested(fit, *below) | _shares(fit, fits[0] or fit) | {"status": fit.status, "note": fit.note}
        )
        below = model, fit.estimate
    return Ladder(pd.DataFrame(rows), fits, alpha)


def _climb(fitter: Fitter, model: Model, nested: Model, estimate: Estimate) -> Estimate:
    """The fit of `model`, from the optimum of the step below if it would otherwise end lower than that."""
    found = fitter.estimate(model)
    return (fitter.improve(model, nested, estimate) or found) if found.loglik < estimate.loglik - _SHORTFALL else found


def _tested(fit: Fit, nested: Model, estimate: Estimate) -> dict[str, Any]:
    problem = fit.problem
    added = fit.n_params - problem.n_params(nested)
    variances = problem.n_variances(fit.model) - problem.n_variances(nested)
    test = likelihood_ratio(estimate.loglik, fit.loglik, added, variances)
    criteria = {name: getattr(fit, name) for name in PENALISED}
    shown = test if added else test._replace(statistic=np.nan, p=np.nan)
    return {"loglik": fit.loglik, "deviance": -2 * fit.loglik} | criteria | shown._asdict()


def _shares(fit: Fit, empty: Fit) -> dict[str, float]:
    """The ICC and the variance explained, logit by logit in a nominal model."""
    icc, falls = fit.icc()["icc"], explained(fit.problem, (empty.model, empty.estimate), (fit.model, fit.estimate))
    logits = fit.likelihood.logits
    found: dict[str, float] = {}
    for logit, own, levels in zip(logits, *(_by_logit(each, len(logits)) for each in (icc, falls)), strict=True):
        prefix = f"{logit}:" * bool(logit)
        found |= {f"{prefix}icc": own.iloc[-1], f"{prefix}r2": levels["snijders_bosker"].iloc[0]}
        found |= {f"explained {level}": share for level, share in levels["raudenbush_bryk"].items()}
    return found


def _by_logit(table: Any, count: int) -> list[Any]:
    return [table.iloc[rows] for rows in np.split(np.arange(len(table)), count)]
