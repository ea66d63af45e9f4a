"""Carries out a search's plan."""

import math
from typing import Any

import pandas as pd

from mixsift import limits
from mixsift.backends.protocol import Fitter, prepared
from mixsift.criteria import PENALISED, criterion_named, criterion_of, ranked
from mixsift.deadlines import check_deadline, stopping_at, why_stopped
from mixsift.errors import MixsiftError
from mixsift.formulas.space import Space
from mixsift.model.estimate import Score
from mixsift.model.predictor import Model
from mixsift.model.problem import Problem
from mixsift.selection.conclusions.contest import Contest
from mixsift.selection.execution.scoring import Resources, Scorer
from mixsift.selection.ranking import Coverage, Plan, Ranking
from mixsift.selection.search.cross_validation import CrossValidated, FoldFitter
from mixsift.selection.search.exhaustive import Found, search_all
from mixsift.selection.search.pruning import search_best
from mixsift.selection.search.settling import settle

_LEADERS, _LEADING_DELTA = 5, 10.0


def run(problem: Problem, plan: Plan, resources: Resources) -> Ranking:
    """Carry out `plan`, and again with another backend if the first asks for that once it has seen the leaders."""
    selection = _run_once(problem, plan, resources)
    if not selection.coverage.stopped:
        selection = _reviewed(selection, plan, resources)
    return selection.head(plan.top) if plan.top else selection


def _reviewed(first: Ranking, plan: Plan, resources: Resources) -> Ranking:
    """The ranking by the backend that the fitter prefers. If that is cut short, `first` stands, as unproven."""
    close = (first.table["delta"].to_numpy()[:_LEADERS] < _LEADING_DELTA).sum()
    try:
        # With a checkpoint, each run must get far enough to record something new.
        with stopping_at(math.inf if resources.checkpoint else resources.deadline):
            better = first.fitter.review(first.models[:close])
            if not better:
                return first
            second = _run_once(first.problem, plan._replace(backend=better), resources)
        if not second.coverage.stopped:
            return second
        why = second.coverage.stopped
    except KeyboardInterrupt as stop:
        why = why_stopped(stop)
    first.coverage = first.coverage._replace(stopped=f"{why} before it could be repeated with a more accurate method")
    first.proven = False
    return first


def _run_once(problem: Problem, plan: Plan, resources: Resources) -> Ranking:
    fitter, space = prepared(plan.backend, problem), plan.space
    criterion = criterion_named(plan.criterion, fitter.criteria or (*PENALISED, "cv"))
    backend, judge = plan.backend, fitter
    if plan.folds:
        backend, judge = (
            CrossValidated(backend, plan.folds, plan.toolkit),
            FoldFitter(problem, fitter, plan.folds, plan.toolkit),
        )
    n_candidates = sum(
        len(space.within(family.sub_models) if isinstance(space, Space) else problem.models_of(name, space))
        for name, family in problem.families.items()
    )
    count = plan.top or (limits.DEFAULT_TOP if n_candidates > limits.EXHAUSTIVE_CANDIDATES else n_candidates)
    prunes = isinstance(space, Space) and max(count, _LEADERS) < n_candidates and criterion_of(criterion).has_bound
    screened = _screened(problem, plan, resources, n_candidates)
    if not (prunes or screened) and isinstance(space, Space) and n_candidates > limits.EXHAUSTIVE_CANDIDATES:
        raise MixsiftError(
            f"This search would fit all {n_candidates:,} candidates; the limit is {limits.EXHAUSTIVE_CANDIDATES:,}."
        )
    with Scorer(problem, backend, judge, resources) as scorer:
        if screened:
            found = _search_models(screened, scorer)
        elif prunes and isinstance(space, Space):
            found = search_best(space, problem, scorer, criterion, max(count, _LEADERS))
        else:
            found = search_all(space, problem, scorer)
    _require_a_fit(found, scorer.stopped)
    if not scorer.stopped:
        settle(found, fitter, criterion, resources)
    table, order = ranked(_columns(found, problem), criterion, problem.sample_size)
    if math.isinf(table[criterion].iloc[0]):
        raise MixsiftError(f"{criterion} is infinite for every candidate: there are too few rows for their parameters.")
    _add_comparisons(table, judge, [found.scores[index] for index in order.tolist()], criterion)
    coverage = Coverage(n_candidates, scorer.n_scored, scorer.stopped)
    if screened:
        view = f"a screen of {n_candidates:,} candidates, which kept the best {len(screened):,} by AIC"
        coverage = coverage._replace(view=view + f"; sampling stopped when {scorer.stopped}" * bool(scorer.stopped))
    models = [found.models[index] for index in order.tolist()]
    selection = Ranking(problem, plan._replace(criterion=criterion), fitter, table, models, coverage, found.refitted)
    if n_candidates > 1:
        is_listed = not (isinstance(space, Space) and criterion_of(criterion).has_bound and selection.proven)
        selection.contest = Contest(space, criterion, n_candidates, models, table["delta"].to_numpy(), is_listed)
    return selection.head(max(count, _LEADERS)) if prunes else selection


def _screened(problem: Problem, plan: Plan, resources: Resources, n_candidates: int) -> list[Model]:
    """The best candidates by AIC, if the backend asks for only those."""
    count = getattr(plan.backend, "screen", None)
    if count is None or count >= n_candidates:
        return []
    return run(
        problem,
        plan._replace(backend=plan.toolkit.default, criterion="aic", top=count),
        resources._replace(checkpoint=None),
    ).models


def _search_models(models: list[Model], scorer: Scorer) -> Found:
    scorer.expect(len(models))
    return Found.of(models, scorer.score(models), {})


def _add_comparisons(table: pd.DataFrame, fitter: Fitter, scores: list[Score], criterion: str) -> None:
    """Put the fitter's columns that depend on the whole ranking after the weights. Failed rows have none."""
    columns = fitter.compare([score for score in scores if score.status != "failed"], criterion)
    for at, (name, values) in enumerate(columns.items(), list(table).index("weight") + 1):
        table.insert(at, name, pd.Series(values))


def _require_a_fit(found: Found, stopped: str) -> None:
    if all(score.status == "failed" for score in found.scores):
        check_deadline()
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
