"""A posterior as ArviZ's own object: an `InferenceData` under ArviZ 0, and a `DataTree` under ArviZ 1."""

from typing import Any

import numpy as np

from mixsift import limits
from mixsift.backends.bayes.draws import Draws
from mixsift.backends.bayes.names import ROWS, Names, without_slash
from mixsift.backends.bayes.options import require_extra
from mixsift.backends.bayes.subjects import units_of
from mixsift.backends.bayes.units import Units
from mixsift.formulas.terms import Term
from mixsift.model.predictor import Model
from mixsift.model.problem import Problem

_PRIOR_DRAWS = 500


def inference_data(
    problem: Problem,
    model: Model,
    draws: Draws,
    left_out: Term,
    integrated: np.ndarray,
    *,
    predictive: bool = False,
    prior_of: Any = None,
    seed: int = 0,
) -> Any:
    """With `predictive` it has a new response for each draw, and with the PyMC model `prior_of` draws from that."""
    require_extra()
    import arviz
    import xarray

    units, names = units_of(problem, model, left_out), Names(problem, model)
    sampled = dict(zip(("chain", "draw"), map(np.arange, draws.stats["diverging"].shape), strict=True))

    def variable(values: np.ndarray, labels: Any = ()) -> Any:
        return xarray.DataArray(draws.by_chain(values), sampled | dict(labels), [*sampled, *dict(labels)])

    posterior = {without_slash(name): variable(values) for name, values in draws.named(problem, model).items()}
    for factor in units.likelihood.factors:
        effects = [name for index in factor.blocks for name in names.effects[index]]
        for name, values in zip(effects, np.hsplit(draws.effects[:, factor.values], factor.size), strict=True):
            posterior[name] = variable(values, [names.levels(factor.group)])
    by_row = {ROWS: names.row_labels}
    by_unit = {without_slash(f"{':'.join(left_out)}_left_out"): list(units.labels.levels)} if units.labels else by_row
    groups = {
        "posterior": posterior,
        "sample_stats": {name: variable(values.ravel()) for name, values in draws.stats.items()},
        "log_likelihood": {names.response: variable(units.logliks(draws, integrated), by_unit)},
        "observed_data": {names.response: xarray.DataArray(_as_numbers(units, names), by_row, [ROWS])},
    }
    if predictive:
        limits.require_memory(48 * len(draws.coef) * len(names.rows), "The posterior predictive draws")
        responses = units.responses(draws, np.random.default_rng(seed))
        groups["posterior_predictive"] = {names.response: variable(responses, by_row)}
    if prior_of is not None:
        from mixsift.backends.bayes.graph.sampling import prior_groups

        groups |= prior_groups(prior_of, _PRIOR_DRAWS, seed)
    datasets: dict[str, Any] = {group: xarray.Dataset(variables) for group, variables in groups.items()}
    return (
        arviz.InferenceData(**datasets) if arviz.__version__.startswith("0.") else xarray.DataTree.from_dict(datasets)
    )


def _as_numbers(units: Units, names: Names) -> np.ndarray:
    """ArviZ tells a discrete response by its type."""
    family = units.likelihood.family
    return np.asarray(family.y[names.rows], np.int64 if family.discrete else float)
