"""Which coefficients of different models are the same coefficient, decided by their columns and not their names."""

from collections.abc import Sequence

import numpy as np

from mixsift.backends.problem import Model, Problem
from mixsift.formulas.bases import straightened
from mixsift.formulas.coding import Column
from mixsift.formulas.terms import INTERCEPT

_ROUNDING = 1e-7


class Matching:
    """The coefficients of models of one family, in the order of the fullest formula.

    Columns with the same values share a coefficient. One that a model lacks is zero there, unless the model's other
    columns can make it up, as a smooth does its straight line: then it is undefined. So are the coefficients of a term
    with other columns than it has in the fullest model, where a cell mean in one model is a contrast in another.
    """

    def __init__(self, problem: Problem, models: Sequence[Model]) -> None:
        self._problem, self._logits = problem, len(problem.families[models[0].family].logits)
        fixed = problem.design.formula.fixed
        widest = [
            Model(problem.design.formula._replace(fixed=terms), models[0].family)
            for terms in (fixed, tuple(dict.fromkeys(map(straightened, fixed))))
        ]
        self._fullest = {column for each in widest for column in problem.columns(each)}
        present = dict.fromkeys(column for model in models for column in problem.columns(model))
        columns = [each for each in dict.fromkeys([*problem.columns(widest[0]), *present]) if each in present]
        matrix = problem.design.matrix([*problem.design.coder.columns((INTERCEPT,)), *columns])
        self._reduced = np.asarray(np.linalg.qr(matrix, mode="r"))
        self._spreads = np.maximum(np.linalg.norm(self._reduced[1:], axis=0), 1e-6 * np.abs(self._reduced[0]))
        self._place: dict[Column, int] = {}
        self._distinct: list[int] = []
        for at, column in enumerate(columns, 1):
            gaps = np.linalg.norm(self._reduced[:, self._distinct] - self._reduced[:, [at]], axis=0)
            alike = [_is_smooth(column) == _is_smooth(columns[each - 1]) for each in self._distinct]
            twins = np.flatnonzero((gaps < _ROUNDING * self._spreads[at]) & np.array(alike, bool))
            self._place[column] = twins[0] if len(twins) else len(self._distinct)
            self._distinct += [] if len(twins) else [at]
        own = np.abs(np.diag(np.linalg.qr(self._reduced[:, self._distinct] / self._spreads[self._distinct], mode="r")))
        self._entangled = len(own) < len(self._distinct) or own.min(initial=1) < _ROUNDING
        self._entangled |= INTERCEPT not in {each.term for each in columns}
        self.names = problem.names_of(models[0], [columns[at - 1] for at in self._distinct])

    def places(self, model: Model) -> np.ndarray:
        """Where each of the model's coefficients is among `names`."""
        own = np.array([self._place[column] for column in self._problem.columns(model)], np.intp)
        return self._for_each_logit(own)

    def undefined(self, model: Model) -> np.ndarray:
        """The places of the coefficients that this model gives no comparable value, not even zero."""
        columns = self._problem.columns(model)
        shared = {column.term for column in columns} & {column.term for column in self._fullest}
        mine, fullest = ({self._place.get(column) for column in each} for each in (columns, self._fullest))
        recoded = {each.term for each in (*columns, *self._fullest) if self._place.get(each) in mine ^ fullest} & shared
        found = {self._place[column] for column in columns if column.term in recoded}
        if self._entangled:
            own = [self._distinct[self._place[column]] for column in columns]
            basis = self._reduced[:, own if self._problem.families[model.family].has_intercept else [0, *own]]
            axes = np.linalg.qr(basis / np.linalg.norm(basis, axis=0)).Q
            distinct = self._reduced[:, self._distinct]
            left = np.linalg.norm(distinct - axes @ (axes.T @ distinct), axis=0)
            spanned = np.flatnonzero(left < 10 * _ROUNDING * self._spreads[self._distinct])
            found |= set(spanned.tolist()) - {self._place[column] for column in columns}
        return self._for_each_logit(np.array(sorted(found), np.intp))

    def _for_each_logit(self, places: np.ndarray) -> np.ndarray:
        return np.asarray((len(self._distinct) * np.arange(self._logits)[:, None] + places).ravel())


def _is_smooth(column: Column) -> bool:
    """A smooth's first column is x itself, but its coefficient is not the slope of x."""
    return straightened(column.term) != column.term
