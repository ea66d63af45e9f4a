"""`select`: from the user's arguments to a ranking."""

import math
import os
import time
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from mixsift.api.folds import folds_for
from mixsift.api.toolkit import TOOLKIT
from mixsift.arguments import one_of, whole_number
from mixsift.backends.protocol import Backend
from mixsift.data.frames import as_frame
from mixsift.errors import MixsiftError
from mixsift.formulas.design import Design
from mixsift.formulas.parser import parse, union
from mixsift.formulas.space import Shape, Space
from mixsift.formulas.terms import Formula, Term, term_name
from mixsift.formulas.variables import Functions
from mixsift.model.problem import Problem
from mixsift.results.selection import Selection
from mixsift.selection.conclusions.contest import SELECTIONS
from mixsift.selection.execution.checkpoint import claim
from mixsift.selection.execution.scoring import Resources
from mixsift.selection.knots import with_knots
from mixsift.selection.ranking import Plan
from mixsift.selection.search.running import run


def select(
    formula: str | Sequence[str],
    data: Any,
    family: str | Sequence[str] = "auto",
    *,
    backend: str | Backend = "auto",
    criterion: str | None = None,
    folds: int | None = None,
    seed: int = 0,
    leave_out: str = "auto",
    weights: Any = None,
    reml: bool = False,
    keep: Iterable[str] = (),
    top: int | None = None,
    screen: int | None = None,
    selection: str = "adjust",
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
    intercepts: str = "as written",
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
        criterion: `aic` (the default), `aicc`, `bic`, `hqic` or `cv`; with PyMC, `loo` or `waic`.
        folds: For `cv`, the number of folds; by default 10.
        seed: For `cv`, the seed that deals the folds.
        leave_out: For `cv`, `row` or a grouping factor. `auto` is rows, unless a searched term is one of the groups.
        weights: As in `fit`.
        reml: Whether to rank gaussian models by REML. All must then have the same fixed terms, as `keep` ensures.
        keep: Fixed or random terms that every candidate has.
        top: Find only this many best candidates, by pruning. They are the exhaustive search's best.
        screen: With PyMC, sample only this many candidates: the best by AIC.
        selection: `adjust` makes the winner's p-values and intervals allow for the search; `ignore` leaves them plain.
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
        intercepts: `both` tries each random slope with its intercept and without.
        correlated_logits: As in `fit`.
        reference: As in `fit`.
        event: As in `fit`.
        functions: As in `fit`.
    """
    one_of("selection", selection, SELECTIONS)
    top = None if top is None else whole_number("top", top, 1)
    if time_limit is not None and not time_limit > 0:
        raise MixsiftError(f"time_limit must be a number of seconds above 0, not {time_limit!r}.")
    resources = Resources(n_jobs, progress, time.monotonic() + (time_limit or math.inf), executor, checkpoint)
    frame, shape = as_frame(data), Shape(keep, marginality, max_terms, exclusive, together, correlations, intercepts)
    own = functions or ()
    listed = _listed(formula, frame.columns, shape, own) if isinstance(formula, list | tuple) else []
    design = Design(union(listed) if listed else parse(formula, frame.columns, own=own), frame, weights, functions)  # type: ignore[arg-type]
    options = {"correlated_logits": correlated_logits, "event": event, "reference": reference, "reml": bool(reml)}
    problem = with_knots(Problem(design, family, search=True, formulas=listed, **options), TOOLKIT.exact)
    space = problem.formulas or Space(problem.design.formula, shape.keeping(problem.needed_terms))
    if reml:
        _require_one_mean(problem, space)
    plan = Plan(space, _for_search(TOOLKIT.resolve(backend), problem, space, screen), criterion, top, TOOLKIT)
    plan = plan._replace(folds=folds_for(problem, _searched_terms(space), criterion, folds, seed, leave_out))
    claim(checkpoint, problem, plan)
    ranking = Selection.of(run(problem, plan, resources))
    if selection == "ignore":
        ranking.contest = None
    return ranking


def _require_one_mean(problem: Problem, space: Sequence[Formula]) -> None:
    varying = [term_name(term) for term in _searched_terms(space)]
    if varying or len({each.has_intercept for each in problem.formulas}) > 1 or len(problem.families) > 1:
        remedy = f"Add keep={varying}" if varying and isinstance(space, Space) else "Make them alike"
        raise MixsiftError(
            f"REML compares only models with the same fixed terms and family. {remedy}, or leave reml= out to use ML."
        )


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


def _listed(texts: Sequence[Any], columns: Iterable[object], shape: Shape, own: Collection[str]) -> list[Formula]:
    if not texts:
        raise MixsiftError("The list of formulas is empty.")
    shaping = [
        name for name, given, default in zip(Shape._fields, shape, Shape(), strict=True) if given not in (default, [])
    ]
    if shaping:
        raise MixsiftError(f"A list of formulas is ranked as it is, so {shaping[0]}= does not apply.")
    order = union([parse(str(text), columns, own=own) for text in texts]).predictors
    formulas = [parse(str(text), columns, order, own) for text in texts]
    return list(
        {
            (frozenset(each.covariances), *((name, *map(frozenset, rest)) for name, *rest in each.mean_and_parts)): each
            for each in reversed(formulas)
        }.values()
    )[::-1]
