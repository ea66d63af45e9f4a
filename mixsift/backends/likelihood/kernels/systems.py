"""What the solvers ask of H = LL', and its version for one grouping factor, where H is block diagonal."""

from typing import Any, NamedTuple

import numpy as np
from numba import uintp

from mixsift.backends.likelihood.kernels.effects import AT, Effects, sandwich
from mixsift.backends.likelihood.kernels.vectors import add_product, copy, fill, multiply, total
from mixsift.compiled import entry, generic, kernel
from mixsift.families.elementary import log


@generic
def factorise(system: Any, effects: Effects, matrix: Any) -> Any:
    """Factor I + `matrix`, a cross array, and return ½ log det, or NaN if it is not positive definite."""


@generic
def forward(system: Any, effects: Effects, vector: Any) -> None:
    """vector = L⁻¹ vector."""


@generic
def backward(system: Any, effects: Effects, vector: Any) -> None:
    """vector = L'⁻¹ vector."""


@generic
def invert(system: Any, effects: Effects, target: Any) -> None:
    """Fill the cross array `target` from H⁻¹."""


@generic
def add_cross_times(system: Any, effects: Effects, scale: float, cross: Any, vector: Any, target: Any) -> None:
    """target += scale · cross vector."""


@kernel
def factorise_at(system: Any, effects: Effects, theta: Any, cross: Any, scratch: Any) -> Any:
    """Factor H = I + Λ'AΛ for A in `cross`."""
    sandwich(effects, theta, True, cross, scratch)
    return factorise(system, effects, scratch)


class Blocks(NamedTuple):
    """Every group's Q by Q factor, worked on for all groups at once."""

    factor: np.ndarray
    """A cross array of L, with the reciprocals of its diagonal."""
    logs: np.ndarray
    """(groups,): scratch."""


@factorise.register(Blocks)
def _factorise(system: Blocks, effects: Effects, matrix: Any) -> float:
    factor, groups, pairs = system.factor, len(system.logs), effects.pairs
    copy(factor, matrix)
    half_log_det = 0.0
    for j in range(len(pairs)):
        pivot = pairs[j, j, AT]
        for i in range(j, len(pairs)):
            for k in range(j):
                add_product(factor, pairs[i, j, AT], -1.0, factor, pairs[i, k, AT], factor, pairs[j, k, AT], groups)
            if i > j:
                multiply(factor, pairs[i, j, AT], factor, pivot, groups)
                continue
            for g in range(groups):
                root = np.sqrt(1.0 + factor[uintp(pivot + g)])
                factor[uintp(pivot + g)], system.logs[uintp(g)] = 1.0 / root, log(root)
            half_log_det += total(system.logs, 0, groups)
    return half_log_det


@forward.register(Blocks)
def _forward(system: Blocks, effects: Effects, vector: Any) -> None:
    groups, pairs = len(system.logs), effects.pairs
    for i in range(len(pairs)):
        for k in range(i):
            add_product(vector, i * groups, -1.0, system.factor, pairs[i, k, AT], vector, k * groups, groups)
        multiply(vector, i * groups, system.factor, pairs[i, i, AT], groups)


@backward.register(Blocks)
def _backward(system: Blocks, effects: Effects, vector: Any) -> None:
    groups, pairs = len(system.logs), effects.pairs
    for i in range(len(pairs) - 1, -1, -1):
        for k in range(i + 1, len(pairs)):
            add_product(vector, i * groups, -1.0, system.factor, pairs[k, i, AT], vector, k * groups, groups)
        multiply(vector, i * groups, system.factor, pairs[i, i, AT], groups)


@invert.register(Blocks)
def _invert(system: Blocks, effects: Effects, target: Any) -> None:
    """Takahashi's recurrence: S_ij = (δ_ij / L_jj - Σ_{k>j} L_kj S_ik) / L_jj."""
    factor, groups, pairs = system.factor, len(system.logs), effects.pairs
    fill(target, 0.0)
    for j in range(len(pairs) - 1, -1, -1):
        pivot = pairs[j, j, AT]
        for g in range(groups):
            target[uintp(pivot + g)] = factor[uintp(pivot + g)]
        for i in range(len(pairs) - 1, j - 1, -1):
            for k in range(j + 1, len(pairs)):
                add_product(target, pairs[i, j, AT], -1.0, factor, pairs[k, j, AT], target, pairs[i, k, AT], groups)
            multiply(target, pairs[i, j, AT], factor, pivot, groups)


@add_cross_times.register(Blocks)
def _add_cross_times(system: Blocks, effects: Effects, scale: float, cross: Any, vector: Any, target: Any) -> None:
    groups, pairs = len(system.logs), effects.pairs
    for i in range(len(pairs)):
        for k in range(len(pairs)):
            add_product(target, i * groups, scale, cross, pairs[i, k, AT], vector, k * groups, groups)


@entry
def solve(system: Any, effects: Effects, vectors: Any) -> None:
    """Multiply each row of `vectors` by H⁻¹."""
    for k in range(len(vectors)):
        forward(system, effects, vectors[k])
        backward(system, effects, vectors[k])
