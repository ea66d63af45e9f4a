"""Likelihood-ratio tests between nested fits."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from mixsift.backends.bayes.draws import PosteriorEstimate
from mixsift.backends.problem import Block
from mixsift.errors import MixsiftError
from mixsift.inference.estimates import Estimates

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


def compare(*fits: Estimates) -> pd.DataFrame:
    """Likelihood-ratio tests of nested fits, smallest first, each against the one before.

    A test that adds variances or a dispersion uses the boundary mixture, which `distribution` names.

    Raises:
        MixsiftError: If the fits differ in rows, response or approximation, are not nested, or are REML fits
            with different fixed effects.
    """
    if len(fits) < 2 or not all(isinstance(fit, Estimates) for fit in fits):
        raise MixsiftError("compare takes two or more fits, as in compare(smaller, larger).")
    if any(isinstance(fit.estimate, PosteriorEstimate) for fit in fits):
        raise MixsiftError("A posterior has no maximum likelihood to test. Rank such models by LOO with select.")
    ordered = sorted(fits, key=lambda fit: fit.n_params)
    tests = [LikelihoodRatio(np.nan, np.nan, np.nan, ""), *(_test(*pair) for pair in pairwise(ordered))]
    shown = ("formula", "family", "n_params", "loglik", "aic", "bic")
    described = pd.DataFrame({name: [getattr(fit, name) for fit in ordered] for name in shown})
    return described.join(pd.DataFrame(tests))


def _test(smaller: Estimates, larger: Estimates) -> LikelihoodRatio:
    _require_same_data(smaller, larger)
    _require_same_method(smaller, larger)
    _require_nested(smaller, larger)
    variances = [fit.problem.n_effects(fit.model) for fit in (smaller, larger)]
    on_boundary = max(variances[1] - variances[0], 0) + (smaller.family != larger.family)
    test = likelihood_ratio(smaller.loglik, larger.loglik, larger.n_params - smaller.n_params, on_boundary)
    if np.isnan(test.statistic):
        raise MixsiftError(
            f"{larger.formula} has a lower likelihood than {smaller.formula}, which is nested in it, so it is not at "
            "its maximum. Rank both with select, which refits such a model from the smaller one's optimum."
        )
    return test


def _require_same_data(first: Estimates, second: Estimates) -> None:
    if first.nobs != second.nobs:
        raise MixsiftError(
            f"The fits use different rows: {first.nobs:,} and {second.nobs:,}. Drop the rows that either leaves out, "
            "and fit both again."
        )
    one, other = first.likelihood, second.likelihood
    if not np.array_equal(one.y, other.y) or not np.array_equal(getattr(one, "trials", 1), getattr(other, "trials", 1)):
        raise MixsiftError(
            f"The fits' responses differ: {one.response.name} and {other.response.name} must have the same values on "
            "the same rows, in the same order, with the same event or reference category."
        )
    if not all(
        np.array_equal(getattr(one, name, 1), getattr(other, name, 1)) for name in ("frequencies", "precisions")
    ):
        raise MixsiftError("The fits have different weights, so their likelihoods cannot be compared.")


def _require_same_method(smaller: Estimates, larger: Estimates) -> None:
    if smaller.reml != larger.reml:
        raise MixsiftError("One fit is by REML and another by ML. Pass fit.refit(reml=False) for each.")
    if smaller.reml and not _same_columns(_fixed(smaller), _fixed(larger)):
        raise MixsiftError(
            "REML likelihoods cannot be compared when the fixed effects differ. Pass fit.refit(reml=False) for each, "
            "or fit with reml=False."
        )
    points = {fit.estimate.points for fit in (smaller, larger) if fit.model.formula.bars}
    if len(points) > 1:
        raise MixsiftError(
            f"The fits use different approximations ({smaller.method}, and {larger.method}). "
            f"Pass fit.refit(backend=mixsift.Quadrature({max(points)})) for each, or use backend='laplace' for each."
        )


def _require_nested(smaller: Estimates, larger: Estimates) -> None:
    offsets = [fit.problem.design.offset(fit.model.formula.offsets) for fit in (smaller, larger)]
    if smaller.family not in (larger.family, larger.likelihood.limit):
        reason = f"{smaller.family} is not a special case of {larger.family}"
    elif not spans(_fixed(larger), np.column_stack([_fixed(smaller), offsets[0] - offsets[1]])):
        reason = "it has fixed effects or offsets that the other lacks"
    elif not all(_holds(larger, smaller, block) for block in smaller.problem.blocks(smaller.model)):
        reason = "it has random effects or correlations that the other lacks"
    elif smaller.n_params == larger.n_params:
        raise MixsiftError(f"{smaller.formula} and {larger.formula} are the same model, so there is nothing to test.")
    else:
        return
    raise MixsiftError(
        f"{smaller.formula} is not nested in {larger.formula}: {reason}. Compare them by AIC or BIC instead."
    )


def _fixed(fit: Estimates) -> np.ndarray:
    design = fit.problem.design
    return design.matrix(design.columns(fit.problem.fixed_terms(fit.model)))


def _same_columns(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether they differ in order at most. REML's likelihood changes even with a column's units."""
    return first.shape == second.shape and all(
        np.isclose(second, column[:, None], 1e-10, 0).all(axis=0).any() for column in first.T
    )


def spans(basis: np.ndarray, columns: np.ndarray) -> bool:
    """Whether every one of `columns` is a combination of those of `basis`."""
    if basis.size and (basis[:, 0] == 1).all():
        basis, columns = np.c_[basis[:, 0], basis[:, 1:] - basis[:, 1:].mean(axis=0)], columns - columns[0]
    axes = np.linalg.qr(basis).Q
    left = np.linalg.norm(columns - axes @ (axes.T @ columns), axis=0)
    return bool((left <= 1e-6 * np.linalg.norm(columns, axis=0)).all())


def _holds(larger: Estimates, smaller: Estimates, block: Block) -> bool:
    """Whether some block of the larger model has the same groups as `block`, and can take any of its covariances."""
    inner, outer = smaller.problem.design, larger.problem.design
    groups = pd.factorize(inner.variables.group(block.group).codes)[0]
    return any(
        set(block.logits) <= set(other.logits)
        and np.array_equal(groups, pd.factorize(outer.variables.group(other.group).codes)[0])
        and spans(outer.matrix(other.columns), inner.matrix(block.columns))
        for other in larger.problem.blocks(larger.model)
    )
