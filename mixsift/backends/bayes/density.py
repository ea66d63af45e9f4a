"""The log posterior and its gradient: one kernel for every family and random structure.

`values` lists the coefficients, the family's extra parameters, the SDs and the partial correlations
(together the *globals*), and then the group effects: factor by factor, effect by effect, level by level.
The sampler's `position` has the same layout, in coordinates where the posterior is nearly standard normal.

The globals are a linear map of it, then constrained. With Q the inverse covariance of a group's effects u,
and A and r the curvature and pull of its rows' likelihood under a fixed linearisation,

    L L' = A + Q,    u = L'⁻¹ (L⁻¹ r + w),

where w is the sampler's coordinate. That is an exact change of variables: the linearisation affects only speed.
"""

import math
from typing import Any

from mixsift.compiled import entry, kernel, span, summing
from mixsift.families.base import call_rows

FREE, INCREMENT, POSITIVE, CORRELATION = range(4)
KNEE = 0.25
"""A positive parameter is s sinh(KNEE softplus(t)): logarithmic near 0 and far above s, and linear between."""


@summing
def _dot(a: Any, b: Any) -> float:
    total = 0.0
    for i in span(0, len(a)):
        total += a[i] * b[i]
    return total


@kernel
def _add(target: Any, scale: float, a: Any) -> None:
    for i in span(0, len(target)):
        target[i] += scale * a[i]


@kernel
def _set(target: Any, constant: float, a: Any) -> None:
    for i in span(0, len(target)):
        target[i] = constant + a[i]


@kernel
def _clear(target: Any) -> None:
    for i in span(0, len(target)):
        target[i] = 0.0


@kernel
def _subtract_product(target: Any, a: Any, b: Any) -> None:
    for i in span(0, len(target)):
        target[i] -= a[i] * b[i]


@kernel
def _divide(target: Any, a: Any) -> None:
    for i in span(0, len(target)):
        target[i] /= a[i]


@kernel
def _solve(root: Any, vectors: Any, size: int, levels: int, transposed: bool) -> None:
    """Apply each level's L⁻¹, or its transpose, in place."""
    for step in range(size):
        a = size - 1 - step if transposed else step
        target = vectors[a * levels : (a + 1) * levels]
        for done in range(step):
            b = size - 1 - done if transposed else done
            _subtract_product(target, root[max(a, b) * size + min(a, b)], vectors[b * levels :])
        _divide(target, root[a * size + a])


@kernel
def _constrain(free: Any, kinds: Any, shapes: Any, values: Any, chain: Any, tilt: Any) -> float:
    """The log Jacobian, with the LKJ prior. `chain` gets each value's derivative, and `tilt` the result's."""
    total = 0.0
    for a in range(len(kinds)):
        t = free[a]
        if kinds[a] == FREE:
            values[a], chain[a], tilt[a] = t, 1.0, 0.0
        elif kinds[a] == INCREMENT:
            chain[a], tilt[a] = math.exp(t), 1.0
            values[a] = values[a - 1] + chain[a]
            total += t
        elif kinds[a] == POSITIVE:
            soft, share = KNEE * (max(t, 0.0) + math.log1p(math.exp(-abs(t)))), 1.0 / (1.0 + math.exp(-t))
            values[a], chain[a] = shapes[a] * math.sinh(soft), shapes[a] * math.cosh(soft) * KNEE * share
            tilt[a] = math.tanh(soft) * KNEE * share + 1.0 - share
            total += math.log(chain[a])
        else:
            values[a], chain[a] = math.tanh(t), 1.0 / math.cosh(t) ** 2
            tilt[a] = -2.0 * shapes[a] * values[a]
            total += shapes[a] * math.log(chain[a])
    return total


@kernel
def _log_prior(prior_map: Any, priors: Any, values: Any, slopes: Any) -> float:
    """Each prior is a Student t in (x - location) * sharpness, times x^power e^(-rate x)."""
    total = 0.0
    for a in range(len(priors)):
        x = _dot(prior_map[a], values)
        degrees, sharpness, power, rate = priors[a, 0], priors[a, 2], priors[a, 3], priors[a, 4]
        t = (x - priors[a, 1]) * sharpness
        if degrees == math.inf:
            total, slope = total - 0.5 * t * t, -t * sharpness
        else:
            total -= 0.5 * (degrees + 1.0) * math.log1p(t * t / degrees)
            slope = -(degrees + 1.0) * t * sharpness / (degrees + t * t)
        if rate > 0.0:
            total, slope = total + power * math.log(x) - rate * x, slope + power / x - rate
        _add(slopes[: len(priors)], slope, prior_map[a])
    return total


@kernel
def _precision(values: Any, places: Any, small: Any) -> float:
    """log |Λ|, with Λ, Λ⁻¹ and Q left in `small`. `places` locates each SD and partial correlation, or is -1."""
    factor, inverse, precision, size, total = small[0], small[1], small[2], len(places), 0.0
    for a in range(size):
        rest = values[places[a, a]]
        for b in range(a):
            partial = values[places[a, b]] if places[a, b] >= 0 else 0.0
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
def _precision_backwards(values: Any, places: Any, small: Any, levels: int, slopes: Any) -> None:
    """Carry the slope in Q, `small[3]`, and that of -levels log |Λ|, to the SDs and partial correlations."""
    factor, inverse, precision, by_precision, product = small[0], small[1], small[2], small[3], small[4]
    size = len(places)
    for a in range(size):
        for b in range(size):
            product[a, b] = _dot(precision[a, :size], by_precision[b])
        later, rest = 0.0, factor[a, a]
        for b in range(a, -1, -1):
            by_factor = -2.0 * _dot(product[a, : b + 1], inverse[b])
            if a == b:
                by_factor -= levels / rest
            elif places[a, b] >= 0:
                partial = values[places[a, b]]
                rest /= math.sqrt(1.0 - partial * partial)
                slopes[places[a, b]] += by_factor * rest - later * partial / (1.0 - partial * partial)
            later += by_factor * factor[a, b]
        slopes[places[a, a]] += later / values[places[a, a]]


@kernel
def _effects(precision: Any, curvature: Any, root: Any, mean: Any, w: Any, u: Any, size: int, levels: int) -> float:
    """Set L, turn `mean` from r to L⁻¹ r, set u, and give -log |L| - u'Qu / 2."""
    total = 0.0
    for a in range(size):
        for b in range(a + 1):
            target = root[a * size + b, :levels]
            _set(target, precision[a, b], curvature[a * size + b])
            for k in range(b):
                _subtract_product(target, root[a * size + k], root[b * size + k])
            if b < a:
                _divide(target, root[b * size + b])
            else:
                for j in span(0, levels):
                    total -= 0.5 * math.log(target[j])
                    target[j] = math.sqrt(target[j])
    _solve(root, mean, size, levels, transposed=False)
    _set(u, 0.0, mean)
    _add(u, 1.0, w)
    _solve(root, u, size, levels, transposed=True)
    for a in range(size):
        for b in range(size):
            total -= 0.5 * precision[a, b] * _dot(u[a * levels : (a + 1) * levels], u[b * levels :])
    return total


@kernel
def _effects_backwards(
    small: Any, root: Any, by_root: Any, mean: Any, u: Any, by_u: Any, by_w: Any, size: int, levels: int
) -> None:
    """Set `by_w` and the slope in Q, and turn `by_u` into the slope in r."""
    _set(by_w, 0.0, by_u)
    for a in range(size):
        for b in range(size):
            _add(by_w[a * levels : (a + 1) * levels], -small[2, a, b], u[b * levels :])
    _solve(root, by_w, size, levels, transposed=False)
    _set(by_u, 0.0, by_w)
    _solve(root, by_u, size, levels, transposed=True)
    for a in range(size):
        for b in range(a + 1):
            target = by_root[a * size + b, :levels]
            _clear(target)
            if a == b:
                _set(target, -1.0, target)
                _divide(target, root[a * size + a])
            _subtract_product(target, u[a * levels :], by_w[b * levels :])
            _subtract_product(target, by_u[a * levels :], mean[b * levels :])
    for a in range(size - 1, -1, -1):
        for b in range(a, -1, -1):
            target, total = by_root[a * size + b, :levels], 0.0
            _divide(target, root[b * size + b])
            if b < a:
                _subtract_product(by_root[b * size + b, :levels], target, root[a * size + b])
            for k in range(b):
                _subtract_product(by_root[a * size + k, :levels], target, root[b * size + k])
                if b < a:
                    _subtract_product(by_root[b * size + k, :levels], target, root[a * size + k])
            for j in span(0, levels):
                total += target[j]
            total -= _dot(u[a * levels : (a + 1) * levels], u[b * levels :])
            small[3, a, b] = small[3, b, a] = 0.5 * total


@kernel
def _predict(beta: Any, u: Any, x: Any, z: Any, cells: Any, logits: Any, offset: Any, eta: Any) -> None:
    for k in range(len(eta)):
        _set(eta[k], 0.0, offset)
        for c in range(len(x)):
            _add(eta[k], beta[k * len(x) + c], x[c])
    for e in range(len(z)):
        target, column, cell = eta[logits[e]], z[e], cells[e]
        for i in span(0, len(target)):
            target[i] += column[i] * u[cell[i]]


@entry
def log_posterior(
    address: int,
    x: Any,
    z: Any,
    cells: Any,
    logits: Any,
    offset: Any,
    response: Any,
    slots: Any,
    counts: Any,
    n_extra: int,
    kinds: Any,
    shapes: Any,
    prior_map: Any,
    priors: Any,
    factors: Any,
    places: Any,
    curvature: Any,
    pull: Any,
    starts: Any,
    sources: Any,
    coupling: Any,
    centre: Any,
    whitening: Any,
    vectors: Any,
    roots: Any,
    smalls: Any,
    eta: Any,
    out: Any,
    values_only: bool,
    position: Any,
) -> float:
    """The log posterior, less a constant. The first two rows of `vectors` get the values and the gradient.

    A row of `factors` is a factor's effects, its levels, and its first row in `places`, `pull` and `curvature`.
    r is `pull` less a sparse matrix (`starts`, `sources`, `coupling`) times the values before the factor's own.
    """
    values, gradient, slopes, mean = vectors[0], vectors[1], vectors[2], vectors[3]
    free, chain, tilt = vectors[4], vectors[5], vectors[6]
    n_globals, n_coefficients = len(centre), len(x) * len(eta)
    for a in range(n_globals):
        free[a] = centre[a] + _dot(whitening[a], position)
    total = _constrain(free, kinds, shapes, values, chain, tilt)
    for f in range(len(factors)):
        size, levels, effect, first, row = factors[f, 0], factors[f, 1], factors[f, 2], factors[f, 3], factors[f, 4]
        total -= levels * _precision(values, places[effect : effect + size], smalls[f])
        for j in span(first, first + size * levels):
            rest = pull[j]
            for k in span(starts[j], starts[j + 1]):
                rest -= coupling[k] * values[sources[k]]
            mean[j] = rest
        own = slice(n_globals + first, n_globals + first + size * levels)
        total += _effects(
            smalls[f, 2], curvature[row:], roots[0, row:], mean[first:], position[own], values[own], size, levels
        )
    if values_only:
        return total

    _clear(slopes)
    total += _log_prior(prior_map, priors, values, slopes)
    _predict(values, values[n_globals:], x, z, cells, logits, offset, eta)
    call_rows(address, (eta, response, values[n_coefficients : n_coefficients + n_extra], out, 0, len(counts)))
    total -= _dot(counts, out[0])
    for k in range(len(eta)):
        _clear(eta[k])
        _subtract_product(eta[k], counts, out[1 + k])
        for c in range(len(x)):
            slopes[k * len(x) + c] += _dot(x[c], eta[k])
    for slot in range(len(slots)):
        if n_extra == 1:
            slopes[n_coefficients] -= _dot(counts, out[4 + 3 * slot])
        else:
            for i in span(0, len(counts)):
                slopes[n_coefficients + slots[slot, i]] -= counts[i] * out[4 + 3 * slot, i]
    by_effect = slopes[n_globals:]
    for e in range(len(z)):
        residual, column, cell = eta[logits[e]], z[e], cells[e]
        for i in span(0, len(counts)):
            by_effect[cell[i]] += column[i] * residual[i]

    for f in range(len(factors) - 1, -1, -1):
        size, levels, effect, first, row = factors[f, 0], factors[f, 1], factors[f, 2], factors[f, 3], factors[f, 4]
        own = slice(n_globals + first, n_globals + first + size * levels)
        root, by_root = roots[0, row:], roots[1, row:]
        _effects_backwards(
            smalls[f], root, by_root, mean[first:], values[own], slopes[own], gradient[own], size, levels
        )
        _precision_backwards(values, places[effect : effect + size], smalls[f], levels, slopes)
        for j in span(first, first + size * levels):
            by_pull = by_effect[j]
            for k in span(starts[j], starts[j + 1]):
                slopes[sources[k]] -= coupling[k] * by_pull
    _clear(gradient[:n_globals])
    for a in range(n_globals - 1, -1, -1):
        if kinds[a] == INCREMENT:
            slopes[a - 1] += slopes[a]
        _add(gradient[:n_globals], slopes[a] * chain[a] + tilt[a], whitening[a])
    return total


@entry
def predict_draws(beta: Any, u: Any, x: Any, z: Any, cells: Any, logits: Any, offset: Any, eta: Any) -> None:
    """The linear predictors of each draw."""
    for s in range(len(eta)):
        _predict(beta[s], u[s], x, z, cells, logits, offset, eta[s])


@entry
def rows_of_draws(address: int, eta: Any, response: Any, phi: Any, out: Any, kept: Any) -> None:
    """The first rows of the family's kernel, for each draw."""
    for s in range(len(eta)):
        call_rows(address, (eta[s], response, phi[s], out, 0, out.shape[1]))
        for k in range(kept.shape[1]):
            _set(kept[s, k], 0.0, out[k])


def gaussian_rows(eta: Any, response: Any, phi: Any, out: Any, first: int, last: int) -> int:
    """The row kernel that the likelihood backend has no need of. `response` is y and its precision; φ is σ."""
    log_sigma, inverse = math.log(phi[0]), 1.0 / phi[0]
    for i in span(first, last):
        weight, miss = response[1, i] * inverse * inverse, eta[0, i] - response[0, i]
        out[0, i], out[1, i], out[2, i] = 0.5 * weight * miss * miss + log_sigma, weight * miss, weight
        out[4, i] = inverse * (1.0 - weight * miss * miss)
    return 0
