"""Carries the optimum of a nested model into a larger one, as a start that cannot be worse."""

import dataclasses

import numpy as np

from mixsift.model.estimate import Estimate
from mixsift.model.nesting import Posed, carried_over
from mixsift.model.predictor import Model
from mixsift.model.problem import Problem


def embedded(problem: Problem, estimate: Estimate, nested: Model, model: Model) -> Estimate:
    """A nested model's estimate as a point of `model`: what it lacks is zero, or nearly so."""
    design, predictors = problem.design, problem.predictors(model)
    constants, extra = problem.family(model).embedded(problem.family(nested), estimate.extra)
    wanted = {each.name: np.full((design.n, len(each.labels)), constants.get(each.name, 0.0)) for each in predictors}
    for each in problem.predictors(nested):
        wanted[each.name] = design.matrix(each.columns) @ estimate.coef[each.coefficients].T
    coef, extra = [], extra.copy()
    for each in predictors:
        columns = design.columns(each.terms)
        matrix, absorbed = design.matrix(columns), len(columns) - len(each.columns)
        lengths = np.linalg.norm(matrix, axis=0)
        found = np.linalg.lstsq(matrix / lengths, wanted[each.name])[0].T / lengths
        coef.append(found[:, absorbed:].ravel())
        for thresholds, constant in zip(each.shifts, found, strict=False):
            extra[list(thresholds)] -= constant[0]
        if absorbed > 1:  # Terms of the mean that `model` has as nominal ones.
            wanted["nominal"] = wanted["nominal"] + matrix[:, 1:absorbed] @ found[:, 1:absorbed].T
    factors, _ = carried_over(Posed(problem, nested), Posed(problem, model), estimate.factors)
    return dataclasses.replace(estimate, coef=np.concatenate(coef), extra=extra, factors=tuple(factors))
