"""The parametric bootstrap: responses drawn from a fit, with new groups, and the model fitted to each."""

from collections.abc import Iterator

import numpy as np

from mixsift.errors import MixsiftError
from mixsift.inference.fitted import Fitted, alone, engine
from mixsift.inference.prediction.correlated import sample
from mixsift.inference.prediction.simulation import new_effects
from mixsift.model.estimate import Estimate
from mixsift.model.matrix import fitted_matrix


def replicates(fit: Fitted, count: int, rng: np.random.Generator) -> Iterator[Estimate]:
    """The estimates from `count` simulated responses, less those that fail or never show some category."""
    problem, rows = alone(fit), np.repeat(np.arange(fit.nobs), fit.likelihood.frequencies.astype(np.intp))
    problem = problem.take(rows, None) if len(rows) > fit.nobs else problem
    matrix = fitted_matrix(problem, fit.model)
    for _ in range(count):
        eta = matrix.eta(fit.estimate.coef, new_effects(fit, fit.estimate, rng))
        y = sample(problem, fit.model, fit.estimate, eta, rng)
        try:
            yield engine(fit, problem.with_response(y)).estimate(fit.model)
        except MixsiftError:
            continue
