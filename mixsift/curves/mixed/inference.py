"""Tests and intervals for a mixed curve's coefficients, variances and derived quantities."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from mixsift.arguments import one_of
from mixsift.curves import algebra
from mixsift.curves.derived import delta_table, read_quantities
from mixsift.curves.mixed import starts, verdict
from mixsift.curves.mixed.estimates import MixedEstimates
from mixsift.curves.mixed.newton import minimise
from mixsift.curves.mixed.surface import Surface
from mixsift.data.frames import as_frame
from mixsift.distributions import normal_multiplier, t_tests
from mixsift.errors import MixsiftError, listing
from mixsift.formulas.terms import term_name

RULES = ("auto", "corrected", "between-within", "nlmixed", "normal")
_PROFILE_REACH = 200.0
"""In standard errors."""


def freedom(fit: MixedEstimates, rule: str) -> tuple[np.ndarray, np.ndarray]:
    """Each coefficient's degrees of freedom, and the factor that widens its standard error.

    A coefficient is tested on the groups if its parameter varies and its column is constant within groups.
    """
    one_of("df", rule, RULES)
    study, count = fit.study, len(fit.study.names)
    if rule == "normal" or rule == "nlmixed":
        on_groups = max(fit.n_groups - len(study.varying), 1) if fit.n_groups else fit.nobs
        return np.full(count, np.inf if rule == "normal" else on_groups), np.ones(count)
    between = np.isin(study.owners, study.varying) & study.is_between(study.points.x)
    spent = np.where(between, np.bincount(study.owners, between)[study.owners], count - between.sum())
    within = fit.nobs - fit.n_groups * len(study.varying)
    # Where groups have no more rows than effects, all that is known comes from comparing groups.
    units = np.where(between, fit.n_groups, max(within, fit.n_groups))
    df = np.where(units > spent, units - spent, np.nan)
    return df, np.ones(count) if rule == "between-within" else np.sqrt(units / df)


def tidy(fit: MixedEstimates, level: float = 0.95, *, df: str = "auto") -> pd.DataFrame:
    """Each coefficient's estimate, se, df, statistic, p, and lower and upper limits.

    Args:
        level: The confidence level.
        df: `corrected` (which `auto` means), `between-within`, `nlmixed` or `normal`. `corrected` is between-within,
            with standard errors widened as REML would widen them.
    """
    each, widening = freedom(fit, df)
    estimates = fit.params.mask(fit.params.index.isin(fit.undetermined))
    return t_tests(estimates.to_numpy(), fit.se.to_numpy() * widening, each, level).set_axis(estimates.index)


def anova(fit: MixedEstimates, *, df: str = "auto") -> pd.DataFrame:
    """A Wald F test of each covariate term that no other term of its parameter contains."""
    study, (each, widening), rows = fit.study, freedom(fit, df), {}
    if not study.designs:
        raise MixsiftError("anova() tests covariates, and this curve has none.")
    for name, design in study.designs.items():
        terms, places = design.formula.fixed, np.flatnonzero(study.owners == study.parameters.index(name))
        for term in (term for term in terms if term and not any(set(term) < set(other) for other in terms)):
            own = places[[column.term == term for column in design.columns(terms)]]
            root, statistic, below = fit.root[own] * widening[own, None], np.nan, each[own].min(initial=np.inf)
            if len(own) and np.isfinite(root).all():
                lengths = np.linalg.norm(root, axis=1)
                values, root = fit.estimate.theta[own] / lengths, root / lengths[:, None]
                statistic = values @ np.linalg.solve(root @ root.T, values) / len(own)
            p = special.fdtrc(len(own), min(below, 1e9), statistic)
            rows[f"{name}:{term_name(term)}"] = [len(own), below, statistic, p]
    index = pd.Index(list(rows), name="term")
    return pd.DataFrame(list(rows.values()), index, ["num_df", "den_df", "statistic", "p"], float)


def slopes_along(fit: MixedEstimates, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """(..., directions): the change in a function of θ for one standard error along each independent direction."""
    theta, root = fit.estimate.theta, fit.estimate.root
    # An error that is huge, as on a ridge, still takes a small step.
    sizes = 1e-4 / np.maximum((np.abs(root) / (np.abs(theta) + np.abs(root).min(axis=1) + 1e-300)[:, None]).max(0), 1)
    steps = zip(root.T, np.maximum(sizes, 1e-7), strict=True)
    return np.stack([(function(theta + h * by) - function(theta - h * by)) / (2 * h) for by, h in steps], axis=-1)


def variance_components(fit: MixedEstimates, level: float = 0.95) -> pd.DataFrame:
    """Each SD, correlation and error parameter, with its standard error and Wald interval.

    An SD's interval is symmetric in its logarithm, and a correlation's in Fisher's z. One at a boundary has none.
    """
    names, kinds, rests_on = fit.components
    value, z = fit.component_values(fit.estimate.theta), normal_multiplier(level)
    se = np.linalg.norm(slopes_along(fit, fit.component_values), axis=1)
    se[(rests_on & (fit.estimate.zero | fit.estimate.undetermined)).any(axis=1)] = np.nan
    value[(rests_on & fit.estimate.undetermined).any(axis=1)] = np.nan
    table = pd.DataFrame({"kind": kinds, "estimate": value, "se": se}, pd.Index(names, name="component"))
    for end, margin in ("lower", -z * se), ("upper", z * se):
        with np.errstate(all="ignore"):
            fisher = np.tanh(np.arctanh(value) + margin / (1 - value**2))
            choices = [table["kind"] == "correlation", table.index == "power"], [fisher, value + margin]
            table[end] = np.select(*choices, value * np.exp(margin / value))
    return table


def confint(fit: MixedEstimates, level: float = 0.95, *, method: str = "wald", df: str = "auto") -> pd.DataFrame:
    """The coefficients' intervals: `wald`, as in `tidy`, or `profile`, where an end that is never reached is ±inf."""
    one_of("method", method, ("wald", "profile"))
    table = tidy(fit, level, df=df)[["lower", "upper"]].copy()
    if method == "profile":
        with np.errstate(all="ignore"):
            table[:] = _profile_limits(fit, normal_multiplier(level))
    return table


def _profile_limits(fit: MixedEstimates, z: float) -> np.ndarray:
    from scipy.optimize import brentq

    surface, estimate = Surface(fit.study), fit.estimate
    start = surface.at(estimate.theta, estimate.modes if fit.n_groups else surface.origin, estimate.points)
    optimum = minimise(surface, start, starts.units_at(fit.study, estimate.theta), estimate.points)
    limits = np.full((len(fit.study.names), 2), np.nan)
    for at, se in ((at, se) for at, se in enumerate(fit.se) if np.isfinite(se)):
        for side, sign in enumerate((-1, 1)):

            def excess(errors: float, at: int = at, step: float = sign * se) -> float:
                rise = verdict.profile(surface, optimum, estimate.root, at, errors * step, estimate.points)
                return float(np.sqrt(np.clip(rise, 0, 100 * z * z))) - z

            near, far = 0.0, 1.1 * z
            while far < _PROFILE_REACH and excess(far) < 0:
                near, far = far, 1.6 * far
            reach = brentq(excess, near, far, xtol=1e-3) if far < _PROFILE_REACH else np.inf
            limits[at, side] = estimate.theta[at] + sign * se * reach
    return limits


def derived(
    fit: MixedEstimates, quantities: Any, at: Any = None, *, level: float = 0.95, log: bool = False, df: str = "auto"
) -> pd.DataFrame:
    """Functions of a typical group's parameters, with standard errors and intervals by the delta method.

    Args:
        quantities: An expression such as `"log(2)/ke"`, a list of them, or a dict by name. It may use the curve's
            parameters, and coefficients in backticks.
        at: A table with the covariates of the parameters that are used. Each of its rows gets each quantity.
        level: The intervals' coverage.
        log: Whether intervals are symmetric in the logarithm, which keeps them positive.
        df: As in `tidy`. A quantity has the fewest of any coefficient that it uses.
    """
    study, theta = fit.study, fit.estimate.theta
    trees = read_quantities(quantities, list(dict.fromkeys([*fit.specification.parameters, *study.names])))
    trees = {name: algebra.substitute(tree, study.exponentials) for name, tree in trees.items()}
    used = [name for name in study.designs if any(name in algebra.names(tree) for tree in trees.values())]
    if used and at is None:
        raise MixsiftError(f"Covariates change {listing(used)}. Give their values, as in at={{'column': [1, 2]}}.")
    frame = pd.DataFrame(index=[0]) if at is None else as_frame(at)
    x, usable = study.new_matrix(frame, used)
    if not usable.all():
        raise MixsiftError("Every row of at= needs a value for each covariate, in a combination that can be estimated.")
    # How each name follows from the coefficients, as (coefficients, rows).
    weights = {name: np.eye(len(x))[:, [place]] + 0 * x for place, name in enumerate(study.names)}
    weights |= {name: x * (study.owners == place)[:, None] for place, name in enumerate(study.parameters)}
    values = {name: theta[study.coefficients] @ each for name, each in weights.items()}
    (each_df, widening), tables = freedom(fit, df), []
    for name, tree in trees.items():
        names = algebra.names(tree)
        value, *slopes = algebra.Program([tree, *(algebra.derivative(tree, each) for each in names)])(values)
        gradient = sum((slope * weights[each] for each, slope in zip(names, slopes, strict=True)), 0 * x).T
        se = np.linalg.norm(gradient * widening @ fit.estimate.root[study.coefficients], axis=1)
        is_open = np.where((gradient != 0) @ fit.estimate.undetermined[study.coefficients], np.nan, 0)
        below = np.where(gradient != 0, each_df, np.inf).min(axis=1)
        table = delta_table(value + is_open, se + is_open, below, level, log)
        shown = frame.reset_index(drop=True).drop(columns=table.columns, errors="ignore")
        tables.append(shown.join(table).set_axis(pd.Index([name] * len(table), name="quantity")))
    return pd.concat(tables)
