"""The figure of a model's checks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from mixsift.data.frames import Labels
from mixsift.inference.diagnostics.autocorrelation import Correlogram
from mixsift.inference.diagnostics.findings import Finding
from mixsift.inference.diagnostics.groups import drawn_effects, influences
from mixsift.inference.diagnostics.observations import observations
from mixsift.inference.diagnostics.residuals import predictors
from mixsift.inference.diagnostics.simulated import Total, totals
from mixsift.inference.fitted import Fitted
from mixsift.report import plots

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

CAPTION = (
    "The model's checks. Under a true model, each point of a line lies in its grey envelope 95% of the time. "
    "Beside a predictor, the lines are the residuals' quartiles. A title names the checks that fail."
)
_MOST_PREDICTORS, _MOST_EFFECTS, _MOST_BINS, _NAMED_LEVELS, _MOST_POINTS = 8, 4, 10, 12, 2_000
_ENVELOPE: dict[str, Any] = {"color": plots.GREY, "alpha": 0.3, "linewidth": 0}
_TAILS = np.array([[0.025], [0.975]])


def overview(
    fit: Fitted,
    found: Sequence[Finding],
    alpha: float,
    seed: int,
    lags: Correlogram | None,
    refits: bool,
    figure: Figure,
) -> None:
    seen, failed = observations(fit, seed), [each for each in found if each.result(alpha) == "fails"]
    ran = {each.check for each in found if each.result(alpha) != "not run"}

    def failures(*checks: str, of: str | None = None) -> list[str]:
        return list(dict.fromkeys(each.check for each in failed if each.check in checks and of in (None, each.of)))

    panels: list[tuple[Callable[[Axes], None], list[str]]] = [
        (partial(_quantiles, seen.residuals, "Quantile residual"), failures("distribution", "outliers"))
    ]
    if ran & {"dispersion", "zeros"}:
        panels += [(partial(_total, total, name), failures(name)) for name, total in totals(fit, seed).items()]
    along = [
        (partial(_beside, name, value, seen.residuals), failures("trend", "spread", of=name))
        for name, value in predictors(seen).items()
    ]
    effects = [
        (partial(_quantiles, np.sort(draws).mean(axis=0), name), failures("random effects", of=name))
        for name, draws in drawn_effects(seen).items()
    ]
    for some, most in ((along, _MOST_PREDICTORS), (effects, _MOST_EFFECTS)):
        panels += sorted(some, key=lambda each: not each[1])[:most] if len(some) > most else some
    if refits and "influence" in ran:
        panels.append((partial(_influence, fit), failures("influence")))
    if lags:
        panels.append((partial(_lags, lags), failures("autocorrelation")))
    for axes, (draw, names) in zip(plots.panels(figure, len(panels), (3.3, 2.5)), panels, strict=True):
        draw(axes)
        axes.set_title(f"Fails: {', '.join(names)}" * bool(names), color="C1")
    if len(along) > _MOST_PREDICTORS or len(effects) > _MOST_EFFECTS:
        plots.footnote(figure, "Some predictors or effects have no panel. The table has them all.")


def _order_envelope(rank: np.ndarray, count: np.ndarray | int) -> np.ndarray:
    """(2, ...): the limits of the value with this rank, from 1, among `count` standard normal ones."""
    from scipy.special import betaincinv, ndtri

    return np.asarray(ndtri(betaincinv(rank, count + 1 - rank, _TAILS)))


def _quantiles(values: np.ndarray, name: str, axes: Axes) -> None:
    from scipy.special import ndtr, ndtri

    n = len(values)
    reach = ndtri(0.5 / n)
    ranks = np.unique((ndtr(np.linspace(reach, -reach, 200)) * n + 0.5).round().clip(1, n))
    axes.fill_between(ndtri((ranks - 0.5) / n), *_order_envelope(ranks, n), **_ENVELOPE)
    plots.normal_quantiles(axes, values)
    plots.titles(axes, "Normal quantile", name)


def _total(total: Total, name: str, axes: Axes) -> None:
    edges = np.linspace(max(total.expected - 4 * total.sd, 0), max(total.expected, 0) + 5 * total.sd, 120)
    below = total.below(edges)
    middles, heights = (edges[1:] + edges[:-1]) / 2, np.diff(below)
    axes.plot(middles, heights, color=plots.GREY)
    axes.fill_between(middles, heights, where=(below[1:] > _TAILS[0]) & (below[:-1] < _TAILS[1]), **_ENVELOPE)
    axes.axvline(total.observed, color="C0")
    axes.set(yticks=[], ylim=(0, None))
    plots.titles(axes, f"{'Zeros' if name == 'zeros' else 'Mean square'}: observed, and as simulated")


def _beside(name: str, value: np.ndarray | Labels, residuals: np.ndarray, axes: Axes) -> None:
    """The residuals, and their quartiles in each level or in bins of about equal size."""
    rng = np.random.default_rng(0)
    if isinstance(value, Labels):
        bins, x = value.codes, value.codes + rng.uniform(-0.25, 0.25, len(residuals))
        if len(value.levels) <= _NAMED_LEVELS:
            axes.set_xticks(range(len(value.levels)), plots.labels(value.levels, 10, 2), fontsize="small")
            axes.tick_params(axis="x", rotation=90 * (len(value.levels) > 4))
    else:
        count, x = min(max(len(value) // 25, 2), _MOST_BINS), value
        bins = np.searchsorted(np.quantile(value, np.arange(1, count) / count), value)
        if len(distinct := np.unique(value)) <= _MOST_BINS:
            bins = np.searchsorted(distinct, value)
    shown = rng.permutation(len(x))[:_MOST_POINTS]
    plots.points(axes, x[shown], residuals[shown], "C5")
    used, counts = np.unique(bins, return_counts=True)
    centres = used if isinstance(value, Labels) else np.bincount(bins, x)[used] / counts
    ordered = residuals[np.lexsort([residuals, bins])]
    for share in (0.25, 0.5, 0.75):
        ranks = np.round(share * (counts + 1)).clip(1, counts).astype(int)
        low, high = _order_envelope(ranks, counts)
        if isinstance(value, Labels):
            axes.bar(centres, high - low, 0.7, low, zorder=2, **_ENVELOPE)
        else:
            axes.fill_between(centres, low, high, zorder=2, **_ENVELOPE)
        style = "_" if isinstance(value, Labels) else "-"
        axes.plot(centres, ordered[np.cumsum(counts) - counts + ranks - 1], style, color="C0", markersize=14)
    axes.use_sticky_edges = False
    plots.titles(axes, name, "Quantile residual")


def _influence(fit: Fitted, axes: Axes) -> None:
    table = influences(fit).sort_values("change", key=np.abs, ascending=False).head(10)
    axes.axvspan(-1, 1, **_ENVELOPE)
    axes.plot(table.change, np.arange(len(table)), "o", markersize=4)
    several = table.group.nunique() > 1
    plots.name_rows(axes, list(table.group + " " + table.level if several else table.level), 18, 1)
    axes.tick_params(axis="y", labelsize="small")
    plots.titles(axes, "Largest change without it, in SEs", "" if several else table.group.iloc[0])


def _lags(lags: Correlogram, axes: Axes) -> None:
    at = np.arange(1, len(lags.observed) + 1)
    low, high = np.quantile(lags.simulated, _TAILS[:, 0], axis=0)
    axes.bar(at, high - low, 0.7, low, **_ENVELOPE)
    axes.plot(at, lags.observed, "o-", markersize=4)
    axes.use_sticky_edges = False
    axes.set_xticks(at)
    plots.titles(axes, "Lag", "Correlation of residuals")
