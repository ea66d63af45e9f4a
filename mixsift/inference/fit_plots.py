"""The plots of one fit."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from mixsift.report import plots
from mixsift.report.presentable import Plot

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from mixsift.inference.fit import Fit


def plots_of(fit: Fit) -> dict[str, Plot]:
    """The plots that apply to `fit`."""
    found = {}
    if len(fit.coef):
        found["coefficients"] = Plot("Coefficients with 95% intervals, on the scale of the link.", partial(forest, fit))
    return found


def forest(fit: Fit, figure: Figure, level: float = 0.95, intercept: bool = False) -> None:
    """Intercepts are left out, as they dwarf the slopes, unless there is nothing else."""
    table = fit.tidy(level)
    slopes = np.array([bool(column.term) for column in fit.problem.columns(fit.model)] * len(fit.likelihood.logits))
    table = table if intercept or not slopes.any() else table[slopes]
    (axes,) = plots.panels(figure, size=(7, plots.rows_height(list(table.index))))
    finite = np.isfinite(table["se"].to_numpy())
    plots.intervals(axes, table["estimate"].where(finite), table["low"], table["high"])
    for row in np.flatnonzero(~finite).tolist():
        axes.annotate("no finite estimate", (0.02, row), xycoords=("axes fraction", "data"), va="center", color="C1")
    plots.name_rows(axes, list(table.index))
    plots.titles(axes, f"Coefficient, with {100 * level:g}% interval")
