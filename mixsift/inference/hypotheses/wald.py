"""Wald tests and intervals for the fixed effects."""

import numpy as np
import pandas as pd

from mixsift.arguments import tail_of
from mixsift.distributions import t_tests
from mixsift.errors import MixsiftError
from mixsift.formulas.terms import prefixed, term_name
from mixsift.inference.fitted import Fitted, remembered, require_maximum, tested
from mixsift.inference.hypotheses.coding import Coding
from mixsift.inference.hypotheses.freedom import Rule, joint_covariance, rule_named
from mixsift.inference.hypotheses.selective import after_search, joint_p

TESTS = ["df", "statistic", "p"]


def tidy(fit: Fitted, level: float = 0.95, *, df: str = "auto", thresholds: bool = False) -> pd.DataFrame:
    """Each coefficient's estimate, se, df, statistic, p, and lower and upper limits.

    A gaussian row of a ranking is tested on its REML refit. A coefficient with no finite estimate has no test.
    A posterior has its mean, SD, central interval and probability of being positive instead.

    Args:
        level: The confidence level.
        df: `auto`, `satterthwaite`, `kenward-roger`, `robust`, `corrected`, `between-within`, `nlmixed` or `normal`.
            `auto` is Satterthwaite for gaussian models, `corrected` for other mixed ones, else normal. `corrected` is
            between-within, with the standard errors of terms that are tested on the groups widened as REML would.
        thresholds: Whether an ordinal model's thresholds follow the coefficients.
    """
    names = fit.linear_names if thresholds else fit.names
    table = without_tests(fit, wald(fit, np.eye(len(fit.linear_names))[: len(names)], level, df).set_axis(names))
    return table.assign(p_positive=(_linear_draws(fit)[:, : len(table)] > 0).mean(axis=0)) if fit.posterior else table


def anova(fit: Fitted, *, type: int = 3, df: str = "auto") -> pd.DataFrame:
    """A joint Wald F test of each fixed term, over all its columns and logits.

    Args:
        type: 3 averages a term over the factors it interacts with and holds covariates at zero, as SAS and
            lmerTest do. 2 tests it after all terms that do not contain it.
        df: The rule for the denominator, as in `tidy`.
    """
    if type not in (2, 3):
        raise MixsiftError(f"type must be 2 or 3, not {type!r}.")
    require_maximum(fit, "anova()")
    codings, freedom, rows = (
        [Coding(tested(fit), each) for each in fit.problem.predictors(fit.model)],
        rule(fit, df),
        {},
    )
    for coding, term in ((each, term) for each in codings for term in each.own_terms):
        name = prefixed(coding.predictor.name, term_name(term))
        weights = coding.type_three(term) if type == 3 else coding.type_two(term)
        values, covariance = _combined(fit, weights)
        size, scale = len(weights), np.sqrt(np.diag(covariance))
        if not size or np.isnan(scale).any():
            rows[name] = [np.nan] * 4
            continue
        adjusted, below = joint_covariance(freedom, weights, covariance), freedom.joint(weights)
        chi_square = values / scale @ np.linalg.lstsq(adjusted / scale / scale[:, None], values / scale)[0]
        p = joint_p(fit, weights, values, covariance, chi_square / size, below)
        rows[name] = [size, below, chi_square / size, p]
    return pd.DataFrame(
        list(rows.values()), pd.Index(list(rows), name="term"), ["num_df", "den_df", "statistic", "p"], float
    )


def rule(fit: Fitted, name: str) -> Rule:
    return _remembered_rule(tested(fit), fit.df_rule if name == "auto" else str(name))


_remembered_rule = remembered(rule_named)


def _combined(fit: Fitted, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The combinations' estimates, and their covariance, which is NaN where they involve a separated parameter."""
    estimate = tested(fit).estimate
    covariance = weights @ np.nan_to_num(estimate.vcov) @ weights.T
    unbounded = weights[:, np.isnan(np.diag(estimate.vcov))].any(axis=1)
    covariance[unbounded] = covariance[:, unbounded] = np.nan
    return weights @ estimate.linear, covariance


def from_draws(fit: Fitted, draws: np.ndarray, level: float, df: str) -> pd.DataFrame:
    """A posterior's summary of (draws, quantities), in the columns of `wald`."""
    if df != "auto":
        require_maximum(fit, "df=")
    return summarised(draws, level).reindex(columns=["estimate", "se", *TESTS, "lower", "upper"])


def wald(
    fit: Fitted,
    weights: np.ndarray,
    level: float,
    df: str,
    shift: np.ndarray | float = 0.0,
    beside: np.ndarray | float = 0.0,
) -> pd.DataFrame:
    """The test and interval of each combination of the coefficients and thresholds.

    `shift` is added to its estimate, and `beside` to its variance.
    """
    if fit.posterior:
        return from_draws(fit, _linear_draws(fit) @ weights.T + shift, level, df)
    (values, covariance), freedom = _combined(fit, weights), rule(fit, df)
    se = np.sqrt(np.diag(covariance) * freedom.inflation(weights) + beside)
    return after_search(fit, weights, t_tests(values + shift, se, freedom.each(weights), level), level)


def covariance_of(fit: Fitted, weights: np.ndarray, df: str) -> np.ndarray:
    """The covariance of combinations that the rule's variances of their sums and differences imply."""
    vcov, freedom = np.nan_to_num(tested(fit).estimate.vcov), rule(fit, df)
    both = np.array([weights[:, None] + weights, weights[:, None] - weights]).reshape(-1, weights.shape[1])
    variances = ((both @ vcov) * both).sum(axis=1)
    variances[variances > 0] *= freedom.inflation(both[variances > 0])
    return np.asarray(np.subtract(*variances.reshape(2, len(weights), -1)) / 4)


def without_tests(fit: Fitted, table: pd.DataFrame) -> pd.DataFrame:
    """A posterior's table has no columns for tests."""
    return table.drop(columns=TESTS, errors="ignore") if fit.posterior else table


def _linear_draws(fit: Fitted) -> np.ndarray:
    assert fit.posterior
    return np.hstack([fit.posterior.coef, fit.posterior.extra])[:, : len(fit.estimate.vcov)]


def summarised(draws: np.ndarray, level: float) -> pd.DataFrame:
    low, high = np.quantile(draws, [tail_of(level), 1 - tail_of(level)], axis=0)
    return pd.DataFrame({"estimate": draws.mean(axis=0), "se": draws.std(axis=0, ddof=1), "lower": low, "upper": high})
