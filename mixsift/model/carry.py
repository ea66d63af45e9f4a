"""What a subject's fitted rows say about the residual of a visit that they lack."""

from typing import Any, NamedTuple

import numpy as np

from mixsift.errors import MixsiftError
from mixsift.model.estimate import Estimate
from mixsift.model.matrix import ModelMatrix, fitted_matrix
from mixsift.model.predictor import Model
from mixsift.model.problem import Problem


class Carried(NamedTuple):
    weights: Any
    """Sparse (rows, fitted rows): a row's expected residual is these times the fitted rows' residuals."""
    variances: np.ndarray
    """(rows,): what is left of each row's residual variance, relative to σ²."""


def residual_sds(model: Model, estimate: Estimate, matrix: ModelMatrix) -> np.ndarray:
    """(rows,): σ, which `disp()` gives each row of its own."""
    return np.exp(matrix.eta(estimate.coef)[1]) if model.formula.parts else np.full(matrix.n, estimate.extra[0])


def carried(problem: Problem, model: Model, estimate: Estimate, matrix: ModelMatrix) -> Carried:
    """Nothing is carried to a visit that was fitted, nor to a new subject. New rows have a weight of 1."""
    from scipy import sparse

    term, shape = model.formula.repeated, (matrix.n, problem.design.n)
    if not term or estimate.residual is None:
        return Carried(sparse.csr_array(shape), np.ones(matrix.n))
    visits, structure, value = problem.visits, problem.visits.structure(term.structure), estimate.residual
    subjects, times = matrix.visits or (np.full(matrix.n, -1), np.full(matrix.n, np.nan))
    places, known = structure.places(times), structure.places(visits.times)[visits.codes]
    if (np.isnan(places) & (subjects >= 0)).any():
        raise MixsiftError(
            f"{term} says nothing of {term.visit} {times[np.isnan(places) & (subjects >= 0)][0]:g}, which no fitted "
            "row has. Predict with groups='population', or fit the type \"exp\", which serves any time."
        )
    variances, there = np.full(matrix.n, 1.0 if structure.hom else np.nan), ~np.isnan(places)
    variances[there] = structure.between(value, places[there], places[there])
    sizes = np.bincount(visits.subjects.codes)
    starts, weights = np.cumsum(sizes) - sizes, sparse.csr_array(shape)
    lacking = (subjects >= 0) & ~np.isin(subjects + 1j * places, visits.subjects.codes + 1j * known)
    for size in np.unique(sizes[subjects[lacking]]):
        new = np.flatnonzero(lacking & (sizes[subjects] == size))
        own = visits.order[starts[subjects[new], None] + np.arange(size)]
        among = structure.between(value, known[own].repeat(size, axis=1).ravel(), np.tile(known[own], size).ravel())
        shared = structure.between(value, places[new].repeat(size), known[own].ravel()).reshape(-1, size)
        solved = np.linalg.solve(among.reshape(-1, size, size), shared[..., None])[..., 0]
        variances[new] -= (solved * shared).sum(axis=1)
        weights += sparse.csr_array((solved.ravel(), (new.repeat(size), own.ravel())), shape)
    if lacking.any():
        precisions = 1.0 if problem.design.weights is None else problem.design.weights
        fitted = residual_sds(model, estimate, fitted_matrix(problem, model)) / np.sqrt(precisions)
        weights = sparse.csr_array(weights * residual_sds(model, estimate, matrix)[:, None] / fitted)
    return Carried(weights, variances)
