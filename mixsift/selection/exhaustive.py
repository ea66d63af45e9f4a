"""Scores every candidate, then refits any that fell below a model nested in it."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mixsift.backends.problem import Model, Problem
from mixsift.backends.protocol import Estimate, Score
from mixsift.errors import MixsiftError
from mixsift.formulas.space import Space
from mixsift.formulas.terms import Formula
from mixsift.selection.scoring import Scorer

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


def search_space(space: Space, problem: Problem, scorer: Scorer) -> Found:
    masks = [list(space.subsets.each(each.required, each.free)) for each in space.structures]
    formulas = [
        space.formula(each.bars, mask) for each, own in zip(space.structures, masks, strict=True) for mask in own
    ]
    return _search(formulas, list(_nested_in_space(space, masks)), problem, scorer)


def search_list(formulas: Sequence[Formula], problem: Problem, scorer: Scorer) -> Found:
    return _search(formulas, [nested_among(formulas)], problem, scorer)


def _search(formulas: Sequence[Formula], nested: list[Pairs], problem: Problem, scorer: Scorer) -> Found:
    models = [Model(formula, family) for family in problem.families for formula in formulas]
    scorer.expect(len(models))
    scores = scorer.score(models[::-1])[::-1]  # The fullest first, so that workers finish together on quick batches.
    first = {family: index * len(formulas) for index, family in enumerate(problem.families)}
    pairs = [(outer + shift, inner + shift) for shift in first.values() for outer, inner in nested]
    every = np.arange(len(formulas))
    pairs += [
        (every + first[name], every + first[each.limit])
        for name, each in problem.families.items()
        if each.limit in first
    ]
    refitted = repair(models, scores, pairs, scorer)
    return Found.of(models, scores, refitted)


def repair(
    models: Sequence[Model], scores: list[Score | None], pairs: list[Pairs], scorer: Scorer
) -> dict[Model, Estimate]:
    """Refit, in `scores`, each model that is below a model nested in it, from that model's optimum.

    Its score is known not to be its maximum, so a model whose refit fails has failed.
    """
    improve = getattr(scorer.fitter, "improve", None)
    refitted: dict[Model, Estimate] = {}
    if not improve or not pairs or scorer.stopped:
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
                better = improve(
                    models[high], models[low], refitted.get(models[low]) or scorer.fitter.estimate(models[low])
                )
            except KeyboardInterrupt:
                scorer.stopped = "it was interrupted"
                return refitted
            except MixsiftError as error:
                scores[high], logliks[high] = Score.failed(str(error)), np.nan
                continue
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


def _nested_in_space(space: Space, masks: list[list[int]]) -> Iterator[Pairs]:
    """Each candidate with those that lack one of its fixed terms, or one step of its random part."""
    arrays = [np.array(own, np.int64 if len(space.terms) < 63 else object) for own in masks]
    starts = np.cumsum([0, *map(len, masks)])
    orders = [np.argsort(array) for array in arrays]

    def matches(outer: int, wanted: np.ndarray, inner: int) -> Pairs:
        at = orders[inner][
            np.minimum(np.searchsorted(arrays[inner], wanted, sorter=orders[inner]), len(masks[inner]) - 1)
        ]
        there = arrays[inner][at] == wanted
        there &= (wanted != arrays[outer]) | (outer != inner)
        return starts[outer] + np.flatnonzero(there), starts[inner] + at[there]

    for outer, smaller in enumerate(space.below()):
        for dependents in space.subsets.needed_by:
            yield matches(outer, arrays[outer] & ~dependents, outer)
        for inner in smaller:
            yield matches(outer, arrays[outer], inner)


def nested_among(formulas: Sequence[Formula]) -> Pairs:
    """The pairs in which one formula has only terms of the other."""
    parts = [
        {*formula.fixed, *((bar.group, term, "slope") for bar in formula.bars for term in bar.terms)}
        | {(bar.group, a, b) for bar in formula.bars if bar.correlated for a in bar.terms for b in bar.terms if a != b}
        for formula in formulas
    ]
    number = {part: index for index, part in enumerate(set().union(*parts))}
    masks = np.array(
        [sum(1 << number[part] for part in own) for own in parts], np.int64 if len(number) < 63 else object
    )
    outer, inner = [], []
    for index, mask in enumerate(masks):
        below = [
            at
            for at in np.flatnonzero((masks & ~mask == 0) & (masks != mask)).tolist()
            if formulas[at].offsets == formulas[index].offsets
        ]
        outer += [index] * len(below)
        inner += below
    return np.array(outer, int), np.array(inner, int)
