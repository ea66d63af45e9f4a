"""Whether the mean bends away from the model, along each numeric predictor and along its own linear predictor."""

import numpy as np

from mixsift.errors import MixsiftError
from mixsift.formulas.design import Design
from mixsift.formulas.variables import columns_used
from mixsift.inference.diagnostics.findings import Finding, adjusted, other_family
from mixsift.inference.diagnostics.observations import Observations
from mixsift.inference.diagnostics.residuals import FITTED
from mixsift.inference.fitted import Fitted, fit_model
from mixsift.inference.hypotheses.wald import anova
from mixsift.model.matrix import fitted_matrix

_BEND = "mixsift_bend"
_FEWEST_FOR_A_SPLINE = 8


def trends(seen: Observations) -> list[Finding]:
    """Each is the model's own F test of a natural spline that is added to it, so it allows for the groups."""
    fit, found = seen.fit, []
    variables, frame = fit.problem.design.variables, fit.problem.design.variables.source
    names = list(dict.fromkeys(name for term in fit.model.formula.fixed for name in term))
    along = {name: value for name in names if isinstance(value := variables[name], np.ndarray) and value.ndim == 1}
    if len(names) > 1 and len(fit.likelihood.logits) == 1:
        matrix = fitted_matrix(fit.problem, fit.model)
        along = {FITTED: matrix.fixed[0] @ fit.estimate.coef[matrix.predictors[0].coefficients[0]]} | along
    for name, values in along.items():
        values = ((values - values.mean()) / (values.std() or 1)).round(9)
        if (distinct := len(np.unique(values))) < 3:
            continue
        try:
            statistic, p = _test_of(fit, _bends(values))
        except MixsiftError as error:
            found.append(Finding("trend", name, meaning=f"The model could not be fitted with a curve. {error}"))
            continue
        if name == FITTED:
            meaning = "The mean bends along the fitted values: a curve or an interaction is missing, or another link."
            remedy = _for_link(fit, names)
        else:
            meaning = f"The mean bends along {name}."
            is_alone = sum(bool({*columns_used([name], frame)} & {*columns_used([each], frame)}) for each in names) == 1
            curve = f"{'s' if distinct >= _FEWEST_FOR_A_SPLINE else 'factor'}({name})"
            remedy = f"{curve} in place of {name}" * is_alone
        if not np.isnan(p):
            found.append(Finding("trend", name, "F", statistic, 1.0, p, meaning, remedy))
    return adjusted(found)


def _bends(values: np.ndarray) -> np.ndarray:
    """(n, 1 or 2): what a natural cubic spline with up to four knots adds to a line."""
    knots = np.unique(np.quantile(values, [0.05, 0.35, 0.65, 0.95], method="nearest"))
    if len(knots) < 3:
        knots = np.quantile(np.unique(values), [0, 0.5, 1])
    cubes = np.maximum(values[:, None] - knots, 0) ** 3
    pieces = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
    return np.asarray(pieces[:, :-1] - pieces[:, -1:])


def _test_of(fit: Fitted, columns: np.ndarray) -> tuple[float, float]:
    """F and p for more columns of the mean. Both are NaN if the model spans them already."""
    known, term = fit.problem.design, f"{_BEND}({_BEND})"
    formula = fit.model.formula._replace(fixed=(*fit.model.formula.fixed, (term,)))
    frame = known.frame.assign(**{_BEND: np.arange(known.n)})
    functions = {**known.variables.functions, _BEND: lambda rows: columns[np.asarray(rows, int)]}
    design = Design(formula, frame, known.weights, functions, checked=False)
    if len(design.columns(formula.fixed)) == len(design.columns(fit.model.formula.fixed)):
        return np.nan, np.nan
    problem = fit.problem.on_design(design, family=fit.family, search=False, reml=fit.problem.is_linear(fit.model))
    test = anova(fit_model(fit.toolkit, problem, fit.toolkit.exact)).loc[term]
    if np.isnan(test.p):
        raise MixsiftError("The curve has no finite estimate, or leaves no degrees of freedom.")
    return test.statistic, test.p


def _for_link(fit: Fitted, names: list[str]) -> str:
    family = fit.likelihood
    if not (family.discrete or family.mean_link.ratio) and (remedy := other_family(fit, "gamma")):
        return remedy
    is_additive = all(len(term) < 2 for term in fit.model.formula.fixed)
    return f"+ ({' + '.join(names)})^2" * is_additive
