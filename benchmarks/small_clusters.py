"""The bias of the people's SD in simulated crossed binary designs, by default and by Laplace.

python benchmarks/small_clusters.py [REPEATS]
"""

import sys

import numpy as np
import pandas as pd

import mixsift as ms

PEOPLE, ITEMS = 600, 30
FORMULA = "y ~ x + (1 | person) + (1 | item)"


def draw(rows, sd, seed):
    """The table, and the SD of the effects that were drawn."""
    rng = np.random.default_rng([rows, seed])
    person = np.repeat(np.arange(PEOPLE), rows)
    item = rng.random((PEOPLE, ITEMS)).argsort(axis=1)[:, :rows].ravel()
    x, effects = rng.normal(size=len(person)), sd * rng.normal(size=PEOPLE)
    eta = 0.5 * x + effects[person] + 0.7 * rng.normal(size=ITEMS)[item]
    y = (eta + rng.logistic(size=len(x)) > 0).astype(int)
    return pd.DataFrame({"y": y, "x": x, "person": person, "item": item}), effects.std()


def errors(rows, sd, seed):
    data, drawn = draw(rows, sd, seed)
    fits = (ms.fit(FORMULA, data, backend=backend) for backend in ("auto", "laplace"))
    return [fit.random_sd.filter(like="person").iloc[0] / drawn - 1 for fit in fits]


if __name__ == "__main__":
    repeats = int(sys.argv[1]) if sys.argv[1:] else 100
    print("rows  SD  default  Laplace  standard error")
    for sd in (1, 2):
        for rows in (2, 3, 5):
            found = np.array([errors(rows, sd, seed) for seed in range(repeats)])
            (default, laplace), error = found.mean(axis=0), found[:, 0].std() / np.sqrt(repeats)
            print(f"{rows:>4}  {sd:>2}  {default:>7.1%}  {laplace:>7.1%}  {error:>7.1%}", flush=True)
