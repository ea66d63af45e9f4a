"""A model's design on fitted or new rows, and the linear predictors that parameters give on it."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mixsift.arguments import one_of
from mixsift.data.frames import as_frame, column
from mixsift.errors import MixsiftError, listing
from mixsift.formulas.bases import smoothed_variable
from mixsift.formulas.design import Design
from mixsift.formulas.terms import Term
from mixsift.formulas.variables import Variables, columns_used, gaps_of
from mixsift.model.predictor import Block, Model, Predictor
from mixsift.model.problem import Problem
from mixsift.model.visits import times_of

GROUPS = ("conditional", "typical", "population")
"""What a prediction does with random effects: use each group's own, set them to zero, or average over them."""


class RandomColumns(NamedTuple):
    """One block's part of a design."""

    block: Block
    z: np.ndarray
    """(n, columns)"""
    codes: np.ndarray
    """Each row's group among the fitted ones, or -1 for a new group."""


class ModelMatrix(NamedTuple):
    """The columns of one model on n rows. Leading axes of the parameters, such as draws, stay before the rows."""

    predictors: Sequence[Predictor]
    fixed: Sequence[np.ndarray]
    """For each predictor, (n, columns)."""
    offset: np.ndarray
    """(L, n)"""
    random: tuple[RandomColumns, ...] = ()
    visits: tuple[np.ndarray, np.ndarray] | None = None
    """Under `repeated()`: each row's subject among the fitted ones, or -1, and its visit as a number."""

    @property
    def n(self) -> int:
        return int(self.offset.shape[1])

    def take(self, rows: slice | np.ndarray) -> "ModelMatrix":
        random = tuple(RandomColumns(block, z[rows], codes[rows]) for block, z, codes in self.random)
        visits = self.visits and (self.visits[0][rows], self.visits[1][rows])
        return ModelMatrix(self.predictors, [each[rows] for each in self.fixed], self.offset[:, rows], random, visits)

    def eta(self, coef: np.ndarray, effects: Sequence[np.ndarray] = ()) -> np.ndarray:
        """η (L, ..., n) for `coef` (..., P) and each block's `effects` (..., groups, size). New groups have none."""
        parts = [coef[..., each.coefficients] @ x.T for each, x in zip(self.predictors, self.fixed, strict=True)]
        eta = np.moveaxis(np.concatenate(parts, axis=-2) + self.offset, -2, 0)
        for (block, z, codes), values in zip(self.random, effects, strict=False):
            by_row = values[..., codes, :].reshape(*values.shape[:-2], self.n, len(block.logits), z.shape[1])
            eta[list(block.logits)] += np.einsum("...nkc,nc->k...n", by_row, z * (codes >= 0)[:, None])
        return eta

    def slopes(self, size: int) -> np.ndarray:
        """(L, n, size): the derivatives of η in the coefficients, and zeros for the parameters after them."""
        slopes = np.zeros((len(self.offset), self.n, size))
        for predictor, x in zip(self.predictors, self.fixed, strict=True):
            for channel, own in zip(predictor.channels, predictor.coefficients, strict=True):
                slopes[channel][:, own] = x
        return slopes

    def spread(self, factors: Sequence[np.ndarray], *, new_only: bool = False) -> np.ndarray:
        """(n, L, L): the covariance of η over all groups, or over those of a row's groups that are new."""
        total = np.zeros((self.n, len(self.offset), len(self.offset)))
        for (block, z, codes), factor in zip(self.random, factors, strict=True):
            root = np.einsum("nc,kcs->nks", z, factor.reshape(len(block.logits), z.shape[1], -1))
            if new_only:
                root[codes >= 0] = 0
            logits = np.array(block.logits)
            total[:, logits[:, None], logits] += root @ root.mT
        return total


class NewRows(NamedTuple):
    """A table's rows as a model sees them."""

    matrix: ModelMatrix
    """Of the `usable` rows."""
    usable: np.ndarray
    index: pd.Index
    """Of all rows."""

    def filled(self, values: np.ndarray) -> np.ndarray:
        """`values` (K, usable rows) as (all rows, K), with NaN in the others."""
        whole = np.full((len(self.usable), len(values)), np.nan)
        whole[self.usable] = values.T
        return whole


def fitted_matrix(problem: Problem, model: Model) -> ModelMatrix:
    return _matrix(problem, model, problem.design.variables, "conditional")


def new_rows(problem: Problem, model: Model, data: Any, groups: str) -> NewRows:
    """The design on `data`, or on the fitted rows if that is None. It reads only the columns that `groups` needs."""
    one_of("groups", groups, GROUPS)
    design, formula = problem.design, model.formula
    if data is None:
        return NewRows(_matrix(problem, model, design.variables, groups), np.ones(design.n, bool), design.index)
    frame, fitted = as_frame(data), design.variables.source
    read = (formula._replace(bars=()) if groups == "typical" else formula).predictors
    labels = [name for group in formula.groups for name in group] * (groups == "conditional")
    if formula.repeated and (labels or set(columns_used(formula.of_residuals, fitted)) <= set(frame)):
        labels.append(formula.repeated.visit)
    needed, source = [*read, *formula.every_offset, *labels], {}
    for name in columns_used(needed, fitted):
        try:
            source[name] = column(frame, name)
        except MixsiftError as error:
            if name in frame or name in columns_used([*read, *formula.every_offset], fitted):
                raise
            raise MixsiftError(f"{error} To predict without groups, pass groups='typical' or 'population'.") from None
    missing = {name: series.isna().to_numpy() for name, series in source.items()}
    gaps = gaps_of(needed, design.variables.functions, design.variables)(source, missing) if source else {}
    usable = ~np.logical_or.reduce([np.zeros(len(frame), bool), *gaps.values()])
    if not usable.any():
        return NewRows(_matrix(problem, model, design.variables, groups).take(slice(0)), usable, frame.index)
    variables, usable = design.new_rows(frame, needed)
    _warn_beyond_range(read, design.variables, variables)
    matrix = _matrix(problem, model, variables, groups)
    estimable = np.logical_and.reduce([estimable_rows(design, each.terms, variables) for each in matrix.predictors])
    usable[usable] = estimable
    return NewRows(matrix if estimable.all() else matrix.take(estimable), usable, frame.index)


def _matrix(problem: Problem, model: Model, variables: Variables, groups: str) -> ModelMatrix:
    design, random = problem.design, []
    for block in problem.blocks(model) * (groups != "typical"):
        codes = np.full(variables.n, -1)
        if groups == "conditional":
            codes = variables.group(block.group).with_levels(design.variables.group(block.group).levels).codes
        random.append(RandomColumns(block, design.matrix(block.columns, variables), codes))
    predictors = problem.predictors(model)
    offset = np.array([design.offset(each.offsets, variables) for each in predictors for _ in each.labels])
    term, visits = model.formula.repeated, None
    if term and set(columns_used([term.visit], design.variables.source)) <= variables.source.keys():
        subjects = np.full(variables.n, -1)
        if groups == "conditional":
            subjects = variables.group(term.group).with_levels(problem.visits.subjects.levels).codes
        visits = subjects, times_of(variables[term.visit])
    fixed = [design.matrix(each.columns, variables) for each in predictors]
    return ModelMatrix(predictors, fixed, offset, tuple(random), visits)


def _warn_beyond_range(names: Sequence[str], fitted: Variables, new: Variables) -> None:
    for name in filter(smoothed_variable, names):
        known, given = (np.asarray(each[name]).reshape(each.n, -1)[:, 0] for each in (fitted, new))
        beyond = int(((given < known.min()) | (given > known.max())).sum())
        if beyond:
            warnings.warn(
                f"{smoothed_variable(name)} is beyond its fitted range, {known.min():g} to {known.max():g}, in "
                f"{beyond:,} of {new.n:,} rows. There {name} continues as a straight line.",
                stacklevel=4,
            )


def estimable_rows(design: Design, terms: tuple[Term, ...], variables: Variables) -> np.ndarray:
    """The rows whose aliased columns follow from the others as in the fitted data, and so add nothing."""
    kept = design.columns(terms)
    aliased = [each for each in design.coder.columns(terms) if each not in kept]
    if not aliased:
        return np.ones(variables.n, bool)
    basis, dropped = design.matrix(kept), design.matrix(aliased)
    lengths = np.linalg.norm(basis, axis=0)
    shares = np.linalg.lstsq(basis / lengths, dropped)[0] / lengths[:, None]
    given = design.matrix(aliased, variables)
    allowed = 1e-5 * dropped.std(axis=0) + 1e-9 * np.abs(given) + 2 * np.abs(dropped - basis @ shares).max(axis=0)
    broken = np.abs(given - design.matrix(kept, variables) @ shares) > allowed + 1e-9 * np.abs(dropped).max(axis=0)
    if broken.any():
        names = listing(each.name for each, bad in zip(aliased, broken.any(axis=0), strict=True) if bad)
        warnings.warn(
            f"{broken.any(axis=1).sum():,} of {len(given):,} rows have no prediction: they depend on {names}, "
            "which the fitted data could not estimate.",
            stacklevel=4,
        )
    return np.asarray(~broken.any(axis=1))
