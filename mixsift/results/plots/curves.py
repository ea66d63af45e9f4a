"""Fitted curves drawn over their data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from mixsift.curves.estimates import CurveEstimates
from mixsift.curves.specification import Specification
from mixsift.errors import unknown
from mixsift.report import plots

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_PANELS = 24
PANEL = (3.4, 2.4)
_GRID = 300


def named_predictor(specification: Specification, x: object) -> str:
    """The curve's name for the predictor that the user calls `x`."""
    known = {variable.strip("`"): name for name, variable in specification.predictors.items()}
    if str(x).strip("`") not in known:
        raise unknown("predictor of this curve called", x, known)
    return known[str(x).strip("`")]


def series_of(others: Sequence[np.ndarray], n: int) -> np.ndarray:
    """A code for each row, shared by the rows that agree in all of `others`."""
    return np.unique(np.array([np.zeros(n), *others]), axis=1, return_inverse=True)[1].ravel()


def _series(fit: CurveEstimates, name: str) -> np.ndarray:
    return series_of([values for other, values in fit.rows.columns.items() if other != name], fit.nobs)


def _axis(fit: CurveEstimates, x: object = None) -> str | None:
    """The predictor that the user names, or that leaves the rows in the fewest series; None if those are too short."""
    if x is not None:
        return named_predictor(fit.specification, x)
    name = min(fit.rows.columns, key=lambda each: _series(fit, each).max())
    return name if 3 * _series(fit, name).max() < fit.nobs else None


def _along(fit: CurveEstimates, name: str | None) -> tuple[np.ndarray, str]:
    if name is None:
        return fit.fitted.to_numpy(), "fitted"
    return fit.rows.columns[name], fit.specification.predictors[name]


def grid_over(axes: Axes, x: np.ndarray) -> np.ndarray:
    """Where to draw the curve. A predictor that spans decades and crowds at its low end gets a log axis."""
    if x.min() > 0 and x.max() > 100 * x.min() and np.median(x) < 0.1 * x.max():
        axes.set_xscale("log")
        return np.geomspace(x.min(), x.max(), _GRID)
    return np.linspace(x.min(), x.max(), _GRID)


def _draw(
    axes: Axes, fit: CurveEstimates, level: float, name: str | None, title: str, shown: Any = slice(None)
) -> None:
    """The rows `shown`, with the curve if they differ in the predictor `name` alone, or else with fitted values."""
    (x, x_name), rows = _along(fit, name), fit.rows.take(shown)
    plots.points(axes, x[shown], rows.y, "black")
    plots.titles(axes, x_name, fit.specification.response, title)
    if name is None:
        axes.plot([x.min(), x.max()], [x.min(), x.max()], color="C0")
        return
    if np.ptp(_series(fit, name)[shown]):
        plots.points(axes, x[shown], fit.fitted.to_numpy()[shown], "C0")
        return
    at = grid_over(axes, x)
    grid = {other: np.full(len(at), values[0]) for other, values in rows.columns.items()} | {name: at}
    inner = fit.bands_at(grid, "confidence", level)
    plots.band(axes, at, inner["fit"], inner["lower"], inner["upper"])
    if fit.sample.weights is None:
        outer = fit.bands_at(grid, "prediction", level)
        axes.plot(at, outer[["lower", "upper"]], color="C0", linewidth=0.8, linestyle="--")
    (low, high), span = axes.get_ylim(), np.ptp(fit.rows.y)
    if span:
        axes.set_ylim(max(low, fit.rows.y.min() - span), min(high, fit.rows.y.max() + span))


def _residuals(axes: Axes, fit: CurveEstimates, name: str | None) -> None:
    x, x_name = _along(fit, name)
    plots.residual_scatter(axes, x, fit.rows.scale * fit.residuals.to_numpy())
    plots.titles(axes, x_name, "residual" if fit.sample.weights is None else "weighted residual")


def curve_and_residuals(fit: CurveEstimates, figure: Figure, level: float = 0.95, x: str | None = None) -> None:
    """With several predictors, each series of rows that agree in the others has a panel."""
    name = _axis(fit, x)
    series = _series(fit, name) if name else np.zeros(fit.nobs, int)
    if not 0 < 3 * series.max() < fit.nobs:
        left, right = plots.panels(figure, 2, sharex=True)
        _draw(left, fit, level, name, fit.curve or "")
        _residuals(right, fit, name)
        return
    others = {
        fit.specification.predictors[other]: values for other, values in fit.rows.columns.items() if other != name
    }
    for code, axes in enumerate(plots.panels(figure, min(series.max() + 1, MOST_PANELS), PANEL)):
        title = ", ".join(f"{other} = {values[series == code][0]:g}" for other, values in others.items())
        _draw(axes, fit, level, name, title, series == code)
    note_panels(figure, series.max() + 1)


def note_panels(figure: Figure, count: int) -> None:
    if count > MOST_PANELS:
        plots.footnote(figure, f"The first {MOST_PANELS} of {count:,} are shown.")


def residuals(fit: CurveEstimates, figure: Figure) -> None:
    residual_checks(fit.fitted, fit.rows.scale * fit.residuals.to_numpy() / (fit.sigma or 1), figure)


def residual_checks(fitted: ArrayLike, scaled: ArrayLike, figure: Figure) -> None:
    left, right = plots.panels(figure, 2)
    plots.residual_scatter(left, fitted, scaled)
    plots.titles(left, "fitted", "standardised residual")
    plots.normal_quantiles(right, scaled)
    plots.titles(right, "normal quantile", "standardised residual")


def group_curves(fits: Mapping[str, CurveEstimates], figure: Figure, level: float = 0.95, x: str | None = None) -> None:
    shown = list(fits.items())[:MOST_PANELS]
    for axes, (name, fit) in zip(plots.panels(figure, len(shown), PANEL), shown, strict=True):
        _draw(axes, fit, level, _axis(fit, x), name)


def group_residuals(fits: Mapping[str, CurveEstimates], figure: Figure) -> None:
    shown = list(fits.items())[:MOST_PANELS]
    for axes, (name, fit) in zip(plots.panels(figure, len(shown), PANEL), shown, strict=True):
        _residuals(axes, fit, _axis(fit))
        axes.set_title(plots.label(name))


def rival_curves(fits: Mapping[str, CurveEstimates], figure: Figure, top: int = 5) -> None:
    """The leading curves over the data, beside the residuals of the best. They share one predictor."""
    shown = dict(list(fits.items())[: max(top, 1)])
    best = next(iter(shown.values()))
    left, right = plots.panels(figure, 2, sharex=True)
    x, x_name = _along(best, _axis(best))
    plots.points(left, x, best.rows.y, "black")
    at = grid_over(left, x)
    lines = [
        left.plot(at, fit.curve_at(dict.fromkeys(fit.rows.columns, at)), zorder=3 if fit is best else 2)[0]
        for fit in shown.values()
    ]
    plots.titles(left, x_name, best.specification.response)
    _residuals(right, best, _axis(best))
    plots.legend(figure, lines, list(shown))
