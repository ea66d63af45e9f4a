"""Normal and t tests, which mixed models and curves share."""

import numpy as np
import pandas as pd

from mixsift.arguments import tail_of

_AS_NORMAL = 1e15
"""Degrees of freedom that stand for infinitely many."""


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
