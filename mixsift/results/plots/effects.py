"""Predicted curves and category probabilities, with their bands."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from mixsift.data.frames import label, labels
from mixsift.errors import MixsiftError, listing, unknown
from mixsift.formulas.expressions import averaged_within
from mixsift.formulas.variables import columns_used
from mixsift.inference.fitted import Fitted
from mixsift.inference.hypotheses.effects import by_output, listed, marginal_means, response_inverse
from mixsift.inference.hypotheses.reference_grid import MOST_CELLS, ReferenceGrid
from mixsift.inference.prediction.grids import distinct_values, span
from mixsift.inference.prediction.predicting import effect
from mixsift.report import plots

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


MOST_PANELS = 12
_MOST_ASKED = 48
_MOST_LINES = 8
_POINTS = 101
_NAMED_LEVELS = 24


def predictor_columns(fit: Fitted) -> list[str]:
    """The columns of the data that the fixed terms read."""
    parts = fit.model.formula.mean_and_parts[: 1 if fit.likelihood.mean_is_inverse_link else None]
    variables = dict.fromkeys(name for part in parts for term in part.terms for name in term)
    columns = columns_used(variables, fit.problem.design.variables.source)
    return [name for name in columns if name not in averaged_within(variables)]


class _Panel(NamedTuple):
    variable: str
    title: str
    lines: dict[str, pd.DataFrame]
    """Each starts with the variable's column."""
    legend: str
    is_curve: bool
    places: list[str]
    """A factor's levels, in order."""


def effects(
    fit: Fitted,
    figure: Figure,
    variable: str | Sequence[str] | None = None,
    by: str | Sequence[str] | None = None,
    at: Mapping[str, Any] | None = None,
    scale: str = "response",
    groups: str = "typical",
    level: float = 0.95,
) -> None:
    """Marginal means over each variable, with a line for each category or each value of `by`; more make panels.

    By default a variable is drawn with those that it interacts with.
    """
    at, splits = dict(at or {}), listed(by or ())
    if any(pd.api.types.is_list_like(value) for name, value in at.items() if name not in splits):
        raise MixsiftError("at= takes one value for each column. To draw several, name that column in by= as well.")
    free = [name for name in predictor_columns(fit) if name not in splits and name not in at]
    if variable is None and by is None:
        wanted = _interactions(fit, free)
    else:
        wanted = [[name, *splits] for name in (free if variable is None else listed(variable))]
    if not wanted:
        raise MixsiftError("No predictor is left to plot the effect of.")
    panels, held, averaged, drawn = list[_Panel](), dict[str, Any](), False, 0
    for name, *others in wanted:
        chosen = at | {each: _values_of(fit, each) for each in others if each not in at}
        table, is_curve = _means(fit, name, others, chosen, scale, groups, level)
        own = _panels(fit, table, name, others, is_curve)
        if len(own) > _MOST_ASKED and (variable or by):
            raise MixsiftError(f"That gives {len(own):,} panels; the limit is {_MOST_ASKED}. Choose values with at=.")
        if variable is None and panels and len(panels) + len(own) > MOST_PANELS:
            break
        panels, drawn = panels + own[:_MOST_ASKED], drawn + 1
        held, averaged = held | table.attrs["held"], averaged or bool(table.attrs.get("averaged_over"))
    is_shared = len({(each.legend, *each.lines) for each in panels}) == 1
    for axes, panel in zip(plots.panels(figure, len(panels), (3.4, 2.9), sharey=True), panels, strict=True):
        handles = _draw(fit, axes, panel)
        quantity = _quantity(fit, scale, groups) * axes.get_subplotspec().is_first_col()  # type: ignore[union-attr]
        plots.titles(axes, panel.variable, quantity, panel.title)
        if len(handles) > 1 and not is_shared:
            names, title = plots.labels(list(panel.lines), 18, 1), plots.label(panel.legend, 18, 1)
            axes.legend(
                handles,
                names,
                title=title,
                fontsize="small",
                title_fontsize="small",
                frameon=True,
                framealpha=0.7,
                edgecolor="none",
            )
    if len(handles) > 1 and is_shared:
        plots.legend(figure, handles, list(panel.lines), panel.legend)
    held |= {name: value for name, value in at.items() if name not in splits}
    notes = [
        f"With {100 * level:g}% intervals",
        fit.likelihood.description * ("event" in fit.likelihood.options),
        {"typical": "for a typical group", "population": "averaged over groups"}.get(groups, "")
        * bool(fit.model.formula.bars),
        "averaged equally over other factors" * averaged,
        f"where not varied, {listing((f'{name} = {_shown(own)}' for name, own in held.items()), MOST_PANELS)}"
        * bool(held),
        f"the first {drawn} of {len(wanted)} effects" * (drawn < len(wanted)),
    ]
    plots.footnote(figure, "; ".join(filter(None, notes)) + ".")


def _interactions(fit: Fitted, free: Sequence[str]) -> list[list[str]]:
    """Each largest set of columns that share a term, or each of them alone if it is too large.

    First comes a number with a random slope, such as time, or else the column with most values.
    """
    frame, formula = fit.problem.design.frame, fit.model.formula
    terms = (columns_used(term, frame) for part in formula.mean_and_parts for term in part.terms)
    sets = list(dict.fromkeys(frozenset(own) & set(free) for own in terms))
    found, sizes = list[tuple[str, ...]](), {name: frame[name].nunique() for name in free}
    slopes = columns_used([name for bar in formula.bars for term in bar.terms for name in term], frame)
    times = {name for name in slopes if sizes.get(name, 0) > 2 and _is_number(frame[name])}
    for own in (each for each in sets if each and not any(each < other for other in sets)):
        first, *rest = names = sorted(own, key=lambda name: (name not in times, -sizes[name], free.index(name)))
        counts = [
            sizes[name] if sizes[name] <= _MOST_LINES else 3 if _is_number(frame[name]) else math.inf for name in rest
        ]
        is_drawable = math.inf not in counts and math.prod(counts[not fit.likelihood.categorical :]) <= MOST_PANELS / 2
        found += [(first, *rest)] if is_drawable else [(name,) for name in names]
    return sorted(map(list, dict.fromkeys(found)), key=lambda names: min(map(free.index, names)))


def _is_number(column: pd.Series) -> bool:
    return bool(pd.api.types.is_any_real_numeric_dtype(column))


def _is_continuous(fit: Fitted, name: str) -> bool:
    return name in predictor_columns(fit) and len(ReferenceGrid(fit, [name], None).values[name]) == 1


def _values_of(fit: Fitted, name: str) -> list[Any]:
    """Every value of a column that has few, and otherwise a low, a middle and a high one."""
    frame = fit.problem.design.frame
    if name not in frame:
        raise unknown("predictor", name, predictor_columns(fit))
    distinct = distinct_values(frame[name])
    if len(distinct) <= _MOST_LINES:
        return distinct
    if not _is_number(frame[name]):
        raise MixsiftError(f"{name} has {len(distinct):,} levels. Choose a few, as in at={{{name!r}: [...]}}.")
    found = frame[name].quantile([0.1, 0.5, 0.9], interpolation="nearest")
    if _is_continuous(fit, name):
        rounded = found.round(1 - math.floor(math.log10(np.ptp(found) or 1)))
        found = rounded.where(rounded.between(distinct[0], distinct[-1]), found)
    return list(dict.fromkeys(found.tolist()))


def _means(
    fit: Fitted, name: str, by: Sequence[str], at: dict[str, Any], scale: str, groups: str, level: float
) -> tuple[pd.DataFrame, bool]:
    """The estimates, in a table that starts with the variable and then `by`, and whether they trace a curve."""
    frame = fit.problem.design.frame
    if name in fit.model.formula.predictors and len(inside := columns_used([name], frame)) == 1:
        name = inside[0]
    if name not in frame:
        raise unknown("predictor", name, predictor_columns(fit))
    if name in at:
        raise MixsiftError(f"{name} is drawn along the axis, so it cannot be in by= or at= too.")
    is_curve = _is_continuous(fit, name)
    if groups == "typical":
        combinations = math.prod(len(at[each]) for each in by if pd.api.types.is_list_like(at[each]))
        along = {name: span(frame[name], min(_POINTS, max(MOST_CELLS // combinations, 2)))} if is_curve else {}
        found = marginal_means(fit, name, by, at=at | along, scale=scale, level=level)
        first = by_output(fit, pd.DataFrame(index=[0]), scale).shape[1]
        keys = found.iloc[:, [first + len(by), *range(first, first + len(by)), *range(first)]]
    else:
        found = effect(fit, name, at=at, points=_POINTS, scale=scale, groups=groups, level=level)
        keys = found.iloc[:, [0, *(1 + list(at).index(each) for each in by), *range(1 + len(at), found.shape[1] - 4)]]
    numbers = found.loc[:, ~found.columns.duplicated(keep="last")][["estimate", "lower", "upper"]]
    table = pd.concat([keys.set_axis(range(keys.shape[1]), axis=1), numbers], axis=1)
    table.attrs = found.attrs
    return table, is_curve


def _panels(fit: Fitted, table: pd.DataFrame, name: str, by: Sequence[str], is_curve: bool) -> list[_Panel]:
    """The lines are any categories, and otherwise the values of the first of `by`."""

    def split(rows: pd.DataFrame, columns: Sequence[int]) -> list[tuple[tuple[Any, ...], pd.DataFrame]]:
        return list(rows.groupby(list(columns), sort=False, observed=True)) if columns else [((), rows)]

    keys, names = list(range(1, table.shape[1] - 3)), [name, *by, fit.model.formula.response]
    lines = [keys.pop(-1 if len(keys) > len(by) else 0)] if keys else []
    places = [] if is_curve else list(dict.fromkeys(map(label, table[0].tolist())))
    return [
        _Panel(
            name,
            ", ".join(f"{names[at]} = {_shown(value)}" for at, value in zip(keys, key, strict=True)),
            {"".join(map(_shown, own)): line for own, line in split(part, lines)},
            "".join(names[at] for at in lines),
            is_curve,
            places,
        )
        for key, part in split(table, keys)
    ]


def _shown(value: Any) -> str:
    return f"{value:z.{4 if abs(value) < 1e3 else 6}g}" if isinstance(value, float) else label(value)


def _draw(fit: Fitted, axes: Axes, panel: _Panel) -> list[Any]:
    handles, count, observed = [], len(panel.lines), fit.problem.design.frame.get(panel.variable)
    for at, (line, colour) in enumerate(zip(panel.lines.values(), plots.colours(count), strict=True)):
        if panel.is_curve:
            handles.append(plots.band(axes, line[0], line["estimate"], line["lower"], line["upper"], colour))
            continue
        across = pd.Index(panel.places).get_indexer(list(map(label, line[0].tolist()))) + 0.3 * (
            (at + 0.5) / count - 0.5
        )
        axes.vlines(across, line["lower"], line["upper"], color=colour)
        style = "o-" if count > 1 or _has_order(fit, panel.variable) else "o"
        handles += axes.plot(across, line["estimate"], style, color=colour, markersize=4, linewidth=1)
    if not panel.is_curve:
        size = len(panel.places)
        step, crowded = -(-size // _NAMED_LEVELS), size > 4
        names = plots.labels(panel.places, *((22, 1) if crowded else (32 // size, 3)))
        upright = crowded and max(map(len, names)) * len(names) > 32
        axes.set_xticks(range(0, size, step), names[::step], rotation=90 * upright)
        axes.set_xlim(-0.6, size - 0.4)
    elif observed is not None and _is_number(observed):
        plots.rug(axes, observed.dropna().to_numpy(float))
    return handles


def _has_order(fit: Fitted, name: str) -> bool:
    """Whether a factor's means are joined, as those of visits or doses are."""
    column, visits = fit.problem.design.frame.get(name), fit.model.formula.repeated
    if column is None:
        return False
    return _is_number(column) or labels(column).ordered or bool(visits and (name,) in visits.terms)


def _quantity(fit: Fitted, scale: str, groups: str) -> str:
    if scale == "link":
        return "Linear predictor"
    if fit.likelihood.gives_probabilities:
        return "Probability"
    inverse = response_inverse(fit)
    is_undone = groups == "typical" and inverse.steps
    return f"{inverse.name}, back-transformed" if is_undone else f"Mean {fit.model.formula.response}"
