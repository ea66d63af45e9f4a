"""Runs nutpie, and again with more care if the draws fall short."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mixsift import limits
from mixsift.backends.bayes.draws import Draws
from mixsift.backends.bayes.rows import Likelihood
from mixsift.backends.bayes.target import Target
from mixsift.errors import MixsiftError

_LEAST_ESS = 400
_ATTEMPTS = ((1, 0.8), (2, 0.95), (4, 0.99))
"""How many times the draws and tuning asked for, and the target acceptance rate."""
_STATS = {
    "diverging": "diverging",
    "energy": "energy",
    "lp": "logp",
    "n_steps": "n_steps",
    "step_size": "step_size",
    "tree_depth": "depth",
    "acceptance_rate": "mean_tree_accept",
}


class Diagnostics(NamedTuple):
    """The worst over all parameters but the group effects."""

    r_hat: float
    ess: float
    divergences: int


class Run(NamedTuple):
    draws: int
    tune: int
    chains: int
    seed: int
    accept: float = 0.8


Chains = tuple[dict[str, np.ndarray], dict[str, np.ndarray]]
"""Each variable, (draws of chain after chain, values), and each of the sampler's statistics, (chains, draws)."""


def sample(sampler: Callable[[Run], Draws], likelihood: Likelihood, asked: Run) -> tuple[Draws, Diagnostics]:
    draws, tune, chains, seed, _ = asked
    least = min(_LEAST_ESS, draws * chains / 5)
    size = likelihood.problem.n_params(likelihood.model) + sum(each.size * each.levels for each in likelihood.factors)
    for effort, accept in _ATTEMPTS:
        total = draws * effort * chains
        limits.require_memory(48 * (draws + tune) * effort * chains * size, f"Keeping {total:,} draws")
        found = sampler(Run(draws * effort, tune * effort, chains, seed + effort, accept))
        r_hat, ess, divergences = checks = _diagnose(found, likelihood)
        tolerated = total / (100 if (effort, accept) == _ATTEMPTS[-1] else 1000)
        if ess >= least and r_hat <= 1 + 4 / least and divergences <= tolerated:
            return found, checks
    raise MixsiftError(
        f"Sampling fell short {len(_ATTEMPTS)} times. The last {total:,} draws had a bulk ESS of {ess:.0f} "
        f"({least:.0f} are needed), R-hat {r_hat:.3f} and {divergences:,} divergences. "
        "Try more draws, tighter priors or fewer random effects."
    )


def sample_target(target: Target, run: Run) -> Draws:
    """nutpie calls the kernel as it does a compiled PyMC model, without Python, so threads sample side by side."""
    from nutpie.compile_pymc import CompiledPyMCModel

    evaluator, size = target.evaluator(), target.size
    members: dict[str, Any] = dict.fromkeys(each.name for each in dataclasses.fields(CompiledPyMCModel)) | {
        "compiled_logp_func": evaluator.function,
        "compiled_expand_func": evaluator.expand,
        "initial_point_func": lambda seed: np.random.default_rng(seed).uniform(-2, 2, size),
        "user_data": evaluator.table,
        "shared_data": {"owner": evaluator},
        "shape_info": (["position"], [slice(size)], [(size,)]),
        "n_expanded": size,
        "_n_dim": size,
    }
    values, stats = run_chains(CompiledPyMCModel(**members), run)
    return target.draws_at(values["position"], stats)


def run_chains(compiled: Any, run: Run) -> Chains:
    """One chain at a time, as they share the model's scratch arrays."""
    import nutpie
    import pyarrow

    options: dict[str, Any] = {"chains": 1, "cores": 1, "progress_bar": False, "return_raw_trace": True}
    values, stats = list[Any](), list[Any]()
    for seed in np.random.SeedSequence(run.seed).generate_state(run.chains).tolist():
        try:
            trace: Any = nutpie.sample(
                compiled, draws=run.draws, tune=run.tune, seed=seed, target_accept=run.accept, **options
            )
        except RuntimeError as error:
            raise MixsiftError(f"The sampler stopped: {str(error).splitlines()[0]}") from error
        drawn, noted = ([pyarrow.record_batch(each)[run.tune :] for each in part] for part in trace.get_arrow_trace())
        if sum(map(len, drawn)) != run.draws:
            raise KeyboardInterrupt  # nutpie swallows the interrupt and returns the draws that it has.
        values, stats = values + drawn, stats + noted

    def joined(batches: list[Any], name: str) -> np.ndarray:
        column = pyarrow.concat_arrays([each[name] for each in batches])
        return np.array(column.flatten() if pyarrow.types.is_nested(column.type) else column)

    return (
        {name: joined(values, name).reshape(run.chains * run.draws, -1) for name in values[0].column_names},
        {name: joined(stats, theirs).reshape(run.chains, run.draws) for name, theirs in _STATS.items()},
    )


def convergence(draws: Draws, parameters: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Each parameter's R-hat and bulk ESS. A lone chain's R-hat compares its halves."""
    import arviz
    import xarray

    values = draws.by_chain(np.transpose(list(parameters.values())))
    if len(values) == 1:
        values = values[0, values.shape[1] % 2 :].reshape(2, -1, len(parameters))
    dataset = xarray.Dataset({"values": (("chain", "draw", "parameter"), values)})
    return arviz.rhat(dataset)["values"].to_numpy(), arviz.ess(dataset)["values"].to_numpy()


def _diagnose(draws: Draws, likelihood: Likelihood) -> Diagnostics:
    """A correlation that its structure fixes at zero has nothing to diagnose."""
    named = draws.named(likelihood.problem, likelihood.model)
    r_hat, ess = convergence(draws, {name: values for name, values in named.items() if values.any()})
    return Diagnostics(float(r_hat.max()), float(ess.min()), int(draws.stats["diverging"].sum()))
