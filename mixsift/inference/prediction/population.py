"""The mean response, in one group or averaged over normal random effects."""

import functools
from collections.abc import Sequence

import numpy as np

from mixsift.families.base import Family
from mixsift.inference.prediction.bands import Request
from mixsift.model.matrix import ModelMatrix

_REACH = 6.5
_MOST_NODES = 8192
_VALUES_AT_ONCE = 30_000
_STEP_VARIANCE = 1e5
"""Beyond this the mean is a step, which a finer rule would place only a thousandth better."""


def population_mean(family: Family, eta: np.ndarray, extra: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """(K, n): the family's mean, averaged over N(`eta`, `spread`), for `eta` (L, n) and `spread` (n, L, L)."""
    if (shift := family.mean_link.normal_shift) is not None:
        eta, spread = np.vstack([eta[:1] + shift * spread[:, 0, 0], eta[1:]]), spread * (np.arange(len(eta)) > 0)
        spread = spread * (np.arange(len(eta)) > 0)[:, None] * (not family.mean_is_inverse_link)
    varying = np.flatnonzero(spread.any(axis=(0, 1)))
    if not len(varying):
        return family.mean(eta, extra)
    spread = spread[:, varying[:, None], varying]
    variances, axes = np.linalg.eigh(spread)
    roots = (axes * np.sqrt(np.maximum(variances, 0))[:, None, :]) @ axes.mT
    # Rows are grouped by how fine a rule they need, so that a row's result does not depend on the others.
    fineness = np.ceil(2 * np.log2(1 + variances[:, -1].clip(0, _STEP_VARIANCE))).astype(int)
    result = np.empty((len(family.levels) if family.categorical else 1, eta.shape[1]))
    for each in np.unique(fineness).tolist():
        nodes, weights = _rule(len(varying), (0.4 if len(varying) == 1 else 0.9) * 2 ** (-each / 4))
        rows = np.flatnonzero(fineness == each)
        for part in np.array_split(rows, min(len(rows) * len(nodes) // _VALUES_AT_ONCE + 1, len(rows))):
            shifted = eta[:, part, None].repeat(len(nodes), axis=2)
            shifted[varying] += np.moveaxis(roots[part] @ nodes.T, 1, 0)
            result[:, part] = family.mean(shifted, extra) @ weights
    return result


def predicted(
    family: Family,
    matrix: ModelMatrix,
    request: Request,
    eta: np.ndarray,
    extra: np.ndarray,
    factors: Sequence[np.ndarray],
) -> np.ndarray:
    """The prediction (K, n) under one set of parameters."""
    if request.scale == "link":
        return eta[: len(family.logits)]
    if request.groups == "population":
        return population_mean(family, eta, extra, matrix.spread(factors))
    return family.mean(eta, extra)


@functools.lru_cache(8)
def _rule(size: int, step: float) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights for N(0, I).

    The trapezoid rule converges geometrically here, even where a large variance makes the mean a
    near step that defeats Gauss-Hermite. Where its grid is too large, fixed Sobol points stand in.
    """
    half = int(_REACH / step)
    if size == 1 or (2 * half + 1) ** size <= 4 * _MOST_NODES:
        nodes = step * (np.indices([2 * half + 1] * size).reshape(size, -1).T - half)
        nodes = nodes[np.linalg.norm(nodes, axis=1) <= _REACH]
        weights = np.exp(-0.5 * (nodes**2).sum(axis=1))
        return nodes, weights / weights.sum()
    from scipy.stats import qmc

    nodes = qmc.MultivariateNormalQMC(np.zeros(size), seed=0).random(_MOST_NODES // 2)
    return np.vstack([nodes, -nodes]), np.full(_MOST_NODES, 1 / _MOST_NODES)
