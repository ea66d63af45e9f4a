"""Where the search for a marginal likelihood's maximum begins."""

import numpy as np

from mixsift.backends.likelihood.marginal.likelihood import Likelihood

_MANY_UNITS, _MANY_ROWS = 40, 600
"""With fewer, the likelihood can have several peaks."""
_SCATTERED, _SCATTERED_PARAMETERS = 6, 300
"""More starts, for many correlations of which some rest on few subjects; and their most parameters in all."""
_SHARES = ((0.6, 0.3), (0.15, 0.9), (0.95, -0.2), (0.4, 0.99))
"""Of each further start: the random effects' share of the SD, and the correlation of neighbouring visits."""


def starts(likelihood: Likelihood, active: np.ndarray) -> np.ndarray:
    """(models, starts, x): the moments of each model's least-squares residuals, and others where peaks may compete."""
    rows, residual, patterns = likelihood.rows, likelihood.residual, likelihood.patterns
    squares = _residual_products(likelihood, active)
    on_diagonal = patterns.first == patterns.second
    sd = np.sqrt(np.maximum(squares[:, on_diagonal].sum(axis=1) / rows.n, 1e-2))
    level = np.log(sd)[:, None] * rows.disp.mean(axis=0)
    found = []
    if not likelihood.blocks and not (residual and residual.in_time):
        found.append(np.hstack([level, residual.parameters(_moments(likelihood, squares))]) if residual else level)
    is_thin = bool(
        residual and residual.n_params > residual.size + 1 and _fewest_together(likelihood) < 3 * residual.size
    )
    if not found or is_thin or (residual and len(patterns.sizes) > 1 and patterns.counts.sum() < _MANY_UNITS):
        diagonal = rows.structure.diagonal
        is_ample = rows.n >= _MANY_ROWS and all(each.levels >= _MANY_UNITS for each in rows.effects)
        for share, rho in _SHARES[: (3 if found else 4) if residual else 1 if is_ample else 3]:
            x = np.empty((len(active), likelihood.size))
            x[:, likelihood.scale] = level + 0.5 * np.log1p(-(share**2) * diagonal.any()) * rows.disp.mean(axis=0)
            x[:, likelihood.shape] = residual.parameters(residual.decaying(rho)) if residual else ()
            size = share * sd[:, None] / np.sqrt(sum(each.z.shape[1] for each in rows.effects) or 1)
            x[:, likelihood.theta] = np.where(diagonal, size, 0.3 * rho * size if rows.structure.is_free else rho)
            found.append(x)
    if is_thin:
        count = min(_SCATTERED, _SCATTERED_PARAMETERS // likelihood.size)
        found += [found[0] + move for move in np.random.default_rng(0).normal(0, 0.6, (count, likelihood.size))]
    return np.stack(found, axis=1)


def _fewest_together(likelihood: Likelihood) -> float:
    """The fewest subjects that any two visits share, if they share any."""
    first, second = likelihood.visits
    counts = np.bincount((first * (first.max() + 1) + second).astype(np.intp), likelihood.patterns.entry_counts)
    return float(counts[counts > 0].min())


def _residual_products(likelihood: Likelihood, active: np.ndarray) -> np.ndarray:
    """(models, E): the sums of products of least-squares residuals."""
    rows, patterns = likelihood.rows, likelihood.patterns
    gram = rows.sandwich(1.0 * (patterns.first == patterns.second))[rows.n_outer : -1, rows.n_outer : -1]
    lacking = rows.fitted * ~active
    system = np.where(active[:, None] & active[..., None], gram, np.eye(len(gram)))
    on_x = lacking - np.linalg.solve(system, (lacking @ gram * active)[..., None])[..., 0]
    combination = np.hstack([np.zeros((len(active), rows.n_outer)), on_x, np.ones((len(active), 1))])
    return rows.scatter(combination[:, None] * combination[..., None])


def _moments(likelihood: Likelihood, squares: np.ndarray) -> np.ndarray:
    """(models, T, T): each pair of visits' covariance over the subjects that have both, made positive definite."""
    assert likelihood.residual
    size, (first, second) = likelihood.residual.size, likelihood.visits
    cells = (first * size + second).astype(np.intp)
    counts = np.bincount(cells, likelihood.patterns.entry_counts, size * size)
    sums = np.array([np.bincount(cells, each, size * size) for each in squares])
    matrix = (sums / np.maximum(counts, 1)).reshape(-1, size, size)
    variances = np.einsum("bii->bi", matrix)
    variances += 1e-3 * np.median(variances, axis=1, keepdims=True) + 1e-12
    products = np.sqrt(variances[:, None] * variances[..., None])
    sizes, axes = np.linalg.eigh(matrix / products + 1e-3 * (counts == 0).reshape(size, size))
    return np.asarray(axes * np.maximum(np.abs(sizes), 0.02)[:, None] @ axes.mT * products)
