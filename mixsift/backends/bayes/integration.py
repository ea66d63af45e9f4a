"""Integrates group effects out of the likelihood, for each draw, by adaptive quadrature over nested factors."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mixsift.backends.bayes.draws import Draws
from mixsift.backends.bayes.rows import Factor, Likelihood, MergedRows, by_draw
from mixsift.backends.gauss_hermite import product_rule

_POINTS = {1: 15, 2: 7, 3: 5, 4: 3, 5: 3}
"""Gauss-Hermite points in each dimension, by the number of dimensions."""
_SOBOL_POINTS, _SETTLED, _MOST_STEPS, _CHUNK = 256, 0.1, 12, 400_000


class _Level(NamedTuple):
    """One factor, on rows that are sorted by group."""

    factor: Factor
    of_row: np.ndarray
    parent: np.ndarray
    """Each group's group at the level above."""
    children: np.ndarray
    """Where each group starts among the groups of the level below, or among the rows."""
    nodes: np.ndarray
    log_weights: np.ndarray


class _Normal(NamedTuple):
    """A group's effects given those above them are about `mean - gain @ above + root @ standard normal`."""

    mean: np.ndarray
    gain: np.ndarray
    root: np.ndarray


def integrated(
    likelihood: Likelihood, rows: MergedRows, draws: Draws, factors: Sequence[Factor], codes: Sequence[np.ndarray]
) -> np.ndarray:
    """The log-likelihood, (draws, groups), of each group of the first factor, without the effects of `factors`.

    Each factor is nested in the one before. `codes` number each one's groups, from 0 and without gaps.
    """
    order = np.lexsort(codes[::-1])
    rows, levels = rows.take(order), _levels(likelihood, factors, [each[order] for each in codes])
    others = rows.z.copy()
    for factor in factors:
        others[factor.effects] = 0
    start = likelihood.predict(rows, draws.coef.mean(axis=0)[None], draws.effects.mean(axis=0)[None])
    roots = [_covariance_roots(factor, draws) for factor in factors]
    phi, size = by_draw(likelihood.family.to_phi, draws.extra), sum(factor.size for factor in factors)
    step, parts = max(_CHUNK // (len(order) * size**2), 1), []
    for part in (slice(first, first + step) for first in range(0, len(phi), step)):
        rest = likelihood.predict(rows._replace(z=others), draws.coef[part], draws.effects[part])
        parts.append(_Integral(likelihood, rows, levels, [each[part] for each in roots], phi[part]).of(rest, start))
    return np.concatenate(parts)


def _covariance_roots(factor: Factor, draws: Draws) -> np.ndarray:
    roots = np.zeros((len(draws.coef), factor.size, factor.size))
    for index, part in factor.blocks.items():
        roots[:, part, part] = draws.factors[index]
    return roots


def _levels(likelihood: Likelihood, factors: Sequence[Factor], codes: Sequence[np.ndarray]) -> list[_Level]:
    fresh = [np.r_[True, each[1:] != each[:-1]] for each in codes]
    of_row = [np.zeros(len(codes[0]), np.intp), *(np.cumsum(each) - 1 for each in fresh), np.arange(len(codes[0]))]
    points = 1 if likelihood.family.laplace_is_exact else _POINTS.get(sum(factor.size for factor in factors), 3)
    return [
        _Level(factor, of_row[k + 1], of_row[k][fresh[k]], of_row[k + 2][fresh[k]], *_rule(factor.size, points))
        for k, factor in enumerate(factors)
    ]


def _rule(size: int, points: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes, and the logs of their weights over the standard normal density less its constant."""
    if points**size <= _SOBOL_POINTS:
        return product_rule(points, size)
    from scipy.stats import qmc

    half = qmc.MultivariateNormalQMC(np.zeros(size), seed=0).random(_SOBOL_POINTS // 2)
    half = half @ np.linalg.inv(np.linalg.cholesky(half.T @ half / len(half))).T
    nodes = np.vstack([half, -half])
    return nodes, 0.5 * (nodes**2).sum(axis=1) - math.log(_SOBOL_POINTS)


class _Integral:
    """The work for some of the draws. Arrays are (draws, groups, effects, ...)."""

    def __init__(
        self, likelihood: Likelihood, rows: MergedRows, levels: list[_Level], roots: list[np.ndarray], phi: np.ndarray
    ) -> None:
        self.likelihood, self.rows, self.levels, self.phi = likelihood, rows, levels, phi
        self.whiteners = [np.linalg.inv(root) for root in roots]

    def of(self, rest: np.ndarray, start: np.ndarray) -> np.ndarray:
        """`rest` is the linear predictor without the effects, and `start` a guess at it with them."""
        eta, curved = rest.copy(), self.likelihood.n_curved
        eta[:, :curved] = start[:, :curved]
        for _ in range(_MOST_STEPS):
            normals, moved, above = self._approximate(rest, eta), rest, np.empty((len(rest), 1, 0))
            for level, normal in zip(self.levels, normals, strict=True):
                above = above[:, level.parent]
                mode = normal.mean - _apply(normal.gain, above)
                moved, above = self._shifted(moved, level, mode), np.concatenate([above, mode], axis=-1)
            step = (moved - eta) / self.likelihood.units
            if self.likelihood.family.laplace_is_exact or np.abs(step).max() < _SETTLED:
                break
            eta = eta + np.clip(step, -1, 1) * self.likelihood.units
        return self._sum(normals, 0, rest, np.empty((len(rest), 1, 0)))

    def _approximate(self, rest: np.ndarray, eta: np.ndarray) -> list[_Normal]:
        pulls, weights = self.likelihood.linearised(self.rows, eta, self.phi)
        pulls = pulls - np.einsum("sabn,sbn->san", weights, rest[:, : self.likelihood.n_curved])
        effects = np.r_[tuple(level.factor.effects for level in self.levels)]
        z, logits = self.rows.z[effects], self.likelihood.logits[effects]
        pull = np.moveaxis(pulls[:, logits] * z, -1, 1)
        curvature = np.moveaxis(weights[:, logits[:, None], logits] * (z[:, None] * z), -1, 1)
        normals = []
        for level, whitener in zip(self.levels[::-1], self.whiteners[::-1], strict=True):
            pull, curvature = (np.add.reduceat(each, level.children, axis=1) for each in (pull, curvature))
            own, above = slice(-level.factor.size, None), slice(-level.factor.size)
            precision, across = curvature[..., own, own] + (whitener.mT @ whitener)[:, None], curvature[..., own, above]
            root = precision**-0.5 if level.factor.size == 1 else np.linalg.inv(np.linalg.cholesky(precision)).mT
            normal = _Normal(_apply(root, _apply(root.mT, pull[..., own])), root @ (root.mT @ across), root)
            pull = pull[..., above] - _apply(across.mT, normal.mean)
            curvature = curvature[..., above, above] - across.mT @ normal.gain
            normals.append(normal)
        return normals[::-1]

    def _shifted(self, eta: np.ndarray, level: _Level, effects: np.ndarray) -> np.ndarray:
        eta, own = eta.copy(), level.factor.effects
        for k, (logit, column) in enumerate(zip(self.likelihood.logits[own], self.rows.z[own], strict=True)):
            eta[:, logit] += np.take(effects[..., k], level.of_row, axis=1) * column
        return eta

    def _sum(self, normals: list[_Normal], depth: int, eta: np.ndarray, above: np.ndarray) -> np.ndarray:
        if depth == len(self.levels):
            rows = self.rows
            logliks = rows.constants - self.likelihood.derivatives(rows, eta, self.phi, 1)[:, 0]
            return np.asarray(np.fmax(logliks, -1e200) * rows.counts)
        level, normal, whitener = self.levels[depth], normals[depth], self.whiteners[depth]
        above = above[:, level.parent]
        mode = normal.mean - _apply(normal.gain, above)
        total = np.full(mode.shape[:2], -np.inf)
        for node, log_weight in zip(level.nodes, level.log_weights, strict=True):
            effects = mode + np.einsum("sjab,b->sja", normal.root, node)
            below = self._sum(
                normals, depth + 1, self._shifted(eta, level, effects), np.concatenate([above, effects], -1)
            )
            prior = -0.5 * ((effects @ whitener.mT) ** 2).sum(axis=-1)
            total = np.logaddexp(total, np.add.reduceat(below, level.children, axis=1) + prior + log_weight)
        return np.asarray(total + _log_determinant(normal.root) + _log_determinant(whitener)[:, None])


def _apply(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.asarray(np.einsum("...ab,...b->...a", matrices, vectors))


def _log_determinant(triangles: np.ndarray) -> np.ndarray:
    return np.asarray(np.log(np.diagonal(triangles, axis1=-2, axis2=-1)).sum(axis=-1))
