"""R's functions that put rows into groups: `cut`, `interaction` and `ave`."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from mixsift import limits
from mixsift.data.frames import Labels
from mixsift.errors import listing, unknown
from mixsift.formulas.values import as_labels, is_logical, level_names, numbers, texts

AVERAGE_GROUP = "(average group)"
"""Stands for a group in a grid of predictions, where `ave` gives it the mean over the fitted rows."""
SUMMARIES = {
    "mean": "mean",
    "median": "median",
    "sum": "sum",
    "min": "min",
    "max": "max",
    "sd": "std",
    "length": "size",
}
"""What `ave` can take as FUN, with pandas' name for it."""
_MOST_COMBINATIONS = 1_000_000


def _cut(
    learned: dict[str, Any],
    x: Any,
    breaks: Any,
    labels: Any = None,
    include_lowest: bool = False,
    right: bool = True,
    dig_lab: Any = 3,
    ordered_result: bool = False,
) -> Labels | np.ndarray:
    x = numbers(x)
    edges = learned.setdefault("edges", None)
    if edges is None:
        edges = learned["edges"] = _edges(x, np.ravel(numbers(breaks)))
    codes = np.searchsorted(edges, x, side="left" if right else "right") - 1
    if include_lowest:
        codes[x == edges[0 if right else -1]] = 0 if right else len(edges) - 2
    codes[np.isnan(x) | (codes >= len(edges) - 1)] = -1
    if labels is not None and is_logical(labels) and not np.any(labels):
        return np.where(codes < 0, np.nan, codes + 1)
    names = _interval_names(edges, int(dig_lab), right, include_lowest) if labels is None else level_names(labels)
    if len(names) != len(edges) - 1:
        raise ValueError(f"it has {len(names)} labels for {len(edges) - 1} intervals")
    return Labels(codes, names, bool(ordered_result), True, True).with_levels(tuple(dict.fromkeys(names)))


def _edges(x: np.ndarray, breaks: np.ndarray) -> np.ndarray:
    """One number asks for that many equal intervals, whose ends move out by a thousandth of the range."""
    if len(breaks) > 1:
        if np.isnan(breaks).any() or len(np.unique(breaks)) < len(breaks):
            raise ValueError(f"its breaks are not all different ({listing(f'{each:g}' for each in breaks)})")
        return np.sort(breaks)
    if not 2 <= breaks[0] <= limits.COLUMNS:
        raise ValueError(f"breaks is a number of intervals from 2 to {limits.COLUMNS:,}, or their ends")
    low, high = np.nanmin(x), np.nanmax(x)
    edges = np.linspace(low, high, int(breaks[0]) + 1)
    edges[[0, -1]] += np.array([-1, 1]) * ((high - low) or 1) / 1000
    return edges


def _interval_names(edges: np.ndarray, digits: int, right: bool, include_lowest: bool) -> tuple[str, ...]:
    spellings = ([f"{each:z.{more}g}".replace("inf", "Inf") for each in edges] for more in range(min(digits, 17), 18))
    ends = next(each for each in spellings if len(set(each)) == len(each))
    names = [f"({low},{high}]" if right else f"[{low},{high})" for low, high in itertools.pairwise(ends)]
    if include_lowest:
        names[0 if right else -1] = f"[{names[0 if right else -1][1:-1]}]"
    return tuple(names)


def _interaction(*factors: Any, drop: bool = False, sep: str = ".", lex_order: bool = False) -> Labels:
    """The first factor varies fastest. Combinations that no row has are dropped later, as any unused level is."""
    found = [as_labels(each) for each in factors]
    sizes = [len(each.levels) for each in found]
    if not found or math.prod(sizes) > 2**62:
        raise ValueError("it needs at least one factor, and fewer combinations")
    known = np.all([each.codes >= 0 for each in found], axis=0)
    order = "C" if lex_order else "F"
    cells = np.ravel_multi_index([each.codes[known] for each in found], sizes, order=order)  # type: ignore[call-overload]
    is_small = math.prod(sizes) <= _MOST_COMBINATIONS and not drop
    listed = np.arange(math.prod(sizes)) if is_small else np.unique(cells)
    places = np.unravel_index(listed, sizes, order=order)  # type: ignore[call-overload]
    parts = [np.array(each.levels, object)[at] for each, at in zip(found, places, strict=True)]
    names = tuple(map(str(sep).join, zip(*parts, strict=True)))
    if len(set(names)) < len(names):
        raise ValueError(f"two combinations have the same name; choose another sep than {sep!r}")
    codes = np.full(len(known), -1)
    codes[known] = np.searchsorted(listed, cells)
    return Labels(codes, names, declared=True, is_factor=True)


def _ave(learned: dict[str, Any], x: Any, *groups: Any, fun: str = "mean") -> np.ndarray:
    """Each row's group's summary. A fitted group keeps its own, and a new one takes that of its new rows."""
    if not isinstance(fun, str) or fun not in SUMMARIES:
        raise unknown("FUN called", fun, SUMMARIES)
    x = numbers(x)
    if x.ndim != 1:
        raise ValueError("it needs one number for each row")
    keys = pd.MultiIndex.from_arrays([texts(each) for each in groups] or [np.zeros(len(x))])
    by_group = pd.Series(x, keys).groupby(level=list(range(keys.nlevels)), sort=False)
    found = by_group.transform(SUMMARIES[fun]).to_numpy(float, copy=True)
    if not learned:
        learned.update(groups=keys[~keys.duplicated()], values=found[~keys.duplicated()], mean=np.nanmean(found))
        return found
    places = learned["groups"].get_indexer(keys)
    found[places >= 0] = learned["values"][places[places >= 0]]
    found[(keys.to_frame() == AVERAGE_GROUP).any(axis=1).to_numpy()] = learned["mean"]
    return found


GROUPING_FUNCTIONS: dict[str, Callable[..., Any]] = {"cut": _cut, "interaction": _interaction, "ave": _ave}
