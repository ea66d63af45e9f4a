"""Chooses the number of knots of each `s(x)` that does not give one."""

import ast
import math
from collections.abc import Mapping

import numpy as np

from mixsift.backends.protocol import Backend
from mixsift.errors import MixsiftError
from mixsift.formulas.bases import smoothed_variable
from mixsift.formulas.expressions import Expression
from mixsift.formulas.parser import union
from mixsift.formulas.terms import Formula, Term
from mixsift.model.estimate import Estimate
from mixsift.model.problem import Problem

_MOST_KNOTS = 40
_PATIENCE = 6
"""How many more knots are tried beyond the best number so far."""
_ROWS_PER_COLUMN = 4
_WILDEST_ERROR = 10.0
_INFLATION = 1.4
"""Plain GCV now and then picks a far too wiggly curve; counting each parameter 1.4 times is the usual cure."""


def with_knots(problem: Problem, backend: Backend) -> Problem:
    """The problem with each `s(x)` spelled `s(x, knots=k)`.

    The knots are chosen on the fullest model of the first family, by ML, one smooth at a time, so all
    candidates share them.
    """
    formula = problem.design.formula
    knots = {variable: 0 for variable in formula.predictors if _lacks_knots(variable)}
    if not knots:
        return problem
    for _ in range(min(len(knots), 2)):
        for variable in knots:
            knots[variable] = _best_count(problem, backend, knots, variable)
    if not problem.formulas:
        return problem.variant(_spelled(formula, knots))
    listed = [_spelled(each, knots) for each in problem.formulas]
    return problem.variant(union(listed), formulas=listed)


def _lacks_knots(variable: str) -> bool:
    call = Expression.of(variable).tree
    if not (smoothed_variable(variable) and isinstance(call, ast.Call)):
        return False
    return len(call.args) == 1 and all(keyword.arg != "knots" for keyword in call.keywords)


def _spelled(formula: Formula, knots: Mapping[str, int]) -> Formula:
    def spell(terms: tuple[Term, ...]) -> tuple[Term, ...]:
        return tuple(tuple(f"{v[:-1]}, knots={knots[v]})" if v in knots else v for v in term) for term in terms)

    parts = tuple(part._replace(terms=spell(part.terms)) for part in formula.parts)
    bars = tuple(bar._replace(terms=spell(bar.terms)) for bar in formula.bars)
    return formula._replace(fixed=spell(formula.fixed), bars=bars, parts=parts)


def _best_count(problem: Problem, backend: Backend, knots: Mapping[str, int], variable: str) -> int:
    basis = np.asarray(problem.design.variables[variable]).reshape(problem.design.n, -1)
    family = next(iter(problem.families.values()))
    columns = min(len(np.unique(basis[:, 0])) - 1, int(family.informative_observations) // _ROWS_PER_COLUMN)
    for bar in problem.design.formula.bars:
        if any(variable in term for term in bar.terms):
            # Each group's own curve must leave it rows to spare, and the groups must outnumber their effects.
            sizes = np.bincount(problem.design.variables.group(bar.group).codes)
            columns = min(columns, int(min(np.median(sizes), len(sizes))) // 2)
    best, lowest = 0, math.inf
    for count in range(max(min(columns - basis.shape[1], _MOST_KNOTS), 0) + 1):
        if count > best + _PATIENCE:
            break
        value = _criterion(problem, backend, _spelled(problem.design.formula, {**knots, variable: count}))
        if value < lowest - 1e-4:
            best, lowest = count, value
    return best


def _criterion(problem: Problem, backend: Backend, formula: Formula) -> float:
    """AIC or, for a gaussian model, n log GCV of the model once its rows are decorrelated.

    That GCV is r² det(V)^(1/n) / (1 - p/n)², where r² is the generalised residual sum of squares.
    """
    try:
        family = next(iter(problem.families.values()))
        trial = problem.variant(formula.within(family.sub_models), family=family.name, reml=False, search=False)
        (model,) = trial.widest
        estimate = backend.prepare(trial).estimate(model)
    except MixsiftError:
        return math.inf
    if any(smoothed_variable(name) for _, term in trial.separated_terms(model, estimate.separated) for name in term):
        return math.inf
    if trial.family(model).discrete and _is_wild(trial, estimate):
        return math.inf
    if not trial.family(model).normal:
        return 2 * (trial.n_params(model) - estimate.loglik)
    unspent = 1 - _INFLATION * (len(estimate.coef) + _curve_variances(trial)) / trial.design.n
    return -2 * (estimate.loglik + trial.design.n * math.log(unspent)) if unspent > 0 else math.inf


def _curve_variances(trial: Problem) -> int:
    """The variances and correlations that come with a smooth in a random term."""
    blocks = trial.blocks(trial.widest[0])
    smooth = (block for block in blocks if any(smoothed_variable(name) for each in block.columns for name in each.term))
    return sum(block.size * (block.size + 1) // 2 for block in smooth)


def _is_wild(trial: Problem, estimate: Estimate) -> bool:
    """Whether a B-spline's coefficient, a height on the link scale, is all but undetermined: near separation."""
    (model,) = trial.widest
    columns = trial.columns(model) * len(trial.families[model.family].logits)
    heights = [at for at, each in enumerate(columns) if len(each.term) == 1 and smoothed_variable(each.parts[0][0])]
    return bool((np.diag(estimate.vcov)[heights] > _WILDEST_ERROR**2).any())
