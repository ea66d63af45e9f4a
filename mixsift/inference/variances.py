"""Standard errors and tests of the variance components."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from mixsift.backends.problem import Model
from mixsift.backends.protocol import Estimate
from mixsift.errors import MixsiftError
from mixsift.formulas.terms import INTERCEPT, Bar, term_name
from mixsift.inference.comparison import LikelihoodRatio, likelihood_ratio
from mixsift.inference.estimates import Estimates
from mixsift.inference.peak import Peak
from mixsift.inference.refitting import engine


class Variances(Estimates):
    """Tests of the random part."""

    def variance_components(self) -> pd.DataFrame:
        """Each variance and covariance with its standard error and Wald z test, which is one-sided for a variance.

        A block of random effects at a boundary has no standard errors. With few groups, prefer `random_tests`.
        """
        from scipy.special import ndtr

        names, kinds, regular = [], [], []
        for covariance, factor in zip(self.random_cov, self.estimate.factors, strict=True):
            lengths = np.linalg.norm(factor, axis=1, keepdims=True)
            full_rank = not self.singular or (lengths.all() and np.linalg.svd(factor / lengths).S[-1] > 1e-6)
            for i, j in _entries(len(covariance)):
                names.append(covariance.index[i] if i == j else pair_name(covariance.index, i, j))
                kinds.append("variance" if i == j else "covariance")
                regular.append(full_rank)
        if self.sigma is not None:
            names, kinds, regular = [*names, "residual"], [*kinds, "variance"], [*regular, True]
        if not names:
            raise MixsiftError(f"{self.formula} has no random terms, so it has no variance components.")
        slopes = [
            (self._components(high) - self._components(low)) / apart for low, high, apart in Peak(self).neighbours()
        ]
        estimate, se = self._components(self.estimate), np.where(regular, np.linalg.norm(slopes, axis=0), np.nan)
        p = np.where(np.array(kinds) == "variance", 1, 2) * ndtr(-np.abs(estimate / se))
        columns = {"kind": kinds, "estimate": estimate, "se": se, "statistic": estimate / se, "p": p}
        return pd.DataFrame(columns, pd.Index(names, name="component"))

    def random_tests(self) -> pd.DataFrame:
        """A likelihood-ratio test, with the boundary mixture, of each random slope and of each random term as a whole.

        The smaller models keep the fit's fixed effects, rows and method, REML included.
        """
        formula, problem = self.model.formula, self.problem
        if not formula.bars:
            raise MixsiftError(f"{self.formula} has no random terms to test.")
        fitter, rows = engine(self), {}
        for index, bar in enumerate(formula.bars):
            for name, rest in _reductions(bar):
                bars = (*formula.bars[:index], *rest, *formula.bars[index + 1 :])
                smaller = Model(formula._replace(bars=bars), self.family)
                lost = problem.n_effects(self.model) - problem.n_effects(smaller)
                loglik, df = fitter.score([smaller])[0].loglik, self.n_params - problem.n_params(smaller)
                rows[name] = (loglik, *likelihood_ratio(loglik, self.loglik, df, lost))
        return pd.DataFrame(
            list(rows.values()), pd.Index(list(rows), name="without"), ["loglik", *LikelihoodRatio._fields]
        )

    def _components(self, estimate: Estimate) -> np.ndarray:
        entries = [factor[i] @ factor[j] for factor in estimate.factors for i, j in _entries(len(factor))]
        return np.array(entries if self.sigma is None else [*entries, estimate.extra[0] ** 2])


def pair_name(effects: pd.Index, i: int, j: int) -> str:
    """Two of a block's effects, each named `group|effect`, as `group|first, second`."""
    return f"{effects[i]}, {effects[j].partition('|')[2]}"


def _entries(size: int) -> list[tuple[int, int]]:
    """A covariance matrix's diagonal, and then its upper triangle by rows."""
    return [(i, i) for i in range(size)] + [(i, j) for i in range(size) for j in range(i + 1, size)]


def _reductions(bar: Bar) -> Iterator[tuple[str, tuple[Bar, ...]]]:
    """What can go from a random term, and what is then left of it."""
    for term in bar.terms:
        if term != INTERCEPT and len(bar.terms) > 1 and not any(set(term) < set(other) for other in bar.terms):
            rest = bar._replace(terms=tuple(other for other in bar.terms if other != term))
            yield f"{term_name(term)} in {bar}", (rest,)
    yield str(bar), ()
