"""Which checks there are, and which of them a summary can afford."""

from collections.abc import Callable

from mixsift.errors import MixsiftError
from mixsift.inference.diagnostics import groups, residuals, simulated
from mixsift.inference.diagnostics.collinearity import collinearity
from mixsift.inference.diagnostics.findings import Finding
from mixsift.inference.diagnostics.observations import Observations, observations
from mixsift.inference.diagnostics.trends import trends
from mixsift.inference.fitted import Fitted, remembered

CHECKS: dict[str, Callable[[Observations], list[Finding]]] = {
    "dispersion": simulated.dispersion,
    "zeros": simulated.zeros,
    "distribution": residuals.distribution,
    "outliers": residuals.outliers,
    "trend": trends,
    "spread": residuals.spread,
    "random effects": groups.random_effects,
    "collinearity": collinearity,
    "influence": groups.influence,
}
REFITTING = ("trend", "influence")


@remembered
def findings(fit: Fitted, check: str, seed: int) -> list[Finding]:
    """No rows where the check does not apply, and one that gives the reason where it cannot be run."""
    try:
        return CHECKS[check](observations(fit, seed))
    except MixsiftError as error:
        return [Finding(check, meaning=str(error))]


def cheap_findings(fit: Fitted) -> list[Finding]:
    """Those that need no further fit, and no integral for each row."""
    family = fit.likelihood
    of_residuals = ("distribution", "outliers") * (not family.discrete and bool(family.normal or fit.nobs <= 2_000))
    names = () if family.levels else ("dispersion", "zeros", *of_residuals)
    return [each for name in (*names, "collinearity") for each in findings(fit, name, 0)]
