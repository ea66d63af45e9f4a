"""Runs nutpie on a target, and again with more care if the draws fall short."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mixsift import limits
from mixsift.backends.bayes.draws import Draws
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


def sample(target: Target, draws: int, tune: int, chains: int, seed: int) -> tuple[Draws, Diagnostics]:
    least = min(_LEAST_ESS, draws * chains / 5)
    for effort, accept in _ATTEMPTS:
        total = draws * effort * chains
        limits.require_memory(48 * (draws + tune) * effort * chains * target.size, f"Keeping {total:,} draws")
        found = _run(target, draws * effort, tune * effort, chains, seed + effort, accept)
        r_hat, ess, divergences = checks = _diagnose(found, target)
        tolerated = total / (100 if (effort, accept) == _ATTEMPTS[-1] else 1000)
        if ess >= least and r_hat <= 1 + 4 / least and divergences <= tolerated:
            return found, checks
    raise MixsiftError(
        f"Sampling fell short {len(_ATTEMPTS)} times. The last {total:,} draws had a bulk ESS of {ess:.0f} "
        f"({least:.0f} are needed), R-hat {r_hat:.3f} and {divergences:,} divergences. "
        "Try more draws, tighter priors or fewer random effects."
    )


def _run(target: Target, draws: int, tune: int, chains: int, seed: int, accept: float) -> Draws:
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    def log_density() -> Callable[[np.ndarray], tuple[float, np.ndarray]]:
        evaluate, _, gradient = target.evaluator()
        return lambda position: (evaluate(position), gradient)

    compiled = from_pyfunc(
        target.size,
        log_density,
        lambda *_: lambda position: {"position": position},
        [np.dtype(float)],
        [(target.size,)],
        ["position"],
        make_initial_point_fn=lambda seed: np.random.default_rng(seed).uniform(-2, 2, target.size),
    )
    options: dict[str, Any] = {"cores": 1, "progress_bar": False, "save_warmup": False, "target_accept": accept}
    try:
        trace = nutpie.sample(compiled, draws=draws, tune=tune, chains=chains, seed=seed, **options)
    except RuntimeError as error:
        raise MixsiftError(f"The sampler stopped: {str(error).splitlines()[0]}") from error
    positions = trace.posterior["position"].to_numpy()
    if positions.shape[:2] != (chains, draws) or np.isnan(positions).any():
        raise KeyboardInterrupt  # nutpie swallows the interrupt and returns the draws that it has.
    values = target.values_at(np.array(positions.reshape(-1, target.size), order="C"))
    coef, phi = np.hsplit(values[:, : target.n_fixed] @ target.priors.to_user.T, [target.n_coefficients])
    roots: dict[int, np.ndarray] = {}
    for factor in target.factors:
        root = target.root(factor, values)
        roots |= {index: root[:, part, part] for index, part in factor.blocks.items()}
    return Draws(
        coef,
        target.likelihood.family.to_extra(phi),
        tuple(roots[index] for index in sorted(roots)),
        np.ascontiguousarray(values[:, target.n_globals :]),
        {name: trace.sample_stats[theirs].to_numpy() for name, theirs in _STATS.items()},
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


def _diagnose(draws: Draws, target: Target) -> Diagnostics:
    r_hat, ess = convergence(draws, draws.named(target.likelihood.problem, target.likelihood.model))
    return Diagnostics(float(r_hat.max()), float(ess.min()), int(draws.stats["diverging"].sum()))
