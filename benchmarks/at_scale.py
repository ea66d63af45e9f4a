"""Large data, large spaces, quadrature, threads and start-up, each beside its yardstick in one run.

    python benchmarks/at_scale.py [PART ...]

All data are simulated. Each part runs in a process of its own, so that its peak memory is its own.
"""

from timing import ALL_CORES, timed  # isort: skip

import os
import resource
import subprocess
import sys
import tempfile
import time

import numpy as np
import pandas as pd
import workloads
from against_glmm import glmm_fit
from every_call import simulated

import mixsift as ms

DEMO = ["select", "example:contraception", "use ~ age*urban + I(age^2) + livch + (1 + urban | district)"]


def peak_memory():
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB"


def three_level():
    times = []
    for n in (100_000, 1_000_000):
        rng = np.random.default_rng(0)
        classes, x = rng.integers(n // 10, size=n), rng.normal(size=(2, n))
        eta = 0.5 * x[0] + 0.5 * rng.normal(size=n // 10)[classes] + 0.6 * rng.normal(size=n // 200)[classes // 20]
        data = {
            "y": 1 * (eta + rng.logistic(size=n) > 0),
            "x1": x[0],
            "x2": x[1],
            "cls": classes,
            "school": classes // 20,
        }
        times.append(timed(lambda data=data: ms.fit("y ~ x1 + x2 + (1 | school) + (1 | cls)", data), 20)[0])
    return f"{times[1]:.2f} s for 1,000,000 rows, {times[1] / times[0]:.1f} times a tenth; peak {peak_memory()}"


def crossed():
    rng, n = np.random.default_rng(0), 1_000_000
    a, b, x = rng.integers(50_000, size=n), rng.integers(5_000, size=n), rng.normal(size=n)
    y = 0.5 * x + 0.7 * rng.normal(size=50_000)[a] + 0.5 * rng.normal(size=5_000)[b] + rng.normal(size=n)
    data = pd.DataFrame({"y": y, "x": x, "a": a.astype(str), "b": b.astype(str)})
    work = workloads.Workload(data, "y ~ x + (1 | a) + (1 | b)", "gaussian", 1)
    ms.fit(work.formula, data.assign(a=a % 50, b=b % 7)[:1000])
    ours, fit = timed(lambda: ms.fit(work.formula, data, reml=False), 0)
    memory = peak_memory()
    theirs, peer = timed(lambda: glmm_fit(work, work.formula), 0)
    return (
        f"{ours:.1f} s, glmm {theirs:.1f} s; peak {memory}; log-likelihood {fit.loglik - peer.loglik:+.0e} from glmm's"
    )


def pruning():
    wide = workloads.load("binary-wide")
    fitted = ms.select(wide.formula, wide.data, wide.family, top=10).n_fitted
    formula = workloads.wide_formula(30, "(1 + x1 | g)")
    work = wide._replace(data=workloads.clustered("binomial", 10_000, 200, 30))
    ours, ranking = timed(lambda: ms.select(formula, work.data, "binomial", backend="laplace", top=10, n_jobs=1), 0)
    theirs, _ = timed(lambda: glmm_fit(work, formula))
    return (
        f"binary-wide, top 10: {fitted} fits; 30 predictors, {ranking.n_candidates:,} candidates: "
        f"{ranking.n_fitted:,} fits in {ours:.1f} s, the time of {ours / theirs:.0f} glmm fits"
    )


def quadrature():
    ratios = []
    for name, formula, points in [
        ("binary-wide", None, 5),
        ("inject-binary", None, 9),
        ("contraception", None, 7),
        ("contraception", "use ~ age + urban + (1 | district)", 25),
    ]:
        work = workloads.load(name)
        formula, backend = formula or work.formula, ms.Quadrature(points)
        ms.fit(formula, work.data, backend=backend)
        ours, _ = timed(lambda w=work, f=formula, b=backend: ms.fit(f, w.data, backend=b).se)
        theirs, _ = timed(lambda w=work, f=formula, p=points: glmm_fit(w, f, nagq=p))
        ratios.append(f"{name} with {points} points {theirs / ours:.1f}")
    wide = workloads.load("binary-wide")
    costs = [
        timed(lambda call=call, backend=backend: call(wide.formula, wide.data, "binomial", backend=backend), 3)[0]
        for call in (ms.fit, ms.select)
        for backend in ("auto", "laplace")
    ]
    return (
        f"times as fast as glmm: {', '.join(ratios)}; on binary-wide the default takes {costs[0] / costs[1]:.2f} "
        f"times Laplace for a fit and {costs[2] / costs[3]:.2f} for the search"
    )


def threads():
    os.sched_setaffinity(0, ALL_CORES)
    work = workloads.load("binary-wide")
    one, two = (
        timed(lambda jobs=jobs: ms.select(work.formula, work.data, work.family, n_jobs=jobs), 8, time.perf_counter)[0]
        for jobs in (1, 2)
    )
    return f"two threads are {one / two:.2f} times as fast as one on binary-wide"


def wall(*arguments, **environment):
    """Seconds by the clock that Python takes on `arguments`; with an `environment`, in a single run."""
    command, env, budget = [sys.executable, *arguments], os.environ | environment, 0 if environment else 6
    return timed(lambda: subprocess.run(command, env=env, check=True, capture_output=True), budget, time.perf_counter)[
        0
    ]


def start_up():
    imports, warm = wall("-c", "import pandas, numba"), wall("-m", "mixsift", *DEMO)
    with tempfile.TemporaryDirectory() as empty:
        cold = wall("-m", "mixsift", *DEMO, NUMBA_CACHE_DIR=empty)
    return (
        f"the demo search takes {warm:.2f} s, {warm / imports:.1f} times importing pandas and numba; cold, {cold:.0f} s"
    )


def cold_families():
    """A first search of each family by default settings, each with an empty cache."""
    seconds = {}
    for family in ("gaussian", "binomial", "ordinal", "multinomial", "poisson", "negbin", "negbin1", "genpoisson"):
        with tempfile.TemporaryDirectory() as empty:
            simulated(family, 2000, 100).to_csv(f"{empty}/d.csv")
            arguments = ["select", f"{empty}/d.csv", "y ~ x1 + x2 + (1 + x1 | g)", "--family", family]
            seconds[family] = wall("-m", "mixsift", *arguments, NUMBA_CACHE_DIR=empty)
    return ", ".join(f"{family} {each:.0f} s" for family, each in seconds.items())


PARTS = {part.__name__: part for part in (three_level, crossed, pruning, quadrature, threads, start_up, cold_families)}

if __name__ == "__main__":
    if len(sys.argv) == 2:
        print(f"{sys.argv[1]}: {PARTS[sys.argv[1]]()}", flush=True)
    else:
        os.sched_setaffinity(0, ALL_CORES)
        for name in sys.argv[1:] or PARTS:
            subprocess.run([sys.executable, __file__, name], check=True)
