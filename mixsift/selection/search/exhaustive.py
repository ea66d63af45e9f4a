"""Scores every candidate, then refits any that fell below a model nested in it."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from mixsift.deadlines import stopping_at, why_stopped
from mixsift.errors import MixsiftError
from mixsift.formulas.space import Space
from mixsift.formulas.terms import Formula
from mixsift.model.estimate import Estimate, Score
from mixsift.model.nesting import Posed, has_nested_effects, has_same_hurdle
from mixsift.model.predictor import Model
from mixsift.model.problem import Problem
from mixsift.selection.execution.scoring import Scorer

_SHORTFALL = 1e-4
_MOST_ROUNDS = 20
Pairs = tuple[np.ndarray, np.ndarray]
"""Indices of models, and of a model nested in each."""


class Found(NamedTuple):
    """What a search found."""

    models: list[Model]
    scores: list[Score]
    refitted: dict[Model, Estimate]
    """The estimates of the models whose score came from a refit."""

    @staticmethod
    def of(models: Sequence[Model], scores: Sequence[Score | None], refitted: dict[Model, Estimate]) -> "Found":
        """Without the models that a stopped search did not reach."""
        return Found(list(itertools.compress(models, scores)), list(filter(None, scores)), refitted)


def search_all(space: Sequence[Formula], problem: Problem, scorer: Scorer) -> Found:
    models: list[Model] = []
    pairs: list[Pairs] = []
    listed: dict[Any, tuple[list[Formula], list[Pairs]]] = {}
    for name, family in problem.families.items():
        key = problem.design.formula.within(family.sub_models).parts, len(family.logits)
        formulas, nested = listed.get(key) or listed.setdefault(key, _listed(space, problem, name))
        pairs += [(outer + len(models), inner + len(models)) for outer, inner in nested]
        models += [Model(formula, name) for formula in formulas]
    if any(family.limit in problem.families for family in problem.families.values()):
        row = {model: at for at, model in enumerate(models)}
        limits = np.array([row.get(Model(formula, problem.families[name].limit), -1) for formula, name in models])
        pairs.append((np.flatnonzero(limits >= 0), limits[limits >= 0]))
    scorer.expect(len(models))
    scores = scorer.score(models[::-1])[::-1]  # The fullest first, so that workers finish together on quick batches.
    refitted = repair(models, scores, pairs, scorer)
    return Found.of(models, scores, refitted)


def _listed(space: Sequence[Formula], problem: Problem, family: str) -> tuple[list[Formula], list[Pairs]]:
    """A family's candidates, and pairs of them that are nested."""
    if not isinstance(space, Space):
        models = problem.models_of(family, space)
        return [model.formula for model in models], [nested_among(problem, models)]
    space = space.within(problem.families[family].sub_models)
    masks = [list(space.subsets.each(each.required, each.free)) for each in space.structures]
    formulas = [
        space.formula(each.bars, mask) for each, own in zip(space.structures, masks, strict=True) for mask in own
    ]
    return formulas, list(_nested_in_space(space, masks, structures_below(space, problem, family)))


def structures_below(space: Space, problem: Problem, family: str) -> list[list[int]]:
    """For each random structure, those one step smaller that are nested in it."""
    posed = [Posed(problem, Model(space.formula(each.bars, 0), family)) for each in space.structures]
    return [
        [at for at in own if has_nested_effects(posed[at], outer)]
        for outer, own in zip(posed, space.below(), strict=True)
    ]


def repair(
    models: Sequence[Model], scores: list[Score | None], pairs: list[Pairs], scorer: Scorer
) -> dict[Model, Estimate]:
    """Refit, in `scores`, each model that is below a model nested in it, from that model's optimum.

    Its score is known not to be its maximum, so a model whose refit fails has failed.
    """
    refitted: dict[Model, Estimate] = {}
    if not pairs or scorer.stopped:
        return refitted
    outer, inner = (np.concatenate(side) for side in zip(*pairs, strict=True))
    logliks = np.array([score.loglik if score else np.nan for score in scores])
    tried: set[tuple[int, int, float]] = set()
    for _ in range(_MOST_ROUNDS):
        lows = _stand_ins(logliks, outer, inner)[inner]
        short = np.flatnonzero(logliks[lows] > logliks[outer] + _SHORTFALL)
        short = short[np.argsort(-logliks[lows[short]], kind="stable")]
        attempts = len(tried)
        for high, low in zip(outer[short].tolist(), lows[short].tolist(), strict=True):
            if not logliks[low] > logliks[high] + _SHORTFALL or (high, low, logliks[low]) in tried:
                continue
            tried.add((high, low, logliks[low]))
            try:
                with stopping_at(scorer.resources.deadline):
                    start = refitted.get(models[low]) or scorer.fitter.estimate(models[low])
                    better = scorer.fitter.improve(models[high], models[low], start)
            except KeyboardInterrupt as stop:
                scorer.stopped = why_stopped(stop)
                return refitted
            except MixsiftError as error:
                scores[high], logliks[high] = Score.failed(str(error)), np.nan
                continue
            if better is None:
                return refitted
            if better.loglik > logliks[high]:
                scores[high], logliks[high], refitted[models[high]] = better.score, better.loglik, better
        if len(tried) == attempts:
            break
    return refitted


def _stand_ins(logliks: np.ndarray, outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
    """Each model itself or, for one that failed, the best model nested in it."""
    stand_in, values = np.arange(len(logliks)), np.nan_to_num(logliks, nan=-np.inf)
    failed = np.isnan(logliks)[outer]
    outer, inner = outer[failed], inner[failed]
    while (better := values[stand_in[inner]] > values[stand_in[outer]]).any():
        stand_in[outer[better]] = stand_in[inner[better]]
    return stand_in


def _nested_in_space(space: Space, masks: list[list[int]], below: list[list[int]]) -> Iterator[Pairs]:
    """Each candidate with those that lack one of its fixed terms, or one step of its random part."""
    arrays = [np.array(own, np.int64 if len(space.items) < 63 else object) for own in masks]
    starts = np.cumsum([0, *map(len, masks)])
    orders = [np.argsort(array) for array in arrays]

    def matches(outer: int, wanted: np.ndarray, inner: int) -> Pairs:
        at = orders[inner][
            np.minimum(np.searchsorted(arrays[inner], wanted, sorter=orders[inner]), len(masks[inner]) - 1)
        ]
        there = arrays[inner][at] == wanted
        there &= (wanted != arrays[outer]) | (outer != inner)
        return starts[outer] + np.flatnonzero(there), starts[inner] + at[there]

    for outer, smaller in enumerate(below):
        for dependents in space.subsets.needed_by:
            yield matches(outer, arrays[outer] & ~dependents, outer)
        for inner in smaller:
            yield matches(outer, arrays[outer], inner)


def nested_among(problem: Problem, models: Sequence[Model]) -> Pairs:
    """The nested pairs in which one model has only terms of the other."""
    parts = [
        {(part.name, term) for part in formula.mean_and_parts for term in part.terms}
        | {(bar.part, bar.group, term) for bar in formula.bars for term in bar.terms}
        for formula, _ in models
    ]
    number = {part: index for index, part in enumerate(set().union(*parts))}
    masks = np.array(
        [sum(1 << number[part] for part in own) for own in parts], np.int64 if len(number) < 63 else object
    )
    kinds = [(formula.covariances, formula.every_offset, family) for formula, family in models]
    known: dict[tuple[Any, Any], bool] = {}

    def is_below(low: int, high: int) -> bool:
        if (key := (kinds[low], kinds[high])) not in known:
            inner, outer = (Posed(problem, models[at]) for at in (low, high))
            alike = inner.model.family in (outer.model.family, problem.families[outer.model.family].limit)
            known[key] = alike and kinds[low][1] == kinds[high][1] and has_nested_effects(inner, outer)
        return low != high and known[key] and has_same_hurdle(models[low], models[high])

    pairs = [
        (high, low)
        for high, mask in enumerate(masks)
        for low in np.flatnonzero(masks & ~mask == 0).tolist()
        if is_below(low, high)
    ]
    outer, inner = np.array(pairs, int).reshape(-1, 2).T
    return outer, inner
