"""The rules that give a test its denominator degrees of freedom. docs/methods-inference.md defines each."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from mixsift.errors import MixsiftError, unknown
from mixsift.formulas.coding import Column
from mixsift.formulas.nesting import is_nested, within_groups
from mixsift.formulas.terms import Term
from mixsift.inference.estimates import Estimates
from mixsift.inference.peak import Peak

RULES = ("auto", "satterthwaite", "corrected", "between-within", "nlmixed", "normal")
_ROUNDING = 1e-10


class Rule(Protocol):
    @property
    def description(self) -> str: ...

    def each(self, weights: np.ndarray) -> np.ndarray:
        """The df of each row of `weights`, a combination of the coefficients and then the thresholds."""

    def joint(self, weights: np.ndarray) -> float:
        """The denominator df of the F test that every row is zero."""

    def inflation(self, weights: np.ndarray) -> np.ndarray:
        """What the test multiplies the variance of each row by."""


class ByParameter(NamedTuple):
    """Each parameter has its df and inflation. A combination has the fewest df and the most inflation among its own."""

    description: str
    df: np.ndarray
    inflations: np.ndarray | float = 1.0

    def each(self, weights: np.ndarray) -> np.ndarray:
        return np.asarray(np.where(weights != 0, self.df, np.inf).min(axis=1, initial=np.inf))

    def joint(self, weights: np.ndarray) -> float:
        return float(self.each(weights).min())

    def inflation(self, weights: np.ndarray) -> np.ndarray:
        return np.asarray(np.where(weights != 0, self.inflations, 1.0).max(axis=1, initial=1.0))


class Satterthwaite:
    """2 v² / Var(v) for a combination with variance v, and Fai and Cornelius's rule for several."""

    description = "t tests with Satterthwaite's degrees of freedom"

    def __init__(self, fit: Estimates) -> None:
        self.vcov = fit.estimate.vcov
        self.slopes = np.array([(above.vcov - below.vcov) / apart for below, above, apart in Peak(fit).neighbours()])

    def each(self, weights: np.ndarray) -> np.ndarray:
        variances = ((weights @ self.vcov) * weights).sum(axis=1)
        changes = ((weights @ self.slopes) * weights).sum(axis=2)
        with np.errstate(invalid="ignore"):
            return np.asarray(2 / ((changes / variances) ** 2).sum(axis=0))

    def joint(self, weights: np.ndarray) -> float:
        df = self.each(np.linalg.eigh(weights @ self.vcov @ weights.T).eigenvectors.T @ weights)
        if np.ptp(df) < 1e-6:
            return float(df.mean())
        if (df <= 2).any():
            return 2.0
        expected = (df / (df - 2)).sum()
        return float(2 * expected / (expected - len(df)))

    def inflation(self, weights: np.ndarray) -> np.ndarray:
        return np.ones(len(weights))


def rule_named(name: str, fit: Estimates) -> Rule:
    if name not in RULES:
        raise unknown("rule for degrees of freedom called", name, RULES)
    gaussian, size = fit.family == "gaussian", len(fit.estimate.vcov)
    if name == "satterthwaite" and not gaussian:
        raise MixsiftError(f"Satterthwaite's rule is for gaussian models; for {fit.family}, use df='corrected'.")
    if name == "normal" or not (gaussian or fit.model.formula.bars):
        return ByParameter("z tests, by the normal approximation", np.full(size, np.inf))
    if not fit.model.formula.bars:
        return ByParameter("t tests with the residual degrees of freedom", np.full(size, float(fit.nobs - size)))
    if name == "nlmixed":
        description = "t tests with SAS NLMIXED's degrees of freedom (groups less random effects per group)"
        return ByParameter(description, _positive(np.full(size, _nlmixed(fit))))
    if gaussian and name in ("auto", "satterthwaite"):
        return Satterthwaite(fit)
    description, (df, inflations) = "t tests with between-within degrees of freedom", _between_within(fit)
    if name == "between-within" or fit.reml:
        return ByParameter(description, _positive(df))
    return ByParameter(
        f"{description} and standard errors corrected for the number of groups", _positive(df), inflations
    )


def _positive(df: np.ndarray) -> np.ndarray:
    """A level with nothing left over gives no test."""
    return np.where(df > 0, df, np.nan)


def _nlmixed(fit: Estimates) -> int:
    blocks, variables = fit.problem.blocks(fit.model), fit.problem.design.variables
    return min(
        len(variables.group(group).levels) - sum(block.size for block in blocks if block.group == group)
        for group in fit.model.formula.groups
    )


def _between_within(fit: Estimates) -> np.ndarray:
    """(2, parameters): the df, and the factor by which ML understates each variance.

    A stratum is a grouping factor with its intercept or one of its slopes. It has one observation a group.
    ML divides their squares by their number, where an unbiased estimate divides by the df that are left.
    """
    design = fit.problem.design
    columns = design.columns(fit.problem.fixed_terms(fit.model))
    labels = {group: design.variables.group(group) for group in fit.model.formula.groups}
    sizes = {group: len(each.levels) for group, each in labels.items()}
    strata = {group: _strata(fit, group, columns) for group in labels}
    outer = {
        group: [other for other in labels if sizes[other] < sizes[group] and is_nested(labels[group], labels[other])]
        for group in labels
    }
    df, inflations = np.full(len(columns), np.inf), np.ones(len(columns))
    for group, own in strata.items():
        for effect, members in own.items():
            above = [other for other in outer[group] if effect in strata[other]]
            here = members & ~np.any([strata[other][effect] for other in above], axis=0)
            observations = sizes[group] - max((sizes[other] for other in above), default=0)
            left = observations - here.sum()
            df[here] = np.minimum(df[here], left)
            inflations[here] = np.maximum(inflations[here], observations / left if left > 0 else 1)
    within = np.isinf(df)
    innermost = [sizes[group] for group in labels if not any(group in each for each in outer.values())]
    on_rows = fit.problem.sample_size - sum(innermost) + len(innermost) - 1 - within.sum()
    df[within] = max(on_rows, max(innermost) - len(columns), 1)
    family, every = fit.likelihood, list(range(len(columns)))
    places = every * len(family.logits) if family.has_intercept else every[1:] + [0] * len(family.extra_names)
    return np.array([df, inflations])[:, places]


def _strata(fit: Estimates, group: Term, columns: Sequence[Column]) -> dict[str, np.ndarray]:
    """For the intercept and each random slope of `group`, a mask of the fixed columns that model its mean."""
    design = fit.problem.design
    labels = design.variables.group(group)
    slopes = [each for block in fit.problem.blocks(fit.model) if block.group == group for each in block.columns]
    varying = {slope: within_groups(design.values(slope), labels) for slope in slopes}
    strata = {name: np.zeros(len(columns), bool) for name in ["", *(slope.name for slope in slopes)]}
    for index, column in enumerate(columns):
        deviations = within_groups(design.values(column), labels)
        if not deviations.any():
            strata[""][index] = True
            continue
        same_term = [slope for slope in slopes if set(slope.term) == set(column.term)]
        matches = [slope for slope in (*same_term, *slopes) if _proportional(deviations, varying[slope], labels.codes)]
        if matches or same_term:
            name = matches[0].name if matches else column.name
            strata.setdefault(name, np.zeros(len(columns), bool))[index] = True
    return strata


def _proportional(values: np.ndarray, slope: np.ndarray, codes: np.ndarray) -> bool:
    """Whether in every group the values are some multiple of the slope."""
    squares = np.bincount(codes, slope * slope)
    explained = np.bincount(codes, values * slope)[squares > 0] ** 2 / squares[squares > 0]
    return bool(explained.sum() > (1 - _ROUNDING) * (values @ values))
