"""`fit_curve` and `select_curve`: nonlinear curves, with no starting values."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mixsift import criteria
from mixsift.curves import nesting
from mixsift.curves.catalogue import CATALOGUE, CLASSES, are_spellings
from mixsift.curves.solving import on_branch_of
from mixsift.curves.specification import Sample, Specification, has_parameters, is_column, specify
from mixsift.data.frames import as_frame
from mixsift.errors import MixsiftError, unknown
from mixsift.formulas.lexemes import spell, split
from mixsift.formulas.parser import sides
from mixsift.results.curve import CurveFit
from mixsift.results.curve_groups import GroupedCurves, positions_by_group
from mixsift.results.curve_selection import CurveSelection

Start = Mapping[str, float] | None
Limits = Mapping[str, tuple[float | None, float | None]] | None


def fit_curve(
    formula: str,
    data: Any,
    curve: str | None = None,
    *,
    random: str | None = None,
    covariates: Mapping[str, str] | None = None,
    error: str = "constant",
    backend: Any = "auto",
    loss: str = "ls",
    weights: Any = None,
    start: Start = None,
    bounds: Limits = None,
    by: str | Sequence[str] | None = None,
) -> Any:
    """Fit a nonlinear curve by a global search. The same input always gives the same result.

    Args:
        formula: With `curve`, a response and one predictor, as in `"y ~ x"`. Otherwise the curve
            itself, as in `"y ~ a*exp(-k*x)"`, where names that are not columns are parameters.
        data: A pandas or polars frame, or a dict of arrays. Incomplete rows are dropped.
        curve: A name from the catalogue, such as `logistic` or `exp2`.
        random: The parameters that vary by group: `"(a + log(k) | subject)"`, or with `||` for independent effects.
        covariates: A linear model for any of the parameters, such as `{"a": "sex + age"}`.
        error: How the residual SD follows the mean: `constant`, `proportional`, `power` or `combined`.
        backend: How random effects are integrated out: `auto`, `laplace`, `quadrature` or `Quadrature(points)`.
        loss: `ls` for least squares, or `lad` for least absolute deviations.
        weights: A column name or one number a row, which multiplies the row's loss.
        start: Values for any of the parameters, tried beside the search's own.
        bounds: `(lower, upper)` for any of the parameters, with None for no bound. Equal bounds fix one.
        by: A column, or several, whose groups each get a fit of their own.

    Returns:
        A `MixedCurveFit` if `random`, `covariates` or `error` is given; a `GroupedCurves` with `by`; else a `CurveFit`.

    Raises:
        MixsiftError: If the input cannot be used; the message names the cause.
    """
    frame = as_frame(data)
    specification = specify(formula, frame, curve, loss, start, bounds)
    if _is_mixed(random, covariates, error, backend):
        from mixsift.api import mixed_curves

        if by is not None:
            raise MixsiftError("by= fits each group alone, so it cannot go with random=, covariates= or error=.")
        return mixed_curves.fit(specification, frame, weights, random, covariates, error, backend)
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


def _is_mixed(random: Any, covariates: Any, error: Any, backend: Any) -> bool:
    """Whether the call needs the compiled fitter, which a pooled curve does not pay to import."""
    if random is not None or covariates or error != "constant":
        return True
    if backend != "auto":
        raise MixsiftError(
            "backend= integrates random effects out, and this curve has none. Give random=, or no backend."
        )
    return False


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


def select_curve(
    formula: str,
    data: Any,
    curves: str | Sequence[str] = "all",
    *,
    random: str | None = None,
    covariates: Mapping[str, str] | None = None,
    error: str | Sequence[str] = "constant",
    backend: Any = "auto",
    criterion: str | None = "aicc",
    loss: str = "ls",
    weights: Any = None,
    n_jobs: int | None = None,
    executor: Any = None,
    progress: bool | None = None,
) -> Any:
    """Fit several curves to the same rows and rank them. Two spellings of one curve count once.

    Args:
        formula: The response and the predictor, as in `"y ~ x"`; or, with the default `curves`, one free-form curve.
        data: A pandas or polars frame, or a dict of arrays. Incomplete rows are dropped.
        curves: A class (`exponential`, `growth`, `yield-density`, `dose-response`, `all`), a curve's name, a
            free-form curve such as `"a*x/(b + x)"`, or a list of any of these.
        random: As in `fit_curve`. Each curve is tried with every subset of these parameters that it has.
        covariates: As in `fit_curve`. Each parameter is tried with every subset of its terms.
        error: An error model, a list of them to try, or `all`.
        backend: As in `fit_curve`. All candidates use one approximation.
        n_jobs: The threads of a search with `random`, `covariates` or `error`; by default one for each core.
        executor: A Dask client or a `concurrent.futures` executor for such a search.
        progress: Whether such a search shows a progress bar; by default, if someone is watching.
        criterion: `aicc`, `aic`, `bic` or `hqic`.
        loss: `ls` for least squares, or `lad` for least absolute deviations.
        weights: A column name or one number a row, which multiplies the row's loss.

    Raises:
        MixsiftError: If the input cannot be used, or no curve can be fitted and scored.
    """
    frame, criterion = as_frame(data), criteria.criterion_named(criterion or "aicc")
    asked = _candidates(formula, frame, curves, loss)
    if _is_mixed(random, covariates, error, backend):
        from mixsift.api import mixed_curves

        request = mixed_curves.Request(formula, asked, random, covariates, error, backend, criterion)
        return mixed_curves.select(request, frame, weights, n_jobs=n_jobs, progress=progress, executor=executor)
    if executor is not None:
        raise MixsiftError("executor= serves a search with random=, covariates= or error=.")
    sample = Sample.of(frame, [variable for each in asked.values() for variable in each.variables], weights)
    fits: dict[str, CurveFit] = {}
    same_as: dict[str, str] = {}
    records: dict[str, dict[str, Any]] = {}
    for name, specification in asked.items():
        record = {"curve": name, "formula": specification.equation, "n_params": specification.n_fitted + 1}
        try:
            if np.isinf(criteria.criterion_of(criterion).penalty(record["n_params"], len(sample.frame))):
                raise MixsiftError(f"AICc needs at least {specification.n_fitted + 3} rows for this curve.")
            fit = fits[name] = CurveFit.of(specification, sample)
        except MixsiftError as error:
            twin = _declared_twin(name, records)
            if twin and twin not in fits:
                same_as[name] = twin
                continue
            measures = dict.fromkeys(["loglik", "objective", "r_squared"], np.nan)
            records[name] = record | measures | {"status": "failed", "note": str(error)}
            continue
        twin = next((other for other in records if other in fits and nesting.are_one_curve(fits[other], fit)), None)
        if twin:
            same_as[name] = twin
            records[twin]["note"] = "; ".join(filter(None, [records[twin]["note"], f"also spelled {name}"]))
        else:
            records[name] = record | {
                key: getattr(fit, key) for key in ("loglik", "objective", "r_squared", "status", "note")
            }
    if not fits:
        first = next(iter(records.values()))
        raise MixsiftError(f"No curve could be fitted. {first['curve']}: {first['note']}")
    columns = pd.DataFrame(records.values()).to_dict("list")
    table = criteria.ranked(columns, criterion, len(sample.frame))[0]
    return CurveSelection(formula, criterion, sample, table, fits, same_as)


def _declared_twin(name: str, others: Mapping[str, Any]) -> str | None:
    return next((other for other in others if {name, other} <= CATALOGUE.keys() and are_spellings(name, other)), None)


def _names_a_column(text: str, frame: pd.DataFrame) -> bool:
    return any(word.kind == "name" and is_column(frame, word.text) for word in split(text))


def _candidates(formula: str, frame: pd.DataFrame, curves: Any, loss: str) -> dict[str, Specification]:
    entries = [curves] if isinstance(curves, str) else curves
    if not isinstance(entries, list | tuple) or not entries or not all(isinstance(each, str) for each in entries):
        raise MixsiftError('curves= takes a class such as "growth", or a list of classes, names and equations.')
    response, right = map(spell, sides(formula))
    if entries == ["all"] and _names_a_column(right, frame) and has_parameters(right, frame):
        entries = [right]
    found: dict[str, Specification] = {}
    for entry in entries:
        if entry in CLASSES or entry in CATALOGUE:
            found |= {name: specify(formula, frame, name, loss) for name in CLASSES.get(entry, [entry])}
            continue
        if not _names_a_column(entry, frame):
            raise unknown("curve or class of curves", entry, [*CLASSES, *CATALOGUE])
        whole = any(word.is_symbol("~") for word in split(entry))
        found[entry] = specify(entry if whole else f"{response} ~ {entry}", frame, None, loss)
        if found[entry].response != response:
            raise MixsiftError(f"Curves for {found[entry].response} and for {response} cannot be ranked together.")
    return found
