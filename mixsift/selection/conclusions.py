"""What a ranking says beyond its winner."""

from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from mixsift.arguments import share
from mixsift.backends.problem import Model
from mixsift.errors import MixsiftError, unknown
from mixsift.formulas.terms import term_name
from mixsift.selection.averaging import Average
from mixsift.selection.importance import shares
from mixsift.selection.ranking import Ranking
from mixsift.selection.scoring import Resources
from mixsift.selection.workers import thread_count, threads

if TYPE_CHECKING:
    from mixsift.selection.stability import Stability


class Conclusions(Ranking):
    """Conclusions that draw on every row of `table`. Each says so when that is not every candidate."""

    def importance(self) -> pd.DataFrame:
        """For each fixed term, random effect and family, the summed weight of the models that have it."""
        fitted = self._fitted_rows()
        weights = self.table["weight"].to_numpy()[fitted]
        return self.labelled(shares(self.problem, [self.models[row] for row in fitted], weights, "importance"))

    def confidence_set(self, level: float = 0.95) -> Self:
        """The fewest best models whose weights reach `level`, with any that tie with the last, as a ranking."""
        share("level", level)
        weights = self.table["weight"].to_numpy()
        descending = np.sort(weights)[::-1]
        least = descending[np.searchsorted(np.cumsum(descending), level * weights.sum() - 1e-12)]
        return self.restricted(np.flatnonzero(weights >= least).tolist(), f"the {100 * level:g}% confidence set")

    def significant(
        self, alpha: float = 0.05, *, margins: bool = True, type: int = 3, n_jobs: int | None = None
    ) -> Self:
        """The ranking of the models in which every fixed term has p < `alpha` in `Fit.anova`.

        Args:
            alpha: The significance level.
            margins: False spares a term that is part of one of the model's interactions.
            type: As in `Fit.anova`.
            n_jobs: The number of threads; every model is fitted in full.
        """
        share("alpha", alpha)

        def passes(model: Model) -> bool:
            terms = [term for term in model.formula.fixed if term]
            tested = [term for term in terms if margins or not any(set(term) < set(other) for other in terms)]
            return not tested or bool(
                (self.fit_of(model).anova(type=type)["p"][[*map(term_name, tested)]] < alpha).all()
            )

        fitted = self._fitted_rows()
        with threads(thread_count(n_jobs)) as pool:
            rows = fitted[list(pool.map(passes, [self.models[row] for row in fitted]))]
        if not len(rows):
            raise MixsiftError(f"No model has p < {alpha:g} for all its terms, among {self.scope}.")
        return self.restricted(rows.tolist(), f"the models with p < {alpha:g} for every term")

    def average(self, *, family: str | None = None, level: float = 0.95, n_jobs: int | None = None) -> Average:
        """Coefficients and predictions averaged over the models by their weights.

        Args:
            family: Average the models of this family alone. Coefficients need that when families or links differ.
            level: The coverage of intervals.
            n_jobs: The number of threads.
        """
        if family is None:
            return Average(self, level, n_jobs)
        fitted = self._fitted_rows()
        known = dict.fromkeys(self.models[row].family for row in fitted)
        name = family if family in known else f"{family}(logit)"
        if name not in known:
            raise unknown("family in this ranking called", family, known)
        rows = [row for row in fitted.tolist() if self.models[row].family == name]
        return Average(self.restricted(rows, f"the {name} models"), level, n_jobs)

    def stability(
        self,
        n: int = 200,
        *,
        seed: int | None = 0,
        cluster: str | None = None,
        level: float = 0.95,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> "Stability":
        """Repeat the whole search on `n` cluster-bootstrap samples.

        Args:
            n: The number of samples.
            seed: The same seed gives the same samples, on any number of threads.
            cluster: The group or column of the formula to resample; by default the outermost groups.
            level: The coverage of intervals.
            n_jobs: The number of threads.
            progress: As in `select`.
        """
        from mixsift.selection.stability import repeat_search  # It runs searches, which return this class.

        return repeat_search(self, n, seed, cluster, level, Resources(n_jobs, progress))

    def _fitted_rows(self) -> np.ndarray:
        return np.flatnonzero(self.table["status"] != "failed")
