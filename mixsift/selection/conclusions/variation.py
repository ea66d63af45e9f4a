"""The errors of a winner's estimates, where its search has made the variation look smaller than it is."""

from functools import cached_property

import numpy as np

from mixsift.backends.protocol import Engine
from mixsift.errors import MixsiftError
from mixsift.formulas.terms import INTERCEPT, Bar, Formula, Term
from mixsift.inference.fitted import Fitted, tested
from mixsift.inference.hypotheses.wald import wald
from mixsift.model.estimate import Estimate
from mixsift.model.predictor import Model
from mixsift.selection.conclusions.approximation import Approximation

_NOTABLE = 0.1
"""The share of a test's degrees of freedom that the dropped terms must hold to be allowed for."""
Errors = tuple[np.ndarray, np.ndarray]
"""The standard errors of some combinations, and their degrees of freedom."""


class Variation:
    def __init__(self, winner: Fitted, engine: Engine, approximation: Approximation | None) -> None:
        self._winner, self._engine, self._approximation = winner, engine, approximation

    def errors(self, weights: np.ndarray, se: np.ndarray, df: np.ndarray) -> Errors:
        return self._with_groups(weights, *self._with_terms(weights, se, df))

    def _with_terms(self, weights: np.ndarray, se: np.ndarray, df: np.ndarray) -> Errors:
        """The terms that a search keeps are those that shrink the residuals most. The fullest model made no choice."""
        approximation = self._approximation
        if not approximation or not (approximation.n_dropped > _NOTABLE * df).any() or not self._fullest:
            return se, df
        wide, few = _errors(self._fullest, approximation.in_reference(weights))
        return _wider(few < (1 - _NOTABLE) * df, (se, df), (wide, few))

    def _with_groups(self, weights: np.ndarray, se: np.ndarray, df: np.ndarray) -> Errors:
        """A search often drops groups that do differ, and then takes a term of the groups to be tested on the rows."""
        if not self._regrouped:
            return se, df
        (wide, few), variables = _errors(self._regrouped, weights), self._winner.problem.design.variables
        return _wider(few <= max(len(variables.group(each).levels) for each in self._dropped), (se, df), (wide, few))

    @property
    def restored(self) -> list[Term]:
        """The grouping factors that the errors allow for, although the winner has no intercept for them."""
        return self._dropped if self._regrouped else []

    @cached_property
    def _dropped(self) -> list[Term]:
        own = self._winner.model.formula
        kept = _with_intercepts(own) + ([own.repeated.group] if own.repeated else [])
        return [group for group in _with_intercepts(self._winner.problem.design.formula) if group not in kept]

    @cached_property
    def _regrouped(self) -> Fitted | None:
        """The winner with the intercepts that it lacks."""
        winner, bars = self._winner, tuple(Bar((INTERCEPT,), group) for group in self._dropped)
        if not bars:
            return None
        model = Model(winner.model.formula._replace(bars=bars + winner.model.formula.bars), winner.family)
        return self._fit(model, None)

    @cached_property
    def _fullest(self) -> Fitted | None:
        assert self._approximation
        return self._fit(self._approximation.reference, self._approximation.estimate)

    def _fit(self, model: Model, estimate: Estimate | None) -> Fitted | None:
        """None if the model cannot be fitted and tested."""
        winner = self._winner
        try:
            estimate = estimate or self._engine.estimate(model)
            found: Fitted = winner.toolkit.fit(winner.problem, model, estimate, winner.method, winner.backend)
            tested(found)
        except MixsiftError:
            return None
        return found


def _with_intercepts(formula: Formula) -> list[Term]:
    return list(dict.fromkeys(bar.group for bar in formula.bars if not bar.part and INTERCEPT in bar.terms))


def _errors(fit: Fitted, weights: np.ndarray) -> Errors:
    table = wald(fit, weights, 0.95, "auto")
    return table["se"].to_numpy(), table["df"].to_numpy()


def _wider(where: np.ndarray, own: Errors, other: Errors) -> Errors:
    return np.where(where, np.maximum(own[0], other[0]), own[0]), np.where(where, np.minimum(own[1], other[1]), own[1])
