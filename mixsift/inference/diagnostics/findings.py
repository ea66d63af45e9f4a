"""What a check finds, and the advice that several checks share."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mixsift.errors import MixsiftError
from mixsift.families.choice import bind
from mixsift.inference.fitted import Fitted


class Finding(NamedTuple):
    """One row of the table. `meaning` and `remedy` are written as if it had failed."""

    check: str
    of: str = ""
    measure: str = ""
    observed: float = np.nan
    expected: float = np.nan
    p: float = np.nan
    meaning: str = ""
    remedy: str = ""
    is_large: bool | None = None
    """For a check that also, or only, asks whether `observed` is past a bound."""

    def result(self, alpha: float) -> str:
        if np.isnan(self.p) and self.is_large is None:
            return "not run"
        return "passes" if self.p >= alpha or self.is_large is False else "fails"


def adjusted(findings: Sequence[Finding]) -> list[Finding]:
    """The rows of one check with Bonferroni's p-values, so that the check as a whole keeps its level."""
    count = sum(not np.isnan(each.p) for each in findings)
    return [each._replace(p=float(np.minimum(each.p * count, 1))) for each in findings]


def other_family(fit: Fitted, *wanted: str) -> str:
    """The argument that names the first of these families, other than the fit's own, that takes its formula."""
    for name in filter(None, () if fit.model.formula.of_residuals else wanted):
        try:
            (family,) = bind(name, fit.problem.response, search=False).values()
        except MixsiftError:
            continue
        if family.name != fit.family and {*family.needs} <= {*fit.likelihood.parts} <= {*family.sub_models}:
            return f'family="{name}"'
    return ""


def sub_model(fit: Fitted, name: str, term: str) -> str:
    """The text that puts `term` in a sub-model, if the family can take it."""
    if name not in fit.likelihood.sub_models or fit.model.formula.known:
        return ""
    return f"+ {term} inside {name}()" if name in fit.likelihood.parts else f"+ {name}({term})"


def plain_terms(fit: Fitted, name: str) -> list[str]:
    """The variables of the mean's fixed terms that the sub-model `name` lacks."""
    formula = fit.model.formula
    present = {variable for term in formula.part(name).terms for variable in term}
    return [each for each in dict.fromkeys(part for term in formula.fixed for part in term) if each not in present]
