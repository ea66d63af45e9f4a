"""Effects on the scales that papers report: ratios, standardised coefficients, marginal means and contrasts."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mixsift.arguments import share, tail_of
from mixsift.data.frames import Labels, is_dates, label
from mixsift.distributions import t_multiplier
from mixsift.errors import MixsiftError, unknown
from mixsift.families.links import ALL_NUMBERS
from mixsift.formulas.inversion import Inverse, inverse_of
from mixsift.inference.fitted import Fitted, require_maximum, tested
from mixsift.inference.hypotheses.coding import Coding
from mixsift.inference.hypotheses.reference_grid import ReferenceGrid
from mixsift.inference.hypotheses.selective import family_wise, search_notes
from mixsift.inference.hypotheses.wald import tidy, wald, without_tests
from mixsift.inference.prediction.bands import Request
from mixsift.inference.prediction.means import band
from mixsift.model.nesting import spans
from mixsift.report.noted import noted

Names = str | Sequence[str]
_ADJUSTMENTS = ("none", "bonferroni", "tukey")
_MOST_PAIRS = 2_000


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
    level: float = 0.95,
    df: str = "auto",
) -> pd.DataFrame:
    """The mean of a typical group at each combination of `by` and `factors`, as LSMEANS and emmeans give it.

    The linear predictor is averaged equally over the levels of other factors, with other numbers at their means.

    Args:
        at: Values for any predictors, such as `{"age": [20, 40]}`.
        scale: `response` gives means, probabilities or each category's probability; `link` gives the linear
            predictor, which for an ordinal model is measured from the mean threshold.
    """
    if scale not in ("response", "link"):
        raise unknown("scale", scale, ("response", "link"))
    grid = ReferenceGrid(tested(fit), [*_listed(by), *_listed(factors)], at)
    family, cells, inverse = fit.likelihood, grid.cells(), _inverse(fit)
    if scale == "link":
        table = _on_link(fit, grid.codings[0], *grid.averages(grid.codings[0]), level, df)
        cells, quantity = _by_logit(fit, cells), f"on the scale of {_link_scale(fit)}"
    else:
        matrix, estimable = grid.matrix()
        found = band(
            tested(fit),
            matrix,
            Request(
                "response",
                "typical",
                "confidence",
                share("level", level),
                df=df,
                inverse=inverse.undo,
                search=fit.search,
            ),
        )
        table = pd.DataFrame(
            {name: np.where(estimable, each, np.nan).ravel() for name, each in found._asdict().items()}
        )
        cells = _repeated(cells, "category", family.levels) if family.categorical else cells
        quantity = "probabilities" if family.gives_probabilities else f"in the units of {inverse.name}"
        quantity += f", taken back from means of {fit.model.formula.response}" * bool(inverse.steps)
    sentences, facts = grid.described()
    table = pd.concat([cells, without_tests(fit, table[["estimate", "se", "df", "lower", "upper"]])], axis=1)
    return noted(table, f"Means are {quantity}.", *sentences, *search_notes(fit), scale=scale, **facts)


def contrast(
    fit: Fitted,
    what: str | Mapping[str, Any],
    by: Names = (),
    *,
    at: Mapping[str, Any] | None = None,
    adjust: str = "none",
    level: float = 0.95,
    df: str = "auto",
) -> pd.DataFrame:
    """Differences on the link scale, with odds or rate ratios where the link gives them.

    Args:
        what: A predictor, to compare every pair of its marginal means; a number is compared one unit above its
            mean unless `at` gives it values. Or weights on coefficients, as in `{"race": 1, "region:race": 1}`,
            or several such sets, each under a name.
        by: ModelMatrix within whose levels the pairs are compared.
        adjust: `none`, `bonferroni` or `tukey`, for the pairs within one level of `by` and one logit.
    """
    if adjust not in _ADJUSTMENTS:
        raise unknown("adjustment", adjust, _ADJUSTMENTS)
    if adjust != "none":
        require_maximum(fit, "adjust=")
    if isinstance(what, str):
        grid = ReferenceGrid(tested(fit), [*_listed(by), what], at)
        cells, table, weights, families = _pairs(fit, grid, level, df)
        table = family_wise(fit, weights, table, lambda each: _adjusted(each, adjust, level, families))
        sentences, facts = grid.described()
        sentences += [f"p-values and intervals have {adjust.capitalize()}'s adjustment."] * (adjust != "none")
    elif by or at or adjust != "none":
        raise MixsiftError("by=, at= and adjust= go with a predictor's name, not with weights on coefficients.")
    else:
        names, weights = _read_weights(fit, what)
        cells, table = pd.DataFrame({"contrast": names}), wald(fit, weights, level, df)
        sentences, facts = ["They are the coefficients with the weights given, and nothing is averaged."], {}
    table = pd.concat([cells, table, *([_as_ratios(table)] if fit.likelihood.mean_link.ratio else [])], axis=1)
    meaning = f"Differences are on the scale of {_link_scale(fit)}"
    meaning += f", and ratio is the {fit.likelihood.mean_link.ratio}." if fit.likelihood.mean_link.ratio else "."
    return noted(without_tests(fit, table), meaning, *sentences, *search_notes(fit), scale="link", **facts)


def _link_scale(fit: Fitted) -> str:
    family = fit.likelihood
    return fit.model.formula.response if family.mean_link.support is ALL_NUMBERS else f"the {family.link} link"


def _inverse(fit: Fitted) -> Inverse:
    """What takes a mean of the response, as the formula has it, to the units of the data."""
    if fit.likelihood.discrete:
        return Inverse(fit.model.formula.response)
    return inverse_of(fit.model.formula.response, fit.problem.design.variables.interpreter)


def _pairs(
    fit: Fitted, grid: ReferenceGrid, level: float, df: str
) -> tuple[pd.DataFrame, pd.DataFrame, np.ndarray, np.ndarray]:
    """The pairs, their tests and weights, and for each the number of the set that it is adjusted within."""
    name = grid.shown[-1]
    is_step = len(grid.values[name]) == 1
    if is_step:
        if name in grid.given or is_dates(grid.values[name]):
            raise MixsiftError(f"A contrast needs at least two values of {name}. Give them with at=.")
        grid.values[name] = pd.Series(grid.values[name].iloc[0] + np.arange(2))
    cells = grid.cells()
    outer = cells.iloc[:, :-1].to_numpy()
    family = np.r_[0, np.cumsum((outer[1:] != outer[:-1]).any(axis=1))]
    earlier, later = np.nonzero(np.triu(family[:, None] == family, 1))
    if not 0 < len(earlier) <= _MOST_PAIRS:
        raise MixsiftError(f"That gives {len(earlier):,} pairs; the limit is {_MOST_PAIRS:,}, and the least is 1.")
    shown = [label(value) for value in cells[name].tolist()]
    names = ["one unit more" if is_step else f"{shown[b]} - {shown[a]}" for a, b in zip(earlier, later, strict=True)]
    means, offset = grid.averages(grid.codings[0])
    table = _on_link(fit, grid.codings[0], means[later] - means[earlier], offset[later] - offset[earlier], level, df)
    cells = cells.iloc[earlier, :-1].reset_index(drop=True)
    cells.insert(cells.shape[1], "contrast", names, allow_duplicates=True)
    logits = np.arange(len(fit.likelihood.logits))[:, None]
    weights = grid.codings[0].on_parameters(means[later] - means[earlier])
    return _by_logit(fit, cells), table, weights, (logits * (family[-1] + 1) + family[earlier]).ravel()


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


def _by_logit(fit: Fitted, cells: pd.DataFrame) -> pd.DataFrame:
    return _repeated(cells, "logit", fit.likelihood.logits) if any(fit.likelihood.logits) else cells


def _on_link(fit: Fitted, coding: Coding, means: np.ndarray, offset: np.ndarray, level: float, df: str) -> pd.DataFrame:
    """Combinations of the columns, logit by logit, and NaN where aliasing leaves them undetermined."""
    logits = len(fit.likelihood.logits)
    table = wald(fit, coding.on_parameters(means), level, df, np.tile(offset, logits))
    table.loc[~np.tile(coding.estimable(means), logits)] = np.nan
    return table


def _listed(names: Names) -> list[str]:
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


def _adjusted(table: pd.DataFrame, adjust: str, level: float, families: np.ndarray) -> pd.DataFrame:
    """p-values and intervals that hold at once for the estimable pairs within each of the `families`."""
    pairs = np.bincount(families, table.se.notna().to_numpy())[families].clip(1)
    if adjust == "none" or pairs.max() == 1:
        return table
    if adjust == "bonferroni":
        p = np.minimum(pairs * table.p, 1)
        margin = table.se * t_multiplier(table.df, tail_of(level) / pairs)
    else:
        from scipy.stats import studentized_range

        means = (1 + np.sqrt(1 + 8 * pairs)) / 2
        quantile = np.vectorize(functools.cache(functools.partial(studentized_range.ppf, level)))
        margin = table.se * quantile(means, table.df.round(4).fillna(0)) / np.sqrt(2)
        p = studentized_range.sf(np.sqrt(2) * table.statistic.abs(), means, table.df)
    return table.assign(p=p, lower=table.estimate - margin, upper=table.estimate + margin)
