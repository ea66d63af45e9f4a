"""Simulation-based calibration of the default sampler, for a gaussian, a binary and a zero-inflated mixed model.

    python benchmarks/bayes_calibration.py [data sets for each model]

Parameters are drawn from stated priors, and data from them, with NumPy alone. If the posterior is right, the rank of
each true value among its draws is uniform. A model passes unless a chi-squared test of some parameter's ranks has a
p-value below 0.01 over the number of parameters. Data that cannot be fitted are counted and left out.
"""

import sys

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit

import mixsift as ms

GROUPS, ROWS, KEPT, BINS = 10, 80, 99, 10
MODELS = {
    "gaussian": ("y ~ x + (1 + x | g)", "gaussian"),
    "binary": ("y ~ x + (1 | g)", "binomial"),
    "zero-inflated": ("y ~ x + (1 | g) + zi(1)", "poisson"),
}


def simulated(name, rng):
    """Data, the priors that its parameters came from, and those parameters."""
    g, x = np.arange(ROWS) % GROUPS, rng.normal(0.5, 1, ROWS)
    priors = {"(Intercept)": "normal(0.5, 0.6)", "x": "normal(0, 0.5)", "sd": "half_normal(0.7)"}
    a, b, sd, z = rng.normal(0.5, 0.6), rng.normal(0, 0.5), abs(rng.normal(0, 0.7)), rng.normal(size=GROUPS)
    truth, eta = {"(Intercept)": a, "x": b, "sd(g|(Intercept))": sd, "first group": sd * z[0]}, a + b * x + sd * z[g]
    if name == "gaussian":
        sigma, spread, rho = rng.gamma(4, 1 / 4), abs(rng.normal(0, 0.7)), 2 * rng.beta(2, 2) - 1
        slopes = spread * (rho * z + np.sqrt(1 - rho**2) * rng.normal(size=GROUPS))
        y = rng.normal(eta + slopes[g] * x, sigma)
        priors |= {"sigma": "gamma(4, 4)", "cor": "lkj(2)"}
        truth |= {"sigma": sigma, "sd(g|x)": spread, "cor(g|(Intercept), x)": rho}
    elif name == "binary":
        y = rng.binomial(1, expit(eta))
    else:
        priors["zi:(Intercept)"], truth["zi:(Intercept)"] = "normal(-1, 0.8)", rng.normal(-1, 0.8)
        y = rng.poisson(np.exp(eta)) * (rng.random(ROWS) > expit(truth["zi:(Intercept)"]))
    return pd.DataFrame({"g": g, "x": x, "y": y}), priors, truth


def ranks(name, count, draws=500):
    """A row for each data set that was fitted: each true value's rank among `KEPT` evenly spaced draws."""
    (formula, family), found = MODELS[name], []
    for seed in range(count):
        data, priors, truth = simulated(name, np.random.default_rng([seed, len(name)]))
        try:
            fit = ms.fit(formula, data, family, backend=ms.PyMC(draws=draws, seed=seed, priors=priors, refits=0))
        except ms.MixsiftError:
            continue
        drawn = fit.draws.assign(**{"first group": fit.posterior.effects[0][:, 0, 0]})
        kept = drawn.iloc[np.linspace(0, len(drawn) - 1, KEPT).astype(int)]
        found.append({parameter: int((kept[parameter] < value).sum()) for parameter, value in truth.items()})
    return pd.DataFrame(found)


def uniformity(table, bins=BINS):
    """Each parameter's p-value."""
    return table.apply(lambda each: stats.chisquare(np.bincount(each * bins // (KEPT + 1), minlength=bins)).pvalue)


if __name__ == "__main__":
    count, passed = int(sys.argv[1]) if len(sys.argv) > 1 else 500, True
    for name in MODELS:
        table = ranks(name, count)
        chances = uniformity(table)
        passed &= (passes := chances.min() > 0.01 / len(chances))
        print(f"{name}: {len(table)} of {count} fitted; least p {chances.min():.3f}, for {chances.idxmin()}, ", end="")
        print(f"of {len(chances)} parameters: {'passes' if passes else 'FAILS'}", flush=True)
    sys.exit(not passed)
