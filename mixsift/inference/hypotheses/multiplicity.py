"""p-values and intervals that hold for several comparisons at once."""

import functools
from collections.abc import Callable

import numpy as np
import pandas as pd

from mixsift.arguments import tail_of
from mixsift.distributions import t_multiplier
from mixsift.errors import MixsiftError

ADJUSTMENTS = {
    "none": "",
    "bonferroni": "p-values and intervals have Bonferroni's adjustment.",
    "holm": "p-values have Holm's adjustment, and intervals Bonferroni's.",
    "tukey": "p-values and intervals have Tukey's adjustment.",
    "dunnett": "p-values and intervals have Dunnett's adjustment, from the multivariate t distribution.",
}
_MOST_DUNNETT = 50
_DIRECTIONS, _BINS = 2**16, 2**9


def adjusted(
    table: pd.DataFrame, adjust: str, level: float, families: np.ndarray, covariance: Callable[[np.ndarray], np.ndarray]
) -> pd.DataFrame:
    """Adjusts the testable rows within each of the `families`. `covariance` gives that of the rows at some places."""
    is_tested = table.p.notna().to_numpy()
    count = np.bincount(families, is_tested)[families].clip(1)
    if adjust == "none" or count.max() == 1:
        return table
    plain, df = table.p.to_numpy(), table.df.to_numpy()
    p, multiplier = np.minimum(count * plain, 1), t_multiplier(df, tail_of(level) / count)
    sets = (np.flatnonzero((families == each) & is_tested) for each in np.unique(families[count > 1]))
    if adjust == "tukey":
        from scipy.stats import studentized_range

        means = (1 + np.sqrt(1 + 8 * count)) / 2
        quantile = np.vectorize(functools.cache(functools.partial(studentized_range.ppf, level)))
        multiplier = quantile(means, table.df.round(4).fillna(0)) / np.sqrt(2)
        p = studentized_range.sf(np.sqrt(2) * table.statistic.abs(), means, df)
    elif adjust == "holm":
        for rows in sets:
            rows = rows[np.argsort(plain[rows])]
            p[rows] = np.maximum.accumulate(np.arange(len(rows), 0, -1) * plain[rows]).clip(max=1)
    elif adjust == "dunnett":
        if count.max() > _MOST_DUNNETT:
            raise MixsiftError(f"Dunnett's adjustment is for up to {_MOST_DUNNETT} comparisons. Use adjust='holm'.")
        for rows in sets:
            # In this order, the result does not depend on the order of the levels.
            rows = rows[np.argsort(table.se.to_numpy()[rows].astype(np.float32), kind="stable")]
            largest = _Largest(covariance(rows))
            for row in rows:
                p[row] = np.clip(largest.beyond(abs(table.statistic.iloc[row]), df[row]), plain[row], p[row])
                multiplier[row] = largest.quantile(level, df[row], multiplier[row])
    margin = table.se * multiplier
    return table.assign(p=p, lower=table.estimate - margin, upper=table.estimate + margin)


class _Largest:
    """The largest |t| of k correlated statistics.

    They are R u for a direction u and a radius R with R² / k ~ F(k, df). The radius is integrated exactly, and the
    directions over fixed Sobol points.
    """

    def __init__(self, covariance: np.ndarray) -> None:
        from scipy.stats import qmc

        self.size, scale = len(covariance), np.sqrt(np.diag(covariance))
        values, axes = np.linalg.eigh(covariance / scale / scale[:, None])
        root = axes * np.sqrt(values.clip(0)) @ axes.T
        points = qmc.MultivariateNormalQMC(np.zeros(self.size), seed=0).random(_DIRECTIONS)
        reaches = np.abs(points @ root).max(axis=1) / np.linalg.norm(points, axis=1)
        self.reaches = np.sort(reaches).reshape(_BINS, -1).mean(axis=1)

    def beyond(self, t: float, df: float) -> float:
        from scipy.special import chdtrc, fdtrc

        squares = (t / self.reaches) ** 2
        return float(np.mean(chdtrc(self.size, squares) if df > 1e9 else fdtrc(self.size, df, squares / self.size)))

    def quantile(self, level: float, df: float, most: float) -> float:
        from scipy.optimize import brentq

        return float(brentq(lambda t: self.beyond(t, df) - (1 - level), 0, 2 * most, xtol=1e-8))
