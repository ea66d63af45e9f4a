"""Joint tests and marginal means of generated designs, beside lmerTest and emmeans. It needs Rscript on the PATH.

    python benchmarks/tests_against_r.py [COUNT]

The simulated designs are unbalanced, and have empty cells, nested factors, missing margins or no intercept. It prints
each disagreement, and the largest relative difference in each quantity.
"""

import collections
import json
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import mixsift as ms

R_CODE = """
suppressMessages({library(lmerTest); library(emmeans)})
emm_options(lmer.df = "satterthwaite", msg.interaction = FALSE, msg.nesting = FALSE)
folder <- commandArgs(TRUE)
results <- lapply(jsonlite::read_json(file.path(folder, "cases.json")), function(case) {
  d <- read.csv(file.path(folder, case$file), stringsAsFactors = TRUE)
  tight <- lmerControl(optCtrl = list(xtol_abs = 1e-12, ftol_abs = 1e-12))
  m <- suppressMessages(lmer(as.formula(case$formula), d, control = tight))
  tests <- function(type) { a <- suppressMessages(anova(m, type = type)); cbind(term = rownames(a), a[3:5]) }
  joint <- as.data.frame(joint_tests(m, at = list(x = c(-1, 1))))
  list(two = tests(2), three = tests(3), joint = joint[c(1, 2, 4)], means = as.data.frame(emmeans(m, "a"))[2:4])
})
jsonlite::write_json(results, file.path(folder, "results.json"), digits = NA, dataframe = "values", na = "null")
"""
RIGHT_SIDES = ["a*b", "a*b + x", "a*x + b", "a*b*c", "a/s", "a/s + b", "a/s*b", "a + a:b", "a + a:x", "a:b", "0 + a*b"]


def design(seed):
    rng = np.random.default_rng([14, seed])
    n, right = int(rng.integers(150, 300)), RIGHT_SIDES[seed % len(RIGHT_SIDES)]
    g = rng.integers(20, size=n)
    a, b, c = (rng.choice(size, n, p=rng.dirichlet(np.full(size, 15))) for size in (3, rng.integers(2, 4), 2))
    a = g % 3 if rng.random() < 0.3 else a
    s = rng.integers(2 + a % 2)
    data = pd.DataFrame({"a": a, "b": b, "c": c, "s": 10 * a + s, "g": g}).astype(str).radd("L")
    data = data.assign(x=rng.normal(1, 1, n), y=5 + 0.3 * a + rng.normal(size=20)[g] + rng.normal(size=n))
    has_gap = "a*b" in right and rng.random() < 0.4
    return data[~(has_gap & (a == 1) & (b == 0))], f"y ~ {right} + (1 | g)", has_gap


def differences(data, formula, has_gap, theirs):
    """(quantity, ours, R's). With empty cells or nesting, type III follows emmeans and not lmerTest."""
    fit = ms.fit(formula, data)
    # lmerTest tests the intercept too in the first two, and in the others tests a at the first level of b or s.
    is_sound = not any(each in formula for each in ("0 +", "~ a:b", "/", "a + a:b"))
    for kind, name in ((2, "two"), (3, "three")):
        ours = fit.anova(type=kind)
        for term, num_df, den_df, statistic in (row[:4] for row in theirs[name] if is_sound):
            at_zero = kind == 2 and term == "a" and ("a*x" in formula or "a:x" in formula)  # We follow car here.
            if not at_zero and not (kind == 3 and has_gap):
                yield f"type {kind} numerator df", ours.num_df[term], num_df
                yield f"type {kind} F", ours.statistic[term], statistic
                yield f"type {kind} denominator df", ours.den_df[term], den_df
    ours = fit.anova()
    for term, num_df, statistic in (row[:3] for row in theirs["joint"]):
        if term in ours.index and "x" not in formula and "~ a:b" not in formula:
            yield "joint_tests numerator df", ours.num_df[term], num_df
            yield "joint_tests F", ours.statistic[term] + 1, statistic + 1  # R rounds it to three decimals.
    for column, values in zip(("estimate", "se", "df"), np.array(theirs["means"], float).T, strict=True):
        for pair in zip(fit.marginal_means("a")[column], values, strict=True):
            yield f"marginal means' {column}", *pair


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    designs = [design(seed) for seed in range(int([*sys.argv, 330][1]))]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for at, (data, _, _) in enumerate(designs):
            data.to_csv(folder / f"{at}.csv", index=False)
        cases = [{"file": f"{at}.csv", "formula": formula} for at, (_, formula, _) in enumerate(designs)]
        (folder / "cases.json").write_text(json.dumps(cases))
        (folder / "run.R").write_text(R_CODE)
        subprocess.run(["Rscript", folder / "run.R", folder], check=True, stderr=subprocess.DEVNULL)
        results = json.loads((folder / "results.json").read_text())
    gaps = collections.defaultdict(list)
    for seed, (case, theirs) in enumerate(zip(designs, results, strict=True)):
        for quantity, ours, wanted in differences(*case, theirs):
            gap = 0 if np.isnan(ours) and np.isnan(wanted) else np.nan_to_num(abs(ours / wanted - 1), nan=np.inf)
            gaps[quantity].append(gap)
            if gap > (0.05 if "denominator" in quantity else 2e-3):
                print(f"seed {seed}, {case[1]}: {quantity} is {ours:.6g}, and {wanted:.6g} in R")
    for quantity, found in gaps.items():
        print(f"{quantity}: {len(found):,} values, median difference {np.median(found):.1e}, largest {max(found):.1e}")
