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
from mixsift.backends.likelihood.surface import Optimum
from mixsift.backends.likelihood.surroundings import Surroundings
from mixsift.backends.notes import naming_breakdowns
from mixsift.backends.protocol import Conditional, Curvature, Marginal
from mixsift.errors import MixsiftError
from mixsift.model.estimate import Estimate
from mixsift.model.parameters import Parameter
from mixsift.model.predictor import Model


class LikelihoodEngine(LikelihoodFitter):
    def resume(self, model: Model, estimate: Estimate) -> Estimate:
        with naming_breakdowns():
            if self.problem.is_marginal(model):
                return self.by_covariance.estimate(model, self.by_covariance.point(model, estimate).x)
            surface = self.surface(model)
            found = polish(surface, surface.pack(estimate))
            return surface.estimate(found) if found.converged else self.estimate(model)

    def loglik(self, model: Model, estimate: Estimate) -> float:
        with naming_breakdowns():
            if self.problem.is_marginal(model):
                profiled, ratio = self.by_covariance.point(model, estimate).estimate, 1.0
            else:
                surface = self.surface(model)
                x = surface.pack(estimate)
                value = float(surface.evaluate([x])[0][0])
                if not (surface.family.normal and value < np.inf):
                    return surface.constant - value
                profiled = surface.estimate(Optimum(x, value, np.empty((0, 0)), True))
                ratio = float(profiled.extra[0] / estimate.extra[0])
            # These likelihoods are at their best β, and the second at its best σ, which is `ratio` times ours.
            errors, n = np.sqrt(np.diag(profiled.vcov)), self.problem.design.n
            mean = slice(len(self.problem.columns(model)))
            away = ((estimate.coef - profiled.coef) / errors)[mean]
            distance = away @ np.linalg.solve((profiled.vcov / errors / errors[:, None])[mean, mean], away)
            return float(profiled.loglik + n * np.log(ratio) + (n - ratio**2 * (n + distance)) / 2)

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
