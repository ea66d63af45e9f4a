"""The plots of one fit."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from mixsift.distributions import normal_multiplier
from mixsift.inference.fitted import Fitted
from mixsift.inference.hypotheses.wald import tidy
from mixsift.inference.multilevel.summaries import ranef
from mixsift.inference.prediction.left_out import left_out, quantile_residuals
from mixsift.report import plots
from mixsift.report.result import Plot
from mixsift.results.plots.effects import MOST_PANELS, effects, predictor_columns

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


_NAMED_GROUPS, _MOST_GROUPS = 60, 2_000
_MOST_RESIDUALS = 200_000


def plots_of(fit: Fitted) -> dict[str, Plot]:
    """The plots that apply to `fit`."""
    found = {}
    if len(fit.coef):
        found["coefficients"] = Plot("Coefficients with 95% intervals, on the scale of the link.", partial(forest, fit))
    if predictor_columns(fit):
        found["effects"] = Plot(
            "Marginal means over each predictor, with those that it interacts with.", partial(effects, fit)
        )
    if fit.model.formula.bars:
        found["groups"] = Plot("Each group's estimated effects, in order.", partial(caterpillar, fit))
    caption = (
        "Quantile residuals and fitted values, each given the other rows. Under a true model they are standard normal: "
        "level on the left, where the line joins their means, and along the diagonal on the right."
    )
    return found | {"residuals": Plot(caption, partial(residuals, fit))}


def forest(fit: Fitted, figure: Figure, level: float = 0.95, intercept: bool = False) -> None:
    """Intercepts are left out, as they dwarf the slopes, unless there is nothing else."""
    table = tidy(fit, level)
    is_slope = np.array([bool(term) for _, term in fit.problem.coefficient_terms(fit.model)], bool)
    table = table if intercept or not is_slope.any() else table[is_slope]
    (axes,) = plots.panels(figure, size=(7, plots.rows_height(list(table.index))))
    finite = np.isfinite(table["se"].to_numpy())
    plots.intervals(axes, table["estimate"].where(finite), table["lower"], table["upper"])
    for row in np.flatnonzero(~finite).tolist():
        axes.annotate(
            "no finite estimate", (0.02, row), xycoords=("axes fraction", "data"), va="center", color=plots.GREY
        )
    plots.name_rows(axes, list(table.index))
    plots.titles(axes, f"Coefficient, with {100 * level:g}% interval")


def caterpillar(fit: Fitted, figure: Figure, group: str | None = None, level: float = 0.95) -> None:
    """A panel for each effect. The groups of a factor keep the order of its first effect, if they are named."""
    multiplier = normal_multiplier(level)
    table = ranef(fit, group)
    table["repeat"] = table.groupby(["group", "term", "level"]).cumcount()
    parts = list(table.groupby(["group", "term", "repeat"], sort=False))
    shown = parts[:MOST_PANELS]
    named = [list(part["level"]) for _, part in shown if len(part) <= _NAMED_GROUPS]
    height = max([3.0, *(1.1 + 0.13 * len(levels) for levels in named)])
    orders: dict[str, np.ndarray] = {}
    for axes, ((name, term, _), part) in zip(plots.panels(figure, len(shown), (3.5, height)), shown, strict=True):
        order = np.argsort(-part["estimate"].to_numpy(), kind="stable")
        if len(part) > _NAMED_GROUPS:
            _many_groups(axes, part.iloc[order[::-1]], multiplier)
            plots.titles(axes, f"{len(part):,} levels of {name}, by rank", term)
            continue
        part = part.iloc[orders.setdefault(name, order)]
        half = multiplier * part["sd"]
        plots.intervals(axes, part["estimate"], part["estimate"] - half, part["estimate"] + half)
        plots.name_rows(axes, list(part["level"]), 24, 1)
        axes.tick_params(axis="y", labelsize="small")
        plots.titles(axes, term, name)
    spread = f"Intervals are ±{multiplier:.2f} SDs of each effect, given the data."
    spread += " Those in orange exclude zero." * (len(named) < len(shown))
    plots.footnote(figure, spread + f" These are {len(shown)} of {len(parts)} effects." * (len(parts) > len(shown)))


def _many_groups(axes: Axes, ordered: pd.DataFrame, multiplier: float) -> None:
    """Ranks along the bottom, with the few lowest and highest groups named."""
    ranks = np.linspace(0, len(ordered) - 1, min(len(ordered), _MOST_GROUPS)).round().astype(int)
    estimate, half = ordered["estimate"].to_numpy()[ranks], multiplier * ordered["sd"].to_numpy()[ranks]
    colours, width = np.where(np.abs(estimate) > half, "#e8914f", "#a9c6df"), max(min(150 / len(ranks), 1.2), 0.25)
    axes.vlines(ranks + 1, estimate - half, estimate + half, colours.tolist(), linewidth=width, rasterized=True)
    axes.axhline(0, color=plots.GREY, linewidth=0.8, linestyle="--")
    axes.plot(ranks + 1, estimate, color="C0", linewidth=1.4)
    axes.margins(y=0.12)
    lowest, highest = (", ".join(plots.labels(list(each["level"][:3]), 12, 1)) for each in (ordered, ordered[::-1]))
    axes.text(0.03, 1, f"Highest: {highest}", transform=axes.transAxes, fontsize="small", va="top")
    axes.text(0.99, 0.02, f"Lowest: {lowest}", transform=axes.transAxes, fontsize="small", ha="right")


def residuals(fit: Fitted, figure: Figure, seed: int = 0) -> None:
    """A row with a frequency weight counts that many times, as each of its observations has a residual."""
    family, rng = fit.likelihood, np.random.default_rng(seed)
    total = int(family.frequencies.sum())
    drawn = np.arange(total) if total <= _MOST_RESIDUALS else rng.choice(total, _MOST_RESIDUALS, replace=False)
    rows = np.searchsorted(np.cumsum(family.frequencies), drawn, side="right")
    given = left_out(fit).take(rows)
    found = quantile_residuals(family.on_rows(rows), given, fit.estimate.extra, rng)
    mean = family.mean(given.eta, fit.estimate.extra).T
    mean = mean if family.categorical else mean[:, 0]
    fitted = mean if mean.ndim == 1 else mean @ np.arange(1, mean.shape[1] + 1)
    left, right = plots.panels(figure, 2, (3.8, 3.1))
    plots.residual_scatter(left, fitted, found)
    plots.titles(left, "Fitted value" if mean.ndim == 1 else "Expected number of the category", "Quantile residual")
    plots.normal_quantiles(right, found)
    plots.titles(right, "Normal quantile")
    if total > len(rows):
        plots.footnote(figure, f"A random {len(rows):,} of the {total:,} observations.")
