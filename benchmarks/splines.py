"""The error of `s(x)` on a simulated spline mixed model, y = cos(πu) + b[group] + e (Que, 2017).

The centred error is the mean squared error of the fitted curve once each replicate's error in level is removed.
"""

import numpy as np
import pandas as pd

import mixsift as ms

GRID = (np.arange(200) + 0.5) / 200


def centred_error(groups, replicate):
    rng, n = np.random.default_rng([2017, groups, replicate]), 10 * groups
    u, b, e = rng.uniform(size=n), rng.normal(0, 0.4, groups), rng.normal(0, 0.2, n)
    group = np.repeat(np.arange(groups), 10)
    data = pd.DataFrame({"y": np.cos(np.pi * u) + b[group] + e, "u": u, "group": group})
    fit = ms.fit("y ~ s(u) + (1 | group)", data)
    design = fit.problem.design
    rows, _ = design.new_rows({"u": GRID}, fit.model.formula.predictors)
    return np.var(design.matrix(fit.problem.columns(fit.model), rows) @ fit.coef.to_numpy() - np.cos(np.pi * GRID))


if __name__ == "__main__":
    for groups in (50, 10):
        errors = [centred_error(groups, replicate) for replicate in range(100)]
        print(f"{groups} groups: centred error {np.mean(errors):.6f} ± {np.std(errors, ddof=1) / 10:.6f}")
