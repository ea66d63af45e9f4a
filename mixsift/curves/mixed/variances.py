"""How a row's residual variance depends on its mean f."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mixsift.curves.mixed.kernels import marginal


class ErrorModel(NamedTuple):
    """Its functions take the vector e of its parameters as they are fitted."""

    code: int
    title: str
    names: tuple[str, ...]
    reported: Callable[[np.ndarray], np.ndarray]
    """The values of `names`."""
    sd: Callable[[np.ndarray, np.ndarray], Any]
    """Of e and f."""
    resembling: Callable[[float, float, float], list[float]]
    """The e with the SD s at the mean m, where the SD grows as about the power t of the mean, from 0 to 1."""
    units: Callable[[float, float], Any]
    """Columns: changes of e that are each of ordinary size, given s and m."""
    contains: tuple[str, ...] = ()
    vanishes: bool = False
    """Whether a mean of zero has no variance."""
    adds_variances: bool = False
    """Whether its parameters are SDs, either of which may be zero."""


ERRORS = {
    "constant": ErrorModel(
        marginal.CONSTANT,
        "SD = sigma",
        ("sigma",),
        np.exp,
        lambda e, f: np.exp(e[0]) + 0 * f,
        lambda s, m, t: [np.log(s)],
        lambda s, m: [[1.0]],
    ),
    "proportional": ErrorModel(
        marginal.PROPORTIONAL,
        "SD = sigma*|mean|",
        ("sigma",),
        np.exp,
        lambda e, f: np.exp(e[0]) * np.abs(f),
        lambda s, m, t: [np.log(s / m)],
        lambda s, m: [[1.0]],
        vanishes=True,
    ),
    "power": ErrorModel(
        marginal.POWER,
        "SD = sigma*|mean|^power",
        ("sigma", "power"),
        lambda e: np.array([np.exp(e[0]), e[1]]),
        lambda e, f: np.exp(e[0]) * np.abs(f) ** e[1],
        lambda s, m, t: [np.log(s) - t * np.log(m), t],
        lambda s, m: [[1.0, -0.5 * np.log(m)], [0.0, 0.5]],
        contains=("constant", "proportional"),
        vanishes=True,
    ),
    "combined": ErrorModel(
        marginal.COMBINED,
        "SD = sqrt(sigma^2 + (proportional*mean)^2)",
        ("sigma", "proportional"),
        np.abs,
        lambda e, f: np.hypot(e[0], e[1] * f),
        lambda s, m, t: [s * np.sqrt(1 - t), s * np.sqrt(t) / m],
        lambda s, m: [[0.4 * s, 0.0], [0.0, 0.4 * s / m]],
        contains=("constant", "proportional"),
        adds_variances=True,
    ),
}
