"""What a ranking says beyond its winner."""

import numpy as np
import pandas as pd

from mixsift.arguments import share
from mixsift.errors import MixsiftError, unknown
from mixsift.formulas.terms import prefixed, term_name
from mixsift.model.predictor import Model
from mixsift.selection.conclusions.averaging import Average
from mixsift.selection.conclusions.importance import shares
from mixsift.selection.conclusions.stability import Stability, repeat_search
from mixsift.selection.execution.scoring import Resources
from mixsift.selection.execution.workers import thread_count, threads
from mixsift.selection.ranking import AnyRanking


def importance(ranking: AnyRanking) -> pd.DataFrame:
    """For each fixed term, random effect and family, the summed weight of the models that have it."""
    fitted = _fitted_rows(ranking)
    weights = ranking.table["weight"].to_numpy()[fitted]
    return ranking.labelled(shares(ranking.problem, [ranking.models[row] for row in fitted], weights, "importance"))


def confidence_set(ranking: AnyRanking, level: float = 0.95) -> AnyRanking:
    """The fewest best models whose weights reach `level`, with any that tie with the last, as a ranking."""
    share("level", level)
    weights = ranking.table["weight"].to_numpy()
    descending = np.sort(weights)[::-1]
    least = descending[np.searchsorted(np.cumsum(descending), level * weights.sum() - 1e-12)]
    return ranking.restricted(np.flatnonzero(weights >= least).tolist(), f"the {100 * level:g}% confidence set")


def significant(
    ranking: AnyRanking, alpha: float = 0.05, *, margins: bool = True, type: int = 3, n_jobs: int | None = None
) -> AnyRanking:
    """The ranking of the models in which every fixed term has p < `alpha` in `Fit.anova`.

    Those tests ignore the search, and so do the tests of this ranking's first row.

    Args:
        alpha: The significance level.
        margins: False spares a term that is part of one of the model's interactions.
        type: As in `Fit.anova`.
        n_jobs: The number of threads; every model is fitted in full.
    """
    share("alpha", alpha)

    def passes(model: Model) -> bool:
        tested = [
            prefixed(part, term_name(term))
            for part, terms, _ in model.formula.mean_and_parts
            for term in filter(None, terms)
            if margins or not any(set(term) < set(other) for other in terms)
        ]
        return not tested or bool((ranking.fit_of(model).anova(type=type)["p"][tested] < alpha).all())

    fitted = _fitted_rows(ranking)
    with threads(thread_count(n_jobs)) as pool:
        rows = fitted[list(pool.map(passes, [ranking.models[row] for row in fitted]))]
    if not len(rows):
        raise MixsiftError(f"No model has p < {alpha:g} for all its terms, among {ranking.scope}.")
    found = ranking.restricted(rows.tolist(), f"the models with p < {alpha:g} for every term")
    found.contest = None
    return found


def average(
    ranking: AnyRanking, *, family: str | None = None, level: float = 0.95, n_jobs: int | None = None
) -> Average:
    """Coefficients and predictions averaged over the models by their weights.

    Args:
        family: Average the models of this family alone. Coefficients need that when families or links differ.
        level: The coverage of intervals.
        n_jobs: The number of threads.
    """
    if family is None:
        return Average(ranking, level, n_jobs)
    fitted = _fitted_rows(ranking)
    known = dict.fromkeys(ranking.models[row].family for row in fitted)
    name = family if family in known else f"{family}(logit)"
    if name not in known:
        raise unknown("family in this ranking called", family, known)
    rows = [row for row in fitted.tolist() if ranking.models[row].family == name]
    return Average(ranking.restricted(rows, f"the {name} models"), level, n_jobs)


def stability(
    ranking: AnyRanking,
    n: int = 200,
    *,
    seed: int | None = 0,
    cluster: str | None = None,
    level: float = 0.95,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Stability:
    """Repeat the whole search on `n` cluster-bootstrap samples.

    Args:
        n: The number of samples.
        seed: The same seed gives the same samples, on any number of threads.
        cluster: The group or column of the formula to resample; by default the outermost groups.
        level: The coverage of intervals.
        n_jobs: The number of threads.
        progress: As in `select`.
    """
    return repeat_search(ranking, n, seed, cluster, level, Resources(n_jobs, progress))


def _fitted_rows(ranking: AnyRanking) -> np.ndarray:
    return np.flatnonzero(ranking.table["status"] != "failed")
