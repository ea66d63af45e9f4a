"""A model's design on fitted or new rows, and the linear predictors that parameters give on it."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mixsift.arguments import one_of
from mixsift.backends.problem import Block, Model, Problem
from mixsift.data.frames import as_frame, column
from mixsift.errors import MixsiftError, listing
from mixsift.formulas.bases import smoothed_variable
from mixsift.formulas.variables import Variables, columns_used, gaps_of

GROUPS = ("conditional", "typical", "population")
"""What a prediction does with random effects: use each group's own, set them to zero, or average over them."""


class RandomColumns(NamedTuple):
    """One block's part of a design."""

    block: Block
    z: np.ndarray
    """(n, columns)"""
    codes: np.ndarray
    """Each row's group among the fitted ones, or -1 for a new group."""


class Predictors(NamedTuple):
    """The columns of one model on n rows. Leading axes of the parameters, such as draws, stay before the rows."""

    n_logits: int
    fixed: np.ndarray
    """(n, columns)"""
    offset: np.ndarray
    random: tuple[RandomColumns, ...]

    @property
    def n(self) -> int:
        return len(self.offset)

    def take(self, rows: slice | np.ndarray) -> "Predictors":
        random = tuple(RandomColumns(block, z[rows], codes[rows]) for block, z, codes in self.random)
        return Predictors(self.n_logits, self.fixed[rows], self.offset[rows], random)

    def eta(self, coef: np.ndarray, effects: Sequence[np.ndarray] = ()) -> np.ndarray:
        """η (L, ..., n) for `coef` (..., P) and each block's `effects` (..., groups, size). New groups have none."""
        by_logit = coef.reshape(*coef.shape[:-1], self.n_logits, self.fixed.shape[1])
        eta = np.moveaxis(by_logit @ self.fixed.T + self.offset, -2, 0)
        for (block, z, codes), values in zip(self.random, effects, strict=False):
            by_row = values[..., codes, :].reshape(*values.shape[:-2], self.n, len(block.logits), z.shape[1])
            eta[list(block.logits)] += np.einsum("...nkc,nc->k...n", by_row, z * (codes >= 0)[:, None])
        return eta

    def spread(self, factors: Sequence[np.ndarray], *, new_only: bool = False) -> np.ndarray:
        """(n, L, L): the covariance of η over all groups, or over those of a row's groups that are new."""
        total = np.zeros((self.n, self.n_logits, self.n_logits))
        for (block, z, codes), factor in zip(self.random, factors, strict=True):
            root = np.einsum("nc,kcs->nks", z, factor.reshape(len(block.logits), z.shape[1], -1))
            if new_only:
                root[codes >= 0] = 0
            logits = np.array(block.logits)
            total[:, logits[:, None], logits] += root @ root.mT
        return total


class NewRows(NamedTuple):
    """A table's rows as a model sees them."""

    predictors: Predictors
    """Of the `usable` rows."""
    usable: np.ndarray
    index: pd.Index
    """Of all rows."""

    def filled(self, values: np.ndarray) -> np.ndarray:
        """`values` (K, usable rows) as (all rows, K), with NaN in the others."""
        whole = np.full((len(self.usable), len(values)), np.nan)
        whole[self.usable] = values.T
        return whole


def fitted_predictors(problem: Problem, model: Model) -> Predictors:
    return _predictors(problem, model, problem.design.variables, "conditional")


def new_rows(problem: Problem, model: Model, data: Any, groups: str) -> NewRows:
    """The design on `data`, or on the fitted rows if that is None. It reads only the columns that `groups` needs."""
    one_of("groups", groups, GROUPS)
    design, formula = problem.design, model.formula
    if data is None:
        return NewRows(_predictors(problem, model, design.variables, groups), np.ones(design.n, bool), design.index)
    frame, fitted = as_frame(data), design.frame.iloc[:0]
    read = (formula._replace(bars=()) if groups == "typical" else formula).predictors
    labels = [name for group in formula.groups for name in group] * (groups == "conditional")
    needed, source = [*read, *formula.offsets, *labels], {}
    for name in columns_used(needed, fitted):
        try:
            source[name] = column(frame, name)
        except MixsiftError as error:
            if name in frame or name in columns_used([*read, *formula.offsets], fitted):
                raise
            raise MixsiftError(f"{error} To predict without groups, pass groups='typical' or 'population'.") from None
    missing = {name: series.isna().to_numpy() for name, series in source.items()}
    gaps = gaps_of(needed, design.variables.functions, design.variables)(source, missing) if source else {}
    usable = ~np.logical_or.reduce([np.zeros(len(frame), bool), *gaps.values()])
    if not usable.any():
        return NewRows(_predictors(problem, model, design.variables, groups).take(slice(0)), usable, frame.index)
    variables, usable = design.new_rows(frame, needed)
    _warn_beyond_range(read, design.variables, variables)
    predictors = _predictors(problem, model, variables, groups)
    estimable = _estimable(problem, model, variables, predictors.fixed)
    usable[usable] = estimable
    return NewRows(predictors if estimable.all() else predictors.take(estimable), usable, frame.index)


def _predictors(problem: Problem, model: Model, variables: Variables, groups: str) -> Predictors:
    design, random = problem.design, []
    for block in problem.blocks(model) * (groups != "typical"):
        codes = np.full(variables.n, -1)
        if groups == "conditional":
            codes = variables.group(block.group).with_levels(design.variables.group(block.group).levels).codes
        random.append(RandomColumns(block, design.matrix(block.columns, variables), codes))
    return Predictors(
        len(problem.families[model.family].logits),
        design.matrix(problem.columns(model), variables),
        design.offset(model.formula.offsets, variables),
        tuple(random),
    )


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


def _estimable(problem: Problem, model: Model, variables: Variables, fixed: np.ndarray) -> np.ndarray:
    """The rows whose aliased columns follow from the others as in the fitted data, and so add nothing."""
    design, terms = problem.design, problem.fixed_terms(model)
    kept = design.columns(terms)
    aliased = [each for each in design.coder.columns(terms) if each not in kept]
    if not aliased:
        return np.ones(len(fixed), bool)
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
