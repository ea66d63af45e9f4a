"""The contraception search or a zero-inflated one by LOO, beside bambi with nutpie looped over its candidates.

    python benchmarks/bayes.py [candidates for bambi] [contraception | zeros]

Both run on one core, and times are CPU seconds. mixsift compiles from an empty cache. bambi fits an evenly
spaced sample of the candidates, after a first fit that is not counted, and its loop is projected from those.
A run in which bambi's sampler sticks is shown but left out of the projection, which it would inflate.
Both sides leave out rows, and neither refits.
"""

import logging
import os
import sys
import tempfile
import time
import warnings

SEARCHES = {
    "contraception": ("use ~ age*urban + I(age^2) + livch + (1 + urban | district)", "binomial", []),
    "zeros": ("y ~ trt + log(base) + age + period + (1 | subject) + zi(1)", "poisson", ["zi(1)"]),
}
USABLE_ESS = 100


def timed(function, *arguments):
    start = time.process_time()
    result = function(*arguments)
    return result, time.process_time() - start


def main(sampled, name):
    import arviz as az
    import bambi
    import numpy as np

    import mixsift as ms

    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    fullest, family, keep = SEARCHES[name]
    data = ms.example("epilepsy" if keep else "contraception")
    coded = data if keep else data.assign(use=(data.use == "Y").astype(int))

    def search():
        return ms.select(fullest, data, family, backend=ms.PyMC(leave_out="row", refits=0), keep=keep, n_jobs=1).table

    def by_bambi(formula):
        text = formula.replace("^", "**").replace(" + zi(1)", "")
        model = bambi.Model(text, coded, family="zero_inflated_poisson" if keep else "bernoulli")
        idata = model.fit(inference_method="nutpie", chains=2, cores=1, random_seed=1, progressbar=False)
        model.compute_log_likelihood(idata)
        try:
            az.loo(idata)
        except ValueError as error:
            print(f"ArviZ gives no LOO for bambi's {formula} ({error}).")
        shared = [name for name in idata.posterior.data_vars if "|" not in name or name.endswith("_sigma")]
        return min(float(each.min()) for each in az.ess(idata, var_names=shared).data_vars.values())

    _, cold = timed(search)
    table, warm = timed(search)
    print(f"mixsift: {cold:.1f} s with its compile, and {warm:.1f} s without", flush=True)
    table = table.set_index("formula")
    formulas = [str(each) for each in ms.candidates(fullest, keep=keep)]
    chosen = [formulas[at] for at in np.linspace(0, len(formulas), 2 * sampled + 1)[1::2].astype(int)]
    by_bambi(chosen[-1])
    print(f"{'candidate':<76}{'bambi s':>8}{'its ESS':>9}{'our ESS':>9}")
    seconds = []
    for formula in chosen:
        ess, spent = timed(by_bambi, formula)
        if ess >= USABLE_ESS:
            seconds.append(spent)
        print(f"{formula:<76}{spent:>8.1f}{ess:>9.0f}{table.ess[formula]:>9.0f}", flush=True)
    loop = np.mean(seconds) * len(table)
    print(f"bambi {bambi.__version__}, projected to {len(table)} candidates: {loop:.0f} s")
    print(f"mixsift, compile included: {loop / cold:.1f} times faster")
    print(f"mixsift, compiled: {warm / len(table):.2f} s a candidate, {loop / warm:.1f} times faster")
    print(f"least bulk ESS of any mixsift candidate: {table.ess.min():.0f}")


if __name__ == "__main__":
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as cache:
        os.environ["NUMBA_CACHE_DIR"] = cache
        main(int(sys.argv[1]) if len(sys.argv) > 1 else 6, sys.argv[2] if len(sys.argv) > 2 else "contraception")
