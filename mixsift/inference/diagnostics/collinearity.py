"""Variance inflation among the mean's main effects."""

import json

import numpy as np

from mixsift.formulas.terms import term_name
from mixsift.formulas.variables import columns_used
from mixsift.inference.diagnostics.findings import Finding
from mixsift.inference.diagnostics.observations import Observations

LARGE = 10.0


def collinearity(seen: Observations) -> list[Finding]:
    """Fox and Monette's generalised VIF to the power 1 / df, of the term in which it is largest.

    Interactions are left out, and terms that read the same columns, as `x + I(x^2)` does, count as one: their
    inflation depends on where zero lies, and does no harm.
    """
    fit, members, names = seen.fit, dict[frozenset[str], list[int]](), dict[frozenset[str], str]()
    frame = fit.problem.design.variables.source
    for at, each in enumerate(seen.matrix.predictors[0].columns):
        if len(each.term) == 1:
            key = frozenset(columns_used(each.term, frame))
            members.setdefault(key, []).append(at)
            names.setdefault(key, term_name(each.term))
    bases = {names[key]: _basis(seen.matrix.fixed[0][:, places]) for key, places in members.items()}
    bases = {name: basis for name, basis in bases.items() if basis.size}
    if len(bases) < 2:
        return []
    x, owner = np.hstack(list(bases.values())), np.repeat(list(bases), [each.shape[1] for each in bases.values()])
    correlations = x.T @ x
    inverse = np.linalg.inv(correlations + 1e-12 * np.eye(len(owner)))
    blocks = {name: inverse[np.ix_(owner == name, owner == name)] for name in bases}
    inflation = {name: float(np.exp(np.linalg.slogdet(each)[1] / len(each))) for name, each in blocks.items()}
    worst = max(sorted(bases), key=lambda name: np.float32(inflation[name]))
    shared = {name: np.linalg.norm(inverse[np.ix_(owner == worst, owner == name)]) for name in bases if name != worst}
    rival, size = max(shared, key=shared.__getitem__), inflation[worst]
    meaning = f"Other terms, chiefly {rival}, nearly determine {worst}, which multiplies its variance by {size:.3g}."
    remedy = f"exclusive={json.dumps([[worst, rival]], ensure_ascii=False)}"
    return [Finding("collinearity", worst, "largest VIF", size, np.nan, np.nan, meaning, remedy, size > LARGE)]


def _basis(columns: np.ndarray) -> np.ndarray:
    """Orthonormal columns that span the centred ones."""
    centred = columns - columns.mean(axis=0)
    left, sizes, _ = np.linalg.svd(centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-300), full_matrices=False)
    return np.asarray(left[:, sizes > 1e-7])
