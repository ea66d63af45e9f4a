"""The quasi-Newton optimiser, and the one door from Python to every objective."""

import functools
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np

from mixsift.backends.likelihood.kernels.vectors import cholesky, copy, dot, solve_lower, solve_upper
from mixsift.compiled import by_address, caller, entry, kernel

_OBJECTIVES: dict[type, Callable[..., float]] = {}
_COMPILED: dict[tuple[Any, ...], Any] = {}
COMPILING = threading.Lock()
call_objective = caller(numba.float64)


def objective_of(owner: type) -> Callable[[Callable[..., float]], None]:
    """Registers `function(model, active, x, gradient, precision)` for models of the NamedTuple class `owner`.

    It returns the negative log-likelihood at `x` with only the `active` fixed columns, and fills `gradient`.
    `precision` is the Newton decrement at which conditional modes count as found. A point outside the
    parameter space gives NaN or infinity.
    """
    return functools.partial(_OBJECTIVES.__setitem__, owner)


def objective_address(model: Any) -> int:
    """The objective is called by address, as linking it in would compile it twice."""
    with COMPILING:
        if (kind := _kind(model)) not in _COMPILED:
            vector = numba.float64[::1]
            signature = numba.float64(numba.typeof(model), numba.boolean[::1], vector, vector, numba.float64)
            _COMPILED[kind] = by_address(_OBJECTIVES[type(model)], signature)
    return int(_COMPILED[kind].address)


def _kind(model: Any) -> tuple[Any, ...]:
    """The classes of a model, of any model that is its first field, and of the system."""
    inner = model[0]
    return type(model), _kind(inner) if type(inner) in _OBJECTIVES else type(model.system)


class Batch(NamedTuple):
    """B problems over one vector of U parameters and one pool of P fixed columns."""

    active: np.ndarray
    """(B, P)"""
    free: np.ndarray
    """(B, U)"""
    x: np.ndarray
    """(B, U): on entry the values of the parameters that are not free; on return the optimum."""
    gradient: np.ndarray
    """(B, U)"""
    outcome: np.ndarray
    """(B, 3): the objective, the fall still predicted, and the number of evaluations."""


class Scratch(NamedTuple):
    free: np.ndarray
    """(U,)"""
    matrices: np.ndarray
    """(2, U, U)"""
    vectors: np.ndarray
    """(5, U)"""
    stop: np.ndarray
    """(1,): another thread sets it to end the work after the current evaluation."""


@entry
def descend(
    objective: int,
    model: Any,
    batch: Batch,
    centres: Any,
    hessian: Any,
    tolerance: float,
    precision: float,
    most: int,
    scratch: Scratch,
) -> None:
    """Minimise each problem by damped BFGS, until the predicted fall is below `tolerance`.

    Each starts where the quadratic with curvature `hessian` about its row of `centres` (or their only
    row) is lowest, given its pinned parameters D: x_F = centre_F - H_FF⁻¹ H_FD (x_D - centre_D).
    With nothing free it is evaluated once. It stops after `most` evaluations.
    """
    index, curvature, factor = scratch.free, scratch.matrices[0], scratch.matrices[1]
    step, trial, slope = scratch.vectors[0], scratch.vectors[1], scratch.vectors[2]
    for b in range(len(batch.x)):
        x, gradient = batch.x[b], batch.gradient[b]
        size = _start(batch.free[b], x, centres[b % len(centres)], hessian, scratch)
        value, fall, length, evaluations = np.inf, np.inf, 1.0, 0
        copy(trial, x)
        while evaluations < most and not scratch.stop[0]:
            found = call_objective(objective, (model, batch.active[b], trial, slope, precision))
            evaluations += 1
            if not found + 0.0 * dot(slope, 0, slope, 0, len(slope)) < np.inf:
                found = np.inf
            if evaluations > 1 and not found <= value - 2e-4 * length * fall + 1e-13 * abs(value) + precision:
                excess = found - value + 2.0 * length * fall
                length *= min(max(length * fall / excess, 0.1), 0.5)
                if length * fall < 1e-3 * tolerance:
                    break
            else:
                if evaluations > 1:
                    _update(size, length, gradient, scratch)
                value = found
                copy(x, trial)
                copy(gradient, slope)
                for i in range(size):
                    step[i] = -gradient[index[i]]
                fall = _newton(curvature, factor, step, size) if value < np.inf else np.inf
                if not tolerance <= fall < np.inf:
                    break
                length = 1.0
                for i in range(size):
                    length = min(length, (2.0 + abs(x[index[i]])) / abs(step[i]))
            for i in range(size):
                trial[index[i]] = x[index[i]] + length * step[i]
        batch.outcome[b, 0], batch.outcome[b, 1], batch.outcome[b, 2] = value, fall, evaluations


@kernel
def _start(free: Any, x: Any, centre: Any, hessian: Any, scratch: Scratch) -> int:
    """List the free parameters, take their part of `hessian`, and set them in `x`."""
    index, curvature, step, moved = scratch.free, scratch.matrices[0], scratch.vectors[0], scratch.vectors[3]
    size = 0
    for j in range(len(x)):
        moved[j] = 0.0 if free[j] else x[j] - centre[j]
        if free[j]:
            index[size] = j
            size += 1
    for i in range(size):
        step[i] = -dot(hessian[index[i]], 0, moved, 0, len(x))
        for j in range(size):
            curvature[i, j] = hessian[index[i], index[j]]
    usable = _newton(curvature, scratch.matrices[1], step, size) < np.inf
    for i in range(size):
        x[index[i]] = centre[index[i]] + (step[i] if usable else 0.0)
    return size


@kernel
def _newton(curvature: Any, factor: Any, step: Any, size: int) -> float:
    """step = curvature⁻¹ step; returns the fall that the quadratic predicts."""
    for i in range(size):
        for j in range(i + 1):
            factor[i, j] = curvature[i, j]
    if not cholesky(factor, size):
        return np.inf
    solve_lower(factor, step, size)
    fall = 0.5 * dot(step, 0, step, 0, size)
    solve_upper(factor, step, size)
    return float(fall)


@kernel
def _update(size: int, length: float, gradient: Any, scratch: Scratch) -> None:
    """BFGS with Powell's damping, which keeps the curvature positive where the objective is concave."""
    index, curvature, vectors = scratch.free, scratch.matrices[0], scratch.vectors
    step, slope, change, expected = vectors[0], vectors[2], vectors[3], vectors[4]
    for i in range(size):
        change[i] = (slope[index[i]] - gradient[index[i]]) / length
        expected[i] = dot(curvature[i], 0, step, 0, size)
    seen, predicted = dot(change, 0, step, 0, size), dot(expected, 0, step, 0, size)
    if seen < 0.2 * predicted:
        share = 0.8 * predicted / (predicted - seen)
        for i in range(size):
            change[i] = share * change[i] + (1.0 - share) * expected[i]
        seen = 0.2 * predicted
    for i in range(size):
        up, down = change[i] / seen, expected[i] / predicted
        for j in range(size):
            curvature[i, j] += up * change[j] - down * expected[j]
