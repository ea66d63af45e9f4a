"""Confidence intervals for every parameter: Wald, profile likelihood and parametric bootstrap."""

import functools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from mixsift.arguments import tail_of, whole_number
from mixsift.distributions import normal_multiplier
from mixsift.errors import MixsiftError, listing, unknown
from mixsift.inference.fitted import Fitted, curvature, engine, ignoring_selection, refit, tested
from mixsift.inference.hypotheses.wald import tidy
from mixsift.inference.intervals.bootstrap import replicates
from mixsift.model.parameters import Parameter

_METHODS = ("wald", "profile", "bootstrap")
_MOST_REPLICATES = 1_000_000
_LOST_SHARE = 0.05


def confint(
    fit: Fitted,
    level: float = 0.95,
    *,
    method: str = "wald",
    terms: str | Sequence[str] | None = None,
    df: str = "auto",
    n: int = 1000,
    seed: Any = 0,
) -> pd.DataFrame:
    """The `lower` and `upper` limits of each coefficient, threshold, sigma or dispersion, SD and correlation.

    Args:
        level: The confidence level.
        method: `wald`; `profile`, which uses the ML likelihood; or `bootstrap`, the percentiles of a
            parametric bootstrap. The last two are the better ones for SDs and correlations.
        terms: The rows wanted, such as `["Days", "sd(Subject|Days)"]`; by default all.
        df: The rule for Wald intervals of coefficients, as in `tidy`.
        n: The number of bootstrap replicates. `attrs["replicates"]` counts those that could be fitted.
        seed: For the bootstrap: a number or a NumPy generator.
    """
    if method not in _METHODS:
        raise unknown("method for intervals called", method, _METHODS)
    tail, wanted, attrs = tail_of(level), parameters_named(fit, terms), {}
    if method == "wald":
        limits = _wald_limits(tested(ignoring_selection(fit)), wanted, level, df)
    elif method == "profile":
        limits = _profile_limits(fit, wanted, tail)
    else:
        limits, attrs["replicates"] = _bootstrap_limits(tested(fit), wanted, tail, n, seed)
    if fit.search:
        limits = limits + _allowance(fit, wanted, level, df)
    table = pd.DataFrame(limits, pd.Index([each.name for each in wanted], name="term"), ["lower", "upper"])
    table.attrs = attrs
    return table


def parameters_named(fit: Fitted, terms: str | Sequence[str] | None) -> list[Parameter]:
    every = fit.parameters
    if terms is None:
        return every
    known, wanted = [each.name for each in every], [terms] if isinstance(terms, str) else list(terms)
    if not wanted:
        raise MixsiftError("terms= must name at least one parameter.")
    for name in wanted:
        if name not in known:
            raise unknown("parameter", name, known)
    return [each for name in wanted for each in every if each.name == name]


def _wald_limits(fit: Fitted, chosen: list[Parameter], level: float, df: str) -> np.ndarray:
    linear = tidy(fit, level, df=df, thresholds=True)[["lower", "upper"]].to_numpy()
    return np.array(
        [linear[each.place[0]] if each.is_linear else _transformed_limits(fit, each, level) for each in chosen]
    )


def _allowance(fit: Fitted, chosen: list[Parameter], level: float, df: str) -> np.ndarray:
    """How far a search moves each of its winner's Wald limits. The limits of any method move as far."""
    wide, plain = (tidy(each, level, df=df, thresholds=True) for each in (fit, ignoring_selection(fit)))
    moves = np.nan_to_num(wide[["lower", "upper"]].to_numpy() - plain[["lower", "upper"]].to_numpy())
    return np.array([moves[each.place[0]] if each.is_linear else (0, 0) for each in chosen])


def _transformed_limits(fit: Fitted, parameter: Parameter, level: float) -> np.ndarray:
    """Normal limits on an unbounded scale: the log, or Fisher's z. A parameter at its boundary has none."""
    unbounded = functools.partial(fit.parameters.unbounded, parameter)
    margin = normal_multiplier(level) * np.linalg.norm(curvature(fit).slopes(unbounded))
    return fit.parameters.bounded(parameter, fit.estimate, unbounded(fit.estimate) + np.array([-margin, margin]))


def _profile_limits(fit: Fitted, chosen: list[Parameter], tail: float) -> np.ndarray:
    fit = refit(fit, reml=False) if fit.reml else fit
    limits = np.array([*map(engine(fit).profile(fit.model, fit.estimate, tail), chosen)])
    lost = [each.name for each, ends in zip(chosen, limits, strict=True) if np.isnan(ends).any()]
    if lost:
        warnings.warn(f"The profile of {listing(lost)} did not converge, so a limit is NaN.", stacklevel=3)
    return limits


def _bootstrap_limits(fit: Fitted, chosen: list[Parameter], tail: float, n: int, seed: Any) -> tuple[np.ndarray, int]:
    n = whole_number("At this level n", n, int(np.ceil(1 / tail - 1e-9)), _MOST_REPLICATES)
    if fit.estimate.separated:
        raise MixsiftError(f"A bootstrap needs finite estimates to draw from ({fit.note}). Use method='profile'.")
    found = replicates(fit, n, np.random.default_rng(seed))
    draws = pd.DataFrame([[each.value(estimate) for each in chosen] for estimate in found])
    if len(draws) < n / 2:
        raise MixsiftError(f"Only {len(draws):,} of {n:,} replicates could be fitted. Use method='profile'.")
    if len(draws) < (1 - _LOST_SHARE) * n:
        warnings.warn(f"Only {len(draws):,} of {n:,} replicates could be fitted.", stacklevel=3)
    limits = [draws.quantile(tail, interpolation="lower"), draws.quantile(1 - tail, interpolation="higher")]
    return np.transpose(limits), len(draws)
