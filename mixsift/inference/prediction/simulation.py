"""Responses simulated from a fit, and its residuals."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mixsift import limits
from mixsift.arguments import one_of, whole_number
from mixsift.errors import MixsiftError
from mixsift.inference.fitted import Fitted, group_effects
from mixsift.inference.prediction import correlated
from mixsift.inference.prediction.left_out import left_out, quantile_residuals
from mixsift.inference.prediction.means import linear_predictor
from mixsift.inference.prediction.predicting import wide
from mixsift.model.estimate import Estimate
from mixsift.model.matrix import GROUPS, fitted_matrix


def residuals(fit: Fitted, kind: str = "response", *, seed: Any = 0) -> pd.Series | pd.DataFrame:
    """The residuals of the fitted rows, given each row's group.

    Args:
        kind: `response` (observed less fitted), `pearson` (that over its SD) or `quantile`
            (given the other rows, and standard normal if the model is right). For ordinal and nominal
            outcomes the first two have a column for each category. A gaussian model also has
            `normalised`: `pearson` with the correlation of `repeated()` taken out, in order of visit.
        seed: For the randomisation of quantile residuals.
    """
    one_of("kind", kind, ("response", "pearson", "quantile", "normalised"))
    family, extra, index = fit.likelihood, fit.estimate.extra, fit.problem.design.index
    if kind == "quantile":
        found = quantile_residuals(family, left_out(fit), extra, np.random.default_rng(seed))
        return pd.Series(found, index, name="residual")
    matrix = fitted_matrix(fit.problem, fit.model)
    eta = linear_predictor(fit, matrix, "conditional")
    if kind == "normalised":
        if not fit.problem.is_linear(fit.model):
            raise MixsiftError(
                f"Normalised residuals are for gaussian models; for this {fit.family} one, use 'quantile'."
            )
        return pd.Series(correlated.normalised(fit.problem, fit.model, fit.estimate, eta), index, name="residual")
    found = family.observed - family.mean(eta, extra)
    if kind == "pearson":
        found = found / np.sqrt(
            np.maximum(
                correlated.by_visit(fit.problem, fit.model, fit.estimate, matrix).variance(eta, extra),
                np.finfo(float).tiny,
            )
        )
    return wide(fit, found.T, index, "response", "residual")


def simulate(fit: Fitted, n: int = 1, *, groups: str = "population", seed: Any = None) -> pd.DataFrame:
    """`n` new responses for the fitted rows, as the columns `sim_1`, `sim_2` and so on.

    A row with a frequency weight appears that many times. `cbind(...)` gives the number of events.
    From a posterior, each takes its parameters from another draw.

    Args:
        n: How many.
        groups: `population` draws new effects for every group; `conditional` keeps the
            estimated ones; `typical` sets them to zero.
        seed: A number or a NumPy generator.
    """
    one_of("groups", groups, GROUPS)
    n, size = whole_number("n", n, 1), fit.problem.sample_size
    limits.require_memory(8 * size * (2 * n + 24) + 1000 * n, f"Simulating {n:,} × {size:,.0f} responses")
    rng, matrix = np.random.default_rng(seed), fitted_matrix(fit.problem, fit.model)
    rows = np.repeat(np.arange(fit.nobs), fit.likelihood.frequencies.astype(np.intp))
    family, estimate, columns = fit.likelihood.on_rows(rows), fit.estimate, {}
    effects = [each for each, _ in group_effects(fit)] if groups == "conditional" else []
    for draw in range(n):
        if draws := fit.posterior:
            at = rng.integers(len(draws.coef))
            factors = tuple(each[at] for each in draws.factors)
            estimate = replace(estimate, coef=draws.coef[at], extra=draws.extra[at], factors=factors)
            estimate = estimate if draws.residual is None else replace(estimate, residual=draws.residual[at])
            effects = [each[at] for each in draws.effects] if groups == "conditional" else []
        eta = matrix.eta(estimate.coef, new_effects(fit, estimate, rng) if groups == "population" else effects)
        if fit.model.formula.repeated:
            drawn = correlated.sample(fit.problem, fit.model, estimate, eta, rng)
        else:
            drawn = family.sample(eta[:, rows], estimate.extra, rng)
        columns[f"sim_{draw + 1}"] = family.as_given(drawn)
    return pd.DataFrame(columns, fit.problem.design.index[rows])


def new_effects(fit: Fitted, estimate: Estimate, rng: np.random.Generator) -> list[np.ndarray]:
    counts = [len(fit.problem.design.variables.group(each.group).levels) for each in fit.problem.blocks(fit.model)]
    return [
        rng.standard_normal((count, len(root))) @ root.T for count, root in zip(counts, estimate.factors, strict=True)
    ]
