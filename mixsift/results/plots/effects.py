"""Predicted curves and category probabilities, with their bands."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mixsift.data.frames import label
from mixsift.errors import MixsiftError, listing, unknown
from mixsift.formulas.expressions import averaged_within
from mixsift.formulas.variables import columns_used
from mixsift.inference.fitted import Fitted
from mixsift.inference.prediction.grids import distinct_values
from mixsift.inference.prediction.predicting import effect
from mixsift.report import plots

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


MOST_PANELS = 12
_MOST_LINES = 8
_POINTS = 101
_NAMED_LEVELS = 24


def predictor_columns(fit: Fitted) -> list[str]:
    """The columns of the data that the fixed terms read."""
    parts = fit.model.formula.mean_and_parts[: 1 if fit.likelihood.mean_is_inverse_link else None]
    variables = dict.fromkeys(name for part in parts for term in part.terms for name in term)
    columns = columns_used(variables, fit.problem.design.frame.iloc[:0])
    return [name for name in columns if name not in averaged_within(variables)]


def effects(
    fit: Fitted,
    figure: Figure,
    variable: str | Sequence[str] | None = None,
    by: str | None = None,
    at: Mapping[str, Any] | None = None,
    scale: str = "response",
    groups: str = "typical",
    level: float = 0.95,
) -> None:
    """A panel for each variable, and a line for each category or each value of `by`. With both, `by` splits panels."""
    at = dict(at or {})
    if any(pd.api.types.is_list_like(value) for name, value in at.items() if name != by):
        raise MixsiftError("at= takes one value for each column. To draw several, name that column in by= as well.")
    free = [name for name in predictor_columns(fit) if name != by and name not in at]
    names = free[:MOST_PANELS] if variable is None else [variable] if isinstance(variable, str) else list(variable)
    if not names:
        raise MixsiftError("No predictor is left to plot the effect of.")
    if by is not None and by not in at:
        at[by] = _values_of(fit, by)
    panels = []
    held: dict[str, Any] = {}
    for name in names:
        table = effect(fit, name, at=at, points=_POINTS, scale=scale, groups=groups, level=level)
        held |= table.attrs["held"]
        panels += _panels(table, name, by, list(at))
    has_categories = "category" in table
    all_axes = plots.panels(figure, len(panels), (3.4, 2.9), sharey=True)
    for axes, (name, title, lines) in zip(all_axes, panels, strict=True):
        handles = _draw(axes, lines, fit.problem.design.frame.get(name))
        plots.titles(axes, name, _quantity(fit, scale) * axes.get_subplotspec().is_first_col(), title)  # type: ignore[union-attr]
    if len(lines) > 1:
        plots.legend(figure, handles, list(lines), fit.model.formula.response if has_categories else by)
    held |= {name: value for name, value in at.items() if name != by}
    shown = (
        f"{name} = {value:.4g}" if isinstance(value, float) else f"{name} = {label(value)}"
        for name, value in held.items()
    )
    notes = [
        f"With {100 * level:g}% intervals",
        fit.likelihood.description * ("event" in fit.likelihood.options),
        {"typical": "for a typical group", "population": "averaged over groups"}.get(groups, "")
        * bool(fit.model.formula.bars),
        f"where not varied, {listing(shown, MOST_PANELS)}" * bool(held),
        f"the first {MOST_PANELS} of {len(free)} predictors" * (variable is None and len(free) > MOST_PANELS),
    ]
    plots.footnote(figure, "; ".join(filter(None, notes)) + ".")


def _values_of(fit: Fitted, name: str) -> list[Any]:
    """Every value of a column that has few, and otherwise a low, a middle and a high one."""
    frame = fit.problem.design.frame
    if name not in frame:
        raise unknown("predictor", name, predictor_columns(fit))
    distinct = distinct_values(frame[name])
    if len(distinct) <= _MOST_LINES:
        return distinct
    if not pd.api.types.is_numeric_dtype(frame[name]):
        raise MixsiftError(f"{name} has {len(distinct):,} levels. Choose a few, as in at={{{name!r}: [...]}}.")
    return list(dict.fromkeys(frame[name].quantile([0.1, 0.5, 0.9], interpolation="nearest").tolist()))


def _panels(
    table: pd.DataFrame, name: str, by: str | None, fixed: list[str]
) -> list[tuple[str, str, dict[str, pd.DataFrame]]]:
    """Each panel's variable and title, and its lines by name. The table starts with the variable, then `fixed`."""

    def split(rows: pd.DataFrame, column: Any) -> dict[str, pd.DataFrame]:
        parts = rows.groupby(column, sort=False, observed=True)
        return {f"{key:.6g}" if isinstance(key, float) else label(key): part for key, part in parts}

    parts = {"": table} if by is None else split(table, table.columns[1 + fixed.index(by)])
    if "category" not in table:
        return [(name, "", parts)]
    return [(name, f"{by} = {key}" * (by is not None), split(part, "category")) for key, part in parts.items()]


def _draw(axes: Axes, lines: dict[str, pd.DataFrame], observed: pd.Series | None) -> list[Any]:
    handles = []
    for at, (line, colour) in enumerate(zip(lines.values(), plots.colours(len(lines)), strict=True)):
        x = line.iloc[:, 0]
        if len(x) == _POINTS and pd.api.types.is_float_dtype(x):
            handles.append(plots.band(axes, x, line["estimate"], line["lower"], line["upper"], colour))
            if observed is not None and not at:
                plots.rug(axes, observed.to_numpy(float))
            continue
        across = np.arange(len(x)) + 0.5 * ((at + 0.5) / len(lines) - 0.5)
        axes.vlines(across, line["lower"], line["upper"], color=colour)
        handles += axes.plot(across, line["estimate"], "o", color=colour, markersize=4)
        step, crowded = -(-len(x) // _NAMED_LEVELS), len(x) > 4
        names = plots.labels([label(each) for each in x], *((22, 1) if crowded else (32 // len(x), 3)))
        upright = crowded and max(map(len, names)) * len(names) > 32
        axes.set_xticks(range(0, len(x), step), names[::step], rotation=90 * upright)
        axes.set_xlim(-0.6, len(x) - 0.4)
    return handles


def _quantity(fit: Fitted, scale: str) -> str:
    if scale == "link":
        return "Linear predictor"
    return "Probability" if fit.likelihood.gives_probabilities else f"Mean {fit.model.formula.response}"
