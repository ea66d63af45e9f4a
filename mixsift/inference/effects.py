"""Effects on the scales that papers report: ratios, standardised coefficients, marginal means and contrasts."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mixsift.arguments import tail_of
from mixsift.data.frames import Labels, is_dates, label
from mixsift.errors import MixsiftError, unknown
from mixsift.formulas.inversion import Inverse, inverse_of
from mixsift.inference.comparison import spans
from mixsift.inference.hypotheses import Coding
from mixsift.inference.reference_grid import ReferenceGrid
from mixsift.inference.wald import Wald, t_multiplier, t_tests
from mixsift.report.noted import noted

Names = str | Sequence[str]
_RATIOS = {"logit": "odds ratio", "log": "rate ratio"}
_ADJUSTMENTS = ("none", "bonferroni", "tukey")
_MOST_PAIRS = 2_000


class Effects(Wald):
    """Effects with Wald intervals. `level` and `df` are as in `tidy` throughout."""

    def ratios(self, level: float = 0.95, *, df: str = "auto") -> pd.DataFrame:
        """Odds ratios for a logit link, per logit if nominal, or rate ratios for counts; not the intercept's."""
        if not self._ratio_name:
            raise MixsiftError(f"Ratios need a logit or log link, and the family is {self.family}. Use tidy().")
        table = self.tidy(level, df=df).loc[self._is_slope]
        return _as_ratios(table).rename(columns={"ratio_lower": "lower", "ratio_upper": "upper"}).assign(p=table.p)

    def standardised(self, level: float = 0.95, *, df: str = "auto") -> pd.DataFrame:
        """The coefficients that numeric variables with mean 0 and SD 1 would have; factors keep their coding.

        A gaussian response is in SDs too. Other families stay on the link scale.
        """
        design, family = self.problem.design, self.likelihood
        columns = design.columns(self.problem.fixed_terms(self.model))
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
        if self.family == "gaussian":
            change /= _moments(family.y, family.frequencies)[1]
        coding = Coding(self)
        weights = np.zeros((len(columns), len(coding.columns)))
        weights[:, coding.kept] = change
        weights = coding.on_parameters(weights[[bool(column.term) for column in columns]])
        return self._wald(weights, level, df).set_axis(self._names[self._is_slope])

    def marginal_means(
        self,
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
        grid = ReferenceGrid(self._tested, [*_listed(by), *_listed(factors)], at)
        means, offset = grid.averages()
        quantity = f"on the scale of {self._link_scale}"
        if scale == "link":
            cells, table = self._by_logit(grid.cells()), self._on_link(grid.coding, means, offset, level, df)
        elif self.likelihood.categorical:
            cells = _repeated(grid.cells(), "category", self.likelihood.levels)
            table, quantity = self._probabilities(grid.coding, means, offset, level, df), "probabilities"
        else:
            cells, table = grid.cells(), self._on_response(grid.coding, means, offset, level, df)
            quantity = (
                "probabilities" if self.likelihood.kind == "binomial" else f"in the units of {self._inverse.name}"
            )
            if self._inverse.steps:
                quantity += f", taken back from means of {self.model.formula.response}"
        sentences, facts = grid.described()
        table = pd.concat([cells, table.drop(columns=["statistic", "p"])], axis=1)
        return noted(table, f"Means are {quantity}.", *sentences, scale=scale, **facts)

    def contrast(
        self,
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
            by: Predictors within whose levels the pairs are compared.
            adjust: `none`, `bonferroni` or `tukey`, for the pairs within one level of `by` and one logit.
        """
        if adjust not in _ADJUSTMENTS:
            raise unknown("adjustment", adjust, _ADJUSTMENTS)
        if isinstance(what, str):
            grid = ReferenceGrid(self._tested, [*_listed(by), what], at)
            cells, table, families = self._pairs(grid, level, df)
            table, (sentences, facts) = _adjusted(table, adjust, level, families), grid.described()
            sentences += [f"p-values and intervals have {adjust.capitalize()}'s adjustment."] * (adjust != "none")
        elif by or at or adjust != "none":
            raise MixsiftError("by=, at= and adjust= go with a predictor's name, not with weights on coefficients.")
        else:
            names, weights = self._read_weights(what)
            cells, table = pd.DataFrame({"contrast": names}), self._wald(weights, level, df)
            sentences, facts = ["They are the coefficients with the weights given, and nothing is averaged."], {}
        table = pd.concat([cells, table, *([_as_ratios(table)] if self._ratio_name else [])], axis=1)
        meaning = f"Differences are on the scale of {self._link_scale}"
        meaning += f", and ratio is the {self._ratio_name}." if self._ratio_name else "."
        return noted(table, meaning, *sentences, scale="link", **facts)

    @property
    def _link_scale(self) -> str:
        link = self.likelihood.link
        return self.model.formula.response if link == "identity" else f"the {link} link"

    @property
    def _inverse(self) -> Inverse:
        """What takes a mean of the response, as the formula has it, to the units of the data."""
        if self.likelihood.measure != "density":
            return Inverse(self.model.formula.response)
        return inverse_of(self.model.formula.response, self.problem.design.variables.interpreter)

    @property
    def _ratio_name(self) -> str:
        return _RATIOS.get(self.likelihood.link, "")

    def _pairs(self, grid: ReferenceGrid, level: float, df: str) -> tuple[pd.DataFrame, pd.DataFrame, np.ndarray]:
        """The pairs, their tests, and for each the number of the set that it is adjusted within."""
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
        names = [
            "one unit more" if is_step else f"{shown[b]} - {shown[a]}" for a, b in zip(earlier, later, strict=True)
        ]
        means, offset = grid.averages()
        table = self._on_link(grid.coding, means[later] - means[earlier], offset[later] - offset[earlier], level, df)
        cells = cells.iloc[earlier, :-1].reset_index(drop=True)
        cells.insert(cells.shape[1], "contrast", names, allow_duplicates=True)
        logits = np.arange(len(self.likelihood.logits))[:, None]
        return self._by_logit(cells), table, (logits * (family[-1] + 1) + family[earlier]).ravel()

    def _read_weights(self, given: Mapping[str, Any]) -> tuple[list[str], np.ndarray]:
        if not isinstance(given, Mapping | pd.Series) or not len(given):
            raise MixsiftError("A contrast is a predictor's name, or a dict of weights on coefficients.")
        given, known = dict(given.items()), list(self._linear_names)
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

    def _by_logit(self, cells: pd.DataFrame) -> pd.DataFrame:
        return _repeated(cells, "logit", self.likelihood.logits) if self.likelihood.kind == "multinomial" else cells

    def _on_link(self, coding: Coding, means: np.ndarray, offset: np.ndarray, level: float, df: str) -> pd.DataFrame:
        """Combinations of the columns, logit by logit, and NaN where aliasing leaves them undetermined."""
        logits = len(self.likelihood.logits)
        table = self._wald(coding.on_parameters(means), level, df, np.tile(offset, logits))
        table.loc[~np.tile(coding.estimable(means), logits)] = np.nan
        return table

    def _on_response(
        self, coding: Coding, means: np.ndarray, offset: np.ndarray, level: float, df: str
    ) -> pd.DataFrame:
        """The inverse link of the estimates and their limits, with delta-method standard errors."""

        def mean(eta: pd.Series) -> np.ndarray:
            found = self.likelihood.mean(eta.fillna(0).to_numpy()[None], self.estimate.extra)[0]
            return np.where(eta.isna(), np.nan, inverse(found))

        table, inverse = self._on_link(coding, means, offset, level, df), self._inverse
        step = 1e-4 * table.se
        with np.errstate(invalid="ignore"):
            se = np.abs(mean(table.estimate + step) - mean(table.estimate - step)) / 2e-4
        lower, upper = np.sort([mean(table.lower), mean(table.upper)], axis=0)
        return table.assign(estimate=mean(table.estimate), se=se, lower=lower, upper=upper)

    def _probabilities(
        self, coding: Coding, means: np.ndarray, offset: np.ndarray, level: float, df: str
    ) -> pd.DataFrame:
        """Each category's probability, with an interval that is symmetric in its logit."""
        from scipy.special import expit, logit

        family, size = self.likelihood, len(self._names)
        columns = means[:, coding.kept][:, int(not family.has_intercept) :]

        def chances(parameters: np.ndarray) -> np.ndarray:
            eta = parameters[:size].reshape(len(family.logits), -1) @ columns.T + offset
            return family.mean(eta, parameters[size:]).ravel()

        centre = self.estimate.linear
        steps = 1e-5 * np.nan_to_num(np.sqrt(np.diag(self.estimate.vcov)), nan=1)
        slopes = np.transpose([chances(centre + step) - chances(centre - step) for step in np.diag(steps)]) / (
            2 * steps
        )
        estimate, table = chances(centre), self._wald(slopes, level, df)
        with np.errstate(divide="ignore", invalid="ignore"):
            ends = t_tests(logit(estimate), table.se / (estimate * (1 - estimate)), table.df, level)
        table = table.assign(estimate=estimate, lower=expit(ends.lower), upper=expit(ends.upper))
        table.loc[~np.tile(coding.estimable(means), len(family.levels))] = np.nan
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
