"""The parametric bootstrap: responses drawn from a fit, with new groups, and the model fitted to each."""

import copy
from collections.abc import Iterator

import numpy as np

from mixsift.backends.problem import Problem
from mixsift.backends.protocol import Estimate
from mixsift.data.frames import Labels
from mixsift.errors import MixsiftError
from mixsift.families.base import Family, Response
from mixsift.families.binomial import Binomial
from mixsift.formulas.variables import all_variables
from mixsift.inference.predictors import fitted_predictors
from mixsift.inference.refitting import alone, engine
from mixsift.inference.simulation import Simulation


def replicates(fit: Simulation, count: int, rng: np.random.Generator) -> Iterator[Estimate]:
    """The estimates from `count` simulated responses, less those that fail or never show some category."""
    rows = np.repeat(np.arange(fit.nobs), fit.likelihood.frequencies.astype(np.intp))
    problem, family = _expanded(alone(fit), rows), fit.likelihood.on_rows(rows)
    predictors = fitted_predictors(problem, fit.model)
    for _ in range(count):
        y = family.sample(predictors.eta(fit.estimate.coef, fit._new_effects(rng)), fit.estimate.extra, rng)
        if family.categorical and len(np.unique(y)) < len(family.levels):
            continue
        try:
            problem.families = {fit.family: type(family)(_response(family, y, problem), family.link)}
            yield engine(fit, problem).estimate(fit.model)
        except MixsiftError:
            continue


def _expanded(problem: Problem, rows: np.ndarray) -> Problem:
    """The problem with a row for each observation that a frequency weight counts. Bases stay as they were fitted."""
    if len(rows) > problem.design.n:
        design = copy.copy(problem.design)
        design.variables = design.new_rows(design.frame.iloc[rows], all_variables(design.formula))[0]
        design.n, design.index, design.weights = len(rows), design.index[rows], None
        problem.design = design
    return problem


def _response(family: Family, y: np.ndarray, problem: Problem) -> Response:
    name = family.response.name
    if isinstance(family, Binomial):
        return Response(name, np.column_stack([y, family.trials - y]).astype(float))
    if family.categorical:
        return Response(name, Labels(y, family.levels, ordered=True, declared=True))
    return Response(name, y.astype(float), problem.design.weights)
