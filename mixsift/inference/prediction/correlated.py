"""Predictions, draws and residuals that respect the covariance of `repeated()`."""

import numpy as np

from mixsift.errors import MixsiftError
from mixsift.families.base import Family, Normal
from mixsift.model.carry import carried, residual_sds
from mixsift.model.estimate import Estimate
from mixsift.model.matrix import ModelMatrix, fitted_matrix
from mixsift.model.predictor import Model
from mixsift.model.problem import Problem


def normal_of(problem: Problem, model: Model) -> Normal:
    normal = problem.families[model.family].normal
    assert normal
    return normal


def _row_sds(problem: Problem, model: Model, estimate: Estimate) -> np.ndarray:
    sds = residual_sds(model, estimate, fitted_matrix(problem, model))
    return np.asarray(sds / np.sqrt(normal_of(problem, model).precisions))


def sample(problem: Problem, model: Model, estimate: Estimate, eta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A random response for the problem's rows, whose linear predictors are `eta`."""
    if not model.formula.repeated or estimate.residual is None:
        return problem.family(model).sample(eta, estimate.extra, rng)
    errors = problem.visits.root(model.formula.repeated.structure, estimate.residual) @ rng.standard_normal(len(eta[0]))
    return normal_of(problem, model).back(eta[0] + _row_sds(problem, model, estimate) * errors)


def normalised(problem: Problem, model: Model, estimate: Estimate, eta: np.ndarray) -> np.ndarray:
    """Each residual less what the subject's earlier ones predict, over the SD that is left."""
    scaled = (normal_of(problem, model).values - eta[0]) / _row_sds(problem, model, estimate)
    if not model.formula.repeated or estimate.residual is None:
        return np.asarray(scaled)
    return np.asarray(problem.visits.root(model.formula.repeated.structure, estimate.residual, inverse=True) @ scaled)


def relative_variances(problem: Problem, model: Model, estimate: Estimate, matrix: ModelMatrix) -> np.ndarray:
    """(rows,): the variance of each row's residual, given its subject's fitted rows, over σ²."""
    if not (term := model.formula.repeated):
        return np.ones(matrix.n)
    found = carried(problem, model, estimate, matrix).variances
    if np.isnan(found).any():
        raise MixsiftError(f"{term} has a variance for each visit, so each row needs a {term.visit} that was fitted.")
    return found


def by_visit(problem: Problem, model: Model, estimate: Estimate, matrix: ModelMatrix) -> Family:
    """The family of the fitted rows, in which each has the variance of its visit."""
    family = problem.family(model)
    if not model.formula.repeated:
        return family
    variances = relative_variances(problem, model, estimate, matrix)
    return family.with_precisions(normal_of(problem, model).precisions / variances)
