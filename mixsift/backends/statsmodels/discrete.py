"""Binomial, ordinal, nominal and count models without random terms.

statsmodels gives each likelihood and its derivatives. Its optimisers stop short on several of them, so
all are taken to their optimum by the same damped Newton steps.
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from scipy.linalg import block_diag
from statsmodels.discrete.discrete_model import GeneralizedPoisson, MNLogit, NegativeBinomialP, Poisson
from statsmodels.genmod import families
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.miscmodels.ordinal_model import OrderedModel

from mixsift import limits
from mixsift.backends.notes import NOT_CONVERGED, separation_note
from mixsift.backends.statsmodels.columns import orthogonal
from mixsift.errors import MixsiftError
from mixsift.model.estimate import Estimate
from mixsift.model.predictor import Model
from mixsift.model.problem import Problem

_BINOMIAL_LINKS = {
    "logit": families.links.Logit,
    "probit": families.links.Probit,
    "cloglog": families.links.CLogLog,
    "loglog": families.links.LogLog,
}
_LATENT = {"logit": "logit", "probit": "probit", "cloglog": stats.gumbel_l, "loglog": stats.gumbel_r}
_MOST_STEPS = 300
_GAIN_LEFT, _GAIN_ACCEPTED = 1e-10, 1e-5
_FLAT = 1e-3
"""On standardised columns, only a direction of separation has less curvature than this."""


class _Optimum(NamedTuple):
    loglik: float
    params: np.ndarray
    information: np.ndarray


def fit_discrete(problem: Problem, model: Model) -> Estimate:
    design, family = problem.design, problem.families[model.family]
    matrix = design.matrix(problem.columns(model))
    limits.require_memory(64 * family.frequencies.sum() * (matrix.shape[1] + 1), "Repeating each row by its weight")
    rows = np.arange(design.n).repeat(family.frequencies.astype(np.intp))
    means = matrix.mean(axis=0) * bool(family.n_thresholds)
    x, back = orthogonal(matrix[rows] - means)
    y, offset = family.y[rows], design.offset(model.formula.offsets)[rows]
    if family.kind == "ordinal":
        estimate = _ordinal(y, x, offset, family.link, back, means)
    elif family.kind == "multinomial":
        size = x.shape[1] * len(family.logits)
        found = _maximise(MNLogit(y, _padded(x)), np.zeros(size), len(family.logits) * (not size))
        estimate = _estimate(found, np.kron(np.eye(len(family.logits)), back))
    elif family.kind == "binomial":
        trials = family.trials[rows]  # type: ignore[attr-defined]
        likelihood = families.Binomial(_BINOMIAL_LINKS[family.link]())
        fitted = GLM(np.c_[y, trials - y], _padded(x), likelihood, offset)
        estimate = _estimate(_maximise(fitted, x.T @ -offset / len(y), not x.shape[1]), back)
    else:
        estimate = _counts(y, x, offset, family.kind, back, "".join(each.boundary for each in family.extras))
    if not estimate.separated:
        return estimate
    note = separation_note(problem.separated_terms(model, estimate.separated))
    return dataclasses.replace(estimate, status="separated", note=note)


def _padded(x: np.ndarray) -> np.ndarray:
    """statsmodels needs a column. A model with none gets one whose coefficient is held at zero."""
    return x if x.shape[1] else np.ones((len(x), 1))


def _ordinal(
    y: np.ndarray, x: np.ndarray, offset: np.ndarray, link: str, back: np.ndarray, means: np.ndarray
) -> Estimate:
    """`OrderedModel` has the first threshold and the logs of the gaps."""
    size = x.shape[1]
    fitted = OrderedModel(y, x if size else None, offset - offset.mean(), _LATENT[link])
    found = _maximise(fitted, fitted.start_params)
    slopes = np.r_[1, np.exp(found.params[size + 1 :])]
    jacobian = block_diag(back, np.tri(len(slopes)) * slopes)
    jacobian[size:, :size] = means @ back
    estimate = _estimate(found, jacobian)
    coef = estimate.coef[:size]
    thresholds = fitted.transform_threshold_params(found.params)[1:-1] + means @ coef + offset.mean()
    return dataclasses.replace(estimate, coef=coef, extra=thresholds)


def _counts(y: np.ndarray, x: np.ndarray, offset: np.ndarray, kind: str, back: np.ndarray, boundary: str) -> Estimate:
    held, padded = not x.shape[1], _padded(x)
    poisson = _maximise(Poisson(y, padded, offset=offset), x.T @ (np.log(y + 0.5) - offset) / len(y), held)
    if kind == "poisson":
        return _estimate(poisson, back)
    mean = np.maximum(np.exp(x @ poisson.params + offset), 1e-100)
    excess = (y - mean) ** 2 - y
    # The moment estimate of α has the sign of the likelihood's slope at the Poisson limit.
    alpha = excess.sum() / (mean @ mean) if kind == "negbin" else np.mean(excess / mean)
    if alpha <= 0:
        limit = {"negbin": np.inf, "negbin1": 0.0, "genpoisson": 1.0}[kind]
        return dataclasses.replace(_estimate(poisson, back), extra=np.array([limit]), status="singular", note=boundary)
    if kind == "genpoisson":
        fitted, alpha = GeneralizedPoisson(y, padded, p=1, offset=offset), np.sqrt(1 + alpha) - 1
    else:
        fitted = NegativeBinomialP(y, padded, p=2 if kind == "negbin" else 1, offset=offset)
    found = _maximise(_OnLogScale(fitted), np.r_[poisson.params, np.log(alpha)], held)
    alpha = np.exp(found.params[-1])
    dispersion = {"negbin": 1 / alpha, "negbin1": alpha, "genpoisson": (1 + alpha) ** 2}[kind]
    return dataclasses.replace(_estimate(found, back), extra=np.array([dispersion]))


class _OnLogScale:
    """A likelihood in the log of its last parameter."""

    def __init__(self, fitted: Any) -> None:
        self._fitted = fitted

    def loglike(self, params: np.ndarray) -> float:
        return float(self._fitted.loglike(np.r_[params[:-1], np.exp(params[-1])]))

    def score(self, params: np.ndarray) -> np.ndarray:
        gradient = np.array(self._fitted.score(np.r_[params[:-1], np.exp(params[-1])]))
        gradient[-1] *= np.exp(params[-1])
        return gradient

    def hessian(self, params: np.ndarray) -> np.ndarray:
        slopes = np.r_[np.ones(len(params) - 1), np.exp(params[-1])]
        hessian = slopes * np.array(self._fitted.hessian(np.r_[params[:-1], slopes[-1]])) * slopes[:, None]
        hessian[-1, -1] += self.score(params)[-1]
        return hessian


def _maximise(fitted: Any, start: np.ndarray, held: int = 0) -> _Optimum:
    """The optimum, with `held` parameters before those of `start` fixed at zero."""
    held = int(held)
    params = np.r_[np.zeros(held), start]
    loglik = fitted.loglike(params)
    for _ in range(_MOST_STEPS):
        gradient, information = fitted.score(params)[held:], -fitted.hessian(params)[held:, held:]
        curvatures, axes = np.linalg.eigh(information)
        step = axes @ (axes.T @ gradient / np.maximum(np.abs(curvatures), 1e-12))
        gain = gradient @ step
        if gain < _GAIN_LEFT:
            break
        step /= max(1, np.max(np.abs(step) / (2 + np.abs(params[held:]))))  # Far out, statsmodels loses every digit.
        trials = (params + np.r_[np.zeros(held), step] / 2**halvings for halvings in range(50))
        better = next((trial for trial in trials if loglik < fitted.loglike(trial) < np.inf), None)
        if better is None:
            break
        params, loglik = better, fitted.loglike(better)
    if not gain < _GAIN_ACCEPTED or not np.isfinite(loglik):
        raise MixsiftError(NOT_CONVERGED)
    return _Optimum(float(loglik), params[held:], information)


def _estimate(found: _Optimum, jacobian: np.ndarray) -> Estimate:
    """The leading parameters, taken through `jacobian` to the user's units. Any others are the dispersion."""
    size = len(jacobian)
    curvatures, axes = np.linalg.eigh(found.information[:size, :size])
    flat = curvatures < _FLAT
    separated = np.linalg.norm(jacobian @ axes[:, flat], axis=1) > 1e-3 * np.linalg.norm(jacobian, axis=1)
    moves = block_diag(axes[:, ~flat], np.eye(len(found.params) - size))
    reported = jacobian @ moves[:size]
    vcov = reported @ np.linalg.solve(moves.T @ found.information @ moves, reported.T)
    vcov[separated] = vcov[:, separated] = np.nan
    return Estimate(
        found.loglik, jacobian @ found.params[:size], vcov, separated=tuple(np.flatnonzero(separated).tolist())
    )
