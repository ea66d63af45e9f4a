"""Tables of predictor values: one column varied, and the others held at typical values."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from mixsift.arguments import whole_number
from mixsift.data.frames import is_dates, labels, mean_of, values
from mixsift.errors import MixsiftError, unknown
from mixsift.formulas.expressions import averaged_within, made_factors
from mixsift.formulas.groupings import AVERAGE_GROUP
from mixsift.formulas.variables import columns_used
from mixsift.model.predictor import Model
from mixsift.model.problem import Problem

_MOST_ROWS = 1_000_000
_MAKES_A_FACTOR = re.compile(r"\b(factor|ordered|relevel)\(")


def effect_grid(
    problem: Problem, model: Model, variable: str, given: Any, points: int, at: Mapping[str, Any], with_groups: bool
) -> tuple[pd.DataFrame, list[str]]:
    """The rows at which to show the effect of `variable`, and the columns that the user chose."""
    frame, formula = problem.design.frame, model.formula
    read = [*formula.predictors, *formula.every_offset]
    names = columns_used(read, frame)
    group_names = columns_used([name for group in formula.groups for name in group], frame) * with_groups
    if variable in formula.predictors and len(columns_used([variable], frame)) == 1:
        (variable,) = columns_used([variable], frame)
    for name in [variable, *at]:
        if name not in names + group_names:
            raise unknown("predictor", name, names + group_names)
    if variable in at:
        raise MixsiftError(f"Give the values of {variable} with values=, not with at=.")
    points = whole_number("points", points, 2, _MOST_ROWS)
    factors = columns_used(filter(_MAKES_A_FACTOR.search, read), frame) + group_names + list(made_factors(read))
    discrete = {name for name in names + group_names if name in factors or not _is_numeric(frame[name])}
    if given is None:
        given = distinct_values(frame[variable]) if variable in discrete else span(frame[variable], points)
    chosen = {name: list(each) if pd.api.types.is_list_like(each) else [each] for name, each in at.items()}
    chosen[variable] = list(given) if pd.api.types.is_list_like(given) else [given]
    if np.prod([len(each) for each in chosen.values()], dtype=float) > _MOST_ROWS:
        raise MixsiftError(f"The grid has more than {_MOST_ROWS:,} rows.")
    grid = pd.MultiIndex.from_product(list(chosen.values()), names=list(chosen)).to_frame(index=False)
    for name in group_names:
        if name not in chosen:
            raise MixsiftError(f"A conditional effect needs a group, as in at={{{name!r}: ...}}.")
    weights = problem.families[model.family].observations
    for name in names:
        if name in averaged_within(read) and name not in chosen:
            grid[name] = AVERAGE_GROUP
        elif name in discrete and name not in chosen:
            grid[name] = distinct_values(frame[name])[
                np.bincount(labels(frame[name]).used().codes + 1, weights)[1:].argmax()
            ]
        elif name not in chosen:
            grid[name] = mean_of(frame[name], weights)
    return grid, [variable, *at]


def _is_numeric(series: pd.Series) -> bool:
    found = np.zeros(1) if is_dates(series) else values(series)
    return isinstance(found, np.ndarray) and found.dtype.kind != "b"


def distinct_values(series: pd.Series) -> list[Any]:
    """The values that occur, in the order of their levels."""
    series = series.dropna()
    return series.iloc[np.unique(labels(series).codes, return_index=True)[1]].tolist()


def span(series: pd.Series, points: int) -> np.ndarray:
    if is_dates(series):
        stamps = pd.DatetimeIndex(series)
        return np.asarray(pd.date_range(stamps.min(), stamps.max(), points), object)
    distinct = np.unique(series.dropna().to_numpy(float))
    return distinct if len(distinct) <= 2 else np.linspace(distinct[0], distinct[-1], points)
