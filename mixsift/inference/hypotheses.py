"""Linear hypotheses about the fixed effects: which are estimable, and the one that tests each term."""

import math
from functools import cached_property

import numpy as np

from mixsift.data.frames import Labels
from mixsift.formulas.coding import Column
from mixsift.formulas.terms import Term
from mixsift.inference.estimates import Estimates

_ESTIMABLE = 1e-7


class Coding:
    """All the fixed columns of one linear predictor, with the aliased ones and an ordinal model's intercept."""

    def __init__(self, fit: Estimates) -> None:
        self.fit, self.design = fit, fit.problem.design
        self.terms = fit.problem.fixed_terms(fit.model)
        self.columns = self.design.coder.columns(self.terms)
        kept = set(self.design.columns(self.terms))
        self.kept = np.array([column in kept for column in self.columns], bool)

    @cached_property
    def _unseen(self) -> np.ndarray:
        """(columns, aliased): the changes to the coefficients that change no fitted row."""
        moves = np.eye(len(self.columns))[:, ~self.kept]
        if moves.size:
            matrix = self.design.matrix(self.columns)
            lengths = np.linalg.norm(matrix, axis=0)
            lengths[lengths == 0] = 1
            shares = np.linalg.lstsq((matrix / lengths)[:, self.kept], (matrix / lengths)[:, ~self.kept])[0]
            moves[self.kept] = -np.where(np.abs(shares) > _ESTIMABLE, shares, 0)
            moves /= lengths[:, None]
        return moves

    def _leak(self, weights: np.ndarray) -> np.ndarray:
        """How far each combination depends on each unseen change, with rounding set to zero."""
        leak = weights @ self._unseen
        return np.where(np.abs(leak) > _ESTIMABLE * np.abs(weights) @ np.abs(self._unseen), leak, 0)

    def estimable(self, weights: np.ndarray) -> np.ndarray:
        return np.asarray(~self._leak(weights).any(axis=1))

    def on_parameters(self, weights: np.ndarray) -> np.ndarray:
        """Combinations of the columns as combinations of the coefficients and thresholds, logit by logit.

        An ordinal model's intercept is minus the mean of its thresholds.
        """
        family, weights = self.fit.likelihood, weights[:, self.kept]
        if family.has_intercept:
            return np.kron(np.eye(len(family.logits)), weights)
        count = len(family.extra_names)
        return np.hstack([weights[:, 1:], np.repeat(-weights[:, :1] / count, count, axis=1)])

    def type_three(self, term: Term) -> np.ndarray:
        """The estimable part of the term's effects, averaged equally over other factors, with covariates at zero."""
        own = [column for column in self.columns if column.term == term]
        in_full = {name for column in own for name, index in _indices(column).items() if index == 0}
        weights = np.array([[self._share(column, other, in_full) for other in self.columns] for column in own])
        leak = self._leak(weights)
        if leak.any():
            from scipy.linalg import null_space

            leak = leak[:, leak.any(axis=0)]
            weights = null_space((leak / np.abs(leak).max(axis=0)).T, _ESTIMABLE).T @ weights
        return self.on_parameters(weights)

    def _share(self, tested: Column, other: Column, in_full: set[str]) -> float:
        """The weight of the coefficient of `other` in the effect that `tested` stands for."""
        wanted, given = _indices(tested), _indices(other)
        shares = []
        for name in wanted | given:
            value = self.design.variables[name]
            if not isinstance(value, Labels):
                shares.append(float(wanted.get(name) == given.get(name)))
            elif name not in wanted:
                shares.append(1 / len(value.levels))
            elif name in in_full:
                shares.append(float(given.get(name, wanted[name]) == wanted[name]))
            else:
                shares.append(float(given.get(name) == wanted[name]) - (given.get(name) == 0))
        return math.prod(shares)

    def type_two(self, term: Term) -> np.ndarray:
        """The term's coefficients as they would be without the terms that contain it."""
        unit, vcov = np.eye(len(self.columns)), self.fit.estimate.vcov
        own = self.on_parameters(unit[self.kept & [column.term == term for column in self.columns]])
        above = self.on_parameters(unit[self.kept & [set(column.term) > set(term) for column in self.columns]])
        if np.isnan(np.diag(vcov)[above.any(axis=0)]).any():
            return np.vstack([own, above])
        vcov = np.nan_to_num(vcov)
        return np.asarray(own - np.linalg.solve(above @ vcov @ above.T, above @ vcov @ own.T).T @ above)


def _indices(column: Column) -> dict[str, int]:
    """Each variable of the column's term, with its level or basis column."""
    return {name: index for name, (_, index) in zip(column.term, column.parts, strict=True)}
