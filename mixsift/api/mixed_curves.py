"""`fit_curve` and `select_curve` where parameters vary by group or with covariates, or the error with the mean."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mixsift import criteria
from mixsift.api.toolkit import TOOLKIT
from mixsift.backends.gauss_hermite import DEVIANCE_SPREAD
from mixsift.backends.likelihood.backends import Automatic, Laplace, Quadrature
from mixsift.curves.catalogue import are_spellings
from mixsift.curves.mixed import fitting, nesting, starts
from mixsift.curves.mixed.fitting import Accuracy, Estimate
from mixsift.curves.mixed.scoring import CurveBackend, CurveFitter, CurveProblem, Job
from mixsift.curves.mixed.space import Candidate, list_candidates
from mixsift.curves.mixed.structure import Structure, structure_of
from mixsift.curves.mixed.study import Study
from mixsift.curves.mixed.variances import ERRORS
from mixsift.curves.specification import Sample, Specification
from mixsift.errors import MixsiftError, unknown
from mixsift.model.estimate import Score
from mixsift.results.curve_mixed import MixedCurveFit
from mixsift.results.curve_mixed_selection import MixedCurveSelection, Search
from mixsift.selection.execution.scoring import Resources, Scorer

_LEADERS = 5
_SHORTFALL = 1e-3


def _accuracy_of(backend: Any) -> Accuracy:
    match resolved := TOOLKIT.resolve(backend):
        case Automatic():
            return Accuracy(optional=True)
        case Laplace():
            return Accuracy(1)
        case Quadrature():
            return Accuracy(resolved.points)
    raise MixsiftError(
        f"The backend {type(resolved).__name__} cannot fit a curve. Use backend='auto', 'laplace' or 'quadrature'."
    )


def _sample(frame: pd.DataFrame, curves: Sequence[Specification], structure: Structure, weights: Any) -> Sample:
    for each in curves:
        if each.loss != "ls":
            raise MixsiftError(f"loss={each.loss!r} cannot go with random=, covariates= or error=, which are normal.")
        if each.bounds:
            raise MixsiftError(
                "bounds= cannot go with random=, covariates= or error=. To keep a parameter positive, name it there "
                "as log(name); to fix one, write its value in the curve."
            )
    variables = [variable for each in curves for variable in each.variables]
    return Sample.of(frame, variables + structure.variables, weights, structure.group)


def fit(
    asked: Specification,
    frame: pd.DataFrame,
    weights: Any,
    random: Any,
    covariates: Any,
    error: Any,
    backend: Any,
) -> MixedCurveFit:
    accuracy = _accuracy_of(backend)
    structure = structure_of(asked.response, asked.parameters, random, covariates, error).within(asked.parameters)
    study = Study(asked, structure, _sample(frame, [asked], structure, weights))
    return MixedCurveFit(study, fitting.fit(study, accuracy), accuracy)


class Request(NamedTuple):
    formula: str
    curves: Mapping[str, Specification]
    random: Any
    covariates: Any
    error: Any
    backend: Any
    criterion: str


class _Scorer(Scorer):
    def _batches(self, models: Sequence[Any], most: int | None) -> Iterator[slice]:
        return (slice(at, at + 1) for at in range(len(models)))

    def finish(self, jobs: Sequence[Any]) -> list[Score]:
        scores = self.score(jobs)
        if self.stopped:
            raise KeyboardInterrupt
        return [score for score in scores if score is not None]


def select(request: Request, frame: pd.DataFrame, weights: Any, **resources: Any) -> MixedCurveSelection:
    curves, errors, accuracy = dict(request.curves), _errors(request.error), _accuracy_of(request.backend)
    parameters = list(dict.fromkeys(name for each in curves.values() for name in each.parameters))
    response = next(iter(curves.values())).response
    fullest = structure_of(response, parameters, request.random, request.covariates, errors[0])
    sample = _sample(frame, list(curves.values()), fullest, weights)
    listed = list_candidates(curves, fullest, errors)
    branches = {name: _pooled(each, sample, fullest) for name, each in curves.items()}
    problem: Any = CurveProblem(curves, sample, branches)
    fitter = CurveFitter(problem)
    sizes = np.array([_n_params(problem, each) for each in listed])
    penalties = criteria.criterion_of(request.criterion).penalty(sizes, len(sample.frame))
    with _Scorer(problem, CurveBackend(), fitter, Resources(**resources)) as scorer:
        scorer.expect(None)
        scores = _mended(scorer, problem, listed, scorer.finish([Job(each) for each in listed]), 1)
        points = _points(fitter, listed, scores, penalties, accuracy)
        if points > 1:
            jobs = [Job(each, points, _start(score)) for each, score in zip(listed, scores, strict=True)]
            scores = _mended(scorer, problem, listed, scorer.finish(jobs), points)
    too_few = Score.failed("There are too few rows for its AICc.")
    scores = [too_few if np.isinf(penalty) else score for score, penalty in zip(scores, penalties, strict=True)]
    if all(score.status == "failed" for score in scores):
        raise MixsiftError(f"No curve could be fitted. {listed[0]}: {scores[0].note}")
    same_as = _respelled(problem, listed, scores, sizes)
    kept = [at for at in range(len(listed)) if at not in same_as]
    columns = {
        "curve": [listed[at].curve for at in kept],
        "random": [listed[at].structure.random for at in kept],
        "covariates": ["; ".join(map(" ~ ".join, listed[at].structure.models.items())) for at in kept],
        "error": [listed[at].structure.error for at in kept],
        "formula": [str(listed[at]) for at in kept],
        "n_params": sizes[kept],
        **{name: [getattr(scores[at], name) for at in kept] for name in ("loglik", "status", "note")},
    }
    table, order = criteria.ranked(columns, request.criterion, len(sample.frame))
    search = Search(
        request.formula,
        curves,
        fullest,
        errors,
        request.criterion,
        accuracy,
        points,
        {str(listed[at]): str(listed[other]) for at, other in same_as.items()},
    )
    rows = [(listed[kept[at]], _estimate(scores[kept[at]])) for at in order]
    return MixedCurveSelection(search, sample, table, rows)


def _errors(given: Any) -> list[str]:
    names = list(ERRORS) if given == "all" else list(given) if isinstance(given, list | tuple) and given else [given]
    for name in names:
        if not isinstance(name, str) or name not in ERRORS:
            raise unknown("error model", name, [*ERRORS, "all"])
    return list(dict.fromkeys(names))


def _pooled(curve: Specification, sample: Sample, fullest: Structure) -> list[starts.Pooled] | str:
    rows = sample.rows(curve)
    try:
        return starts.pooled(curve, rows, fullest.within(curve.parameters).logs)
    except MixsiftError as error:
        return str(error)


def _n_params(problem: CurveProblem, candidate: Candidate) -> int:
    with suppress(MixsiftError):
        return problem.study(candidate).size
    return 0


def _estimate(score: Score) -> Estimate | None:
    return score.columns["_estimate"] if score.columns else None


def _start(score: Score) -> tuple[tuple[np.ndarray, int], ...]:
    estimate = _estimate(score)
    return ((estimate.theta, estimate.branch),) if estimate else ()


def _mended(
    scorer: _Scorer, problem: CurveProblem, listed: list[Candidate], scores: list[Score], points: int
) -> list[Score]:
    """The scores, after each candidate that is behind one nested in it has been fitted again from that one."""
    parts = [nesting.parts(each.structure) | {("curve", each.curve)} for each in listed]
    every = list(set().union(*parts))
    has = np.array([[part in own for part in every] for own in parts])
    tried: set[tuple[int, int]] = set()
    while True:
        logliks, jobs = np.nan_to_num([score.loglik for score in scores], nan=-np.inf), {}
        for at, candidate in enumerate(listed):
            best = int(np.argmax(inside := np.where(has[:, ~has[at]].any(axis=1), -np.inf, logliks)))
            if inside[best] > logliks[at] + _SHORTFALL and (at, best) not in tried:
                tried.add((at, best))
                ((theta, branch),) = _start(scores[best])
                with suppress(MixsiftError, np.linalg.LinAlgError):
                    theta = nesting.embedded(problem.study(listed[best]), theta, problem.study(candidate))
                    jobs[at] = Job(candidate, points, ((theta, branch),))
        if not jobs:
            return scores
        for at, score in zip(jobs, scorer.finish(list(jobs.values())), strict=True):
            scores[at] = score if score.loglik > logliks[at] else scores[at]


def _points(
    fitter: CurveFitter, listed: list[Candidate], scores: list[Score], penalties: np.ndarray, accuracy: Accuracy
) -> int:
    """The points for the whole ranking: one, if `auto` finds that quadrature would change nothing among the leaders."""
    widest = max(len(each.structure.varying) for each in listed)
    if accuracy.points:
        fitting.require_nodes(accuracy.points, widest)
        return accuracy.points
    ranks = penalties - 2 * np.array([score.loglik for score in scores])
    leaders = [at for at in np.argsort(ranks, kind="stable")[:_LEADERS] if np.isfinite(ranks[at])]
    with np.errstate(all="ignore"):
        fits = [fitter.fitting(Job(listed[at], 1, _start(scores[at]))) for at in leaders]
        fits = [each for each in fits if each.best]
        probes = [each.probe() for each in fits]
        matters = bool(probes) and (probes[0][0] or np.ptp([error for _, error in probes]) > DEVIANCE_SPREAD)
        if accuracy.optional and not (matters and fitting.ladder(widest)):
            return 1
        needed = max((each.enough_points() for each in fits if not each.study.is_exact), default=5)
    points = min(needed, max(fitting.ladder(widest), default=4))
    fitting.require_nodes(points, widest)
    return points


def _respelled(
    problem: CurveProblem, listed: list[Candidate], scores: list[Score], sizes: np.ndarray
) -> dict[int, int]:
    """Each candidate that is an earlier one under other names, as when two rates have changed places, with that one."""
    fitted = {at: estimate for at, score in enumerate(scores) if (estimate := _estimate(score))}
    order, found = sorted(fitted, key=lambda at: (fitted[at].branch, at)), {}
    logliks = np.array([fitted[at].loglik for at in order])

    def curve_of(at: int) -> np.ndarray:
        return MixedCurveFit(problem.study(listed[at]), fitted[at], Accuracy()).fitted.to_numpy()

    for place, at in enumerate(order):
        for other in (order[each] for each in np.flatnonzero(np.abs(logliks[:place] - logliks[place]) < 1e-4)):
            one, two = (problem.curves[listed[each].curve].curve for each in (at, other))
            if listed[at].curve == listed[other].curve:
                renamed = fitted[at].branch != fitted[other].branch and scores[at].status == "ok"
            else:
                renamed = are_spellings(one, two) if one and two else scores[at].status == "ok"
            alike = sizes[at] == sizes[other] and listed[at].structure.error == listed[other].structure.error
            if renamed and alike and other not in found:
                first, second = curve_of(at), curve_of(other)
                if np.abs(first - second).max() <= 1e-3 * np.ptp(first):
                    found[at] = other
                    break
    return found
