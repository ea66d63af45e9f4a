"""Repeated measures on simulated trials, beside R's mmrm where it has an answer.

python benchmarks/trials.py scale [--subjects 5000] [--rscript RSCRIPT]   an unstructured fit with Kenward-Roger tests
python benchmarks/trials.py dropout [--trials 500] [--rscript RSCRIPT]    convergence under heavy dropout
python benchmarks/trials.py null [--trials 2000]                          the final-visit test, with 30 subjects
"""

from timing import timed  # isort: skip

import argparse
import io
import subprocess
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd

import mixsift as ms

TYPES = {"un": "us", "toeph": "toeph", "ante": "adh", "arh1": "ar1h", "csh": "csh"}
"""Ours, and mmrm's names for them."""
MMRM = """
suppressMessages(library(mmrm))
data <- transform(read.csv("data.csv"), visit = factor(visit), arm = factor(arm), id = factor(id))
for (own in split(data, data$trial)) {
  formula <- as.formula(sprintf("y ~ base + arm * visit + %s(visit | id)", own$type[1]))
  options <- if (commandArgs(TRUE)[1] == "tests") list(method = "Kenward-Roger", vcov = "Kenward-Roger-Linear")
  seconds <- system.time(fit <- try(silent = TRUE, suppressMessages(suppressWarnings({
    fit <- do.call(mmrm, c(list(formula, droplevels(own)), options))
    if (length(options)) summary(fit)
    fit
  }))))
  cat(if (inherits(fit, "try-error")) NA else sprintf("%.6f", logLik(fit)), sum(seconds[1:2]), "\n")
}
"""


def trial(rng, subjects, visits, dropout, missed=0.0):
    """No treatment effect. After each visit a share of about `dropout` leave, the worse off more often."""
    steps = np.arange(visits)
    sds, rho = 1 + steps / visits, rng.uniform(0.3, 0.9)
    covariance = (0.3 + 0.7 * rho ** np.abs(steps - steps[:, None])) * np.outer(sds, sds)
    base, errors = rng.normal(size=subjects), rng.multivariate_normal(0 * sds, covariance, subjects, method="cholesky")
    leaves = rng.random(errors.shape) < 2 * dropout / (1 + np.exp(-errors / sds))
    seen = (np.cumsum(leaves, axis=1) == leaves) & (rng.random(errors.shape) >= missed)
    subject, visit = np.nonzero(seen)
    columns = {"id": subject, "visit": visit, "arm": np.array(["a", "b"])[subject % 2], "base": base[subject]}
    return pd.DataFrame(columns | {"y": (0.5 * base[:, None] - 0.2 * steps + errors)[seen]})


def fit(data, kind="un"):
    return ms.fit(f'y ~ base + arm * factor(visit) + repeated(visit | id, "{kind}")', data)


def by_mmrm(trials, kinds, rscript, mode):
    """Each trial's REML log-likelihood, which is NaN where mmrm fails, and its CPU seconds."""
    stacked = (
        each.assign(trial=at, type=TYPES[kind]) for at, (each, kind) in enumerate(zip(trials, kinds, strict=True))
    )
    with tempfile.TemporaryDirectory() as folder:
        pd.concat(stacked).to_csv(Path(folder) / "data.csv", index=False)
        (Path(folder) / "fit.R").write_text(MMRM)
        printed = subprocess.run(
            [rscript, "fit.R", mode], cwd=folder, check=True, capture_output=True, text=True
        ).stdout
    return pd.read_csv(io.StringIO(printed), sep=r"\s+", names=["loglik", "seconds"])


def scale(options):
    def analysis(data):
        found = fit(data)
        found.tidy(df="kenward-roger")
        return found

    analysis(trial(np.random.default_rng(0), 200, 4, 0.05))
    for missed in (0.0, 0.05):
        for subjects in options.subjects * np.array([1, 2, 4]):
            data = trial(np.random.default_rng(1), subjects, 12, 0.04, missed)
            seconds, found = timed(lambda data=data: analysis(data))
            tracemalloc.start()
            analysis(data)
            peak = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
            print(
                f"{subjects} subjects, {missed:.0%} missed: {seconds:.2f} s, {peak:.0f} MB, loglik {found.loglik:.3f}"
            )
            if options.rscript and subjects == options.subjects and not missed:
                theirs = by_mmrm([data], ["un"], options.rscript, "tests").iloc[0]
                print(
                    f"  mmrm: {theirs.seconds:.1f} s, {theirs.seconds / seconds:.0f} times, loglik {theirs.loglik:.3f}"
                )


def dropout(options):
    rng, count = np.random.default_rng(2), options.trials or 500
    trials = [trial(rng, rng.integers(30, 100), rng.integers(4, 8), rng.uniform(0.15, 0.3), 0.05) for _ in range(count)]
    kinds, ours = rng.choice(list(TYPES), count, p=[0.6, 0.1, 0.1, 0.1, 0.1]), np.full(count, np.nan)
    for at, (data, kind) in enumerate(zip(trials, kinds, strict=True)):
        try:
            ours[at] = fit(data, kind).loglik
        except ms.MixsiftError:
            continue
    theirs = by_mmrm(trials, kinds, options.rscript or "Rscript", "fits").loglik.to_numpy()
    print(f"Of {count} trials, we fit {np.isfinite(ours).sum()} and mmrm {np.isfinite(theirs).sum()}.")
    print("Only mmrm fits:", np.flatnonzero(np.isnan(ours) & np.isfinite(theirs)))
    print("We are lower by over 0.001:", np.flatnonzero(ours < theirs - 1e-3))
    print("We are higher by over 0.001:", np.flatnonzero(ours > theirs + 1e-3))


def null(options):
    rng, rows = np.random.default_rng(3), []
    for _ in range(options.trials or 2000):
        try:
            found = fit(trial(rng, 30, 4, 0.1))
        except ms.MixsiftError:
            continue
        rules = ("kenward-roger", "satterthwaite", "robust")
        rows.append({rule: found.contrast({"armb": 1, "armb:factor(visit)3": 1}, df=rule).p.iloc[0] for rule in rules})
    print(f"Rejected at 5%, of {len(rows)} trials that could be fitted:\n{(pd.DataFrame(rows) < 0.05).mean()}")


if __name__ == "__main__":
    parser, studies = argparse.ArgumentParser(), {each.__name__: each for each in (scale, dropout, null)}
    parser.add_argument("study", choices=studies)
    parser.add_argument("--subjects", type=int, default=5000)
    parser.add_argument("--trials", type=int)
    parser.add_argument("--rscript")
    given = parser.parse_args()
    studies[given.study](given)
