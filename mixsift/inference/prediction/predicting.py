"""Predictions and their intervals."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from mixsift.arguments import one_of, share
from mixsift.data.frames import as_frame
from mixsift.errors import MixsiftError
from mixsift.families.links import ALL_NUMBERS
from mixsift.formulas.design import precisions_of
from mixsift.formulas.variables import complete_rows
from mixsift.inference.fitted import Fitted
from mixsift.inference.prediction.bands import Request
from mixsift.inference.prediction.grids import effect_grid
from mixsift.inference.prediction.means import band, point
from mixsift.inference.prediction.parts import seen_through
from mixsift.model.matrix import GROUPS, NewRows, new_rows


def predict(
    fit: Fitted,
    data: Any = None,
    *,
    scale: str = "response",
    groups: str = "conditional",
    interval: str | bool | None = None,
    level: float = 0.95,
    weights: Any = None,
    part: str | None = None,
) -> pd.Series | pd.DataFrame:
    """The model's value for each row of `data`, or for the fitted rows. Incomplete rows get NaN.

    Args:
        data: A table with the predictors, offsets and, for conditional predictions, the groups.
        scale: `response` (a mean or a probability) or `link`.
        groups: `conditional` uses each row's own group, and treats a new group as typical;
            `typical` sets the random effects to zero; `population` averages over them.
        interval: `confidence` for the mean, or `prediction` for a new measurement or count.
        level: The interval's coverage.
        weights: For a gaussian prediction interval, the new rows' precisions: a column or an array.
        part: In place of the overall mean: `zi` or `hurdle` for the probability of their zeros, `mean` for the mean
            apart from those zeros, or `disp` for sigma or the dispersion.

    Returns:
        A Series on the data's index, or a column for each category or logit. With `interval`, the
        columns `estimate`, `se`, `lower` and `upper`, and a row for each row and `category`.
    """
    fit, scale = seen_through(fit, part, scale, interval)
    request = _request(fit, scale, groups, interval, level)
    rows = new_rows(fit.problem, fit.model, data, groups)
    if request.interval == "prediction" and fit.likelihood.weights_are_precisions:
        request = request._replace(precisions=_precisions(fit, data, weights, rows))
    elif weights is not None:
        raise MixsiftError("weights= applies only to the prediction interval of a gaussian model.")
    if request.interval:
        return _tidy(fit, rows, request)
    return wide(fit, rows.filled(point(fit, rows.matrix, request)), rows.index, scale, "predicted")


def effect(
    fit: Fitted,
    variable: str,
    values: Any = None,
    *,
    at: Mapping[str, Any] | None = None,
    points: int = 100,
    scale: str = "response",
    groups: str = "typical",
    interval: str = "confidence",
    level: float = 0.95,
    part: str | None = None,
) -> pd.DataFrame:
    """The fitted curve over one predictor, with its band. `attrs["held"]` has the other predictors' values.

    Args:
        variable: A column of the data that the model uses.
        values: Where to evaluate; by default each level, or `points` values across the fitted range.
        at: A value, or a list of values, for other columns. The rest are at their mean or commonest level.
        points: The size of the default grid.
        scale: As in `predict`.
        groups: As in `predict`. `conditional` needs the group in `at`.
        interval: As in `predict`.
        level: As in `predict`.
        part: As in `predict`.
    """
    fit, scale = seen_through(fit, part, scale, interval)
    request = _request(fit, scale, groups, interval or "confidence", level)
    if request.interval == "prediction" and fit.likelihood.precisions is not None:
        raise MixsiftError("The fit has weights, so a prediction interval needs them too: use predict(weights=).")
    grid, chosen = effect_grid(fit.problem, fit.model, variable, values, points, at or {}, groups == "conditional")
    found = _tidy(fit, new_rows(fit.problem, fit.model, grid, groups), request)
    shown = grid.loc[found.index, chosen].rename(columns={name: f"{name}_" for name in found})
    table = pd.concat([shown.reset_index(drop=True), found.reset_index(drop=True)], axis=1)
    table.attrs["held"] = {name: each.tolist()[0] for name, each in grid.head(1).drop(columns=chosen).items()}
    return table


def _request(fit: Fitted, scale: str, groups: str, interval: Any, level: float) -> Request:
    one_of("scale", scale, ("response", "link"))
    one_of("groups", groups, GROUPS)
    interval = "confidence" if interval is True else interval or None
    if interval:
        one_of("interval", interval, ("confidence", "prediction"))
    family = fit.likelihood
    if interval == "prediction" and (
        family.gives_probabilities or (scale == "link" and family.mean_link.support is not ALL_NUMBERS)
    ):
        raise MixsiftError(
            "A prediction interval is for a gaussian or count response, or another measurement, on the response scale. "
            "Use interval='confidence' for a probability or a linear predictor."
        )
    return Request(scale, groups, interval, share("level", level))


def _precisions(fit: Fitted, data: Any, weights: Any, rows: NewRows) -> np.ndarray | float:
    fitted, known = fit.problem.design.precisions, fit.model.formula.known
    if known and weights is None and data is not None:
        variables, usable = fit.problem.design.new_rows(data, [known])
        return NewRows(rows.matrix, usable, rows.index).filled(precisions_of(known, variables)[None])[rows.usable, 0]
    if weights is None:
        if fitted is not None and data is not None:
            raise MixsiftError("The fit has weights, so a prediction interval needs weights= for the new rows.")
        return 1.0 if fitted is None else fitted
    frame = pd.DataFrame(index=rows.index) if data is None else as_frame(data)
    _, weighted, found = complete_rows(frame, [], weights)
    return np.where(weighted, found, np.nan)[rows.usable]


def _outputs(fit: Fitted, scale: str) -> tuple[str, ...]:
    """The categories or logits that a prediction has a value for; none if it is one number."""
    family = fit.likelihood
    if scale == "link":
        return tuple(filter(None, family.logits))
    return family.levels if family.categorical else ()


def wide(fit: Fitted, values: np.ndarray, index: pd.Index, scale: str, name: str) -> pd.Series | pd.DataFrame:
    outputs = _outputs(fit, scale)
    return pd.DataFrame(values, index, list(outputs)) if outputs else pd.Series(values[:, 0], index, name=name)


def _tidy(fit: Fitted, rows: NewRows, request: Request) -> pd.DataFrame:
    found, outputs = band(fit, rows.matrix, request), _outputs(fit, request.scale)
    columns = {name: rows.filled(values).ravel() for name, values in found._asdict().items() if name != "df"}
    table = pd.DataFrame(columns, rows.index.repeat(len(outputs) or 1))
    if outputs:
        codes = np.tile(np.arange(len(outputs)), len(rows.index))
        table.insert(0, "category", pd.Categorical.from_codes(codes, list(outputs)))
    return table
