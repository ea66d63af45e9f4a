"""What a family gives the solvers, and the calling convention of its row kernel.

A family is bound to one response. With L linear predictors η and extra parameters φ, its kernel

    rows(eta, response, phi, out, first, last)

fills columns `first` to `last` of `out` from `eta` (L, n) and `response` (any, n). With f the
row's weighted negative log-likelihood, less its constant, the rows of `out` are

    f;  ∂f/∂η (L);  ∂²f/∂η² (L(L+1)/2, lower triangle by rows);  then what `skew` needs;

and last, for each of the row's `slots`, three rows: ∂f/∂φ, ∂²f/∂η∂φ and ∂³f/∂η²∂φ, where φ is the
parameter that the slot names for that row. Only families with L = 1 have extra parameters.

    skew(out, leverage, result, first, last)

sets `result` (L, n) to ½ ∂/∂η of Σ_ab C_ab ∂²f/∂η_a∂η_b, with C in `leverage`, packed as above.
"""

import copy
import functools
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numba import types

from mixsift.compiled import by_address, caller, entry
from mixsift.data.frames import Labels
from mixsift.errors import MixsiftError, listing

_MATRIX = types.float64[:, ::1]
ROWS = types.int64(_MATRIX, _MATRIX, types.float64[::1], _MATRIX, types.int64, types.int64)
SKEW = types.int64(_MATRIX, _MATRIX, _MATRIX, types.int64, types.int64)
call_rows, call_skew = caller(ROWS), caller(SKEW)
_COMPILING = threading.Lock()


class Response(NamedTuple):
    """The response on the rows used, with the user's choices about it."""

    name: str
    values: np.ndarray | Labels
    weights: np.ndarray | None = None
    positions: np.ndarray | None = None
    """Where each row is in the user's table, for messages."""
    event: Any = None
    reference: Any = None

    def row(self, bad: np.ndarray) -> str:
        """The first row in the mask `bad`, as the user counts rows."""
        first = int(np.flatnonzero(bad)[0])
        return f"row {(first if self.positions is None else self.positions[first]) + 1}"

    def numbers(self, family: str) -> np.ndarray:
        """The response as one number a row."""
        if isinstance(self.values, Labels):
            if self.values.levels == ("FALSE", "TRUE"):
                return self.values.codes.astype(float)
            found = listing(map(repr, self.values.levels), 4)
            raise MixsiftError(f"A {family} response must be numbers, but {self.name} holds labels: {found}.")
        if self.values.ndim != 1:
            raise MixsiftError(f"{self.name} has several columns, which only the binomial family takes.")
        return self.values

    def frequencies(self) -> np.ndarray:
        """The weights as counts of identical rows."""
        if self.weights is None:
            return np.ones(len(self.values.codes if isinstance(self.values, Labels) else self.values))
        fractional = ~is_whole(self.weights)
        if fractional.any():
            raise MixsiftError(
                f"Weights for this family count identical rows, so they must be whole numbers; {self.row(fractional)} "
                f"has {self.weights[fractional][0]:g}. Survey weights are not supported: they give no likelihood, so "
                "standard errors and information criteria would be wrong."
            )
        return np.round(self.weights)


class Constraints(NamedTuple):
    """The moves that never lower the likelihood, from which separation is found.

    Constraint j asks that `on_eta[j]` · Δη[row[j]] + `on_extra[j]` · Δφ is at least 0, or is 0 where `exact`.
    """

    row: np.ndarray
    on_eta: np.ndarray
    on_extra: np.ndarray
    exact: np.ndarray


class Family(ABC):
    """A likelihood bound to a response.

    `y` is the response as numbers or category codes, and `frequencies` counts each row.
    `extra` always means the extra parameters as users see them, and `phi` as the kernel does.
    `mean` serves any rows. `variance` and `sample` are of one observation in each fitted
    row, with the row's precision or trials; where a family has neither, they serve any rows too.
    """

    kind: ClassVar[str]
    links: ClassVar[tuple[str, ...]]
    measure: str = "probability"
    """What the likelihood is of. Only families with one measure can be ranked together."""
    has_intercept: ClassVar[bool] = True
    """False where the extra parameters stand in for the intercept."""
    boundary: ClassVar[str] = ""
    """What it means that the one extra parameter is at φ = 0, where that is a boundary."""
    limit: ClassVar[str] = ""
    """The family that it then equals."""
    categorical: ClassVar[bool] = False
    """Whether `mean` is the probability of each of `levels`, and not one number."""

    y: np.ndarray
    frequencies: np.ndarray
    levels: tuple[str, ...] = ()
    logits: tuple[str, ...] = ("",)
    """The names of the linear predictors."""
    extra_names: tuple[str, ...] = ()
    description: str = ""
    """What is modelled, such as the event or the reference category, for the summary."""

    def __init__(self, response: Response, link: str) -> None:
        self.response, self.link = response, link

    @property
    def name(self) -> str:
        return f"{self.kind}({self.link})" if len(self.links) > 1 else self.kind

    @abstractmethod
    def log_density(self, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
        """Each row's log-likelihood, (n,), with its weight and every constant, for `eta` (L, n)."""

    def on_rows(self, rows: np.ndarray) -> Self:
        """The family on these of its rows, which may repeat. Each of its arrays has the rows as its last axis."""
        other = copy.copy(self)
        vars(other).update({name: each[..., rows] for name, each in vars(self).items() if isinstance(each, np.ndarray)})
        return other

    @property
    def observations(self) -> np.ndarray:
        """How many single observations each row holds, however the data were grouped into rows."""
        return self.frequencies

    @property
    def observed(self) -> np.ndarray:
        """The response on the scale of `mean`, (K, n)."""
        if self.categorical:
            return np.asarray(self.y == np.arange(len(self.levels))[:, None], float)
        return self.y[None]

    @abstractmethod
    def mean(self, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
        """The expected response, (K, ...), for `eta` (L, ...). K is 1 unless the family is `categorical`."""

    @abstractmethod
    def variance(self, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
        """The variance of `observed`, (K, n)."""

    @abstractmethod
    def sample(self, eta: np.ndarray, extra: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A random `y`, (..., n), for `eta` (L, ..., n)."""

    @abstractmethod
    def quantile_residuals(self, eta: np.ndarray, extra: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Residuals, (n,), that are standard normal if the model is right."""


class CompiledFamily(Family):
    """A family that the Laplace and quadrature solvers fit through its row kernel."""

    packed: np.ndarray
    """The kernel's `response`."""
    slots: np.ndarray
    """(slots, n): which extra parameter each of a row's slots is."""

    @abstractmethod
    def row_kernel(self) -> int:
        """The address of `rows`."""

    def skew_kernel(self) -> int:
        return kernel_address(_scalar_skew, SKEW)

    @property
    def n_derivatives(self) -> int:
        """How many rows `out` has."""
        return 4 + 3 * len(self.slots)

    @abstractmethod
    def constants(self) -> np.ndarray:
        """The part of each row's log-likelihood that the kernel leaves out."""

    @abstractmethod
    def start(self) -> tuple[np.ndarray, np.ndarray]:
        """A rough η (L, n) read off the response, and a first φ."""

    @abstractmethod
    def constraints(self) -> Constraints: ...

    def to_extra(self, phi: np.ndarray) -> np.ndarray:
        return phi

    def to_phi(self, extra: np.ndarray) -> np.ndarray:
        return extra

    def derivatives(self, eta: np.ndarray, phi: np.ndarray, packed: np.ndarray | None = None) -> np.ndarray:
        """The kernel's `out` for all rows, of this response or of `packed`."""
        arrays = [np.require(each, float, ["C", "W"]) for each in (eta, self.packed if packed is None else packed, phi)]
        out = np.empty((self.n_derivatives, eta.shape[1]))
        _run_rows(self.row_kernel(), *arrays, out)
        return out

    def log_density(self, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
        return np.asarray(self.constants() - self.derivatives(eta, self.to_phi(extra))[0])

    @abstractmethod
    def tails(self, eta: np.ndarray, extra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """P(Y < y) and P(Y > y) in each fitted row."""

    def quantile_residuals(self, eta: np.ndarray, extra: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Dunn and Smyth's residuals, (n,), each from its smaller tail so that outliers keep their size."""
        from scipy.special import ndtri

        below, above = self.tails(eta, extra)
        at, share = np.exp(self.log_density(eta, extra) / self.frequencies), rng.random(len(self.y))
        below, above = below + share * at, above + (1 - share) * at
        size = ndtri(np.clip(np.minimum(below, above), np.finfo(float).tiny, 0.5))
        return np.where(below < above, size, -size)

    def kernel_value(self, eta: np.ndarray, extra: np.ndarray, response: tuple[float, ...]) -> np.ndarray:
        """e^-f, (...), for `eta` (L, ...), where every row has the packed `response`."""
        flat = eta.reshape(len(eta), -1)
        packed = np.repeat(np.array(response, float)[:, None], flat.shape[1], axis=1)
        return np.exp(-self.derivatives(flat, self.to_phi(extra), packed)[0]).reshape(eta.shape[1:])


class Categorical(CompiledFamily):
    """A family whose `y` is a category's code, and whose kernel reads that code and a weight."""

    categorical = True

    def constants(self) -> np.ndarray:
        return np.zeros(len(self.y))

    def mean(self, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
        return np.array([self.kernel_value(eta, extra, (code, 1)) for code in range(len(self.levels))])

    def variance(self, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
        chances = self.mean(eta, extra)
        return np.asarray(chances * (1 - chances))

    def sample(self, eta: np.ndarray, extra: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.asarray((self.mean(eta, extra).cumsum(axis=0)[:-1] < rng.random(eta.shape[1:])).sum(axis=0))

    def tails(self, eta: np.ndarray, extra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        chances, codes = self.mean(eta, extra), np.arange(len(self.levels))[:, None]
        return (chances * (codes < self.y)).sum(axis=0), (chances * (codes > self.y)).sum(axis=0)


def is_whole(values: np.ndarray) -> np.ndarray:
    return np.asarray(np.abs(values - np.round(values)) <= 1e-7)


def require_variation(name: str, values: np.ndarray) -> None:
    if values.min() == values.max():
        raise MixsiftError(f"The response {name} is constant on the rows used, so there is nothing to model.")


@functools.cache
def _compiled(source: Callable[..., Any], signature: Any, link: int | None) -> Any:
    return by_address(source, signature) if link is None else by_address(source(link), signature, link)


def kernel_address(source: Callable[..., Any], signature: Any = ROWS, link: int | None = None) -> int:
    """The address of the kernel `source`, or of the kernel `source(link)` returns, compiled on first use."""
    with _COMPILING:
        return int(_compiled(source, signature, link).address)


def _scalar_skew(out: Any, leverage: Any, result: Any, first: int, last: int) -> int:
    third, weight, target = out[3, first:last], leverage[0, first:last], result[0, first:last]
    for i in range(len(target)):
        target[i] = 0.5 * third[i] * weight[i]
    return 0


@entry
def _run_rows(address: int, eta: Any, response: Any, phi: Any, out: Any) -> None:
    call_rows(address, (eta, response, phi, out, 0, eta.shape[1]))
