"""Whether residuals that are neighbours in time, within a group, are alike.

Removing the groups' effects makes residuals correlate by itself, so the observed correlation is set beside that of
replicates from the fit's linear approximation, from which the fixed and random effects are removed in the same way.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mixsift.data.frames import Labels, column, is_dates, labels, values
from mixsift.errors import MixsiftError
from mixsift.formulas.terms import Term
from mixsift.inference.diagnostics.findings import Finding
from mixsift.inference.fitted import Fitted
from mixsift.inference.prediction.correlated import normal_of
from mixsift.inference.prediction.means import linear_predictor
from mixsift.model.carry import residual_sds
from mixsift.model.matrix import ModelMatrix, fitted_matrix

_REPLICATES, _WEIGHT_DRAWS, _MOST_LAGS = 200, 20, 8


class Series(NamedTuple):
    """The fitted rows as series in time."""

    time: str
    group: str
    codes: np.ndarray
    order: np.ndarray
    """The rows by group, and then by time."""


class Correlogram(NamedTuple):
    observed: np.ndarray
    """(lags,)"""
    simulated: np.ndarray
    """(replicates, lags)"""


def series_of(fit: Fitted, time: str | pd.Series, group: str | pd.Series | None) -> Series:
    """By default, the series are the groups of the coarsest factor within which no time repeats."""
    name, given = _column(fit, time, "time")
    found = given.to_numpy("datetime64[ns]") if is_dates(given) else values(given)
    if isinstance(found, Labels) and not found.ordered:
        raise MixsiftError(f"{name} holds labels with no order. Give numbers, dates or an ordered factor as time=.")
    times = np.unique(found.codes if isinstance(found, Labels) else found, return_inverse=True)[1]
    factors: list[Term] = list(fit.model.formula.groups)
    choices = {":".join(each): fit.problem.design.variables.group(each).codes for each in factors}
    if group is not None:
        label, members = _column(fit, group, "group")
        choices = {label: labels(members).used().codes}
    for label, codes in sorted((choices or {"": np.zeros(fit.nobs, int)}).items(), key=lambda item: item[1].max()):
        if codes.max() + 1 < len(np.unique(codes * fit.nobs + times)) == fit.nobs == fit.problem.sample_size:
            return Series(name, label, codes, np.lexsort([times, codes]))
    raise MixsiftError(
        f"{name} does not order the rows within {' or '.join(choices) or 'the data'}: a series needs several rows, "
        "with one observation at each time. Say which rows form a series with group=."
    )


def _column(fit: Fitted, given: Any, option: str) -> tuple[str, pd.Series]:
    design = fit.problem.design
    if isinstance(given, str):
        if given not in design.frame:
            raise MixsiftError(f"The fit holds only the formula's columns. Pass {option}=data[{given!r}].")
        return given, column(design.frame, given)
    if not isinstance(given, pd.Series) and np.ndim(given) != 1:
        raise MixsiftError(f"{option}= takes a column's name or its values, not {given!r}.")
    found = pd.Series(given)
    if isinstance(given, pd.Series) and found.index.is_unique and design.index.isin(found.index).all():
        found = found.loc[design.index]
    elif len(found) == design.n + design.n_dropped:
        found = found.iloc[design.variables.positions]
    else:
        raise MixsiftError(f"{option}= has {len(found):,} values for {design.n + design.n_dropped:,} rows of data.")
    if found.isna().any():
        raise MixsiftError(f"{option}= is missing in {found.isna().sum():,} of the rows used.")
    return str(found.name or option), found


def correlogram(fit: Fitted, series: Series, rng: np.random.Generator) -> Correlogram:
    from scipy import sparse
    from scipy.sparse.linalg import splu

    if len(fit.likelihood.logits) > 1:
        raise MixsiftError("A nominal response has no single residual to correlate.")
    matrix = fitted_matrix(fit.problem, fit.model)
    whitening, residuals = _whitened(fit, matrix, series.order, rng)
    fixed = whitening @ np.column_stack([matrix.fixed[0], *[np.ones(fit.nobs)] * bool(fit.likelihood.n_thresholds)])
    random = [whitening @ each for each in _loadings(matrix, fit.estimate.factors)]
    both = sparse.hstack([*random, sparse.csr_array(np.linalg.qr(fixed).Q)], format="csr")
    is_random = np.arange(both.shape[1]) < both.shape[1] - fixed.shape[1]
    factor = splu((both.T @ both + sparse.diags_array(is_random * 1.0)).tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0)
    codes = series.codes[series.order]
    pairs = [codes[lag:] == codes[:-lag] for lag in range(1, min(np.bincount(codes).max(), _MOST_LAGS + 1))]

    def correlations(rest: np.ndarray) -> list[float]:
        sides = ((rest[lag:][same], rest[:-lag][same]) for lag, same in enumerate(pairs, 1))
        return [later @ earlier / np.sqrt((later @ later) * (earlier @ earlier)) for later, earlier in sides]

    def replicate() -> np.ndarray:
        response = both @ (is_random * rng.standard_normal(len(is_random))) + rng.standard_normal(fit.nobs)
        return np.asarray(response - both @ factor.solve(both.T @ response))

    return Correlogram(
        np.array(correlations(residuals)), np.array([correlations(replicate()) for _ in range(_REPLICATES)])
    )


def _whitened(fit: Fitted, matrix: ModelMatrix, order: np.ndarray, rng: np.random.Generator) -> tuple[Any, np.ndarray]:
    """The sparse matrix that puts the rows in `order` with independent working errors of SD 1, and their residuals."""
    from scipy import sparse

    problem, model, estimate = fit.problem, fit.model, fit.estimate
    eta = linear_predictor(fit, matrix, "conditional")
    if model.formula.repeated and estimate.residual is not None:
        normal = normal_of(problem, model)
        root = problem.visits.root(model.formula.repeated.structure, estimate.residual, inverse=True)
        whitening = (root @ sparse.diags_array(np.sqrt(normal.precisions) / residual_sds(model, estimate, matrix)))[
            order
        ]
        return whitening, whitening @ (normal.values - eta[0])
    rows = np.tile(order, _WEIGHT_DRAWS)
    many = fit.likelihood.on_rows(rows)
    drawn = many.with_response(many.sample(eta[:, rows], estimate.extra, rng)).modelling(many.parts, many.curved_parts)
    expected = drawn.curvatures(eta[:, rows], estimate.extra)[1][0, 0].reshape(_WEIGHT_DRAWS, -1).mean(axis=0)
    roots = np.sqrt(np.maximum(expected, 1e-3 * np.abs(expected).mean()))
    slopes = fit.likelihood.curvatures(eta, estimate.extra)[0][0]
    return sparse.csr_array((roots, (np.arange(len(order)), order))), slopes[order] / roots


def _loadings(matrix: ModelMatrix, factors: tuple[np.ndarray, ...]) -> list[Any]:
    """ZΛ of each block of the mean, (n, groups × size)."""
    from scipy import sparse

    found = []
    for (block, z, codes), factor in zip(matrix.random, factors, strict=True):
        if not block.part:
            places = codes[:, None] * block.size + np.arange(block.size)
            found.append(
                sparse.csr_array(((z @ factor).ravel(), (np.arange(matrix.n).repeat(block.size), places.ravel())))
            )
    return found


def autocorrelation(fit: Fitted, series: Series, found: Correlogram) -> Finding:
    from scipy.special import stdtr

    observed, simulated = found.observed[0], found.simulated[:, 0]
    p = 2 * stdtr(len(simulated) - 1, -abs(observed - simulated.mean()) / simulated.std(ddof=1))
    within = f" within {series.group}" * bool(series.group)
    meaning = (
        f"Residuals that are neighbours in {series.time}{within} correlate by {observed:.2f}, where "
        f"{simulated.mean():.2f} is expected."
    )
    remedy = f"+ ar1(0 + factor({series.time}) | {series.group})"
    if fit.problem.is_linear(fit.model) and fit.likelihood.mean_is_inverse_link and not fit.model.formula.known:
        remedy = f'+ repeated({series.time} | {series.group}, "ar1")'
    if term := fit.model.formula.repeated:
        remedy = f"repeated({term.visit} | {term.group_name}) in select, which tries every type"
    remedy *= bool(series.group)
    return Finding("autocorrelation", series.time, "lag 1", observed, simulated.mean(), p, meaning, remedy)
