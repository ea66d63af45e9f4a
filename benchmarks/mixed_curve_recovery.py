"""How often a mixed curve with no starting values reaches the likelihood of the fit that starts from the truth.

Every study has its own simulated data: curve, parameters, units, varying parameters, groups, rows and noise. A third
are sparse, with three rows a subject. With --rscript, nlme also fits those whose curve has a self-starting model in R,
and is held to its own fit from the truth.

    python benchmarks/mixed_curve_recovery.py [--studies 300] [--seed 1] [--rscript Rscript] [NUMBER ...]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import mixsift as ms
from mixsift.curves import algebra
from mixsift.curves.catalogue import CATALOGUE

GOAL, SHORTFALL = 0.98, 0.01
SELF_STARTS = {
    "exp2": ("SSbiexp(x, A, L, B, M)", "c(B, exp(M), A, exp(L))"),
    "exp1_const": ("SSasymp(x, A, R, L)", "c(A, R - A, exp(L))"),
    "logistic": ("SSlogis(x, A, M, S)", "c(A, M/S, 1/S)"),
    "gompertz": ("SSgompertz(x, A, B, C)", "c(A, log(B), -log(C))"),
    "weibull": ("SSweibull(x, A, D, L, P)", "c(A, D, exp(L), P)"),
    "von_bertalanffy": ("SSasympOff(x, A, L, C)", "c(A, C, exp(L))"),
    "loglogistic4": ("SSfpl(log(x), A, B, M, S)", "c(A, exp(M), 1/S, B)"),
    "sigmoid_emax": ("SSfpl(log(x), A, B, M, S)", "c(A, B - A, exp(M), 1/S)"),
    "michaelis_menten": ("SSmicmen(x, V, K)", "c(V, K)"),
    "asymptotic": ("SSasymp(x, A, R, L)", "c(A, R, exp(L))"),
    "oral1": ("SSfol(dose, x, lKe, lKa, lCl)", "exp(c(lKe, lKa, lCl))"),
}
"""R's model, and the catalogue's parameters from its own."""
R_PRELUDE = """suppressMessages(library(nlme))
study <- function(file, model, fixed, random, logs, truth, self, convert) {
  d <- read.csv(file)
  fit <- function(start) tryCatch({
    start[logs] <- log(start[logs])
    suppressWarnings(logLik(do.call(nlme, list(model, d, fixed, random, ~g, start = unname(start)))))
  }, error = function(e) NA)
  own <- fit(tryCatch(eval(convert, as.list(getInitial(self, d))), error = function(e) NA))
  cat("RESULT", isTRUE(own >= max(fit(truth), -Inf, na.rm = TRUE) - 0.01), "\\n")
}
"""


class Study(NamedTuple):
    curve: str
    data: pd.DataFrame
    truth: dict[str, float]
    varying: list[str]
    logs: list[str]
    correlated: bool

    @property
    def random(self) -> str:
        names = [f"log({name})" if name in self.logs else name for name in self.varying]
        return f"({' + '.join(names)} {'|' if self.correlated else '||'} g)"


def true_parameters(curve: str, span: float, height: float, random: np.random.Generator) -> dict[str, float]:
    """A member of the family whose features lie between 0 and `span`."""

    def between(low: float, high: float) -> float:
        return float(np.exp(random.uniform(np.log(low), np.log(high))))

    rate, middle, power = between(2, 8) / span, between(0.15, 0.5) * span, between(1.5, 4)
    steep, base, crowding = between(6, 15) / span, height * random.uniform(0.1, 0.5), between(2, 15) / span
    if curve[:3] == "exp":
        rates = rate / (1 if curve[3] == "1" else 2) * np.cumprod([1, *(between(4, 7) for _ in range(3))])
        values = [base] * curve.endswith("const")
        values += [each for k in rates[: int(curve[3])] for each in (height * between(0.5, 2), k)]
    else:
        values = {
            "logistic": [height, steep * middle, steep],
            "gompertz": [height, 0.6 * steep * middle, 0.6 * steep],
            "richards": [height, steep * middle + 1, steep, between(0.5, 2)],
            "weibull": [height + base, height, middle**-power, power],
            "mmf": [height, base, middle**power, power],
            "von_bertalanffy": [height, -0.1 * middle, rate],
            "loglogistic4": [height, middle, power, base],
            "shinozaki_kira": [1 / height, crowding / height],
            "holliday": [1 / height, crowding / height, between(0.1, 0.5) * crowding**2 / height],
            "bleasdale_nelder": [height ** -(power / 3), crowding * height ** -(power / 3), power / 3],
            "farazdaghi_harris": [1 / height, crowding ** (power / 2) / height, power / 2],
            "michaelis_menten": [height, middle / 2],
            "emax": [base, height, middle / 2],
            "sigmoid_emax": [base, height, middle, power],
            "asymptotic": [height, base, rate],
            "oral1": [rate / 2, rate * between(2, 10), rate / height],
        }[curve]
    return dict(zip(CATALOGUE[curve].reported, map(float, values), strict=True))


def simulate(number: int, seed: int = 1) -> Study:
    random, curve = np.random.default_rng([seed, number]), list(CATALOGUE)[number % len(CATALOGUE)]
    span, sparse = 10 ** random.uniform(-1, 3), random.random() < 1 / 3
    truth = true_parameters(curve, span, 10 ** random.uniform(-2, 3), random)
    groups, rows = (random.integers(40, 100), 3) if sparse else (random.integers(8, 40), random.integers(8, 15))
    u = random.random((groups, rows)) if sparse else np.tile(np.linspace(0.04, 1, rows), (groups, 1))
    x = span * u ** (int(curve[3]) if curve[:3] == "exp" else 2 if curve == "oral1" else 1)
    values = {"x": x, "dose": random.uniform(1, 3, (groups, 1)) + 0 * x}
    program = algebra.Program([algebra.read(CATALOGUE[curve].equation)])
    typical = program(values | truth)[0]
    count = min(random.integers(1, 3 if sparse else 4), len(truth))
    varying = [str(name) for name in random.permutation(list(truth))[:count]]
    logs, own, shared = [], dict(truth), random.standard_normal((groups, 1))
    correlated = count > 1 and random.random() < 0.5
    for name in varying:
        # An SD of 10% to 40%, but no more than moves the curve by about a third of its range.
        effect = np.abs(program(values | truth | {name: 1.001 * truth[name]})[0] - typical).max() * 1e3
        sd = random.uniform(0.1, 0.4) * min(1, np.ptp(typical) / effect)
        draws = 0.6 * correlated * shared + (0.8 if correlated else 1) * random.standard_normal((groups, 1))
        is_log = truth[name] > 0 and (sd > 0.2 or random.random() < 0.5)
        own[name] = truth[name] * (np.exp(sd * draws) if is_log else 1 + sd * draws)
        logs += [name] * bool(is_log)
    y = program(values | own)[0] + np.ptp(typical) * 10 ** random.uniform(-2.2, -1.1) * random.standard_normal(x.shape)
    columns = values | {"y": y, "g": np.arange(groups)[:, None] + np.zeros(rows, int)}
    data = pd.DataFrame({name: each.ravel() for name, each in columns.items()})
    return Study(curve, data, truth, varying, logs, correlated)


def loglik(study: Study, start: dict[str, float] | None = None) -> float:
    formula = "y ~ x + dose" if CATALOGUE[study.curve].dosed else "y ~ x"
    try:
        return ms.fit_curve(
            formula, study.data, study.curve, random=study.random, start=start, backend="laplace"
        ).loglik
    except ms.MixsiftError:
        return -np.inf


def is_recovered(study: Study) -> bool:
    own = loglik(study)
    return bool(np.isfinite(own) and own >= loglik(study, study.truth) - SHORTFALL)


def nlme_recovers(studies: list[Study], rscript: str) -> list[bool]:
    with tempfile.TemporaryDirectory() as folder:
        lines = [R_PRELUDE]
        for at, study in enumerate(studies):
            study.data.to_csv(Path(folder, f"{at}.csv"), index=False)
            logged = ", ".join(f"{name} = quote(exp({name}))" for name in study.logs)
            model = (
                f"as.formula(do.call(substitute, list(quote(y ~ {CATALOGUE[study.curve].equation}), list({logged}))))"
            )
            random = f"{'pdLogChol' if study.correlated else 'pdDiag'}({' + '.join(study.varying)} ~ 1)"
            logs = ", ".join(str(name in study.logs).upper() for name in study.truth)
            own, convert = SELF_STARTS[study.curve]
            lines.append(
                f'study("{at}.csv", {model}, {" + ".join(study.truth)} ~ 1, {random}, c({logs}), '
                f"c({', '.join(map(repr, study.truth.values()))}), y ~ {own}, quote({convert}))"
            )
        Path(folder, "run.R").write_text("\n".join(lines) + "\n")
        printed = subprocess.run([rscript, "run.R"], cwd=folder, capture_output=True, text=True, check=True).stdout
    return ["TRUE" in line for line in printed.splitlines() if line.startswith("RESULT")]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("numbers", nargs="*", type=int, help="only these studies")
    parser.add_argument("--studies", type=int, default=300)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rscript", help="the Rscript that has nlme")
    options = parser.parse_args()
    studies = {number: simulate(number, options.seed) for number in options.numbers or range(options.studies)}
    began, reached = time.process_time(), {}
    for number, study in studies.items():
        reached[number] = is_recovered(study)
        if not reached[number]:
            print(f"missed {number}: {study.curve}, {study.random}, {len(study.data)} rows", flush=True)
    sparse = [reached[number] for number, study in studies.items() if len(study.data) == 3 * study.data["g"].nunique()]
    print(f"mixsift: {sum(reached.values())} of {len(reached)}; sparse: {sum(sparse)} of {len(sparse)}")
    print(f"{(time.process_time() - began) / len(studies):.2f} CPU s a study", flush=True)
    if options.rscript:
        shared = [number for number, study in studies.items() if study.curve in SELF_STARTS]
        theirs = sum(nlme_recovers([studies[number] for number in shared], options.rscript))
        print(
            f"Of {len(shared)} with a self-start in R: mixsift {sum(reached[each] for each in shared)}, nlme {theirs}"
        )
    return int(np.mean(list(reached.values())) < GOAL)


if __name__ == "__main__":
    sys.exit(main())
