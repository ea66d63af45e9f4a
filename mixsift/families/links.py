"""The links of binomial and ordinal models, each a distribution F given by the logs of its two tails."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mixsift.compiled import inlined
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
LOGIT, PROBIT, CLOGLOG = range(3)


class Link(NamedTuple):
    code: int
    quantile: Callable[[Any], Any]
    """The inverse of F, on arrays."""
    variance: float
    """The variance of F: the residual variance on the latent scale."""


def _probit(p: Any) -> Any:
    from scipy.special import ndtri

    return ndtri(p)


LINKS = {
    "logit": Link(LOGIT, lambda p: np.log(p / (1 - p)), math.pi**2 / 3),
    "probit": Link(PROBIT, _probit, 1.0),
    "cloglog": Link(CLOGLOG, lambda p: np.log(-np.log1p(-p)), math.pi**2 / 6),
}


@inlined
def log_tail(link: int, x: float, upper: bool) -> Tail:
    """log F(x), or log(1 - F(x)) if `upper`, with its first three derivatives in x."""
    if link == CLOGLOG:
        return _extreme_value(x, upper)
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
