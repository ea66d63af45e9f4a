"""Effects on the scales that papers report: ratios, standardised coefficients, marginal means and contrasts."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mixsift.arguments import one_of, share
from mixsift.data.frames import Labels
from mixsift.errors import MixsiftError, unknown
from mixsift.families.links import ALL_NUMBERS
from mixsift.formulas.inversion import Inverse, inverse_of
from mixsift.inference.fitted import Fitted, require_maximum, tested
from mixsift.inference.hypotheses.coding import Coding
from mixsift.inference.hypotheses.multiplicity import ADJUSTMENTS, adjusted
from mixsift.inference.hypotheses.pairs import comparisons
from mixsift.inference.hypotheses.quantities import summed, tests_of
from mixsift.inference.hypotheses.reference_grid import ReferenceGrid
from mixsift.inference.hypotheses.selective import family_wise, search_notes
from mixsift.inference.hypotheses.wald import covariance_of, rule, tidy, wald, without_tests
from mixsift.inference.prediction.bands import Request
from mixsift.inference.prediction.draws import is_linear
from mixsift.inference.prediction.means import band
from mixsift.inference.prediction.parts import meaning_of_part, seen_through
from mixsift.model.nesting import spans
from mixsift.report.noted import noted

Names = str | Sequence[str]
_SCALES = ("response", "link")


def ratios(fit: Fitted, level: float = 0.95, *, df: str = "auto") -> pd.DataFrame:
    """Odds ratios for a logit link, per logit if nominal, or ratios of means for a log link; not the intercept's."""
    if not fit.likelihood.mean_link.ratio:
        raise MixsiftError(f"Ratios need a logit or log link, and the family is {fit.family}. Use tidy().")
    table = tidy(fit, level, df=df).loc[fit.is_slope]
    return _as_ratios(table).set_axis(["ratio", "lower", "upper"], axis=1).assign(**table.filter(["p"]))


def standardised(fit: Fitted, level: float = 0.95, *, df: str = "auto") -> pd.DataFrame:
    """The coefficients that numeric variables with mean 0 and SD 1 would have; factors keep their coding.

    A gaussian response is in SDs too. Other families stay on the link scale.
    """
    design, family = fit.problem.design, fit.likelihood
    coding = Coding(fit, fit.problem.predictors(fit.model)[0])
    columns = design.columns(coding.terms)
    original, standard = design.matrix(columns), np.ones((design.n, len(columns)))
    scales = np.ones(len(columns))
    for index, column in enumerate(columns):
        for part in column.parts:
            piece = design.values(column._replace(parts=(part,)))
            if not isinstance(design.variables[part[0]], Labels):
                mean, sd = _moments(piece, family.observations)
                piece, scales[index] = (piece - mean) / (sd or 1), scales[index] * (sd or 1)
            standard[:, index] *= piece
    change = np.diag(scales)
    if spans(standard, original):  # Otherwise centring would change the model.
        change = np.linalg.lstsq(standard, original / scales)[0]
        change = np.where(np.abs(change) > 1e-9, change, 0) * scales
    if family.mean_link.support is ALL_NUMBERS:
        change /= _moments(family.y, family.frequencies)[1]
    weights = np.zeros((len(columns), len(coding.columns)))
    weights[:, coding.kept] = change
    weights = coding.on_parameters(weights[[bool(each.term) and each in coding.predictor.columns for each in columns]])
    return without_tests(fit, wald(fit, weights, level, df).set_axis(fit.names[fit.is_slope]))


def marginal_means(
    fit: Fitted,
    factors: Names,
    by: Names = (),
    *,
    at: Mapping[str, Any] | None = None,
    scale: str = "response",
    weights: str = "equal",
    average: str = "link",
    level: float = 0.95,
    df: str = "auto",
    part: str | None = None,
) -> pd.DataFrame:
    """The mean of a typical group at each combination of `by` and `factors`, as LSMEANS and emmeans give it.

    It is averaged over the levels of other factors, with other numbers at their means.

    Args:
        at: Values for any predictors, such as `{"age": [20, 40]}`.
        scale: `response` gives means, probabilities or each category's probability; `link` gives the linear
            predictor, which for an ordinal model is measured from the mean threshold.
        weights: `equal`, or `proportional` to how often the other factors' levels occur.
        average: `link` averages the linear predictor; `response` averages the means or probabilities, as emmeans
            does for a nominal or ordinal outcome.
        part: `zi`, `hurdle`, `disp` or `mean`, as in `predict`.
    """
    fit, scale = seen_through(fit, part, scale)
    grid, inverse = _grid(fit, [*listed(by), *listed(factors)], at, scale, weights, average), response_inverse(fit)
    family, cells = fit.likelihood, grid.cells()
    if scale == "link":
        table = _on_link(fit, grid.codings[0], *grid.averages(grid.codings[0]), level, df)
    elif average == "response" and not _is_linear(fit):
        table = _within_support(fit, _on_response(fit, grid, None, average, level, df)[0])
    else:
        matrix, estimable = grid.matrix()
        request = Request("response", "typical", "confidence", share("level", level), df=df, inverse=inverse.undo)
        found = band(tested(fit), matrix, request._replace(search=fit.search))
        table = pd.DataFrame(
            {name: np.where(estimable, each, np.nan).ravel() for name, each in found._asdict().items()}
        )
    if meaning_of_part(fit):
        quantity = meaning_of_part(fit)
    elif scale == "link":
        quantity = f"on the scale of {_link_scale(fit)}"
    else:
        quantity = "probabilities" if family.gives_probabilities else f"in the units of {inverse.name}"
        quantity += f", taken back from means of {fit.model.formula.response}" * bool(inverse.steps)
    sentences, facts = grid.described("" if scale == "link" or _is_linear(fit) else average)
    table = without_tests(fit, table[["estimate", "se", "df", "lower", "upper"]])
    table = pd.concat([by_output(fit, cells, scale), table], axis=1)
    notes = [f"Means are {quantity}.", *sentences, *notes_on_tests(fit, df)]
    return noted(table, *notes, scale=scale, title="marginal means", **facts)


def contrast(
    fit: Fitted,
    what: str | Mapping[str, Any],
    by: Names = (),
    *,
    across: Names = (),
    control: Any = None,
    at: Mapping[str, Any] | None = None,
    adjust: str = "none",
    scale: str = "link",
    weights: str = "equal",
    average: str = "link",
    level: float = 0.95,
    df: str = "auto",
    part: str | None = None,
) -> pd.DataFrame:
    """Differences between marginal means, with odds or rate ratios where the link gives them.

    Args:
        what: A predictor, to compare every pair of its marginal means; a number is compared one unit above its
            mean unless `at` gives it values. Or weights on coefficients, as in `{"race": 1, "region:race": 1}`,
            or several such sets, each under a name.
        by: Predictors within whose levels the pairs are compared.
        across: Predictors between whose levels those differences are compared in turn: differences of differences.
        control: The level of `what` that every other is compared with, or a dict that gives one for `across` too.
        adjust: `none`, `holm`, `bonferroni`, `tukey` (for all pairs) or `dunnett` (with a control), for the
            comparisons within one level of `by` and one logit or category.
        scale: `link`, or `response` for differences of means or probabilities.
        weights: As in `marginal_means`.
        average: As in `marginal_means`.
        part: As in `marginal_means`.
    """
    fit, scale = seen_through(fit, part, scale)
    if adjust not in ADJUSTMENTS:
        raise unknown("adjustment", adjust, ADJUSTMENTS)
    if adjust != "none":
        require_maximum(fit, "adjust=")
    if isinstance(what, str):
        if adjust == "tukey" and (across or control is not None):
            raise MixsiftError("Tukey's adjustment is for all pairs of means. Use adjust='dunnett' or adjust='holm'.")
        if adjust == "dunnett" and control is None:
            raise MixsiftError("Dunnett's adjustment is for comparisons with a control. Name its level with control=.")
        grid = _grid(fit, [*listed(by), *listed(across), what], at, scale, weights, average)
        compared = comparisons(grid, len(listed(across)) + 1, control)
        is_plain = scale == "link" or _is_linear(fit)
        if is_plain:
            table, gradient = _differences_on_link(fit, grid, compared.weights, level, df)
        else:
            table, gradient = _on_response(fit, grid, compared.weights, average, level, df)
        cells, outputs = by_output(fit, compared.rows, scale), np.arange(len(table) // len(compared.rows))
        families = (outputs[:, None] * len(compared.rows) + compared.families).ravel()
        sentences, facts = grid.described("" if is_plain else average)
    elif by or across or at or part or control is not None or (scale, weights, average) != ("link", "equal", "link"):
        raise MixsiftError(
            "by=, across=, control=, at=, scale=, weights=, average= and part= go with a predictor's name."
        )
    elif adjust in ("tukey", "dunnett"):
        raise MixsiftError("Weights on coefficients take adjust='holm' or adjust='bonferroni'.")
    else:
        names, gradient = _read_weights(fit, what)
        cells, table = pd.DataFrame({"contrast": names}), wald(fit, gradient, level, df)
        families = np.zeros(len(names), int)
        sentences, facts = ["They are the coefficients with the weights given, and nothing is averaged."], {}
    together = functools.partial(
        adjusted,
        adjust=adjust,
        level=level,
        families=families,
        covariance=lambda at: covariance_of(fit, gradient[at], df),
    )
    table, ratio = family_wise(fit, gradient, table, together), fit.likelihood.mean_link.ratio * (scale == "link")
    table = pd.concat([cells, table, *([_as_ratios(table)] if ratio else [])], axis=1)
    if meaning_of_part(fit):
        unit = f"between means that are {meaning_of_part(fit)}"
    elif scale == "link":
        unit = f"on the scale of {_link_scale(fit)}"
    else:
        unit = (
            "in probability" if fit.likelihood.gives_probabilities else f"in the units of {response_inverse(fit).name}"
        )
    meaning = f"Differences{' of differences' * bool(across)} are {unit}"
    meaning += f", and ratio is the {f'ratio of {ratio}s' if across else ratio}." if ratio else "."
    notes = [meaning, *sentences, *notes_on_tests(fit, df), ADJUSTMENTS[adjust]]
    return noted(without_tests(fit, table), *notes, scale=scale, title="contrasts", **facts)


def notes_on_tests(fit: Fitted, df: str) -> list[str]:
    """Where a table's intervals come from."""
    if fit.posterior:
        return ["Estimates are posterior means, with central credible intervals."]
    return [f"Intervals are those of {rule(fit, df).description}.", *search_notes(fit)]


def _grid(
    fit: Fitted, shown: Sequence[str], at: Mapping[str, Any] | None, scale: str, weights: str, average: str
) -> ReferenceGrid:
    if scale not in _SCALES:
        raise unknown("scale", scale, _SCALES)
    one_of("weights", weights, ("equal", "proportional"))
    one_of("average", average, _SCALES)
    if (scale, average) == ("link", "response"):
        raise MixsiftError("average='response' needs scale='response'.")
    return ReferenceGrid(tested(fit), shown, at, proportional=weights == "proportional")


def _is_linear(fit: Fitted) -> bool:
    """Whether the mean, in the units of the data, is the linear predictor."""
    return is_linear(fit.likelihood, Request()) and not response_inverse(fit).steps


def _differences_on_link(
    fit: Fitted, grid: ReferenceGrid, shares: Any, level: float, df: str
) -> tuple[pd.DataFrame, np.ndarray]:
    """The tests, and their weights on the parameters. What cancels but for rounding is zero."""
    coding = grid.codings[0]
    means, offset = grid.averages(coding)
    columns = np.where(np.abs(shares @ means) > 1e-14 * (abs(shares) @ np.abs(means)), shares @ means, 0)
    return _on_link(fit, coding, columns, shares @ offset, level, df), coding.on_parameters(columns)


def _on_response(
    fit: Fitted, grid: ReferenceGrid, shares: Any, average: str, level: float, df: str
) -> tuple[pd.DataFrame, np.ndarray]:
    """The same for `shares` times the cells' means, or without `shares` for the means of the whole grid's cells."""
    if average == "response":
        matrix, estimable, averaging = grid.whole()
        shares = averaging if shares is None else shares @ averaging
    else:
        matrix, estimable = grid.matrix()
    found = summed(fit, matrix, shares, Request("response", "typical", inverse=response_inverse(fit).undo))
    table = tests_of(fit, found, level, df)
    table.loc[np.resize(abs(shares) @ ~estimable > 0, len(table))] = np.nan
    return table, found.gradient


def _within_support(fit: Fitted, table: pd.DataFrame) -> pd.DataFrame:
    """Intervals of means moved to a scale without bounds and back, so that a probability's stays within 0 and 1."""
    if fit.posterior:
        return table
    support, mean = fit.likelihood.mean_link.support, table.estimate.to_numpy()
    with np.errstate(all="ignore"):
        centre, slope = support.unbounded(mean), support.slope(mean)
        return table.assign(
            **{end: support.back(centre + (table[end].to_numpy() - mean) * slope) for end in ("lower", "upper")}
        )


def _link_scale(fit: Fitted) -> str:
    family = fit.likelihood
    name = fit.model.formula.response if family.mean_link.support is ALL_NUMBERS else f"the {family.link} link"
    return name + "".join(f", apart from {part}()" for part in family.parts if part in ("zi", "hurdle"))


def response_inverse(fit: Fitted) -> Inverse:
    """What takes a mean of the response, as the formula has it, to the units of the data."""
    if fit.likelihood.discrete or meaning_of_part(fit):
        return Inverse(fit.model.formula.response)
    return inverse_of(fit.model.formula.response, fit.problem.design.variables.interpreter)


def _read_weights(fit: Fitted, given: Mapping[str, Any]) -> tuple[list[str], np.ndarray]:
    if not isinstance(given, Mapping | pd.Series) or not len(given):
        raise MixsiftError("A contrast is a predictor's name, or a dict of weights on coefficients.")
    given, known = dict(given.items()), list(fit.linear_names)
    sets = given if all(isinstance(each, Mapping) for each in given.values()) else {"": given}
    weights, names = np.zeros((len(sets), len(known))), []
    for row, (name, terms) in zip(weights, sets.items(), strict=True):
        for term, weight in terms.items():
            if term not in known:
                raise unknown("coefficient", term, known)
            if not isinstance(weight, int | float | np.number) or not np.isfinite(weight):
                raise MixsiftError(f"The weight of {term} must be a finite number, not {weight!r}.")
            row[known.index(term)] = weight
        written = " + ".join(term if weight == 1 else f"{weight:g} {term}" for term, weight in terms.items())
        names.append(name or written.replace("+ -", "- "))
    return names, weights


def by_output(fit: Fitted, cells: pd.DataFrame, scale: str) -> pd.DataFrame:
    """The cells once for each logit or category, if the model has several on this scale."""
    family = fit.likelihood
    if scale == "link":
        return _repeated(cells, "logit", family.logits) if any(family.logits) else cells
    return _repeated(cells, "category", family.levels) if family.categorical else cells


def _on_link(fit: Fitted, coding: Coding, means: np.ndarray, offset: np.ndarray, level: float, df: str) -> pd.DataFrame:
    """Combinations of the columns, logit by logit, and NaN where aliasing leaves them undetermined."""
    logits = len(fit.likelihood.logits)
    table = wald(fit, coding.on_parameters(means), level, df, np.tile(offset, logits))
    table.loc[~np.tile(coding.estimable(means), logits)] = np.nan
    return table


def listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _moments(values: np.ndarray, frequencies: np.ndarray) -> tuple[float, float]:
    mean = np.average(values, weights=frequencies)
    return float(mean), float(np.sqrt(frequencies @ (values - mean) ** 2 / (frequencies.sum() - 1)))


def _repeated(cells: pd.DataFrame, column: str, names: Sequence[str]) -> pd.DataFrame:
    """The cells once for each of `names`, which fill a new first column."""
    repeated = pd.concat([cells] * len(names), ignore_index=True)
    repeated.insert(0, column, np.repeat(names, len(cells)), allow_duplicates=True)
    return repeated


def _as_ratios(table: pd.DataFrame) -> pd.DataFrame:
    """An estimate with no standard error is separated, and its ratio is zero or infinite, so it has none."""
    logs = table[["estimate", "lower", "upper"]].where(table.se.notna())
    with np.errstate(over="ignore"):
        return pd.DataFrame(np.exp(logs.to_numpy()), table.index, ["ratio", "ratio_lower", "ratio_upper"])
