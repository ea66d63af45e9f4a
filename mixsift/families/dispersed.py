"""Families with a sigma or a dispersion, which is one number or follows the sub-model `disp()`."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np

from mixsift.families import jets
from mixsift.families.base import Extra, Family
from mixsift.families.jets import Jet
from mixsift.families.rows import Row, Slot

_SMALLEST_SQUARE = 1e-18
"""Keeps α positive at a boundary, which is then an ordinary point that the optimiser can reach."""
_AT_LIMIT = 1e-6


class Dispersed(Family):
    """The loss is written in α, the square of a size such as an SD, and the user's parameter is α^(`power` / 2).

    Held constant, α = φ². Under `disp()`, the second channel is the log of the user's parameter.
    """

    sub_models: ClassVar[tuple[str, ...]] = ("disp",)
    scale: ClassVar[Extra]
    power: ClassVar[float]

    @abstractmethod
    def dispersed_loss(self, response: list[Jet], eta: Jet, square: Jet) -> Jet: ...

    @abstractmethod
    def first_guess(self) -> tuple[np.ndarray, float]:
        """A rough η (n,) for the mean, and a first φ."""

    @property
    def extras(self) -> tuple[Extra, ...]:
        return () if "disp" in self.parts else (self.scale,)

    @property
    def slots(self) -> tuple[Slot, ...]:
        if "disp" in self.curved_parts:
            return ()
        return (Slot(channel=1),) if "disp" in self.parts else (Slot(phi=0),)

    def loss(self, row: Row) -> Jet:
        eta, given = *row.eta, *row.slots
        if "disp" in self.parts:
            return self.dispersed_loss(row.response, eta, jets.exp(jets.clip(given * (2 / self.power), 200)))
        return self.dispersed_loss(row.response, eta, given * given + _SMALLEST_SQUARE * bool(self.scale.boundary))

    def dispersion(self, eta: np.ndarray, extra: np.ndarray) -> Any:
        """The user's parameter: one number, or one for each row."""
        return np.exp(eta[1]) if "disp" in self.parts else extra[0]

    def to_extra(self, phi: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.asarray(np.abs(phi) ** self.power)

    def to_phi(self, extra: np.ndarray) -> np.ndarray:
        return np.asarray(extra ** (1 / self.power))

    def start(self) -> tuple[np.ndarray, np.ndarray]:
        eta, phi = self.first_guess()
        if "disp" in self.parts:
            return np.array([eta, np.full(len(eta), self.power * np.log(phi))]), np.empty(0)
        return eta[None], np.array([phi])

    def embedded(self, nested: Family, extra: np.ndarray) -> tuple[dict[str, float], np.ndarray]:
        if "disp" in nested.parts:
            return {}, extra
        phi = self.to_phi(extra) if len(extra) else np.zeros(1)
        if "disp" in self.parts:
            return {"disp": self.power * np.log(phi[0] or _AT_LIMIT**0.5)}, np.empty(0)
        return {}, self.to_extra(phi)

    def at_limit(self, eta: np.ndarray, extra: np.ndarray) -> str:
        reached = "disp" in self.parts and self.scale.boundary and (eta[1] * 2 / self.power < np.log(_AT_LIMIT)).any()
        return f"in some rows {self.scale.boundary}" if reached else ""
