"""Likelihood-ratio tests between nested fits."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from mixsift.errors import MixsiftError
from mixsift.inference.fitted import Fitted
from mixsift.model.estimate import PROPAGATED
from mixsift.model.nesting import Posed, why_not_nested

_NO_GAIN = 1e-6
_SHORTFALL = 0.01
"""How far a larger model's -2LL may exceed a nested one's through the tolerance of their optimisers."""


class LikelihoodRatio(NamedTuple):
    statistic: float
    df: float
    p: float
    distribution: str


def likelihood_ratio(smaller: float, larger: float, df: int, on_boundary: int = 0) -> LikelihoodRatio:
    """The test between two log-likelihoods, where `on_boundary` of the `df` added parameters cannot be negative.

    Each of those is at zero half the time under the null, which gives a binomial mixture of chi-squares.
    """
    from scipy.special import chdtrc

    statistic, on_boundary = 2 * (larger - smaller), min(on_boundary, df)
    mixture = {df - on_boundary + k: math.comb(on_boundary, k) / 2**on_boundary for k in range(on_boundary + 1)}
    name = " + ".join(f"{share:.3g} chi2({each})" for each, share in mixture.items()) if on_boundary else f"chi2({df})"
    if not statistic > -_SHORTFALL:
        return LikelihoodRatio(np.nan, df, np.nan, name)
    if statistic < _NO_GAIN:
        return LikelihoodRatio(0.0, df, 1.0, name)
    p = sum(share * chdtrc(each, statistic) for each, share in mixture.items() if each)
    return LikelihoodRatio(float(statistic), df, float(p), name)


def compare(*fits: Fitted) -> pd.DataFrame:
    """Likelihood-ratio tests of nested fits, smallest first, each against the one before.

    A test that adds variances or a dispersion uses the boundary mixture, which `distribution` names.

    Raises:
        MixsiftError: If the fits differ in rows, response or approximation, are not nested, or are REML fits
            with different fixed effects.
    """
    if len(fits) < 2 or not all(isinstance(fit, Fitted) for fit in fits):
        raise MixsiftError("compare takes two or more fits, as in compare(smaller, larger).")
    if any(fit.posterior for fit in fits):
        raise MixsiftError("A posterior has no maximum likelihood to test. Rank such models by LOO with select.")
    ordered = sorted(fits, key=lambda fit: fit.n_params)
    tests = [LikelihoodRatio(np.nan, np.nan, np.nan, ""), *(_test(*pair) for pair in pairwise(ordered))]
    shown = ("formula", "family", "n_params", "loglik", "aic", "bic")
    described = pd.DataFrame({name: [getattr(fit, name) for fit in ordered] for name in shown})
    return described.join(pd.DataFrame(tests))


def _test(smaller: Fitted, larger: Fitted) -> LikelihoodRatio:
    _require_same_data(smaller, larger)
    _require_same_method(smaller, larger)
    _require_nested(smaller, larger)
    variances = [fit.problem.n_variances(fit.model) for fit in (smaller, larger)]
    on_boundary = max(variances[1] - variances[0], 0)
    on_boundary += smaller.family == larger.likelihood.limit and any(each.boundary for each in larger.likelihood.extras)
    on_boundary += larger.model.formula.has("zi") and not smaller.model.formula.has("zi")
    test = likelihood_ratio(smaller.loglik, larger.loglik, larger.n_params - smaller.n_params, on_boundary)
    if np.isnan(test.statistic):
        raise MixsiftError(
            f"{larger.formula} has a lower likelihood than {smaller.formula}, which is nested in it, so it is not at "
            "its maximum. Rank both with select, which refits such a model from the smaller one's optimum."
        )
    return test


def _require_same_data(first: Fitted, second: Fitted) -> None:
    if first.nobs != second.nobs:
        raise MixsiftError(
            f"The fits use different rows: {first.nobs:,} and {second.nobs:,}. Drop the rows that either leaves out, "
            "and fit both again."
        )
    one, other = first.likelihood, second.likelihood
    if not np.array_equal(one.y, other.y) or not np.array_equal(
        *(each.observations / each.frequencies for each in (one, other))
    ):
        raise MixsiftError(
            f"The fits' responses differ: {one.response.name} and {other.response.name} must have the same values on "
            "the same rows, in the same order, with the same event or reference category."
        )
    weights = [each.frequencies if each.precisions is None else each.precisions for each in (one, other)]
    if not np.array_equal(weights[0], weights[1]):
        raise MixsiftError("The fits have different weights, so their likelihoods cannot be compared.")


def _require_same_method(smaller: Fitted, larger: Fitted) -> None:
    if smaller.reml != larger.reml:
        raise MixsiftError("One fit is by REML and another by ML. Pass fit.refit(reml=False) for each.")
    if smaller.reml and not _same_columns(_fixed(smaller), _fixed(larger)):
        raise MixsiftError(
            "REML likelihoods cannot be compared when the fixed effects differ. Pass fit.refit(reml=False) for each, "
            "or fit with reml=False."
        )
    points = {fit.estimate.points for fit in (smaller, larger) if fit.model.formula.bars}
    if len(points) > 1:
        finer = "'propagation'" if PROPAGATED in points else f"mixsift.Quadrature({max(points)})"
        raise MixsiftError(
            f"The fits use different approximations ({smaller.method}, and {larger.method}). "
            f"Pass fit.refit(backend={finer}) for each, or use backend='laplace' for each."
        )


def _require_nested(smaller: Fitted, larger: Fitted) -> None:
    if reason := why_not_nested(Posed(smaller.problem, smaller.model), Posed(larger.problem, larger.model)):
        raise MixsiftError(
            f"{smaller.formula} is not nested in {larger.formula}: {reason}. Compare them by AIC or BIC instead."
        )
    if smaller.n_params == larger.n_params:
        raise MixsiftError(f"{smaller.formula} and {larger.formula} are the same model, so there is nothing to test.")


def _fixed(fit: Fitted) -> np.ndarray:
    return fit.problem.design.matrix(fit.problem.columns(fit.model))


def _same_columns(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether they differ in order at most. REML's likelihood changes even with a column's units."""
    return first.shape == second.shape and all(
        np.isclose(second, column[:, None], 1e-10, 0).all(axis=0).any() for column in first.T
    )
