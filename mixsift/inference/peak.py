"""The likelihood around a fit's optimum, for the delta method on its variance parameters."""

import dataclasses

import numpy as np

from mixsift.backends.likelihood.gaussian_surface import GaussianSurface
from mixsift.backends.likelihood.optimiser import curvature
from mixsift.backends.likelihood.surface import Optimum
from mixsift.backends.protocol import Estimate
from mixsift.inference.estimates import Estimates
from mixsift.inference.refitting import engine

_STEP = 1e-4


class Peak:
    """A fit's surface, with its x, objective and Hessian."""

    def __init__(self, fit: Estimates) -> None:
        self.surface = surface = engine(fit).surface(fit.model)
        self.x = surface.pack(fit.estimate)
        self.hessian = 0.1 * fit.problem.sample_size * surface.metric(self.x)
        for _ in range(2):  # The first Hessian gives the directions along which the second is accurate.
            self.value, _, self.hessian, _ = curvature(surface, self.x, self.hessian, surface.free)

    def estimate(self, x: np.ndarray) -> Estimate:
        return self.surface.estimate(Optimum(x, self.value, self.hessian, True))

    def neighbours(self) -> list[tuple[Estimate, Estimate, float]]:
        """Estimates on either side along each independent direction of error in the variance parameters.

        With each pair comes its distance apart in standard errors, so a function's delta-method variance
        is the sum of its squared difference quotients. A gaussian σ, over its best value at θ, is one such direction.
        """
        own, metric = self.surface.owner < 0, self.surface.metric(self.x)
        variances, axes = np.linalg.eigh(np.linalg.inv(self.hessian)[np.ix_(own, own)])
        directions = np.zeros((len(axes), len(self.x)))
        directions[:, own] = (axes * np.sqrt(np.abs(variances))).T
        found = []
        for direction in directions:
            step = _STEP / max(1, np.sqrt(direction @ metric @ direction))
            found.append((self.estimate(self.x - step * direction), self.estimate(self.x + step * direction), 2 * step))
        if isinstance(self.surface, GaussianSurface):
            centre, change = self.estimate(self.x), _STEP / np.sqrt(2 * self.surface.freedom)
            found.append((_rescaled(centre, 1 - change), _rescaled(centre, 1 + change), 2 * _STEP))
        return found


def _rescaled(estimate: Estimate, ratio: float) -> Estimate:
    factors = tuple(ratio * factor for factor in estimate.factors)
    return dataclasses.replace(estimate, vcov=ratio**2 * estimate.vcov, extra=ratio * estimate.extra, factors=factors)
