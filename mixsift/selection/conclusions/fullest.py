"""The fullest model's intervals, which those that pool over models must hold.

A pooled estimate is drawn towards zero, and is zero with no error where a search drops its term, so limits about it
miss an effect of one to three standard errors far too often. The fullest model's interval is not chosen by the data.
"""

import numpy as np
import pandas as pd

from mixsift.errors import MixsiftError
from mixsift.selection.ranking import Ranking


def fullest_limits(ranking: Ranking, family: str, level: float) -> pd.DataFrame:
    """Its `lower` and `upper` limits for coefficients and thresholds; none if it cannot be fitted by likelihood."""
    problem = ranking.problem
    models = problem.models_of(family, [problem.design.formula])
    try:
        if not ranking.best.posterior:
            return ranking.fit_of(models[0]).tidy(level, thresholds=True)[["lower", "upper"]]
    except MixsiftError:
        pass
    return pd.DataFrame(columns=["lower", "upper"], dtype=float)


def holding(table: pd.DataFrame, limits: pd.DataFrame) -> pd.DataFrame:
    """`table`, with each interval that it has widened to hold the one of the same name in `limits`."""
    other = limits[~limits.index.duplicated()].reindex(table.index)
    lower, upper = np.fmin(table["lower"], other["lower"]), np.fmax(table["upper"], other["upper"])
    known = table["lower"].notna()
    return table.assign(lower=lower.where(known), upper=upper.where(known))
