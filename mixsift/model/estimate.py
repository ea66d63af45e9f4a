"""The values that a backend hands back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mixsift.model.predictor import Model
from mixsift.model.problem import Problem

STATUSES = ("ok", "singular", "separated", "failed")
"""From best to worst. The worst that applies is a fit's status."""

PROPAGATED = 0
"""The `points` of a fit by expectation propagation, which has no grid over the effects."""


class Score(NamedTuple):
    """All that a ranking needs of one candidate."""

    loglik: float
    status: str = "ok"
    note: str = ""
    """Why the status is not ok."""
    columns: Mapping[str, Any] | None = None
    """More columns for the ranking's table, such as the backend's own criteria.

    Those whose names start with an underscore are kept for `compare`, and may be arrays.
    """

    @staticmethod
    def failed(reason: str) -> "Score":
        return Score(float("nan"), "failed", reason)


@dataclass(frozen=True)
class Estimate:
    """A fitted model's parameters, in the user's units."""

    loglik: float
    coef: np.ndarray
    """In the order of `Problem.coefficient_names`."""
    vcov: np.ndarray
    """The covariance of `coef` followed by any thresholds."""
    extra: np.ndarray = field(default_factory=lambda: np.empty(0))
    """The family's `extra_names`: sigma, the dispersion or the thresholds."""
    factors: tuple[np.ndarray, ...] = ()
    """For each of `Problem.blocks`, a square F such that F F' is the covariance of its effects."""
    status: str = "ok"
    note: str = ""
    singular: bool = False
    """Whether a covariance of random effects is rank deficient."""
    separated: tuple[int, ...] = ()
    """The rows of `vcov` whose parameters have no finite estimate. They hold NaN."""
    points: int = 1
    """The quadrature points behind `loglik`; 1 is Laplace, and `PROPAGATED` is expectation propagation."""
    columns: Mapping[str, Any] | None = None
    """As in `Score`."""
    residual: np.ndarray | None = field(default=None, kw_only=True)
    """The value of `repeated()`, as `covariances/residual.py` defines it."""

    @property
    def linear(self) -> np.ndarray:
        """A new array of the parameters that `vcov` is the covariance of."""
        return np.concatenate([self.coef, self.extra])[: len(self.vcov)]

    def posterior(self, problem: Problem, model: Model) -> "Posterior | None":
        """The draws that the estimate summarises, if it does."""
        return None

    @property
    def score(self) -> Score:
        return Score(self.loglik, self.status, self.note, self.columns)


class Posterior(NamedTuple):
    """Draws of an estimate's arrays. The first axis of each is the draws, chain after chain."""

    coef: np.ndarray
    extra: np.ndarray
    factors: tuple[np.ndarray, ...]
    effects: tuple[np.ndarray, ...]
    """For each block, (draws, groups, size)."""
    named: pd.DataFrame
    """Every parameter but the group effects, by chain and draw."""
    priors: tuple[tuple[str, str], ...]
    inference_data: Callable[..., Any]
    residual: np.ndarray | None = None
