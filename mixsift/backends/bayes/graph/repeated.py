"""The response under `repeated()`: each subject's rows are jointly normal."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from mixsift.backends.bayes.graph.correlations import visit_correlations
from mixsift.backends.bayes.names import RESIDUAL, ROWS, Names
from mixsift.backends.bayes.priors import lkj_shapes
from mixsift.covariances.residual import ByVisit, Unstructured
from mixsift.model.visits import Visits


def visit_matrix(structure: ByVisit, visits: Visits, names: Names, eta: float) -> Any:
    """The visits' covariance over σ². Its diagonal averages 1, and any division of it is as likely as another."""
    model, size, matrix = pm.modelcontext(None), structure.size, pt.as_tensor(np.eye(structure.size))
    model.add_coords({"visit name": visits.names, "other visit name": visits.names})
    if structure.n_correlations:
        is_free = isinstance(structure, Unstructured)
        shapes = lkj_shapes(eta, size) if is_free else np.full(structure.n_correlations, eta)
        matrix = visit_correlations(structure, pm.Beta("residual correlation shares", shapes, shapes))
        for pair, name in names.visit_correlations.items():
            pm.Deterministic(name, matrix[pair])
    if not structure.hom:
        sds = pt.sqrt(size * pm.Dirichlet("residual variance shares", np.ones(size), dims="visit name"))
        matrix = matrix * pt.outer(sds, sds)
        for at, name in enumerate(names.visit_sds):
            pm.Deterministic(name, sds[at])
    return pm.Deterministic(RESIDUAL, matrix, dims=("visit name", "other visit name"))


def observe_subjects(name: str, y: np.ndarray, mean: Any, sd: Any, visits: Visits, kind: str, value: Any) -> None:
    """Subjects are padded to one number of rows, and those with the same visits share a Cholesky factor."""
    sizes = np.bincount(visits.subjects.codes)
    filled = np.arange(sizes.max()) < sizes[:, None]
    rows = np.zeros(filled.shape, np.int64)
    rows[filled] = visits.order
    patterns, which = np.unique(np.where(filled, visits.codes[rows], -1), axis=0, return_inverse=True)
    first, second, unit = patterns[:, :, None], patterns[:, None], np.eye(sizes.max())
    in_time = visits.structure(kind).in_time

    def log_density(given: Any, mean: Any, sd: Any, value: Any) -> Any:
        distances = np.abs(visits.times[first] - visits.times[second])
        entries = pt.exp(-distances / value[0]) if in_time else value[first, second]
        roots = pt.linalg.cholesky(pt.where((first >= 0) & (second >= 0), entries, unit))
        inverses = pt.linalg.solve_triangular(roots, pt.as_tensor(unit), lower=True, b_ndim=2)
        standard = (inverses[which.ravel()] * (((given - mean) / sd)[rows] * filled)[:, None]).sum(axis=-1)
        volumes = pt.log((roots * unit).sum(axis=-1)).sum(axis=-1) @ np.bincount(which.ravel())
        return -0.5 * (standard**2).sum() - pt.log(sd * np.sqrt(2 * np.pi)).sum() - volumes

    def random(mean: np.ndarray, sd: np.ndarray, value: np.ndarray, rng: Any = None, size: Any = None) -> np.ndarray:
        return np.asarray(mean + sd * (visits.root(kind, value) @ rng.normal(size=len(y))))

    signature = f"(n),(n),{'(r)' if in_time else '(t,t)'}->(n)"
    options = {"observed": pm.Data(f"{name} observed", y, dims=ROWS), "dims": ROWS, "signature": signature}
    pm.CustomDist(name, mean, sd * pt.ones_like(mean), value, logp=log_density, random=random, **options)
