"""Profile-likelihood intervals.

An end of the interval is the extreme of the parameter over the region where the log-likelihood is within
χ²/2 of its maximum. That is one constrained optimisation for any smooth function of the parameters.
"""

from collections.abc import Callable

import numpy as np

from mixsift.backends.likelihood.gaussian_surface import GaussianSurface
from mixsift.backends.likelihood.row_surface import RowSurface
from mixsift.backends.likelihood.surface import Surface
from mixsift.backends.likelihood.surroundings import Surroundings
from mixsift.model.estimate import Estimate
from mixsift.model.parameters import Parameter, Parameters

Target = Callable[[np.ndarray], float]
_ON_CONTOUR = 1e-4


class _Arrived(Exception):
    """Carries a point on the region's edge where the target can go no further.

    With many rows, SLSQP's last step gains less than the log-likelihood's rounding, and it would reject it for ever.
    """


class Profile:
    """The region of an ML fit.

    A gaussian surface has profiled out β and σ, so its x gains two entries: ψ, the log of σ over its best value
    at θ, and w, the distance of one coefficient from its best value at θ, in standard errors.
    """

    def __init__(self, surface: Surface, estimate: Estimate, tail: float) -> None:
        from scipy.special import ndtri

        self.estimate, self.peak, self.radius = estimate, Surroundings(surface, estimate), -float(ndtri(tail))
        self.surface, self.centre = self.peak.surface, self.peak.x
        hessian = self.peak.hessian + self.surface.metric(self.centre)
        self.at_zero = self.surface.on_boundary & (np.diag(hessian) * self.centre**2 < 1e-2)
        self.gaussian = isinstance(self.surface, GaussianSurface)
        if self.gaussian:
            self.centre, self.at_zero = np.r_[self.centre, 0, 0], np.r_[self.at_zero, False, False]
            hessian = np.pad(hessian, (0, 2)) + np.diag(np.r_[np.zeros(len(hessian)), 2 * surface.problem.design.n, 1])
        self.axes = np.linalg.inv(np.linalg.cholesky(hessian)).T
        self._intervals: dict[Parameter, tuple[float, float]] = {}

    def interval(self, parameter: Parameter) -> tuple[float, float]:
        if parameter not in self._intervals:
            self._intervals[parameter] = self._interval(parameter)
        return self._intervals[parameter]

    def _interval(self, parameter: Parameter) -> tuple[float, float]:
        if parameter.is_linear:
            target = self._linear(parameter.place[0])
            if parameter.place[0] in self.estimate.separated:
                return self._open_ended(target, -1), self._open_ended(target, 1)
            return self._extreme(target, -1), self._extreme(target, 1)
        if parameter.role == "cor":
            block, *effects = parameter.place
            sds = [parameter._replace(role="sd", place=(block, each)) for each in effects]
            if any(self.interval(sd)[0] == 0 for sd in sds):
                return -1.0, 1.0
            low, high = (self._extreme(lambda x: parameter.spread(self._factors(x)), side, side) for side in (-1, 1))
            return low, high
        if parameter.role == "sd":
            return self._roots(lambda x: parameter.spread(self._factors(x)) ** 2)
        surface = self.surface
        if not isinstance(surface, RowSurface):
            return self._roots(lambda x: (parameter.value(self.peak.estimate(x[:-2])) * np.exp(x[-2])) ** 2)
        sizes = self._roots(lambda x: x[surface.n_beta + parameter.place[0]] ** 2)
        low, high = np.sort(Parameters(surface.problem, surface.model).from_sizes(parameter, self.estimate, sizes))
        return low, high

    def _open_ended(self, target: Target, side: int) -> float:
        """An end for a separated parameter. It is infinite if the region goes on far past every fitted value."""
        unit = np.linalg.norm([target(axis) for axis in self.axes.T])
        far = target(self.centre) + side * unit * 10 * (1 + np.abs(self.centre).max())
        end = self._extreme(target, side, far)
        return side * np.inf if end == far else end

    def _roots(self, square: Target) -> tuple[float, float]:
        """The interval of a parameter that cannot be negative, whose square is smooth at the lower limit, zero."""
        return float(np.sqrt(self._extreme(square, -1, 0.0))), self._extreme(lambda x: np.sqrt(square(x)), 1)

    def _linear(self, index: int) -> Target:
        if isinstance(self.surface, RowSurface):
            weights = self.surface.linear_map()[index]
            return lambda x: float(weights @ x[: len(weights)])

        def coefficient(x: np.ndarray) -> float:
            best = self.peak.estimate(x[:-2])
            return float(best.coef[index] + x[-1] * np.sqrt(best.vcov[index, index]))

        return coefficient

    def _factors(self, x: np.ndarray) -> tuple[np.ndarray, ...]:
        if self.gaussian:
            return tuple(np.exp(x[-2]) * factor for factor in self.surface.factors(x[:-2]))
        return self.surface.factors(x)

    def _slack(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        """How far the log-likelihood is above the region's edge, and its gradient."""
        (value,), (gradient,) = self.surface.evaluate([x[: len(self.peak.x)]])
        if self.gaussian:
            n, (psi, w) = self.surface.problem.design.n, np.clip(x[-2:], [-50, -1e50], [50, 1e50])
            shrink = np.exp(-2 * psi)
            value += n * (psi - 0.5) + 0.5 * shrink * (n + w * w)
            gradient = np.r_[gradient, n - shrink * (n + w * w), shrink * w]
        if not value < np.inf:
            return -1e10, np.zeros(len(x))
        return self.peak.value + 0.5 * self.radius**2 - value, -gradient

    def _extreme(self, target: Target, side: int, limit: float | None = None) -> float:
        """The furthest value on one side; `limit` if the region reaches it, and NaN if no search succeeds.

        A variance at zero is a stationary point, so searches start beside it, and then on both sides of it.
        """
        found = []
        for nudge in (0.5, -0.5, 1.5) if self.at_zero.any() else (0.0,):
            start = np.linalg.solve(self.axes, self.at_zero * np.linalg.norm(self.axes, axis=1)) * nudge
            ends = (self._attempt(target, side, limit, start, stride) for stride in (1.0, 0.3, 0.05))
            found.append(next((end for end in ends if not np.isnan(end)), np.nan))
        return float(side * np.fmax.reduce(side * np.array(found)))

    def _attempt(self, target: Target, side: int, limit: float | None, start: np.ndarray, stride: float) -> float:
        """`_search`, or NaN if it strays to where the likelihood cannot be computed."""
        try:
            with np.errstate(all="ignore"):
                return self._search(target, side, limit, start, stride)
        except np.linalg.LinAlgError:
            return np.nan

    def _search(self, target: Target, side: int, limit: float | None, start: np.ndarray, stride: float) -> float:
        """One run of SLSQP, in coordinates where the region is nearly a ball, from `stride` of the way to its edge."""
        from scipy.optimize import minimize

        def value(z: np.ndarray) -> float:
            return target(self.centre + self.axes @ z)

        def slope(z: np.ndarray) -> np.ndarray:
            return np.array([value(z + step) - value(z - step) for step in 1e-4 * np.eye(len(z))]) / 2e-4

        latest: dict[bytes, tuple[float, np.ndarray]] = {}

        def slack(z: np.ndarray) -> tuple[float, np.ndarray]:
            if z.tobytes() not in latest:
                latest.clear()
                latest[z.tobytes()] = self._slack(self.centre + self.axes @ z)
            return latest[z.tobytes()]

        origin, first = value(np.zeros(len(start))), slope(start)
        size = float(np.linalg.norm(first))
        if limit is not None and abs(origin - limit) <= 1e-9 * size:
            return limit
        if not size > 0:
            return np.nan
        reach = self.radius if limit is None else min(self.radius, abs(limit - origin) / size)
        start = start + side * stride * reach * first / size
        for _ in range(10):
            if slack(start)[0] > -(self.radius**2):
                break
            start = start / 2
        weight = -side * self.radius / size
        constraints = [{"type": "ineq", "fun": lambda z: slack(z)[0], "jac": lambda z: slack(z)[1] @ self.axes}]
        if limit is not None:
            constraints.append(
                {"type": "ineq", "fun": lambda z: weight * (value(z) - limit), "jac": lambda z: weight * slope(z)}
            )

        def objective(z: np.ndarray) -> float:
            left, inward = slack(z)
            if abs(left) < 1e-7 and _is_parallel(inward @ self.axes, weight * slope(z)):
                raise _Arrived(z.copy())
            return weight * (value(z) - origin)

        options = {"method": "SLSQP", "constraints": constraints, "options": {"ftol": 1e-9, "maxiter": 200}}
        try:
            found = minimize(objective, start, jac=lambda z: weight * slope(z), **options)
            z, success = found.x, found.success
        except _Arrived as arrived:
            z, success = arrived.args[0], True
        end, left = value(z), slack(z)[0]
        if left > -_ON_CONTOUR and limit is not None and side * (limit - end) < 1e-7 * size:
            return limit
        return end if success and abs(left) < _ON_CONTOUR and side * (end - origin) > 0 else np.nan


def _is_parallel(first: np.ndarray, second: np.ndarray) -> bool:
    return bool(np.linalg.norm(first / np.linalg.norm(first) - second / np.linalg.norm(second)) < 2e-5)
