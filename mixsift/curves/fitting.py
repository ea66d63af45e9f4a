"""`fit_curve`: one nonlinear curve, with no starting values."""

from collections.abc import Mapping, Sequence
from typing import Any, overload

import numpy as np

from mixsift.curves.fit import CurveFit
from mixsift.curves.groups import GroupedCurves, positions_by_group
from mixsift.curves.solving import on_branch_of
from mixsift.curves.specification import Sample, specify
from mixsift.data.frames import as_frame
from mixsift.errors import MixsiftError

Start = Mapping[str, float] | None
Limits = Mapping[str, tuple[float | None, float | None]] | None


@overload
def fit_curve(formula: str, data: Any, curve: str | None = None, *, by: None = None, **options: Any) -> CurveFit: ...
@overload
def fit_curve(
    formula: str, data: Any, curve: str | None = None, *, by: str | Sequence[str], **options: Any
) -> GroupedCurves: ...
def fit_curve(  # type: ignore[misc]
    formula: str,
    data: Any,
    curve: str | None = None,
    *,
    loss: str = "ls",
    weights: Any = None,
    start: Start = None,
    bounds: Limits = None,
    by: str | Sequence[str] | None = None,
) -> CurveFit | GroupedCurves:
    """Fit a nonlinear curve by a global search. The same input always gives the same result.

    Args:
        formula: With `curve`, a response and one predictor, as in `"y ~ x"`. Otherwise the curve
            itself, as in `"y ~ a*exp(-k*x)"`, where names that are not columns are parameters.
        data: A pandas or polars frame, or a dict of arrays. Incomplete rows are dropped.
        curve: A name from the catalogue, such as `logistic` or `exp2`.
        loss: `ls` for least squares, or `lad` for least absolute deviations.
        weights: A column name or one number a row, which multiplies the row's loss.
        start: Values for any of the parameters, tried beside the search's own.
        bounds: `(lower, upper)` for any of the parameters, with None for no bound. Equal bounds fix one.
        by: A column, or several, whose groups each get a fit of their own.

    Raises:
        MixsiftError: If the input cannot be used; the message names the cause.
    """
    frame = as_frame(data)
    specification = specify(formula, frame, curve, loss, start, bounds)
    if by is None:
        return CurveFit.of(specification, Sample.of(frame, specification.variables, weights))
    names = list(by) if isinstance(by, list | tuple) else [by]
    if not names or not all(isinstance(name, str) for name in names):
        raise MixsiftError("by= takes the name of a column, or a list of names.")
    columns = list(map(str, names))
    sample = Sample.of(frame, specification.variables, weights, columns)
    fits, failures = {}, {}
    for name, rows in positions_by_group(sample.frame, columns).items():
        try:
            fits[name] = CurveFit.of(specification, sample.take(rows))
        except MixsiftError as error:
            failures[name] = str(error)
    if not fits:
        name, reason = next(iter(failures.items()))
        raise MixsiftError(f"No group could be fitted. In {name!r}: {reason}")
    return GroupedCurves(columns, sample, fits if curve else _on_one_branch(fits), failures)


def _on_one_branch(fits: dict[str, CurveFit]) -> dict[str, CurveFit]:
    """Where several sets of parameters draw one curve, every group takes the set nearest to the best-fitted group's."""
    anchor = max(fits.values(), key=lambda fit: (fit.status == "ok", np.nan_to_num(fit.r_squared)))
    if len(anchor.specification.start) == len(anchor.params):
        return fits
    return {
        name: CurveFit(
            fit.specification, fit.sample, on_branch_of(anchor.solution, fit.solution, fit.specification, fit.rows)
        )
        for name, fit in fits.items()
    }
