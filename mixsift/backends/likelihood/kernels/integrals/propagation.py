"""Expectation propagation, for any random structure.

Each row's loss f is stood in for by a *site*, a'd + ½ d'Td with d = η - m. The sites make u normal, with mean û and
precision H = I + Λ'Z'TZΛ, and so give each row's η a mean m and a covariance V. With ρ = f - site,

    objective = ½ û'û + ½ log det H - Σ log ∫ exp(-ρ) N(d; 0, V).

Let E be the mean under one of those integrands. The sites are right when it has mean 0 and covariance V, which by
Stein's identity is when b = E ρ' and B = E ρ'' - cov ρ' vanish. Until then, b is added to a, and B to T. The objective
is stationary in the sites, so its gradient is Laplace's with a and T for g and W, and without the modes' movement.
"""

from typing import Any, NamedTuple

import numpy as np

from mixsift.backends.likelihood.kernels.descent import objective_of
from mixsift.backends.likelihood.kernels.effects import (
    add_cross_products,
    add_leverages,
    add_outer,
    add_trace,
    add_z_times,
    add_z_transposed_times,
    lambda_times,
    sandwich,
)
from mixsift.backends.likelihood.kernels.laplace import (
    CROSS,
    EFFECTS,
    INVERSE,
    MODES,
    SCRATCH,
    Z_GRADIENT,
    Laplace,
    add_slot_gradients,
    find_modes,
)
from mixsift.backends.likelihood.kernels.systems import backward, factorise_at, forward, invert
from mixsift.backends.likelihood.kernels.vectors import add_product, add_scaled, copy, dot, fill, multiply, total
from mixsift.compiled import inlined, kernel, span
from mixsift.families.elementary import choose, exp, log
from mixsift.families.rows import call_rows

_MOST_SWEEPS = 150
_AT_CENTRE, _WEIGHT, _SUM, _SCRATCH = range(4)
_LEAST_VARIANCE = 1e-3
"""A row with no variance counts as having this, so that its site is settled too."""


class Rules(NamedTuple):
    """Product Gauss-Hermite rules, each finer than the last."""

    reach: np.ndarray
    """(rules,): the largest variance that each is used for."""
    start: np.ndarray
    """(rules + 1,)"""
    nodes: np.ndarray
    """(·, R)"""
    log_weights: np.ndarray


class Propagation(NamedTuple):
    laplace: Laplace
    rules: Rules
    sites: np.ndarray
    """(R + T, n): a, then T packed."""
    centre: np.ndarray
    """(R, n): m."""
    root: np.ndarray
    """(T, n): the packed factor of V."""
    moments: np.ndarray
    """(R + T, n): b, then B packed."""
    node: np.ndarray
    """(2, R, n): d and ρ'."""
    out: np.ndarray
    """The family's `out` at one node. Its means for the slots go to `Work.derivatives`."""
    by_row: np.ndarray
    """(4, n)"""
    warm: np.ndarray
    """(1,): whether the sites are those of some earlier point."""


@objective_of(Propagation)
def _objective(model: Propagation, active: Any, x: Any, gradient: Any, precision: float) -> float:
    laplace, work, curved = model.laplace, model.laplace.work, len(model.centre)
    first, last = len(laplace.data.coefficients), len(x) - len(laplace.effects.theta_row)
    phi, theta, value = x[first:last], x[last:], np.inf
    fill(gradient, 0.0)
    for attempt in range(1 - model.warm[0], 2):
        laplace.warm[0] = False
        if attempt == 0:
            _set_fixed_part(laplace, active, x)
        elif find_modes(laplace, active, x, phi, theta, 1e-3) < np.inf:
            for k in range(len(model.sites)):
                copy(model.sites[k], work.derivatives[1 + k])
            for k in range(curved):
                copy(model.centre[k], work.eta[k])
        else:
            break
        value = _settle(model, phi, theta, precision, attempt == 0)
        if value < np.inf:
            break
    laplace.warm[0], model.warm[0] = False, value < np.inf
    if value < np.inf:
        _set_gradient(model, active, theta, gradient)
    return value


@kernel
def _set_fixed_part(laplace: Laplace, active: Any, x: Any) -> None:
    data, fixed = laplace.data, laplace.work.fixed
    for k in range(len(fixed)):
        if len(data.offset):
            copy(fixed[k], data.offset[k])
        else:
            fill(fixed[k], 0.0)
    for b in range(len(data.coefficients)):
        if active[data.coefficients[b, 0]]:
            add_scaled(fixed[data.coefficients[b, 1]], 0, x[b], data.x[data.coefficients[b, 0]], 0, fixed.shape[1])


@inlined
def _packed(a: int, b: int) -> int:
    return max(a, b) * (max(a, b) + 1) // 2 + min(a, b)


@kernel
def _settle(model: Propagation, phi: Any, theta: Any, precision: float, may_give_up: bool) -> float:
    """Update all sites at once until they are right, with shorter steps whenever that goes badly."""
    previous, length = np.inf, 1.0
    for _ in range(_MOST_SWEEPS):
        value, error = _solve(model, theta), 0.0
        if not value < np.inf:
            break
        for tile in range(len(model.laplace.rows.widths)):
            first, last = model.laplace.rows.first_row[tile], model.laplace.rows.first_row[tile + 1]
            _recentre(model, tile, first, last)
            value += _integrate(model, phi, first, last)
            error += _update_sites(model, length, first, last)
        if error < precision or previous <= error < 1e-9:
            return float(value)
        if not error < previous:
            length *= 0.6
            if may_give_up or not error < np.inf or length < 0.05:
                break
        previous = error
    return np.inf


@kernel
def _solve(model: Propagation, theta: Any) -> float:
    """Set û, from H û = -Λ'Z'(a + T(Xβ - m)), and ΛH⁻¹Λ'. Returns ½ û'û + ½ log det H."""
    laplace, sites, curved = model.laplace, model.sites, len(model.centre)
    work, rows, effects, crosses = laplace.work, laplace.rows, laplace.effects, laplace.crosses
    modes, pull, n = laplace.vectors[MODES], laplace.vectors[Z_GRADIENT], sites.shape[1]
    for a in range(curved):
        fill(work.residual[a], 0.0)
        add_scaled(work.residual[a], 0, -1.0, sites[a], 0, n)
        for b in range(curved):
            weight, residual, fixed, centre = sites[curved + _packed(a, b)], work.residual[a], work.fixed, model.centre
            for i in span(0, n):
                residual[i] += weight[i] * (centre[b, i] - fixed[b, i])
    fill(pull, 0.0)
    fill(crosses[CROSS], 0.0)
    for tile in range(len(rows.widths)):
        add_z_transposed_times(rows, effects, tile, work.residual, 0, pull)
        add_cross_products(rows, effects, tile, sites, curved, crosses[CROSS])
    half_log_det = factorise_at(laplace.system, effects, theta, crosses[CROSS], crosses[SCRATCH])
    if not half_log_det < np.inf:
        return np.inf
    lambda_times(effects, theta, True, pull, modes)
    forward(laplace.system, effects, modes)
    backward(laplace.system, effects, modes)
    lambda_times(effects, theta, False, modes, laplace.vectors[EFFECTS])
    invert(laplace.system, effects, crosses[INVERSE])
    sandwich(effects, theta, False, crosses[INVERSE], crosses[SCRATCH])
    return float(half_log_det + 0.5 * dot(modes, 0, modes, 0, len(modes)))


@kernel
def _recentre(model: Propagation, tile: int, first: int, last: int) -> None:
    """Move m to the new mean, which `Work.eta` gets too, and set V (in `Work.leverage`) and its factor."""
    laplace, work, root, curved, count = model.laplace, model.laplace.work, model.root, len(model.centre), last - first
    for k in range(len(work.eta)):
        copy(work.eta[k, first:last], work.fixed[k, first:last])
    add_z_times(laplace.rows, laplace.effects, tile, laplace.vectors[EFFECTS], work.eta)
    for b in range(curved):
        add_scaled(model.centre[b], first, -1.0, work.eta[b], first, count)
        for a in range(curved):
            add_product(
                model.sites[a], first, -1.0, model.sites[curved + _packed(a, b)], first, model.centre[b], first, count
            )
        copy(model.centre[b, first:last], work.eta[b, first:last])
    for k in range(len(root)):
        fill(work.leverage[k, first:last], 0.0)
    add_leverages(laplace.rows, laplace.effects, tile, laplace.crosses[SCRATCH], work.leverage)
    for a in range(curved):
        for b in range(a + 1):
            entry, pivot = root[_packed(a, b)], root[_packed(b, b)]
            copy(entry[first:last], work.leverage[_packed(a, b), first:last])
            for k in range(b):
                add_product(entry, first, -1.0, root[_packed(a, k)], first, root[_packed(b, k)], first, count)
            for i in span(first, last):
                entry[i] = np.sqrt(max(entry[i], 1e-30)) if a == b else entry[i] / pivot[i] * (pivot[i] > 1e-8)


@kernel
def _integrate(model: Propagation, phi: Any, first: int, last: int) -> float:
    """Set b, B and the slots' means on some rows, and return their part of the objective."""
    data, work, rules, moments = model.laplace.data, model.laplace.work, model.rules, model.moments
    curved, count, sums, widest, rule = len(model.centre), last - first, model.by_row[_SUM], 0.0, 0
    for a in range(curved):
        for i in span(first, last):
            widest = max(widest, work.leverage[_packed(a, a), i])
    while rule < len(rules.reach) - 1 and widest > rules.reach[rule]:
        rule += 1
    call_rows(data.rows_address, (work.eta, data.response, phi, model.out, first, last))
    at_centre, height = model.by_row[_AT_CENTRE], 1 + len(moments)
    copy(at_centre[first:last], model.out[0, first:last])
    fill(sums[first:last], 0.0)
    for k in range(len(moments)):
        fill(moments[k, first:last], 0.0)
    for slot in range(1, len(data.slots) + 1):
        fill(work.derivatives[-slot * height, first:last], 0.0)
    for node in range(rules.start[rule], rules.start[rule + 1]):
        _add_node(model, phi, node, first, last)
    for i in span(first, last):
        at_centre[i] -= log(sums[i])
        sums[i] = 1.0 / sums[i]
    for slot in range(1, len(data.slots) + 1):
        multiply(work.derivatives[-slot * height], first, sums, first, count)
    for k in range(len(moments)):
        multiply(moments[k], first, sums, first, count)
    for a in range(curved):
        for b in range(a + 1):
            entry = curved + _packed(a, b)
            add_product(moments[entry], first, 1.0, moments[a], first, moments[b], first, count)
            add_scaled(moments[entry], first, -1.0, model.sites[entry], first, count)
    return float(total(at_centre, first, count))


@kernel
def _add_node(model: Propagation, phi: Any, node: int, first: int, last: int) -> None:
    data, work, out, sites, moments = model.laplace.data, model.laplace.work, model.out, model.sites, model.moments
    moves, slopes, weight, curved = model.node[0], model.node[1], model.by_row[_WEIGHT], len(model.centre)
    count, at_centre, log_weight = last - first, model.by_row[_AT_CENTRE], model.rules.log_weights[node]
    for a in range(curved):
        move, eta, centre = moves[a], work.eta[a], model.centre[a]
        fill(move[first:last], 0.0)
        for b in range(a + 1):
            add_scaled(move, first, model.rules.nodes[node, b], model.root[_packed(a, b)], first, count)
        for i in span(first, last):
            eta[i] = centre[i] + move[i]
    call_rows(data.rows_address, (work.eta, data.response, phi, out, first, last))
    for a in range(curved):
        slope, own, move, loss, loss_slope = slopes[a], sites[a], moves[a], out[0], out[1 + a]
        copy(slope[first:last], own[first:last])
        for b in range(curved):
            add_product(slope, first, 1.0, sites[curved + _packed(a, b)], first, moves[b], first, count)
        for i in span(first, last):
            loss[i] -= 0.5 * (own[i] + slope[i]) * move[i]
            slope[i] = loss_slope[i] - slope[i]
    loss, sums = out[0], model.by_row[_SUM]
    for i in span(first, last):
        exponent = log_weight + at_centre[i] - loss[i]
        weight[i] = choose(exponent > -100.0, exp(exponent), 0.0)
        sums[i] += weight[i]
    for a in range(curved):
        _add_weighted(moments[a], weight, slopes[a], first, last)
        for b in range(a + 1):
            entry = curved + _packed(a, b)
            add_product(out[1 + entry], first, -1.0, slopes[a], first, slopes[b], first, count)
            _add_weighted(moments[entry], weight, out[1 + entry], first, last)
    for slot in range(1, len(data.slots) + 1):
        at = len(out) - slot * (1 + len(moments))
        _add_weighted(work.derivatives[at], weight, out[at], first, last)


@kernel
def _add_weighted(target: Any, weight: Any, values: Any, first: int, last: int) -> None:
    """A value with no weight may have overflowed."""
    for i in span(first, last):
        target[i] += choose(weight[i] > 0.0, weight[i] * values[i], 0.0)


@kernel
def _update_sites(model: Propagation, length: float, first: int, last: int) -> float:
    """Step by b and B, less far where B is large beside V⁻¹. Returns the sum of their squared standardised sizes."""
    moments, variances, curved = model.moments, model.laplace.work.leverage, len(model.centre)
    errors, steps = model.by_row[_SCRATCH], model.by_row[_WEIGHT]
    fill(errors[first:last], 0.0)
    fill(steps[first:last], 0.0)
    for a in range(curved):
        own, slope = variances[_packed(a, a)], moments[a]
        for i in span(first, last):
            errors[i] += slope[i] * slope[i] * (own[i] + _LEAST_VARIANCE / (1.0 + abs(model.sites[curved, i])))
        for b in range(curved):
            other, bend = variances[_packed(b, b)], moments[curved + _packed(a, b)]
            for i in span(first, last):
                steps[i] += bend[i] * bend[i] * own[i] * other[i]
    error = total(errors, first, last - first) + 0.5 * total(steps, first, last - first)
    for i in span(first, last):
        steps[i] = length / (1.0 + np.sqrt(steps[i]))
    for k in range(len(moments)):
        add_product(model.sites[k], first, 1.0, steps, first, moments[k], first, last - first)
    return float(error)


@kernel
def _set_gradient(model: Propagation, active: Any, theta: Any, gradient: Any) -> None:
    laplace, data, work, effects = model.laplace, model.laplace.data, model.laplace.work, model.laplace.effects
    by_theta, pull, n = gradient[len(gradient) - len(theta) :], laplace.vectors[Z_GRADIENT], model.sites.shape[1]
    for k in range(len(model.centre)):
        copy(work.residual[k], model.sites[k])
    fill(pull, 0.0)
    for tile in range(len(laplace.rows.widths)):
        add_z_transposed_times(laplace.rows, effects, tile, model.sites, 0, pull)
    add_outer(effects, 1.0, pull, laplace.vectors[MODES], by_theta)
    add_trace(effects, theta, laplace.crosses[CROSS], laplace.crosses[INVERSE], by_theta)
    add_slot_gradients(data, work, work.derivatives, False, 0, n, gradient[len(data.coefficients) :])
    for b in range(len(data.coefficients)):
        if active[data.coefficients[b, 0]]:
            gradient[b] = dot(data.x[data.coefficients[b, 0]], 0, work.residual[data.coefficients[b, 1]], 0, n)
