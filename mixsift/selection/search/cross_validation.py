"""Scores a backend's candidates by how well they predict rows that they were not fitted to.

With θ estimated on the other folds, a fold's log score is log p(fold | the others, θ): the log-likelihood of all rows
at θ less that of the others. So group effects are integrated out given what remains of each group, for any family and
any random part. The criterion is -2 times the sum over folds.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mixsift.backends.protocol import Backend, Engine, Fitter, prepared
from mixsift.errors import MixsiftError
from mixsift.inference.fitted import Toolkit
from mixsift.model.estimate import Estimate, Score
from mixsift.model.predictor import Model
from mixsift.model.problem import Problem
from mixsift.selection.search.folds import Folds

_BATCH = 4


@dataclass(frozen=True)
class CrossValidated:
    """A backend, so that workers and checkpoints serve it like any other."""

    backend: Backend
    folds: Folds
    toolkit: Toolkit

    def prepare(self, problem: Problem) -> Fitter:
        return FoldFitter(problem, prepared(self.backend, problem), self.folds, self.toolkit)


class FoldFitter(Fitter):
    criteria, batch_size = ("cv",), _BATCH

    def __init__(self, problem: Problem, fitter: Fitter, folds: Folds, toolkit: Toolkit) -> None:
        self._fitter, self._toolkit, self.method, self.features = fitter, toolkit, fitter.method, fitter.features
        self._problems = [problem, *folds.training(problem)]
        self._engines: dict[int, list[Engine]] = {}
        """For each number of quadrature points."""

    def estimate(self, model: Model) -> Estimate:
        return self._fitter.estimate(model)

    def score_alone(self, model: Model) -> Score:
        try:
            return self._validated(model, self.estimate(model)).score
        except MixsiftError as error:
            return Score.failed(str(error))

    def improve(self, model: Model, nested: Model, estimate: Estimate) -> Estimate | None:
        better = self._fitter.improve(model, nested, estimate)
        return better and self._validated(model, better)

    def compare(self, scores: Sequence[Score], criterion: str) -> Mapping[str, Any]:
        """The folds are taken as independent."""
        parts = np.array([(score.columns or {})["_cv"] for score in scores], float)
        return {"delta_se": np.sqrt(parts.shape[1]) * (parts - parts[0]).std(axis=1, ddof=1)}

    def _validated(self, model: Model, estimate: Estimate) -> Estimate:
        if estimate.points not in self._engines:
            self._engines[estimate.points] = [self._toolkit.engine(each, estimate.points) for each in self._problems]
        (whole, *engines), names = self._engines[estimate.points], self._problems[0].coefficient_names(model)
        parts = np.empty(len(engines))
        for fold, (problem, engine) in enumerate(zip(self._problems[1:], engines, strict=True)):
            try:
                if (own := problem.coefficient_names(model)) == names:
                    found = engine.resume(model, estimate)
                else:  # A column that only the fold tells from the others has no effect.
                    found = engine.estimate(model)
                    found = replace(found, coef=pd.Series(found.coef, own).reindex(names, fill_value=0).to_numpy())
                parts[fold] = -2 * (whole.loglik(model, found) - found.loglik)
            except MixsiftError as error:
                raise MixsiftError(f"Without fold {fold + 1}: {error}") from None
        if not np.isfinite(parts).all():
            raise MixsiftError("It gives some rows no chance at all once they are left out.")
        return replace(estimate, columns={**(estimate.columns or {}), "cv": float(parts.sum()), "_cv": parts})
