"""What the likelihood engine knows of a fit's groups, whichever backend made the estimate."""

from functools import cached_property

import numpy as np

from mixsift.backends.problem import Model
from mixsift.backends.protocol import Estimate
from mixsift.formulas.terms import Formula
from mixsift.inference.estimates import Estimates
from mixsift.inference.refitting import engine


class GroupEffects(Estimates):
    """Conditional modes, and fits of related models."""

    @cached_property
    def _conditional(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each block, the effects (groups, size) and their conditional covariances (groups, size, size)."""
        if not self.model.formula.bars:
            return []
        surface = engine(self).surface(self.model)
        return surface.modes(surface.pack(self.estimate))

    @property
    def _effects(self) -> list[np.ndarray]:
        return [effects for effects, _ in self._conditional]

    def _related(self, formula: Formula) -> tuple[Model, Estimate]:
        """A model within this one, on the same rows and by the same approximation."""
        model = Model(formula, self.family)
        return model, self.estimate if model == self.model else engine(self).estimate(model)
