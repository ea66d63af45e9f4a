"""Wald tests and intervals for the fixed effects."""

from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from mixsift.arguments import tail_of
from mixsift.errors import MixsiftError
from mixsift.formulas.terms import term_name
from mixsift.inference.freedom import Rule, rule_named
from mixsift.inference.hypotheses import Coding
from mixsift.inference.refitting import Refitting

_AS_NORMAL = 1e15
"""Degrees of freedom that stand for infinitely many."""


class Wald(Refitting):
    """Tests of linear combinations of the coefficients and thresholds."""

    def tidy(self, level: float = 0.95, *, df: str = "auto", thresholds: bool = False) -> pd.DataFrame:
        """Each coefficient's estimate, se, df, statistic, p, and lower and upper limits.

        A gaussian row of a ranking is tested on its REML refit. A coefficient with no finite estimate has no test.

        Args:
            level: The confidence level.
            df: `auto`, `satterthwaite`, `corrected`, `between-within`, `nlmixed` or `normal`. `auto` is Satterthwaite
                for gaussian models, `corrected` for other mixed models, and otherwise normal. `corrected` is
                between-within, with the standard errors of terms that are tested on the groups widened as REML would.
            thresholds: Whether an ordinal model's thresholds follow the coefficients.
        """
        names = self._linear_names if thresholds else self._names
        return self._wald(np.eye(len(self._linear_names))[: len(names)], level, df).set_axis(names)

    def anova(self, *, type: int = 3, df: str = "auto") -> pd.DataFrame:
        """A joint Wald F test of each fixed term, over all its columns and logits.

        Args:
            type: 3 averages a term over the factors it interacts with and holds covariates at zero, as SAS and
                lmerTest do. 2 tests it after all terms that do not contain it.
            df: The rule for the denominator, as in `tidy`.
        """
        from scipy.special import chdtrc, fdtrc

        if type not in (2, 3):
            raise MixsiftError(f"type must be 2 or 3, not {type!r}.")
        coding, rule, rows = Coding(self._tested), self._rule(df), {}
        for term in filter(None, coding.terms):
            weights = coding.type_three(term) if type == 3 else coding.type_two(term)
            values, covariance = self._combined(weights)
            size, scale = len(weights), np.sqrt(np.diag(covariance))
            if not size or np.isnan(scale).any():
                rows[term_name(term)] = [np.nan] * 4
                continue
            chi_square = values / scale @ np.linalg.solve(covariance / scale / scale[:, None], values / scale)
            chi_square, below = chi_square / rule.inflation(weights).max(), rule.joint(weights)
            p = chdtrc(size, chi_square) if np.isinf(below) else fdtrc(size, below, chi_square / size)
            rows[term_name(term)] = [size, below, chi_square / size, p]
        return pd.DataFrame(
            list(rows.values()), pd.Index(list(rows), name="term"), ["num_df", "den_df", "statistic", "p"], float
        )

    @property
    def _tests_are_refitted(self) -> bool:
        """Whether tests come from REML although the fit is ML: in a ranking, and where that makes them exact."""
        return self.family == "gaussian" and not self.reml and (self.problem.search or not self.model.formula.bars)

    @cached_property
    def _by_reml(self) -> Self:
        return self.refit(reml=True)

    @property
    def _tested(self) -> Self:
        return self._by_reml if self._tests_are_refitted else self

    @cached_property
    def _rules(self) -> dict[str, Rule]:
        return {}

    def _rule(self, name: str) -> Rule:
        if str(name) not in self._rules:
            self._rules[name] = rule_named(name, self._tested)
        return self._rules[name]

    @property
    def _linear_names(self) -> pd.Index:
        """The coefficients, then the thresholds."""
        return pd.Index([*self._names, *(() if self.thresholds is None else self.thresholds.index)], name="term")

    def _combined(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The combinations' estimates, and their covariance, which is NaN where they involve a separated parameter."""
        estimate = self._tested.estimate
        covariance = weights @ np.nan_to_num(estimate.vcov) @ weights.T
        unbounded = weights[:, np.isnan(np.diag(estimate.vcov))].any(axis=1)
        covariance[unbounded] = covariance[:, unbounded] = np.nan
        return weights @ estimate.linear, covariance

    def _wald(self, weights: np.ndarray, level: float, df: str, shift: np.ndarray | float = 0.0) -> pd.DataFrame:
        (values, covariance), rule = self._combined(weights), self._rule(df)
        se = np.sqrt(np.diag(covariance) * rule.inflation(weights))
        return t_tests(values + shift, se, rule.each(weights), level)


def normal_multiplier(level: float) -> float:
    from scipy.special import ndtri

    return float(ndtri(1 - tail_of(level)))


def t_multiplier(df: np.ndarray, tail: np.ndarray | float) -> np.ndarray:
    """The number of standard errors that leaves `tail` beyond it."""
    from scipy.special import stdtrit

    return np.asarray(stdtrit(np.minimum(df, _AS_NORMAL), 1 - tail))


def t_tests(estimate: np.ndarray, se: np.ndarray, df: np.ndarray, level: float) -> pd.DataFrame:
    """Two-sided tests and intervals. Infinite df give the normal ones."""
    from scipy.special import stdtr

    df = np.where(np.isnan(se), np.nan, df)
    with np.errstate(divide="ignore", invalid="ignore"):
        statistic = estimate / se
    margin = se * t_multiplier(df, tail_of(level))
    return pd.DataFrame(
        {
            "estimate": estimate,
            "se": se,
            "df": df,
            "statistic": statistic,
            "p": 2 * stdtr(np.minimum(df, _AS_NORMAL), -np.abs(statistic)),
            "lower": estimate - margin,
            "upper": estimate + margin,
        }
    )
