"""Families with a sigma or a dispersion, which is one number or follows the sub-model `disp()`."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np

from mixsift.families import jets
from mixsift.families.base import Extra, Family
from mixsift.families.jets import Jet
from mixsift.families.rows import Row, Slot

SMALLEST_SQUARE = 1e-18
"""Keeps α positive at a boundary, which is then an ordinary point that the optimiser can reach."""
_AT_LIMIT = 1e-6


class Dispersed(Family):
    """The loss is written in α, the square of a size such as an SD, and the user's parameter is α^(`power` / 2).

    Held constant, α = φ². Under `disp()`, the second channel is the log of the user's parameter.
    """

    sub_models: tuple[str, ...] = ("disp",)
    scale: ClassVar[Extra]
    power: ClassVar[float]
    others: ClassVar[tuple[Extra, ...]] = ()
    """Its thresholds, which come before the scale in φ, or its shape, which comes after."""
    first_others: ClassVar[tuple[float, ...]] = ()
    """A first φ for them."""

    @abstractmethod
    def dispersed_loss(self, response: list[Jet], eta: Jet, square: Jet, others: list[Jet]) -> Jet:
        """`others` are the φ of the family's `others`."""

    @abstractmethod
    def first_guess(self) -> tuple[np.ndarray, float]:
        """A rough η (n,) for the mean, and a first φ."""

    @property
    def _at(self) -> slice:
        """Where the scale is in φ: nowhere, under `disp()`."""
        first = sum(each.role == "threshold" for each in self.others)
        return slice(first, first + ("disp" not in self.parts))

    @property
    def extras(self) -> tuple[Extra, ...]:
        first = self._at.start
        return self.others if "disp" in self.parts else (*self.others[:first], self.scale, *self.others[first:])

    @property
    def slots(self) -> tuple[Slot, ...]:
        """The scale's comes first."""
        others = tuple(Slot(phi=at) for at, each in enumerate(self.extras) if each is not self.scale)
        if "disp" in self.curved_parts:
            return others
        return Slot(channel=1) if "disp" in self.parts else Slot(phi=self._at.start), *others

    def loss(self, row: Row) -> Jet:
        eta, given, *others = *row.eta, *row.slots
        if "disp" in self.parts:
            square = jets.exp(jets.clip(given * (2 / self.power), 200))
        else:
            square = given * given + SMALLEST_SQUARE * bool(self.scale.boundary)
        return self.dispersed_loss(row.response, eta, square, others)

    def dispersion(self, eta: np.ndarray, extra: np.ndarray) -> Any:
        """The user's parameter: one number, or one for each row."""
        return np.exp(eta[1]) if "disp" in self.parts else extra[self._at.start]

    def to_extra(self, phi: np.ndarray) -> np.ndarray:
        extra = np.array(phi, float)
        with np.errstate(divide="ignore"):
            extra[self._at] = np.abs(extra[self._at]) ** self.power
        return extra

    def to_phi(self, extra: np.ndarray) -> np.ndarray:
        phi = np.array(extra, float)
        phi[self._at] **= 1 / self.power
        return phi

    def start(self) -> tuple[np.ndarray, np.ndarray]:
        (eta, phi), others = self.first_guess(), np.array(self.first_others, float)
        if "disp" in self.parts:
            return np.array([eta, np.full(len(eta), self.power * np.log(phi))]), others
        return eta[None], np.insert(others, self._at.start, phi)

    def embedded(self, nested: Family, extra: np.ndarray) -> tuple[dict[str, float], np.ndarray]:
        """What `nested` lacks is at its boundary, where φ is zero."""
        known = dict(zip(nested.extra_names, nested.to_phi(extra), strict=True))
        own = self.to_extra(np.array([known.get(name, 0.0) for name in self.extra_names]))
        if "disp" not in self.parts:
            return {}, own
        return {"disp": self.power * np.log(abs(known.get(self.scale.name, 0.0)) or _AT_LIMIT**0.5)}, own

    def at_limit(self, eta: np.ndarray, extra: np.ndarray) -> str:
        reached = "disp" in self.parts and self.scale.boundary and (eta[1] * 2 / self.power < np.log(_AT_LIMIT)).any()
        return f"in some rows {self.scale.boundary}" if reached else ""
