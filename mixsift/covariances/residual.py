"""The types of `repeated()`: how the residuals of one subject's visits covary, relative to σ².

A type's *value* is what an estimate holds: the visits' matrix, whose diagonal averages 1, or the range of `exp`.
Its parameters are free of constraints. Functions of them take any leading axes, and complex steps.
"""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import ClassVar

import numpy as np

_NEARLY_ONE = 1 - 1e-15


def _to_correlation(free: np.ndarray) -> np.ndarray:
    return np.asarray(free / np.sqrt(1 + free * free))


def _from_correlation(correlation: np.ndarray) -> np.ndarray:
    inside = np.clip(correlation, -_NEARLY_ONE, _NEARLY_ONE)
    return np.asarray(inside / np.sqrt(1 - inside * inside))


def _after(first: float, rest: np.ndarray) -> np.ndarray:
    return np.concatenate([np.full((*rest.shape[:-1], 1), first), rest], axis=-1)


class Residual(ABC):
    """A structure for visits at `times`. With `hom`, they have one variance."""

    ordered: ClassVar[bool] = True
    """Whether the order of the visits matters."""
    holds: ClassVar[tuple[str, ...]] = ()
    """The other classes whose correlations are special cases of its own."""
    in_time: ClassVar[bool] = False
    """Whether it reads the visits as times, and so has no matrix of its own."""

    def __init__(self, times: np.ndarray, hom: bool) -> None:
        self.times, self.size, self.hom = times, len(times), hom

    @property
    @abstractmethod
    def n_params(self) -> int:
        """Beside σ."""

    @abstractmethod
    def value(self, parameters: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def parameters(self, value: np.ndarray) -> np.ndarray:
        """The inverse of `value`; or those of a near structure, for a positive definite matrix that has another."""

    @abstractmethod
    def between(self, value: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The covariance of each pair of visits, which are given by their `places`."""

    @abstractmethod
    def decaying(self, rho: float) -> np.ndarray:
        """The value, or a matrix near it, at which neighbouring visits have this correlation."""

    def places(self, visits: np.ndarray) -> np.ndarray:
        """Where visits at these times are; NaN for one of which it can say nothing."""
        at = np.minimum(np.searchsorted(self.times, visits), self.size - 1)
        return np.where(self.times[at] == visits, at, np.nan)

    def contains(self, other: "Residual") -> bool:
        return (other.hom or not self.hom) and (type(other) is type(self) or type(other).__name__ in self.holds)


class ByVisit(Residual):
    """S C S, for correlations C. The parameters are the logs of the later visits' SDs over the first's, then C's."""

    @property
    @abstractmethod
    def n_correlations(self) -> int: ...

    @abstractmethod
    def correlations(self, free: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def free(self, correlations: np.ndarray) -> np.ndarray:
        """The inverse of `correlations`."""

    @cached_property
    def lags(self) -> np.ndarray:
        return np.abs(np.subtract.outer(range(self.size), range(self.size)))

    @property
    def n_params(self) -> int:
        return (0 if self.hom else self.size - 1) + self.n_correlations

    def value(self, parameters: np.ndarray) -> np.ndarray:
        if self.hom:
            return self.correlations(parameters)
        sds = np.exp(_after(0, parameters[..., : self.size - 1]))
        sds = sds / np.sqrt((sds * sds).sum(axis=-1, keepdims=True) / self.size)
        return np.asarray(self.correlations(parameters[..., self.size - 1 :]) * (sds[..., None] * sds[..., None, :]))

    def parameters(self, value: np.ndarray) -> np.ndarray:
        sds = np.sqrt(np.einsum("...ii->...i", value))
        free = self.free(value / sds[..., None] / sds[..., None, :])
        return free if self.hom else np.concatenate([np.log(sds[..., 1:] / sds[..., :1]), free], axis=-1)

    def between(self, value: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return value.reshape(*value.shape[:-2], -1).take((first * self.size + second).astype(np.intp), axis=-1)

    def decaying(self, rho: float) -> np.ndarray:
        return np.asarray(rho**self.lags)


class Independent(ByVisit):
    ordered, n_correlations = False, 0

    def correlations(self, free: np.ndarray) -> np.ndarray:
        return np.broadcast_to(np.eye(self.size), (*free.shape[:-1], self.size, self.size))

    def free(self, correlations: np.ndarray) -> np.ndarray:
        return correlations[..., 0, :0]


class Exchangeable(ByVisit):
    """One correlation. Its parameter is half the log of the ratio of C's two eigenvalues."""

    ordered, n_correlations, holds = False, 1, ("Independent",)

    def correlations(self, free: np.ndarray) -> np.ndarray:
        ratio = np.exp(2 * free[..., None])
        return np.where(self.lags, (ratio - 1) / (ratio + self.size - 1), 1)

    def free(self, correlations: np.ndarray) -> np.ndarray:
        rho = correlations[..., self.lags > 0].mean(axis=-1, keepdims=True)
        return np.asarray(0.5 * np.log(np.maximum(1 + (self.size - 1) * rho, 1e-16) / np.maximum(1 - rho, 1e-16)))


class FirstOrder(ByVisit):
    """ρ to the power of the lag. With one variance and evenly spaced visits, it extends to later ones."""

    n_correlations, holds = 1, ("Independent",)

    def correlations(self, free: np.ndarray) -> np.ndarray:
        return _after(1, _to_correlation(free).repeat(self.size - 1, axis=-1).cumprod(axis=-1))[..., self.lags]

    def free(self, correlations: np.ndarray) -> np.ndarray:
        return _from_correlation(correlations.diagonal(1, -2, -1).mean(axis=-1, keepdims=True))

    def places(self, visits: np.ndarray) -> np.ndarray:
        gaps = np.diff(self.times)
        if not self.hom or np.ptp(gaps) > 1e-9 * gaps[0]:
            return super().places(visits)
        steps = (visits - self.times[0]) / gaps.mean()
        return np.where(np.abs(steps - steps.round()) < 1e-6, steps.round(), np.nan)

    def between(self, value: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        if not self.hom or all(((each >= 0) & (each < self.size)).all() for each in (first, second)):
            return super().between(value, first, second)
        return np.asarray(value[..., 0, 1:2] ** np.abs(first - second))


class Toeplitz(ByVisit):
    """A correlation for each lag, from partial autocorrelations by Durbin and Levinson's recursion."""

    holds = ("Independent", "Exchangeable", "FirstOrder")

    @property
    def n_correlations(self) -> int:
        return self.size - 1

    def correlations(self, free: np.ndarray) -> np.ndarray:
        partial = _to_correlation(free)
        by_lag, weights, left = partial.copy(), partial.copy(), (1 - partial * partial).cumprod(axis=-1)
        for k in range(1, self.size - 1):
            predicted = (weights[..., :k] * by_lag[..., k - 1 :: -1]).sum(axis=-1)
            by_lag[..., k] = predicted + partial[..., k] * left[..., k - 1]
            weights[..., :k] -= partial[..., k, None] * weights[..., k - 1 :: -1]
        return _after(1, by_lag)[..., self.lags]

    def free(self, correlations: np.ndarray) -> np.ndarray:
        """The mean partial correlation at each lag, given the visits between, which is always valid."""
        partial = []
        for lag in range(1, self.size):
            rows = np.arange(self.size - lag)[:, None] + np.arange(lag + 1)
            inverse = np.linalg.inv(correlations[..., rows[:, :, None], rows[:, None, :]])
            partial.append((-inverse[..., 0, -1] / np.sqrt(inverse[..., 0, 0] * inverse[..., -1, -1])).mean(axis=-1))
        return _from_correlation(np.stack(partial, axis=-1))


class Antedependent(ByVisit):
    """The product of the correlations of the neighbouring visits between two."""

    holds = ("Independent", "FirstOrder")

    @property
    def n_correlations(self) -> int:
        return self.size - 1

    def correlations(self, free: np.ndarray) -> np.ndarray:
        is_later = np.less.outer(range(self.size), range(self.size))
        upper = np.where(is_later, _after(1, _to_correlation(free))[..., None, :], 1).cumprod(axis=-1)
        return np.where(is_later, upper, upper.mT)

    def free(self, correlations: np.ndarray) -> np.ndarray:
        return _from_correlation(correlations.diagonal(1, -2, -1))


class Unstructured(ByVisit):
    """The correlations of L L', where L is lower triangular with ones on its diagonal."""

    ordered, holds = False, ("Independent", "Exchangeable", "FirstOrder", "Toeplitz", "Antedependent")

    @property
    def n_correlations(self) -> int:
        return self.size * (self.size - 1) // 2

    @cached_property
    def _below(self) -> np.ndarray:
        return np.tri(self.size, k=-1, dtype=bool)

    def correlations(self, free: np.ndarray) -> np.ndarray:
        lower = np.zeros((*free.shape[:-1], self.size, self.size), free.dtype) + np.eye(self.size)
        lower[..., self._below] = free
        lower /= np.sqrt((lower * lower).sum(axis=-1, keepdims=True))
        return np.asarray(lower @ lower.mT)

    def free(self, correlations: np.ndarray) -> np.ndarray:
        lower = np.linalg.cholesky(correlations)
        return np.asarray((lower / np.einsum("...ii->...i", lower)[..., None])[..., self._below])


class Exponential(Residual):
    """exp(-distance / range). The parameter is the log of the range over a tenth of the visits' span."""

    n_params, in_time = 1, True

    @cached_property
    def _unit(self) -> float:
        return float(np.ptp(self.times)) / 10

    def value(self, parameters: np.ndarray) -> np.ndarray:
        return np.asarray(self._unit * np.exp(parameters))

    def parameters(self, value: np.ndarray) -> np.ndarray:
        return np.asarray(np.log(value / self._unit))

    def between(self, value: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.asarray(np.exp(-np.abs(first - second) / value))

    def decaying(self, rho: float) -> np.ndarray:
        return np.array([-self._unit / np.log(abs(rho) or 1e-300)])

    def places(self, visits: np.ndarray) -> np.ndarray:
        return visits


RESIDUALS: dict[str, tuple[type[Residual], bool]] = {
    "diag": (Independent, False),
    "cs": (Exchangeable, True),
    "csh": (Exchangeable, False),
    "ar1": (FirstOrder, True),
    "arh1": (FirstOrder, False),
    "toep": (Toeplitz, True),
    "toeph": (Toeplitz, False),
    "ante": (Antedependent, False),
    "un": (Unstructured, False),
    "exp": (Exponential, True),
}
"""Each type's class, and whether its visits have one variance."""

SEARCHED = tuple(name for name, (kind, _) in RESIDUALS.items() if not kind.in_time)
"""The types that a search tries if none is named."""
