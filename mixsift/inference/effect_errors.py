"""The joint uncertainty of all group effects, which a prediction for a known group needs.

The effects are b = Λu. Given the data and the parameters, u has precision H = I + (ZΛ)'W(ZΛ).
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from mixsift import limits
from mixsift.backends.protocol import Estimate
from mixsift.families.base import CompiledFamily, Family
from mixsift.inference.predictors import Predictors

_ENTRIES_AT_ONCE = 400_000


class EffectErrors:
    """H⁻¹ by elimination of the largest grouping factor, and how the modes move with the parameters."""

    def __init__(self, family: Family, fitted: Predictors, estimate: Estimate, modes: Sequence[np.ndarray]) -> None:
        self.factors, sizes = estimate.factors, [each.size for each in modes]
        self.starts = np.cumsum([0, *sizes])
        weights, by_threshold = curvatures(family, fitted.eta(estimate.coef, modes), estimate.extra)
        z, logits = self._loadings(fitted), range(fitted.n_logits)
        zero = sparse.csr_array(z[0].shape)
        weighted = [sum((sparse.diags_array(weights[k, m]) @ z[m] for m in logits), zero) for k in logits]
        precision = sparse.csr_array(sparse.eye_array(sum(sizes)) + sum(z[k].T @ weighted[k] for k in logits))
        largest = fitted.random[int(np.argmax([len(each) for each in modes]))].block.group
        is_first = np.repeat([each.block.group == largest for each in fitted.random], sizes)
        self.first, self.rest = np.flatnonzero(is_first), np.flatnonzero(~is_first)
        between = precision[self.first][:, self.rest]
        self.first_inverse = _inverse(precision[self.first][:, self.first])
        self.carried = self.first_inverse @ between
        self.rest_inverse = _inverse(precision[self.rest][:, self.rest] - between.T @ self.carried)
        pulls = np.hstack([*(each.T @ fitted.fixed for each in weighted), (z[0].T @ by_threshold).toarray()])
        self.moves = np.empty_like(pulls)
        """∂u/∂(coefficients, thresholds)."""
        self.moves[self.rest] = self.rest_inverse @ (self.carried.T @ pulls[self.first] - pulls[self.rest])
        self.moves[self.first] = -self.first_inverse @ pulls[self.first] - self.carried @ self.moves[self.rest]

    def of(self, predictors: Predictors) -> tuple[np.ndarray, np.ndarray]:
        """For the groups' part of η: its derivatives (L, n, parameters), and its conditional covariance (n, L, L)."""
        widest = int(np.diff(self.rest_inverse.indptr).max(initial=1))
        step = max(_ENTRIES_AT_ONCE // widest, 1)
        z = self._loadings(predictors)
        on_first, on_rest = ([each[:, part] for each in z] for part in (self.first, self.rest))
        covariance = np.empty((predictors.n, len(z), len(z)))
        for start in range(0, predictors.n, step):
            rows = slice(start, start + step)
            first = [each[rows] for each in on_first]
            rest = [each[rows] - own @ self.carried for each, own in zip(on_rest, first, strict=True)]
            for k in range(len(z)):
                left, right = first[k] @ self.first_inverse, rest[k] @ self.rest_inverse
                for m in range(len(z)):
                    covariance[rows, k, m] = (left * first[m]).sum(axis=1) + (right * rest[m]).sum(axis=1)
        return np.array([each @ self.moves for each in z]), covariance

    def _loadings(self, predictors: Predictors) -> list[sparse.csr_array]:
        """ZΛ for each linear predictor. Rows of new groups are empty."""
        shape = (predictors.n, int(self.starts[-1]))
        found = [sparse.csr_array(shape) for _ in range(predictors.n_logits)]
        for (block, z, codes), factor, start in zip(predictors.random, self.factors, self.starts, strict=False):
            known = np.flatnonzero(codes >= 0)
            columns = start + codes[known, None] * block.size + np.arange(block.size)
            places = np.repeat(known, block.size), columns.ravel()
            for logit, part in zip(block.logits, np.split(factor, len(block.logits)), strict=True):
                found[logit] += sparse.csr_array(((z[known] @ part).ravel(), places), shape=shape)
        return found


def curvatures(family: Family, eta: np.ndarray, extra: np.ndarray) -> tuple[np.ndarray, sparse.csr_array]:
    """Of each row's negative log-likelihood: ∂²/∂η² (L, L, n), and ∂²/∂η∂threshold (n, thresholds)."""
    size, n = eta.shape
    if not isinstance(family, CompiledFamily):
        return 1 / family.variance(eta, extra)[None], sparse.csr_array((n, 0))
    out, lower = family.derivatives(eta, family.to_phi(extra)), np.tril_indices(size)
    weights = np.empty((size, size, n))
    weights[lower] = weights[lower[::-1]] = out[1 + size : 1 + size + len(lower[0])]
    if family.has_intercept:
        return weights, sparse.csr_array((n, 0))
    places = np.tile(np.arange(n), len(family.slots)), family.slots.ravel()
    return weights, sparse.csr_array((out[5::3].ravel(), places), shape=(n, len(extra)))


def _inverse(matrix: sparse.csr_array) -> sparse.csr_array:
    """The inverse of a symmetric matrix, taken on each set of linked rows. Sets of one size go together."""
    if not matrix.shape[0]:
        return matrix
    _, component = connected_components(matrix, directed=False)
    sizes = np.bincount(component)
    limits.require_memory(48.0 * (sizes**2.0).sum(), "An interval conditional on these crossed groups")
    order, inverse = np.argsort(component, kind="stable"), sparse.csr_array(matrix.shape)
    for size in np.unique(sizes).tolist():
        members = order[sizes[component[order]] == size]
        entries, dense = matrix[members][:, members].tocoo(), np.zeros((len(members), size))
        dense[entries.row, entries.col % size] = entries.data
        places = np.repeat(members, size), np.repeat(members.reshape(-1, size), size, axis=0).ravel()
        inverse += sparse.csr_array((np.linalg.inv(dense.reshape(-1, size, size)).ravel(), places), shape=matrix.shape)
    return inverse
