"""From the sampler's coordinates w to the group effects u, for all levels of a factor at once, and back."""

import math
from typing import Any

from mixsift.backends.bayes.kernels.arrays import add, clear, divide, dot, set_shifted, subtract_product
from mixsift.compiled import kernel, span


@kernel
def _solve(root: Any, vectors: Any, size: int, levels: int, transposed: bool) -> None:
    """Apply each level's L⁻¹, or its transpose, in place."""
    for step in range(size):
        a = size - 1 - step if transposed else step
        target = vectors[a * levels : (a + 1) * levels]
        for done in range(step):
            b = size - 1 - done if transposed else done
            subtract_product(target, root[max(a, b) * size + min(a, b)], vectors[b * levels :])
        divide(target, root[a * size + a])


@kernel
def set_effects(precision: Any, curvature: Any, root: Any, mean: Any, w: Any, u: Any, size: int, levels: int) -> float:
    """Set L, turn `mean` from r to L⁻¹ r, set u, and give -log |L| - u'Qu / 2."""
    total = 0.0
    for a in range(size):
        for b in range(a + 1):
            target = root[a * size + b, :levels]
            set_shifted(target, precision[a, b], curvature[a * size + b])
            for k in range(b):
                subtract_product(target, root[a * size + k], root[b * size + k])
            if b < a:
                divide(target, root[b * size + b])
            else:
                for j in span(0, levels):
                    total -= 0.5 * math.log(target[j])
                    target[j] = math.sqrt(target[j])
    _solve(root, mean, size, levels, transposed=False)
    set_shifted(u, 0.0, mean)
    add(u, 1.0, w)
    _solve(root, u, size, levels, transposed=True)
    for a in range(size):
        for b in range(size):
            total -= 0.5 * precision[a, b] * dot(u[a * levels : (a + 1) * levels], u[b * levels :])
    return total


@kernel
def effects_backwards(
    small: Any, root: Any, by_root: Any, mean: Any, u: Any, by_u: Any, by_w: Any, size: int, levels: int
) -> None:
    """Set `by_w` and the slope in Q, and turn `by_u` into the slope in r."""
    set_shifted(by_w, 0.0, by_u)
    for a in range(size):
        for b in range(size):
            add(by_w[a * levels : (a + 1) * levels], -small[2, a, b], u[b * levels :])
    _solve(root, by_w, size, levels, transposed=False)
    set_shifted(by_u, 0.0, by_w)
    _solve(root, by_u, size, levels, transposed=True)
    for a in range(size):
        for b in range(a + 1):
            target = by_root[a * size + b, :levels]
            clear(target)
            if a == b:
                set_shifted(target, -1.0, target)
                divide(target, root[a * size + a])
            subtract_product(target, u[a * levels :], by_w[b * levels :])
            subtract_product(target, by_u[a * levels :], mean[b * levels :])
    for a in range(size - 1, -1, -1):
        for b in range(a, -1, -1):
            target, total = by_root[a * size + b, :levels], 0.0
            divide(target, root[b * size + b])
            if b < a:
                subtract_product(by_root[b * size + b, :levels], target, root[a * size + b])
            for k in range(b):
                subtract_product(by_root[a * size + k, :levels], target, root[b * size + k])
                if b < a:
                    subtract_product(by_root[b * size + k, :levels], target, root[a * size + k])
            for j in span(0, levels):
                total += target[j]
            total -= dot(u[a * levels : (a + 1) * levels], u[b * levels :])
            small[3, a, b] = small[3, b, a] = 0.5 * total
