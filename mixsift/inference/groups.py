"""What the likelihood engine knows of a fit's groups, whichever backend made the estimate."""

from functools import cached_property

import numpy as np

from mixsift.backends.likelihood.fitter import LikelihoodFitter
from mixsift.backends.likelihood.workbench import Workbench
from mixsift.backends.problem import Model
from mixsift.backends.protocol import Estimate
from mixsift.formulas.terms import Formula
from mixsift.inference.estimates import Estimates


class GroupEffects(Estimates):
    """Conditional modes, and fits of related models."""

    def _engine(self) -> LikelihoodFitter:
        return LikelihoodFitter(Workbench(self.problem), self.estimate.points)

    @cached_property
    def _conditional(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each block, the effects (groups, size) and their conditional covariances (groups, size, size)."""
        if not self.model.formula.bars:
            return []
        surface = self._engine().surface(self.model)
        return surface.modes(surface.pack(self.estimate))

    @property
    def _effects(self) -> list[np.ndarray]:
        return [effects for effects, _ in self._conditional]

    def _related(self, formula: Formula) -> tuple[Model, Estimate]:
        """A model within this one, on the same rows and by the same approximation."""
        model = Model(formula, self.family)
        return model, self.estimate if model == self.model else self._engine().estimate(model)
