"""Adaptive Gauss-Hermite quadrature over nested grouping factors, with its exact gradient.

The Q effects form a chain, finest factor first, and H = LL' has no fill-in. The nodes are u = û + δ with L'δ = z, so
δ_j depends only on the z of effect j and of those above it. Each group's integral over effect j is therefore a sum of

    w_k exp(-½ u_j²) · (the product of its members' integrals over effect j - 1),

where below effect 0 are the rows, with exp(-f). The objective is log det L less the logs of the topmost integrals.
With E the mean under those terms and s = ∂h/∂u, its gradient is that of

    E h  +  (E s)' û  +  ½ tr(S H),

where S comes from differentiating the factorisation backwards from ∂/∂L_ij = [i = j] / L_jj - E δ_i (L⁻¹ s)_j.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import uintp

from mixsift.backends.likelihood.kernels.descent import objective_of
from mixsift.backends.likelihood.kernels.effects import (
    add_outer,
    add_z_times,
    add_z_transposed_times,
    lambda_times,
    sandwich,
)
from mixsift.backends.likelihood.kernels.laplace import CROSS, INVERSE, MODES, Laplace, find_modes, pull_back
from mixsift.backends.likelihood.kernels.vectors import add_product, add_scaled, copy, fill, total
from mixsift.compiled import kernel, out_of_line, span
from mixsift.families.elementary import choose, exp, log1p_and_inverse
from mixsift.families.rows import call_rows

_DELTA, _TERM, _LOG_SUM, _PULL, _SLOPE = range(5)
_SHARE, _ROW_DELTA, _PRODUCT = range(3)
_NEVER = -1e300
"""The log of a term that does not count."""


class Chain(NamedTuple):
    """The effects in the order of elimination."""

    start: np.ndarray
    """(Q,): where each is in a vector."""
    groups: np.ndarray
    """(Q,)"""
    at: np.ndarray
    """(Q, Q): where entry i, j is in a cross array. For i ≥ j it has one number for each group of j."""
    above: np.ndarray
    """A cross array: for i ≥ j, the group of i that holds each group of j."""
    group_of: np.ndarray
    """(Q, n)"""
    first_mean: np.ndarray
    """(Q + 1,): where each effect j starts in `Nested.means`, which has δ_j times: g (R), 1, and δ_0 to δ_j."""


class Nested(NamedTuple):
    laplace: Laplace
    chain: Chain
    nodes: np.ndarray
    """(points,)"""
    log_weights: np.ndarray
    """(points,): log w_k, which includes exp(½ z²)."""
    averaged: np.ndarray
    """The rows of the family's `out` that hold the first derivatives. `means` starts with them."""
    out: np.ndarray
    """The family's `out` at one node, and in the end its mean."""
    means: np.ndarray
    """(Q, ·, n): for each effect, running means over its nodes and over all the nodes below."""
    eta: np.ndarray
    """(Q, L, n): η with the δ of each effect and of those above it."""
    loadings: np.ndarray
    """(Q, R, n): ∂η/∂u_j."""
    by_row: np.ndarray
    """(3, n)"""
    vectors: np.ndarray
    """(5, vector)"""
    factor: np.ndarray
    """L, a cross array."""
    digits: np.ndarray
    """(Q,): each effect's current node."""


@objective_of(Nested)
def _objective(model: Nested, active: Any, x: Any, gradient: Any, precision: float) -> float:
    laplace, chain, vectors = model.laplace, model.chain, model.vectors
    first, last = len(laplace.data.coefficients), len(x) - len(laplace.effects.theta_row)
    phi, theta = x[first:last], x[last:]
    fill(gradient, 0.0)
    if not find_modes(laplace, active, x, phi, theta, 1e-3 * precision) < np.inf:
        return np.inf
    sandwich(laplace.effects, theta, True, laplace.crosses[CROSS], model.factor)
    value = _factorise(chain, model.factor)
    _set_loadings(model, theta)
    _integrate(model, phi)
    value -= total(vectors[_LOG_SUM], chain.start[-1], chain.groups[-1])
    _differentiate(model, theta, gradient[last:])
    _unfactorise(chain, model.factor, laplace.crosses[INVERSE])
    return float(value + pull_back(laplace, active, theta, vectors[_SLOPE], model.out, gradient))


@kernel
def _factorise(chain: Chain, matrix: Any) -> float:
    """Replace `matrix` by the factor of I + `matrix`, and return the log of its determinant."""
    at, size, log_det = chain.at, len(chain.start), 0.0
    for j in range(size):
        for g in range(chain.groups[j]):
            pivot = np.sqrt(1.0 + matrix[at[j, j] + g])
            matrix[at[j, j] + g] = pivot
            log_det += np.log(pivot)
            for i in range(j + 1, size):
                matrix[at[i, j] + g] /= pivot
                for k in range(j + 1, i + 1):
                    matrix[at[i, k] + chain.above[at[k, j] + g]] -= matrix[at[i, j] + g] * matrix[at[k, j] + g]
    return log_det


@kernel
def _unfactorise(chain: Chain, factor: Any, target: Any) -> None:
    """Replace the derivatives by L, in `target`, with S."""
    at, size = chain.at, len(chain.start)
    for j in range(size - 1, -1, -1):
        for g in range(chain.groups[j]):
            pivot, diagonal = factor[at[j, j] + g], target[at[j, j] + g]
            for i in range(j + 1, size):
                entry = target[at[i, j] + g]
                for k in range(j + 1, size):
                    entry -= target[at[i, k] + chain.above[at[min(i, k), j] + g]] * factor[at[k, j] + g]
                target[at[i, j] + g] = entry / pivot
                diagonal -= entry / pivot * factor[at[i, j] + g]
            target[at[j, j] + g] = diagonal / pivot


@kernel
def _set_loadings(model: Nested, theta: Any) -> None:
    laplace, chain, unit, effect = model.laplace, model.chain, model.vectors[_PULL], model.vectors[_SLOPE]
    for j in range(len(chain.start)):
        fill(unit, 0.0)
        fill(unit[chain.start[j] : chain.start[j] + chain.groups[j]], 1.0)
        lambda_times(laplace.effects, theta, False, unit, effect)
        for r in range(laplace.data.n_curved):
            fill(model.loadings[j, r], 0.0)
        for tile in range(len(laplace.rows.widths)):
            add_z_times(laplace.rows, laplace.effects, tile, effect, model.loadings[j])


@kernel
def _integrate(model: Nested, phi: Any) -> None:
    """Visit the nodes as an odometer does, and fold each finished effect into the one above it."""
    data, digits, size = model.laplace.data, model.digits, len(model.digits)
    for j in range(size):
        digits[j] = 0
    moved = size - 1
    while moved < size:
        for j in range(moved, -1, -1):
            _place(model, j)
        call_rows(data.rows_address, (model.eta[0], data.response, phi, model.out, 0, model.out.shape[1]))
        moved = 0
        while moved < size:
            _weigh(model, moved)
            _update_means(model, moved)
            digits[moved] += 1
            if digits[moved] < len(model.nodes):
                break
            digits[moved] = 0
            moved += 1


@kernel
def _gather(target: Any, source: Any, start: int, index: Any) -> None:
    out_of_line()
    for i in span(0, len(target)):
        target[i] = source[uintp(start + index[i])]


@kernel
def _place(model: Nested, j: int) -> None:
    """Set δ_j and η for the current node of effect j."""
    chain, factor, size, by_row = model.chain, model.factor, len(model.digits), model.by_row[_ROW_DELTA]
    deltas, start, groups = model.vectors[_DELTA], chain.start[j], chain.groups[j]
    delta = deltas[start : start + groups]
    fill(delta, model.nodes[model.digits[j]])
    for i in range(j + 1, size):
        _gather(by_row[:groups], deltas, chain.start[i], chain.above[chain.at[i, j] :])
        add_product(delta, 0, -1.0, factor, chain.at[i, j], by_row, 0, groups)
    pivots = factor[chain.at[j, j] :]
    for g in span(0, groups):
        delta[g] /= pivots[g]
    _gather(by_row, deltas, start, chain.group_of[j])
    for k in range(model.eta.shape[1]):
        copy(model.eta[j, k], model.eta[j + 1, k] if j + 1 < size else model.laplace.work.eta[k])
        if k < model.loadings.shape[1]:
            add_product(model.eta[j, k], 0, 1.0, model.loadings[j, k], 0, by_row, 0, len(by_row))


@kernel
def _weigh(model: Nested, j: int) -> None:
    """Add the current node to the sums of effect j, and set each row's share of its sum so far."""
    chain, vectors, start, groups = model.chain, model.vectors, model.chain.start[j], model.chain.groups[j]
    term, log_sum, delta = vectors[_TERM, start:], vectors[_LOG_SUM, start:], vectors[_DELTA, start:]
    modes, log_weight = model.laplace.vectors[MODES, start:], model.log_weights[model.digits[j]]
    for g in span(0, groups):
        term[g] = log_weight - 0.5 * (modes[g] + delta[g]) * (modes[g] + delta[g])
    if j == 0:
        losses, group_of = model.out[0], chain.group_of[0]
        for i in span(0, len(losses)):
            term[uintp(group_of[i])] -= losses[i]
    else:
        for g in range(chain.groups[j - 1]):
            term[chain.above[chain.at[j, j - 1] + g]] += vectors[_LOG_SUM, chain.start[j - 1] + g]
    if model.digits[j] == 0:
        fill(log_sum[:groups], _NEVER)
        for k in range(chain.first_mean[j + 1]):
            fill(model.means[j, k], 0.0)
    for g in span(0, groups):
        new, old = choose(term[g] > _NEVER, term[g], 2.0 * _NEVER), log_sum[g]
        ratio = choose(abs(new - old) < 100.0, exp(-abs(new - old)), 0.0)
        rise, larger_share = log1p_and_inverse(ratio)
        log_sum[g] = choose(new > old, new, old) + rise
        term[g] = choose(new > old, larger_share, ratio * larger_share)
    _gather(model.by_row[_SHARE], term, 0, chain.group_of[j])


@kernel
def _blend(mean: Any, share: Any, new: Any) -> None:
    out_of_line()
    for i in span(0, len(mean)):
        mean[i] = choose(share[i] > 0.0, (1.0 - share[i]) * mean[i] + share[i] * new[i], mean[i])


@kernel
def _update_means(model: Nested, j: int) -> None:
    chain, means, curved = model.chain, model.means[j], model.loadings.shape[1]
    share, delta, product = model.by_row[_SHARE], model.by_row[_ROW_DELTA], model.by_row[_PRODUCT]
    first = chain.first_mean[j]
    if j:
        _gather(delta, model.vectors[_DELTA], chain.start[j], chain.group_of[j])
    for k in range(first):
        _blend(means[k], share, model.means[j - 1, k] if j else model.out[model.averaged[k]])
    _blend(means[first + curved], share, delta)
    for k in range(curved + j + 1):
        if k < curved:
            other = model.means[j - 1, k] if j else model.out[1 + k]
        else:
            other = model.means[j - 1, chain.first_mean[k - curved] + curved] if k < curved + j else delta
        for i in span(0, len(product)):
            product[i] = delta[i] * other[i]
        _blend(means[first + k + (k >= curved)], share, product)


@kernel
def _z_transposed_times(laplace: Laplace, source: Any, first: int, target: Any) -> None:
    fill(target, 0.0)
    for tile in range(len(laplace.rows.widths)):
        add_z_transposed_times(laplace.rows, laplace.effects, tile, source, first, target)


@kernel
def _differentiate(model: Nested, theta: Any, by_theta: Any) -> None:
    """From the means: ∂ E h/∂θ, the derivatives by L in `crosses[INVERSE]`, E s, and the mean of `out`."""
    laplace, chain, means, curved = model.laplace, model.chain, model.means[-1], model.loadings.shape[1]
    effects, modes, by_factor = laplace.effects, laplace.vectors[MODES], laplace.crosses[INVERSE]
    pull, slope, moment = model.vectors[_PULL], model.vectors[_SLOPE], model.vectors[_TERM]
    mean_delta, at, start = model.vectors[_DELTA], chain.at, chain.start
    for i in range(len(start)):
        first = chain.first_mean[i]
        _z_transposed_times(laplace, means, first, pull)
        for k in range(len(theta)):
            if effects.start[effects.theta_column[k]] == start[i]:
                by_theta[k] += total(pull, effects.start[effects.theta_row[k]], chain.groups[i])
        lambda_times(effects, theta, True, pull, slope)
        for j in range(i + 1):
            for row in range(means.shape[1]):
                place = start[j] + chain.group_of[j, row]
                moment[place] = means[first + curved + 1 + j, row] + modes[place] * means[first + curved, row]
                if j == i:
                    mean_delta[place] = means[first + curved, row]
            for g in range(chain.groups[j]):
                pivot = model.factor[at[j, j] + g]
                solved = (slope[start[j] + g] + moment[start[j] + g]) / pivot
                by_factor[at[i, j] + g] = (i == j) / pivot - solved
                for k in range(j + 1, i + 1):
                    slope[start[k] + chain.above[at[k, j] + g]] -= model.factor[at[k, j] + g] * solved
    _z_transposed_times(laplace, means, 0, pull)
    add_outer(effects, 1.0, pull, modes, by_theta)
    lambda_times(effects, theta, True, pull, slope)
    add_scaled(slope, 0, 1.0, modes, 0, len(slope))
    add_scaled(slope, 0, 1.0, mean_delta, 0, len(slope))
    for k in range(len(model.averaged)):
        copy(model.out[model.averaged[k]], means[k])
