"""Searches and single fits beside glmm, in one run, on one core each.

    python benchmarks/against_glmm.py [NAME ...] [--seed N] [--scale X] [--sample N]

The glmm loop is projected from `--sample` candidates spread evenly over the space, and their
log-likelihoods are compared with ours. Our calls use the default backend unless marked Laplace.
"""

from timing import timed  # isort: skip

import argparse
import functools
import warnings

import glmm
import numpy as np
import workloads

import mixsift as ms


def glmm_fit(work, formula, **options):
    family = {"negbin": "negativebinomial"}.get(work.family, work.family)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return glmm.fit(work.data, str(formula), family, reml=False, **options)


@functools.cache
def glmm_loop(name, seed, scale, sample):
    """The projected time of the loop, and the sampled log-likelihoods by formula."""
    work = workloads.load(name, seed, scale)
    space = ms.candidates(work.formula)
    count = min(sample, len(space))
    chosen = np.minimum(
        (np.arange(count) + np.random.default_rng(0).random(count)) * len(space) / count, len(space) - 1
    )
    runs = {str(space[int(at)]): timed(functools.partial(glmm_fit, work, space[int(at)]), 0) for at in chosen}
    return np.mean([time for time, _ in runs.values()]) * len(space), {
        key: fit.loglik for key, (_, fit) in runs.items()
    }


def compare(name, seed, scale, sample):
    work = workloads.load(name, seed, scale)
    arguments = (work.formula, work.data, work.family)
    ms.fit(*arguments)
    laplace, ranking = timed(lambda: ms.select(*arguments, backend="laplace", n_jobs=1))
    default, chosen = timed(lambda: ms.select(*arguments, n_jobs=1))
    single, _ = timed(lambda: ms.fit(*arguments, reml=False).se, 0.5)
    loop, logliks = glmm_loop(work.peer or name, seed, scale, sample)
    peer = shortfall = np.nan
    if not work.peer:
        peer, _ = timed(lambda: glmm_fit(work, work.formula), 0.5)
        ours = ranking.table.set_index("formula").loglik
        shortfall = max(loglik - ours[formula] for formula, loglik in logliks.items())
    print(
        f"| {name}{' (quadrature)' * ('quadrature' in chosen.method)} | {ranking.n_candidates:,} | {loop:.3g} | "
        f"{default:.3g} | {loop / default:.1f} | {loop / laplace:.1f} | {work.goal} | {peer * 1e3:.3g} | "
        f"{single * 1e3:.3g} | {peer / single:.1f} | {shortfall:.0e} |".replace("nan", ""),
        flush=True,
    )
    return peer / single


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=workloads.NAMES)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--sample", type=int, default=100)
    given = parser.parse_args()
    print(
        "| workload | candidates | glmm loop, s | search, s | ratio | ratio, Laplace | goal | glmm fit, ms | fit, ms "
        f"| ratio | most below glmm |\n{'|---' * 11}|"
    )
    ratios = [compare(name, given.seed, given.scale, given.sample) for name in given.names]
    print(f"\nSingle fits, geometric mean: {np.exp(np.nanmean(np.log(ratios))):.1f} times glmm")
