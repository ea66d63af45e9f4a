"""Input past each limit of docs/limits.md, tried under a cap on memory and CPU time. All data are simulated.

    python benchmarks/past_limits.py

It prints how long each refusal takes, and its message. It exits 1 if any input is not refused.
"""

import resource
import sys
import time

import numpy as np
import pandas as pd

import mixsift as ms

MEMORY, SECONDS = 4 * 2**30, 120


def attempts():
    rng, n = np.random.default_rng(0), 20_000
    data = pd.DataFrame(rng.normal(size=(n, 70))).add_prefix("x")
    data = data.assign(y=rng.integers(2, size=n), g=rng.integers(50, size=n), name=[f"n{at}" for at in range(n)])
    data["many"] = [f"m{at}" for at in rng.integers(5_000, size=n)]
    crossed = pd.DataFrame(rng.integers(100_000, size=(1_000_000, 2)), columns=["a", "b"]).assign(y=rng.random(10**6))

    def xs(count, between=" + "):
        return between.join(f"x{at}" for at in range(count))

    def fit(terms, **options):
        return lambda: ms.fit(f"y ~ {terms}", data, **options)

    return {
        "formula length": fit("x0 + " * 1_000_000 + "x1"),
        "nested parentheses": fit("(" * 5_000 + "x0" + ")" * 5_000),
        "chained operators": fit("x0:" * 5_000 + "x1"),
        "one expression": fit("I(" + "x0+" * 3_000 + "x1)"),
        "terms, by *": fit(xs(60, "*")),
        "terms, by ^": fit(f"({xs(60)})^30"),
        "fixed columns": fit("many"),
        "fixed columns, by interaction": fit("many:name"),
        "polynomial": fit("poly(x0, 1000000)"),
        "spline": fit("ns(x0, df = 1000000)"),
        "random effects": fit(f"({xs(60)} | g)"),
        "random effects of a factor": fit("(many | g)"),
        "categories": lambda: ms.fit("many ~ x0", data, "multinomial"),
        "quadrature points": lambda: ms.Quadrature(10**9),
        "quadrature nodes": fit(f"({xs(9)} | g)", backend=ms.Quadrature(9)),
        "random structures": lambda: ms.select(f"y ~ ({xs(22)} | g)", data),
        "candidates": lambda: ms.select(f"y ~ {xs(70)}", data),
        "interlocking interactions": lambda: ms.select(f"y ~ ({xs(30)})^2", data),
        "curve parameters": lambda: ms.fit_curve("x0 ~ " + " + ".join(f"b{at} * x{at + 1}" for at in range(60)), data),
        "pairs in a contrast": lambda: ms.fit("x0 ~ x1", data).contrast("x1", at={"x1": range(1_000)}),
        "Dunnett's comparisons": lambda: ms.fit("x0 ~ x1", data).contrast(
            "x1", at={"x1": range(99)}, control=0, adjust="dunnett"
        ),
        "models in a table": lambda: ms.table([ms.fit("x0 ~ x1", data)] * 10_000),
        "size of a value": lambda: ms.fit("y ~ x0", data.assign(x0=data.x0 * 1e200)),
        "memory": lambda: ms.fit("y ~ (1 | a) + (1 | b)", crossed),
    }


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS, SECONDS))
    accepted = []
    for name, attempt in attempts().items():
        start = time.perf_counter()
        try:
            attempt()
            accepted.append(name)
        except ms.MixsiftError as error:
            print(f"{time.perf_counter() - start:5.2f} s  {name}: {error}", flush=True)
    sys.exit(f"Not refused: {', '.join(accepted)}" if accepted else 0)
