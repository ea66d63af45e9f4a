"""The sub-models of zeros, `zi()` and `hurdle()`, written once around any family that can take them."""

import copy
from collections.abc import Collection
from typing import Any, Self

import numpy as np

from mixsift.compiled import inlined
from mixsift.families import elementary, jets
from mixsift.families.base import Constraints, Extra, Family
from mixsift.families.jets import Jet, where
from mixsift.families.links import LINKS, LOGIT, Link, log_tail
from mixsift.families.rows import NONE, Row, Slot

_PARTS = frozenset({"zi", "hurdle"})
_ZERO = 1
"""The channel of the zeros' logit. The plain family's sub-models follow it."""
_ABSENT = -20.0
"""The logit that stands for no inflation."""
_AT_LIMIT = 1e-6
_REDRAWS = 30
_TERMS_AT_ONCE = 200_000


class TakesZeros(Family):
    """A family that lists `zi` or `hurdle` first in `sub_models`.

    Under `zi`, its `constants` must be nothing at a zero. Under `hurdle` it is continuous, or gives `as_counts`.
    """

    def modelling(self, parts: Collection[str], random: Collection[str]) -> Family:
        whole = super().modelling(parts, random)
        if _PARTS.isdisjoint(whole.parts):
            return whole
        plain = super().modelling(set(parts) - _PARTS, set(random) - _PARTS)
        assert isinstance(plain, TakesZeros)
        return (Inflated if "zi" in parts else Truncated if self.discrete else Hurdle)(plain, whole)

    def leave_zeros_to_hurdle(self) -> np.ndarray:
        """Note that any zeros need a hurdle, and return `y` with a typical value in their place, for the kernel."""
        zero = self.y == 0
        self.masses, self.needs = (0.0,), ("hurdle",) * bool(zero.any())
        return np.where(zero, self.y.mean(), self.y)

    def as_counts(self, y: Any, weight: Any) -> list[Any]:
        """The kernel's `response` for other counts, as arrays; or for a jet that is zero."""
        raise NotImplementedError


class _Mixture(Family):
    """A zero with probability π = F(η₁), F logistic, and otherwise a response that comes from `plain`.

    The kernel's `response` is the plain family's, then whether y is zero, and the frequency.
    """

    def __init__(self, plain: TakesZeros, whole: Family) -> None:
        traits = (name for name in Family.__annotations__ if name != "unit")
        vars(self).update({name: getattr(whole, name) for name in (*traits, "response", "link")})
        self.plain, self.unit, self._rival_shapes = plain, plain.unit, whole.rival_shapes
        self.packed = np.vstack([plain.packed, plain.y == 0, plain.frequencies])

    @property
    def name(self) -> str:
        return self.plain.name

    @property
    def mean_link(self) -> Link:
        return self.plain.mean_link

    @property
    def measure(self) -> str:
        return self.plain.measure

    @property
    def extras(self) -> tuple[Extra, ...]:
        return self.plain.extras

    @property
    def laplace_is_exact(self) -> bool:
        return self.plain.laplace_is_exact and not self.curved_parts

    @property
    def mean_is_inverse_link(self) -> bool:
        return False

    @property
    def observations(self) -> np.ndarray:
        return self.plain.observations

    @property
    def informative_observations(self) -> float:
        return self.plain.informative_observations

    @property
    def observed(self) -> np.ndarray:
        return self.plain.observed

    @property
    def rival_shapes(self) -> tuple[float, ...]:
        return self._rival_shapes

    def _around(self, plain: TakesZeros) -> Self:
        other = copy.copy(self)
        other.plain, other.precisions = plain, plain.precisions
        return other

    def on_rows(self, rows: np.ndarray) -> Self:
        return super().on_rows(rows)._around(self.plain.on_rows(rows))

    def with_precisions(self, precisions: np.ndarray) -> Self:
        return self._around(self.plain.with_precisions(precisions))

    def with_response(self, y: np.ndarray) -> Any:
        return self.plain.with_response(y)

    def as_given(self, y: np.ndarray) -> Any:
        return self.plain.as_given(y)

    def _split(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """π, 1 - π, and the plain family's channels."""
        return *LINKS["logit"].tails(eta[_ZERO]), np.delete(eta, _ZERO, axis=0)

    def _kept(self, eta: np.ndarray, extra: np.ndarray) -> Any:
        """The share of the plain distribution that the mixture draws from."""
        return 1.0

    def _draw(self, eta: np.ndarray, extra: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.plain.sample(eta, extra, rng)

    def mean(self, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
        _, rest, own = self._split(eta)
        return np.asarray(rest * self.plain.mean(own, extra) / self._kept(own, extra))

    def mean_apart_from_zeros(self, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
        own = self._split(eta)[2]
        return np.asarray(self.plain.mean(own, extra) / self._kept(own, extra))

    def variance(self, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
        zero, rest, own = self._split(eta)
        mean, kept = self.plain.mean(own, extra), self._kept(own, extra)
        within = np.maximum(self.plain.variance(own, extra) / kept - (1 - kept) * (mean / kept) ** 2, 0)
        return np.asarray(rest * (within + zero * (mean / kept) ** 2))

    def sample(self, eta: np.ndarray, extra: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        zero, _, own = self._split(eta)
        return np.asarray(self._draw(own, extra, rng) * (rng.random(zero.shape) >= zero))

    def tails(self, eta: np.ndarray, extra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        zero, rest, own = self._split(eta)
        (below, above), kept = self.plain.tails(own, extra), self._kept(own, extra)
        if "hurdle" in self.parts:
            above = np.where(self.y == 0, kept, above)
        below = np.where(self.y == 0, 0, zero + rest * np.clip((below - (1 - kept)) / kept, 0, 1))
        return below, rest * np.minimum(above / kept, 1)

    @property
    def latent_variance_needs_mean(self) -> bool:
        return self.plain.latent_variance_needs_mean

    def latent_variance(self, eta: np.ndarray, extra: np.ndarray) -> float:
        return self.plain.latent_variance(self._split(eta)[2], extra)

    def at_limit(self, eta: np.ndarray, extra: np.ndarray) -> str:
        return self.plain.at_limit(self._split(eta)[2], extra)

    def _plain_row(self, row: Row) -> tuple[Row, Jet, Jet]:
        """What the plain loss is computed from, log π and log(1 - π)."""
        if self.curved_parts:
            logit, own = row.eta[_ZERO], Row(row.response[:-2], [row.eta[0], *row.eta[2:]], row.slots)
        else:
            logit, own = row.slots[-1], Row(row.response[:-2], row.eta, row.slots[:-1])
        log_rest = logit.through(log_tail, LOGIT, True)
        return own, logit + log_rest, log_rest

    def constants(self) -> np.ndarray:
        return np.where(self.y == 0, 0, self.plain.constants())

    def _started(self, expected_zeros: float) -> tuple[np.ndarray, np.ndarray]:
        """The plain start, in which rows with a zero, which say little of the mean, are like the others."""
        (eta, phi), positive = self.plain.start(), self.y > 0
        eta[0, ~positive] = eta[0, positive].mean()
        return np.insert(eta, _ZERO, LINKS["logit"].function(np.clip(expected_zeros, 0.02, 0.98)), axis=0), phi

    def _joined(self, plain: Constraints, kept: np.ndarray) -> Constraints:
        """The `kept` constraints of the plain family; and π may rise at a zero, and fall elsewhere."""
        n, on_eta = len(self.y), np.insert(plain.on_eta[kept], _ZERO, 0, axis=1)
        own = np.outer(np.where(self.y == 0, 1.0, -1.0), np.arange(on_eta.shape[1]) == _ZERO)
        row, exact = np.r_[plain.row[kept], np.arange(n)], np.r_[plain.exact[kept], np.zeros(n, bool)]
        return Constraints(row, np.vstack([on_eta, own]), np.empty((len(row), 0)), exact)

    def embedded(self, nested: Family, extra: np.ndarray) -> tuple[dict[str, float], np.ndarray]:
        constants, extra = self.plain.embedded(nested.plain if isinstance(nested, _Mixture) else nested, extra)
        return constants | {"zi": _ABSENT}, extra

    def to_extra(self, phi: np.ndarray) -> np.ndarray:
        return self.plain.to_extra(phi)

    def to_phi(self, extra: np.ndarray) -> np.ndarray:
        return self.plain.to_phi(extra)

    @property
    def slots(self) -> tuple[Slot, ...]:
        own = (each._replace(channel=each.channel + (each.channel != NONE)) for each in self.plain.slots)
        return *own, *[Slot(channel=_ZERO)] * (not self.curved_parts)

    @property
    def kernel_variant(self) -> tuple[Any, ...]:
        return *super().kernel_variant, type(self.plain).__qualname__, self.plain.kernel_variant


class Inflated(_Mixture):
    """`zi()`: the plain family gives zeros too."""

    def loss(self, row: Row) -> Jet:
        """At a zero, -log(π + (1 - π) p₀), which is -log π + log F(log π - log((1 - π) p₀))."""
        (own, log_zero, log_rest), (is_zero, weight) = self._plain_row(row), row.response[-2:]
        log_plain = log_rest - self.plain.loss(own) / weight
        first = log_zero > log_plain
        larger, smaller = where(first, log_zero, log_plain), where(first, log_plain, log_zero)
        at_zero = jets.clip(larger - smaller, 700).through(log_tail, LOGIT, False) - larger
        return where(is_zero > 0, where(larger - smaller < 700, at_zero, -larger), -log_plain) * weight

    def start(self) -> tuple[np.ndarray, np.ndarray]:
        return self._started(0.6 * np.average(self.y == 0, weights=self.frequencies))

    def constraints(self) -> Constraints:
        plain = self.plain.constraints()
        return self._joined(plain, np.ones(len(plain.row), bool))

    def at_limit(self, eta: np.ndarray, extra: np.ndarray) -> str:
        gone = eta[_ZERO] < np.log(_AT_LIMIT)
        note = "no zero-inflation is left, so the fit equals that without zi()" if gone.all() else ""
        return "; ".join(filter(None, [note, super().at_limit(eta, extra)]))


class Hurdle(_Mixture):
    """`hurdle()` of a continuous family, which gives no zeros of its own."""

    def loss(self, row: Row) -> Jet:
        (own, log_zero, log_rest), (is_zero, weight) = self._plain_row(row), row.response[-2:]
        return where(is_zero > 0, -weight * log_zero, self._positive_loss(own, weight) - weight * log_rest)

    def _positive_loss(self, row: Row, weight: Jet) -> Jet:
        return self.plain.loss(row)

    def start(self) -> tuple[np.ndarray, np.ndarray]:
        return self._started(np.average(self.y == 0, weights=self.frequencies))

    def constraints(self) -> Constraints:
        plain = self.plain.constraints()
        return self._joined(plain, self.y[plain.row] > 0)


class Truncated(Hurdle):
    """`hurdle()` of counts: those above zero follow the plain family, less its zeros."""

    @property
    def mean_link(self) -> Link:
        return self.plain.mean_link._replace(normal_shift=None)

    def _positive_loss(self, row: Row, weight: Jet) -> Jet:
        zero = self.plain.as_counts(weight.constant(0.0), weight.constant(1.0))
        minus_log_zero = self.plain.loss(row._replace(response=zero))
        return self.plain.loss(row) + weight * minus_log_zero.through(_log_complement, relative=True)

    def _losses(self, counts: np.ndarray, eta: np.ndarray, extra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The plain loss of each of `counts` (m,) under `eta` (L, m), and the kernel's `response` for them."""
        packed = np.array(self.plain.as_counts(counts, np.ones(len(counts))))
        return self.plain.derivatives(eta, self.to_phi(extra), packed)[0], packed

    def _kept(self, eta: np.ndarray, extra: np.ndarray) -> Any:
        loss, _ = self._losses(np.zeros(eta[0].size), eta.reshape(len(eta), -1), extra)
        return -np.expm1(-loss).reshape(eta.shape[1:])

    def _draw(self, eta: np.ndarray, extra: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Zeros are drawn again. Where they keep coming, the truncated distribution is inverted from 1 upwards."""
        flat, y = eta.reshape(len(eta), -1), self.plain.sample(eta, extra, rng).ravel()
        for _ in range(_REDRAWS):
            if len(rows := np.flatnonzero(y == 0)):
                y[rows] = self.plain.sample(flat[:, rows], extra, rng)
        rows, first = np.flatnonzero(y == 0), 1
        left = rng.random(len(rows)) * self._kept(flat[:, rows], extra) * (1 - 1e-9)
        while len(rows):
            width = max(min(first, _TERMS_AT_ONCE // len(rows)), 1)
            counts = np.tile(np.arange(first, first + width, dtype=float), len(rows))
            other = copy.copy(self.plain)
            loss, other.packed = self._losses(counts, flat[:, rows].repeat(width, axis=1), extra)
            other.y, other.frequencies = counts, np.ones(len(counts))
            totals = np.exp(other.constants() - loss).reshape(-1, width).cumsum(axis=1)
            y[rows] = first + (totals[:, :-1] < left[:, None]).sum(axis=1)
            going = (totals[:, -1] < left) & (totals[:, -1] > 0)
            rows, left, first = rows[going], (left - totals[:, -1])[going], first + width
        return y.reshape(eta.shape[1:])

    def constraints(self) -> Constraints:
        """A count of 1 gains as its mean falls, as a zero does without the hurdle."""
        found = super().constraints()
        return found._replace(exact=found.exact & ~((self.y[found.row] == 1) & (found.on_eta[:, 0] != 0)))


@inlined
def _log_complement(x: float) -> jets.Derivatives:
    """f = log(1 - e^-x), with x f', x² f'' and x³ f‴."""
    share = -elementary.expm1(-x)
    x = elementary.choose(x < 690.0, x, 690.0)
    slope = x * elementary.exp(-x) / share
    return elementary.log(share), slope, -slope * (x + slope), slope * (x + slope) * (x + 2.0 * slope)
