"""What a fit says about its groups."""

import numpy as np
import pandas as pd

from mixsift.errors import MixsiftError, unknown
from mixsift.families.base import Family
from mixsift.formulas.terms import INTERCEPT, Bar
from mixsift.inference.fitted import Fitted, group_effects, related
from mixsift.inference.multilevel.partition import Partition, explained, latent_variance, partitions
from mixsift.model.matrix import fitted_matrix


def ranef(fit: Fitted, group: str | None = None) -> pd.DataFrame:
    """The empirical Bayes effects of all grouping factors, or of one: a row for each group and effect.

    `estimate` is the conditional mode, `sd` its conditional SD, and `reliability` is
    1 - (conditional variance) / (variance of the effect among groups).
    """
    _require_groups(fit, "ranef")
    blocks, variables, tables = fit.problem.blocks(fit.model), fit.problem.design.variables, []
    names = [block.name for block in blocks]
    if group is not None and group not in names:
        raise unknown("grouping factor", group, dict.fromkeys(names))
    for name, block, factor, (effects, covariances) in zip(
        names, blocks, fit.estimate.factors, group_effects(fit), strict=True
    ):
        if group in (None, name):
            within, among = np.einsum("gee->ge", covariances).clip(0), (factor**2).sum(axis=1)
            remaining = np.divide(within, among, out=np.ones_like(within), where=among > 0)
            levels = variables.group(block.group).levels
            columns = {
                "group": name,
                "level": levels * block.size,
                "term": np.repeat(fit.problem.effect_names(fit.model, block), len(levels)),
                "estimate": effects.T.ravel(),
                "sd": np.sqrt(within).T.ravel(),
                "reliability": (1 - remaining).clip(0).T.ravel(),
            }
            tables.append(pd.DataFrame(columns))
    return pd.concat(tables, ignore_index=True)


def icc(fit: Fitted) -> pd.DataFrame:
    """Each grouping factor's share of the variance, on the link scale, and their `total` if there are several.

    `icc` is the share of what the predictors leave, and `unadjusted` the share of all. For a
    binomial response with trials these are about a row's proportion, and `per_trial` about one trial.
    """
    _require_groups(fit, "icc")
    _require_plain_residuals(fit, "icc")
    rows, family = {}, fit.likelihood
    for prefix, part, residual in _variances(fit):
        among = sum(part.groups.values(), 0.0)
        shares = list(part.groups.items()) + [("total", among)] * (len(part.groups) != 1)
        for name, variance in shares:
            row = {"variance": variance, "residual": residual, "icc": variance / (among + residual)}
            row["unadjusted"] = variance / (part.fixed + among + residual)
            if _trials(family) > 1:
                row["per_trial"] = variance / (among + part.rows + (family.mean_link.variance or np.nan))
            rows[prefix + name] = row
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("group")


def r2(fit: Fitted) -> pd.Series:
    """Nakagawa's `marginal` and `conditional` R², or for a single-level model `cox_snell` and `nagelkerke`.

    A single-level gaussian model has `r2`, `adjusted` and `cox_snell`.
    """
    _require_plain_residuals(fit, "r2")
    if not has_groups(fit):
        return pd.Series(_single_level_r2(fit), name="r2")
    found: dict[str, float] = {}
    for prefix, part, residual in _variances(fit):
        among = sum(part.groups.values(), 0.0)
        total = part.fixed + among + residual
        found |= {f"{prefix}marginal": part.fixed / total, f"{prefix}conditional": (part.fixed + among) / total}
    return pd.Series(found, name="r2")


def variance_explained(fit: Fitted) -> pd.DataFrame:
    """How much of each level's variance in the empty model the predictors explain, by two definitions."""
    _require_groups(fit, "variance_explained")
    _require_plain_residuals(fit, "variance_explained")
    bars = tuple(dict.fromkeys(Bar((INTERCEPT,), bar.group) for bar in fit.model.formula.bars if not bar.part))
    empty = related(fit, fit.model.formula.with_bare_parts()._replace(fixed=(INTERCEPT,), bars=bars))
    return explained(fit.problem, empty, (fit.model, fit.estimate))


def has_groups(fit: Fitted) -> bool:
    """Whether the mean has a random term."""
    return any(not bar.part for bar in fit.model.formula.bars)


def _trials(family: Family) -> float:
    return float(family.observations.sum() / family.frequencies.sum())


def _require_groups(fit: Fitted, method: str) -> None:
    if not (fit.model.formula.bars if method == "ranef" else has_groups(fit)):
        raise MixsiftError(f"{method}() needs a random term, and {fit.formula} has none.")


def _require_plain_residuals(fit: Fitted, method: str) -> None:
    if fit.model.formula.of_residuals:
        raise MixsiftError(
            f"{method}() needs independent residuals with one variance, which repeated() and se() replace. "
            "Use variance_components()."
        )


def _variances(fit: Fitted) -> list[tuple[str, Partition, float]]:
    """For each linear predictor: the prefix of its names, its variances, and that of a row about them."""
    family, mean_count = fit.likelihood, np.nan
    if family.latent_variance_needs_mean:
        model, estimate = related(fit, fit.model.formula._replace(fixed=(INTERCEPT,)))
        mean_count = partitions(fit.problem, model, estimate)[0].mean_count
    residual = latent_variance(fit.problem, fit.model, fit.estimate, mean_count) / _trials(family)
    return [(each.prefix, each, residual + each.rows) for each in partitions(fit.problem, fit.model, fit.estimate)]


def _single_level_r2(fit: Fitted) -> dict[str, float]:
    family, formula, n = fit.likelihood, fit.model.formula, fit.problem.sample_size
    if normal := family.normal:
        matrix, weights = fitted_matrix(fit.problem, fit.model), normal.precisions
        y = normal.values - matrix.offset[0]
        total = weights @ (y - np.average(y, weights=weights) * formula.has_intercept) ** 2
        left = float(weights @ (normal.values - matrix.eta(fit.estimate.coef)[0]) ** 2 / total)
        freedom = (n - formula.has_intercept) / (n - len(fit.estimate.coef))
        return {"r2": 1 - left, "adjusted": 1 - left * freedom, "cox_snell": 1 - left}
    empty, n = (
        related(fit, formula.with_bare_parts()._replace(fixed=(INTERCEPT,)))[1].loglik,
        float(family.observations.sum()),
    )
    found = {"cox_snell": float(-np.expm1(-2 * (fit.loglik - empty) / n))}
    if family.gives_probabilities:  # The constants count the orders in which a row's trials could have come.
        empty -= float(family.constants().sum())
    return found | ({"nagelkerke": found["cox_snell"] / float(-np.expm1(2 * empty / n))} if family.discrete else {})
