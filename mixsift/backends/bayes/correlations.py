"""A covariance structure as both engines sample it: SDs, and one ρ whose powers are the correlations."""

import functools
from typing import NamedTuple

import numpy as np

from mixsift.covariances.base import Covariance
from mixsift.errors import MixsiftError


class Pattern(NamedTuple):
    powers: np.ndarray
    """(size, size): the power of ρ that each correlation is; zeros if the effects are uncorrelated."""
    low: float
    """The least ρ that gives a covariance matrix."""


@functools.cache
def pattern_of(covariance: Covariance) -> Pattern:
    """Read off the structure's own `factor`, and checked at a second point."""
    size, n_shapes = covariance.size, covariance.n_params - covariance.n_variances

    def correlations(shape: float) -> np.ndarray:
        factor = covariance.factor(np.array([1.0 if i == j else shape for i, j in covariance.places]))
        unit = factor / np.linalg.norm(factor, axis=1)[:, None]
        return np.asarray(unit @ unit.T)

    first, second = correlations(0.7), correlations(-0.1)
    with np.errstate(all="ignore"):
        powers = np.round(np.log(np.abs(first)) / np.log(abs(first[1, 0]))) if n_shapes else np.zeros((size, size))
    expected = second[1, 0] ** powers if n_shapes else np.eye(size)
    if n_shapes > 1 or covariance.n_variances not in (1, size) or not np.allclose(second, expected, atol=1e-10):
        raise MixsiftError(f"The backend PyMC cannot fit {covariance.name}(). Use backend='auto'.")
    powers, (outside, inside) = np.abs(powers), (-1.0, 0.0)
    for _ in range(50):
        middle = (outside + inside) / 2
        outside, inside = (outside, middle) if np.linalg.eigvalsh(middle**powers)[0] > 0 else (middle, inside)
    return Pattern(powers, inside)
