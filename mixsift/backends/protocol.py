"""What a backend must do, and the values that it hands back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from mixsift.backends.problem import Model, Problem

STATUSES = ("ok", "singular", "separated", "failed")
"""From best to worst. The worst that applies is a fit's status."""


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
    """The covariance of `coef` followed, in ordinal models, by the thresholds."""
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
    """The quadrature points behind `loglik`; 1 is Laplace."""
    columns: Mapping[str, Any] | None = None
    """As in `Score`."""

    @property
    def linear(self) -> np.ndarray:
        """A new array of the parameters that `vcov` is the covariance of."""
        return np.concatenate([self.coef, self.extra])[: len(self.vcov)]

    @property
    def score(self) -> Score:
        return Score(self.loglik, self.status, self.note, self.columns)


class Fitter(Protocol):
    """Fits the models of one problem. `score` and `estimate` may be called from several threads at once.

    Scores may come from another process or a checkpoint, so no method may rely on `score` having run.

    A fitter may also have any of these, which the search uses if they are there:

    - `batch_size`: the most models to hand to `score` at once; otherwise one.
    - `criteria`: the names of its own criteria, found in `Score.columns`; the first is the default.
    - `improve(model, nested, estimate)`: the `Estimate` of `model`, started from that of a model nested in it.
    - `review(leaders)`: a `Backend` to run the search again with, or None, once it has seen the leading models.
    - `compare(scores, criterion)`: more columns for the table, by name, from the scores that did not fail, best first.
    """

    @property
    def method(self) -> str:
        """How the models are fitted, for results to name."""

    def score(self, models: Sequence[Model]) -> Sequence[Score]:
        """One score for each model. Models that arrive together usually differ in fixed terms only."""

    def estimate(self, model: Model) -> Estimate:
        """The whole fit. It raises `MixsiftError`, with the reason, if the model cannot be fitted."""


@runtime_checkable
class Backend(Protocol):
    """A way to fit models, with its options.

    It may also have `for_search(problem, searched, screen)`, which gives the backend to search with, once the fixed
    terms that vary among candidates and the user's `screen=` are known. If that backend has a `screen` of K, it is
    given only the best K candidates by AIC.
    """

    def prepare(self, problem: Problem) -> Fitter:
        """Do the work that all candidates share, or raise `MixsiftError` if it cannot fit the fullest models."""
