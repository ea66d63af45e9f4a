"""How often the 5% test of a group-level predictor with no effect rejects, in simulated data with 20 groups.

Run it as `python benchmarks/null_rejection.py`. It exits with 1 if a default test rejects over 7.5% of the time.
"""

import argparse
import sys

import numpy as np
import pandas as pd

import mixsift as ms

GROUPS = 20
GOAL = 0.075
FORMULA = "y ~ null + w1 + w2 + x + (1 | group)"
FAMILIES = ("gaussian", "binomial", "ordinal")
RULES = ("auto", "between-within", "normal")


def simulate(family: str, size: int, icc: float, rng: np.random.Generator) -> pd.DataFrame:
    """Three group-level predictors and one row-level one. `icc` is on the latent logistic scale where there is one."""
    group = np.repeat(np.arange(GROUPS), size)
    null, w1, w2, effect = rng.standard_normal((4, GROUPS))[:, group]
    x = rng.standard_normal(len(group))
    gaussian = family == "gaussian"
    noise, variance = (rng.standard_normal(len(x)), 1) if gaussian else (rng.logistic(size=len(x)), np.pi**2 / 3)
    latent = 0.3 * w1 - 0.3 * w2 + 0.5 * x + np.sqrt(variance * icc / (1 - icc)) * effect + noise
    y = latent if gaussian else np.digitize(latent, [0] if family == "binomial" else [-1, 0, 1])
    return pd.DataFrame({"y": y, "null": null, "w1": w1, "w2": w2, "x": x, "group": group})


def rejections(family: str, size: int, icc: float, replicates: int, seed: int) -> dict[str, object]:
    rng, rejected = np.random.default_rng(seed), []
    for _ in range(replicates):
        fit = ms.fit(FORMULA, simulate(family, size, icc, rng), family)
        rejected.append([fit.tidy(df=rule).p["null"] < 0.05 for rule in RULES])
    default, *others = np.mean(rejected, axis=0)
    error = np.sqrt(default * (1 - default) / replicates)
    return {"family": family, "default": default, "its se": error, **dict(zip(RULES[1:], others, strict=True))}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=5000)
    parser.add_argument("--size", type=int, default=20, help="rows in each group")
    parser.add_argument("--icc", type=float, default=0.1)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    table = pd.DataFrame([rejections(family, **vars(options)) for family in FAMILIES])
    print(table.to_string(index=False, float_format="{:.2%}".format))
    return int((table.default > GOAL).any())


if __name__ == "__main__":
    sys.exit(main())
