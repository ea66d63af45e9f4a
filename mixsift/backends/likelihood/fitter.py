"""Fits and scores the models of one problem by maximum likelihood."""

import functools
import itertools
import threading
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mixsift.backends.likelihood.embedding import embedded
from mixsift.backends.likelihood.gaussian_surface import GaussianSurface
from mixsift.backends.likelihood.integrals import passes
from mixsift.backends.likelihood.marginal.fitter import MarginalFitter
from mixsift.backends.likelihood.optimiser import descend_from, polish
from mixsift.backends.likelihood.relatives import fit_relatives
from mixsift.backends.likelihood.restarts import FEW_ROWS, SAME_PEAK, has_rival_peaks, is_sound, minimise, rank_of
from mixsift.backends.likelihood.row_surface import RowSurface
from mixsift.backends.likelihood.separation import unbounded_directions
from mixsift.backends.likelihood.surface import Optimum, Surface
from mixsift.backends.likelihood.verdict import boundary_notes, judged
from mixsift.backends.likelihood.workbench import Workbench
from mixsift.backends.notes import naming_breakdowns, separation_note
from mixsift.backends.protocol import Fitter
from mixsift.covariances.choice import COVARIANCES
from mixsift.errors import MixsiftError
from mixsift.formulas.terms import SUB_MODELS, Term
from mixsift.model.estimate import PROPAGATED, Estimate, Score
from mixsift.model.predictor import Model

_SHORT = 0.01
_FAULTS = (MixsiftError, np.linalg.LinAlgError)
_APPROXIMATIONS = {1: "Laplace", PROPAGATED: "expectation propagation"}


class _Anchor(NamedTuple):
    optimum: Optimum
    is_regular: bool = False
    """Whether its candidates can be troubled by nothing but a boundary, or by the separation that it has itself."""
    separated: frozenset[Term] = frozenset()
    """The terms with no finite estimate. A candidate that has them all is separated in the same way."""


class LikelihoodFitter(Fitter):
    """Each candidate starts from its *anchor*: the model with its random part and every fixed term, less any
    separated terms that the candidate lacks.

    A candidate's score therefore does not depend on the order of the search. Most are finished in
    compiled code; one whose optimum is in doubt is fitted as it would be alone.
    """

    features = (*SUB_MODELS, *COVARIANCES, "repeated", "se")

    def __init__(self, bench: Workbench, points: int = 1) -> None:
        self.bench, self.problem, self.points = bench, bench.problem, points
        self.is_exact = all(
            not each.formula.bars or self.problem.family(each).laplace_is_exact for each in self.problem.widest
        )
        approximation = _APPROXIMATIONS.get(points, f"adaptive Gauss-Hermite quadrature, {points} points")
        self._structures = [bench.structure(self.problem.blocks(each)) for each in self.problem.widest if points != 1]
        if points > 1 and not all(each.is_chain for each in self._structures):
            approximation += ", with crossed factors joined by expectation propagation"
        approximation = "Laplace, which is exact here" if self.is_exact else approximation
        self.method = f"{'REML' if self.problem.reml else 'ML'}; {approximation}"
        self.batch_size = self._batch_size()
        self.by_covariance = MarginalFitter(bench)
        self._anchors: dict[Model, _Anchor] = {}
        self._locks: defaultdict[Model, threading.Lock] = defaultdict(threading.Lock)

    def __reduce__(self) -> tuple[type, tuple[Workbench, int]]:
        return type(self), (self.bench, self.points)

    def _batch_size(self) -> int:
        """Enough candidates to make the call from Python cheap, and few enough to share out and to interrupt."""
        design = self.problem.design
        if len(design.formula.groups) < 2 and all(self.problem.family(each).normal for each in self.problem.widest):
            return 256
        work = design.n * max((passes(each, self.points) for each in self._structures), default=1)
        return min(max(640_000 // work, 8), 256)

    def surface(self, model: Model) -> Surface:
        """The one place where the gaussian fast path is chosen."""
        family, formula = self.problem.family(model), model.formula
        if formula.of_residuals:
            raise MixsiftError(f"This is not available for a model with {'se' if formula.known else 'repeated'}().")
        if family.normal:
            return GaussianSurface(self.bench, model, self.problem.reml)
        return RowSurface(self.bench, model, 1 if family.laplace_is_exact else self.points)

    def _fullest(self, model: Model) -> Model:
        fullest, own = self.problem.design.formula, model.formula
        parts = tuple(fullest.part(each.name)._replace(offsets=each.offsets) for each in own.parts)
        return Model(own._replace(fixed=fullest.fixed, parts=parts), model.family)

    def _anchor(self, model: Model, surface: Surface | None = None) -> _Anchor:
        """An anchor's fit, made once. A caller that has the model's `surface` saves building another."""
        with self._locks[model]:
            if model not in self._anchors:
                surface = surface or self.surface(model)
                found = optimum_of(surface)
                self._anchors[model] = _examined(surface, found) if self.problem.search else _Anchor(found)
                surface.forget()  # The batch that fits the anchor must start as the others do.
            return self._anchors[model]

    def _anchor_of(self, model: Model) -> Model:
        anchor, own = self._fullest(model), model.formula.fixed
        while anchor != model and (lacking := self._anchor(anchor).separated.difference(own)):
            kept = (term for term in anchor.formula.fixed if term in own or not any(map(set(term).issuperset, lacking)))
            anchor = Model(anchor.formula._replace(fixed=tuple(kept)), model.family)
        return anchor

    def approximate(self, model: Model) -> tuple[Surface, Optimum]:
        """The optimum to the search's tolerance, with the anchor's Hessian, where the anchor can start it."""
        return self._warm(model) or self._cold(model)

    def locate(self, model: Model) -> tuple[Surface, Optimum]:
        """A surface for `model`, and the best of the optima from its own start and from its relatives."""
        surface, found = self._cold(model)
        for shape in surface.family.rival_shapes:
            start = surface.start()
            start[len(start) - surface.structure.n_theta - 1] = shape
            found = min(found, optimum_of(surface, start), key=functools.partial(rank_of, surface))
        for other, optimum in self._relatives(surface, found):
            if is_sound(other, optimum) and optimum.value < found.value - SAME_PEAK:
                start = surface.pack(embedded(self.problem, other.estimate(optimum), other.model, model))
                found = min(found, optimum_of(surface, start), key=functools.partial(rank_of, surface))
                if len(other.model.formula.parts) < len(model.formula.parts) and found.value > optimum.value + _SHORT:
                    raise MixsiftError(
                        f"The fit breaks down before it reaches that of {other.model.formula}, which it contains. "
                        "Try backend='quadrature', or fewer random terms in the sub-models."
                    )
        return surface, found

    def _relatives(self, surface: Surface, found: Optimum) -> list[tuple[Surface, Optimum]]:
        """Fits that may lie on a higher peak: with few rows, those without one random term; else the anchor's."""
        model, bars = surface.model, surface.model.formula.bars
        varied = {bar.part for bar in bars if bar.part}
        if varied and found.directions is not None:
            # A sub-model can run to its limit while another settles, and its random terms are then never felt.
            names = {part.name for part in model.formula.parts}
            if optional := sorted(names - varied - {"hurdle"}):
                return [self._cold(Model(model.formula.within(names - {name}), model.family)) for name in optional]
        if self.problem.design.n >= FEW_ROWS:
            warm = self._warm(model) if surface.on_boundary.any() else None
            return [warm] if warm else []
        if len(bars) < 2 or not has_rival_peaks(surface, found.x, found.hessian):
            return []
        fewer = itertools.combinations(bars, len(bars) - 1)
        return [self._cold(Model(model.formula.changed(bars=each), model.family)) for each in fewer]

    def _cold(self, model: Model) -> tuple[Surface, Optimum]:
        surface = self.surface(model)
        return surface, self._anchor(model, surface).optimum if model == self._fullest(model) else optimum_of(surface)

    def _warm(self, model: Model) -> tuple[Surface, Optimum] | None:
        if not self.problem.search or model == self._fullest(model):
            return None
        try:
            surface = self.surface(self._anchor_of(model))
            anchor, active = self._anchor(surface.model, surface), self._active(surface, [model])
        except _FAULTS:
            return None
        if active is None or not _can_start_others(anchor):
            return None
        optimum = anchor.optimum
        (x,), (value,), (settled,) = fit_relatives(surface, optimum, active)
        surface = surface.within(model, active[0])
        return surface, optimum._replace(x=x, value=value) if settled else optimum_of(surface, x, optimum.hessian)

    def estimate(self, model: Model) -> Estimate:
        if self.problem.is_marginal(model):
            return self.by_covariance.estimate(model)
        with naming_breakdowns():
            return judged(*self.locate(model))

    def improve(self, model: Model, nested: Model, estimate: Estimate) -> Estimate:
        """`model` refitted from the optimum of a model nested in it, or from its own start if that is better."""
        if self.problem.is_marginal(model):
            return self.by_covariance.improve(model, nested, estimate)
        with naming_breakdowns():
            surface, found = self.locate(model)
            other = polish(surface, surface.pack(embedded(self.problem, estimate, nested, model)))
            stands = found.converged and found.value <= other.value < np.inf
            return judged(surface, found if stands else _with_separation(surface, other))

    def score(self, models: Sequence[Model]) -> list[Score]:
        scores = []
        for _, related in itertools.groupby(models, lambda model: (model.formula.frame, model.family)):
            scores += self._score_related(list(related))
        return scores

    def _score_related(self, models: list[Model]) -> list[Score]:
        """Models that differ in fixed terms only."""
        if self.problem.is_marginal(models[0]):
            return self.by_covariance.score(models)
        try:
            surface = self.surface(self._fullest(models[0]))
            if not self._anchor(surface.model, surface).separated:
                return self._score_from(surface, models)
            by_anchor, scores = defaultdict(list), dict[Model, Score]()
            for model in models:
                by_anchor[self._anchor_of(model)].append(model)
            for anchor, members in by_anchor.items():
                found = (
                    [self.score_alone(anchor)]
                    if members == [anchor]
                    else self._score_from(self.surface(anchor), members)
                )
                scores.update(zip(members, found, strict=True))
            return [scores[model] for model in models]
        except _FAULTS:
            return [self.score_alone(model) for model in models]

    def _score_from(self, surface: Surface, models: list[Model]) -> list[Score]:
        """Models whose anchor is the surface's model."""
        anchor = self._anchor(surface.model, surface)
        if not _can_start_others(anchor):
            return [self.score_alone(model) for model in models]
        active = self._active(surface, models)
        if active is None:
            inside = [surface.places(model) is not None for model in models]
            warm = iter(self._score_from(surface, list(itertools.compress(models, inside))) if any(inside) else ())
            return [
                next(warm) if within else self.score_alone(model) for model, within in zip(models, inside, strict=True)
            ]
        x, values, settled = fit_relatives(surface, anchor.optimum, active)
        settled &= anchor.is_regular
        scores = [Score(loglik) for loglik in (surface.constant - values).tolist()]
        flagged = (surface.on_boundary & (x == 0)).any(axis=1) | bool(anchor.separated)
        flagged |= surface.family.has_limits or surface.family.may_split_modes or not surface.structure.is_free
        terms = [("", term) for term in surface.model.formula.fixed if term in anchor.separated]
        status, separation = ("separated", [separation_note(terms)]) if terms else ("singular", [])
        for index in np.flatnonzero(settled & flagged):
            try:
                settled[index] = not (surface.limit_note(x[index]) or surface.has_split_mode(x[index]))
                note = "; ".join(separation + boundary_notes(surface, x[index]))
                scores[index] = Score(scores[index].loglik, status if note else "ok", note)
            except MixsiftError:
                settled[index] = False
        for index in np.flatnonzero(~settled):
            scores[index] = self.score_alone(models[index])
        return scores

    def _active(self, surface: Surface, models: Sequence[Model]) -> np.ndarray | None:
        """(models, columns): the surface's columns that each model has. None if one has others."""
        places = [surface.places(model) for model in models]
        if None in places:
            return None
        active = np.zeros((len(models), len(surface.active)), bool)
        rows = np.repeat(np.arange(len(models)), [len(each or ()) for each in places])
        active[rows, list(itertools.chain.from_iterable(filter(None, places)))] = True
        return active


def optimum_of(surface: Surface, x: np.ndarray | None = None, guess: np.ndarray | None = None) -> Optimum:
    """Minimise a surface, reaching quadrature by way of Laplace, and look for separation."""
    if x is None and isinstance(surface, RowSurface) and surface.kernel is not surface.laplace:
        staged = minimise(surface.with_points(1))
        if is_sound(surface, staged):
            guess = staged.hessian
            x = descend_from(surface, staged.x, guess, surface.free)[0]
    return _with_separation(surface, minimise(surface, x, guess))


def _with_separation(surface: Surface, found: Optimum) -> Optimum:
    return found._replace(directions=unbounded_directions(surface, found)) if isinstance(surface, RowSurface) else found


def _can_start_others(anchor: _Anchor) -> bool:
    return anchor.optimum.converged and (anchor.optimum.directions is None or anchor.is_regular)


def _examined(surface: Surface, optimum: Optimum) -> _Anchor:
    try:
        estimate = judged(surface, optimum)
    except MixsiftError:
        return _Anchor(optimum)
    if surface.family.rival_shapes or surface.runs_away(optimum.x) or (estimate.separated and surface.family.parts):
        return _Anchor(optimum)
    if estimate.separated:
        terms = frozenset(term for _, term in surface.problem.separated_terms(surface.model, estimate.separated))
        return _Anchor(optimum, bool(terms), terms)
    return _Anchor(
        optimum, estimate.status == "ok" or estimate.singular or bool((surface.on_boundary & (optimum.x == 0)).any())
    )
