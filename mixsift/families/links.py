"""The links. That of a probability is a distribution F, which kernels know by the logs of its two tails."""

import math
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from mixsift.compiled import inlined
from mixsift.families import jets
from mixsift.families.elementary import (
    HALF_LOG_2PI,
    choose,
    exp,
    expm1,
    log,
    log1p_and_inverse,
    log_near_one,
    mills_ratio,
)

Tail = tuple[float, float, float, float]
LOGIT, PROBIT, CLOGLOG, LOGLOG = range(4)


class Support(NamedTuple):
    """The range of a mean, as a map onto all numbers and its inverse. Intervals are symmetric after the map."""

    unbounded: Callable[[Any], Any]
    back: Callable[[Any], Any]
    slope: Callable[[Any], Any]
    """Of `unbounded`."""


class Link(NamedTuple):
    function: Callable[[Any], Any]
    """From the mean to the linear predictor, on arrays."""
    support: Support
    ratio: str = ""
    """What the exponential of a coefficient is called, if it means anything."""
    variance: float | None = None
    """The variance of F: the residual variance on the latent scale."""
    code: int | None = None
    """How `log_tail` knows F."""
    normal_shift: float | None = None
    """c such that the mean over η ~ N(m, v) is the mean at m + c v, if there is one."""

    def tails(self, eta: Any) -> tuple[Any, Any]:
        """F(η) and 1 - F(η), each with all its digits."""
        if self.code in (LOGIT, PROBIT):
            chance = _special("expit" if self.code == LOGIT else "ndtr")
            return chance(eta), chance(-eta)
        hazard = np.exp(np.minimum(eta if self.code == CLOGLOG else -eta, 700))
        event, survival = -np.expm1(-hazard), np.exp(-hazard)
        return (event, survival) if self.code == CLOGLOG else (survival, event)


def _special(name: str) -> Callable[[Any], Any]:
    """A function of scipy.special, which is slow to import."""
    return lambda x: getattr(import_module("scipy.special"), name)(x)


def _inside(share: Any) -> Any:
    return np.clip(share, 1e-300, 1 - 1e-15)


def _log_odds(share: Any) -> Any:
    return np.log(_inside(share) / (1 - _inside(share)))


ALL_NUMBERS = Support(np.asarray, np.asarray, np.ones_like)
POSITIVE = Support(lambda mean: np.log(np.maximum(mean, 1e-300)), np.exp, lambda mean: 1 / np.maximum(mean, 1e-300))
SHARES = Support(_log_odds, _special("expit"), lambda share: 1 / (_inside(share) * np.maximum(1 - share, 1e-9)))
LINKS = {
    "identity": Link(np.asarray, ALL_NUMBERS, normal_shift=0.0),
    "log": Link(np.log, POSITIVE, "ratio", normal_shift=0.5),
    "logit": Link(_log_odds, SHARES, "odds ratio", math.pi**2 / 3, LOGIT),
    "probit": Link(_special("ndtri"), SHARES, "", 1.0, PROBIT),
    "cloglog": Link(lambda p: np.log(-np.log1p(-p)), SHARES, "", math.pi**2 / 6, CLOGLOG),
    "loglog": Link(lambda p: -np.log(-np.log(p)), SHARES, "", math.pi**2 / 6, LOGLOG),
}
DISTRIBUTIONS = tuple(name for name, link in LINKS.items() if link.code is not None)


def log_tails(eta: jets.Jet, link: Link) -> list[jets.Jet]:
    """log F(η) and log(1 - F(η)), held where their exponentials are still ordinary numbers."""
    return [jets.clip(jets.clip(eta, 100).through(log_tail, link.code, upper), 100) for upper in (False, True)]


@inlined
def log_tail(x: float, link: int, upper: bool) -> Tail:
    """log F(x), or log(1 - F(x)) if `upper`, with its first three derivatives in x."""
    if link == CLOGLOG:
        return _extreme_value(x, upper)
    if link == LOGLOG:
        value, first, second, third = _extreme_value(-x, not upper)
        return value, -first, second, -third
    sign = choose(upper, -1.0, 1.0)
    value, first, second, third = _logistic(sign * x) if link == LOGIT else _normal(sign * x)
    return value, sign * first, second, sign * third


@inlined
def _logistic(x: float) -> Tail:
    small = exp(-abs(x))
    log_sum, larger = log1p_and_inverse(small)
    smaller = small * larger
    p, q = choose(x < 0.0, smaller, larger), choose(x < 0.0, larger, smaller)
    return choose(x < 0.0, x, 0.0) - log_sum, q, -p * q, p * q * (p - q)


@inlined
def _normal(x: float) -> Tail:
    log_density = -0.5 * x * x - HALF_LOG_2PI
    density, mills = exp(log_density), mills_ratio(abs(x))
    beyond = density * mills
    part = choose(x < 0.0, mills, 1.0 - beyond)
    value = choose(x < 0.0, log_density, 0.0) + log_near_one(part, choose(x < 0.0, mills - 1.0, -beyond))
    hazard = choose(x < 0.0, 1.0, density) / part
    second = -hazard * (x + hazard)
    return value, hazard, second, -second * (x + 2.0 * hazard) - hazard


@inlined
def _extreme_value(x: float, upper: bool) -> Tail:
    z = exp(x)
    capped = choose(z > 700.0, 700.0, z)
    p = -expm1(-capped)
    hazard = capped * exp(-capped) / p
    second = hazard * (1.0 - capped - hazard)
    third = second * (1.0 - capped - hazard) - hazard * (capped + second)
    value = choose(x < -700.0, x, log(p))
    return choose(upper, -z, value), choose(upper, -z, hazard), choose(upper, -z, second), choose(upper, -z, third)
