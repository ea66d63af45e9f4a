"""`select_curve`: several curves fitted to the same rows, and ranked."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd

from mixsift import criteria
from mixsift.curves import nesting, plots
from mixsift.curves.catalogue import CATALOGUE, CLASSES
from mixsift.curves.fit import CurveFit, how_fitted, weights_source
from mixsift.curves.specification import Sample, Specification, is_column, specify
from mixsift.data.frames import as_frame
from mixsift.errors import MixsiftError, unknown
from mixsift.formulas.lexemes import spell, split
from mixsift.formulas.parser import sides
from mixsift.report.calls import Source, call
from mixsift.report.document import Facts, Section, Table
from mixsift.report.presentable import Account, Plot, Presentable
from mixsift.report.text import Summary
from mixsift.storage.saveable import Saveable


class CurveSelection(Presentable, Saveable):
    """Curves ranked best first. `ranking[0]` and `ranking["logistic"]` are whole fits."""

    saved_kind = "curve-selection"

    def __init__(
        self,
        formula: str,
        criterion: str,
        sample: Sample,
        table: pd.DataFrame,
        fits: dict[str, CurveFit],
        same_as: dict[str, str],
    ) -> None:
        self.formula, self.criterion, self.sample, self.table, self.fits = formula, criterion, sample, table, fits
        self.same_as = same_as
        """Each curve that was left out of the table as another spelling, with the one that stands for it."""
        self.nobs, self.n_dropped = len(sample.frame), sample.n_dropped
        self.n_candidates, self.n_fitted = len(table), int((table["status"] != "failed").sum())

    @property
    def best(self) -> CurveFit:
        return self[0]

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, row: int | str) -> CurveFit:
        name = row if isinstance(row, str) else self.table["curve"].iloc[row]
        if name in self.fits:
            return self.fits[name]
        reasons = self.table.loc[self.table["curve"] == name, "note"]
        if len(reasons):
            raise MixsiftError(f"The curve {name} failed: {reasons.iloc[0]}")
        raise unknown("curve in this ranking called", name, self.fits)

    def __repr__(self) -> str:
        return str(self.summary())

    def _ranked_fits(self) -> dict[str, CurveFit]:
        return {name: self.fits[name] for name in self.table["curve"] if name in self.fits}

    @cached_property
    def f_tests(self) -> pd.DataFrame:
        """An F test for each pair of nested curves. A small p favours the larger."""
        return nesting.f_tests(self._ranked_fits())

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"ranking": self.table, "f tests": self.f_tests, "parameters": self.best.table}

    def sections(self, rows: int = 20) -> list[Section]:
        """What `summary` shows."""
        facts = [
            ("Formula", self.formula),
            ("Curves", f"{self.n_candidates} distinct, {self.n_fitted} fitted"),
            ("Ranked by", self.criterion.upper()),
            *how_fitted(self.best.loss, self.sample),
        ]
        shown = self.table.head(rows)
        notes = [f"{name}: {note}" for name, note in zip(shown["curve"], shown["note"], strict=True) if note]
        ranking = Table(shown.drop(columns=["formula", "note"]).rename_axis("row"))
        leaders = set(shown["curve"].head(5))
        tests = self.f_tests[self.f_tests["smaller"].isin(leaders) | self.f_tests["larger"].isin(leaders)]
        tested = [Section("F tests of nested curves, where one is among the best five", [Table(tests)])]
        return [
            Section("Search", [Facts(facts)]),
            Section("Ranking", [ranking, *notes]),
            *tested * (len(tests) > 0),
            *self.best.sections(),
        ]

    def summary(self, rows: int = 20) -> Summary:
        """The search, its best `rows` curves, the F tests and the winner."""
        return Summary.of(self.sections(rows))

    def _plots(self) -> dict[str, Plot]:
        fits = self._ranked_fits()
        axes = {tuple(fit.specification.predictors.values()) for fit in fits.values()}
        rivals = Plot("The leading curves, and the residuals of the best.", partial(plots.rival_curves, fits))
        comparable = len(axes) == 1 and len(self.best.rows.columns) == 1
        return ({"curves": rivals} if comparable else {}) | self.best._plots()

    def _account(self) -> Account:
        options = {
            "curves": [*self.table["curve"], *self.same_as],
            "criterion": self.criterion,
            "loss": self.best.loss,
            "weights": weights_source(self.sample),
        }
        text = (
            f"{self.n_candidates} curves were fitted to the same observations and ranked by {self.criterion.upper()}. "
            f"{self.best._account().methods} They do not allow for the choice among curves."
        )
        return Account(
            "Curves ranked", self.formula, text, call("select_curve", [self.formula, Source("data")], options)
        )

    def to_state(self) -> dict[str, Any]:
        return {
            "formula": self.formula,
            "criterion": self.criterion,
            "rows": self.sample.state(self.formula),
            "table": self.table,
            "fits": {name: fit.own_state() for name, fit in self.fits.items()},
            "same_as": self.same_as,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], functions: Mapping[str, Callable[..., Any]]) -> Self:
        sample = Sample(**state["rows"])
        fits = {name: CurveFit.restored(own, sample) for name, own in state["fits"].items()}
        return cls(state["formula"], state["criterion"], sample, state["table"], fits, state["same_as"])


def select_curve(
    formula: str,
    data: Any,
    curves: str | Sequence[str] = "all",
    *,
    criterion: str | None = "aicc",
    loss: str = "ls",
    weights: Any = None,
) -> CurveSelection:
    """Fit several curves to the same rows and rank them. Two spellings of one curve count once.

    Args:
        formula: The response and the predictor, as in `"y ~ x"`.
        data: A pandas or polars frame, or a dict of arrays. Incomplete rows are dropped.
        curves: A class (`exponential`, `growth`, `yield-density`, `all`), a curve's name, a
            free-form curve such as `"a*x/(b + x)"`, or a list of any of these.
        criterion: `aicc`, `aic`, `bic` or `hqic`.
        loss: `ls` for least squares, or `lad` for least absolute deviations.
        weights: A column name or one number a row, which multiplies the row's loss.

    Raises:
        MixsiftError: If the input cannot be used, or no curve can be fitted and scored.
    """
    frame, criterion = as_frame(data), criteria.criterion_named(criterion or "aicc")
    asked = _candidates(formula, frame, curves, loss)
    sample = Sample.of(frame, [variable for each in asked.values() for variable in each.variables], weights)
    fits: dict[str, CurveFit] = {}
    same_as: dict[str, str] = {}
    records: dict[str, dict[str, Any]] = {}
    for name, specification in asked.items():
        record = {"curve": name, "formula": specification.equation, "n_params": specification.n_fitted + 1}
        try:
            if np.isinf(criteria.PENALTIES[criterion](record["n_params"], len(sample.frame))):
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
    pairs = [{each, curve.respells} for each, curve in CATALOGUE.items()]
    return next((other for other in others if {name, other} in pairs), None)


def _candidates(formula: str, frame: pd.DataFrame, curves: Any, loss: str) -> dict[str, Specification]:
    entries = [curves] if isinstance(curves, str) else curves
    if not isinstance(entries, list | tuple) or not entries or not all(isinstance(each, str) for each in entries):
        raise MixsiftError('curves= takes a class such as "growth", or a list of classes, names and equations.')
    response = spell(sides(formula)[0])
    found: dict[str, Specification] = {}
    for entry in entries:
        if entry in CLASSES or entry in CATALOGUE:
            found |= {name: specify(formula, frame, name, loss) for name in CLASSES.get(entry, [entry])}
            continue
        words = split(entry)
        if not any(word.kind == "name" and is_column(frame, word.text) for word in words):
            raise unknown("curve or class of curves", entry, [*CLASSES, *CATALOGUE])
        whole = any(word.is_symbol("~") for word in words)
        found[entry] = specify(entry if whole else f"{response} ~ {entry}", frame, None, loss)
        if found[entry].response != response:
            raise MixsiftError(f"Curves for {found[entry].response} and for {response} cannot be ranked together.")
    return found
