"""The rules that give a test its denominator degrees of freedom. docs/methods-inference.md defines each."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from mixsift.errors import MixsiftError, unknown
from mixsift.inference.fitted import Fitted, curvature, marginal
from mixsift.inference.hypotheses.coding import Coding
from mixsift.inference.hypotheses.small_samples import KenwardRoger, Replacing, Robust
from mixsift.inference.hypotheses.strata import BetweenWithin

RULES = ("auto", "satterthwaite", "kenward-roger", "robust", "corrected", "between-within", "nlmixed", "normal")


class Rule(Protocol):
    @property
    def description(self) -> str: ...

    def each(self, weights: np.ndarray) -> np.ndarray:
        """The df of each row of `weights`, a combination of the coefficients and then the thresholds."""

    def joint(self, weights: np.ndarray) -> float:
        """The denominator df of the F test that every row is zero."""

    def inflation(self, weights: np.ndarray) -> np.ndarray:
        """What the test multiplies the variance of each row by."""


class Constant(NamedTuple):
    """The same df for every test; with none left, there is no test."""

    description: str
    df: float

    def each(self, weights: np.ndarray) -> np.ndarray:
        return np.full(len(weights), self.joint(weights))

    def joint(self, weights: np.ndarray) -> float:
        return float(self.df) if self.df > 0 else np.nan

    def inflation(self, weights: np.ndarray) -> np.ndarray:
        return np.ones(len(weights))


class Satterthwaite:
    """2 v² / Var(v) for a combination with variance v, and Fai and Cornelius's rule for several."""

    description = "t tests with Satterthwaite's degrees of freedom"

    def __init__(self, fit: Fitted) -> None:
        mean, *parts = fit.problem.predictors(fit.model)
        self.vcov, self._coding, self._size = fit.estimate.vcov, Coding(fit, mean), len(mean.columns)
        self.slopes = (marginal(fit).curvature() if parts else curvature(fit)).slopes(lambda each: each.vcov)
        self.slopes = self.slopes.reshape(len(self.slopes), *self.vcov.shape)
        self.slopes[:, self._size :] = 0

    def each(self, weights: np.ndarray) -> np.ndarray:
        variances = ((weights @ self.vcov) * weights).sum(axis=1)
        changes = np.array([((weights @ each) * weights).sum(axis=1) for each in self.slopes] or [0 * variances])
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.asarray(2 / ((changes / variances) ** 2).sum(axis=0))

    def joint(self, weights: np.ndarray) -> float:
        if not len(self.slopes) or not weights[:, : self._size].any():
            return np.inf
        if len(weights) > 1:
            # The pieces are independent under least squares too, which makes them the same for any coding.
            root = self._coding.root
            weights = np.linalg.qr(np.linalg.solve(root.T, weights[:, : self._size].T)).Q.T @ root
            weights = np.pad(weights, ((0, 0), (0, len(self.vcov) - self._size)))
        df = self.each(np.linalg.eigh(weights @ self.vcov @ weights.T).eigenvectors.T @ weights)
        if np.ptp(df) < 1e-6:
            return float(df.mean())
        if (df <= 2).any():
            return 2.0
        expected = (1 / (1 - 2 / df)).sum()
        return float(2 * expected / (expected - len(df)))

    def inflation(self, weights: np.ndarray) -> np.ndarray:
        return np.ones(len(weights))


_FOR_GAUSSIAN: dict[str, Callable[[Fitted], Rule]] = {
    "satterthwaite": Satterthwaite,
    "kenward-roger": KenwardRoger,
    "robust": Robust,
}


def joint_covariance(rule: Rule, weights: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """What an F test that every row of `weights` is zero takes in place of their `covariance` under the model."""
    if isinstance(rule, Replacing):
        return rule.joint_covariance(weights)
    return np.asarray(covariance * rule.inflation(weights).max())


def rule_named(fit: Fitted, name: str) -> Rule:
    if name not in RULES:
        raise unknown("rule for degrees of freedom called", name, RULES)
    formula, is_linear = fit.model.formula, fit.problem.is_linear(fit.model)
    if name in _FOR_GAUSSIAN:
        if not is_linear:
            raise MixsiftError(
                f"df='{name}' is for gaussian models without random terms in a sub-model; for this {fit.family} one, "
                "use df='corrected'."
            )
        if name == "robust" or formula.groups or formula.parts:
            return _FOR_GAUSSIAN[name](fit)
    if name == "normal" or ((fit.likelihood.discrete or formula.known) and not formula.bars):
        return Constant("z tests, by the normal approximation", np.inf)
    if name == "auto" and (fit.problem.is_marginal(fit.model) or (fit.likelihood.normal and formula.bars)):
        return Satterthwaite(fit)
    if not formula.groups:
        return Constant("t tests with the residual degrees of freedom", fit.nobs - len(fit.estimate.vcov))
    if name == "nlmixed":
        description = "t tests with SAS NLMIXED's degrees of freedom (groups less random effects per group)"
        return Constant(description, nlmixed_df(fit))
    return BetweenWithin(fit, corrected=name != "between-within" and not fit.reml)


def nlmixed_df(fit: Fitted) -> int:
    blocks, variables = fit.problem.blocks(fit.model), fit.problem.design.variables
    return min(
        len(variables.group(group).levels) - sum(block.size for block in blocks if block.group == group)
        for group in fit.model.formula.groups
    )
