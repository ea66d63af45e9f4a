"""Fits and scores the models whose likelihood is that of `likelihood.py`."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence

import numpy as np

from mixsift.backends.likelihood.embedding import embedded
from mixsift.backends.likelihood.marginal.examined import Examined
from mixsift.backends.likelihood.marginal.likelihood import Likelihood, Solved
from mixsift.backends.likelihood.marginal.newton import Minima, minimise
from mixsift.backends.likelihood.marginal.point import Point
from mixsift.backends.likelihood.marginal.rows import Rows
from mixsift.backends.likelihood.marginal.starts import starts
from mixsift.backends.likelihood.workbench import Workbench
from mixsift.backends.notes import NOT_CONVERGED, naming_breakdowns, singular_note
from mixsift.errors import MixsiftError
from mixsift.model.estimate import Estimate, Score
from mixsift.model.predictor import Model

_TO_FIND_ZEROS, _TO_FIT, _TO_SCORE = 1e-11, 1e-9, 1e-6
"""The fall in the objective that may remain."""
_AT_LIMIT, _UNIDENTIFIED = 1e-5, 1e-12
_COLLAPSING, _COLLAPSED = 1e3, 1e9
"""Values of `_sharpest` that explain a search that has not ended, and that fail one that has."""
_SIMPLIFY = " Use fewer terms, or a covariance with fewer parameters."
_NO_MAXIMUM = (
    "The likelihood has no maximum: some visit or group is fitted exactly, so its residual variance goes to zero. "
    "It has too few rows for this model." + _SIMPLIFY
)


class MarginalFitter:
    """A model has the same starts in a search as alone, and the candidates of a batch are minimised together."""

    def __init__(self, bench: Workbench) -> None:
        self.bench, self.problem = bench, bench.problem
        self._rows = functools.lru_cache(4)(functools.partial(Rows, bench))

    def likelihood(self, model: Model) -> Likelihood:
        """Of the model's fixed columns, which those of other models may be among."""
        problem, term = self.problem, model.formula.repeated
        if not term:
            return Likelihood(self._rows(model), None, np.zeros(problem.design.n), problem.reml)
        visits, residual = problem.visits, problem.visits.structure(term.structure)
        visits.require_estimable(term.structure)
        rows = self._rows(Model(model.formula._replace(repeated=term._replace(structure="")), model.family))
        return Likelihood(rows, residual, residual.places(visits.times)[visits.codes], problem.reml)

    def point(self, model: Model, estimate: Estimate) -> Examined:
        return Examined.of(self.problem, model, self.likelihood(model), estimate)

    def estimate(self, model: Model, start: np.ndarray | None = None) -> Estimate:
        with naming_breakdowns():
            likelihood = self.likelihood(model)
            active = np.ones((1, len(likelihood.rows.position)), bool)
            found = _best(likelihood, active, _TO_FIT, start)
            (score,) = _scores(likelihood, found, active)
            if score.status == "failed":
                raise MixsiftError(score.note)
            estimate = Point(self.problem, model, likelihood, found.x[0]).estimate
        singular = bool(likelihood.rows.structure.deficient(found.x[0, likelihood.theta]))
        return dataclasses.replace(estimate, status=score.status, note=score.note, singular=singular)

    def improve(self, model: Model, nested: Model, estimate: Estimate) -> Estimate:
        with naming_breakdowns():
            return self.estimate(model, self.point(model, embedded(self.problem, estimate, nested, model)).x)

    def score(self, models: Sequence[Model]) -> list[Score]:
        """Of models that differ in fixed terms only."""
        scores, fixed = dict[Model, Score](), self.problem.design.formula.fixed
        for _, alike in itertools.groupby(sorted(models, key=_parts), _parts):
            members = list(alike)
            fullest = Model(members[0].formula._replace(fixed=fixed), members[0].family)
            scores |= self._score_within(fullest, members)
        for model in models:
            if model not in scores:
                scores |= self._score_within(model, [model])
        return [scores[model] for model in models]

    def _score_within(self, fullest: Model, models: list[Model]) -> dict[Model, Score]:
        """The scores of those that have only columns of `fullest`."""
        try:
            with naming_breakdowns():
                likelihood, masks = self.likelihood(fullest), {}
                for model in models:
                    own, known = {each.parts for each in self.problem.columns(model)}, likelihood.rows.position
                    if own <= known.keys() and model.formula.has_intercept == fullest.formula.has_intercept:
                        masks[model] = [parts in own for parts in known]
                if not masks:
                    return {}
                active = np.array(list(masks.values()), bool)
                return dict(zip(masks, _scores(likelihood, _best(likelihood, active, _TO_SCORE), active), strict=True))
        except MixsiftError as error:
            return {fullest: Score.failed(str(error))}


def _parts(model: Model) -> tuple[object, ...]:
    return model.formula.parts


def _best(likelihood: Likelihood, active: np.ndarray, tolerance: float, also: np.ndarray | None = None) -> Minima:
    """For each model, the lowest minimum from its starts, with negligible variances at exactly zero."""
    first = starts(likelihood, active)
    if also is not None:
        first = np.concatenate([first, also[None, None]], axis=1)
    count, tolerance = first.shape[1], _TO_FIND_ZEROS if likelihood.blocks else tolerance
    found = minimise(likelihood, np.concatenate(first), active.repeat(count, axis=0), tolerance, count)
    is_peak = found.converged
    if count > 1:
        with np.errstate(all="ignore"):
            is_peak = is_peak & (
                _sharpest(likelihood, likelihood.solve(found.x, active.repeat(count, axis=0))) < _COLLAPSED
            )
    ranks = (found.value + 1e6 * ~is_peak).reshape(-1, count)
    x, value, converged = (each[ranks.argmin(axis=1) + count * np.arange(len(ranks))] for each in found)
    for at in likelihood.theta.start + np.flatnonzero(likelihood.rows.structure.diagonal):
        if len(near := np.flatnonzero(np.abs(x[:, at]) < 1e-2)):
            there = likelihood.evaluate(x[near] * (np.arange(likelihood.size) != at), active[near])[0]
            no_worse = there < value[near] + 1e-8
            x[near[no_worse], at], value[near[no_worse]] = 0.0, there[no_worse]
    return Minima(x, value, converged)


def _scores(likelihood: Likelihood, found: Minima, active: np.ndarray) -> list[Score]:
    structure, residual, patterns = likelihood.rows.structure, likelihood.residual, likelihood.patterns
    logliks, scores = (likelihood.constant(active) - found.value).tolist(), []
    with np.errstate(all="ignore"):
        solved = likelihood.solve(found.x, active)
        on_diagonal = patterns.first == patterns.second
        sharpest = _sharpest(likelihood, solved)
        slopes = likelihood.slopes(found.x, solved, likelihood.block_slopes(found.x))
    for at, x in enumerate(found.x):
        if not found.converged[at] or not sharpest[at] < _COLLAPSED:
            scores.append(Score.failed(NOT_CONVERGED + _SIMPLIFY if sharpest[at] < _COLLAPSING else _NO_MAXIMUM))
            continue
        deficient = structure.deficient(x[likelihood.theta])
        notes = [singular_note(deficient)] if deficient else []
        scales = solved.residual[at, on_diagonal] * solved.inverse[at, on_diagonal]
        if likelihood.scale.stop and scales.min() < _AT_LIMIT:
            notes.append("a residual variance is zero")
        elif (
            residual and residual.in_time and solved.residual[at, ~on_diagonal].max() < 1e-4 * solved.residual[at].max()
        ):
            notes.append("the residuals are uncorrelated, so their range is zero")
        elif residual and not residual.in_time and _is_singular(residual.value(x[likelihood.shape])):
            notes.append("the visits' correlations are at their limit")
        if not notes and _is_flat(slopes[at]):
            notes.append("the data cannot tell the variance parameters apart, so other values of them fit equally well")
        scores.append(Score(logliks[at], "singular" if notes else "ok", "; ".join(notes)))
    return scores


def _sharpest(likelihood: Likelihood, solved: Solved) -> np.ndarray:
    """The largest precision of a row, given the rest of its unit, over that of a least-squares residual."""
    on_diagonal = likelihood.patterns.first == likelihood.patterns.second
    return np.asarray((solved.inverse * likelihood.rows.weights)[:, on_diagonal].max(axis=1))


def _is_singular(matrix: np.ndarray) -> bool:
    sds = np.sqrt(matrix.diagonal())
    return bool(np.linalg.eigvalsh(matrix / sds / sds[:, None])[0] < _AT_LIMIT)


def _is_flat(slopes: np.ndarray) -> bool:
    """Whether some move of the parameters of R, whose `slopes` (E, r) these are, leaves it as it is."""
    gram = slopes.T @ slopes
    lengths = np.sqrt(gram.diagonal())
    if not lengths.all():
        gram, lengths = gram[lengths > 0][:, lengths > 0], lengths[lengths > 0]
    return bool(len(gram) and np.linalg.eigvalsh(gram / lengths / lengths[:, None])[0] < _UNIDENTIFIED)
