"""Checks of the groups: the normality of their effects, and the influence of each on the coefficients."""

import numpy as np
import pandas as pd

from mixsift.errors import MixsiftError
from mixsift.formulas.terms import Term
from mixsift.inference.diagnostics.findings import Finding, adjusted
from mixsift.inference.diagnostics.observations import Observations, row_scores
from mixsift.inference.diagnostics.residuals import normality, shape_of
from mixsift.inference.fitted import Fitted, alone, conditional, engine, group_effects, marginal, refit, remembered
from mixsift.inference.prediction.means import linear_predictor
from mixsift.model.matrix import fitted_matrix

_FEWEST_GROUPS, _DRAWS, _REFITS = 8, 21, 3
INFLUENCE = ["group", "level", "rows", "coefficient", "change", "refitted", "p"]


def drawn_effects(seen: Observations) -> dict[str, np.ndarray]:
    """(draws, groups) of each effect that varies, from its distribution given the data, over its SD.

    Under a true model these are standard normal however little a group says, which the shrunken estimates are not.
    """
    fit, rng, found = seen.fit, seen.rng(3), {}
    for matrix, (modes, covariances) in zip(fit.random_cov, group_effects(fit), strict=True):
        for at, (name, sd) in enumerate(zip(matrix.index, np.sqrt(np.diag(matrix)), strict=True)):
            if sd > 0 and len(modes) >= _FEWEST_GROUPS:
                order = np.argsort(modes[:, at])
                noise = np.sqrt(covariances[order, at, at].clip(0)) * rng.standard_normal((_DRAWS, len(modes)))
                found[name] = (modes[order, at] + noise) / sd
    return found


def random_effects(seen: Observations) -> list[Finding]:
    """Of several draws, the one with the median p-value is reported."""
    found = []
    for name, draws in drawn_effects(seen).items():
        distance, p = sorted(normality(each, seen.allowance(len(each))) for each in draws)[len(draws) // 2]
        meaning = f"The effects {name} are {shape_of(draws.ravel())}: a predictor of the groups may be missing."
        found.append(Finding("random effects", name, "Anderson-Darling", distance, np.nan, p, meaning))
    return adjusted(found)


def influence(seen: Observations) -> list[Finding]:
    """It fails if one group moves a coefficient by a standard error, and by more than its size explains."""
    found = []
    for name, table in influences(seen.fit).groupby("group", sort=False):
        large = table[table.change.abs() > 1]
        worst = large.loc[large.p.idxmin()] if len(large) else table.iloc[0]
        meaning = (
            f"Without {name} {worst.level}, {worst.coefficient} {'rises' if worst.change > 0 else 'falls'} by "
            f"{abs(worst.change):.2g} standard errors. Check its rows, and report the fit without it too."
        )
        size = abs(worst.change)
        found.append(
            Finding("influence", str(name), "change in SEs", size, np.nan, worst.p, meaning, "", bool(size > 1))
        )
    return adjusted(found)


@remembered
def influences(fit: Fitted) -> pd.DataFrame:
    """A row for each group, with the coefficient of the mean that leaving it out changes most."""
    usable = np.isfinite(fit.se.to_numpy()) & [not part for part, _ in fit.problem.coefficient_terms(fit.model)]
    groups = [each for each in fit.model.formula.groups if len(fit.problem.design.variables.group(each).levels) > 1]
    if not (usable.any() and groups):
        return pd.DataFrame(columns=INFLUENCE)
    if fit.posterior:
        fit = refit(fit, backend=fit.toolkit.exact)
    tables = [_of_factor(fit, group, np.flatnonzero(usable)) for group in groups]
    return pd.concat(tables, ignore_index=True)


def _of_factor(fit: Fitted, group: Term, wanted: np.ndarray) -> pd.DataFrame:
    from scipy.special import ndtr

    codes, levels = fit.problem.design.variables.group(group)[:2]
    changes, shares = (each[:, wanted] for each in _one_step(fit, codes))
    scores = np.abs(changes) * np.sqrt((1 - shares) / shares)
    refitted, problem = np.zeros(len(levels), bool), alone(fit)
    for level in np.argsort(-np.abs(changes).max(axis=1))[:_REFITS]:
        rows, weights = np.flatnonzero(codes != level), problem.design.weights
        try:
            rest = problem.take(rows, None if weights is None else weights[rows])
            estimate = engine(fit, rest).estimate(fit.model)
        except MixsiftError:
            continue
        # A group that alone has some level or category changes what the coefficients mean.
        if rest.coefficient_names(fit.model) == list(fit.names) and not estimate.separated:
            changes[level], refitted[level] = ((estimate.coef - fit.coef) / fit.se).to_numpy()[wanted], True
    largest = np.arange(len(levels)), np.abs(changes).argmax(axis=1)
    p = np.minimum(2 * ndtr(-scores[largest]) * changes.size, 1)
    columns = ":".join(group), levels, np.bincount(codes), fit.names[wanted[largest[1]]], changes[largest], refitted, p
    table = pd.DataFrame(dict(zip(INFLUENCE, columns, strict=True)))
    return table.sort_values("change", key=np.abs, ascending=False)


def _one_step(fit: Fitted, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(groups, linear parameters): the change without each group in SEs, and the group's share h of the information.

    The change is one Newton step with the variances held, -V s / (1 - h), where s is the group's score.
    """
    vcov = np.nan_to_num(fit.estimate.vcov)
    sums = np.zeros((2, codes.max() + 1, len(vcov)))
    by_row = _marginal_rows(fit, vcov) if fit.problem.is_marginal(fit.model) else _conditional_rows(fit, codes, vcov)
    for total, values in zip(sums, by_row, strict=True):
        np.add.at(total, codes, values)
    variances = np.where(np.diag(vcov) > 0, np.diag(vcov), np.inf)
    shares = (sums[1] / variances).clip(1e-9, 0.99)
    return -sums[0] / np.sqrt(variances) / (1 - shares), shares


def _marginal_rows(fit: Fitted, vcov: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(n, linear parameters): each row's part of V s, and of the diagonal of V."""
    x, (weighted, rest) = fitted_matrix(fit.problem, fit.model).fixed[0], marginal(fit).weighted_rows()
    moves = x @ vcov[: x.shape[1]]
    return moves * rest[:, None], moves * (weighted[:, : x.shape[1]] @ vcov[: x.shape[1]])


def _conditional_rows(fit: Fitted, codes: np.ndarray, vcov: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `_marginal_rows`. The effects of other factors move with the coefficients; those within a group leave."""
    family, estimate, matrix = fit.likelihood, fit.estimate, fitted_matrix(fit.problem, fit.model)
    eta, count, first = linear_predictor(fit, matrix, "conditional"), codes.max() + 1, len(estimate.coef)
    outside = list(matrix.random)
    for at, each in enumerate(outside):
        if len(np.unique(each.codes * count + codes)) == each.codes.max() + 1:
            outside[at] = each._replace(codes=np.full(matrix.n, -1))
    direct = matrix.slopes(len(vcov))
    partial = direct + conditional(fit).slopes(matrix._replace(random=tuple(outside)))
    whole = direct + conditional(fit).slopes(matrix)
    scores = row_scores(family, eta, estimate.extra) * family.frequencies
    by_row = np.einsum("an,anp->np", scores[: len(eta)], partial)
    by_row[:, first:] += scores[len(eta) : len(eta) + len(vcov) - first].T
    for each in (partial, whole):
        each[0, :, first:] -= 1 / max(len(vcov) - first, 1)
    curved, weights = slice(family.n_curved), family.curvatures(eta, estimate.extra)[1]
    return by_row @ vcov, np.einsum("anp,abn,bnp->np", partial[curved] @ vcov, weights, whole[curved] @ vcov)
