"""Sums of predicted values, with the slopes in the parameters from which their tests come by the delta method."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mixsift.inference.fitted import Fitted, curvature, tested
from mixsift.inference.hypotheses.wald import from_draws, wald
from mixsift.inference.prediction.bands import Request, differences
from mixsift.inference.prediction.draws import is_linear
from mixsift.inference.prediction.population import predicted
from mixsift.model.matrix import ModelMatrix

_MOST_DRAWS = 1_000


class Quantities(NamedTuple):
    """m numbers. Each array has a row for each, and is linear in them, so that `Quantities` can be added."""

    values: np.ndarray
    gradient: np.ndarray
    """(m, coefficients and thresholds)"""
    others: np.ndarray
    """(m, any): the slopes in the other parameters, as `Curvature.slopes` gives them."""
    draws: np.ndarray
    """(m, any): under a posterior, the values in each draw."""

    def minus(self, other: "Quantities") -> "Quantities":
        return Quantities(*(first - second for first, second in zip(self, other, strict=True)))

    @staticmethod
    def joined(parts: Sequence["Quantities"]) -> "Quantities":
        return Quantities(*map(np.concatenate, zip(*parts, strict=True)))


def summed(fit: Fitted, matrix: ModelMatrix, shares: Any, request: Request) -> Quantities:
    """`shares` (m, n), which is sparse, times the predictions for the n rows; for each category or logit in turn."""
    family, source = fit.likelihood, tested(fit)
    estimate, is_exact = source.estimate, is_linear(family, request) and request.inverse is np.asarray

    def at(eta: np.ndarray, extra: np.ndarray = estimate.extra, factors: Any = estimate.factors) -> np.ndarray:
        if is_exact:
            return eta[: len(family.logits)]
        return request.inverse(predicted(family, matrix, request, eta, extra, factors))

    def sums(values: np.ndarray) -> np.ndarray:
        return np.asarray((shares @ values.T).T.ravel())

    if posterior := fit.posterior:
        chosen = range(0, len(posterior.coef), -(-len(posterior.coef) // _MOST_DRAWS) if matrix.random else 1)
        draws = [
            sums(at(matrix.eta(posterior.coef[each]), posterior.extra[each], [own[each] for own in posterior.factors]))
            for each in chosen
        ]
        nothing = np.empty((len(draws[0]), 0))
        return Quantities(np.mean(draws, axis=0), nothing, nothing, np.transpose(draws))
    eta = matrix.eta(estimate.coef)
    values = sums(at(eta))
    by_eta = differences(at, np.zeros_like(eta) if is_exact else eta)
    gradient = np.zeros((len(by_eta[0]), shares.shape[0], len(estimate.vcov)))
    for predictor, x in zip(matrix.predictors, matrix.fixed, strict=True):
        for channel, own in zip(predictor.channels, predictor.coefficients, strict=True):
            for output, slopes in zip(gradient, by_eta[channel], strict=True):
                output[:, own] = shares @ (slopes[:, None] * x)
    gradient = gradient.reshape(len(values), len(estimate.vcov))
    thresholds, rest = np.split(estimate.extra, [family.n_thresholds])
    for place, slopes in enumerate(differences(lambda x: at(eta, np.r_[x, rest]), thresholds), len(fit.names)):
        gradient[:, place] = sums(slopes)
    others = np.empty((len(values), 0))
    needs_others = (request.groups == "population" and matrix.random) or (len(rest) and not family.mean_is_inverse_link)
    if needs_others and not is_exact and not estimate.separated:
        slopes = curvature(source).slopes(lambda each: sums(at(eta, each.extra, each.factors)))
        others = np.reshape(slopes, (-1, len(values))).T
    return Quantities(values, gradient, others, np.empty((len(values), 0)))


def tests_of(fit: Fitted, found: Quantities, level: float, df: str) -> pd.DataFrame:
    """Each quantity's estimate, test and interval, as `wald` gives them."""
    if fit.posterior:
        return from_draws(fit, found.draws.T, level, df)
    source, beside = tested(fit), np.zeros(len(found.values))
    if found.others.size:
        beside = ((2 * found.gradient @ curvature(source).with_linear + found.others) * found.others).sum(axis=1)
    return wald(fit, found.gradient, level, df, found.values - found.gradient @ source.estimate.linear, beside)
