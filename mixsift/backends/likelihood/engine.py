"""The built-in likelihood as the engine that examines an estimate from any backend."""

from collections.abc import Callable

import numpy as np

from mixsift.backends.likelihood.conditional import GroupEffects
from mixsift.backends.likelihood.embedding import embedded
from mixsift.backends.likelihood.fitter import LikelihoodFitter
from mixsift.backends.likelihood.marginal.conditional import MarginalEffects
from mixsift.backends.likelihood.marginal.profile import MarginalProfile
from mixsift.backends.likelihood.optimiser import polish
from mixsift.backends.likelihood.profile import Profile
from mixsift.backends.likelihood.surroundings import Surroundings
from mixsift.backends.notes import naming_breakdowns
from mixsift.backends.protocol import Conditional, Curvature, Marginal
from mixsift.errors import MixsiftError
from mixsift.model.estimate import Estimate
from mixsift.model.parameters import Parameter
from mixsift.model.predictor import Model


class LikelihoodEngine(LikelihoodFitter):
    def gain(self, model: Model, nested: Model, estimate: Estimate) -> tuple[float, bool]:
        if self.problem.is_marginal(model):
            return self.improve(model, nested, estimate).loglik - estimate.loglik, True
        with naming_breakdowns():
            start = Surroundings(self.surface(model), embedded(self.problem, estimate, nested, model))
            found = polish(start.surface, start.x, start.hessian)
            try:
                start.surface.limit_note(found.x)
            except MixsiftError:
                found = found._replace(converged=False)
            if found.converged:
                return start.value - found.value, True
            return float(0.5 * start.gradient @ np.linalg.solve(start.hessian, start.gradient)), False

    def conditional(self, model: Model, estimate: Estimate) -> Conditional:
        if self.problem.is_marginal(model):
            return MarginalEffects(self.by_covariance.point(model, estimate), estimate)
        return GroupEffects(self.surface(model), estimate)

    def marginal(self, model: Model, estimate: Estimate) -> Marginal:
        return self.by_covariance.point(model, estimate)

    def curvature(self, model: Model, estimate: Estimate) -> Curvature:
        if self.problem.is_marginal(model):
            return self.marginal(model, estimate).curvature()
        return Surroundings(self.surface(model), estimate).errors()

    def profile(self, model: Model, estimate: Estimate, tail: float) -> Callable[[Parameter], tuple[float, float]]:
        if self.problem.is_marginal(model):
            return MarginalProfile(self.by_covariance.point(model, estimate), estimate, tail).interval
        return Profile(self.surface(model), estimate, tail).interval
