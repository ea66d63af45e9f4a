"""The response that a family is bound to, and the checks that families share."""

from typing import Any, NamedTuple

import numpy as np

from mixsift.data.frames import Labels
from mixsift.errors import MixsiftError, listing

ANY_NUMBER = "The gaussian and student families take any number."


class Response(NamedTuple):
    """The response on the rows used, with the user's choices about it."""

    name: str
    values: np.ndarray | Labels
    weights: np.ndarray | None = None
    positions: np.ndarray | None = None
    """Where each row is in the user's table, for messages."""
    event: Any = None
    reference: Any = None
    has_hurdle: bool = False
    """Whether the formula has `hurdle()`, which lets a positive family's response be zero."""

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

    def positive(self, family: str) -> np.ndarray:
        """The response as numbers that vary above zero, or are zero under a hurdle."""
        found = self.numbers(family)
        self.require(found >= 0, family, "above zero", ANY_NUMBER)
        remedy = "Add hurdle(1) to the formula to model the zeros, or use the tweedie family."
        self.require((found > 0) | self.has_hurdle, family, "above zero", remedy)
        require_variation(self.name, found)
        require_variation(f"{self.name}, apart from its zeros,", found[found > 0])
        return found

    def require(self, good: np.ndarray, family: str, what: str, remedy: str) -> None:
        """Refuse the response unless every row is `good`, naming the first that is not."""
        if not good.all():
            raise MixsiftError(
                f"A {family} response must be {what}, but {self.name} is {self.numbers(family)[~good][0]:g} in "
                f"{self.row(~good)}. {remedy}"
            )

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


def is_whole(values: np.ndarray) -> np.ndarray:
    return np.asarray(np.abs(values - np.round(values)) <= 1e-7)


def require_variation(name: str, values: np.ndarray) -> None:
    if values.min() == values.max():
        raise MixsiftError(f"The response {name} is constant on the rows used, so there is nothing to model.")
