"""Average marginal effects: how the mean response changes with a predictor, averaged over the fitted rows."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mixsift.arguments import one_of
from mixsift.data.frames import is_dates, label, labels
from mixsift.errors import MixsiftError, unknown
from mixsift.formulas.expressions import averaged_within
from mixsift.formulas.variables import columns_used
from mixsift.inference.fitted import Fitted, tested
from mixsift.inference.hypotheses.effects import Names, by_output, listed, notes_on_tests
from mixsift.inference.hypotheses.quantities import Quantities, summed, tests_of
from mixsift.inference.hypotheses.reference_grid import ReferenceGrid
from mixsift.inference.hypotheses.wald import without_tests
from mixsift.inference.prediction.bands import Request
from mixsift.model.matrix import new_rows
from mixsift.report.noted import noted

_STEP = 1e-4
_MOST_EFFECTS = 2_000


def marginal_effects(
    fit: Fitted,
    variables: Names = (),
    by: Names = (),
    *,
    groups: str = "population",
    level: float = 0.95,
    df: str = "auto",
) -> pd.DataFrame:
    """Each predictor's average marginal effect on the mean or probability, with the others as each row has them.

    That is a number's slope, or the difference of each of a factor's levels from its first.

    Args:
        variables: The predictors; by default all.
        by: Columns of the model within whose levels the rows are averaged.
        groups: `population` averages over the random effects, and `typical` sets them to zero.
    """
    from scipy.sparse import csr_array, diags

    one_of("groups", groups, ("population", "typical"))
    frame, read = fit.problem.design.frame.reset_index(drop=True), fit.model.formula._replace(bars=()).predictors
    names = listed(variables) or [name for name in columns_used(read, frame) if name not in averaged_within(read)]
    if not names:
        raise MixsiftError(f"{fit.formula} has no fixed predictors.")
    grid = ReferenceGrid(tested(fit), names, None)
    cells, cell = _subgroups(frame, listed(by))
    if (count := len(cells) * sum(max(len(grid.values[name]) - 1, 1) for name in grid.shown)) > _MOST_EFFECTS:
        raise MixsiftError(f"That gives {count:,} effects; the limit is {_MOST_EFFECTS:,}.")
    counts = fit.likelihood.observations
    shares = csr_array((counts / np.bincount(cell, counts)[cell], (cell, np.arange(len(frame)))))

    def mean(name: str, values: Any, factors: np.ndarray) -> tuple[Quantities, np.ndarray]:
        """The mean of the rows' predictions times `factors` with `name` at `values`, and where that is determined."""
        rows = new_rows(fit.problem, fit.model, frame.assign(**{name: values}), groups)
        scaled = csr_array(shares @ diags(factors))[:, np.flatnonzero(rows.usable)]
        return summed(fit, rows.matrix, scaled, Request("response", groups)), shares @ ~rows.usable == 0

    found, tables, determined = [], [], []
    for name in grid.shown:
        before = None
        for what, low, high, factors in _changes(frame[name], grid.values[name]):
            before = before or mean(name, low, factors)
            after = mean(name, high, factors)
            found.append(after[0].minus(before[0]))
            rows = by_output(fit, cells.assign(term=name, contrast=what), "response")
            tables.append(rows)
            determined.append(np.resize(before[1] & after[1], len(rows)))
    table = tests_of(fit, Quantities.joined(found), level, df)
    table.loc[~np.concatenate(determined)] = np.nan
    table = pd.concat([pd.concat(tables, ignore_index=True), without_tests(fit, table)], axis=1)
    unit = "probability" if fit.likelihood.gives_probabilities else f"mean of {fit.model.formula.response}"
    notes = [f"Effects are changes in the {unit}, averaged over the fitted rows."]
    if fit.model.formula.bars:
        notes.append("Random effects are " + ("averaged over." if groups == "population" else "zero."))
    return noted(table, *notes, *notes_on_tests(fit, df), title="average marginal effects")


def _subgroups(frame: pd.DataFrame, by: Sequence[str]) -> tuple[pd.DataFrame, np.ndarray]:
    """The combinations of `by` that occur, and each row's."""
    for name in by:
        if name not in frame:
            raise unknown("column of the model called", name, frame.columns)
    codes = np.transpose([np.zeros(len(frame), int), *(labels(frame[name]).codes for name in by)])
    _, first, cell = np.unique(codes, axis=0, return_index=True, return_inverse=True)
    cells = frame[list(dict.fromkeys(by))].iloc[first].reset_index(drop=True)
    return cells.rename(columns={"term": "term_", "contrast": "contrast_"}), cell.ravel()


def _changes(column: pd.Series, levels: pd.Series) -> Iterator[tuple[str, Any, Any, np.ndarray]]:
    """Each effect's name, the values before and after, and what each row's difference is multiplied by."""
    if len(levels) > 1:
        first, *rest = levels.tolist()
        yield from ((f"{label(each)} - {label(first)}", first, each, np.ones(len(column))) for each in rest)
        return
    if is_dates(column):
        raise MixsiftError(f"{column.name} holds dates, which have no slope. Name the other predictors.")
    x = column.to_numpy(float)
    # The step stays inside the fitted range, and is small beside a positive value, whose log the formula may take.
    step = _STEP * (np.minimum(np.nanstd(x), x) if np.nanmin(x) > 0 else np.nanstd(x))
    low, high = np.maximum(x - step, np.nanmin(x)), np.minimum(x + step, np.nanmax(x))
    yield "slope", low, high, np.nan_to_num(1 / (high - low))
