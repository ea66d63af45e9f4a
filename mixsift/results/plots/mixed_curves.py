"""A mixed curve drawn over its data."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from mixsift.curves.mixed import predictions
from mixsift.curves.mixed.estimates import MixedEstimates
from mixsift.curves.mixed.study import Points
from mixsift.distributions import normal_multiplier
from mixsift.formulas.variables import columns_used
from mixsift.report import plots
from mixsift.report.text import cell
from mixsift.results.plots.curves import (
    MOST_PANELS,
    PANEL,
    grid_over,
    named_predictor,
    note_panels,
    residual_checks,
    series_of,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def _series(fit: MixedEstimates, name: str) -> np.ndarray:
    """A code for the rows that lie on one line when drawn against the predictor `name`."""
    columns, x, codes = fit.study.points
    return series_of([codes, *x, *(values for other, values in columns.items() if other != name)], fit.nobs)


def _axis(fit: MixedEstimates, x: object) -> str:
    """The predictor that the user names, or the one that varies most within groups."""
    if x is not None:
        return named_predictor(fit.specification, x)
    return min(fit.study.points.columns, key=lambda name: _series(fit, name).max())


def _line(axes: Axes, fit: MixedEstimates, name: str, row: int) -> Points:
    """Points along the predictor `name`, which are otherwise like this row."""
    at = grid_over(axes, fit.study.points.columns[name])
    points = fit.study.points.take(np.full(len(at), row))
    return points._replace(columns={**points.columns, name: at})


def _title(fit: MixedEstimates, name: str, row: int) -> str:
    if fit.n_groups:
        return f"{fit.structure.group_name} {fit.study.groups.levels[fit.study.groups.codes[row]]}"
    others = [variable for other, variable in fit.specification.predictors.items() if other != name]
    shown = fit.sample.frame[columns_used([*others, *fit.structure.variables], fit.sample.frame)]
    return ", ".join(f"{column} = {cell(values.iloc[row])}" for column, values in shown.items())


def group_curves(fit: MixedEstimates, figure: Figure, level: float = 0.95, x: str | None = None) -> None:
    """A panel for each group; without groups, for each set of covariates."""
    name = _axis(fit, x)
    series, along, y = _series(fit, name), fit.study.points.columns[name], fit.study.rows.y
    panel = fit.study.groups.codes if fit.n_groups else series * (3 * series.max() < fit.nobs)
    count = panel.max() + 1
    for code, axes in enumerate(plots.panels(figure, min(count, MOST_PANELS), PANEL if count > 1 else (6, 4))):
        rows = np.flatnonzero(panel == code)
        plots.points(axes, along[rows], y[rows], "black")
        title = _title(fit, name, rows[0]) if count > 1 else ""
        plots.titles(axes, fit.specification.predictors[name], fit.specification.response, title)
        firsts = rows[np.unique(series[rows], return_index=True)[1]]
        if 2 * len(firsts) > max(len(rows), 2):
            plots.points(axes, along[rows], fit.fitted.to_numpy()[rows], "C0")
            continue
        for row in firsts:
            line = _line(axes, fit, name, row)
            own, _, lower, upper = predictions.bands_at(fit, line, "conditional", "confidence", level).T
            plots.band(axes, line.columns[name], own, lower, upper)
            if fit.n_groups:
                typical = fit.study.curve(fit.estimate.theta, line)
                axes.plot(line.columns[name], typical, color=plots.GREY, linewidth=1, linestyle="--")
        axes.set_ylim(y.min() - 0.08 * np.ptp(y), y.max() + 0.08 * np.ptp(y))
    note_panels(figure, count)


def residuals(fit: MixedEstimates, figure: Figure) -> None:
    residual_checks(fit.fitted, fit.standardised_residuals, figure)


def effects(fit: MixedEstimates, figure: Figure, level: float = 0.95) -> None:
    """Each varying parameter's effects in order, with their conditional intervals."""
    table, multiplier = predictions.ranef(fit), normal_multiplier(level)
    names = fit.structure.varying
    height = plots.rows_height(fit.study.groups.levels) if fit.n_groups <= 40 else 4.0
    for axes, name in zip(plots.panels(figure, len(names), (3.4, height)), names, strict=True):
        own = table[table["term"] == name].sort_values("estimate", ascending=False)
        margin = multiplier * own["sd"]
        plots.intervals(axes, own["estimate"], own["estimate"] - margin, own["estimate"] + margin)
        plots.name_rows(axes, list(own["level"])) if fit.n_groups <= 40 else axes.set_yticks([])
        plots.titles(axes, f"effect on {name}", fit.structure.group_name)


def importance(weights: pd.Series, figure: Figure) -> None:
    (axes,) = plots.panels(figure, 1, (6, plots.rows_height(list(weights.index))))
    axes.barh(range(len(weights)), weights, color="C0")
    plots.name_rows(axes, list(weights.index))
    axes.set(xlim=(0, 1), xlabel="summed weight")
