"""The negative log-likelihood of V = R + Z G Z', for a batch of B points at once.

x holds log σ or the coefficients of `disp()`, then the parameters of `repeated()`, then θ. With M = W' R⁻¹ W and the
effects and coefficients profiled out, P = R⁻¹ - R⁻¹ W K W' R⁻¹ and P y = R⁻¹ W c. A parameter with ∂V has the slope
½ tr(P ∂V) - ½ y' P ∂V P y, where ML has V⁻¹ for the first P. The average information is ½ y' P ∂V P ∂V P y.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from mixsift.backends.likelihood.marginal.rows import Rows
from mixsift.covariances.base import Covariance
from mixsift.covariances.residual import Residual

_STEP = 1e-30
_VALUES_AT_ONCE = 2_000_000


class Solved(NamedTuple):
    """Each has the batch as its first axis."""

    value: np.ndarray
    residual: np.ndarray
    """The flat covariance of the residuals alone."""
    inverse: np.ndarray
    """R⁻¹, flat."""
    gram: np.ndarray
    """M"""
    kernel: np.ndarray
    """K, whose part for X is the covariance of the coefficients."""
    effects_kernel: np.ndarray
    """The K of V⁻¹, in which only the outer effects are profiled out."""
    combination: np.ndarray
    """c"""


class Likelihood:
    """`active` (B, p) marks the fixed columns that each point's model has."""

    def __init__(self, rows: Rows, residual: Residual | None, places: np.ndarray, reml: bool) -> None:
        """`places` has each row's visit, as `residual` knows it."""
        self.rows, self.residual, self.reml, self.patterns = rows, residual, reml, rows.patterns
        self.scale = slice(rows.disp.shape[1])
        self.shape = slice(self.scale.stop, self.scale.stop + (residual.n_params if residual else 0))
        self.size = self.shape.stop + rows.structure.n_theta
        self.theta = slice(self.shape.stop, self.size)
        self.blocks = [
            (slice(self.shape.stop + at.theta.start, self.shape.stop + at.theta.stop), block.covariance)
            for at, block in zip(rows.structure.placed, rows.structure.blocks, strict=True)
        ]
        self.visits = places[self.patterns.first], places[self.patterns.second]
        self.batch_size = max(_VALUES_AT_ONCE // ((len(self.patterns.first) + rows.width**2) * max(self.size, 1)), 1)

    def constant(self, active: np.ndarray) -> np.ndarray:
        """The log-likelihood is this less the value."""
        rows = self.rows
        freedom = rows.n - self.reml * active.sum(axis=1)
        units = self.reml * active @ np.log(np.diag(rows.to_user))
        return np.asarray(rows.log_jacobian + units - freedom * np.log(np.sqrt(2 * np.pi) * rows.spread))

    def solve(self, x: np.ndarray, active: np.ndarray) -> Solved:
        rows, outer = self.rows, self.rows.n_outer
        flat = residual = self._scales(x)
        if self.residual:
            flat = residual = residual * self.residual.between(self.residual.value(x[:, self.shape]), *self.visits)
        loadings = np.zeros((len(x), rows.width, rows.width - 1))
        np.einsum("bii->bi", loadings[:, outer:-1, outer:])[:] = active
        for (own, covariance), effects, products in zip(self.blocks, rows.effects, rows.z_products, strict=True):
            if not effects.columns:
                flat = flat + _covariance(covariance, x[:, own]).reshape(len(x), -1) @ products.T
        if outer:
            loadings[:, :outer, :outer] = self._outer_factor(x)
        inverse, logdet = self.patterns.inverted(flat)
        gram = rows.sandwich(inverse)
        system = loadings.mT @ gram @ loadings
        np.einsum("bii->bi", system)[:] += np.concatenate([np.ones((len(x), outer)), ~active], axis=1)
        kernel, whole = _profiled(system, loadings)
        effects_kernel, part = _profiled(system[:, :outer, :outer], loadings[..., :outer]) if outer else (0 * gram, 0)
        response = np.concatenate([np.zeros((len(x), outer)), rows.fitted * ~active, np.ones((len(x), 1))], axis=1)
        pull = gram @ response[..., None]
        combination = response - (kernel @ pull)[..., 0]
        squares = (combination * pull[..., 0]).sum(axis=1)
        value = 0.5 * (logdet + (whole if self.reml else part) + squares)
        value[~(np.isfinite(value + whole) & (squares > -1e-9))] = np.inf
        return Solved(value, residual, inverse, gram, kernel, effects_kernel, combination)

    def _outer_factor(self, x: np.ndarray) -> np.ndarray:
        """(B, q, q): a root of the covariance of the outer effects."""
        found = np.zeros((len(x), self.rows.n_outer, self.rows.n_outer))
        for (own, covariance), (_, _, levels, columns) in zip(self.blocks, self.rows.effects, strict=True):
            if columns:
                found[:, columns, columns] = np.kron(np.eye(levels)[None], _factor(covariance, x[:, own]))
        return found

    def _scales(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(self.rows.weights * np.exp(x[:, self.scale] @ self.rows.disp_sums.T))

    def block_slopes(self, x: np.ndarray) -> list[np.ndarray]:
        """For each block, ∂G (B, its parameters, k, k)."""
        return [_slopes(partial(_covariance, covariance), x[:, own]) for own, covariance in self.blocks]

    def slopes(self, x: np.ndarray, solved: Solved, by_block: list[np.ndarray]) -> np.ndarray:
        """∂R (B, E, parameters), which is zero for an outer block."""
        parts = [solved.residual[..., None] * self.rows.disp_sums]
        if residual := self.residual:
            if residual.in_time:
                changes = _slopes(lambda each: residual.between(residual.value(each), *self.visits), x[:, self.shape])
            else:
                changes = residual.between(_slopes(residual.value, x[:, self.shape]), *self.visits)
            parts.append((changes * self._scales(x)[:, None]).mT)
        for changes, effects, products in zip(by_block, self.rows.effects, self.rows.z_products, strict=True):
            parts.append(products @ changes.reshape(*changes.shape[:2], -1).mT * (not effects.columns))
        return np.concatenate(parts, axis=2)

    def evaluate(self, x: np.ndarray, active: np.ndarray, *, informed: bool = False) -> tuple[np.ndarray, ...]:
        """The values and gradients and, if `informed`, the average information."""
        step = self.batch_size
        with np.errstate(all="ignore"):
            if len(x) <= step:
                return self._evaluate(x, active, informed)
            found = [self._evaluate(x[at:][:step], active[at:][:step], informed) for at in range(0, len(x), step)]
        return tuple(map(np.concatenate, zip(*found, strict=True)))

    def _evaluate(self, x: np.ndarray, active: np.ndarray, informed: bool) -> tuple[np.ndarray, ...]:
        rows, times, solved = self.rows, self.patterns.times, self.solve(x, active)
        value, _, inverse, gram, kernel, effects_kernel, combination = solved
        by_block = self.block_slopes(x)
        slopes, squares = self.slopes(x, solved, by_block), combination[:, :, None] * combination[:, None, :]
        middle = (kernel if self.reml else effects_kernel) + squares
        seen = times(inverse, times(inverse, rows.scatter(middle)[..., None]))[..., 0]
        gradient = 0.5 * ((self.patterns.entry_counts * inverse - seen)[:, None] @ slopes)[:, 0]
        moves = np.zeros((len(x), self.size, rows.width))
        if rows.n_outer:
            left, pull = gram - gram @ middle @ gram, (gram @ combination[..., None])[..., 0]
            for (own, _), changes, (z, _, levels, columns) in zip(self.blocks, by_block, rows.effects, strict=True):
                if columns:
                    shape = len(x), levels, z.shape[1]
                    within = np.einsum("bgigj->bij", left[:, columns, columns].reshape(*shape, *shape[1:]))
                    gradient[:, own] = 0.5 * np.einsum("brij,bij->br", changes, within)
                    moved = pull[:, None, columns].reshape(len(x), 1, *shape[1:]) @ changes
                    moves[:, own, columns] = moved.reshape(*moved.shape[:2], -1)
        if not informed:
            return value, gradient
        weighted = times(inverse, times(inverse, slopes))
        information = weighted.mT @ times(times(rows.scatter(squares), inverse[..., None])[..., 0], slopes)
        pulls = (rows.sandwich(weighted.mT) @ combination[:, None, :, None])[..., 0]
        if rows.n_outer:
            information += pulls @ moves.mT
            pulls = pulls + moves @ gram
            information += moves @ pulls.mT
        return value, gradient, 0.5 * (information - pulls @ kernel @ pulls.mT)


def _slopes(function: Callable[[np.ndarray], np.ndarray], at: np.ndarray) -> np.ndarray:
    """By complex steps, with the parameters as the second axis."""
    return np.asarray(function(at[:, None] + 1j * _STEP * np.eye(at.shape[1])).imag / _STEP)


def _factor(covariance: Covariance, parameters: np.ndarray) -> np.ndarray:
    """F, (..., k, k), for parameters (..., n_params)."""
    batch, places = parameters.shape[:-1], covariance.entries
    entries = np.empty((len(places), *batch), parameters.dtype)
    covariance.fill(np.moveaxis(parameters, -1, 0), covariance.size, covariance.hom, entries)
    factor = np.zeros((*batch, covariance.size, covariance.size), parameters.dtype)
    factor[..., [i for i, _ in places], [j for _, j in places]] = np.moveaxis(entries, 0, -1)
    return factor


def _covariance(covariance: Covariance, parameters: np.ndarray) -> np.ndarray:
    factor = _factor(covariance, parameters)
    return np.asarray(factor @ factor.mT)


def _profiled(system: np.ndarray, loadings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`loadings` `system`⁻¹ `loadings`', and the log determinant, which is infinite where there is no inverse."""
    sign, logdet = np.linalg.slogdet(system)
    is_regular = (sign > 0) & np.isfinite(logdet)
    if not is_regular.all():
        system, logdet[~is_regular] = np.where(is_regular[:, None, None], system, np.eye(system.shape[1])), np.inf
    return loadings @ np.linalg.inv(system) @ loadings.mT, logdet
