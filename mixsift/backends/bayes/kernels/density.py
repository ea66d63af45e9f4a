"""The log posterior and its gradient: one kernel for every family and random structure.

`values` lists the coefficients, the family's extra parameters, the SDs and the partial correlations
(together the *globals*), and then the group effects: factor by factor, effect by effect, level by level.
The sampler's `position` has the same layout, in coordinates where the posterior is nearly standard normal.

The globals are a linear map of it, then constrained. With Q the inverse covariance of a group's effects u,
and A and r the curvature and pull of its rows' likelihood under a fixed linearisation,

    L L' = A + Q,    u = L'⁻¹ (L⁻¹ r + w),

where w is the sampler's coordinate. That is an exact change of variables: the linearisation affects only speed.
"""

from typing import Any

from mixsift.backends.bayes.kernels.arrays import add, clear, dot, subtract_product
from mixsift.backends.bayes.kernels.effects import effects_backwards, set_effects
from mixsift.backends.bayes.kernels.parameters import (
    INCREMENT,
    constrain,
    log_prior,
    precision_backwards,
    set_precision,
)
from mixsift.backends.bayes.kernels.rows import predict
from mixsift.compiled import entry, span
from mixsift.families.rows import call_rows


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
        free[a] = centre[a] + dot(whitening[a], position)
    total = constrain(free, kinds, shapes, values, chain, tilt)
    for f in range(len(factors)):
        size, levels, effect, first, row = factors[f, 0], factors[f, 1], factors[f, 2], factors[f, 3], factors[f, 4]
        total -= levels * set_precision(values, places[effect : effect + size], smalls[f])
        for j in span(first, first + size * levels):
            rest = pull[j]
            for k in span(starts[j], starts[j + 1]):
                rest -= coupling[k] * values[sources[k]]
            mean[j] = rest
        own = slice(n_globals + first, n_globals + first + size * levels)
        total += set_effects(
            smalls[f, 2], curvature[row:], roots[0, row:], mean[first:], position[own], values[own], size, levels
        )
    if values_only:
        return total

    clear(slopes)
    total += log_prior(prior_map, priors, values, slopes)
    predict(values, values[n_globals:], x, z, cells, logits, offset, eta)
    call_rows(address, (eta, response, values[n_coefficients : n_coefficients + n_extra], out, 0, len(counts)))
    total -= dot(counts, out[0])
    for k in range(len(eta)):
        clear(eta[k])
        subtract_product(eta[k], counts, out[1 + k])
        for c in range(len(x)):
            slopes[k * len(x) + c] += dot(x[c], eta[k])
    for slot in range(len(slots)):
        if n_extra == 1:
            slopes[n_coefficients] -= dot(counts, out[4 + 3 * slot])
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
        effects_backwards(smalls[f], root, by_root, mean[first:], values[own], slopes[own], gradient[own], size, levels)
        precision_backwards(values, places[effect : effect + size], smalls[f], levels, slopes)
        for j in span(first, first + size * levels):
            by_pull = by_effect[j]
            for k in span(starts[j], starts[j + 1]):
                slopes[sources[k]] -= coupling[k] * by_pull
    clear(gradient[:n_globals])
    for a in range(n_globals - 1, -1, -1):
        if kinds[a] == INCREMENT:
            slopes[a - 1] += slopes[a]
        add(gradient[:n_globals], slopes[a] * chain[a] + tilt[a], whitening[a])
    return total
