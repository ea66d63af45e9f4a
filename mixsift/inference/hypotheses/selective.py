"""Tests and intervals that allow for the search that chose a model. docs/methods-inference.md derives them.

An estimate x of μ is seen only outside the *gaps*, the stretches on which a rival would have won. The p-value of μ is
P(|X - μ| ≥ |x - μ|, given that X is in no gap), kept between the plain p-value and `ceiling` times that. An interval
runs to the furthest μ that is not rejected, so it holds the plain one and is finite.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

from mixsift.arguments import tail_of
from mixsift.distributions import t_multiplier
from mixsift.inference.fitted import Fitted, Search

_GRID, _REFINEMENTS = np.linspace(0, 1, 17), 5
_AS_NORMAL = 1e12


def after_search(fit: Fitted, weights: np.ndarray, table: pd.DataFrame, level: float | np.ndarray) -> pd.DataFrame:
    """`table` with p, lower and upper that allow for the search, if the fit won one.

    Its rows are plain t tests of the combinations `weights` of the coefficients and thresholds, each at its `level`.
    """
    if not fit.search or table.empty:
        return table
    estimate, se, df = (table[name].to_numpy(float) for name in ("estimate", "se", "df"))
    below, above = margins(fit.search, weights, se, df, level)
    p, (se, df) = table["p"].to_numpy(float, copy=True), fit.search.errors(weights, se, df)
    for row in np.flatnonzero(np.isfinite(p) & (se > 0) & weights.any(axis=1)):
        gaps = (estimate[row] + fit.search.gaps(weights[row], df[row])) / se[row]
        p[row] = _p_value(fit.search, gaps, np.array(estimate[row] / se[row]), 1, df[row])
    return table.assign(p=p, lower=estimate - below, upper=estimate + above)


def family_wise(
    fit: Fitted, weights: np.ndarray, table: pd.DataFrame, adjust: Callable[[pd.DataFrame], pd.DataFrame]
) -> pd.DataFrame:
    """`adjust(table)`, which widens plain t tests for their number, with the allowance for a search that `table` has.

    Each row is adjusted as the plain test with its p-value would be, and its interval is taken at the level which
    that adjustment gives a single test.
    """
    from scipy.special import stdtr, stdtrit

    if not fit.search:
        return adjust(table)
    df = np.minimum(table["df"], _AS_NORMAL)
    plain = adjust(table.assign(statistic=-stdtrit(df, np.maximum(table["p"], 1e-300) / 2)))
    if plain["upper"].equals(table["upper"]):
        return table
    levels = (1 - 2 * stdtr(df, (table["estimate"] - plain["upper"]) / table["se"])).fillna(0.5).to_numpy()
    return after_search(fit, weights, table, levels).assign(p=plain["p"])


def margins(
    search: Search, weights: np.ndarray, se: np.ndarray, df: np.ndarray, level: float | np.ndarray
) -> np.ndarray:
    """(2, combinations): how far each interval reaches below and above its estimate."""
    from scipy.special import stdtrit

    se, df = search.errors(weights, se, df)
    tails = np.broadcast_to(np.vectorize(tail_of)(level), len(se))
    found = np.tile(t_multiplier(df, tails), (2, 1))
    for row in np.flatnonzero(np.isfinite(found[0]) & (se > 0) & weights.any(axis=1)):
        gaps = search.gaps(weights[row], df[row]) / se[row]
        furthest = -float(stdtrit(min(df[row], _AS_NORMAL), tails[row] / search.ceiling(1)))
        for side, sign in enumerate((1, -1)):
            found[side, row] = _limit(search, gaps, sign, df[row], 2 * tails[row], found[side, row], furthest)
    return np.asarray(found * se)


def joint_p(fit: Fitted, weights: np.ndarray, values: np.ndarray, covariance: np.ndarray, f: float, df: float) -> float:
    """The p-value of an F test of `weights`, whose estimates are `values`, given the line that they lie on."""
    size, root = len(weights), np.sqrt(f * len(weights))
    if not fit.search or not root > 0 or np.isnan(df):
        return float(_tail(size, df)(root))
    scale = np.sqrt(np.diag(covariance))
    direction = np.linalg.solve(covariance / scale / scale[:, None], values / scale) / scale
    line, value = direction @ weights, direction @ values
    (se,), (df,) = fit.search.errors(line[None], np.array([value / root]), np.array([df]))
    return float(_p_value(fit.search, (value + fit.search.gaps(line, df)) / se, np.array(value / se), size, df))


def _tail(size: int, df: float) -> Callable[[np.ndarray], np.ndarray]:
    """P(|X| ≥ |x|), where X² / `size` has the F distribution."""
    from scipy.special import chdtrc, fdtrc

    if df > _AS_NORMAL:
        return lambda x: chdtrc(size, x**2)
    return lambda x: fdtrc(size, df, x**2 / size)


def _p_value(search: Search, gaps: np.ndarray, x: np.ndarray, size: int, df: float) -> np.ndarray:
    """For statistics `x` (...) whose sorted, disjoint `gaps` (..., gaps, 2) are measured from the null value too."""
    tail = _tail(size, df)
    plain = tail(x)
    most = np.minimum(search.ceiling(size) * plain, 1)
    if not search.knows_gaps:
        return np.asarray(most)
    ends = np.full((*x.shape, 1), np.inf)
    starts, stops = np.concatenate([-ends, gaps[..., 1]], -1), np.concatenate([gaps[..., 0], ends], -1)

    def beyond(least: np.ndarray) -> np.ndarray:
        right = tail(np.maximum(starts, least)) - tail(np.maximum(stops, least))
        left = tail(np.minimum(stops, -least)) - tail(np.minimum(starts, -least))
        return np.asarray((left + right).sum(axis=-1))

    with np.errstate(invalid="ignore", divide="ignore"):
        conditional = beyond(np.abs(x)[..., None]) / beyond(np.zeros(1))
    return np.asarray(np.maximum(np.fmin(conditional, most), plain))


def _limit(search: Search, gaps: np.ndarray, sign: int, df: float, alpha: float, near: float, far: float) -> float:
    """The largest distance from the estimate, between `near` and `far`, at which μ is not rejected."""
    if search.knows_gaps and not len(gaps):
        return near
    for _ in range(_REFINEMENTS):
        distances = near + (far - near) * _GRID
        accepted = _p_value(search, gaps + sign * distances[:, None, None], distances, 1, df) > alpha
        last = int(np.flatnonzero(accepted).max(initial=0))
        near, far = distances[last], distances[min(last + 1, len(distances) - 1)]
    return float(near)


def search_notes(fit: Fitted) -> list[str]:
    """The sentence that goes under a winner's tests."""
    return [fit.search.description] if fit.search else []
