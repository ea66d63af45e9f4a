"""Correlation matrices from beta variables, for random effects and for the visits of `repeated()`."""

from typing import Any

import numpy as np
import pytensor.tensor as pt

from mixsift.covariances.residual import Antedependent, ByVisit, Exchangeable, FirstOrder, Toeplitz, Unstructured
from mixsift.families.rows import packed_places


def root_of_partials(partial: Any, size: int) -> Any:
    """The Cholesky factor that has these partial correlations, by rows, each given the effects before its column."""
    below = pt.zeros((size, size))[np.tril_indices(size, -1)].set(partial)
    logs = pt.log1p(-(below**2))
    return (below + np.eye(size)) * pt.exp(0.5 * (pt.cumsum(logs, axis=1) - logs))


def powers_of(rho: Any, powers: np.ndarray) -> Any:
    return pt.stack([rho**each for each in range(int(powers.max()) + 1)])[powers.astype(int)]


def _toeplitz(partial: Any, structure: ByVisit) -> Any:
    """From partial autocorrelations, by Durbin and Levinson's recursion."""
    by_lag, weights, left = partial[:1], partial[:1], 1 - partial[0] ** 2
    for k in range(1, structure.size - 1):
        by_lag = pt.concatenate([by_lag, (weights * by_lag[::-1]).sum(keepdims=True) + partial[k] * left])
        weights = pt.concatenate([weights - partial[k] * weights[::-1], partial[k : k + 1]])
        left = left * (1 - partial[k] ** 2)
    return pt.concatenate([[1.0], by_lag])[structure.lags]


def _antedependent(neighbours: Any, structure: ByVisit) -> Any:
    rows = [pt.ones(1)]
    for k in range(structure.size - 1):
        rows.append(pt.concatenate([rows[-1] * neighbours[k], [1.0]]))
    return pt.concatenate(rows)[packed_places(structure.size)]


def visit_correlations(structure: ByVisit, shares: Any) -> Any:
    """`shares` lie between 0 and 1, one for each of the structure's correlations."""
    signed, size = 2 * shares - 1, structure.size
    if isinstance(structure, Exchangeable):
        return powers_of((size * shares[0] - 1) / (size - 1), np.minimum(structure.lags, 1))
    if isinstance(structure, FirstOrder):
        return powers_of(signed[0], structure.lags)
    if isinstance(structure, Unstructured):
        return (root := root_of_partials(signed, size)) @ root.T
    return {Toeplitz: _toeplitz, Antedependent: _antedependent}[type(structure)](signed, structure)
