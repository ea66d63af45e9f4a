"""Which terms and families the candidates have, and how much weight stands behind each."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from mixsift.formulas.bases import straightened
from mixsift.formulas.terms import INTERCEPT, OF_ZEROS, Bar, Part, term_in
from mixsift.model.predictor import Model
from mixsift.model.problem import Problem

KINDS = ("fixed", "random", "family")


class Feature(NamedTuple):
    """Something that a candidate has or lacks."""

    kind: str
    name: str


def features(model: Model) -> set[Feature]:
    """A smooth counts as its straight line too, and a random term as each of its effects."""
    found = {Feature("family", model.family), *(each for part in model.formula.mean_and_parts for each in _fixed(part))}
    if term := model.formula.repeated:
        found |= {Feature("random", str(each)) for each in (term, term._replace(structure=""))}
    return found.union(*map(_random, model.formula.bars))


def _fixed(part: Part) -> Iterator[Feature]:
    if part.name in OF_ZEROS:
        yield Feature("fixed", term_in(part.name, INTERCEPT))
    for term in filter(None, part.terms):
        yield from (Feature("fixed", term_in(part.name, each)) for each in dict.fromkeys([term, straightened(term)]))


def _random(bar: Bar) -> Iterator[Feature]:
    return (Feature("random", f"{bar.part}({':'.join(term) or 1} | {bar.group_name})") for term in bar.terms)


def shares(problem: Problem, models: Sequence[Model], weights: np.ndarray, name: str) -> pd.DataFrame:
    """For every term and family of `problem`, the total of `weights` over the models that have it, as `name`."""
    totals = {feature: [0.0, 0] for model in problem.widest for feature in features(model)}
    for model, weight in zip(models, weights.tolist(), strict=True):
        for feature in features(model):
            total = totals.setdefault(feature, [0.0, 0])
            total[0] += weight
            total[1] += 1
    order = sorted(totals, key=lambda each: (KINDS.index(each.kind), -round(totals[each][0], 12), each.name))
    rows = [(min(totals[each][0], 1.0), each.kind, totals[each][1]) for each in order]
    return pd.DataFrame(rows, pd.Index([each.name for each in order], name="term"), [name, "kind", "n_models"])
