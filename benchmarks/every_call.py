"""Times every public call on simulated shapes that nothing was tuned to, beside glmm's fit where it has the family.

python benchmarks/every_call.py [SHAPE ...]
"""

from timing import timed  # isort: skip

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import workloads
from against_glmm import glmm_fit

import mixsift as ms

SHAPES = {
    "many tiny groups": ("binomial", 30_000, 10_000, "x1 + x2 + (1 | g)"),
    "a few huge groups": ("poisson", 200_000, 5, "x1 + x2 + (1 + x1 | g)"),
    "a 50-level factor": ("binomial", 20_000, 100, "x1 + f + (1 | g)"),
    "four random effects": ("binomial", 10_000, 100, "x1 + x2 + x3 + (1 + x1 + x2 + x3 | g)"),
    "gaussian, four effects": ("gaussian", 50_000, 2_000, "x1 + x2 + x3 + f + (1 + x1 + x2 + x3 | g)"),
    "ordinal cloglog": ("ordinal(cloglog)", 10_000, 200, "x1 + x2 + x3 + (1 + x1 | g)"),
    "nominal": ("multinomial", 10_000, 200, "x1 + x2 + x3 + (1 | g)"),
    "negbin1, crossed": ("negbin1", 10_000, 200, "x1 + x2 + (1 | g) + (1 | f)"),
    "small": ("binomial(probit)", 200, 20, "x1 + x2 + x3 + (1 + x1 | g)"),
}


def simulated(family, n, groups):
    rng = np.random.default_rng(99)
    x, g, f = rng.normal(size=(3, n)), rng.integers(groups, size=n), rng.integers(50, size=n)
    effects = rng.normal(size=(4, groups))[:, g]
    eta = 0.5 * x[0] + 0.7 * effects[0] + 0.25 * (effects[1:] * x).sum(axis=0) + 0.3 * rng.normal(size=50)[f]
    latent, kind = eta + rng.logistic(size=n), family.partition("(")[0]
    y = {"gaussian": latent, "binomial": 1 * (latent > 0)}.get(kind, np.digitize(latent, [-1, 0, 1]))
    if kind in ("poisson", "negbin1"):
        y = rng.poisson(np.exp(eta))
    return pd.DataFrame({"y": y, "x1": x[0], "x2": x[1], "x3": x[2], "g": g.astype(str), "f": f.astype(str)})


def times(family, n, groups, terms, folder):
    data, formula = simulated(family, n, groups), f"y ~ {terms}"
    ranking = ms.select(formula, data, family, n_jobs=1)
    fit = ms.fit(formula, data, family)
    calls = {
        "Laplace fit": lambda: ms.fit(formula, data, family, backend="laplace", reml=False),
        "fit": lambda: ms.fit(formula, data, family),
        "select": lambda: ms.select(formula, data, family, n_jobs=1),
        "summary": fit.summary,
        "profile": lambda: fit.confint(method="profile", terms=["x1" if family != "multinomial" else "1:x1"]),
        "predict": lambda: fit.predict(data, interval="confidence"),
        "average": lambda: ranking.average().coef,
        "report": lambda: ranking.report(folder / "report.html"),
        "save and load": lambda: (ranking.save(folder / "saved"), ms.load(folder / "saved")),
    }
    found = {name: timed(call, 0)[0] for name, call in calls.items()}
    peer = np.nan
    if family in ("gaussian", "binomial", "poisson"):
        peer, _ = timed(lambda: glmm_fit(workloads.Workload(data, formula, family, 1), formula), 0)
    return {
        "method": fit.method.split("; ")[1].split(", ")[-1 if "points" in fit.method else 0],
        "glmm fit": peer,
    } | found


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        for index, shape in enumerate(sys.argv[1:] or SHAPES):
            row = times(*SHAPES[shape], Path(directory))
            if not index:
                print(f"| shape | {' | '.join(row)} |\n{'|---' * (len(row) + 1)}|")
            cells = [value if isinstance(value, str) else f"{value:.2g}".replace("nan", "") for value in row.values()]
            print(f"| {shape} | {' | '.join(cells)} |", flush=True)
