"""Adaptive Gauss-Hermite quadrature over one grouping factor, with its exact gradient.

Each group's nodes are u_k = û + L'⁻¹ z_k, and its objective is log det L - log Σ_k w_k exp(-h(u_k)).
With E the mean under the normalised terms of that sum, the gradient is that of

    E h  +  (E ∂h/∂u)' û  +  ½ tr(S H),     S = L'⁻¹ (I - N) L⁻¹,

where the symmetric N has N_ab = E z_a (L⁻¹ ∂h/∂u)_b for a ≥ b. That is the Laplace gradient with other inputs.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import uintp

from mixsift.backends.likelihood.kernels.descent import objective_of
from mixsift.backends.likelihood.kernels.effects import AT, add_z_transposed_times, collect, lambda_times, spread
from mixsift.backends.likelihood.kernels.laplace import INVERSE, MODES, Laplace, evaluate_tile, find_modes, pull_back
from mixsift.backends.likelihood.kernels.systems import backward, forward
from mixsift.backends.likelihood.kernels.vectors import add_product, add_scaled, dot, fill, multiply
from mixsift.compiled import kernel, span
from mixsift.families.elementary import choose, exp, log

_NODE, _EFFECTS, _Z_GRADIENT, _SLOPE, _MEAN_SLOPE = range(5)
_AT_MODE, _TERM, _SUM = range(3)


class Quadrature(NamedTuple):
    laplace: Laplace
    nodes: np.ndarray
    """(nodes, Q): z_k."""
    log_weights: np.ndarray
    """(nodes,): log w_k, which includes exp(½ z'z)."""
    averaged: np.ndarray
    """The rows of the family's `out` that hold the first derivatives."""
    out: np.ndarray
    """The family's `out` at one node, and in the end its mean."""
    sums: np.ndarray
    """(averaged, n)"""
    vectors: np.ndarray
    """(5, Q · groups)"""
    by_group: np.ndarray
    """(3, groups)"""
    by_theta: np.ndarray
    """(θ, groups): sums for E (Z'g) u'."""
    square: np.ndarray
    """(2, Q, Q · groups): N, and scratch."""


@objective_of(Quadrature)
def _objective(model: Quadrature, active: Any, x: Any, gradient: Any, precision: float) -> float:
    laplace, groups = model.laplace, model.by_group.shape[1]
    first, last = len(laplace.data.coefficients), len(x) - len(model.by_theta)
    phi, theta, sums = x[first:last], x[last:], model.by_group[_SUM]
    fill(gradient, 0.0)
    value = find_modes(laplace, active, x, phi, theta, 1e-3 * precision)
    if not value < np.inf:
        return np.inf
    _reset(model)
    for node in range(len(model.nodes)):
        _add_node(model, node, phi, theta)
    for g in span(0, groups):
        value -= log(sums[g])
        sums[g] = 1.0 / sums[g]
    for k in range(len(theta)):
        gradient[last + k] = dot(model.by_theta[k], 0, sums, 0, groups)
    _normalise(model)
    return float(value + pull_back(laplace, active, theta, model.vectors[_MEAN_SLOPE], model.out, gradient))


@kernel
def _reset(model: Quadrature) -> None:
    """Clear the sums, and set each group's h(û), which every term is measured from."""
    rows, modes, at_mode = model.laplace.rows, model.laplace.vectors[MODES], model.by_group[_AT_MODE]
    values, groups = model.laplace.work.derivatives[0], len(at_mode)
    for array in (model.sums, model.vectors, model.by_group, model.by_theta, model.square[0]):
        for k in range(len(array)):
            fill(array[k], 0.0)
    for tile in range(len(rows.widths)):
        collect(rows, tile, 0, values, values, values, 0, at_mode, 0)
    for e in range(model.nodes.shape[1]):
        add_product(at_mode, 0, 0.5, modes, e * groups, modes, e * groups, groups)


@kernel
def _add_node(model: Quadrature, node: int, phi: Any, theta: Any) -> None:
    laplace, vectors, out, z = model.laplace, model.vectors, model.out, model.nodes[node]
    rows, effects, term = laplace.rows, laplace.effects, model.by_group[_TERM]
    u, z_gradient, slope, groups = vectors[_NODE], vectors[_Z_GRADIENT], vectors[_SLOPE], len(term)
    for e in range(len(z)):
        for g in range(groups):
            u[uintp(e * groups + g)] = z[e]
    backward(laplace.system, effects, u)
    add_scaled(u, 0, 1.0, laplace.vectors[MODES], 0, len(u))
    lambda_times(effects, theta, False, u, vectors[_EFFECTS])
    fill(term, 0.0)
    fill(z_gradient, 0.0)
    for tile in range(len(rows.widths)):
        evaluate_tile(laplace.data, laplace.work, rows, effects, tile, vectors[_EFFECTS], phi, out)
        collect(rows, tile, 0, out[0], out[0], out[0], 0, term, 0)
        add_z_transposed_times(rows, effects, tile, out, 1, z_gradient)
    for e in range(len(z)):
        add_product(term, 0, 0.5, u, e * groups, u, e * groups, groups)
    for g in span(0, groups):
        exponent = model.log_weights[node] + model.by_group[_AT_MODE, g] - term[g]
        term[g] = choose(exponent > -100.0, exp(exponent), 0.0)
    add_scaled(model.by_group[_SUM], 0, 1.0, term, 0, groups)
    for tile in range(len(rows.widths)):
        for k in range(len(model.averaged)):
            spread(rows, tile, 0, term, 0, 1.0, out[model.averaged[k]], out[0], 1, model.sums[k])
    for e in range(len(z)):
        multiply(z_gradient, e * groups, term, 0, groups)
    for k in range(len(theta)):
        a, b = effects.theta_row[k], effects.theta_column[k]
        add_product(model.by_theta[k], 0, 1.0, z_gradient, a * groups, u, b * groups, groups)
    lambda_times(effects, theta, True, z_gradient, slope)
    for e in range(len(z)):
        add_product(slope, e * groups, 1.0, term, 0, u, e * groups, groups)
    add_scaled(vectors[_MEAN_SLOPE], 0, 1.0, slope, 0, len(slope))
    for e in range(len(z)):
        add_scaled(model.square[0, e], 0, z[e], slope, 0, len(slope))


@kernel
def _normalise(model: Quadrature) -> None:
    """Turn the sums into means, and put S where the Laplace gradient expects H⁻¹."""
    laplace, inverse_sum, size = model.laplace, model.by_group[_SUM], model.nodes.shape[1]
    rows, effects, groups = laplace.rows, laplace.effects, len(inverse_sum)
    moments, scratch = model.square[0], model.square[1]
    for k in range(len(model.averaged)):
        fill(model.out[model.averaged[k]], 0.0)
        for tile in range(len(rows.widths)):
            spread(rows, tile, 0, inverse_sum, 0, 1.0, model.sums[k], model.sums[k], 1, model.out[model.averaged[k]])
    for a in range(size):
        multiply(model.vectors[_MEAN_SLOPE], a * groups, inverse_sum, 0, groups)
        forward(laplace.system, effects, moments[a])
    for a in range(size):
        for b in range(size):
            for g in range(groups):
                moment = moments[max(a, b), min(a, b) * groups + g]
                scratch[a, b * groups + g] = (1.0 if a == b else 0.0) - moment * inverse_sum[g]
        backward(laplace.system, effects, scratch[a])
    for a in range(size):
        for b in range(size):
            for g in range(groups):
                moments[a, b * groups + g] = scratch[b, a * groups + g]
        backward(laplace.system, effects, moments[a])
        for b in range(a + 1):
            for g in range(groups):
                laplace.crosses[INVERSE, effects.pairs[a, b, AT] + g] = moments[a, b * groups + g]
