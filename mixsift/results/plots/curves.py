"""Fitted curves drawn over their data."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from mixsift.curves.estimates import CurveEstimates
from mixsift.report import plots

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_PANELS = 24
_GRID = 300


def _along(fit: CurveEstimates) -> tuple[np.ndarray, str]:
    """What the rows are plotted against: the predictor, or the fitted values if there are several."""
    if len(fit.rows.columns) > 1:
        return fit.fitted.to_numpy(), "fitted"
    return next(iter(fit.rows.columns.values())), next(iter(fit.specification.predictors.values()))


def _grid(axes: Axes, fit: CurveEstimates) -> dict[str, np.ndarray]:
    """Where to draw the curve. A predictor that spans decades and crowds at its low end gets a log axis."""
    ((name, x),) = fit.rows.columns.items()
    if x.min() > 0 and x.max() > 100 * x.min() and np.median(x) < 0.1 * x.max():
        axes.set_xscale("log")
        return {name: np.geomspace(x.min(), x.max(), _GRID)}
    return {name: np.linspace(x.min(), x.max(), _GRID)}


def _draw(axes: Axes, fit: CurveEstimates, level: float, title: str = "") -> None:
    x, x_name = _along(fit)
    plots.points(axes, x, fit.rows.y, "black")
    plots.titles(axes, x_name, fit.specification.response, title)
    if len(fit.rows.columns) > 1:
        axes.plot([x.min(), x.max()], [x.min(), x.max()], color="C0")
        return
    grid = _grid(axes, fit)
    (at,) = grid.values()
    inner = fit.bands_at(grid, "confidence", level)
    plots.band(axes, at, inner["fit"], inner["lower"], inner["upper"])
    if fit.sample.weights is None:
        outer = fit.bands_at(grid, "prediction", level)
        axes.plot(at, outer[["lower", "upper"]], color="C0", linewidth=0.8, linestyle="--")
    (low, high), span = axes.get_ylim(), np.ptp(fit.rows.y)
    if span:
        axes.set_ylim(max(low, fit.rows.y.min() - span), min(high, fit.rows.y.max() + span))


def _residuals(axes: Axes, fit: CurveEstimates) -> None:
    x, x_name = _along(fit)
    plots.residual_scatter(axes, x, fit.rows.scale * fit.residuals.to_numpy())
    plots.titles(axes, x_name, "residual" if fit.sample.weights is None else "weighted residual")


def curve_and_residuals(fit: CurveEstimates, figure: Figure, level: float = 0.95) -> None:
    left, right = plots.panels(figure, 2, sharex=True)
    _draw(left, fit, level, fit.curve or "")
    _residuals(right, fit)


def residuals(fit: CurveEstimates, figure: Figure) -> None:
    left, right = plots.panels(figure, 2)
    scaled = fit.rows.scale * fit.residuals.to_numpy() / (fit.sigma or 1)
    plots.residual_scatter(left, fit.fitted, scaled)
    plots.titles(left, "fitted", "standardised residual")
    plots.normal_quantiles(right, scaled)
    plots.titles(right, "normal quantile", "standardised residual")


def group_curves(fits: Mapping[str, CurveEstimates], figure: Figure, level: float = 0.95) -> None:
    shown = list(fits.items())[:MOST_PANELS]
    for axes, (name, fit) in zip(plots.panels(figure, len(shown), (3.4, 2.4)), shown, strict=True):
        _draw(axes, fit, level, name)


def group_residuals(fits: Mapping[str, CurveEstimates], figure: Figure) -> None:
    shown = list(fits.items())[:MOST_PANELS]
    for axes, (name, fit) in zip(plots.panels(figure, len(shown), (3.4, 2.4)), shown, strict=True):
        _residuals(axes, fit)
        axes.set_title(plots.label(name))


def rival_curves(fits: Mapping[str, CurveEstimates], figure: Figure, top: int = 5) -> None:
    """The leading curves over the data, beside the residuals of the best. They share one predictor."""
    shown = dict(list(fits.items())[: max(top, 1)])
    best = next(iter(shown.values()))
    left, right = plots.panels(figure, 2, sharex=True)
    x, x_name = _along(best)
    plots.points(left, x, best.rows.y, "black")
    (at,) = _grid(left, best).values()
    lines = [
        left.plot(at, fit.curve_at(dict.fromkeys(fit.rows.columns, at)), zorder=3 if fit is best else 2)[0]
        for fit in shown.values()
    ]
    plots.titles(left, x_name, best.specification.response)
    _residuals(right, best)
    plots.legend(figure, lines, list(shown))
