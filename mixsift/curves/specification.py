"""What the user asked for, checked: the curve, its options, and the rows."""

import ast
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mixsift.curves import algebra
from mixsift.curves.catalogue import CATALOGUE
from mixsift.curves.form import Rows
from mixsift.curves.losses import LOSSES
from mixsift.data.checks import check_column
from mixsift.data.frames import Labels, anonymised, column, frame_of
from mixsift.errors import MixsiftError, listing, unknown
from mixsift.formulas.expressions import IMPLICIT, Expression
from mixsift.formulas.lexemes import quoted, spell
from mixsift.formulas.parser import parse, sides
from mixsift.formulas.variables import Variables, columns_used, complete_rows, gaps_of

MOST_PARAMETERS = 30


class Specification(NamedTuple):
    """`tree` is the curve in the user's parameters. `predictors` maps its other names to variables."""

    formula: str
    curve: str | None
    loss: str
    response: str
    tree: algebra.Tree
    predictors: dict[str, str]
    parameters: tuple[str, ...]
    start: dict[str, float]
    bounds: dict[str, tuple[float, float]]

    @property
    def equation(self) -> str:
        """A free-form formula for the same curve."""
        if self.curve is None:
            return self.formula
        shown = {name: x if len(sides(f"y ~ {x}")[1]) == 1 else f"({x})" for name, x in self.predictors.items()}
        words = sides(f"y ~ {CATALOGUE[self.curve].equation}")[1]
        words = [word._replace(kind="number", text=shown[word.text]) if word.text in shown else word for word in words]
        return f"{self.response} ~ {spell(words)}"

    @property
    def variables(self) -> list[str]:
        return [self.response, *self.predictors.values()]

    @property
    def n_fitted(self) -> int:
        """The parameters that no bounds hold fixed."""
        return len(self.parameters) - sum(low == high for low, high in self.bounds.values())


def specify(
    formula: str, frame: pd.DataFrame, curve: str | None, loss: str, start: Any = None, bounds: Any = None
) -> Specification:
    if not isinstance(formula, str):
        raise MixsiftError(f'The formula must be text, such as "y ~ a*exp(-k*x)", not {type(formula).__name__}.')
    if not isinstance(loss, str) or loss not in LOSSES:
        raise unknown("loss", loss, LOSSES)
    response, right = map(spell, sides(formula))
    if curve is None:
        tree = algebra.read(right)
        predictors = {name: quoted(name) for name in algebra.names(tree) if is_column(frame, name)}
        tree = tree if "pi" in predictors else algebra.substitute(tree, {"pi": np.pi})
        parameters = tuple(name for name in algebra.names(tree) if name not in predictors)
        _check_free_form(frame, parameters, predictors)
    else:
        if not isinstance(curve, str) or curve not in CATALOGUE:
            raise unknown("curve", curve, CATALOGUE)
        tree, predictors = algebra.read(CATALOGUE[curve].equation), _named_predictors(curve, right, frame)
        parameters = tuple(CATALOGUE[curve].reported)
    limits = {name: _interval(name, pair) for name, pair in _by_parameter("bounds", bounds, parameters).items()}
    starts = {name: _start(name, value, limits) for name, value in _by_parameter("start", start, parameters).items()}
    return Specification(f"{response} ~ {right}", curve, loss, response, tree, predictors, parameters, starts, limits)


def _named_predictors(curve: str, right: str, frame: pd.DataFrame) -> dict[str, str]:
    if not CATALOGUE[curve].dosed:
        if len(columns_used([right], frame)) != 1:
            raise MixsiftError(f"The curve {curve} takes one predictor, as in y ~ x, but the formula has {right}.")
        return {"x": right}
    terms = [term for term in parse(f"`the response` ~ {right}").fixed if term]
    if [len(term) for term in terms] != [1, 1]:
        raise MixsiftError(
            f"The curve {curve} takes the time and then the dose, as in conc ~ time + dose, "
            f"but the formula has {right}."
        )
    return {"x": terms[0][0], "dose": terms[1][0]}


def has_parameters(right: str, frame: pd.DataFrame) -> bool:
    """Whether a formula's right side writes a curve out, and does not just name the predictor."""
    expression = Expression.of(right)
    unknowns = [name for name in expression.columns if not is_column(frame, name) and name not in IMPLICIT]
    return bool(unknowns) and not isinstance(expression.tree, ast.Name)


def is_column(frame: pd.DataFrame, name: str) -> bool:
    try:
        column(frame, name)
    except MixsiftError:
        return name in frame.columns
    return True


def _check_free_form(frame: pd.DataFrame, parameters: tuple[str, ...], predictors: Mapping[str, str]) -> None:
    if not predictors:
        raise MixsiftError(
            f"The curve uses no column, as all its names are parameters: {listing(parameters) or 'it has none'}. "
            f"The columns are {listing(frame.columns, 20)}."
        )
    if not parameters:
        raise MixsiftError(
            "Every name in the curve is a column, so it has no parameter. Write one, as in y ~ a*exp(-k*x), "
            'or name a curve, as in curve="logistic".'
        )
    if len(parameters) > MOST_PARAMETERS:
        raise MixsiftError(f"The curve has {len(parameters)} parameters; the limit is {MOST_PARAMETERS}.")


def _by_parameter(option: str, given: Any, parameters: tuple[str, ...]) -> dict[str, Any]:
    if given is None:
        return {}
    if not isinstance(given, Mapping | pd.Series):
        example = "1.5" if option == "start" else "(0, None)"
        raise MixsiftError(f"{option}= takes a dict by parameter, such as {{{parameters[0]!r}: {example}}}.")
    for name in dict(given):
        if name not in parameters:
            raise unknown(f"parameter (in {option}=) called", name, parameters)
    return dict(given)


def _interval(name: str, pair: Any) -> tuple[float, float]:
    try:
        low, high = (end if each is None else float(each) for each, end in zip(pair, (-np.inf, np.inf), strict=True))
    except (TypeError, ValueError):
        raise MixsiftError(f"The bounds of {name} must be a pair (lower, upper), with None for no bound.") from None
    if not (low <= high and low < np.inf and high > -np.inf):
        raise MixsiftError(f"No value of {name} lies within its bounds, from {low:g} to {high:g}.")
    return low, high


def _start(name: str, value: Any, bounds: Mapping[str, tuple[float, float]]) -> float:
    if not isinstance(value, int | float | np.integer | np.floating) or not np.isfinite(value):
        raise MixsiftError(f"The start of {name} must be a finite number, not {value!r}.")
    low, high = bounds.get(name, (-np.inf, np.inf))
    if not low <= value <= high:
        raise MixsiftError(f"The start of {name}, {value:g}, is outside its bounds, from {low:g} to {high:g}.")
    return float(value)


class Sample(NamedTuple):
    """The rows that are used, with only the columns that are used."""

    frame: pd.DataFrame
    weights: np.ndarray | None
    weights_name: str | None
    n_dropped: int

    @classmethod
    def of(cls, frame: pd.DataFrame, variables: list[str], weights: Any, by: Sequence[str] = ()) -> "Sample":
        gaps = gaps_of([*variables, *map(quoted, by)], {})
        found, usable, numbers = complete_rows(frame, [*columns_used(variables, frame), *by], weights, gaps)
        for name in columns_used(variables, frame):
            check_column(found[name])
        checked = Variables(found, usable, {})
        for variable in variables:
            checked[variable]
        used = frame_of(checked.source, frame.index[usable].copy(deep=True))
        weights_name = weights if isinstance(weights, str) else None
        return cls(used, None if numbers is None else numbers[usable], weights_name, int((~usable).sum()))

    def state(self, formula: str) -> dict[str, Any]:
        return self._replace(frame=anonymised(self.frame, formula))._asdict()

    def take(self, positions: np.ndarray) -> "Sample":
        weights = None if self.weights is None else self.weights[positions]
        return Sample(self.frame.iloc[positions], weights, self.weights_name, 0)

    def variables(self) -> Variables:
        return Variables(dict(self.frame.items()), np.ones(len(self.frame), bool), {})

    def new_rows(self, frame: pd.DataFrame, needed: Collection[str]) -> tuple[Variables, np.ndarray]:
        """The variables `needed` on the complete rows of `frame`, coded as they are here, and a mask of those rows."""
        source = {name: column(frame, name) for name in columns_used(needed, self.frame)}
        usable = np.logical_and.reduce([np.ones(len(frame), bool), *(each.notna() for each in source.values())])
        learned = self.variables()
        for variable in needed:
            learned[variable]
        return Variables(source, usable, {}, learned), usable

    def new_weights(self, frame: pd.DataFrame, weights: Any, is_fitted: bool) -> Any:
        """The weights of the rows that a prediction band is for."""
        if weights is None:
            if self.weights is None or is_fitted:
                return 1.0 if self.weights is None else self.weights
            if self.weights_name not in frame.columns:
                raise MixsiftError("The prediction band of a weighted fit needs the new rows' weights: pass weights=.")
            weights = self.weights_name
        each = np.full(len(frame), weights) if isinstance(weights, int | float) else weights
        return complete_rows(frame, [], each)[2]

    def rows(self, specification: Specification) -> Rows:
        variables, n = self.variables(), len(self.frame)
        columns = {name: numeric(variables, variable) for name, variable in specification.predictors.items()}
        scale = np.ones(n) if self.weights is None else self.weights ** (1 / LOSSES[specification.loss].power)
        return Rows(columns, numeric(variables, specification.response), scale)


def numeric(variables: Variables, variable: str) -> np.ndarray:
    """One number for each row. True and false are 1 and 0."""
    found = variables[variable]
    if isinstance(found, Labels):
        if not set(found.levels) <= {"FALSE", "TRUE"}:
            raise MixsiftError(
                f"A curve needs numbers, but {variable} holds labels ({listing(map(repr, found.levels), 4)}). "
                "For one curve in each group, use by=, random= or covariates=."
            )
        return (np.array(found.levels) == "TRUE")[found.codes] * 1.0
    if found.ndim != 1:
        raise MixsiftError(f"A curve needs one number for each row, but {variable} has {found.shape[1]}.")
    return found
