"""Which cells of a reference grid a contrast compares."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mixsift.data.frames import is_dates, label
from mixsift.errors import MixsiftError, unknown
from mixsift.inference.hypotheses.reference_grid import ReferenceGrid

_MOST_PAIRS = 2_000


class Comparisons(NamedTuple):
    rows: pd.DataFrame
    """Each one's levels of `by`, and what it compares."""
    weights: Any
    """(comparisons, cells), sparse."""
    families: np.ndarray
    """The number of each one's combination of `by`."""


def comparisons(grid: ReferenceGrid, count: int, control: Any) -> Comparisons:
    """Differences in the grid's last shown column, and then their differences in the `count` - 1 before it."""
    from scipy.sparse import csr_array, identity

    names = grid.shown[-count:][::-1]
    if not isinstance(control, Mapping):
        control = {} if control is None else {names[0]: control}
    controls = {grid.column(name): label(level) for name, level in control.items()}
    for name in controls.keys() - set(names):
        raise unknown("compared predictor", name, names)
    steps = {name for name in names if len(grid.values[name]) == 1}
    for name in steps:
        if name in grid.given or name in controls or is_dates(grid.values[name]):
            raise MixsiftError(f"A contrast needs at least two values of {name}. Give them with at=.")
        grid.values[name] = pd.Series(grid.values[name].iloc[0] + np.arange(2))
    rows = grid.cells()
    weights = csr_array(identity(len(rows)))
    for name in names:
        shown = [label(value) for value in rows[name].tolist()]
        if name in controls and controls[name] not in shown:
            raise unknown(f"level of {name} called", controls[name], dict.fromkeys(shown))
        sets = _numbered(rows, [each for each in rows if each != name])
        if name in controls:
            is_control = np.array(shown, object) == controls[name]
            earlier, later = np.nonzero((sets[:, None] == sets) & is_control[:, None] & ~is_control)
        else:
            earlier, later = np.nonzero(np.triu(sets[:, None] == sets, 1))
        if not 0 < len(earlier) <= _MOST_PAIRS:
            raise MixsiftError(f"That gives {len(earlier):,} pairs; the limit is {_MOST_PAIRS:,}, and the least is 1.")
        rows, weights = rows.iloc[earlier].reset_index(drop=True), weights[later] - weights[earlier]
        rows[name] = [
            "one unit more" if name in steps else f"{shown[b]} - {shown[a]}"
            for a, b in zip(earlier, later, strict=True)
        ]
    return Comparisons(
        rows.set_axis([*grid.shown[:-1], "contrast"], axis=1), weights, _numbered(rows, grid.shown[:-count])
    )


def _numbered(rows: pd.DataFrame, columns: Sequence[str]) -> np.ndarray:
    """A number for each combination of `columns`."""
    return rows.groupby(list(columns), observed=True).ngroup().to_numpy() if columns else np.zeros(len(rows), int)
