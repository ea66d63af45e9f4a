"""A mixed curve's group effects, predictions and simulations."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mixsift import limits
from mixsift.arguments import one_of, tail_of, whole_number
from mixsift.backends.gauss_hermite import product_rule
from mixsift.curves.estimates import INTERVALS
from mixsift.curves.mixed.estimates import MixedEstimates
from mixsift.curves.mixed.inference import freedom, slopes_along
from mixsift.curves.mixed.study import Points
from mixsift.data.frames import as_frame
from mixsift.distributions import t_multiplier
from mixsift.errors import MixsiftError
from mixsift.model.matrix import GROUPS

_DRAWS = 4096
_CELLS = 500_000
"""The most draws times rows that are held at once."""
_LOST = 1e-3
"""The share of groups whose curve may be undefined before a summary of the population is withheld."""


class Conditional(NamedTuple):
    """The groups' effects, given the data. The last entry of each is for a group with no rows."""

    covariance: np.ndarray
    """(groups + 1, q, q)"""
    slopes: np.ndarray
    """(groups + 1, q, coefficients): how the effects follow β."""


def conditional(fit: MixedEstimates) -> Conditional:
    """From the curve's linear approximation at each group's mode."""
    study, theta, mean = fit.study, fit.estimate.theta, fit.fitted.to_numpy()
    factor, sd = study.factor(theta), fit.error_sd(mean)
    # A variance that follows the mean says something about the mean too.
    step = 1e-6 * np.abs(mean) + 1e-300
    growth = (fit.error_sd(mean + step) - fit.error_sd(mean - step)) / (2 * step * sd)
    slopes = study.slopes(theta, study.points, fit.effects) * np.sqrt((study.rows.scale / sd) ** 2 + 2 * growth**2)
    along, q = slopes[study.varying].T @ factor, len(factor)
    both = np.hstack([along, (slopes[study.owners] * study.points.x).T])
    sums = np.zeros((fit.n_groups + 1, q, both.shape[1]))
    np.add.at(sums, study.groups.codes, along[:, :, None] * both[:, None])
    spread = factor @ np.linalg.inv(np.eye(q) + sums[..., :q])
    return Conditional(spread @ factor.T, -spread @ sums[..., q:])


def _require_groups(fit: MixedEstimates, what: str) -> None:
    if not fit.n_groups:
        raise MixsiftError(f"{what} needs a parameter that varies by group. Fit the curve with random=.")


def ranef(fit: MixedEstimates) -> pd.DataFrame:
    """A row for each group and varying parameter: the conditional mode, its SD, and its reliability."""
    _require_groups(fit, "ranef()")
    factor, levels = fit.study.factor(fit.estimate.theta), fit.study.groups.levels
    within, among = np.einsum("gee->ge", conditional(fit).covariance[:-1]).clip(0), (factor**2).sum(axis=1)
    remaining = np.divide(within, among, out=np.ones_like(within), where=among > 0)
    columns = {
        "group": fit.structure.group_name,
        "level": levels * len(factor),
        "term": np.repeat(fit.structure.varying, len(levels)),
        "estimate": (factor @ fit.estimate.modes.T).ravel(),
        "sd": np.sqrt(within).T.ravel(),
        "reliability": (1 - remaining).clip(0).T.ravel(),
    }
    return pd.DataFrame(columns)


def group_params(fit: MixedEstimates) -> pd.DataFrame:
    """Groups by the curve's parameters, in the equation's own units. One that changes within a group is NaN there."""
    _require_groups(fit, "group_params()")
    study, names = fit.study, fit.specification.parameters
    values = study.bind(fit.estimate.theta, study.points, fit.effects)
    rows = pd.DataFrame({name: values[modelled] for name, modelled in zip(names, study.parameters, strict=True)})
    rows[list(fit.structure.logs)] = np.exp(rows[list(fit.structure.logs)])
    grouped = rows.groupby(study.groups.codes)
    table = grouped.first().where(np.isclose(grouped.min(), grouped.max(), rtol=1e-12, atol=0))
    return table.set_axis(pd.Index(study.groups.levels, name=fit.structure.group_name))


def predict(
    fit: MixedEstimates,
    data: Any = None,
    *,
    groups: str = "conditional",
    interval: str | None = None,
    level: float = 0.95,
    weights: Any = None,
) -> pd.Series | pd.DataFrame:
    """The curve on the rows of `data`, or on the fitted rows. An incomplete row gives NaN.

    Args:
        data: A frame with the predictors, the covariates and, for conditional predictions, the group.
        groups: `conditional` uses each row's own group, and treats a new group as typical;
            `typical` sets the random effects to zero; `population` averages the curve over them.
        interval: `confidence` for the curve or `prediction` for a new observation, which for `population` or a new
            group is one from a new group. The result is then a frame of `fit`, `se`, `lower` and `upper`.
        level: The interval's coverage.
        weights: The new rows' weights, for the prediction band of a weighted fit.
    """
    one_of("groups", groups, GROUPS)
    if interval is not None:
        one_of("interval", interval, INTERVALS)
    frame = fit.sample.frame if data is None else as_frame(data)
    points, usable = fit.study.new_points(frame, groups == "conditional")
    own = fit.sample.new_weights(frame, weights, data is None) if interval == "prediction" else 1.0
    found = np.full((len(frame), 4), np.nan)
    found[usable] = bands_at(fit, points, groups, interval, level, np.broadcast_to(own, len(frame))[usable])
    table = pd.DataFrame(found, frame.index, ["fit", "se", "lower", "upper"])
    return table if interval else table["fit"]


def bands_at(
    fit: MixedEstimates, points: Points, groups: str, interval: str | None, level: float = 0.95, weights: Any = 1.0
) -> np.ndarray:
    """(n, 4): the prediction, its standard error and its limits."""
    study, theta, n = fit.study, fit.estimate.theta, len(points.codes)
    averaged, found = groups == "population" and fit.n_groups > 0, np.full((n, 4), np.nan)
    codes = points.codes if groups == "conditional" else np.full(n, -1)
    effects = study.effects(theta, fit.estimate.modes, codes)
    with np.errstate(all="ignore"):
        found[:, 0] = _population_mean(fit, theta, points) if averaged else study.curve(theta, points, effects)
        if averaged and np.isnan(found[:, 0]).any():
            warnings.warn(
                "The curve is undefined for some of the groups that the model allows, so some rows have no population "
                "mean. Let a parameter that must be positive vary as log(name).",
                stacklevel=3,
            )
        if interval is None or not n:
            return found
        df, widening = freedom(fit, "auto")
        slopes, own = study.slopes(theta, points, effects), np.zeros(n)
        jacobian = (slopes[study.owners] * points.x).T
        if groups == "conditional" and fit.n_groups:
            given, varying = conditional(fit), slopes[study.varying].T
            jacobian = jacobian + np.einsum("nq,nqc->nc", varying, given.slopes[codes])
            own = np.einsum("nq,nqr,nr->n", varying, given.covariance[codes], varying)
        shared = jacobian * widening @ fit.estimate.root[study.coefficients]
        if averaged:
            shared = slopes_along(fit, lambda each: _population_mean(fit, each, points)) * widening.max()
        found[:, 1] = np.sqrt((shared**2).sum(axis=1) + own)
        noise = fit.error_sd(found[:, 0]) ** 2 / weights if interval == "prediction" else 0.0
        multiplier = t_multiplier(df.min(), tail_of(level))
        found[:, 2:] = found[:, :1] + np.outer(multiplier * np.sqrt(found[:, 1] ** 2 + noise), [-1, 1])
        new = (codes < 0) & ((averaged and interval == "prediction") or (groups == "conditional" and fit.n_groups > 0))
        if new.any():
            precision = np.broadcast_to(weights, n)[new] if interval == "prediction" else np.full(new.sum(), np.inf)
            errors = np.linalg.norm(shared[new], axis=1)
            found[new, 2:] = _new_group_limits(fit, points.take(new), errors, precision, level)
    return found


def _normal_points(size: int) -> np.ndarray:
    """Fixed quasi-random draws from N(0, I)."""
    from scipy.special import ndtri
    from scipy.stats import qmc

    return np.asarray(ndtri(qmc.Sobol(size, scramble=False).random(_DRAWS) + 0.5 / _DRAWS))


def _pieces(n: int, draws: int) -> list[slice]:
    size = max(_CELLS // draws, 1)
    return [slice(first, first + size) for first in range(0, n, size)]


def _population_mean(fit: MixedEstimates, theta: np.ndarray, points: Points) -> np.ndarray:
    factor, mean = fit.study.factor(theta), np.empty(len(points.codes))
    if len(factor) <= 5:
        nodes, logs = product_rule((31, 15, 9, 7, 5)[len(factor) - 1], len(factor))
        weights = np.exp(logs - 0.5 * (nodes**2).sum(axis=1))
    else:
        nodes, weights = _normal_points(len(factor)), np.full(_DRAWS, 1 / _DRAWS)
    for rows in _pieces(len(mean), len(nodes)):
        curves = fit.study.curve(theta, points.take(rows), (nodes @ factor.T)[:, None])
        covered = weights @ np.isfinite(curves)
        mean[rows] = np.where(covered > 1 - _LOST, weights @ np.where(np.isfinite(curves), curves, 0) / covered, np.nan)
    return mean


def _new_group_limits(
    fit: MixedEstimates, points: Points, se: np.ndarray, precision: np.ndarray, level: float
) -> np.ndarray:
    """Quantiles over new groups, residuals and the curve's own error, widened from the normal's to t's."""
    theta, tail = fit.estimate.theta, tail_of(level)
    factor, found = fit.study.factor(theta), np.empty((len(se), 2))
    draws = _normal_points(len(factor) + 1)
    draws = draws * t_multiplier(freedom(fit, "auto")[0].min(), tail) / t_multiplier(np.array(np.inf), tail)
    for rows in _pieces(len(se), _DRAWS):
        curves = fit.study.curve(theta, points.take(rows), (draws[:, 1:] @ factor.T)[:, None])
        values = curves + draws[:, :1] * np.sqrt(se[rows] ** 2 + fit.error_sd(curves) ** 2 / precision[rows])
        # A draw where the curve is undefined counts against both ends.
        for end, (share, worst) in enumerate([(tail, -np.inf), (1 - tail, np.inf)]):
            found[rows, end] = np.quantile(np.where(np.isnan(values), worst, values), share, axis=0)
    return found


def simulate(fit: MixedEstimates, n: int = 1, *, groups: str = "population", seed: Any = None) -> pd.DataFrame:
    """`n` new responses for the fitted rows, as the columns `sim_1`, `sim_2` and so on.

    Args:
        n: How many.
        groups: `population` draws new effects for every group; `conditional` keeps the
            estimated ones; `typical` sets them to zero.
        seed: A number or a NumPy generator.
    """
    one_of("groups", groups, GROUPS)
    n, study, theta = whole_number("n", n, 1), fit.study, fit.estimate.theta
    limits.require_memory(8 * fit.nobs * (2 * n + 24) + 1000 * n, f"Simulating {n:,} × {fit.nobs:,} responses")
    rng, columns = np.random.default_rng(seed), {}
    for draw in range(n):
        modes = fit.estimate.modes * (groups == "conditional")
        modes = rng.standard_normal(modes.shape) if groups == "population" else modes
        mean = study.curve(theta, study.points, study.effects(theta, modes, study.groups.codes))
        columns[f"sim_{draw + 1}"] = mean + fit.error_sd(mean) / study.rows.scale * rng.standard_normal(fit.nobs)
    return pd.DataFrame(columns, fit.sample.frame.index)
