"""Profile-likelihood intervals from the marginal likelihood."""

import numpy as np

from mixsift.backends.likelihood.marginal.point import Point
from mixsift.backends.likelihood.profile import Profile, Target
from mixsift.model.estimate import Estimate
from mixsift.model.parameters import Parameter


class MarginalProfile(Profile):
    """x gains one entry: the distance of a coefficient from its best value at the others, in standard errors."""

    def __init__(self, point: Point, estimate: Estimate, tail: float) -> None:
        from scipy.special import ndtri

        self.point, self.estimate, self.radius = point, estimate, -float(ndtri(tail))
        likelihood, self.centre = point.likelihood, np.r_[point.x, 0]
        hessian = np.pad(point.hessian + np.diag(1 / (1 + point.x**2)), (0, 1))
        hessian[-1, -1] = 1
        self.at_zero = np.diag(hessian) * self.centre**2 < 1e-2
        self.at_zero &= np.r_[np.zeros(likelihood.theta.start, bool), point.rows.structure.diagonal, False]
        self.axes = np.linalg.inv(np.linalg.cholesky(hessian)).T
        self._intervals = {}

    def _interval(self, parameter: Parameter) -> tuple[float, float]:
        if parameter.role != "scale":
            return super()._interval(parameter)
        return self._roots(lambda x: float(np.exp(2 * self.point.log_scale(x)[0])))

    def _linear(self, index: int) -> Target:
        point, size = self.point, len(self.point.rows.position)
        if index >= size:
            return lambda x: float(point.log_scale(x)[index - size])

        def coefficient(x: np.ndarray) -> float:
            best = point.moved_to(x[:-1])
            return float(best.coef[index] + x[-1] * np.sqrt(best.vcov[index, index]))

        return coefficient

    def _factors(self, x: np.ndarray) -> tuple[np.ndarray, ...]:
        return self.point.factors(x)

    def _slack(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        (value,), (gradient,) = self.point.likelihood.evaluate(x[None, :-1], self.point.active)
        if not value < np.inf:
            return -1e10, np.zeros(len(x))
        return self.point.solved.value[0] + 0.5 * (self.radius**2 - x[-1] ** 2) - value, -np.r_[gradient, x[-1]]
