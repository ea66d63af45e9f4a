"""Pareto-smoothed importance sampling, WAIC and stacking, for many units or candidates at once.

The methods are those of ArviZ's `loo` and `compare`, and the tests hold them to its results.
"""

import math

import numpy as np
from scipy.special import softmax

LOO, WAIC, FITTED, PARETO_K = range(4)


def reliable_below(n_draws: int) -> float:
    """The largest Pareto k at which importance sampling can be trusted."""
    return min(1 - 1 / math.log10(n_draws), 0.7)


def pointwise(logliks: np.ndarray) -> np.ndarray:
    """From log-likelihoods (draws, units), each unit's elpd by `LOO` and `WAIC`, its `FITTED` lpd and `PARETO_K`."""
    n_draws = len(logliks)
    n_tail = math.ceil(min(n_draws / 5, 3 * math.sqrt(n_draws)))
    ordered = np.array(logliks.T, order="C")
    ordered.partition(n_tail, axis=1)
    ordered[:, :n_tail].sort(axis=1)
    lowest, highest = ordered[:, 0].copy(), ordered.max(axis=1)
    ordered -= lowest[:, None]
    variance = (np.einsum("us,us->u", ordered, ordered) - ordered.sum(axis=1) ** 2 / n_draws) / (n_draws - 1)
    fitted = highest + np.log(np.exp(ordered - (highest - lowest)[:, None]).mean(axis=1))
    ratios = np.exp(-ordered)
    cutoff, tail = np.maximum(ratios[:, n_tail, None], np.finfo(float).tiny), ratios[:, n_tail - 1 :: -1]
    with np.errstate(all="ignore"):
        k, sigma = _pareto(tail - cutoff)
        quantiles = np.expm1(-k[:, None] * np.log1p(-(np.arange(n_tail) + 0.5) / n_tail)) * (sigma / k)[:, None]
        smooth = np.where(np.isfinite(k)[:, None], np.minimum(cutoff + quantiles, 1), tail)
        raised = np.exp(np.minimum(np.log(smooth) + ordered[:, n_tail - 1 :: -1], 700)).sum(axis=1)
    loo = lowest + np.log((n_draws - n_tail + raised) / (ratios[:, n_tail:].sum(axis=1) + smooth.sum(axis=1)))
    # A tail that cannot be fitted is either flat, which is harmless, or beyond the range of a float.
    return np.array(
        [loo, fitted - variance, fitted, np.where(np.isfinite(k), k, np.where(cutoff[:, 0] > 0.5, 0, np.inf))]
    )


def _pareto(excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Zhang and Stephens's estimates of the shape and scale of each ascending row, the shape shrunk towards 0.5."""
    n = excess.shape[1]
    size = 30 + math.isqrt(n)
    grid = (1 - np.sqrt(size / (np.arange(size) + 0.5))) / (3 * excess[:, int(n / 4 + 0.5) - 1, None])
    grid += 1 / excess[:, -1:]
    # The grid only weighs candidate rates, so single precision serves.
    products = (-grid * excess[:, -1:]).astype(np.float32)[:, :, None] * (excess / excess[:, -1:]).astype(np.float32)[
        :, None
    ]
    shapes = np.log1p(products, out=products).mean(axis=2).astype(float)
    rate = (grid * softmax(n * (np.log(-grid / shapes) - shapes - 1), axis=1)).sum(axis=1)
    k = np.log1p(-rate[:, None] * excess).mean(axis=1)
    return (n * k + 5) / (n + 10), -k / rate


def standard_error(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The standard error of each row's sum over units, of which there are `counts` of each."""
    centred = values - (values @ counts / counts.sum())[..., None]
    return np.asarray(np.sqrt(centred**2 @ counts))


def stacking(elpds: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The mixture of candidates that predicts best, from their elpds (candidates, units)."""
    from scipy.optimize import minimize

    densities, shares = np.exp(elpds - elpds.max(axis=0)), counts / counts.sum()

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        """Its minimum over weights that are not negative has weights that sum to 1."""
        mixed = weights @ densities + 1e-12
        return weights.sum() - shares @ np.log(mixed), 1 - densities @ (shares / mixed)

    start, options = np.full(len(elpds), 1 / len(elpds)), {"ftol": 1e-15, "gtol": 1e-9, "maxiter": 5000}
    weights = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=[(0, None)] * len(elpds), options=options).x
    return np.asarray(weights / weights.sum())
