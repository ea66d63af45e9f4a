"""The pieces of one model: its linear predictors and its blocks of random effects."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mixsift.covariances.base import Covariance
from mixsift.formulas.coding import Column
from mixsift.formulas.terms import Formula, Term, prefixed


class Model(NamedTuple):
    """One candidate: a formula, and the full name of a family."""

    formula: Formula
    family: str


class Predictor(NamedTuple):
    """The mean, whose name is empty, or a sub-model. It has a coefficient for each column in each of its channels."""

    name: str
    terms: tuple[Term, ...]
    """As they are coded. They start with any that other parameters stand in for, as thresholds do for an intercept."""
    columns: tuple[Column, ...]
    offsets: tuple[str, ...]
    labels: tuple[str, ...]
    """Of its channels."""
    shifts: tuple[tuple[int, ...], ...]
    """As in `Channels`."""
    first_channel: int
    first_coefficient: int

    @property
    def channels(self) -> range:
        return range(self.first_channel, self.first_channel + len(self.labels))

    @property
    def coefficients(self) -> np.ndarray:
        """(channels, columns): where each is among the model's."""
        size = len(self.labels), len(self.columns)
        return self.first_coefficient + np.arange(math.prod(size)).reshape(size)

    @property
    def has_constant(self) -> bool:
        """Whether a constant added to a column changes nothing but an intercept or thresholds."""
        return bool(self.shifts or (self.columns and not self.columns[0].parts))

    def names(self, columns: Sequence[Column]) -> list[str]:
        return [prefixed(self.name, prefixed(label, column.name)) for label in self.labels for column in columns]


class Block(NamedTuple):
    """Random effects of one grouping factor that share a covariance matrix: `columns` for each of `logits` in turn."""

    group: Term
    columns: tuple[Column, ...]
    logits: tuple[int, ...]
    """The channels that they enter."""
    covariance: Covariance
    part: str = ""

    @property
    def size(self) -> int:
        return len(self.columns) * len(self.logits)

    @property
    def pairs(self) -> list[tuple[int, int]]:
        """The pairs of its effects that may be correlated."""
        is_diagonal = all(i == j for i, j in self.covariance.entries)
        return [] if is_diagonal else [(i, j) for i in range(self.size) for j in range(i + 1, self.size)]

    @property
    def name(self) -> str:
        return prefixed(self.part, ":".join(self.group))
