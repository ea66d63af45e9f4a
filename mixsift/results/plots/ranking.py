"""The plots of a ranking."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from mixsift.arguments import whole_number
from mixsift.model.predictor import Model
from mixsift.report import plots
from mixsift.selection.conclusions import views
from mixsift.selection.conclusions.importance import Feature, features
from mixsift.selection.ranking import Ranking

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_COLOURS = {"fixed": "C0", "random": "C1", "family": "C2"}
_KIND_NAMES = {"fixed": "fixed term", "random": "random effect", "family": "family"}
_MOST_MODELS = 60
_ABSENT = "#eef0f3"


def grid(ranking: Ranking, figure: Figure, models: int = 15) -> None:
    """Terms down the side and the best `models` across, under each model's weight."""
    from matplotlib.colors import to_rgb

    models = whole_number("models", models, 1, _MOST_MODELS)
    table = ranking.table[ranking.table["status"] != "failed"].head(models)
    held = [_features(ranking.models[row]) for row in table.index]
    uncorrelated = {each for own in held for each in own if each.name.startswith("no correlations")}
    rows = [*(each for each, _ in _importances(ranking)), *sorted(uncorrelated)]
    rows.sort(key=lambda each: list(_COLOURS).index(each.kind))
    names, across = [each.name for each in rows], np.arange(len(table))
    height = plots.rows_height(names)
    figure.set_size_inches(max(2.6 + 0.36 * len(table), 5), height + 1.2)
    above, axes = figure.subplots(2, 1, sharex=True, height_ratios=[1, height - 0.7])
    cells = [[to_rgb(_COLOURS[each.kind] if each in own else _ABSENT) for own in held] for each in rows]
    axes.pcolormesh(np.arange(len(table) + 1) - 0.5, np.arange(len(rows) + 1) - 0.5, cells, edgecolors="white", lw=1.5)
    plots.name_rows(axes, names)
    flagged = (table["status"] != "ok").to_numpy()
    ticks = [
        f"{row}{'*' * bool(flag)}\n{_short(delta)}"
        for row, flag, delta in zip(table.index, flagged, table["delta"], strict=True)
    ]
    axes.set_xticks(across, ticks, fontsize="small")
    axes.set_xlabel(f"Row, and Δ{ranking.criterion.upper()}" + "\n* singular or separated" * bool(flagged.any()))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    above.bar(across, table["weight"], color=plots.GREY, width=0.85)
    above.tick_params(axis="x", length=0)
    above.set_ylabel("Weight")
    above.set_title(
        f"The best {len(table):,} of {ranking.n_candidates:,} models"
        if ranking.proven and not ranking.coverage.view
        else plots.label(ranking.scope, 50)
    )
    _legend(axes, rows)


def importance(ranking: Ranking, figure: Figure) -> None:
    rows, weights = zip(*_importances(ranking), strict=True)
    names = [each.name for each in rows]
    (axes,) = plots.panels(figure, size=(6.5, plots.rows_height(names) + 0.3))
    bars = axes.barh(range(len(rows)), weights, color=[_COLOURS[each.kind] for each in rows], height=0.7)
    axes.bar_label(bars, fmt="%.2f", padding=3)
    plots.name_rows(axes, names)
    kept = f", among the {len(ranking):,} kept" * (len(ranking) < ranking.n_candidates)
    axes.set(xlim=(0, 1.1), xlabel=f"Summed weight of the models with the term{kept}")
    _legend(axes, list(rows))


def _importances(ranking: Ranking) -> list[tuple[Feature, float]]:
    """Every term, and the families if they compete or there is no term."""
    table = views.importance(ranking)
    if len(ranking.problem.families) == 1 and len(table) > 1:
        table = table[table["kind"] != "family"]
    return [(Feature(row.kind, str(row.Index)), float(row.importance)) for row in table.itertuples()]


def _features(model: Model) -> set[Feature]:
    """With a mark for `||`, without which two models could look the same."""
    diagonal = (bar for bar in model.formula.bars if not bar.correlated)
    return features(model) | {Feature("random", f"no correlations in {bar.group_name}") for bar in diagonal}


def _short(delta: float) -> str:
    return f"{delta:.1f}" if delta < 99.5 else f"{delta:.0f}" if delta < 9999.5 else f"{delta:.0e}".replace("e+0", "e")


def _legend(axes: Axes, rows: list[Feature]) -> None:
    from matplotlib.patches import Patch

    kinds = dict.fromkeys(each.kind for each in rows)
    if len(kinds) > 1:
        patches = [Patch(color=_COLOURS[kind], label=_KIND_NAMES[kind]) for kind in kinds]
        axes.figure.legend(handles=patches, loc="outside lower center", ncols=len(kinds))
