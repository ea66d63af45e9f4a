"""Samples a PyMC model's posterior or its prior."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import nutpie
import pymc as pm

from mixsift.backends.bayes.draws import Draws
from mixsift.backends.bayes.graph.building import Graph
from mixsift.backends.bayes.names import RESIDUAL
from mixsift.backends.bayes.priors import Priors
from mixsift.backends.bayes.rows import Likelihood
from mixsift.backends.bayes.sampling import Chains, Run, run_chains
from mixsift.errors import MixsiftError

_COMPILING = threading.Lock()
"""PyTensor keeps its settings in one place for all threads."""
_MORE_TUNING = 5
"""Nothing gives this engine a start or scales, so it tunes for this many times as long."""


def graph_sampler(likelihood: Likelihood, priors: Priors) -> Callable[[Run], Draws]:
    with _COMPILING:
        graph = Graph(likelihood, priors)
        compiled = nutpie.compile_pymc_model(graph.model)
    return lambda run: _draws(graph, run_chains(compiled, run._replace(tune=_MORE_TUNING * run.tune)))


def _draws(graph: Graph, chains: Chains) -> Draws:
    (values, stats), names = chains, graph.names
    count = stats["diverging"].size

    def columns(wanted: list[str]) -> np.ndarray:
        return np.hstack([np.empty((count, 0)), *(values[name] for name in wanted)])

    roots = []
    for sds, pairs in zip(names.sds, names.correlations, strict=True):
        matrix = np.tile(np.eye(len(sds)), (count, 1, 1))
        for (a, b), name in pairs.items():
            matrix[:, a, b] = matrix[:, b, a] = values[name][:, 0]
        roots.append(columns(sds)[..., None] * np.linalg.cholesky(matrix))
    effects = [name for factor in graph.likelihood.factors for index in factor.blocks for name in names.effects[index]]
    formula, residual = graph.likelihood.model.formula, None
    if formula.repeated:
        size = len(graph.likelihood.problem.visits.times)
        residual = values[RESIDUAL].reshape(count, size, size) if RESIDUAL in values else values["range"]
    extra = np.ones((count, 1)) if formula.known else columns(names.extra)
    return Draws(columns(names.coefficients), extra, tuple(roots), columns(effects), stats, residual)


def prior_groups(model: Any, draws: int, seed: int) -> dict[str, Any]:
    """ArviZ's groups `prior` and `prior_predictive`, by variable."""
    if model.potentials:
        raise MixsiftError("Draws from the prior need the default priors on the thresholds.")
    with _COMPILING:
        try:
            found = pm.sample_prior_predictive(draws, model=model, random_seed=seed)
        except ValueError as error:
            cause = str(error).splitlines()[0]
            raise MixsiftError(f"Some draws from the prior give no distribution ({cause}). Tighten it.") from error
    return {name: dict(found[name].data_vars) for name in ("prior", "prior_predictive")}
