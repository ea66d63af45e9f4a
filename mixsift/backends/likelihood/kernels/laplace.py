"""The Laplace approximation and its exact gradient, for any compiled family and random structure.

With h(u) = Σ f(η) + ½ u'u and û its minimum, the objective is h(û) + ½ log det H(û).
The parameters x are β, then φ, then θ. Of the L channels, the first R are curved, as `families/rows.py` defines.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import boolean, float64, typeof, uintp

from mixsift.backends.likelihood.kernels.descent import COMPILING, call_objective, objective_of
from mixsift.backends.likelihood.kernels.effects import (
    Effects,
    Rows,
    add_cross_products,
    add_leverages,
    add_outer,
    add_trace,
    add_z_times,
    add_z_transposed_times,
    lambda_times,
    sandwich,
)
from mixsift.backends.likelihood.kernels.systems import add_cross_times, backward, factorise_at, forward, invert
from mixsift.backends.likelihood.kernels.vectors import add_product, add_scaled, dot, fill, total
from mixsift.compiled import by_address, inlined, kernel, span
from mixsift.families.rows import call_rows, call_skew

MODES, EFFECTS, Z_GRADIENT, SLOPE, STEP, Z_RESIDUAL, ADJOINT, SHIFT = range(8)
"""The rows of `Laplace.vectors`: u, Λu, Z'g, ∂h/∂u, the Newton step, and three for the gradient."""
CROSS, INVERSE, SCRATCH = range(3)
"""The rows of `Laplace.crosses`: A, H⁻¹ and scratch."""
_MOST_STEPS = 300
_LONGEST_STEP = 6.0


class Data(NamedTuple):
    """What is known about each row, and the family's kernels."""

    x: np.ndarray
    """(P, n)"""
    coefficients: np.ndarray
    """(β, 2): each one's row of `x`, and its channel."""
    offset: np.ndarray
    """(L, n), or no rows."""
    response: np.ndarray
    slots: np.ndarray
    """(slots, 4): the fields of each `Slot`."""
    n_curved: int
    rows_address: int
    skew_address: int


class Work(NamedTuple):
    """What is computed for each row."""

    fixed: np.ndarray
    """(L, n): Xβ + offset."""
    eta: np.ndarray
    """(L, n)"""
    derivatives: np.ndarray
    """The family's `out` at the modes."""
    leverage: np.ndarray
    """(R(R+1)/2, n)"""
    residual: np.ndarray
    """(L + 1, n): the last row is scratch."""


class Laplace(NamedTuple):
    data: Data
    work: Work
    rows: Rows
    effects: Effects
    system: Any
    vectors: np.ndarray
    crosses: np.ndarray
    warm: np.ndarray
    """(1,): whether the work arrays describe the modes at some earlier point."""
    halves: np.ndarray
    """(2,): the addresses of `_find_modes` and `_pull_back`, which every objective of rows shares."""


_HALVES: dict[type, list[Any]] = {}


def compile_halves(model: Laplace) -> None:
    """Fill in `model.halves`. Linking them into each objective would compile them again for each."""
    with COMPILING:
        if (kind := type(model.system)) not in _HALVES:
            first, vector = (typeof(model), boolean[::1]), float64[::1]
            _HALVES[kind] = [
                by_address(_find_modes, float64(*first, vector, vector, vector, float64)),
                by_address(_pull_back, float64(*first, vector, vector, float64[:, ::1], vector)),
            ]
    model.halves[:] = [each.address for each in _HALVES[kind]]


@inlined
def find_modes(model: Laplace, active: Any, x: Any, phi: Any, theta: Any, precision: float) -> float:
    return float(call_objective(model.halves[0], (model, active, x, phi, theta, precision)))


@inlined
def pull_back(model: Laplace, active: Any, theta: Any, slope: Any, direct: Any, gradient: Any) -> float:
    return float(call_objective(model.halves[1], (model, active, theta, slope, direct, gradient)))


@objective_of(Laplace)
def _objective(model: Laplace, active: Any, x: Any, gradient: Any, precision: float) -> float:
    first, last = len(model.data.coefficients), len(x) - len(model.effects.theta_row)
    phi, theta, vectors = x[first:last], x[last:], model.vectors
    fill(gradient, 0.0)
    value = find_modes(model, active, x, phi, theta, precision)
    if not value < np.inf:
        return np.inf
    invert(model.system, model.effects, model.crosses[INVERSE])
    add_outer(model.effects, 1.0, vectors[Z_GRADIENT], vectors[MODES], gradient[last:])
    drift = pull_back(model, active, theta, vectors[SLOPE], model.work.derivatives, gradient)
    # The last Newton step δ was not taken. To first order it adds c'δ + ½ δ'Hδ, and Hδ is minus the slope.
    return float(value + drift - 0.5 * dot(vectors[SLOPE], 0, vectors[STEP], 0, vectors.shape[1]))


def _find_modes(model: Laplace, active: Any, x: Any, phi: Any, theta: Any, precision: float) -> float:
    """Newton's method on u, with step halving. Returns the objective, and leaves H factored."""
    system, effects, vectors, crosses = model.system, model.effects, model.vectors, model.crosses
    modes, slope, step, size = vectors[MODES], vectors[SLOPE], vectors[STEP], vectors.shape[1]
    _move_fixed_part(model, active, x, theta)
    guessed, best, decrement = model.warm[0], np.inf, np.inf
    model.warm[0] = False
    for _ in range(_MOST_STEPS):
        lambda_times(effects, theta, False, modes, vectors[EFFECTS])
        value = _sweep(model, phi) + 0.5 * dot(modes, 0, modes, 0, size)
        if not (value < best or (decrement < 1e-3 and value < np.inf)):
            if best < np.inf:
                for i in span(0, size):
                    step[i] *= 0.5
                    modes[i] -= step[i]
                decrement *= 0.5
            elif guessed:
                guessed = False
                fill(modes, 0.0)
            else:
                break
            continue
        best, previous = value, decrement
        lambda_times(effects, theta, True, vectors[Z_GRADIENT], slope)
        add_scaled(slope, 0, 1.0, modes, 0, size)
        half_log_det = factorise_at(system, effects, theta, crosses[CROSS], crosses[SCRATCH])
        convex = half_log_det < np.inf
        if not (convex or _factorise_convexified(model, theta) < np.inf):
            break
        for i in span(0, size):
            step[i] = -slope[i]
        forward(system, effects, step)
        decrement = dot(step, 0, step, 0, size)
        backward(system, effects, step)
        if convex and (decrement < precision or previous <= decrement < 1e-7):
            model.warm[0] = size > 0
            return float(value + half_log_det)
        _shorten(effects, theta, step, vectors[SHIFT])
        add_scaled(modes, 0, 1.0, step, 0, size)
    return np.inf


@kernel
def _shorten(effects: Effects, theta: Any, step: Any, scratch: Any) -> None:
    """Scale `step` down until it moves no effect further than the quadratic can be trusted."""
    lambda_times(effects, theta, False, step, scratch)
    longest = _LONGEST_STEP
    for i in span(0, len(step)):
        longest = max(longest, abs(scratch[i]))
    if longest > _LONGEST_STEP:
        for i in span(0, len(step)):
            step[i] *= _LONGEST_STEP / longest


@kernel
def _move_fixed_part(model: Laplace, active: Any, x: Any, theta: Any) -> None:
    """Set Xβ + offset, and guess the modes from the last point: H u = Λ'(A Λ₀u₀ - Z'(g₀ + W Δ)).

    Δ is the change in the fixed part. This is a Newton step that needs no pass through the family.
    """
    data, work, rows, effects, vectors = model.data, model.work, model.rows, model.effects, model.vectors
    modes, pulled = vectors[MODES], vectors[Z_GRADIENT]
    for tile in range(len(rows.widths)):
        first, last = rows.first_row[tile], rows.first_row[tile + 1]
        for k in range(len(work.eta)):
            fixed, before = work.fixed[k], work.eta[k]
            for i in span(first, last):
                before[i], fixed[i] = fixed[i], 0.0
            if len(data.offset):
                add_scaled(fixed, first, 1.0, data.offset[k], first, last - first)
            for b in range(len(data.coefficients)):
                if data.coefficients[b, 1] == k and active[data.coefficients[b, 0]]:
                    add_scaled(fixed, first, x[b], data.x[data.coefficients[b, 0]], first, last - first)
            if model.warm[0]:
                for i in span(first, last):
                    before[i], work.residual[k, i] = before[i] - fixed[i], 0.0
        if model.warm[0]:
            _subtract_weighted(work, data.n_curved, first, last)
            add_z_transposed_times(rows, effects, tile, work.residual, 0, pulled)
    if model.warm[0]:
        add_cross_times(model.system, effects, -1.0, model.crosses[CROSS], vectors[EFFECTS], pulled)
        model.warm[0] = (
            factorise_at(model.system, effects, theta, model.crosses[CROSS], model.crosses[SCRATCH]) < np.inf
        )
    if not model.warm[0]:
        fill(modes, 0.0)
        return
    lambda_times(effects, theta, True, pulled, modes)
    for i in span(0, len(modes)):
        modes[i] = -modes[i]
    forward(model.system, effects, modes)
    backward(model.system, effects, modes)


@kernel
def _subtract_weighted(work: Work, logits: int, first: int, last: int) -> None:
    """residual -= W eta."""
    for k in range(logits):
        for m in range(logits):
            weight = work.derivatives[1 + logits + max(k, m) * (max(k, m) + 1) // 2 + min(k, m)]
            add_product(work.residual[k], first, -1.0, weight, first, work.eta[m], first, last - first)


@inlined
def evaluate_tile(
    data: Data, work: Work, rows: Rows, effects: Effects, tile: int, values: Any, phi: Any, out: Any
) -> None:
    """The family's derivatives on one tile, where the random effects are `values`."""
    first, last = rows.first_row[tile], rows.first_row[tile + 1]
    eta = work.fixed
    if len(values):
        eta = work.eta
        for k in range(len(eta)):
            for i in span(first, last):
                eta[k, i] = work.fixed[k, i]
        add_z_times(rows, effects, tile, values, eta)
    call_rows(data.rows_address, (eta, data.response, phi, out, first, last))


@kernel
def _sweep(model: Laplace, phi: Any) -> float:
    """One pass over the rows: returns Σ f, and sets Z'g and A."""
    rows, effects, out = model.rows, model.effects, model.work.derivatives
    z_gradient, cross, value = model.vectors[Z_GRADIENT], model.crosses[CROSS], 0.0
    fill(z_gradient, 0.0)
    fill(cross, 0.0)
    for tile in range(len(rows.widths)):
        evaluate_tile(model.data, model.work, rows, effects, tile, model.vectors[EFFECTS], phi, out)
        value += total(out[0], rows.first_row[tile], rows.first_row[tile + 1] - rows.first_row[tile])
        add_z_transposed_times(rows, effects, tile, out, 1, z_gradient)
        add_cross_products(rows, effects, tile, out, 1 + model.data.n_curved, cross)
    return value


@kernel
def _factorise_convexified(model: Laplace, theta: Any) -> Any:
    """Factor H with |diag W| for W. Away from the modes, a family that is not log-concave can make H indefinite."""
    out, cross, first = model.work.derivatives, model.crosses[CROSS], 1 + model.data.n_curved
    for a in range(model.data.n_curved):
        for b in range(a + 1):
            weights = out[first + a * (a + 1) // 2 + b]
            for i in span(0, len(weights)):
                weights[i] = abs(weights[i]) * (a == b)
    fill(cross, 0.0)
    for tile in range(len(model.rows.widths)):
        add_cross_products(model.rows, model.effects, tile, out, first, cross)
    return factorise_at(model.system, model.effects, theta, cross, model.crosses[SCRATCH])


def _pull_back(model: Laplace, active: Any, theta: Any, slope: Any, direct: Any, gradient: Any) -> float:
    """Add the gradient of: h + ½ tr(S H) + slope'û, with S in `crosses[INVERSE]` held fixed.

    `direct` holds ∂f/∂η and ∂f/∂φ for the first part, whose θ entries the caller adds. The modes move
    as dû = -H⁻¹ d(Λ'Z'g). With t = ½ ∂(W : ZΛSΛ'Z')/∂η, c = Λ'Z't + slope and v = H⁻¹c:

        ∂/∂β = X'(g + t - WZΛv)
        ∂/∂Λ = AΛS + (Z't - AΛv) û' - Z'g v'

    Returns c'δ, for the Newton step δ that was not taken.
    """
    data, work, rows, effects, vectors = model.data, model.work, model.rows, model.effects, model.vectors
    z_residual, adjoint, shift, size = vectors[Z_RESIDUAL], vectors[ADJOINT], vectors[SHIFT], vectors.shape[1]
    logits, by_theta, drift = data.n_curved, gradient[len(gradient) - len(theta) :], 0.0
    if size:
        _skew(model, theta)
        lambda_times(effects, theta, True, z_residual, adjoint)
        add_scaled(adjoint, 0, 1.0, slope, 0, size)
        drift = dot(adjoint, 0, vectors[STEP], 0, size)
        forward(model.system, effects, adjoint)
        backward(model.system, effects, adjoint)
        lambda_times(effects, theta, False, adjoint, shift)
        add_cross_times(model.system, effects, -1.0, model.crosses[CROSS], shift, z_residual)
        add_trace(effects, theta, model.crosses[CROSS], model.crosses[INVERSE], by_theta)
        add_outer(effects, 1.0, z_residual, vectors[MODES], by_theta)
        add_outer(effects, -1.0, vectors[Z_GRADIENT], adjoint, by_theta)
    for tile in range(len(rows.widths)):
        first, last = rows.first_row[tile], rows.first_row[tile + 1]
        if size:
            for k in range(logits):
                for i in span(first, last):
                    work.eta[k, i] = 0.0
                    work.residual[k, i] += direct[1 + k, i]
            add_z_times(rows, effects, tile, shift, work.eta)
            _subtract_weighted(work, data.n_curved, first, last)
        add_slot_gradients(data, work, direct, size > 0, first, last, gradient[len(data.coefficients) :])
        for b in range(len(data.coefficients)):
            j, k = data.coefficients[b, 0], data.coefficients[b, 1]
            if active[j]:
                residual = work.residual[k] if size or k >= logits else direct[1 + k]
                gradient[b] += dot(data.x[j], first, residual, first, last - first)
    return drift


@kernel
def _skew(model: Laplace, theta: Any) -> None:
    """Set the leverages ZΛSΛ'Z', t (in `work.residual`) and Z't."""
    work, rows, effects, covariance = model.work, model.rows, model.effects, model.crosses[SCRATCH]
    sandwich(effects, theta, False, model.crosses[INVERSE], covariance)
    fill(model.vectors[Z_RESIDUAL], 0.0)
    for tile in range(len(rows.widths)):
        first, last = rows.first_row[tile], rows.first_row[tile + 1]
        for k in range(len(work.leverage)):
            for i in span(first, last):
                work.leverage[k, i] = 0.0
        add_leverages(rows, effects, tile, covariance, work.leverage)
        call_skew(
            model.data.skew_address,
            (work.derivatives, work.leverage, work.residual[: model.data.n_curved], first, last),
        )
        add_z_transposed_times(rows, effects, tile, work.residual, 0, model.vectors[Z_RESIDUAL])


@kernel
def add_slot_gradients(data: Data, work: Work, direct: Any, mixed: bool, first: int, last: int, by_phi: Any) -> None:
    """Each row's ∂/∂s = ∂f/∂s + ½ C : ∂W/∂s - (ZΛv)' ∂g/∂s, where ZΛv is in `work.eta` and C in `work.leverage`.

    It is added to the gradient of the slot's φ, and set as the residual of the slot's channel.
    """
    out, terms, size, count = work.derivatives, work.residual[len(work.eta)], data.n_curved, last - first
    height = 1 + size + len(work.leverage)
    for k in range(size, len(work.eta)):
        fill(work.residual[k, first:last], 0.0)
    for slot in range(len(data.slots)):
        phi, channel, index, sign = data.slots[slot, 0], data.slots[slot, 1], data.slots[slot, 2], data.slots[slot, 3]
        at = len(out) - (len(data.slots) - slot) * height
        source = direct[at]
        if mixed:
            source = terms
            for i in span(first, last):
                terms[i] = (
                    direct[at, i] + 0.5 * work.leverage[0, i] * out[at + 1 + size, i] - work.eta[0, i] * out[at + 1, i]
                )
            for a in range(1, size):
                add_product(terms, first, -1.0, work.eta[a], first, out[at + 1 + a], first, count)
                for b in range(a + 1):
                    entry, share = a * (a + 1) // 2 + b, 0.5 if a == b else 1.0
                    add_product(
                        terms, first, share, work.leverage[entry], first, out[at + 1 + size + entry], first, count
                    )
        if index < 0:
            if phi >= 0:
                by_phi[phi] += total(source, first, count)
            if channel >= 0:
                add_scaled(work.residual[channel], first, float(sign), source, first, count)
            continue
        which = data.response[index]
        for i in span(first, last):
            by_phi[uintp(phi + int(which[i]))] += source[i]
        for i in span(first, last if channel >= 0 else first):
            work.residual[channel + int(which[i]), i] += sign * source[i]
