"""Which coefficients of different models are the same coefficient, decided by their columns and not their names."""

from collections.abc import Sequence

import numpy as np

from mixsift.formulas.bases import straightened
from mixsift.formulas.coding import Column
from mixsift.formulas.terms import INTERCEPT
from mixsift.model.predictor import Model, Predictor
from mixsift.model.problem import Problem

_ROUNDING = 1e-7


class Matching:
    """The coefficients of models of one family, in the order of the fullest formula.

    Columns with the same values share a coefficient. One that a model lacks is zero there, unless the model's other
    columns can make it up, as a smooth does its straight line: then it is undefined. So are the coefficients of a term
    with other columns than it has in the fullest model, where a cell mean in one model is a contrast in another.
    """

    def __init__(self, problem: Problem, models: Sequence[Model]) -> None:
        self._problem, family = problem, models[0].family
        formula = problem.design.formula.within(problem.families[family].sub_models)
        straight = formula._replace(fixed=tuple(dict.fromkeys(map(straightened, formula.fixed))))
        widest = [self._by_name(Model(each, family)) for each in (formula, straight, formula.within(()))]
        present = [self._by_name(model) for model in models]
        self._parts: dict[str, tuple[int, _Matched]] = {}
        self.names: list[str] = []
        for name in widest[0]:
            fullest, own = ([each[name] for each in group if name in each] for group in (widest, present))
            if own:
                self._parts[name] = len(self.names), _Matched(problem, fullest, own)
                self.names += self._parts[name][1].names

    def _by_name(self, model: Model) -> dict[str, Predictor]:
        return {each.name: each for each in self._problem.predictors(model)}

    def places(self, model: Model) -> np.ndarray:
        """Where each of the model's coefficients is among `names`."""
        own = self._by_name(model)
        return np.concatenate(
            [first + each.places(own[name]) for name, (first, each) in self._parts.items() if name in own]
        )

    def undefined(self, model: Model) -> np.ndarray:
        """The places of the coefficients that this model gives no comparable value, not even zero."""
        own, found = self._by_name(model), []
        for name, (first, each) in self._parts.items():
            found.append(first + (each.undefined(own[name]) if name in own else each.intercepts))
        return np.concatenate(found)


class _Matched:
    """The same for one predictor. Its `intercepts` are not zero in a model that lacks it."""

    def __init__(self, problem: Problem, fullest: Sequence[Predictor], predictors: Sequence[Predictor]) -> None:
        self._design, self._logits = problem.design, len(predictors[0].labels)
        self._fullest = {column for each in fullest for column in each.columns}
        present = dict.fromkeys(column for each in predictors for column in each.columns)
        columns = [each for each in dict.fromkeys([*fullest[0].columns, *present]) if each in present]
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
        self.names = predictors[0].names([columns[at - 1] for at in self._distinct])
        self.intercepts = np.array([self._place[each] for each in columns if not each.parts], np.intp)

    def places(self, predictor: Predictor) -> np.ndarray:
        return self._for_each_logit(np.array([self._place[column] for column in predictor.columns], np.intp))

    def undefined(self, predictor: Predictor) -> np.ndarray:
        columns = predictor.columns
        shared = {column.term for column in columns} & {column.term for column in self._fullest}
        mine, fullest = ({self._place.get(column) for column in each} for each in (columns, self._fullest))
        recoded = {each.term for each in (*columns, *self._fullest) if self._place.get(each) in mine ^ fullest} & shared
        found = {self._place[column] for column in columns if column.term in recoded}
        if self._entangled:
            own = [self._distinct[self._place[column]] for column in columns]
            absorbed = self._design.columns(predictor.terms)[: -len(columns) or None]
            found |= {self._place[column] for column in absorbed if column in self._place}
            basis = self._reduced[:, [0, *own] if absorbed else own]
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
