"""Predictions from posterior draws: each quantity is computed for every draw, and then summarised."""

from dataclasses import replace

import numpy as np

from mixsift.families.base import Family
from mixsift.families.links import ALL_NUMBERS
from mixsift.inference.fitted import Fitted, require_maximum
from mixsift.inference.prediction.bands import Band, Request
from mixsift.inference.prediction.correlated import relative_variances
from mixsift.inference.prediction.population import predicted
from mixsift.model.carry import carried
from mixsift.model.estimate import Posterior
from mixsift.model.matrix import ModelMatrix, fitted_matrix

_VALUES_AT_ONCE = 4_000_000
_POPULATION_DRAWS = 500
"""A population average is an integral for each draw, so it uses only this many, evenly spaced."""
_RESPONSES_PER_DRAW = 5


def is_linear(family: Family, request: Request) -> bool:
    """Whether the prediction is the linear predictor itself."""
    return request.scale == "link" or (family.mean_is_inverse_link and family.mean_link.support is ALL_NUMBERS)


def posterior_band(fit: Fitted, matrix: ModelMatrix, request: Request) -> Band:
    family, draws = fit.likelihood, fit.posterior
    assert draws
    if request.df != "auto":
        require_maximum(fit, "df=")
    width = len(family.logits) if request.scale == "link" or not family.categorical else len(family.levels)
    precisions = np.broadcast_to(request.precisions, matrix.n)
    parts = [*matrix.fixed, *matrix.offset, precisions, *(part for each in matrix.random for part in each[1:])]
    parts += matrix.visits or ()
    _, distinct, where = np.unique(np.column_stack(parts), return_index=True, return_inverse=True, axis=0)
    found, tail = np.full((5, width, len(distinct)), np.nan), (1 - request.level) / 2
    step = max(_VALUES_AT_ONCE // (len(draws.coef) * width), 1)
    for part in (slice(first, first + step) for first in range(0, len(distinct), step)):
        rows = matrix.take(distinct[part])
        etas = rows.eta(draws.coef, draws.effects if request.groups == "conditional" else ())
        each_precision = precisions[distinct[part]] / _carry(fit, draws, rows, request, etas)
        values = request.inverse(_means(family, draws, rows, request, etas))
        found[0, :, part], method = values.mean(axis=0), "linear"
        if request.interval == "prediction":
            values = _responses(family, draws, rows, etas, each_precision)
            method = "inverted_cdf" if family.discrete else "linear"
        if request.interval:
            found[1, :, part] = values.std(axis=0, ddof=1)
            found[2:4, :, part] = np.quantile(values, [tail, 1 - tail], axis=0, method=method)  # type: ignore[call-overload]
    return Band(*found[..., where.ravel()])


def _carry(fit: Fitted, draws: Posterior, rows: ModelMatrix, request: Request, etas: np.ndarray) -> np.ndarray:
    """Add to `etas` what `repeated()` carries from a subject's fitted rows; give each draw's relative variances."""
    problem, model, variances = fit.problem, fit.model, np.ones(etas.shape[1:])
    if draws.residual is None:
        return variances
    carries, fitted = carried(problem, model, fit.estimate, rows).weights.nnz, fitted_matrix(problem, model)
    for at, value in enumerate(draws.residual) if carries or request.interval == "prediction" else ():
        estimate = replace(fit.estimate, coef=draws.coef[at], extra=draws.extra[at], residual=value)
        if request.interval == "prediction":
            variances[at] = relative_variances(problem, model, estimate, rows)
        if carries:
            eta = fitted.eta(estimate.coef, [each[at] for each in draws.effects])
            etas[0, at] += carried(problem, model, estimate, rows).weights @ (fit.likelihood.y - eta[0])
    return variances


def _means(family: Family, draws: Posterior, rows: ModelMatrix, request: Request, etas: np.ndarray) -> np.ndarray:
    """(draws, K, rows)"""
    if is_linear(family, request):
        return np.moveaxis(etas[: len(family.logits)], 1, 0)
    stride = max(len(draws.coef) // _POPULATION_DRAWS, 1) if request.groups == "population" and rows.random else 1
    return np.array(
        [
            predicted(family, rows, request, etas[:, at], draws.extra[at], [each[at] for each in draws.factors])
            for at in range(0, len(draws.coef), stride)
        ]
    )


def _responses(
    family: Family, draws: Posterior, rows: ModelMatrix, etas: np.ndarray, precisions: np.ndarray
) -> np.ndarray:
    """New responses, (several for each draw, 1, rows). A new group gets new effects."""
    rng, found = np.random.default_rng(0), []
    for at, extra in enumerate(draws.extra):
        factors = [each[at] for each in draws.factors] if rows.random else []
        sd = np.sqrt(np.einsum("naa->an", rows.spread(factors, new_only=True)))
        noise = rng.standard_normal((len(sd), _RESPONSES_PER_DRAW, rows.n))
        found.append(family.with_precisions(precisions[at]).sample(etas[:, at, None] + sd[:, None] * noise, extra, rng))
    return np.concatenate(found)[:, None]
