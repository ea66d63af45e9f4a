"""What the rest of mixsift asks of a backend, and of the engine that examines a fitted model."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from mixsift.errors import MixsiftError
from mixsift.model.estimate import Estimate, Score
from mixsift.model.matrix import ModelMatrix
from mixsift.model.parameters import Parameter
from mixsift.model.predictor import Model
from mixsift.model.problem import Problem


class Fitter:
    """Fits the models of one problem. Only `method`, `score` and `estimate` are required.

    Its methods may be called from several threads at once. Scores may come from another process or a checkpoint, so no
    method may rely on `score` having run.
    """

    method: str
    """How the models are fitted, for results to name."""
    batch_size = 1
    """The most models to hand to `score` at once."""
    criteria: tuple[str, ...] = ()
    """The names of its own criteria, found in `Score.columns`; the first is the default."""
    features: Collection[str] = ()
    """The sub-models and covariance structures that it can fit. Problems with others are refused for it."""

    def estimate(self, model: Model) -> Estimate:
        """The whole fit. It raises `MixsiftError`, with the reason, if the model cannot be fitted."""
        raise NotImplementedError

    def score(self, models: Sequence[Model]) -> Sequence[Score]:
        """One score for each model. Models that arrive together usually differ in fixed terms only."""
        return [self.score_alone(model) for model in models]

    def score_alone(self, model: Model) -> Score:
        try:
            return self.estimate(model).score
        except MixsiftError as error:
            return Score.failed(str(error))

    def improve(self, model: Model, nested: Model, estimate: Estimate) -> Estimate | None:
        """The fit of `model`, started from that of a model nested in it; None if it cannot be started so."""
        return None

    def review(self, leaders: Sequence[Model]) -> "Backend | None":
        """A backend to do the work again with, once it has seen the leading models."""
        return None

    def unsettled(self, scores: Sequence[Score], criterion: str) -> Sequence[int]:
        """Which scores are too rough for the ranking. Each is replaced by its `estimate`'s, and it is asked again."""
        return ()

    def compare(self, scores: Sequence[Score], criterion: str) -> Mapping[str, Any]:
        """More columns for the table, by name, from the scores that did not fail, best first."""
        return {}


@runtime_checkable
class Backend(Protocol):
    """A way to fit models, with its options.

    It may also have `for_search(problem, searched, screen)`, which gives the backend to search with, once the fixed
    terms that vary among candidates and the user's `screen=` are known. If that backend has a `screen` of K, it is
    given only the best K candidates by AIC.
    """

    def prepare(self, problem: Problem) -> Fitter:
        """Do the work that all candidates share, or raise `MixsiftError` if it cannot fit the fullest models."""


def prepared(backend: Backend, problem: Problem) -> Fitter:
    """The backend's fitter. One that is no `Fitter` is lent the members that it lacks."""
    given: Any = backend.prepare(problem)
    fitter = given if isinstance(given, Fitter) else Fitter()
    if fitter is not given:
        members = (name for name in ("method", *vars(Fitter)) if not name.startswith("_") and hasattr(given, name))
        vars(fitter).update({name: getattr(given, name) for name in members})
    for feature in sorted(problem.features.difference(fitter.features)):
        raise MixsiftError(f"The backend {type(backend).__name__} cannot fit {feature}(). Use backend='auto'.")
    return fitter


def reviewed(backend: Backend, problem: Problem, models: Sequence[Model]) -> tuple[Backend, Fitter]:
    """The backend to fit `models` with, after any second opinion, and its fitter."""
    fitter = prepared(backend, problem)
    better = fitter.review(models)
    return (better, prepared(better, problem)) if better else (backend, fitter)


class Curvature(NamedTuple):
    """The errors of the parameters that are not linear, as independent directions of one standard error each."""

    neighbours: list[tuple[Estimate, Estimate, float]]
    """Estimates on either side along each direction, with their distance apart."""
    with_linear: np.ndarray
    """(linear parameters, directions): the covariances."""

    def slopes(self, function: Callable[[Estimate], Any]) -> np.ndarray:
        """Of a function along each direction. Its delta-method variance is the sum of their squares."""
        return np.array([(function(above) - function(below)) / apart for below, above, apart in self.neighbours])


class Conditional(Protocol):
    """The groups' effects, given the data and the parameters."""

    @property
    def modes(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each block, the effects (groups, size) and their covariances (groups, size, size)."""

    def covariance(self, matrix: ModelMatrix) -> np.ndarray:
        """(n, L, L): of the groups' part of η in these rows."""

    def slopes(self, matrix: ModelMatrix) -> np.ndarray:
        """(L, n, linear parameters): the derivatives of the groups' part of η."""


class Adjustment(NamedTuple):
    """Kenward and Roger's, of the mean's coefficients."""

    vcov: np.ndarray
    slopes: np.ndarray
    """(directions, p, p): of the unadjusted covariance, along directions as in `Curvature`."""


class Marginal(Protocol):
    """A gaussian model at an estimate, through the covariance V of its rows."""

    def curvature(self) -> Curvature: ...

    def kenward_roger(self, *, observed: bool) -> Adjustment: ...

    def weighted_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """V⁻¹ X and V⁻¹ (y - X β)."""

    def left_out(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row less its mean given all the others, and its variance given them."""


class Engine(Protocol):
    """The likelihood of a problem's models, for examining an estimate from any backend."""

    def estimate(self, model: Model) -> Estimate: ...

    def score(self, models: Sequence[Model]) -> Sequence[Score]: ...

    def improve(self, model: Model, nested: Model, estimate: Estimate) -> Estimate: ...

    def resume(self, model: Model, estimate: Estimate) -> Estimate:
        """The optimum nearest to an estimate of the same model from other rows. Its status is not judged."""

    def loglik(self, model: Model, estimate: Estimate) -> float:
        """The log-likelihood of these rows at an estimate from any rows."""

    def gain(self, model: Model, nested: Model, estimate: Estimate) -> tuple[float, bool]:
        """The rise in log-likelihood from a nested model's optimum to the nearest one of `model`, and True.

        Where there is none: the rise that slope and curvature promise, which is half the score statistic, and False.
        """

    def conditional(self, model: Model, estimate: Estimate) -> Conditional: ...

    def curvature(self, model: Model, estimate: Estimate) -> Curvature: ...

    def marginal(self, model: Model, estimate: Estimate) -> Marginal: ...

    def profile(self, model: Model, estimate: Estimate, tail: float) -> Callable[[Parameter], tuple[float, float]]:
        """The profile-likelihood interval of any parameter of an ML estimate."""
