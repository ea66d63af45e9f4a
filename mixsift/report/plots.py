"""The marks that plots are made of. Importing this module does not import matplotlib."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from mixsift.report.text import cell, wrap

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

GREY = "#8a929c"
_VECTOR_POINTS = 500
"""More points than this are stored as pixels, which keeps a report small."""
_DENSE_POINTS = 20_000
_RUG_TICKS = 100
_LINE_INCHES = 0.15


def label(text: object, width: int = 34, lines: int = 3) -> str:
    """A user's text, wrapped. One that is too long for `lines` loses its middle, as names often differ at the end."""
    found = wrap(cell(text), width)
    if len(found) > lines:
        whole = cell(text)
        cuts = (wrap(f"{whole[:half]}…{whole[-half:]}", width) for half in range(width * lines // 2, 0, -1))
        found = next((cut for cut in cuts if len(cut) <= lines), ["…"])
    return "\n".join(found)


def labels(names: Sequence[object], width: int = 34, lines: int = 3) -> list[str]:
    """A `label` for each name, made wider if cutting them would make two alike."""
    for wider in (width, 3 * width // 2, 2 * width, 3 * width):
        found = [label(name, wider, lines) for name in names]
        if len(set(found)) == len(set(map(cell, names))):
            break
    return found


def colours(count: int) -> list[Any]:
    """The style's colours, or a ramp when there are too few of them."""
    from matplotlib import colormaps, rcParams

    own = rcParams["axes.prop_cycle"].by_key()["color"]
    return own[:count] if count <= len(own) else list(colormaps["turbo"](np.linspace(0.05, 0.95, count)))


def panels(figure: Figure, count: int = 1, size: tuple[float, float] = (4.2, 3.2), **shared: Any) -> list[Axes]:
    """Size the figure for `count` axes of `size` inches, up to three in a row. `shared` is `sharex` or `sharey`."""
    across = 2 if count == 4 else min(count, 3)
    down = math.ceil(count / across)
    figure.set_size_inches(min(max(size[0] * across, 6.0), 11.0), size[1] * down)
    axes = list(figure.subplots(down, across, squeeze=False, **shared).flat)
    for spare in axes[count:]:
        spare.remove()
    return axes[:count]


def rows_height(names: Sequence[object]) -> float:
    """The inches that axes need to list `names` down their side."""
    lines = max((each.count("\n") + 1 for each in labels(names)), default=1)
    return 0.9 + max(len(names), 2) * (0.09 + _LINE_INCHES * lines)


def name_rows(axes: Axes, names: Sequence[object], width: int = 34, lines: int = 3) -> None:
    """List `names` down the side, the first at the top."""
    axes.set_yticks(range(len(names)), labels(names, width, lines))
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)


def titles(axes: Axes, x: object = "", y: object = "", title: object = "") -> None:
    axes.set(xlabel=label(x, 44), ylabel=label(y, 36), title=label(title, 40))


def legend(figure: Figure, handles: Sequence[Any], names: Sequence[object], title: object = "") -> None:
    """A legend right of the axes, for which the figure widens."""
    figure.set_figwidth(figure.get_figwidth() + 1.2)
    figure.legend(handles, labels(names, 22), title=label(title, 22), loc="outside right upper")


def footnote(figure: Figure, text: str) -> None:
    """A line or two of small print below the axes, for which the figure grows."""
    wrapped = label(text, int(12 * figure.get_figwidth()), 4)
    figure.set_figheight(figure.get_figheight() + _LINE_INCHES * (wrapped.count("\n") + 1))
    figure.supxlabel(wrapped, fontsize="small", color="#505b69")


def rug(axes: Axes, values: np.ndarray) -> None:
    """Ticks along the bottom where the data lie: at every value, or at evenly spaced quantiles of many."""
    at = np.unique(np.quantile(values, np.linspace(0, 1, min(len(values), _RUG_TICKS)), method="nearest"))
    axes.plot(at, np.full(len(at), 0.015), "|", color=GREY, markersize=5, transform=axes.get_xaxis_transform())


def intervals(axes: Axes, estimate: ArrayLike, lower: ArrayLike, upper: ArrayLike, null: float = 0.0) -> None:
    """One row for each estimate, with its interval and a line at `null`: a forest or a caterpillar."""
    rows = np.arange(np.size(estimate))
    crowded = len(rows) > _VECTOR_POINTS
    axes.axvline(null, color=GREY, linewidth=0.8, linestyle="--")
    axes.hlines(rows, lower, upper, color="C5" if crowded else "C0", linewidth=1.2, rasterized=crowded)
    axes.plot(estimate, rows, "o", color="C0", markersize=4 if len(rows) <= 60 else 1.5, rasterized=crowded)


def band(axes: Axes, x: ArrayLike, estimate: ArrayLike, lower: ArrayLike, upper: ArrayLike, colour: Any = "C0") -> Any:
    """A curve with its band. Returns the line, for a legend."""
    axes.fill_between(x, lower, upper, color=colour, alpha=0.18, linewidth=0)
    return axes.plot(x, estimate, color=colour)[0]


def points(axes: Axes, x: ArrayLike, y: ArrayLike, colour: Any = "C0") -> None:
    """A scatter whose points shrink and fade as they grow in number."""
    count = np.size(x)
    size, alpha = (4.0, 0.75) if count <= _VECTOR_POINTS else (2.0, 0.35) if count <= _DENSE_POINTS else (1.0, 0.2)
    axes.plot(
        x, y, "o", color=colour, markersize=size, markeredgewidth=0, alpha=alpha, rasterized=count > _VECTOR_POINTS
    )


def residual_scatter(axes: Axes, fitted: ArrayLike, residuals: ArrayLike) -> None:
    """Residuals against `fitted`, with their means in bins of about equal size."""
    x, y = np.asarray(fitted, float), np.asarray(residuals, float)
    axes.axhline(0, color=GREY, linewidth=0.8, linestyle="--")
    points(axes, x, y)
    count = min(len(x) // 15, 12)
    if count > 2:
        bins = np.searchsorted(np.quantile(x, np.arange(1, count) / count), x)
        sizes = np.bincount(bins)
        means = [np.bincount(bins, each)[sizes > 0] / sizes[sizes > 0] for each in (x, y)]
        axes.plot(*means, color="C1", marker=".")


def normal_quantiles(axes: Axes, values: ArrayLike) -> None:
    """A normal quantile plot of standardised `values`, with the line that they follow if the model holds."""
    from scipy.special import ndtri

    ordered = np.sort(np.asarray(values, float))
    axes.axline((0, 0), slope=1, color=GREY, linewidth=0.8, linestyle="--")
    points(axes, ndtri((np.arange(len(ordered)) + 0.5) / len(ordered)), ordered)
