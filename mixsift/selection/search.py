"""`select`: from the user's arguments to a ranking."""

import math
import os
import time
from collections.abc import Iterable, Sequence
from typing import Any

from mixsift import limits
from mixsift.backends.problem import Problem
from mixsift.backends.protocol import Backend
from mixsift.backends.registry import resolve
from mixsift.criteria import PENALTIES, criterion_named, ranked
from mixsift.data.frames import as_frame
from mixsift.errors import MixsiftError
from mixsift.formulas.design import Design
from mixsift.formulas.parser import parse, union
from mixsift.formulas.space import Shape, Space
from mixsift.formulas.terms import Formula
from mixsift.formulas.variables import Functions
from mixsift.inference.fitting import second_opinion
from mixsift.inference.smoothing import with_knots
from mixsift.selection.exhaustive import Found, search_list, search_space
from mixsift.selection.pruning import search_best
from mixsift.selection.ranking import Coverage, Plan
from mixsift.selection.result import Selection
from mixsift.selection.scoring import Resources, Scorer

_LEADERS, _LEADING_DELTA = 5, 10.0


def select(
    formula: str | Sequence[str],
    data: Any,
    family: str | Sequence[str] = "auto",
    *,
    backend: str | Backend = "auto",
    criterion: str | None = None,
    weights: Any = None,
    keep: Iterable[str] = (),
    top: int | None = None,
    n_jobs: int | None = None,
    executor: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    time_limit: float | None = None,
    marginality: bool = True,
    max_terms: int | None = None,
    exclusive: Iterable[Iterable[str]] = (),
    together: Iterable[Iterable[str]] = (),
    correlations: str = "as written",
    correlated_logits: bool = False,
    reference: Any = None,
    event: Any = None,
    functions: Functions | None = None,
) -> Selection:
    """Fit every candidate within a formula, for every family asked for, and rank them.

    Args:
        formula: The fullest model, or a list of formulas to rank as they are.
        data: A pandas or polars frame, or a dict of arrays. All candidates use the same complete rows.
        family: A name or a list of names. `binomial(*)` and `ordinal(*)` try every link, and `count`
            the four count families.
        backend: As in `fit`.
        criterion: `aic` (the default), `aicc`, `bic` or `hqic`; with PyMC, `loo` or `waic`.
        weights: As in `fit`.
        keep: Fixed or random terms that every candidate has.
        top: Find only this many best candidates, by pruning. They are the exhaustive search's best.
        n_jobs: The number of threads; by default one for each core.
        executor: A Dask `Client` or a `concurrent.futures` executor to fit on instead.
        checkpoint: A file that records scores as they come, from which a killed search resumes.
        progress: Whether to show a progress bar; by default, for a long search that someone is watching.
        time_limit: Seconds after which to return what has been found, marked as unproven.
        marginality: False lets interactions and random slopes appear without their lower-order terms.
        max_terms: The most fixed terms in a candidate.
        exclusive: Lists of terms of which a candidate has at most one.
        together: Lists of terms of which a candidate has all or none.
        correlations: `both` tries each random term correlated and uncorrelated.
        correlated_logits: As in `fit`.
        reference: As in `fit`.
        event: As in `fit`.
        functions: As in `fit`.
    """
    if top is not None and (isinstance(top, str | bool) or top != int(top) or top < 1):
        raise MixsiftError(f"top must be a whole number from 1, not {top!r}.")
    if time_limit is not None and not time_limit > 0:
        raise MixsiftError(f"time_limit must be a number of seconds above 0, not {time_limit!r}.")
    resources = Resources(n_jobs, progress, time.monotonic() + (time_limit or math.inf), executor, checkpoint)
    frame, shape = as_frame(data), Shape(keep, marginality, max_terms, exclusive, together, correlations)
    listed = _listed(formula, frame.columns, shape) if isinstance(formula, list | tuple) else []
    design = Design(union(listed) if listed else parse(formula, frame.columns), frame, weights, functions)  # type: ignore[arg-type]
    options = {"correlated_logits": correlated_logits, "event": event, "reference": reference}
    problem = with_knots(Problem(design, family, search=True, formulas=listed, **options))
    plan = Plan(problem.formulas or Space(problem.design.formula, shape), resolve(backend), criterion, top and int(top))
    return run(problem, plan, resources)


def _listed(texts: Sequence[Any], columns: Iterable[object], shape: Shape) -> list[Formula]:
    if not texts:
        raise MixsiftError("The list of formulas is empty.")
    shaping = [
        name for name, given, default in zip(Shape._fields, shape, Shape(), strict=True) if given not in (default, [])
    ]
    if shaping:
        raise MixsiftError(f"A list of formulas is ranked as it is, so {shaping[0]}= does not apply.")
    order = union([parse(str(text), columns) for text in texts]).predictors
    formulas = [parse(str(text), columns, order) for text in texts]
    return list({tuple(map(frozenset, each[1:])): each for each in reversed(formulas)}.values())[::-1]


def run(problem: Problem, plan: Plan, resources: Resources) -> Selection:
    """Carry out `plan`, and again with another backend if the first asks for that once it has seen the leaders."""
    selection = _run_once(problem, plan, resources)
    if not selection.coverage.stopped:
        close = (selection.table["delta"].to_numpy()[:_LEADERS] < _LEADING_DELTA).sum()
        better = second_opinion(selection.fitter, selection.models[:close])
        if better:
            selection = _run_once(problem, plan._replace(backend=better), resources)
    return selection.head(plan.top) if plan.top else selection


def _run_once(problem: Problem, plan: Plan, resources: Resources) -> Selection:
    fitter, space = plan.backend.prepare(problem), plan.space
    criterion = criterion_named(plan.criterion, getattr(fitter, "criteria", ()))
    n_candidates = len(space) * len(problem.families)
    count = plan.top or (limits.DEFAULT_TOP if n_candidates > limits.EXHAUSTIVE_CANDIDATES else n_candidates)
    prunes = isinstance(space, Space) and max(count, _LEADERS) < n_candidates and criterion in PENALTIES
    if not prunes and isinstance(space, Space) and n_candidates > limits.EXHAUSTIVE_CANDIDATES:
        raise MixsiftError(
            f"This search would fit all {n_candidates:,} candidates; the limit is {limits.EXHAUSTIVE_CANDIDATES:,}."
        )
    with Scorer(problem, plan.backend, fitter, resources) as scorer:
        if not isinstance(space, Space):
            found = search_list(space, problem, scorer)
        elif prunes:
            found = search_best(space, problem, scorer, criterion, max(count, _LEADERS))
        else:
            found = search_space(space, problem, scorer)
    _require_a_fit(found, scorer.stopped)
    table, order = ranked(_columns(found, problem), criterion, problem.sample_size)
    if math.isinf(table[criterion].iloc[0]):
        raise MixsiftError(f"{criterion} is infinite for every candidate: there are too few rows for their parameters.")
    coverage = Coverage(n_candidates, scorer.n_scored, scorer.stopped)
    models = [found.models[index] for index in order.tolist()]
    selection = Selection(problem, plan._replace(criterion=criterion), fitter, table, models, coverage, found.refitted)
    return selection.head(max(count, _LEADERS)) if prunes else selection


def _require_a_fit(found: Found, stopped: str) -> None:
    if all(score.status == "failed" for score in found.scores):
        if "interrupted" in stopped:
            raise KeyboardInterrupt
        reason = found.scores[0].note if found.scores else f"The search stopped first: {stopped}."
        raise MixsiftError(f"No candidate could be fitted. {reason}")


def _columns(found: Found, problem: Problem) -> dict[str, Any]:
    logliks, statuses, notes, more = zip(*found.scores, strict=True)
    columns = {
        "formula": [str(model.formula) for model in found.models],
        "family": [model.family for model in found.models],
        "n_params": [problem.n_params(model) for model in found.models],
        "loglik": logliks,
        "status": statuses,
    }
    for name in dict.fromkeys(name for each in filter(None, more) for name in each):
        columns[name] = [(each or {}).get(name, math.nan) for each in more]
    return columns | {"note": notes}
