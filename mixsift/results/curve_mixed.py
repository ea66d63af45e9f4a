"""A fitted mixed curve."""

from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from mixsift.curves.catalogue import CATALOGUE
from mixsift.curves.mixed import inference, predictions
from mixsift.curves.mixed.estimates import MixedEstimates
from mixsift.curves.mixed.fitting import Accuracy, Estimate
from mixsift.curves.mixed.nesting import typical
from mixsift.curves.mixed.structure import Structure, logged
from mixsift.curves.mixed.study import Study
from mixsift.curves.specification import Sample, Specification, specify
from mixsift.errors import listing
from mixsift.report.calls import Source, call
from mixsift.report.document import Facts, Section, Table
from mixsift.report.result import Account, Plot, Result
from mixsift.results import curve_comparison
from mixsift.results.curve import weights_source
from mixsift.results.plots import mixed_curves as plots
from mixsift.results.saving.models import as_tuples
from mixsift.results.saving.standins import Loader

_TESTS = "t tests with between-within degrees of freedom, and standard errors widened as REML would widen them"


class MixedCurveFit(MixedEstimates, Result):
    """A curve whose parameters vary by group or with covariates, or whose error follows its mean."""

    saved_kind = "mixed-curve"

    tidy, anova, confint, derived = inference.tidy, inference.anova, inference.confint, inference.derived
    variance_components, random_tests = inference.variance_components, curve_comparison.random_tests
    ranef, group_params = predictions.ranef, predictions.group_params
    predict, simulate = predictions.predict, predictions.simulate

    @property
    def table(self) -> pd.DataFrame:
        """`tidy()`. A parameter that the data do not determine shows no number."""
        return self.tidy()

    def _cautions(self) -> list[str]:
        """Where the estimates break a convention of the catalogue, and any remarks."""
        curve, found = CATALOGUE.get(self.curve or ""), []
        if curve:
            values = dict(zip(self.specification.parameters, typical(self.study, self.estimate.theta), strict=True))
            rates = [values[term[0].lower()] for term in curve.terms]
            if rates != sorted(rates) or (not curve.terms and self.estimate.branch):
                found.append("The likelihood is highest with this curve's rates out of their usual order.")
            if negative := [name for name in curve.positive if values[name] < 0]:
                found.append(
                    f"The likelihood is highest with a negative {listing(negative)}, which is usually positive."
                )
        return [*found, *self.remarks]

    def _unlogged(self) -> pd.DataFrame | None:
        names = [name for name in self.structure.logs if logged(name) in self.params]
        if not names:
            return None
        with np.errstate(over="ignore"):
            table = np.exp(self.tidy().loc[list(map(logged, names)), ["estimate", "lower", "upper"]])
        return table.set_axis(pd.Index(names, name="parameter"))

    def sections(self) -> list[Section]:
        """What `summary` shows."""
        structure, study = self.structure, self.study
        aliased = [f"{name}:{each}" for name, own in study.designs.items() for each in own.aliased(own.formula.fixed)]
        facts: list[tuple[str, object]] = [
            ("Curve", self.curve),
            ("Equation", self.equation),
            ("Random", structure.random and f"{structure.random}, {self.n_groups:,} groups"),
            ("Covariates", "; ".join(map(" ~ ".join, structure.models.items()))),
            ("Aliased, and left out", ", ".join(aliased)),
            ("Error", f"{structure.error}: {study.error.title}" + ", over √weight" * (self.sample.weights is not None)),
            ("Method", self.method),
            ("Rows", f"{self.nobs:,} used, {self.n_dropped:,} dropped"),
            ("Status", ": ".join(filter(None, [self.status, self.note]))),
            ("Fit", f"log-likelihood {self.loglik:.2f}, AIC {self.aic:.2f}, AICc {self.aicc:.2f}, BIC {self.bic:.2f}"),
        ]
        unlogged = self._unlogged()
        return [
            Section("Curve", [Facts([each for each in facts if each[1]])]),
            Section("Parameters", [Table(self.table), f"Tests and 95% intervals are {_TESTS}.", *self._cautions()]),
            *([] if unlogged is None else [Section("Typical values", [Table(unlogged)])]),
            Section("Variation", [Table(self.variance_components())]),
        ]

    def tables(self) -> dict[str, pd.DataFrame]:
        groups = {"group effects": self.ranef(), "group parameters": self.group_params()} if self.n_groups else {}
        return super().tables() | groups

    def __repr__(self) -> str:
        return f"<MixedCurveFit {self.equation!r}; {self.structure}: {self.status}, loglik {self.loglik:.2f}>"

    def _plots(self) -> dict[str, Plot]:
        curves = "The curve with its 95% band."
        if self.n_groups:
            curves = "Each group's own curve with its 95% band, and, dashed, a typical group's."
        effects = Plot("Each group's effects, with 95% conditional intervals.", partial(plots.effects, self))
        return {
            "curve": Plot(curves, partial(plots.group_curves, self)),
            "residuals": Plot("Residuals against fitted values and normal quantiles.", partial(plots.residuals, self)),
        } | ({"ranef": effects} if self.n_groups else {})

    def _account(self) -> Account:
        structure = self.structure
        options = {
            "curve": self.curve,
            **structure.options(),
            "backend": backend_source(self.accuracy),
            "weights": weights_source(self.sample),
            "start": self.specification.start or None,
        }
        sentences = [
            f"The curve {self.equation} was fitted to {self.nobs:,} observations with mixsift, by {self.method}.",
            f"Normal random effects {structure.random} described {self.n_groups:,} groups." * bool(self.n_groups),
            *(f"The parameter {name} was linear in {text}." for name, text in structure.models.items()),
            f"Residuals were normal, with {self.study.error.title}.",
            f"Standard errors come from the observed information. Coefficients were tested by {_TESTS}.",
            f"The fit is flagged as {self.status} ({self.note})." * (self.status != "ok"),
            *self._cautions(),
        ]
        source = call("fit_curve", [self.formula, Source("data")], options)
        return Account("Fitted curve", self.equation, " ".join(filter(None, sentences)), source)

    def to_state(self) -> dict[str, Any]:
        return {
            "rows": self.sample.state(f"{self.formula} {self.structure}"),
            "asked": asked_state(self.specification),
            "structure": self.structure._asdict(),
            "accuracy": self.accuracy._asdict(),
            "estimate": self.estimate._asdict(),
            "remarks": self.remarks,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], loader: Loader) -> Self:
        sample = Sample(**state["rows"])
        study = Study(specify(frame=sample.frame, **state["asked"]), restored_structure(state["structure"]), sample)
        estimate = Estimate(**state["estimate"])
        if estimate.theta.shape != (study.size,) or estimate.modes.shape != (
            len(study.groups.levels),
            len(study.varying),
        ):
            raise ValueError("its estimates do not fit its model")
        return cls(study, estimate, Accuracy(**state["accuracy"]), tuple(map(str, state["remarks"])))


def backend_source(accuracy: Accuracy) -> str | None:
    """The `backend` of a call, or None for the default."""
    if accuracy.points is None:
        return None if accuracy.optional else "quadrature"
    return "laplace" if accuracy.points == 1 else Source(f"ms.Quadrature({accuracy.points})")


def asked_state(specification: Specification) -> dict[str, Any]:
    return {name: getattr(specification, name) for name in ("formula", "curve", "loss", "start")}


def restored_structure(state: dict[str, Any]) -> Structure:
    return Structure(**{name: as_tuples(value) for name, value in state.items()})
