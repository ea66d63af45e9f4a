"""Standard errors and tests of the variance components."""

import functools
from collections.abc import Iterator

import numpy as np
import pandas as pd

from mixsift.arguments import one_of
from mixsift.errors import MixsiftError
from mixsift.formulas.terms import INTERCEPT, Bar, term_name
from mixsift.inference.fitted import Fitted, curvature, engine, reference_sd, require_maximum
from mixsift.inference.hypotheses.comparison import LikelihoodRatio, likelihood_ratio
from mixsift.inference.hypotheses.freedom import nlmixed_df
from mixsift.model.estimate import Estimate
from mixsift.model.parameters import pair_name
from mixsift.model.predictor import Model


def variance_components(fit: Fitted, *, df: str = "normal") -> pd.DataFrame:
    """Each variance and covariance with its standard error and Wald z test, which is one-sided for a variance.

    A block of random effects at a boundary has no standard errors. With few groups, prefer `random_tests`.

    Args:
        df: `nlmixed` gives SAS NLMIXED's test instead: a two-sided t, on the groups less the effects of one group.
    """
    from scipy.special import ndtr, stdtr

    one_of("df", df, ("normal", "nlmixed"))
    require_maximum(fit, "variance_components()")
    names, kinds, regular = [], [], []
    for covariance, factor in zip(fit.random_cov, fit.estimate.factors, strict=True):
        lengths = np.linalg.norm(factor, axis=1, keepdims=True)
        full_rank = not fit.singular or (lengths.all() and np.linalg.svd(factor / lengths).S[-1] > 1e-6)
        for i, j in _entries(len(covariance)):
            names.append(covariance.index[i] if i == j else pair_name(covariance.index, i, j))
            kinds.append("variance" if i == j else "covariance")
            regular.append(full_rank)
    for name, kind, _ in _of_residuals(fit, fit.estimate):
        names, kinds, regular = [*names, name], [*kinds, kind], [*regular, True]
    if not names:
        raise MixsiftError(f"{fit.formula} has no random terms, so it has no variance components.")
    slopes = curvature(fit).slopes(functools.partial(_components, fit)).reshape(-1, len(names))
    estimate, se = _components(fit, fit.estimate), np.where(regular, np.linalg.norm(slopes, axis=0), np.nan)
    statistic = estimate / np.where(se > 0, se, np.nan)
    columns = {"kind": kinds, "estimate": estimate, "se": se, "statistic": statistic}
    if df == "nlmixed":
        freedom = (nlmixed_df(fit) if fit.model.formula.groups else fit.nobs) or np.nan
        columns |= {"df": freedom, "p": 2 * stdtr(freedom, -np.abs(statistic))}
    else:
        columns["p"] = np.where(np.array(kinds) == "covariance", 2, 1) * ndtr(-np.abs(statistic))
    fixed_at_zero = {
        pair_name(effects, i, j)
        for effects, block in zip(fit.parameters.effects, fit.problem.blocks(fit.model), strict=True)
        for i, j in _entries(block.size)
        if i != j and (i, j) not in block.pairs
    }
    return pd.DataFrame(columns, pd.Index(names, name="component")).drop(index=list(fixed_at_zero))


def random_tests(fit: Fitted) -> pd.DataFrame:
    """A likelihood-ratio test, with the boundary mixture, of each random slope and of each random term as a whole.

    The smaller models keep the fit's fixed effects, rows and method, REML included.
    """
    require_maximum(fit, "random_tests()")
    formula, problem = fit.model.formula, fit.problem
    if not formula.covariances:
        raise MixsiftError(f"{fit.formula} has no random terms to test.")
    fitter, rows = engine(fit), {}
    for index, bar in enumerate(formula.bars):
        for name, rest in _reductions(bar):
            bars = (*formula.bars[:index], *rest, *formula.bars[index + 1 :])
            smaller = Model(formula.changed(bars=bars), fit.family)
            lost = problem.n_variances(fit.model) - problem.n_variances(smaller)
            loglik, df = fitter.score([smaller])[0].loglik, fit.n_params - problem.n_params(smaller)
            rows[name] = (loglik, *likelihood_ratio(loglik, fit.loglik, df, lost))
    if formula.repeated:
        smaller = Model(formula._replace(repeated=None), fit.family)
        loglik, df = fitter.score([smaller])[0].loglik, fit.n_params - problem.n_params(smaller)
        rows[str(formula.repeated)] = (loglik, *likelihood_ratio(loglik, fit.loglik, df, int(fit.range is not None)))
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="without"), ["loglik", *LikelihoodRatio._fields])


def _components(fit: Fitted, estimate: Estimate) -> np.ndarray:
    entries = [factor[i] @ factor[j] for factor in estimate.factors for i, j in _entries(len(factor))]
    return np.array([*entries, *(value for _, _, value in _of_residuals(fit, estimate))])


def _of_residuals(fit: Fitted, estimate: Estimate) -> list[tuple[str, str, float]]:
    """The name, kind and value of the residual variance, or of those of `repeated()`."""
    term, value = fit.model.formula.repeated, estimate.residual
    if not term or value is None:
        return (
            [] if fit.sigma is None else [("residual", "variance", fit.parameters.named("sigma").value(estimate) ** 2)]
        )
    variance = reference_sd(fit, estimate) ** 2
    if value.ndim == 1:
        return [("residual", "variance", variance), ("range", "range", value[0])]
    names = [f"residual|{each}" for each in fit.problem.visits.names]
    return [
        (pair_name(names, i, j) if j > i else names[i], "covariance" if j > i else "variance", variance * value[i, j])
        for i, j in _entries(len(value))
        if i == j or term.structure != "diag"
    ]


def _entries(size: int) -> list[tuple[int, int]]:
    """A covariance matrix's diagonal, and then its upper triangle by rows."""
    return [(i, i) for i in range(size)] + [(i, j) for i in range(size) for j in range(i + 1, size)]


def _reductions(bar: Bar) -> Iterator[tuple[str, tuple[Bar, ...]]]:
    """What can go from a random term, and what is then left of it."""
    for term in bar.terms:
        if (
            term != INTERCEPT
            and len(bar.terms) > 1
            and not bar.hom
            and not any(set(term) < set(other) for other in bar.terms)
        ):
            rest = bar.with_terms(tuple(other for other in bar.terms if other != term))
            yield f"{term_name(term)} in {bar}", (rest,)
    yield str(bar), ()
