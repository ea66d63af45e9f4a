"""Predicted values and their intervals, for the rows of a model matrix."""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from mixsift.inference.fitted import Fitted, conditional, curvature, group_effects, tested
from mixsift.inference.hypotheses.selective import margins
from mixsift.inference.hypotheses.wald import rule
from mixsift.inference.prediction.bands import Band, Errors, Request, differences, simulated_limits
from mixsift.inference.prediction.correlated import normal_of, relative_variances
from mixsift.inference.prediction.draws import is_linear, posterior_band
from mixsift.inference.prediction.population import predicted
from mixsift.model.carry import carried, residual_sds
from mixsift.model.matrix import ModelMatrix, fitted_matrix


def linear_predictor(fit: Fitted, matrix: ModelMatrix, groups: str) -> np.ndarray:
    effects = [each for each, _ in group_effects(fit)] if groups == "conditional" else []
    eta, problem = matrix.eta(fit.estimate.coef, effects), fit.problem
    if matrix.visits and (weights := carried(problem, fit.model, fit.estimate, matrix).weights).nnz:
        fitted = fitted_matrix(problem, fit.model).eta(fit.estimate.coef, effects)
        eta[0] += weights @ (normal_of(problem, fit.model).values - fitted[0])
    return eta


def point(fit: Fitted, matrix: ModelMatrix, request: Request) -> np.ndarray:
    """(K, n)"""
    if fit.posterior and matrix.n and (matrix.visits or not is_linear(fit.likelihood, request)):
        return posterior_band(fit, matrix, request._replace(interval=None)).estimate
    eta = linear_predictor(fit, matrix, request.groups)
    return predicted(fit.likelihood, matrix, request, eta, fit.estimate.extra, fit.estimate.factors)


def band(fit: Fitted, matrix: ModelMatrix, request: Request) -> Band:
    """Rows that depend on a coefficient with no finite estimate get no interval."""
    if fit.posterior:
        return posterior_band(fit, matrix, request)
    bounded = np.ones(matrix.n, bool)
    if separated := list(fit.estimate.separated):
        reads = np.asarray(matrix.slopes(len(fit.estimate.vcov)).any(axis=0))
        reads[:, len(fit.names) :] = True
        bounded = ~np.asarray(reads[:, separated].any(axis=1))
    estimate = point(fit, matrix, request)
    se, lower, upper, df = found = np.full((4, *estimate.shape), np.nan)
    if bounded.any():
        request = request._replace(precisions=np.broadcast_to(request.precisions, matrix.n)[bounded])
        build = _response_limits if request.interval == "prediction" else _mean_limits
        found[:, :, bounded] = build(fit, matrix.take(bounded), request)
    if request.inverse is np.asarray:
        return Band(estimate, se, lower, upper, df)
    with np.errstate(invalid="ignore"):
        se = np.abs(request.inverse(estimate + 1e-4 * se) - request.inverse(estimate - 1e-4 * se)) / 2e-4
    lower, upper = np.sort([request.inverse(lower), request.inverse(upper)], axis=0)
    return Band(request.inverse(estimate), se, lower, upper, df)


def _errors(fit: Fitted, matrix: ModelMatrix, request: Request) -> Errors:
    source, size = tested(fit), len(matrix.offset)
    slopes, own = matrix.slopes(len(fit.estimate.vcov)), np.zeros((matrix.n, size, size))
    if request.groups == "conditional" and (matrix.random or matrix.visits):
        slopes, own = slopes + conditional(source).slopes(matrix), conditional(source).covariance(matrix)
    part = fit.seen[0] if fit.seen and fit.seen[0] != "mean" else ""
    involved = slopes[next(each.channels for each in matrix.predictors if each.name == part)].sum(axis=0)
    if request.scale == "response" and not part:  # A probability rests on η less a threshold.
        involved[:, len(fit.names) :] -= 1 / max(fit.likelihood.n_thresholds, 1)
    most_df, freedom = (
        fit.nobs - len(fit.names) if fit.likelihood.normal and not fit.model.formula.known else np.inf,
        rule(fit, request.df),
    )
    vcov = np.nan_to_num(source.estimate.vcov)
    return Errors(slopes, vcov, own, freedom.each(involved), freedom.inflation(involved), most_df)


def _mean_limits(fit: Fitted, matrix: ModelMatrix, request: Request) -> Sequence[np.ndarray]:
    """The standard error, the limits and the df."""
    family, estimate = fit.likelihood, fit.estimate
    eta, errors, logits = (
        linear_predictor(fit, matrix, request.groups),
        _errors(fit, matrix, request),
        len(family.logits),
    )
    link_se, link_margin, link_df = errors.margin(*errors.link_variances(), request.level)
    below, above = _sides(request, errors.slopes, link_se, link_margin, link_df)
    low, high = eta - below, eta + above
    if is_linear(family, request):
        return [each[:logits] for each in (link_se, low, high, link_df)]
    at = partial(predicted, family, matrix, request)
    mean, by_eta = (
        at(eta, estimate.extra, estimate.factors),
        differences(lambda x: at(x, estimate.extra, estimate.factors), eta),
    )
    thresholds, rest = np.split(estimate.extra, [family.n_thresholds])
    direct = differences(lambda x: at(eta, np.r_[x, rest], estimate.factors), thresholds)
    averaged = request.groups == "population" and bool(estimate.factors)
    if (averaged or (len(rest) and not family.mean_is_inverse_link)) and not estimate.separated:
        others = curvature(fit)
        direct += list(others.slopes(lambda each: at(eta, each.extra, each.factors)))
        joint = [[errors.vcov, others.with_linear], [others.with_linear.T, np.eye(len(others.neighbours))]]
        errors = errors._replace(vcov=np.block(joint))
    through, beside = np.array(by_eta), np.reshape(direct, (-1, *mean.shape))
    se, margin, df = errors.margin(*errors.variances(through, beside), request.level)
    if family.mean_is_inverse_link and not averaged:
        return se, family.mean(low, estimate.extra), family.mean(high, estimate.extra), df
    support = family.mean_link.support
    gradients = (errors.gradient(through[:, k], beside[:, k])[:, : len(estimate.vcov)] for k in range(len(mean)))
    with np.errstate(over="ignore"):
        centre, (down, up) = support.unbounded(mean), _sides(request, gradients, se, margin, df) * support.slope(mean)
        return se, np.minimum(support.back(centre - down), mean), np.maximum(support.back(centre + up), mean), df


def _sides(
    request: Request, gradients: Iterable[np.ndarray], se: np.ndarray, margin: np.ndarray, df: np.ndarray
) -> np.ndarray:
    """(2, K, n): how far the intervals reach down and up, which is `margin` unless they allow for a search."""
    if not request.search:
        return np.array([margin, margin])
    return np.stack([margins(request.search, *each, request.level) for each in zip(gradients, se, df, strict=True)], 1)


def _response_limits(fit: Fitted, matrix: ModelMatrix, request: Request) -> Sequence[np.ndarray]:
    family, source, precisions = fit.likelihood, tested(fit).estimate, np.asarray(request.precisions)
    eta, errors = linear_predictor(fit, matrix, request.groups), _errors(fit, matrix, request)
    shared, rest = errors.link_variances()
    if request.groups != "typical":
        shared += np.einsum("naa->an", matrix.spread(source.factors, new_only=True))
    if not (family.normal or fit.problem.is_marginal(fit.model)):
        found = simulated_limits(family, eta, np.sqrt(shared + rest), precisions, source.extra, request.level)
        return *found, np.full((1, matrix.n), np.inf)
    noise = residual_sds(fit.model, source, matrix) ** 2 * relative_variances(fit.problem, fit.model, source, matrix)
    sd, margin, df = errors.margin(shared[:1], rest[:1] + noise / precisions, request.level)
    family, back, eta = fit.problem.families[fit.family], normal_of(fit.problem, fit.model).back, eta[:1]
    sd = np.sqrt(family.with_precisions(sd[0] ** -2).variance(eta, np.ones(1)))
    return sd, back(eta - margin), back(eta + margin), df
