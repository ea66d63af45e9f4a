"""Which mixed curves are nested in which, and the larger one's parameters that draw the smaller."""

import itertools

import numpy as np

from mixsift.curves.mixed.structure import Structure, logged
from mixsift.curves.mixed.study import Study
from mixsift.curves.mixed.variances import ERRORS


def parts(structure: Structure) -> set[tuple[object, ...]]:
    """What it leaves free. A structure is nested in any that has all its parts."""
    return _spreads(structure) | {
        ("term", name, term) for name, terms in structure.covariates for term in terms if term
    }


def _spreads(structure: Structure) -> set[tuple[object, ...]]:
    pairs = (pair for block in structure.blocks for pair in itertools.product(block, repeat=2))
    errors = structure.error, *ERRORS[structure.error].contains
    return {*(("covariance", *pair) for pair in pairs), *(("error", name) for name in errors)}


def why_not_nested(inner: Study, outer: Study) -> str:
    """The reason, or nothing if `inner` is a special case of `outer`. They have the same rows."""
    same_columns = inner.rows.columns.keys() == outer.rows.columns.keys() and all(
        np.array_equal(values, outer.rows.columns[name]) for name, values in inner.rows.columns.items()
    )
    if inner.specification.tree != outer.specification.tree or not same_columns:
        return "their curves differ"
    if not _spreads(inner.structure) <= _spreads(outer.structure):
        return "it has a random effect, a correlation or an error model that the other lacks"
    codes = inner.groups.codes, outer.groups.codes
    if len(inner.varying) and not len(set(zip(*codes, strict=True))) == len(set(codes[0])) == len(set(codes[1])):
        return "their groups differ"
    for at, name in enumerate(inner.parameters):
        small, large = (each.points.x[each.owners == at].T for each in (inner, outer))
        if name != outer.parameters[at] and name in inner.designs:
            return f"they model {inner.specification.parameters[at]} on different scales"
        large = large / np.linalg.norm(large, axis=0)
        if (np.abs(small - large @ np.linalg.lstsq(large, small)[0]) > 1e-7 * np.abs(small).max(axis=0)).any():
            return f"{name} has a covariate that the other lacks"
    return ""


def embedded(inner: Study, theta: np.ndarray, outer: Study) -> np.ndarray:
    """The θ of `outer` that gives the model which `theta` gives in `inner`."""
    found, values = np.zeros(outer.size), inner.bind(theta, inner.points)
    for at, (name, plain) in enumerate(zip(outer.parameters, outer.specification.parameters, strict=True)):
        own = values[inner.parameters[at]]
        if name != inner.parameters[at]:
            own = np.log(np.abs(own)) if name == logged(plain) else np.exp(own)
        found[np.flatnonzero(outer.owners == at)] = np.linalg.lstsq(outer.points.x[outer.owners == at].T, own)[0]
    places = [outer.structure.varying.index(name) for name in inner.structure.varying]
    factor: np.ndarray = np.zeros((len(outer.varying),) * 2)
    factor[np.ix_(places, places)] = inner.factor(theta)
    if places != sorted(places):
        covariance = factor @ factor.T
        factor = np.linalg.cholesky(covariance + np.diag(1e-12 * np.diag(covariance) + 1e-300))
    found[outer.factors] = factor[tuple(outer.entries)]
    error = theta[inner.errors]
    if inner.error is not outer.error:
        error = np.array(outer.error.resembling(np.exp(error[0]), 1.0, float(inner.error.vanishes)))
    found[outer.errors] = error
    return found


def typical(study: Study, theta: np.ndarray) -> np.ndarray:
    """The curve's own parameters for a typical group with average covariates."""
    values = study.bind(theta, study.points)
    means = np.array([values[name].mean() for name in study.parameters])
    is_log = np.isin(study.specification.parameters, study.structure.logs)
    return np.where(is_log, np.exp(means * is_log), means)
