"""Families and sub-models beside their peers, in one run, on one core each.

    python benchmarks/families.py reference FOLDER [RSCRIPT] [ID ...]
    python benchmarks/families.py large [ROWS]

`reference` times the fits and searches of FOLDER beside its `timing.R`, which runs glmmTMB and `ordinal`. `large` times
simulated data beside glmm and GPBoost, where those are installed and have the family.
"""

from timing import timed  # isort: skip

import functools
import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special, stats

import mixsift as ms

IN_GPBOOST = {"gamma": "gamma", "student": "t", "beta": "beta", "betabinomial": "beta_binomial", "tweedie": "tweedie"}
TRIALS = 10


def read(folder, case):
    labels = case["categorical"] or {}
    data = pd.read_csv(folder / "data" / case["data"], dtype=dict.fromkeys(labels, str))
    for column, levels in labels.items():
        if levels:
            data[column] = pd.Categorical(data[column], levels, ordered=column in case["ordered"])
    return data


def reference(folder, rscript="Rscript", *ids):
    folder = Path(folder)
    for kind, call in (
        ("fits", functools.partial(ms.fit, reml=False)),
        ("searches", functools.partial(ms.select, n_jobs=1)),
    ):
        cases = [each for each in json.loads((folder / f"{kind}.json").read_text()) if not ids or each["id"] in ids]
        if not cases:
            continue
        command = [rscript, folder / "timing.R", folder, *(each["id"] for each in cases)]
        peers = json.loads(subprocess.run(command, check=True, capture_output=True, text=True).stdout)
        print(f"| {kind} | R, s | mixsift, s | ratio |\n{'|---' * 4}|")
        ratios = []
        for case, peer in zip(cases, peers, strict=True):
            run = functools.partial(call, case["formula"], read(folder, case), case["family"], backend="laplace")
            run()
            ours, theirs = timed(run, 0.3)[0], peer["peer_seconds"]
            ratios.append(theirs / ours)
            print(f"| {case['id']} | {theirs:.3g} | {ours:.3g} | {ratios[-1]:.1f} |", flush=True)
        print(f"| geometric mean | | | {stats.gmean(ratios):.1f} |\n")


def simulated(family, rows):
    rng, g = np.random.default_rng(0), np.arange(rows) % (rows // 20)
    x = rng.normal(size=(rows, 3))
    eta = x @ [0.4, -0.2, 0.1] + rng.normal(0, 0.5, g.max() + 1)[g]
    share = rng.beta(8 * special.expit(eta), 8 * special.expit(-eta))
    y = {
        "gamma": rng.gamma(3, np.exp(eta) / 3),
        "student": eta + rng.standard_t(4, rows),
        "beta": share,
        "betabinomial": rng.binomial(TRIALS, share) / TRIALS,
        "tweedie": rng.gamma(rng.poisson(2 * np.exp(eta / 2)), np.exp(eta / 2) / 2),
    }[family]
    return pd.DataFrame(x, columns=["a", "b", "c"]).assign(y=y, g=g.astype(str), trials=float(TRIALS))


def by_gpboost(family, data, weights):
    import gpboost

    weights = weights and data[weights].to_numpy()
    model = gpboost.GPModel(group_data=data[["g"]], likelihood=IN_GPBOOST[family], weights=weights)
    model.fit(y=data["y"].to_numpy(), X=np.column_stack([np.ones(len(data)), data[["a", "b", "c"]]]))
    return -model.get_current_neg_log_likelihood()


def by_glmm(formula, data):
    import glmm

    return glmm.fit(data, formula, "gamma", link="log").loglik


def large(rows=10_000):
    formula = "y ~ a + b + c + (1 | g)"
    print(f"| family | peer | peer, s | mixsift, s | ratio | log-likelihood: theirs | ours |\n{'|---' * 7}|")
    for family in IN_GPBOOST:
        data, weights = simulated(family, int(rows)), "trials" if family == "betabinomial" else None
        run = functools.partial(ms.fit, formula, data, family, weights=weights, backend="laplace")
        run()
        ours, fit = timed(run)
        peers = {"gpboost": functools.partial(by_gpboost, family, data, weights)}
        if family == "gamma":
            peers["glmm"] = functools.partial(by_glmm, formula, data)
        for name in filter(importlib.util.find_spec, peers):
            theirs, loglik = timed(peers[name])
            print(
                f"| {family} | {name} | {theirs:.3g} | {ours:.3g} | {theirs / ours:.1f} | {loglik:.2f} | "
                f"{fit.loglik:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    {"reference": reference, "large": large}[sys.argv[1]](*sys.argv[2:])
