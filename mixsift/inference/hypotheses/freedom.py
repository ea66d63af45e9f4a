"""The rules that give a test its denominator degrees of freedom. docs/methods-inference.md defines each."""

from typing import NamedTuple, Protocol

import numpy as np

from mixsift.errors import MixsiftError, unknown
from mixsift.inference.fitted import Fitted, curvature
from mixsift.inference.hypotheses.coding import Coding
from mixsift.inference.hypotheses.strata import BetweenWithin

RULES = ("auto", "satterthwaite", "corrected", "between-within", "nlmixed", "normal")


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
        self.vcov, self._coding = fit.estimate.vcov, Coding(fit, fit.problem.predictors(fit.model)[0])
        self.slopes = curvature(fit).slopes(lambda each: each.vcov)

    def each(self, weights: np.ndarray) -> np.ndarray:
        variances = ((weights @ self.vcov) * weights).sum(axis=1)
        changes = np.array([((weights @ each) * weights).sum(axis=1) for each in self.slopes])
        with np.errstate(invalid="ignore"):
            return np.asarray(2 / ((changes / variances) ** 2).sum(axis=0))

    def joint(self, weights: np.ndarray) -> float:
        if len(weights) > 1:
            # The pieces are independent under least squares too, which makes them the same for any coding.
            root = self._coding.root
            weights = np.linalg.qr(np.linalg.solve(root.T, weights.T)).Q.T @ root
        df = self.each(np.linalg.eigh(weights @ self.vcov @ weights.T).eigenvectors.T @ weights)
        if np.ptp(df) < 1e-6:
            return float(df.mean())
        if (df <= 2).any():
            return 2.0
        expected = (df / (df - 2)).sum()
        return float(2 * expected / (expected - len(df)))

    def inflation(self, weights: np.ndarray) -> np.ndarray:
        return np.ones(len(weights))


def rule_named(fit: Fitted, name: str) -> Rule:
    if name not in RULES:
        raise unknown("rule for degrees of freedom called", name, RULES)
    gaussian, size = bool(fit.likelihood.normal), len(fit.estimate.vcov)
    if name == "satterthwaite" and not gaussian:
        raise MixsiftError(
            f"Satterthwaite's rule is for gaussian models without sub-models; for this {fit.family} one, "
            "use df='corrected'."
        )
    if name == "normal" or (fit.likelihood.discrete and not fit.model.formula.bars):
        return Constant("z tests, by the normal approximation", np.inf)
    if not fit.model.formula.bars:
        return Constant("t tests with the residual degrees of freedom", fit.nobs - size)
    if name == "nlmixed":
        description = "t tests with SAS NLMIXED's degrees of freedom (groups less random effects per group)"
        return Constant(description, _nlmixed(fit))
    if gaussian and name in ("auto", "satterthwaite"):
        return Satterthwaite(fit)
    return BetweenWithin(fit, corrected=name != "between-within" and not fit.reml)


def _nlmixed(fit: Fitted) -> int:
    blocks, variables = fit.problem.blocks(fit.model), fit.problem.design.variables
    return min(
        len(variables.group(group).levels) - sum(block.size for block in blocks if block.group == group)
        for group in fit.model.formula.groups
    )
