"""What a family tells the rest of mixsift. Nothing outside this package asks which family it has."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from mixsift.errors import MixsiftError
from mixsift.families.jets import Jet
from mixsift.families.links import LINKS, Link
from mixsift.families.response import Response
from mixsift.families.rows import (
    NONE,
    SKEW,
    KernelShape,
    Row,
    Slot,
    derived_address,
    kernel_address,
    packed_places,
    run_rows,
    skew_from_thirds,
)


class Constraints(NamedTuple):
    """The moves that never lower the likelihood, from which separation is found.

    Constraint j asks that `on_eta[j]` · Δη[row[j]] + `on_extra[j]` · Δthresholds is at least 0, or is 0 where `exact`.
    """

    row: np.ndarray
    on_eta: np.ndarray
    on_extra: np.ndarray
    exact: np.ndarray

    def pinning(self, channel: int, n: int) -> "Constraints":
        """With the further constraints that `channel` moves in none of the n rows."""
        on_eta = np.tile(np.arange(self.on_eta.shape[1]) == channel, (n, 1))
        more = np.arange(n), on_eta, np.zeros((n, self.on_extra.shape[1])), np.ones(n, bool)
        return Constraints(*(np.concatenate(pair) for pair in zip(self, more, strict=True)))


class Extra(NamedTuple):
    """One of a family's own parameters."""

    name: str
    role: str
    """`threshold`, which is on the scale of the linear predictor; or `scale`, which is positive."""
    boundary: str = ""
    """What it means that the kernel's φ is zero, where that is a boundary."""
    has_posterior_mean: bool = True


class Channels(NamedTuple):
    """The linear predictors of the mean, whose `part` is empty, or of one sub-model. They share their columns."""

    part: str
    labels: tuple[str, ...] = ("",)
    has_intercept: bool = True
    shifts: tuple[tuple[int, ...], ...] = ()
    """For each channel, the thresholds that stand in for its intercept: a constant in it lowers them."""


class Normal(NamedTuple):
    """A response that is a linear mixed model's on some scale, and can therefore be fitted exactly."""

    values: np.ndarray
    precisions: np.ndarray
    log_jacobian: float
    back: Callable[[np.ndarray], np.ndarray]
    """From that scale to the response's."""


class Family(ABC):
    """A likelihood bound to a response. `rows.py` gives the convention of its kernel.

    `y` is the response as numbers or category codes, and `frequencies` counts each row. `eta` has a first axis of
    all the channels. `extra` means the extra parameters as users see them, and `phi` as the kernel does.
    `mean` serves any rows. `variance` and `sample` are of one observation in each fitted row, with the row's precision
    or trials; where a family has neither, they serve any rows too.
    """

    kind: ClassVar[str]
    links: ClassVar[tuple[str, ...]]
    sub_models: tuple[str, ...] = ()
    """The sub-models that it can take, in the order of their channels."""
    options: ClassVar[tuple[str, ...]] = ()
    """Which of `event` and `reference` it takes."""
    sets: ClassVar[tuple[str, ...]] = ()
    """The names, such as `count`, that stand for it among others."""
    discrete: ClassVar[bool] = True
    categorical: ClassVar[bool] = False
    """Whether `mean` is the probability of each of `levels`, and not one number."""
    gives_probabilities: ClassVar[bool] = False
    """Whether `mean` is of events or categories, for which a prediction interval says nothing."""
    weights_are_precisions: ClassVar[bool] = False
    is_redescending: ClassVar[bool] = False
    """Whether a row far from its mean stops pulling on it, so that a group's effects can have several modes."""
    reml_by_default: ClassVar[bool] = False
    limit: str = ""
    """The family that it equals at its boundary."""
    special_case: ClassVar[str] = ""
    """A family that it equals away from any boundary."""
    dispersed_as: ClassVar[str] = ""
    """The family that it is tested against for over-dispersion."""

    y: np.ndarray
    frequencies: np.ndarray
    precisions: np.ndarray | None = None
    """The weights, where they divide the variance."""
    packed: np.ndarray
    """The kernel's `response`."""
    masses: tuple[float, ...] = ()
    """The values of a continuous response that have a probability, and not a density."""
    needs: tuple[str, ...] = ()
    """The sub-models without which it cannot give this response."""
    levels: tuple[str, ...] = ()
    description: str = ""
    """What is modelled, such as the event or the reference category, for the summary."""
    parts: tuple[str, ...] = ()
    """The sub-models that this copy has."""
    curved_parts: tuple[str, ...] = ()
    unit: float = 1.0
    """The size of a large change in the mean's linear predictor."""
    kernel_unit: float = 1.0
    """What the kernel multiplies the mean's linear predictor by."""

    def __init__(self, response: Response, link: str) -> None:
        self.response, self.link = response, link

    # Traits

    @property
    def name(self) -> str:
        return f"{self.kind}({self.link})" if len(self.links) > 1 else self.kind

    @property
    def mean_link(self) -> Link:
        return LINKS[self.link]

    @property
    def measure(self) -> str:
        """What the likelihood is of. Only families with one measure can be ranked together."""
        if self.discrete:
            return "probability"
        masses = " and ".join(f"{each:g}" for each in self.masses if (self.y == each).any())
        features = ["weights as precisions"] * (self.precisions is not None) + [f"a mass at {masses}"] * bool(masses)
        return f"density with {' and '.join(features)}" if features else "density"

    @property
    def has_mass(self) -> np.ndarray:
        """Which rows' likelihoods are probabilities."""
        return np.asarray(np.isin(self.y, self.masses) | self.discrete)

    @property
    def extras(self) -> tuple[Extra, ...]:
        """Thresholds come first."""
        return ()

    @property
    def extra_names(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.extras)

    @property
    def n_thresholds(self) -> int:
        return sum(each.role == "threshold" for each in self.extras)

    @property
    def channels(self) -> tuple[Channels, ...]:
        return tuple(Channels(part) for part in ("", *self.parts))

    @property
    def logits(self) -> tuple[str, ...]:
        """The labels of the mean's channels."""
        return self.channels[0].labels

    @property
    def n_channels(self) -> int:
        return sum(len(each.labels) for each in self.channels)

    @property
    def normal(self) -> Normal | None:
        return None

    @property
    def laplace_is_exact(self) -> bool:
        return False

    @property
    def mean_is_inverse_link(self) -> bool:
        """Whether the mean depends on the first channel alone."""
        return not self.categorical

    @property
    def has_limits(self) -> bool:
        """Whether `at_limit` can have anything to say."""
        return bool(self.parts)

    @property
    def may_split_modes(self) -> bool:
        return self.is_redescending or "zi" in self.parts or "disp" in self.curved_parts

    @property
    def observations(self) -> np.ndarray:
        """How many single observations each row holds, however the data were grouped into rows."""
        return self.frequencies

    @property
    def informative_observations(self) -> float:
        """How many observations can shape a curve: for categories, those outside the commonest."""
        return float(self.frequencies.sum())

    @property
    def observed(self) -> np.ndarray:
        """The response on the scale of `mean`, (K, n)."""
        return self.y[None]

    # Copies

    def modelling(self, parts: Collection[str], random: Collection[str]) -> "Family":
        """The family with these sub-models, of which those in `random` have random terms."""
        other = copy.copy(self)
        other.parts = tuple(part for part in self.sub_models if part in parts)
        last = max((other.parts.index(part) for part in random), default=-1)
        other.curved_parts = other.parts[: last + 1]
        return other

    def require_parts(self) -> None:
        """Raise `MixsiftError` unless its sub-models make a distribution for the response."""
        if {"zi", "hurdle"} <= set(self.parts):
            raise MixsiftError(
                "zi() and hurdle() both model the zeros, so a formula has at most one. To rank one against the other, "
                "give select a list of formulas."
            )
        if not set(self.needs) <= set(self.parts):
            raise MixsiftError(
                f"{self.response.name} is 0 in {self.response.row(self.y == 0)}, so a {self.kind} model of it needs "
                "hurdle(), as in + hurdle(1)."
            )

    def in_own_unit(self) -> Self:
        """The family whose kernel takes the mean's linear predictor in multiples of `unit`."""
        other = copy.copy(self)
        if self.unit != 1:
            other.kernel_unit, other.packed = self.unit, np.vstack([self.packed, np.full(len(self.y), self.unit)])
        return other

    def on_rows(self, rows: np.ndarray) -> Self:
        """The family on these of its rows, which may repeat. Each of its arrays has the rows as its last axis."""
        other = copy.copy(self)
        vars(other).update({name: each[..., rows] for name, each in vars(self).items() if isinstance(each, np.ndarray)})
        return other

    def with_precisions(self, precisions: np.ndarray) -> Self:
        """The family for new rows with these precisions."""
        other = copy.copy(self)
        other.precisions = precisions if self.weights_are_precisions else None
        return other

    def with_response(self, y: np.ndarray) -> Self:
        """The family bound to a `sample`, in which each row is one observation."""
        response = Response(self.response.name, y.astype(float), self.precisions, has_hurdle=self.response.has_hurdle)
        return type(self)(response, self.link)

    def as_given(self, y: np.ndarray) -> Any:
        """A `sample` in the form that the response has in the data."""
        return y

    # The distribution

    @abstractmethod
    def mean(self, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
        """The expected response, (K, ...), for `eta` (L, ...). K is 1 unless the family is `categorical`."""

    def mean_apart_from_zeros(self, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
        """The mean of the responses that `zi()` or `hurdle()` does not make zero."""
        return self.mean(eta, extra)

    @abstractmethod
    def variance(self, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
        """The variance of `observed`, (K, n)."""

    @abstractmethod
    def sample(self, eta: np.ndarray, extra: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A random `y`, (..., n), for `eta` (L, ..., n)."""

    @abstractmethod
    def tails(self, eta: np.ndarray, extra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """P(Y < y) and P(Y > y) in each fitted row."""

    def log_density(self, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
        """Each row's log-likelihood, (n,), with its weight and every constant."""
        return np.asarray(self.constants() - self.derivatives(eta, self.to_phi(extra))[0])

    @property
    def latent_variance_needs_mean(self) -> bool:
        return self.mean_link.variance is None

    def latent_variance(self, eta: np.ndarray, extra: np.ndarray) -> float:
        """The variance of one observation about the mean's linear predictor, averaged over the rows.

        Under a log link it is that of a log-normal variable with the family's mean and variance.
        """
        if self.mean_link.variance is not None:
            return self.mean_link.variance
        with np.errstate(all="ignore"):
            relative = np.log1p(self.variance(eta, extra) / self.mean(eta, extra) ** 2)
        return float(np.average(relative[0], weights=self.frequencies))

    def at_limit(self, eta: np.ndarray, extra: np.ndarray) -> str:
        """What it means that a sub-model has run to a limit in some rows, if it has.

        Raises:
            MixsiftError: If the parameters give no distribution in some row.
        """
        return ""

    # The kernel

    def loss(self, row: Row) -> Jet:
        """The row's weighted negative log-likelihood, less `constants`. A family may write `row_kernel` instead."""
        raise NotImplementedError

    @abstractmethod
    def constants(self) -> np.ndarray:
        """The part of each row's log-likelihood that the kernel leaves out."""

    @abstractmethod
    def start(self) -> tuple[np.ndarray, np.ndarray]:
        """A rough η (L, n) read off the response, and a first φ."""

    @property
    def rival_shapes(self) -> tuple[float, ...]:
        """Other values of the last φ to start from, where the likelihood can have several peaks in it."""
        return ()

    def constraints(self) -> Constraints:
        """By default every row pins every channel, and nothing can be separated."""
        n, size = len(self.y), self.n_channels
        on_eta = np.tile(np.eye(size), (n, 1))
        return Constraints(np.arange(n).repeat(size), on_eta, np.zeros((n * size, 0)), np.ones(n * size, bool))

    def falling_at(self, lowest: np.ndarray) -> Constraints:
        """The constraints under which the mean may fall in the `lowest` rows, and nothing else may move."""
        found = Family.constraints(self)
        free = lowest[found.row] & (found.on_eta[:, 0] != 0)
        return found._replace(on_eta=-found.on_eta, exact=~free)

    def prior_scales(self, offset: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
        """From the response alone, for default priors: each channel's centre, their spread, and the size of φ."""
        eta, phi = self.start()
        shift = np.average(offset, weights=self.frequencies)
        phi[: self.n_thresholds] += shift
        return np.average(eta, axis=1, weights=self.frequencies) - shift, 1.0, phi

    def embedded(self, nested: "Family", extra: np.ndarray) -> tuple[dict[str, float], np.ndarray]:
        """The constants of new sub-models, and the `extra`, that make it equal a `nested` family with these `extra`."""
        return {}, extra

    def to_extra(self, phi: np.ndarray) -> np.ndarray:
        return phi

    def to_phi(self, extra: np.ndarray) -> np.ndarray:
        return extra

    @property
    def slots(self) -> tuple[Slot, ...]:
        return ()

    @property
    def n_curved(self) -> int:
        return len(self.logits) + len(self.curved_parts)

    @property
    def shape(self) -> KernelShape:
        return KernelShape(len(self.packed), self.n_curved, self.slots)

    @property
    def n_derivatives(self) -> int:
        """How many rows `out` has."""
        return len(self.shape.outputs)

    @property
    def kernel_variant(self) -> tuple[Any, ...]:
        """All that `loss` reads from the family."""
        return self.link, self.parts, self.kernel_unit != 1

    def row_kernel(self) -> int:
        """The address of `rows`."""
        self.require_parts()
        return derived_address(self._scaled_loss, self.shape, type(self), self.kernel_variant)

    def _scaled_loss(self, row: Row) -> Jet:
        if self.kernel_unit == 1:
            return self.loss(row)
        return self.loss(Row(row.response[:-1], [row.eta[0] * row.response[-1], *row.eta[1:]], row.slots))

    def skew_kernel(self) -> int:
        return kernel_address(skew_from_thirds, SKEW)

    def derivatives(self, eta: np.ndarray, phi: np.ndarray, packed: np.ndarray | None = None) -> np.ndarray:
        """The kernel's `out` for all rows, of this response or of `packed`."""
        arrays = [np.require(each, float, ["C", "W"]) for each in (eta, self.packed if packed is None else packed, phi)]
        out = np.empty((self.n_derivatives, eta.shape[1]))
        run_rows(self.row_kernel(), *arrays, out)
        return out

    def curvatures(self, eta: np.ndarray, extra: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of each row's loss: g (R, n), W (R, R, n), and ∂g/∂slot (slots, R, n)."""
        out, size = self.derivatives(eta, self.to_phi(extra)), self.n_curved
        height = 1 + size + size * (size + 1) // 2
        by_slot = out[len(out) - len(self.slots) * height :].reshape(len(self.slots), height, out.shape[1])
        return out[1 : 1 + size], out[1 + size + packed_places(size)], by_slot[:, 1 : 1 + size]

    def slot_indices(self) -> np.ndarray:
        """(slots, n): each row's j in each slot."""
        rows = [np.zeros(len(self.y)) if each.index_row == NONE else self.packed[each.index_row] for each in self.slots]
        return np.array(rows, np.int32).reshape(len(rows), len(self.y))
