"""`select`: from the user's arguments to a ranking."""

import math
import os
import time
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from mixsift import limits
from mixsift.arguments import whole_number
from mixsift.backends.problem import Model, Problem
from mixsift.backends.protocol import Backend, Fitter, Score
from mixsift.backends.registry import resolve
from mixsift.criteria import PENALTIES, criterion_named, ranked
from mixsift.data.frames import as_frame
from mixsift.errors import MixsiftError
from mixsift.formulas.design import Design
from mixsift.formulas.parser import parse, union
from mixsift.formulas.space import Shape, Space
from mixsift.formulas.terms import Formula, Term
from mixsift.formulas.variables import Functions
from mixsift.inference.fitting import second_opinion
from mixsift.inference.smoothing import with_knots
from mixsift.selection.checkpoint import claim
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
    screen: int | None = None,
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
        screen: With PyMC, sample only this many candidates: the best by AIC.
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
    top = None if top is None else whole_number("top", top, 1)
    if time_limit is not None and not time_limit > 0:
        raise MixsiftError(f"time_limit must be a number of seconds above 0, not {time_limit!r}.")
    resources = Resources(n_jobs, progress, time.monotonic() + (time_limit or math.inf), executor, checkpoint)
    frame, shape = as_frame(data), Shape(keep, marginality, max_terms, exclusive, together, correlations)
    listed = _listed(formula, frame.columns, shape) if isinstance(formula, list | tuple) else []
    design = Design(union(listed) if listed else parse(formula, frame.columns), frame, weights, functions)  # type: ignore[arg-type]
    options = {"correlated_logits": correlated_logits, "event": event, "reference": reference}
    problem = with_knots(Problem(design, family, search=True, formulas=listed, **options))
    space = problem.formulas or Space(problem.design.formula, shape)
    plan = Plan(space, _for_search(resolve(backend), problem, space, screen), criterion, top)
    claim(checkpoint, problem, plan)
    return run(problem, plan, resources)


def _for_search(backend: Backend, problem: Problem, space: Sequence[Formula], screen: int | None) -> Backend:
    adapt = getattr(backend, "for_search", None)
    if adapt:
        return adapt(problem, _searched_terms(space), screen)
    if screen is not None:
        raise MixsiftError("screen= is for backend='pymc'. To find only the best few by AIC or BIC, use top=.")
    return backend


def _searched_terms(space: Sequence[Formula]) -> list[Term]:
    """The fixed terms that some candidates lack."""
    if isinstance(space, Space):
        return [
            term for at, term in enumerate(space.terms) if not all(each.required >> at & 1 for each in space.structures)
        ]
    terms = dict.fromkeys(term for formula in space for term in formula.fixed)
    return [term for term in terms if term and not all(term in formula.fixed for formula in space)]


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
        selection = _reviewed(selection, plan, resources)
    return selection.head(plan.top) if plan.top else selection


def _reviewed(first: Selection, plan: Plan, resources: Resources) -> Selection:
    """The ranking by the backend that the fitter prefers. If that is cut short, `first` stands, as unproven."""
    close = (first.table["delta"].to_numpy()[:_LEADERS] < _LEADING_DELTA).sum()
    try:
        better = second_opinion(first.fitter, first.models[:close])
        if not better:
            return first
        second = _run_once(first.problem, plan._replace(backend=better), resources)
        if not second.coverage.stopped:
            return second
        why = second.coverage.stopped
    except KeyboardInterrupt:
        why = "it was interrupted"
    first.coverage = first.coverage._replace(stopped=f"{why} before it could be repeated with a more accurate method")
    first.proven = False
    return first


def _run_once(problem: Problem, plan: Plan, resources: Resources) -> Selection:
    fitter, space = plan.backend.prepare(problem), plan.space
    criterion = criterion_named(plan.criterion, getattr(fitter, "criteria", ()))
    n_candidates = len(space) * len(problem.families)
    count = plan.top or (limits.DEFAULT_TOP if n_candidates > limits.EXHAUSTIVE_CANDIDATES else n_candidates)
    prunes = isinstance(space, Space) and max(count, _LEADERS) < n_candidates and criterion in PENALTIES
    screened = _screened(problem, plan, resources, n_candidates)
    if not (prunes or screened) and isinstance(space, Space) and n_candidates > limits.EXHAUSTIVE_CANDIDATES:
        raise MixsiftError(
            f"This search would fit all {n_candidates:,} candidates; the limit is {limits.EXHAUSTIVE_CANDIDATES:,}."
        )
    with Scorer(problem, plan.backend, fitter, resources) as scorer:
        if screened:
            found = _search_models(screened, scorer)
        elif not isinstance(space, Space):
            found = search_list(space, problem, scorer)
        elif prunes:
            found = search_best(space, problem, scorer, criterion, max(count, _LEADERS))
        else:
            found = search_space(space, problem, scorer)
    _require_a_fit(found, scorer.stopped)
    table, order = ranked(_columns(found, problem), criterion, problem.sample_size)
    if math.isinf(table[criterion].iloc[0]):
        raise MixsiftError(f"{criterion} is infinite for every candidate: there are too few rows for their parameters.")
    _add_comparisons(table, fitter, [found.scores[index] for index in order.tolist()], criterion)
    coverage = Coverage(n_candidates, scorer.n_scored, scorer.stopped)
    if screened:
        view = f"a screen of {n_candidates:,} candidates, which kept the best {len(screened):,} by AIC"
        coverage = coverage._replace(view=view + f"; sampling stopped when {scorer.stopped}" * bool(scorer.stopped))
    models = [found.models[index] for index in order.tolist()]
    selection = Selection(problem, plan._replace(criterion=criterion), fitter, table, models, coverage, found.refitted)
    return selection.head(max(count, _LEADERS)) if prunes else selection


def _screened(problem: Problem, plan: Plan, resources: Resources, n_candidates: int) -> list[Model]:
    """The best candidates by AIC, if the backend asks for only those."""
    count = getattr(plan.backend, "screen", None)
    if count is None or count >= n_candidates:
        return []
    return run(problem, Plan(plan.space, resolve("auto"), "aic", count), resources._replace(checkpoint=None)).models


def _search_models(models: list[Model], scorer: Scorer) -> Found:
    scorer.expect(len(models))
    return Found.of(models, scorer.score(models), {})


def _add_comparisons(table: pd.DataFrame, fitter: Fitter, scores: list[Score], criterion: str) -> None:
    """Put the fitter's columns that depend on the whole ranking after the weights. Failed rows have none."""
    compare = getattr(fitter, "compare", None)
    columns = compare([score for score in scores if score.status != "failed"], criterion) if compare else {}
    for at, (name, values) in enumerate(columns.items(), list(table).index("weight") + 1):
        table.insert(at, name, pd.Series(values))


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
    for name in dict.fromkeys(name for each in filter(None, more) for name in each if not name.startswith("_")):
        columns[name] = [(each or {}).get(name, math.nan) for each in more]
    return columns | {"note": notes}
