"""What Kenward and Roger's tests and the cluster-robust ones need of the likelihood."""

import numpy as np

from mixsift.backends.likelihood.marginal.point import Point, inverse_root
from mixsift.backends.protocol import Adjustment


def kenward_roger(point: Point, *, observed: bool) -> Adjustment:
    """Φ + 2 Φ Σ (Q - P Φ P) Φ, summed over independent directions of the variance parameters.

    With T = V⁻¹ X and a direction's ∂V, P = T' ∂V T and Q = T' ∂V V⁻¹ ∂V T. The expected information is taken for the
    variances and covariances themselves, so that one at zero still counts.
    """
    likelihood, rows, solved, times = point.likelihood, point.rows, point.solved, point.likelihood.patterns.times
    by_block = likelihood.block_slopes(point.x[None])
    if not observed:
        by_block = [
            _each_entry(covariance.size) if covariance.is_free else changes
            for (_, covariance), changes in zip(likelihood.blocks, by_block, strict=True)
        ]
    slopes, outer = likelihood.slopes(point.x[None], solved, by_block), _outer_slopes(point, by_block)
    directions = point.directions if observed else inverse_root(_expected_information(point, slopes, outer), 1e-11)
    slopes, gram, basis = slopes @ directions, solved.gram[0], point.x_solved
    once = times(solved.inverse, slopes)
    weighted = times(solved.inverse, once)
    # W' R⁻¹ ∂V T for each direction, and the sum of T' ∂V R⁻¹ ∂V T.
    pulls = rows.sandwich(weighted[0].T) @ basis
    twice = sum(times(once[..., k], weighted[..., k, None])[0, :, 0] for k in range(directions.shape[1]))
    total = basis.T @ rows.sandwich(twice + np.zeros(slopes.shape[1])) @ basis
    if outer:
        moves = np.tensordot(directions[list(outer)].T, [each @ gram @ basis for each in outer.values()], 1)
        total += (pulls.mT @ moves).sum(axis=0)
        pulls = pulls + gram @ moves
        total += (moves.mT @ pulls).sum(axis=0)
    total -= (pulls.mT @ solved.kernel[0] @ pulls).sum(axis=0)
    vcov, to_user = solved.kernel[0, point.fixed, point.fixed], rows.spread * rows.to_user
    left = to_user @ vcov
    return Adjustment(left @ to_user.T + 2 * left @ total @ left.T, left @ basis.T @ pulls @ left.T)


def _each_entry(size: int) -> np.ndarray:
    first, second = np.tril_indices(size)
    changes, each = np.zeros((1, len(first), size, size)), np.arange(len(first))
    changes[0, each, first, second] = changes[0, each, second, first] = 1
    return changes


def _outer_slopes(point: Point, by_block: list[np.ndarray]) -> dict[int, np.ndarray]:
    """For each parameter of an outer block, the sparse D for which ∂V = W D W'."""
    from scipy import sparse

    found, width = {}, point.rows.width
    for (own, _), changes, effects in zip(point.likelihood.blocks, by_block, point.rows.effects, strict=True):
        if columns := effects.columns:
            place = sparse.eye_array(columns.stop - columns.start, width, k=columns.start, format="csr")
            for at, change in enumerate(changes[0], own.start):
                found[at] = place.T @ sparse.kron(sparse.eye_array(effects.levels), change, "csr") @ place
    return found


def _expected_information(point: Point, slopes: np.ndarray, outer: dict[int, np.ndarray]) -> np.ndarray:
    """½ tr(P ∂V P ∂V) for each pair of parameters."""
    rows, patterns, solved = point.rows, point.likelihood.patterns, point.solved
    inverse, gram, kernel = solved.inverse, solved.gram[0], solved.kernel[0]
    weighted = patterns.times(inverse, patterns.times(inverse, slopes))
    leverage = patterns.times(rows.scatter(kernel[None]), inverse[..., None])[..., 0]
    found = weighted[0].T @ (patterns.entry_counts[:, None] * slopes - 2 * patterns.times(leverage, slopes))[0]
    inner = [at for at in range(len(found)) if at not in outer]
    sandwiches = rows.sandwich(weighted[0].T[inner])
    loaded = kernel @ sandwiches
    found[np.ix_(inner, inner)] += np.einsum("iab,jba->ij", loaded, loaded)
    if outer:
        left = np.eye(len(gram)) - kernel @ gram
        through, moved = left.T @ sandwiches @ left, {at: each @ (gram @ left) for at, each in outer.items()}
        for at, change in outer.items():
            found[at, inner] = found[inner, at] = [(change * each).sum() for each in through]
            found[at, list(outer)] = [np.einsum("ab,ba", moved[at], each) for each in moved.values()]
    return np.asarray(0.25 * (found + found.T))


def weighted_rows(point: Point) -> tuple[np.ndarray, np.ndarray]:
    """V⁻¹ X (n, p) and V⁻¹ (y - X β) (n,), in the user's units."""
    rows = point.rows
    on_x = point.weighted @ point.x_solved @ np.linalg.inv(rows.to_user) / rows.spread**2
    return on_x, point.weighted @ point.solved.combination[0] / rows.spread
