"""A posterior as ArviZ's own object: an `InferenceData` under ArviZ 0, and a `DataTree` under ArviZ 1."""

from typing import Any

import numpy as np

from mixsift.backends.bayes.draws import Draws
from mixsift.backends.bayes.options import require_extra
from mixsift.backends.bayes.units import Units
from mixsift.formulas.terms import Term
from mixsift.model.predictor import Model
from mixsift.model.problem import Problem


def inference_data(problem: Problem, model: Model, draws: Draws, left_out: Term, integrated: np.ndarray) -> Any:
    require_extra()
    import arviz
    import xarray

    units, family = Units(problem, model, left_out), problem.families[model.family]
    sampled = dict(zip(("chain", "draw"), map(np.arange, draws.stats["diverging"].shape), strict=True))

    def variable(values: np.ndarray, **labels: Any) -> Any:
        return xarray.DataArray(draws.by_chain(values), sampled | labels, [*sampled, *labels])

    posterior = {name: variable(values) for name, values in draws.named(problem, model).items()}
    blocks = problem.blocks(model)
    for factor in units.likelihood.factors:
        group = ":".join(factor.group)
        names = [name for index in factor.blocks for name in problem.effect_names(model, blocks[index])]
        levels = {f"{group}_level" if group in (*sampled, *posterior) else group: list(factor.labels.levels)}
        for name, values in zip(names, np.hsplit(draws.effects[:, factor.values], factor.size), strict=True):
            posterior[f"{group}|{name}"] = variable(values, **levels)
    rows = np.repeat(np.arange(problem.design.n), family.frequencies.astype(np.intp))
    index = problem.design.index[rows]
    by_row = {"row_label": index.to_numpy() if index.is_unique and index.nlevels == 1 else np.arange(len(rows))}
    by_unit = {f"{':'.join(left_out)}_left_out": list(units.labels.levels)} if units.labels else by_row
    response = model.formula.response
    groups = {
        "posterior": posterior,
        "sample_stats": {name: variable(values.ravel()) for name, values in draws.stats.items()},
        "log_likelihood": {response: variable(units.logliks(draws, integrated), **by_unit)},
        "observed_data": {response: xarray.DataArray(family.y[rows], by_row, list(by_row))},
    }
    # A DataTree reads a slash in a name as a path, so it becomes a division slash.
    datasets: dict[str, Any] = {
        group: xarray.Dataset({name.replace("/", "∕"): values for name, values in variables.items()})
        for group, variables in groups.items()
    }
    return (
        arviz.InferenceData(**datasets) if arviz.__version__.startswith("0.") else xarray.DataTree.from_dict(datasets)
    )
