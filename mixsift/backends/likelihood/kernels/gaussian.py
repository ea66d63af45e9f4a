"""The gaussian mixed model's likelihood in θ alone, with β and σ profiled out, from cross-products.

With D = [X y] and precisions W, let R = L⁻¹Λ'Z'WD and M = D'WD - R'R = TT'. The last diagonal entry
of T is the root of the penalised residual sum of squares r², and with ν = n (or n - p for REML)

    objective = ½ log det H + ½ ν (1 + log(2π r² / ν))    [+ log det T_XX for REML]

Each column c of T'⁻¹ that enters contributes -s u' to ∂/∂Λ, with u = L'⁻¹Rc and s = Z'WDc - AΛu.
"""

from typing import Any, NamedTuple

import numpy as np

from mixsift.backends.likelihood.kernels.descent import objective_of
from mixsift.backends.likelihood.kernels.effects import (
    Effects,
    Rows,
    add_cross_products,
    add_outer,
    add_trace,
    add_z_times,
    add_z_transposed_times,
    lambda_times,
)
from mixsift.backends.likelihood.kernels.systems import add_cross_times, backward, factorise_at, forward, invert
from mixsift.backends.likelihood.kernels.vectors import add_scaled, cholesky, copy, dot, fill, solve_upper
from mixsift.compiled import entry, kernel, span

MODES, EFFECTS, Z_RESIDUAL = range(3)
INVERSE, SCRATCH = range(2)
_CANCELLATION = 1e-7


class Products(NamedTuple):
    """All that the likelihood needs from the rows."""

    x: np.ndarray
    """(P, n)"""
    y: np.ndarray
    precisions: np.ndarray
    """(1, n)"""
    gram: np.ndarray
    """(P + 1, P + 1): D'WD."""
    z_columns: np.ndarray
    """(P + 1, vector): Z'WD."""
    cross: np.ndarray
    """A."""


class Profiled(NamedTuple):
    products: Products
    rows: Rows
    effects: Effects
    system: Any
    reml: bool
    chosen: np.ndarray
    """(P + 1,): the columns in use, then the response."""
    solved: np.ndarray
    """(P + 1, vector): R."""
    triangle: np.ndarray
    """(P + 1, P + 1): T."""
    combination: np.ndarray
    """(P + 1,): c. After an evaluation it is (-β, 1), and `vectors` holds the modes."""
    vectors: np.ndarray
    crosses: np.ndarray
    residual: np.ndarray
    """(1, n): scratch."""
    factored: np.ndarray
    """(2 θ + 1,): the θ at which H was last factored, with ∂/∂θ of ½ log det H and its value."""


@entry
def fill_products(products: Products, rows: Rows, effects: Effects, scratch: Any) -> None:
    """Add Z'WD and A to `products`; `scratch` is (1, n)."""
    for tile in range(len(rows.widths)):
        add_cross_products(rows, effects, tile, products.precisions, 0, products.cross)
        for j in range(len(products.gram)):
            column = products.x[j] if j < len(products.x) else products.y
            for i in span(rows.first_row[tile], rows.first_row[tile + 1]):
                scratch[0, i] = products.precisions[0, i] * column[i]
            add_z_transposed_times(rows, effects, tile, scratch, 0, products.z_columns[j])


@objective_of(Profiled)
def _objective(model: Profiled, active: Any, theta: Any, gradient: Any, precision: float) -> float:
    triangle, vectors = model.triangle, model.vectors
    value = _log_determinant(model, theta, gradient)
    p = _reduce(model, active, theta)
    if not (value < np.inf and cholesky(triangle, p)):
        return np.inf
    for j in range(p):
        triangle[p, j] = (triangle[p, j] - dot(triangle[p], 0, triangle[j], 0, j)) / triangle[j, j]
    squares, freedom = triangle[p, p] - dot(triangle[p], 0, triangle[p], 0, p), model.residual.shape[1]
    triangle[p, p] = 1.0
    if model.reml:
        freedom -= p
        for j in range(p):
            value += np.log(triangle[j, j])
            _combine(model, theta, j)
            add_outer(model.effects, -1.0, vectors[Z_RESIDUAL], vectors[MODES], gradient)
    _combine(model, theta, p)
    if squares < _CANCELLATION * model.products.gram[len(active), len(active)]:
        squares = _squares_from_rows(model, p)
    triangle[p, p] = np.sqrt(squares)
    add_outer(model.effects, -freedom / squares, vectors[Z_RESIDUAL], vectors[MODES], gradient)
    return float(value + 0.5 * freedom * (1.0 + np.log(2.0 * np.pi * squares / freedom)))


@kernel
def _log_determinant(model: Profiled, theta: Any, gradient: Any) -> float:
    """½ log det H and its gradient. They do not depend on the fixed columns, so candidates share them."""
    factored, size, same = model.factored, len(theta), True
    for k in range(size):
        same = same and factored[k] == theta[k]
        factored[k] = theta[k]
    if not same:
        cross, crosses = model.products.cross, model.crosses
        factored[2 * size] = factorise_at(model.system, model.effects, theta, cross, crosses[SCRATCH])
        fill(factored[size : 2 * size], 0.0)
        if factored[2 * size] < np.inf:
            invert(model.system, model.effects, crosses[INVERSE])
            add_trace(model.effects, theta, cross, crosses[INVERSE], factored[size : 2 * size])
    copy(gradient, factored[size:])
    return float(factored[2 * size]) if size else 0.0


@kernel
def _reduce(model: Profiled, active: Any, theta: Any) -> int:
    """Set R and the lower triangle of M, and return the number of fixed columns."""
    chosen, solved, used = model.chosen, model.solved, 0
    for j in range(len(active) + 1):
        if j == len(active) or active[j]:
            chosen[used] = j
            lambda_times(model.effects, theta, True, model.products.z_columns[j], solved[used])
            forward(model.system, model.effects, solved[used])
            for k in range(used + 1):
                model.triangle[used, k] = model.products.gram[j, chosen[k]] - dot(
                    solved[used], 0, solved[k], 0, solved.shape[1]
                )
            used += 1
    return used - 1


@kernel
def _combine(model: Profiled, theta: Any, column: int) -> None:
    """Set c to a column of T'⁻¹, with its u, Λu and s."""
    combination, vectors, size = model.combination, model.vectors, model.vectors.shape[1]
    fill(combination, 0.0)
    combination[column] = 1.0
    solve_upper(model.triangle, combination, column + 1)
    fill(vectors[MODES], 0.0)
    fill(vectors[Z_RESIDUAL], 0.0)
    for j in range(column + 1):
        add_scaled(vectors[MODES], 0, combination[j], model.solved[j], 0, size)
        add_scaled(vectors[Z_RESIDUAL], 0, combination[j], model.products.z_columns[model.chosen[j]], 0, size)
    backward(model.system, model.effects, vectors[MODES])
    lambda_times(model.effects, theta, False, vectors[MODES], vectors[EFFECTS])
    add_cross_times(model.system, model.effects, -1.0, model.products.cross, vectors[EFFECTS], vectors[Z_RESIDUAL])


@kernel
def _squares_from_rows(model: Profiled, p: int) -> float:
    """r² summed over the rows, for fits so close that the difference of cross-products has lost its digits."""
    residual, modes, products = model.residual[0], model.vectors[MODES], model.products
    fill(residual, 0.0)
    for j in range(p + 1):
        column = products.x[model.chosen[j]] if j < p else products.y
        add_scaled(residual, 0, -model.combination[j], column, 0, len(residual))
    for tile in range(len(model.rows.widths)):
        add_z_times(model.rows, model.effects, tile, model.vectors[EFFECTS], model.residual)
    squares = dot(modes, 0, modes, 0, len(modes))
    for i in range(len(residual)):
        squares += products.precisions[0, i] * residual[i] * residual[i]
    return float(squares)
