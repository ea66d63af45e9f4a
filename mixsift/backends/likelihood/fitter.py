"""Fits and scores the models of one problem by maximum likelihood."""

import itertools
import threading
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from mixsift.backends.likelihood.embedding import embedded
from mixsift.backends.likelihood.gaussian_surface import GaussianSurface
from mixsift.backends.likelihood.optimiser import (
    descend_from,
    polish,
)
from mixsift.backends.likelihood.peaks import FEW_ROWS, SOME_ROWS, minimise
from mixsift.backends.likelihood.relatives import fit_relatives
from mixsift.backends.likelihood.row_surface import RowSurface
from mixsift.backends.likelihood.separation import separating_directions
from mixsift.backends.likelihood.surface import Optimum, Surface
from mixsift.backends.likelihood.verdict import boundary_notes, judged
from mixsift.backends.likelihood.workbench import Workbench
from mixsift.backends.problem import Model
from mixsift.backends.protocol import Estimate, Score
from mixsift.errors import MixsiftError

_FAULTS = (MixsiftError, np.linalg.LinAlgError)


class LikelihoodFitter:
    """Each candidate starts from its *anchor*: the model with its random part and every fixed term.

    A candidate's score therefore does not depend on the order of the search. Most are finished in
    compiled code; one whose optimum is in doubt gets the full care of a lone fit, and
    with few rows is fitted exactly as it would be alone.
    """

    def __init__(self, bench: Workbench, points: int = 1) -> None:
        self.bench, self.problem, self.points = bench, bench.problem, points
        self._anchors: dict[Model, Optimum] = {}
        self._few_rows = self.problem.design.n < FEW_ROWS
        self._sound: dict[Model, bool] = {}
        self._locks: defaultdict[Model, threading.Lock] = defaultdict(threading.Lock)

    def __reduce__(self) -> tuple[type, tuple[Workbench, int]]:
        return type(self), (self.bench, self.points)

    @property
    def method(self) -> str:
        if "gaussian" in self.problem.families:
            return f"{'REML' if self.problem.reml else 'ML'}; Laplace, which is exact here"
        if not self.problem.design.formula.bars:
            return "ML; Laplace, which is exact here"
        approximation = "Laplace" if self.points == 1 else f"adaptive Gauss-Hermite quadrature, {self.points} points"
        return f"ML; {approximation}"

    @property
    def batch_size(self) -> int:
        """Enough candidates to make the call from Python cheap, and few enough to share out and to interrupt."""
        design = self.problem.design
        if "gaussian" in self.problem.families and len(design.formula.groups) < 2:
            return 256
        return min(max(640_000 // (design.n * self.points**2), 8), 256)

    def surface(self, model: Model) -> Surface:
        if model.family == "gaussian":
            return GaussianSurface(self.bench, model, self.problem.reml)
        return RowSurface(self.bench, model, self.points)

    def anchor_of(self, model: Model) -> Model:
        return Model(model.formula._replace(fixed=self.problem.design.formula.fixed), model.family)

    def anchor(self, surface: Surface) -> Optimum:
        """The optimum of an anchor's surface, found once."""
        with self._locks[surface.model]:
            if surface.model not in self._anchors:
                found = optimum_of(surface)
                self._sound[surface.model] = self.problem.search and _is_sound(surface, found)
                self._anchors[surface.model] = found
                surface.forget()  # The batch that fits the anchor must start as the others do.
            return self._anchors[surface.model]

    def approximate(self, model: Model) -> tuple[Surface, Optimum]:
        """The optimum to the search's tolerance, with the anchor's Hessian, where the anchor can start it."""
        return self._warm(model) or self._cold(model)

    def locate(self, model: Model) -> tuple[Surface, Optimum]:
        """A surface for `model`, and the better of the optima from its own start and from its anchor."""
        surface, found = self._cold(model)
        warm = self._warm(model) if surface.on_boundary.any() and not self._few_rows else None
        if warm and warm[1].converged and warm[1].value < found.value - 1e-4:
            found = optimum_of(surface, surface.pack(warm[0].estimate(warm[1])))
        return surface, found

    def _cold(self, model: Model) -> tuple[Surface, Optimum]:
        surface = self.surface(model)
        return surface, self.anchor(surface) if model == self.anchor_of(model) else optimum_of(surface)

    def _warm(self, model: Model) -> tuple[Surface, Optimum] | None:
        if not self.problem.search or model == self.anchor_of(model):
            return None
        try:
            surface = self.surface(self.anchor_of(model))
            anchor, active = self.anchor(surface), self._active(surface, [model])
        except _FAULTS:
            return None
        if active is None or not _is_clean(anchor):
            return None
        (x,), (value,), (settled,) = fit_relatives(surface, anchor, active)
        surface = surface.within(model, active[0])
        return surface, anchor._replace(x=x, value=value) if settled else optimum_of(surface, x, anchor.hessian)

    def estimate(self, model: Model) -> Estimate:
        try:
            return judged(*self.locate(model))
        except np.linalg.LinAlgError as error:
            raise MixsiftError(f"The fit broke down numerically: {error}.") from None

    def improve(self, model: Model, nested: Model, estimate: Estimate) -> Estimate:
        """`model` refitted from the optimum of a model nested in it, or from its own start if that is better."""
        surface, found = self.locate(model)
        other = polish(surface, surface.pack(embedded(estimate, nested, surface)))
        other = _with_separation(surface, other)
        return judged(surface, other if other.value < found.value or not found.converged else found)

    def score(self, models: Sequence[Model]) -> list[Score]:
        scores = []
        for _, related in itertools.groupby(models, lambda model: (model.formula[2:], model.family)):
            scores += self._score_related(list(related))
        return scores

    def _score_related(self, models: list[Model]) -> list[Score]:
        """Models that differ in fixed terms only."""
        try:
            surface = self.surface(self.anchor_of(models[0]))
            anchor = self.anchor(surface)
        except _FAULTS:
            return [self._score_alone(model) for model in models]
        if not _is_clean(anchor):
            return [self._score_alone(model) for model in models]
        active = self._active(surface, models)
        if active is None:
            inside = [surface.places(model) is not None for model in models]
            warm = iter(self._score_related(list(itertools.compress(models, inside))) if any(inside) else ())
            return [
                next(warm) if within else self._score_alone(model) for model, within in zip(models, inside, strict=True)
            ]
        x, values, settled = fit_relatives(surface, anchor, active)
        settled &= self._sound[surface.model]
        scores = [Score(loglik) for loglik in (surface.constant - values).tolist()]
        for index in np.flatnonzero(settled & (surface.on_boundary & (x == 0)).any(axis=1)):
            scores[index] = Score(scores[index].loglik, "singular", "; ".join(boundary_notes(surface, x[index])))
        for index in np.flatnonzero(~settled):
            scores[index] = self._score_carefully(surface.within(models[index], active[index]), x[index], anchor)
        return scores

    def _active(self, surface: Surface, models: Sequence[Model]) -> np.ndarray | None:
        """(models, columns): the surface's columns that each model has. None if one has others."""
        places = [surface.places(model) for model in models]
        if None in places:
            return None
        active = np.zeros((len(models), len(surface.columns)), bool)
        rows = np.repeat(np.arange(len(models)), [len(each or ()) for each in places])
        active[rows, list(itertools.chain.from_iterable(filter(None, places)))] = True
        return active

    def _score_carefully(self, surface: Surface, x: np.ndarray, anchor: Optimum) -> Score:
        if self.problem.design.n < SOME_ROWS:
            return self._score_alone(surface.model)
        try:
            return judged(surface, optimum_of(surface, x, anchor.hessian)).score
        except _FAULTS as error:
            return Score.failed(str(error))

    def _score_alone(self, model: Model) -> Score:
        try:
            return self.estimate(model).score
        except MixsiftError as error:
            return Score.failed(str(error))


def optimum_of(surface: Surface, x: np.ndarray | None = None, guess: np.ndarray | None = None) -> Optimum:
    """Minimise a surface, reaching quadrature by way of Laplace, and look for separation."""
    if x is None and isinstance(surface, RowSurface) and surface.kernel is not surface.laplace:
        staged = minimise(surface.with_points(1))
        if staged.converged and not surface.runs_away(staged.x):
            guess = staged.hessian
            x = descend_from(surface, staged.x, guess, surface.free)[0]
    return _with_separation(surface, minimise(surface, x, guess))


def _with_separation(surface: Surface, found: Optimum) -> Optimum:
    return (
        found._replace(directions=separating_directions(surface, found)) if isinstance(surface, RowSurface) else found
    )


def _is_clean(optimum: Optimum) -> bool:
    """Whether other models can start from it."""
    return optimum.converged and optimum.directions is None


def _is_sound(surface: Surface, anchor: Optimum) -> bool:
    """Whether the anchor is ok or merely on a boundary, so that only a boundary can trouble its candidates."""
    try:
        estimate = judged(surface, anchor)
    except MixsiftError:
        return False
    return estimate.status == "ok" or ((not estimate.separated) and bool((surface.on_boundary & (anchor.x == 0)).any()))
