"""How the time and memory of every public call grow with ten times the rows, on simulated data.

    python benchmarks/growth.py [SHAPE ...]

The rows grow once within the same groups, and once by adding groups. Memory is the peak of Python's and NumPy's
allocations; the kernels make none.
"""

from timing import timed  # isort: skip

import sys
import tempfile
import tracemalloc
from pathlib import Path

import pandas as pd
from every_call import calls, simulated

ROWS, GROUPS = 5_000, 100
SHAPES = {
    "gaussian": ("gaussian", "x1 + x2 + (1 + x1 | g)"),
    "binary": ("binomial", "x1 + x2 + (1 + x1 | g)"),
    "ordinal": ("ordinal", "x1 + x2 + (1 | g)"),
    "nominal": ("multinomial", "x1 + x2 + (1 | g)"),
    "nested counts": ("negbin1", "x1 + x2 + (1 | g/k)"),
    "crossed gaussian": ("gaussian", "x1 + x2 + (1 | g) + (1 | f)"),
    "crossed binary": ("binomial", "x1 + x2 + (1 | g) + (1 | f)"),
}


def peak_megabytes(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def costs(family, terms, n, groups, folder):
    found = calls(simulated(family, n, groups), f"y ~ {terms}", family, folder, backend="laplace")
    measured = {name: (timed(call, 0.3)[0], peak_megabytes(call)) for name, call in found.items()}
    return pd.DataFrame(measured, ["time", "memory"]).T


if __name__ == "__main__":
    print("| shape | ten times the | time: median | most | memory: median | most |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        for shape in sys.argv[1:] or SHAPES:
            usual = costs(*SHAPES[shape], ROWS, GROUPS, Path(directory))
            for what, groups in (("rows a group", GROUPS), ("groups", 10 * GROUPS)):
                ratios = costs(*SHAPES[shape], 10 * ROWS, groups, Path(directory)) / usual
                cells = [f"{each.median():.1f}× | {each.max():.1f}× ({each.idxmax()})" for _, each in ratios.items()]
                print(f"| {shape} | {what} | {' | '.join(cells)} |", flush=True)
