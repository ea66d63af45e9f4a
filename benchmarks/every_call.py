"""Times every public call on simulated shapes that nothing was tuned to, beside glmm's fit where it has the family.

python benchmarks/every_call.py [SHAPE ...]
"""

from timing import timed  # isort: skip

import contextlib
import copy
import io
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import workloads
from against_glmm import glmm_fit

import mixsift as ms
from mixsift.cli import main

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
    if kind in ("poisson", "negbin", "negbin1", "genpoisson"):
        y = rng.poisson(np.exp(eta))
    labels = {"g": g.astype(str), "f": f.astype(str), "k": rng.choice(list("abc"), n)}
    return pd.DataFrame({"y": y, "x1": x[0], "x2": x[1], "x3": x[2]} | labels)


def calls(data, formula, family, folder, backend="auto"):
    """The calls by name. Those of a fit work on a copy of it, which has nothing cached."""
    given, saved, table = (formula, data, family), folder / "saved", folder / "data.csv"
    ranking, fitted = ms.select(*given, backend=backend, n_jobs=1), ms.fit(*given, backend=backend)
    slope = "1:x1" if family == "multinomial" else "x1"
    data.to_csv(table, index=False)
    command = ["select", str(table), formula, "--family", family, "--backend", backend, "--n-jobs", "1"]

    def fit():
        return copy.copy(fitted)

    def from_the_command_line():
        with contextlib.redirect_stdout(io.StringIO()):
            assert not main(command)

    return {
        "Laplace fit": lambda: ms.fit(*given, backend="laplace", reml=False),
        "fit": lambda: ms.fit(*given, backend=backend),
        "select": lambda: ms.select(*given, backend=backend, n_jobs=1),
        "build_up": lambda: ms.build_up(*given, backend=backend),
        "summary": lambda: fit().summary(),
        "profile one slope": lambda: fit().confint(method="profile", terms=slope),
        "bootstrap, 40": lambda: fit().confint(method="bootstrap", n=40, seed=0),
        "random_tests": lambda: fit().random_tests(),
        "marginal_means": lambda: fit().marginal_means("x1", at={"x1": [0, 1]}),
        "contrast, Dunnett": lambda: fit().contrast(
            "x1", at={"x1": [-1, 0, 1]}, control=0, adjust="dunnett", scale="response"
        ),
        "marginal_effects": lambda: fit().marginal_effects("x1"),
        "table, to Word": lambda: ms.table(fit()).export(folder / "table.docx"),
        "predict, with intervals": lambda: fit().predict(data, interval="confidence"),
        "predict, population": lambda: fit().predict(data, groups="population"),
        "ranef, icc and r2": lambda: (fit().ranef(), fit().icc(), fit().r2()),
        "residuals and simulate": lambda: (fit().residuals("quantile", seed=0), fit().simulate(seed=0)),
        "average": lambda: ranking.average().coef,
        "stability, 10": lambda: ranking.stability(10, seed=0, n_jobs=1),
        "report": lambda: ranking.report(folder / "report.html"),
        "save and load": lambda: (ranking.save(saved), ms.load(saved)),
        "read a CSV file": lambda: ms.read(table),
        "mixsift select": from_the_command_line,
    }


def times(family, n, groups, terms, folder):
    data, formula = simulated(family, n, groups), f"y ~ {terms}"
    found = {name: timed(call, 0.3)[0] for name, call in calls(data, formula, family, folder).items()}
    peer = np.nan
    if family in ("gaussian", "binomial", "poisson"):
        peer, _ = timed(lambda: glmm_fit(workloads.Workload(data, formula, family, 1), formula), 0.3)
    return {"glmm fit": peer} | found


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        seconds = pd.DataFrame({shape: times(*SHAPES[shape], Path(directory)) for shape in sys.argv[1:] or SHAPES})
    print(f"| | {' | '.join(seconds)} |\n{'|---' * (seconds.shape[1] + 1)}|")
    for name, row in seconds.iterrows():
        print(f"| {name} | {' | '.join('' if np.isnan(value) else f'{value:.2g}' for value in row)} |")
