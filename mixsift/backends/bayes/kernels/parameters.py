"""The globals: their constraints and priors, and the precision Q = (ΛΛ')⁻¹ that the SDs and correlations give."""

import math
from typing import Any

from mixsift.backends.bayes.kernels.arrays import add, dot
from mixsift.compiled import kernel

FREE, INCREMENT, POSITIVE, CORRELATION, KNOWN = range(5)
BEND = 0.25
"""A positive parameter is s sinh(BEND softplus(t)): logarithmic near 0 and far above s, and linear between."""


@kernel
def constrain(free: Any, kinds: Any, shapes: Any, lows: Any, values: Any, chain: Any, tilt: Any) -> float:
    """The log Jacobian, with the LKJ prior. `chain` gets each value's derivative, and `tilt` the result's.

    A correlation runs from its `lows` to 1, and has a symmetric beta prior on that range.
    A known value ignores its coordinate, which is standard normal.
    """
    total = 0.0
    for a in range(len(kinds)):
        t = free[a]
        if kinds[a] == FREE:
            values[a], chain[a], tilt[a] = t, 1.0, 0.0
        elif kinds[a] == KNOWN:
            values[a], chain[a], tilt[a] = shapes[a], 0.0, -t
            total -= 0.5 * t * t
        elif kinds[a] == INCREMENT:
            chain[a], tilt[a] = math.exp(t), 1.0
            values[a] = values[a - 1] + chain[a]
            total += t
        elif kinds[a] == POSITIVE:
            soft, share = BEND * (max(t, 0.0) + math.log1p(math.exp(-abs(t)))), 1.0 / (1.0 + math.exp(-t))
            values[a], chain[a] = shapes[a] * math.sinh(soft), shapes[a] * math.cosh(soft) * BEND * share
            tilt[a] = math.tanh(soft) * BEND * share + 1.0 - share
            total += math.log(chain[a])
        else:
            half, share = 0.5 * (1.0 - lows[a]), math.tanh(t)
            values[a], chain[a] = 1.0 - half + half * share, half / math.cosh(t) ** 2
            tilt[a] = -2.0 * shapes[a] * share
            total += shapes[a] * math.log(chain[a])
    return total


@kernel
def log_prior(prior_map: Any, priors: Any, values: Any, slopes: Any) -> float:
    """Each prior is a Student t in (x - location) * sharpness, times x^power e^(-rate x)."""
    total = 0.0
    for a in range(len(priors)):
        x = dot(prior_map[a], values)
        degrees, sharpness, power, rate = priors[a, 0], priors[a, 2], priors[a, 3], priors[a, 4]
        t = (x - priors[a, 1]) * sharpness
        if degrees == math.inf:
            total, slope = total - 0.5 * t * t, -t * sharpness
        else:
            total -= 0.5 * (degrees + 1.0) * math.log1p(t * t / degrees)
            slope = -(degrees + 1.0) * t * sharpness / (degrees + t * t)
        if rate > 0.0:
            total, slope = total + power * math.log(x) - rate * x, slope + power / x - rate
        add(slopes[: len(priors)], slope, prior_map[a])
    return total


@kernel
def set_precision(values: Any, places: Any, powers: Any, size: int, small: Any) -> float:
    """log |Λ|, with Λ, Λ⁻¹ and Q left in `small`. `places` locates each SD and partial correlation, or is -1.

    Where `powers` is not zero, the place is that of a ρ, and the correlation of the two effects is ρ to that power.
    """
    factor, inverse, precision, total = small[0], small[1], small[2], 0.0
    for a in range(size):
        rest = values[places[a, a]]
        for b in range(a):
            partial = values[places[a, b]] if places[a, b] >= 0 else 0.0
            if powers[a, b]:
                entry = values[places[a, a]] * values[places[b, b]] * math.pow(partial, powers[a, b])
                partial = (entry - dot(factor[a, :b], factor[b])) / (factor[b, b] * rest)
            factor[a, b] = rest * partial
            rest *= math.sqrt(1.0 - partial * partial)
        factor[a, a], inverse[a, a] = rest, 1.0 / rest
        total += math.log(rest)
        for b in range(a):
            entry = 0.0
            for k in range(b, a):
                entry -= factor[a, k] * inverse[k, b]
            inverse[a, b] = entry / rest
    for a in range(size):
        for b in range(size):
            precision[a, b] = 0.0
            for k in range(max(a, b), size):
                precision[a, b] += inverse[k, a] * inverse[k, b]
    return total


@kernel
def precision_backwards(values: Any, places: Any, powers: Any, size: int, small: Any, levels: int, slopes: Any) -> None:
    """Carry the slope in Q, `small[3]`, and that of -levels log |Λ|, to the SDs and partial correlations."""
    factor, inverse, precision, by_precision, product = small[0], small[1], small[2], small[3], small[4]
    for a in range(size):
        for b in range(size):
            product[a, b] = dot(precision[a, :size], by_precision[b])
        later, rest = 0.0, factor[a, a]
        for b in range(a, -1, -1):
            by_factor = -2.0 * dot(product[a, : b + 1], inverse[b])
            if a == b:
                by_factor -= levels / rest
            elif powers[a, b]:
                by_entry = -2.0 * dot(product[a, :size], precision[b]) - levels * precision[a, b]
                by_rho = powers[a, b] * math.pow(values[places[a, b]], powers[a, b] - 1.0)
                slopes[places[a, b]] += by_entry * values[places[a, a]] * values[places[b, b]] * by_rho
            elif places[a, b] >= 0:
                partial = values[places[a, b]]
                rest /= math.sqrt(1.0 - partial * partial)
                slopes[places[a, b]] += by_factor * rest - later * partial / (1.0 - partial * partial)
            later += by_factor * factor[a, b]
        slopes[places[a, a]] += later / values[places[a, a]]
