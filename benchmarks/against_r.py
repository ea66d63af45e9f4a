"""Searches beside lme4 with MuMIn's `dredge`, in one run, on one core each.

    python benchmarks/against_r.py [RSCRIPT]

`dredge` varies the fixed terms only, so both sides keep the fullest random part.
"""

from timing import timed  # isort: skip

import subprocess
import sys
import tempfile
from pathlib import Path

import workloads

import mixsift as ms

DREDGE = """
suppressMessages({library(lme4); library(MuMIn)})
given <- commandArgs(TRUE)
data <- read.csv(given[1], stringsAsFactors = TRUE)
seconds <- system.time({
  fullest <- glmer(as.formula(given[2]), data, binomial, na.action = na.fail)
  ranking <- suppressMessages(dredge(fullest, rank = "AIC"))
})[["user.self"]]
cat(seconds, nrow(ranking), ranking$AIC[1])
"""

if __name__ == "__main__":
    print("| workload | candidates | lme4 and MuMIn, s | search, s | ratio | best AIC: theirs | ours |")
    print(f"{'|---' * 7}|")
    for name in ("contraception", "crossed-binary"):
        work = workloads.load(name)
        space = ms.candidates(work.formula)
        formulas = [str(each) for each in space if not each.bars]
        formulas = [" + ".join([each, *map(str, space.fullest.bars)]) for each in formulas]
        ours, ranking = timed(lambda f=formulas, w=work: ms.select(f, w.data, w.family, backend="laplace", n_jobs=1), 9)
        with tempfile.TemporaryDirectory() as folder:
            work.data.to_csv(Path(folder) / "data.csv", index=False)
            (Path(folder) / "dredge.R").write_text(DREDGE)
            command = [*(sys.argv[1:] or ["Rscript"]), "dredge.R", "data.csv", work.formula]
            printed = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout
        theirs, count, best = map(float, printed.split())
        print(
            f"| {name} | {count:.0f} | {theirs:.3g} | {ours:.3g} | {theirs / ours:.0f} | "
            f"{best:.2f} | {ranking.best.aic:.2f} |"
        )
