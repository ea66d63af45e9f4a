"""Gaussian models, by `OLS` and `MixedLM`. Precisions enter by scaling the rows."""

from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize
from statsmodels.regression.linear_model import OLS
from statsmodels.regression.mixed_linear_model import MixedLM, MixedLMParams, VCSpec

from mixsift import limits
from mixsift.backends.notes import EXACT_EFFECTS, EXACT_FIT, NOT_CONVERGED, singular_note
from mixsift.backends.statsmodels.columns import orthogonal
from mixsift.data.grouping import lies_within
from mixsift.errors import MixsiftError, listing
from mixsift.model.estimate import Estimate
from mixsift.model.predictor import Block, Model
from mixsift.model.problem import Problem

_MOST_EFFECTS = 1_000
"""`MixedLM` factors a dense matrix of all the effects within one independent group."""
_ZERO_VARIANCE = 1e-5
"""Relative to the residual variance, for a standardised column."""
_RIDGE, _GAIN_ACCEPTED, _RUNAWAY = 1e-9, 1e-4, 1e5
_STARTS = (1.0, 0.2)


class _Mixed(MixedLM):
    """Does not look for a constant among the fixed columns, which NumPy before 2.4 cannot do if there are none."""

    def _handle_data(self, endog: Any, exog: Any, missing: str, hasconst: bool | None, **more: Any) -> Any:
        return super()._handle_data(endog, exog, missing, False, **more)


class Arrangement(NamedTuple):
    """A random part as `MixedLM` takes it: independent groups, one unstructured block, and single variances."""

    groups: np.ndarray
    main: int | None
    """Which block is the unstructured one."""


def arrangement(problem: Problem, model: Model) -> Arrangement:
    """Raises `MixsiftError` for a random part that `MixedLM` cannot express."""
    design, blocks = problem.design, problem.blocks(model)
    factors = [design.variables.group(block.group) for block in blocks]
    outermost = [at for at, outer in enumerate(factors) if all(lies_within(each, outer) for each in factors)]
    main = max(outermost, key=lambda at: blocks[at].size, default=None)
    for at, block in enumerate(blocks):
        if block.size > 1 and at != main:
            bar = next(
                bar for bar in model.formula.bars if bar.group == block.group and block.columns[-1].term in bar.terms
            )
            raise MixsiftError(
                f"statsmodels cannot fit {bar} here: MixedLM has correlations for one random term only, whose "
                "groups must contain all others. Write it with ||, or use backend='laplace'."
            )
    groups = np.zeros(design.n, np.intp) if main is None else factors[main].codes
    effects = sum(np.bincount(groups[np.unique(each.codes, return_index=True)[1]]) for each in factors)
    if np.max(effects) > _MOST_EFFECTS:
        raise MixsiftError(
            f"statsmodels cannot fit {listing(model.formula.bars)}: {np.max(effects):,} of its effects depend on each "
            f"other, and the limit is {_MOST_EFFECTS:,}. Use backend='laplace'."
        )
    limits.require_memory(32.0 * design.n * np.max(effects), "MixedLM")
    return Arrangement(groups, main)


class _Solution(NamedTuple):
    """On the scaled rows and columns."""

    loglik: float
    coef: np.ndarray
    vcov: np.ndarray
    variance: float
    factors: tuple[np.ndarray, ...] = ()
    deficient: tuple[Block, ...] = ()


def fit_linear(problem: Problem, model: Model) -> Estimate:
    design = problem.design
    roots = np.ones(design.n) if design.weights is None else np.sqrt(design.weights)
    normal = problem.family(model).normal
    assert normal
    y = roots * (normal.values - design.offset(model.formula.offsets))
    matrix = roots[:, None] * design.matrix(problem.columns(model))
    if matrix.shape[1] >= design.n:
        raise MixsiftError(f"The model has {matrix.shape[1]} coefficients for {design.n} rows.")
    x, back = orthogonal(matrix)
    least_squares = x.T @ y / design.n
    residuals = y - x @ least_squares
    unit = np.sqrt(np.mean(residuals**2))
    if not unit > 1e-11 * y.std():
        raise MixsiftError(EXACT_FIT)
    scaled = residuals / unit
    found = _mixed(problem, model, scaled, x, roots) if model.formula.bars else _single_level(scaled, x, problem.reml)
    loglik = found.loglik + normal.log_jacobian + np.log(roots).sum() - design.n * np.log(unit)
    if problem.reml:
        loglik += np.linalg.slogdet(back * unit)[1]
    return Estimate(
        float(loglik),
        back @ (least_squares + unit * found.coef),
        unit**2 * back @ found.vcov @ back.T,
        np.array([unit * np.sqrt(found.variance)]),
        tuple(unit * factor for factor in found.factors),
        status="singular" if found.deficient else "ok",
        note=singular_note(found.deficient) if found.deficient else "",
        singular=bool(found.deficient),
    )


def _single_level(y: np.ndarray, x: np.ndarray, reml: bool) -> _Solution:
    n, p = x.shape
    result = OLS(y, x if p else np.zeros((n, 1))).fit()
    variance, loglik = result.ssr / (n - p * reml), result.llf
    if reml:
        loglik = -0.5 * ((n - p) * (np.log(2 * np.pi * variance) + 1) + p * np.log(n))
    return _Solution(loglik, result.params[:p], variance / n * np.eye(p), variance)


def _mixed(problem: Problem, model: Model, y: np.ndarray, x: np.ndarray, roots: np.ndarray) -> _Solution:
    design, blocks, (groups, main) = problem.design, problem.blocks(model), arrangement(problem, model)
    bases = [orthogonal(roots[:, None] * design.matrix(block.columns)) for block in blocks]
    members = np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])
    singles = [at for at in range(len(blocks)) if at != main]
    matrices = []
    for at in singles:
        codes = design.variables.group(blocks[at].group).codes
        matrices.append([bases[at][0][rows] * (codes[rows, None] == np.unique(codes[rows])) for rows in members])
    labels = [[list(map(str, range(each.shape[1]))) for each in own] for own in matrices]
    components = VCSpec(list(map(str, singles)), labels, matrices)
    mixed = _Mixed(y, x, groups, None if main is None else bases[main][0], components)
    params = _maximise(mixed, problem.reml)
    variance = mixed.get_scale(params.fe_params, params.cov_re, params.vcomp)
    covariances = {at: np.array([[ratio]]) for at, ratio in zip(singles, params.vcomp, strict=True)}
    factors, deficient = [], []
    for at, block in enumerate(blocks):
        ratios, axes = np.linalg.eigh(covariances.get(at, params.cov_re))
        is_zero = ratios < _ZERO_VARIANCE
        factors.append(bases[at][1] @ axes * np.sqrt(variance * np.where(is_zero, 0, ratios)))
        deficient += [block] * bool(is_zero.any())
    size = x.shape[1]
    vcov = np.linalg.inv(-mixed.hessian(params)[0][:size, :size]) if size else np.empty((0, 0))
    return _Solution(mixed.loglike(params), params.fe_params, vcov, variance, tuple(factors), tuple(deficient))


def _maximise(mixed: MixedLM, reml: bool) -> MixedLMParams:
    """`MixedLM.fit` stops short near a singular covariance, which its likelihood inverts. A tiny ridge cures that."""
    mixed.reml, mixed.cov_pen, mixed._cov_sing = reml, None, 0  # What `fit` would set.
    lower = np.tril_indices(mixed.k_re)

    def square(packed: np.ndarray) -> np.ndarray:
        matrix = np.zeros((mixed.k_re, mixed.k_re))
        matrix[lower] = packed[: mixed.k_re2]
        return matrix

    def unpacked(roots: np.ndarray) -> MixedLMParams:
        covariance = square(roots) @ square(roots).T + _RIDGE * np.eye(mixed.k_re)
        components = roots[mixed.k_re2 :] ** 2 + _RIDGE
        return MixedLMParams.from_components(
            mixed.get_fe_params(covariance, components)[0], covariance, None, components
        )

    def objective(roots: np.ndarray) -> tuple[float, np.ndarray]:
        params = unpacked(roots)
        _, by_covariance, by_component = mixed.score_full(params, calc_fe=False)
        by_factor = (square(by_covariance) + square(by_covariance).T) @ square(roots)
        gradient = np.r_[by_factor[lower], 2 * roots[mixed.k_re2 :] * by_component]
        return -mixed.loglike(params, profile_fe=False), -gradient

    start = np.r_[np.eye(mixed.k_re)[lower], np.ones(mixed.k_vc)]
    found = min((minimize(objective, size * start, jac=True, tol=1e-4) for size in _STARTS), key=lambda each: each.fun)
    if not (np.isfinite(found.fun) and found.jac @ found.hess_inv @ found.jac < _GAIN_ACCEPTED):
        raise MixsiftError(NOT_CONVERGED)
    if np.abs(found.x).max() > _RUNAWAY:
        raise MixsiftError(EXACT_EFFECTS)
    return unpacked(found.x)
