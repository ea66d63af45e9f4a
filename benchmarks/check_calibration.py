"""How often each check of `Fit.check` fails at the 5% level, in data simulated from the model that is fitted.

Run it as `python benchmarks/check_calibration.py`. It exits with 1 if a check fails over 8% of the time.
"""

import argparse
import sys

import numpy as np
import pandas as pd
from scipy.special import expit

import mixsift as ms

GOAL = 0.08
RIGHT = "x + a + w + (1 | group)"

# Each has a family, a right-hand side, groups, rows in a group, and the response given the linear predictor.
CASES = {
    "gaussian": ("gaussian", RIGHT, 20, 10, lambda eta, rng: rng.normal(eta)),
    "gaussian, pairs": ("gaussian", RIGHT, 100, 2, lambda eta, rng: rng.normal(eta, 0.3)),
    "gaussian, 8 groups": ("gaussian", RIGHT, 8, 6, lambda eta, rng: rng.normal(eta)),
    "gaussian, slopes": ("gaussian", "x + a + w + (x | group)", 30, 6, lambda eta, rng: rng.normal(eta, 0.5)),
    "gaussian, crossed": ("gaussian", f"{RIGHT} + (1 | item)", 20, 10, lambda eta, rng: rng.normal(eta)),
    "gaussian, repeated": (
        "gaussian",
        'x + a + w + repeated(item | group, "cs")',
        40,
        5,
        lambda eta, rng: rng.normal(eta),
    ),
    "binary": ("binomial", RIGHT, 30, 10, lambda eta, rng: rng.binomial(1, expit(eta))),
    "binomial": ("binomial", RIGHT, 25, 6, lambda eta, rng: rng.binomial(8, expit(eta - 1))),
    "ordinal": ("ordinal", RIGHT, 25, 8, lambda eta, rng: np.digitize(rng.logistic(eta), [-1, 0, 1])),
    "poisson": ("poisson", RIGHT, 25, 8, lambda eta, rng: rng.poisson(np.exp(eta + 0.5))),
    "poisson, rare": ("poisson", RIGHT, 100, 3, lambda eta, rng: rng.poisson(np.exp(eta - 1))),
    "poisson, many groups": ("poisson", RIGHT, 3000, 3, lambda eta, rng: rng.poisson(np.exp(eta))),
    "poisson, no groups": ("poisson", "x + a + w", 10, 10, lambda eta, rng: rng.poisson(np.exp(eta + 0.5))),
    "negbin": ("negbin", RIGHT, 25, 12, lambda eta, rng: rng.poisson(rng.gamma(1.5, np.exp(eta + 1) / 1.5))),
    "zero-inflated": (
        "poisson",
        f"{RIGHT} + zi(1)",
        25,
        12,
        lambda eta, rng: rng.poisson(np.exp(eta + 1)) * (rng.random(len(eta)) > 0.2),
    ),
    "student": ("student", RIGHT, 20, 10, lambda eta, rng: eta + rng.standard_t(4, len(eta))),
    "beta": ("beta", RIGHT, 20, 10, lambda eta, rng: rng.beta(12 * expit(eta), 12 * expit(-eta))),
    "gamma": ("gamma", RIGHT, 20, 10, lambda eta, rng: rng.gamma(3, np.exp(eta) / 3)),
}


def simulated_fit(case: str, rng: np.random.Generator) -> tuple[ms.Fit, pd.DataFrame]:
    family, right, groups, size, respond = CASES[case]
    group, time = np.divmod(np.arange(groups * size), size)
    x, a, w = rng.standard_normal(len(group)), rng.integers(2, size=len(group)), rng.standard_normal(groups)[group]
    eta = 0.4 * x + 0.3 * a + 0.3 * w
    eta += 0.6 * rng.standard_normal(groups)[group] * ("group" in right)
    eta += 0.4 * rng.standard_normal(groups)[group] * x * ("(x |" in right)
    eta += 0.5 * rng.standard_normal(size)[time] * ("item" in right)
    data = pd.DataFrame({"y": respond(eta, rng), "x": x, "a": a == 1, "w": w, "group": group, "item": time})
    return ms.fit(f"{'cbind(y, 8 - y)' if case == 'binomial' else 'y'} ~ {right}", data, family), data


def false_alarms(case: str, replicates: int, seed: int) -> pd.Series:
    rng, rows = np.random.default_rng(seed), []
    for replicate in range(replicates):
        fit, data = simulated_fit(case, rng)
        table = fit.check(data["item"], group=data["group"], seed=replicate).table.query("result != 'not run'")
        rows.append((table.result == "fails").groupby(table.check, sort=False).any())
    return pd.DataFrame(rows).astype(float).mean()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--case", action="append", choices=CASES)
    options = parser.parse_args()
    table = pd.DataFrame({case: false_alarms(case, options.replicates, options.seed) for case in options.case or CASES})
    print(table.T.to_string(float_format="{:.1%}".format, na_rep=""))
    return int((table > GOAL).any(axis=None))


if __name__ == "__main__":
    sys.exit(main())
