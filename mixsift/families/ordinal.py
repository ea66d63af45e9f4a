"""Cumulative link models for ordered categories."""

from itertools import pairwise

import numpy as np

from mixsift.compiled import inlined
from mixsift.data.frames import Labels
from mixsift.errors import MixsiftError, listing
from mixsift.families import elementary, jets
from mixsift.families.base import Channels, Constraints, Extra
from mixsift.families.categorical import Categorical, categories
from mixsift.families.jets import Jet, where
from mixsift.families.links import DISTRIBUTIONS, log_tail
from mixsift.families.response import Response
from mixsift.families.rows import NONE, Row, Slot

_FAR = 700.0


class Ordinal(Categorical):
    """P(Y ≤ j) = F((threshold_j - η - nominal_j) / e^disp).

    The kernel's `response` is the category, the weight, and the numbers of the thresholds above and below it.
    """

    kind = "ordinal"
    links = DISTRIBUTIONS
    sub_models = ("disp", "nominal")

    def __init__(self, response: Response, link: str) -> None:
        super().__init__(response, link)
        found = categories(response, self.kind)
        if isinstance(response.values, Labels) and not (found.ordered or found.declared or len(found.levels) == 2):
            raise MixsiftError(
                f"{response.name} is text with no declared order ({listing(found.levels)}). Make it an ordered "
                f'categorical, or write ordered({response.name}, levels = c("lowest", ..., "highest")) in the formula.'
            )
        self.y, self.levels, self.frequencies = found.codes, found.levels, response.frequencies()
        self._thresholds = tuple(Extra(f"{low}|{high}", "threshold") for low, high in pairwise(self.levels))
        self.packed = self._pack(self.y, self.frequencies)
        self.description = f"the order is {' < '.join(self.levels)}"

    def _pack(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.array([y, weights, *np.clip([y, y - 1], 0, len(self.levels) - 2)], float)

    @property
    def extras(self) -> tuple[Extra, ...]:
        return self._thresholds

    @property
    def channels(self) -> tuple[Channels, ...]:
        every = tuple(range(len(self._thresholds)))
        known = {
            "": Channels("", has_intercept=False, shifts=(every,)),
            "disp": Channels("disp", has_intercept=False),
            "nominal": Channels("nominal", self.extra_names, False, tuple(zip(every))),
        }
        return tuple(known[part] for part in ("", *self.parts))

    @property
    def slots(self) -> tuple[Slot, ...]:
        nominal = 1 + ("disp" in self.parts) if "nominal" in self.parts else NONE
        scale = (Slot(channel=1),) if "disp" in self.parts and not self.curved_parts else ()
        return Slot(0, nominal, 2, -1), Slot(0, nominal, 3, -1), *scale

    def loss(self, row: Row) -> Jet:
        """-w log(F(a) - F(b)), with a and b the thresholds above and below the category, less η.

        In the tail where the interval lies, with T the log of that tail, u the end nearer the centre and v the other,
        that is -T(u) - log(1 - e^-Δ), where Δ = T(u) - T(v).
        """
        category, weight, index_above, _ = row.response
        a, b = (threshold - row.eta[0] for threshold in row.slots[:2])
        if "disp" in self.parts:
            shrink = jets.exp(-jets.clip([*row.eta[1:], *row.slots[2:]][0], 200))
            a, b = a * shrink, b * shrink
        lowest, highest = category < 1, category > index_above
        upper = highest | ((a + b > 0) & ~lowest)
        near = where(upper, b, a).through(log_tail, self.mean_link.code, upper)
        gap = near - where(upper, a, b).through(log_tail, self.mean_link.code, upper)
        gap = where(lowest | highest | (gap > _FAR), _FAR, gap)
        return (gap.through(minus_log_share) - near) * weight

    def mean(self, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
        flat = eta.reshape(len(eta), -1)
        responses = (
            self._pack(np.full(flat.shape[1], code), np.ones(flat.shape[1])) for code in range(len(self.levels))
        )
        chances = np.exp([-self.derivatives(flat, extra, packed)[0] for packed in responses])
        if "nominal" in self.parts:
            chances[:, self._cross(flat, extra)] = np.nan
        return chances.reshape(-1, *eta.shape[1:])

    def _cross(self, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
        return np.asarray((np.diff(extra[:, None] - eta[-len(extra) :], axis=0) < 0).any(axis=0))

    def latent_variance(self, eta: np.ndarray, extra: np.ndarray) -> float:
        stretch = np.average(np.exp(2 * eta[1]), weights=self.frequencies) if "disp" in self.parts else 1.0
        return float(stretch * super().latent_variance(eta, extra))

    def at_limit(self, eta: np.ndarray, extra: np.ndarray) -> str:
        if "nominal" in self.parts and (crossed := self._cross(eta, extra)).any():
            raise MixsiftError(
                f"The thresholds cross in {self.response.row(crossed)}, which gives a category a negative probability. "
                "Make fewer terms nominal, or use the multinomial family."
            )
        return ""

    def start(self) -> tuple[np.ndarray, np.ndarray]:
        shares = np.cumsum(np.bincount(self.y, self.frequencies))[:-1] / self.frequencies.sum()
        return np.zeros((self.n_channels, len(self.y))), self.mean_link.function(shares)

    def constraints(self) -> Constraints:
        size = len(self._thresholds)
        below, above = np.flatnonzero(self.y < size), np.flatnonzero(self.y > 0)
        sign = np.r_[np.ones(len(below)), -np.ones(len(above))][:, None]
        thresholds = sign * np.eye(size)[np.r_[self.y[below], self.y[above] - 1]]
        on_eta = np.hstack([-sign, *({"disp": 0 * sign, "nominal": -thresholds}[part] for part in self.parts)])
        found = Constraints(np.r_[below, above], on_eta, thresholds, np.zeros(len(sign), bool))
        return found.pinning(1, len(self.y)) if "disp" in self.parts else found


@inlined
def minus_log_share(gap: float) -> tuple[float, float, float, float]:
    """-log(1 - e^-gap), which is infinite where thresholds are out of order."""
    share = -elementary.expm1(-gap)
    odds = elementary.choose(gap < _FAR, elementary.exp(-gap), 0.0) / share
    value = elementary.choose(gap > 0.0, -elementary.log(share), np.inf)
    return value, -odds, odds * (1.0 + odds), -odds * (1.0 + odds) * (1.0 + 2.0 * odds)
