"""The likelihood around an estimate, for the delta method on the parameters that are not linear."""

import dataclasses

import numpy as np

from mixsift.backends.likelihood.gaussian_surface import GaussianSurface
from mixsift.backends.likelihood.optimiser import curvature
from mixsift.backends.likelihood.row_surface import RowSurface
from mixsift.backends.likelihood.surface import Optimum, Surface
from mixsift.backends.protocol import Curvature
from mixsift.model.estimate import Estimate

_STEP = 1e-4


class Surroundings:
    """A surface with an estimate's x, and the objective, gradient and Hessian there."""

    def __init__(self, surface: Surface, estimate: Estimate) -> None:
        self.surface, self.x = surface, surface.pack(estimate)
        self.hessian = 0.1 * surface.problem.sample_size * surface.metric(self.x)
        for _ in range(2):  # The first Hessian gives the directions along which the second is accurate.
            self.value, self.gradient, self.hessian, _ = curvature(surface, self.x, self.hessian, surface.free)

    def estimate(self, x: np.ndarray) -> Estimate:
        return self.surface.estimate(Optimum(x, self.value, self.hessian, True))

    def errors(self) -> Curvature:
        """A gaussian σ, over its best value at θ, is one of the directions."""
        surface, covariance = self.surface, np.linalg.inv(self.hessian)
        linear = surface.linear_map() if isinstance(surface, RowSurface) else np.empty((surface.active.sum(), 0))
        first, metric = linear.shape[1], surface.metric(self.x)
        variances, axes = np.linalg.eigh(covariance[first:, first:])
        sds, found = np.sqrt(np.abs(variances)), []
        for direction in np.pad((axes * sds).T, ((0, 0), (first, 0))):
            step = _STEP / max(1, np.sqrt(direction @ metric @ direction))
            found.append((self.estimate(self.x - step * direction), self.estimate(self.x + step * direction), 2 * step))
        with_linear = linear @ covariance[:first, first:] @ axes / sds
        if isinstance(surface, GaussianSurface):
            centre, change = self.estimate(self.x), _STEP / np.sqrt(2 * surface.freedom)
            found.append((_rescaled(centre, 1 - change), _rescaled(centre, 1 + change), 2 * _STEP))
        return Curvature(found, np.pad(with_linear, ((0, 0), (0, len(found) - len(sds)))))


def _rescaled(estimate: Estimate, ratio: float) -> Estimate:
    factors = tuple(ratio * factor for factor in estimate.factors)
    return dataclasses.replace(estimate, vcov=ratio**2 * estimate.vcov, extra=ratio * estimate.extra, factors=factors)
