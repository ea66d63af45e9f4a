"""Sums over the Conway-Maxwell-Poisson distribution with mean μ.

The weight of a count j is exp(θ (j - c) - ν L(j)), where c is the count nearest μ, and L(j) is log j! less a straight
line that makes it small near c and zero at c. The weights are log-concave, so each sum runs outwards from c until they
are negligible. Where they form a wide bell far from zero, every few of them give the same sum. Where they
reach from zero into a long tail, a smooth window hands the sum over to an integral on a grid that is even in log j.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from mixsift.compiled import entry, inlined, kernel
from mixsift.families.elementary import HALF_LOG_2PI, exp, log, log1p, log_near_one

VARIANCE, TAILS, DRAW = range(3)
_NEGLIGIBLE = -38.0
_MOST_TERMS = 20_000_000
_MOST_STEPS = 100
_TABLE = 256
_LOG_FACTORIALS = np.array([math.lgamma(j + 1) for j in range(_TABLE)])


def _long_tail_rule() -> np.ndarray:
    """(nodes, 3), in order: j, log j! and the node's share. Counts below `_WHOLE` have a share of 1."""
    centre, width, step = math.log(20), 0.1 * math.sqrt(2), 1 / 16
    counts = [(j, 1.0 if j < _WHOLE else math.erfc((math.log(j) - centre) / width) / 2) for j in range(46)]
    logs = np.arange(math.log(_WHOLE), 36, step).tolist()
    grid = [(math.exp(s), step * math.exp(s) * math.erfc((centre - s) / width) / 2) for s in logs]
    return np.array([(j, math.lgamma(j + 1), share) for j, share in sorted(counts + grid)])


_WHOLE = 9
_LONG_TAIL = _long_tail_rule()
_FAR_FROM_ZERO = 60.0
"""With ν μ above this, the weight at zero is negligible."""


class _Shape(NamedTuple):
    mean: float
    nu: float
    centre: float
    slope: float
    """log(μ + 1), of the straight line."""
    at_centre: float
    stride: float


@inlined
def _curved(j: float, mean: float, slope: float) -> float:
    """log j! - (j + 1) log(μ + 1) + μ + 1"""
    if j < _TABLE:
        return float(_LOG_FACTORIALS[int(j)] - (j + 1.0) * slope + mean + 1.0)
    z, excess = j + 1.0, (j - mean) / (mean + 1.0)
    remainder = HALF_LOG_2PI - 0.5 * log(z) + (1 / 12 - 1 / (360 * z * z)) / z
    return float(remainder + z * log_near_one(z / (mean + 1.0), excess) - (j - mean))


@inlined
def _shape(mean: float, nu: float) -> _Shape:
    centre, slope = np.floor(mean + 0.5), log1p(mean)
    stride = max(np.floor(math.sqrt(mean / nu) / 1.6), 1.0) if mean * nu > _FAR_FROM_ZERO else 1.0
    return _Shape(mean, nu, centre, slope, _curved(centre, mean, slope), stride)


@inlined
def _term(shape: _Shape, theta: float, j: float) -> tuple[float, float]:
    """The log of a count's weight, and L."""
    curved = _curved(j, shape.mean, shape.slope) - shape.at_centre
    return theta * (j - shape.centre) - shape.nu * curved, curved


@kernel
def _moments(shape: _Shape, theta: float, every: bool) -> Any:
    """The log of the total weight, and the means of t^a L^b with t = j - μ: of t and t² alone, unless `every`."""
    is_long = shape.nu < 1.5 and shape.nu * shape.mean <= _FAR_FROM_ZERO
    is_apart = not is_long or shape.centre < _WHOLE  # The centre's weight of 1 is kept out of `rest`, for its digits.
    t = (shape.centre - shape.mean) * is_apart
    rest, m10, m20, m30, m40 = is_apart - 1.0, t, t * t, t * t * t, t * t * t * t
    m01 = m11 = m21 = m31 = m02 = m12 = m22 = m03 = m13 = 0.0
    for side in range(1 if is_long else 2):
        for step in range(len(_LONG_TAIL)):
            if is_long:
                j, share = _LONG_TAIL[step, 0], _LONG_TAIL[step, 2]
                c = _LONG_TAIL[step, 1] - (j + 1.0) * shape.slope + shape.mean + 1.0 - shape.at_centre
                if is_apart and j == shape.centre:
                    continue
            else:
                j, share = shape.centre + (step + 1) * shape.stride * (2 * side - 1), 1.0
                if j < 0.0:
                    break
                c = _term(shape, theta, j)[1]
            log_weight = theta * (j - shape.centre) - shape.nu * c
            if (j > shape.centre + 2.0 if is_long else step > 1) and not log_weight > _NEGLIGIBLE:
                break
            w, t = share * exp(log_weight), j - shape.mean
            rest, m10, m20 = rest + w, m10 + w * t, m20 + w * t * t
            if every:
                tt, wc = t * t, w * c
                m30, m40 = m30 + w * tt * t, m40 + w * tt * tt
                m01, m11, m21, m31 = m01 + wc, m11 + wc * t, m21 + wc * tt, m31 + wc * tt * t
                m02, m12, m22 = m02 + wc * c, m12 + wc * c * t, m22 + wc * c * tt
                m03, m13 = m03 + wc * c * c, m13 + wc * c * c * t
    s = 1.0 / (1.0 + rest)
    plain = log1p(rest) + log(shape.stride), m10 * s, m20 * s, m30 * s, m40 * s
    return plain, (m01 * s, m11 * s, m21 * s, m31 * s, m02 * s, m12 * s, m22 * s, m03 * s, m13 * s)


@kernel
def _natural(shape: _Shape) -> float:
    """The θ that gives the mean, by Newton's method on its log within a bracket. The start is exact at ν = 0 and 1."""
    mean, low, high = shape.mean, -np.inf, np.inf
    theta = -log1p(1.0 / mean) - max(shape.nu - 1.0, 0.0) * min(shape.slope, 0.5 / (mean + 0.5))
    for _ in range(_MOST_STEPS):
        _, miss, square, _, _ = _moments(shape, theta, False)[0]
        variance = max(square - miss * miss, 1e-300)
        step, sd = -log1p(miss / mean) * (mean + miss) / variance, math.sqrt(variance)
        if not abs(step) * max(sd, 1.0) > 1e-6:
            return float(theta + step)
        low, high = (theta, high) if step > 0.0 else (low, theta)
        reach = min(1.0 / sd, 3.0 + shape.nu / (mean + 1.0))
        theta += min(max(step, -reach), reach)
        if not low < theta < high:
            theta = 0.5 * (low + high)
    return np.nan


@kernel
def cumulants(mean: float, nu: float, y: float) -> Any:
    """-log P(y); L(y) less its mean; and the joint cumulants k_ab of j (a times) and L (b times) that a loss needs."""
    shape = _shape(mean, nu)
    theta = _natural(shape)
    (log_total, _, m20, m30, m40), (m01, m11, m21, m31, m02, m12, m22, m03, m13) = _moments(shape, theta, True)
    log_weight, curved = _term(shape, theta, y)
    k02 = m02 - m01 * m01
    return (
        log_total - log_weight,
        curved - m01,
        m20,
        m11,
        k02,
        m30,
        m21 - m01 * m20,
        m12 - 2.0 * m01 * m11,
        m03 - m01 * (3.0 * m02 - 2.0 * m01 * m01),
        m40 - 3.0 * m20 * m20,
        m31 - m01 * m30 - 3.0 * m20 * m11,
        m22 - m01 * (2.0 * m21 - m01 * m20) - m20 * k02 - 2.0 * m11 * m11,
        m13 - 3.0 * m01 * (m12 - m01 * m11) - 3.0 * m11 * k02,
    )


@kernel
def _tails(shape: _Shape, theta: float, log_total: float, y: float) -> tuple[float, float]:
    """P(Y < y) and P(Y > y). The one that lies away from the mean is summed."""
    direction, outer = -1.0 if y <= shape.centre else 1.0, 0.0
    for step in range(1, _MOST_TERMS):
        j = y + step * direction
        chance = exp(_term(shape, theta, j)[0] - log_total) if j >= 0.0 else 0.0
        outer += chance
        if not chance > max(1e-17 * outer, 1e-300):
            break
    inner = max(1.0 - outer - exp(_term(shape, theta, y)[0] - log_total), 0.0)
    return (outer, inner) if direction < 0.0 else (inner, outer)


@kernel
def _draw(shape: _Shape, theta: float, log_total: float, left: float) -> float:
    """The count at which a uniform number is used up, taking the counts above and below the centre in turn."""
    left *= 1.0 - 1e-10
    for step in range(_MOST_TERMS):
        j = shape.centre + ((step + 1) // 2 if step % 2 else -(step // 2))
        if j >= 0.0:
            left -= exp(_term(shape, theta, j)[0] - log_total)
            if left < 0.0:
                return j
    return np.nan


@entry
def describe(what: int, inputs: Any, found: Any) -> None:
    """Fill `found` (2, n) from `inputs` (3, n): μ, ν, and the count for `TAILS` or a uniform number for `DRAW`."""
    for i in range(inputs.shape[1]):
        shape = _shape(inputs[0, i], inputs[1, i])
        theta = _natural(shape)
        log_total, _, variance, _, _ = _moments(shape, theta, False)[0]
        if what == TAILS:
            found[0, i], found[1, i] = _tails(shape, theta, log_total, inputs[2, i])
        else:
            found[0, i] = _draw(shape, theta, log_total, inputs[2, i]) if what == DRAW else variance
