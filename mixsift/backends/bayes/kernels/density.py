"""The log posterior and its gradient: one kernel for every family and random structure.

`values` lists the coefficients, the family's extra parameters, the SDs and the partial correlations
(together the *globals*), and then the group effects: factor by factor, effect by effect, level by level.
The sampler's `position` has the same layout, in coordinates where the posterior is nearly standard normal.

The globals are a linear map of it, then constrained. With Q the inverse covariance of a group's effects u,
and A and r the curvature and pull of its rows' likelihood under a fixed linearisation,

    L L' = A + Q,    u = L'⁻¹ (L⁻¹ r + w),

where w is the sampler's coordinate. That is an exact change of variables: the linearisation affects only speed.
"""

import functools
import math
import threading
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types

from mixsift.backends.bayes.kernels.arrays import add, clear, dot
from mixsift.backends.bayes.kernels.effects import effects_backwards, set_effects
from mixsift.backends.bayes.kernels.parameters import (
    INCREMENT,
    constrain,
    log_prior,
    precision_backwards,
    set_precision,
)
from mixsift.backends.bayes.kernels.rows import are_ordered, predict, rows_backwards
from mixsift.backends.bayes.kernels.tables import reader, table_of
from mixsift.compiled import by_address, span
from mixsift.families.rows import call_rows

_DOUBLES = types.CPointer(types.float64)
_LOG_DENSITY = types.int64(types.uint64, _DOUBLES, _DOUBLES, _DOUBLES, types.voidptr)
_EXPAND = types.int64(types.uint64, types.uint64, _DOUBLES, _DOUBLES, types.voidptr)
_NOT_FINITE = 4
"""Tells nutpie to count a divergence and go on."""
_COMPILING = threading.Lock()


class Density(NamedTuple):
    """All that the kernel reads and writes. `MergedRows`, `Likelihood` and `Target` describe the members."""

    address: int
    x: np.ndarray
    z: np.ndarray
    cells: np.ndarray
    offset: np.ndarray
    response: np.ndarray
    slots: np.ndarray
    counts: np.ndarray
    coefficients: np.ndarray
    logits: np.ndarray
    slot_table: np.ndarray
    n_curved: int
    n_extra: int
    first_shift: int
    kinds: np.ndarray
    shapes: np.ndarray
    lows: np.ndarray
    prior_map: np.ndarray
    priors: np.ndarray
    factors: np.ndarray
    """For each factor: its effects, its levels, and its first row in `places`, `pull` and `curvature`."""
    places: np.ndarray
    powers: np.ndarray
    curvature: np.ndarray
    pull: np.ndarray
    starts: np.ndarray
    sources: np.ndarray
    coupling: np.ndarray
    """r is `pull` less a sparse matrix (`starts`, `sources`, `coupling`) times the values before the factor's own."""
    centre: np.ndarray
    whitening: np.ndarray
    loose: np.ndarray
    stretch: np.ndarray
    """A position is first lengthened by these shares along the orthonormal directions `loose`."""
    vectors: np.ndarray
    """(9, size). The first three get the values and the gradient, and hold the position of a call from Python."""
    roots: np.ndarray
    smalls: np.ndarray
    eta: np.ndarray
    out: np.ndarray
    values_only: int


class Evaluator:
    """The log posterior, less a constant, as a C function for nutpie and as a Python one. It serves one thread."""

    def __init__(self, density: Density) -> None:
        self._density, self.table = density, table_of(density)
        with _COMPILING:
            self.function, self.expand = _compiled(numba.typeof(density))
        self.values, self.gradient, self._position = density.vectors[:3]
        self._height = np.zeros(1)
        pointers = (np.ctypeslib.as_ctypes(each) for each in (self._position, self.gradient, self._height))
        self._call = functools.partial(self.function.ctypes, len(self._position), *pointers, self.table.ctypes.data)

    def __call__(self, position: np.ndarray) -> float:
        self._position[:] = position
        self._call()
        return float(self._height[0])


def _keep_position(size: int, kept: int, position: Any, copied: Any, table: Any) -> int:
    for i in span(0, size):
        copied[i] = position[i]
    return 0


@functools.cache
def _compiled(kind: Any) -> tuple[Any, Any]:
    read = reader(kind)

    def log_posterior(count: int, given: Any, result: Any, height: Any, table: Any) -> int:
        d = read(table)
        values, gradient, slopes, mean = d.vectors[0], d.vectors[1], d.vectors[3], d.vectors[4]
        free, chain, tilt, position = d.vectors[5], d.vectors[6], d.vectors[7], d.vectors[8]
        n_globals, n_coefficients = len(d.centre), len(d.coefficients)
        for i in span(0, count):
            position[i] = given[i]
        for k in range(len(d.loose)):
            add(position, d.stretch[k] * dot(d.loose[k], position), d.loose[k])
        for a in range(n_globals):
            free[a] = d.centre[a] + dot(d.whitening[a], position)
        total = constrain(free, d.kinds, d.shapes, d.lows, values, chain, tilt)
        u, w, by_u, by_w = values[n_globals:], position[n_globals:], slopes[n_globals:], gradient[n_globals:]
        for f in range(len(d.factors)):
            size, levels, effect = d.factors[f, 0], d.factors[f, 1], d.factors[f, 2]
            first, row, small = d.factors[f, 3], d.factors[f, 4], d.smalls[f]
            total -= levels * set_precision(values, d.places[effect:], d.powers[effect:], size, small)
            for j in span(first, first + size * levels):
                rest = d.pull[j]
                for k in span(d.starts[j], d.starts[j + 1]):
                    rest -= d.coupling[k] * values[d.sources[k]]
                mean[j] = rest
            own = slice(first, first + size * levels)
            total += set_effects(small[2], d.curvature[row:], d.roots[0, row:], mean[own], w[own], u[own], size, levels)
        if d.values_only:
            return 0

        clear(slopes)
        total += log_prior(d.prior_map, d.priors, values, slopes)
        phi = values[n_coefficients : n_coefficients + d.n_extra]
        predict(values, u, d.x, d.coefficients, d.z, d.cells, d.logits, d.offset, d.eta)
        if not are_ordered(phi, d.eta, d.first_shift):
            total = -math.inf
        call_rows(d.address, (d.eta, d.response, phi, d.out, 0, len(d.counts)))
        total -= dot(d.counts, d.out[0])
        rows_backwards(d.out, d.counts, d.slot_table, d.slots, d.n_curved, d.eta, slopes[n_coefficients:])
        for c in range(n_coefficients):
            slopes[c] += dot(d.x[d.coefficients[c, 0]], d.eta[d.coefficients[c, 1]])
        for e in range(len(d.z)):
            residual, column, cell = d.eta[d.logits[e]], d.z[e], d.cells[e]
            for i in span(0, len(column)):
                by_u[cell[i]] += column[i] * residual[i]

        for f in range(len(d.factors) - 1, -1, -1):
            size, levels, effect = d.factors[f, 0], d.factors[f, 1], d.factors[f, 2]
            first, row, small = d.factors[f, 3], d.factors[f, 4], d.smalls[f]
            own, root, by_root = slice(first, first + size * levels), d.roots[0, row:], d.roots[1, row:]
            effects_backwards(small, root, by_root, mean[own], u[own], by_u[own], by_w[own], size, levels)
            precision_backwards(values, d.places[effect:], d.powers[effect:], size, small, levels, slopes)
            for j in span(first, first + size * levels):
                by_pull = by_u[j]
                for k in span(d.starts[j], d.starts[j + 1]):
                    slopes[d.sources[k]] -= d.coupling[k] * by_pull
        by_globals = gradient[:n_globals]
        clear(by_globals)
        for a in range(n_globals - 1, -1, -1):
            if d.kinds[a] == INCREMENT:
                slopes[a - 1] += slopes[a]
            add(by_globals, slopes[a] * chain[a] + tilt[a], d.whitening[a])
        for k in range(len(d.loose)):
            add(gradient, d.stretch[k] * dot(d.loose[k], gradient), d.loose[k])
        for i in span(0, count):
            result[i] = gradient[i]
        height[0] = total
        return 0 if math.isfinite(total + dot(gradient, gradient)) else _NOT_FINITE

    return by_address(log_posterior, _LOG_DENSITY, str(kind)), by_address(_keep_position, _EXPAND)
