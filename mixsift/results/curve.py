"""A fitted curve."""

from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from mixsift.curves.determinacy import Uncertainty
from mixsift.curves.estimates import CurveEstimates
from mixsift.curves.losses import LOSSES
from mixsift.curves.solving import Solution, coordinates_of, solve
from mixsift.curves.specification import Sample, Specification, specify
from mixsift.report.calls import Source, call
from mixsift.report.document import Facts, Section, Table
from mixsift.report.result import Account, Plot, Result
from mixsift.results.plots import curves as plots
from mixsift.results.saving.standins import Loader

BANDS = "The shaded 95% band is for the curve; dashed lines, drawn without weights only, are for a new observation."


class CurveFit(CurveEstimates, Result):
    """One nonlinear curve at its optimum."""

    saved_kind = "curve"

    @classmethod
    def of(cls, specification: Specification, sample: Sample) -> Self:
        return cls(specification, sample, solve(specification, sample.rows(specification)))

    @property
    def table(self) -> pd.DataFrame:
        """Each parameter with its standard error and 95% interval. An undetermined one shows no number."""
        table = pd.concat([self.params, self.se, self.confint()], axis=1)
        table.loc[list(self.undetermined), "estimate"] = np.nan
        notes = dict.fromkeys(self.at_bound, "fixed") | dict.fromkeys(self._pressed, "on a bound")
        notes |= dict.fromkeys(self.open_ended, "no finite interval")
        notes |= dict.fromkeys(self.undetermined, "not determined")
        return table.assign(note=[notes.get(name, "") for name in table.index])

    def sections(self) -> list[Section]:
        """What `summary` shows."""
        facts = [
            *described(self.specification, self.sample),
            ("Status", ": ".join(filter(None, [self.status, self.note]))),
            ("Objective", f"{self.objective:.7g}"),
            ("Residual SD", f"{self.sigma:.4g} on {self.df_resid:,} degrees of freedom"),
            ("R²", f"{self.r_squared:.6f}"),
            ("Fit", f"log-likelihood {self.loglik:.2f}, AIC {self.aic:.2f}, AICc {self.aicc:.2f}, BIC {self.bic:.2f}"),
        ]
        table = self.table if any(self.table["note"]) else self.table.drop(columns="note")
        parts: list[str | Table] = [Table(table), "Intervals are 95% Wald intervals."]
        if self.undetermined:
            parts.append(
                "Very different values of a parameter that is not determined fit these data about as well. "
                "Use the curve only within the range of the data, choose a simpler one, or bound the parameter."
            )
        return [Section("Curve", [Facts(facts)]), Section("Parameters", parts)]

    def __repr__(self) -> str:
        return f"<CurveFit {self.equation!r}: {self.status}, objective {self.objective:.6g}, {self.nobs:,} rows>"

    def _plots(self) -> dict[str, Plot]:
        return {
            "curve": Plot(f"The fit and its residuals. {BANDS}", partial(plots.curve_and_residuals, self)),
            "residuals": Plot("Residuals against fitted values and normal quantiles.", partial(plots.residuals, self)),
        }

    def _account(self) -> Account:
        source = call("fit_curve", [self.formula, Source("data")], options(self.specification, self.sample))
        return Account("Fitted curve", self.equation, methods(self.specification, self.sample), source)

    def to_state(self) -> dict[str, Any]:
        return {"rows": self.sample.state(self.formula), **self.own_state()}

    def own_state(self) -> dict[str, Any]:
        """The state, less the rows that several fits may share."""
        asked, (coordinates, theta, found) = self.specification, self.solution
        return {
            "asked": {name: getattr(asked, name) for name in ("formula", "curve", "loss", "start", "bounds")},
            "axis": coordinates.axis,
            "estimates": dict(zip(coordinates.form.names, theta.tolist(), strict=True)),
            "uncertainty": found._asdict(),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], loader: Loader) -> Self:
        return cls.restored(state, Sample(**state["rows"]))

    @classmethod
    def restored(cls, state: dict[str, Any], sample: Sample) -> Self:
        specification = specify(frame=sample.frame, **state["asked"])
        coordinates = coordinates_of(specification, state["axis"] and tuple(state["axis"]))
        theta = np.array([state["estimates"][name] for name in coordinates.form.names], float)
        return cls(specification, sample, Solution(coordinates, theta, Uncertainty(**state["uncertainty"])))


def described(specification: Specification, sample: Sample) -> list[tuple[str, object]]:
    named = [("Curve", specification.curve)] if specification.curve else []
    return [*named, ("Equation", specification.equation), *how_fitted(specification.loss, sample)]


def how_fitted(loss: str, sample: Sample) -> list[tuple[str, object]]:
    return [("Method", _method(loss, sample)), ("Rows", f"{len(sample.frame):,} used, {sample.n_dropped:,} dropped")]


def _method(loss: str, sample: Sample) -> str:
    return "weighted " * (sample.weights is not None) + LOSSES[loss].title


def weights_source(sample: Sample) -> str | None:
    return None if sample.weights is None else sample.weights_name or Source("weights")


def options(specification: Specification, sample: Sample) -> dict[str, Any]:
    """The arguments of `fit_curve` that repeat a fit."""
    bounds = {
        name: tuple(end if np.isfinite(end) else None for end in ends) for name, ends in specification.bounds.items()
    }
    return {
        "curve": specification.curve,
        "loss": specification.loss,
        "weights": weights_source(sample),
        "start": specification.start or None,
        "bounds": bounds or None,
    }


def methods(specification: Specification, sample: Sample) -> str:
    return (
        f"The curve {specification.equation} was fitted to {len(sample.frame):,} observations by "
        f"{_method(specification.loss, sample)} with mixsift, from many starting values. Standard errors, intervals "
        "and bands come from the curve's linear approximation at the optimum and the t distribution."
    )
