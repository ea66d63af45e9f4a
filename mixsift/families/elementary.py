"""Elementary and special functions without calls or branches, so that loops over them vectorise."""

import math
from typing import Any

from numba import types

from mixsift.compiled import inlined, intrinsic

_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_ROUNDER = 1.5 * 2.0**52
_EXP_SERIES = tuple(1 / math.factorial(order) for order in range(13, 1, -1))
_ATANH_SERIES = tuple(2 / order for order in range(21, 1, -2))
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_ONE_BITS = 0x3FF0000000000000
_MILLS_SERIES = (
    -3.5573872689803867e-10, -1.9658975117262993e-09, 3.314020668482012e-09, 2.3233082810126316e-08,
    -1.7716963082651302e-08, -1.6895078588786814e-07, 9.714014063729512e-08, 1.0865133209531299e-06,
    -8.364769829555506e-07, -6.940506858753588e-06, 9.975019887056722e-06, 4.1812674011026156e-05,
    -0.00012473575030704642, -0.00014883252059344195, 0.0013658591836822514, -0.001999962068763271,
    -0.007503282824110726, 0.05212550242204108, -0.17325473408686237, 0.4136447157321585,
    -0.7859110755465564, 1.2415470615738775, -1.66786659518896, 1.9280810471531575,
)  # fmt: skip
_BERNOULLI = (7 / 6, -691 / 2730, 5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6)
_ORDERS = range(14, 0, -2)
_STIRLING_0 = tuple(b / (n * (n - 1)) for b, n in zip(_BERNOULLI, _ORDERS, strict=True))
_STIRLING_1 = tuple(-b / n for b, n in zip(_BERNOULLI, _ORDERS, strict=True))
_STIRLING_3 = tuple(-b * (n + 1) for b, n in zip(_BERNOULLI, _ORDERS, strict=True))
HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)


def _reinterpreting(source: Any, target: Any) -> Any:
    @intrinsic
    def reinterpret(typing_context: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            return builder.bitcast(values[0], context.get_value_type(target))

        return target(source), generate

    return reinterpret


_bits = _reinterpreting(types.float64, types.int64)
_from_bits = _reinterpreting(types.int64, types.float64)


@intrinsic
def choose(typing_context: Any, condition: Any, yes: Any, no: Any) -> Any:
    """`yes if condition else no`, as one instruction."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.select(*values)

    return types.float64(types.boolean, types.float64, types.float64), generate


@intrinsic
def _polynomial(typing_context: Any, coefficients: Any, x: Any) -> Any:
    """Highest power first. Odd and even powers form two chains, which the processor overlaps."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        def step(total: Any, factor: Any, addend: Any) -> Any:
            return builder.fadd(builder.fmul(total, factor, flags=["contract"]), addend, flags=["contract"])

        terms = [builder.extract_value(values[0], index) for index in range(len(coefficients))]
        square, chains = builder.fmul(values[1], values[1]), terms[:2]
        for index in range(2, len(terms)):
            chains[index % 2] = step(chains[index % 2], square, terms[index])
        return step(chains[len(terms) % 2], values[1], chains[1 - len(terms) % 2])

    return types.float64(coefficients, types.float64), generate


@inlined
def _reduced_exp(x: float) -> tuple[float, float]:
    """(2^k, e^r - 1) with x = k ln 2 + r. Beyond ±700, x counts as ±700."""
    x = choose(x < -700.0, -700.0, choose(x > 700.0, 700.0, x))
    shifted = x * (1 / math.log(2)) + _ROUNDER
    k = shifted - _ROUNDER
    r = (x - k * _LN2_HIGH) - k * _LN2_LOW
    return _from_bits((_bits(shifted) << 52) + _ONE_BITS), r + r * r * _polynomial(_EXP_SERIES, r)


@inlined
def exp(x: float) -> float:
    power, rest = _reduced_exp(x)
    return power * rest + power


@inlined
def expm1(x: float) -> float:
    power, rest = _reduced_exp(x)
    return power * rest + (power - 1.0)


@inlined
def _log_of_ratio(s: float) -> float:
    """log((1 + s) / (1 - s)) for |s| < 0.18."""
    return 2.0 * s + s * s * s * _polynomial(_ATANH_SERIES, s * s)


@inlined
def log_near_one(x: float, excess: float) -> float:
    """log x for normal x > 0, where `excess` is x - 1 known to more digits than x holds."""
    biased = _bits(x) + (_ONE_BITS - _SQRT_HALF_BITS)
    k = _from_bits((biased >> 52) & 0x7FF | 0x4330000000000000) - (2.0**52 + 1023.0)
    f = choose(k == 0.0, excess, _from_bits((biased & 0xFFFFFFFFFFFFF) + _SQRT_HALF_BITS) - 1.0)
    return k * _LN2_HIGH + (_log_of_ratio(f / (2.0 + f)) + k * _LN2_LOW) + 0.0 * x


@inlined
def log(x: float) -> float:
    return log_near_one(x, x - 1.0)


@inlined
def log1p(x: float) -> float:
    return log_near_one(1.0 + x, x)


@inlined
def log1p_and_inverse(x: float) -> tuple[float, float]:
    """log(1 + x) and 1 / (1 + x) for x in [0, 1], from one division."""
    large = x > 0.4142
    above, below = choose(large, x - 1.0, x), choose(large, x + 3.0, x + 2.0)
    inverse = 1.0 / (below * (1.0 + x))
    return _log_of_ratio(above * (1.0 + x) * inverse) + choose(large, math.log(2), 0.0), below * inverse


@inlined
def mills_ratio(x: float) -> float:
    """P(Z > x) / φ(x) for x ≥ 0: a Chebyshev fit of (x + 5) times it, in (x - 5) / (x + 5)."""
    inverse = 1.0 / (x + 5.0)
    return _polynomial(_MILLS_SERIES, (x - 5.0) * inverse) * inverse


@inlined
def _pair_sums(x: float, product: float) -> tuple[float, float, float]:
    """1/a + 1/b, 1/a² + 1/b² and 1/a³ + 1/b³, where a + b = 2x + 7 and 1 / (a b) = `product`."""
    first = (2.0 * x + 7.0) * product
    second = first * first - 2.0 * product
    return first, second, first * (second - product)


@inlined
def gamma_remainder(x: float) -> tuple[float, float, float, float]:
    """h(x) = log Γ(x) - x log x + x, with x h', x² h'' and x³ h‴.

    All four stay small for large x, so differences of them keep their digits. Below 8, Stirling's
    series is taken at x + 8 and brought back by Γ(x + 1) = x Γ(x).
    """
    small = x < 8.0
    low = choose(small, x, 1.0)
    z = choose(small, x + 8.0, x)
    inverse = 1.0 / z
    square = inverse * inverse
    h0 = HALF_LOG_2PI + inverse * _polynomial(_STIRLING_0, square)
    h1 = -0.5 + inverse * _polynomial(_STIRLING_1, square)
    h2 = 0.5 + inverse * _polynomial(_BERNOULLI, square)
    h3 = -1.0 + inverse * _polynomial(_STIRLING_3, square)

    base = low * (low + 7.0)
    p1, p2, p3 = base + 6.0, base + 10.0, base + 12.0
    product = p1 * p2 * p3 * (low + 7.0)
    over = 1.0 / product
    a1, a2, a3 = _pair_sums(low, over * p2 * p3 * (low + 7.0))
    b1, b2, b3 = _pair_sums(low, over * p1 * p3 * (low + 7.0))
    c1, c2, c3 = _pair_sums(low, over * p1 * p2 * (low + 7.0))
    last = over * p1 * p2 * p3
    s1, s2, s3 = a1 + b1 + c1 + last, a2 + b2 + c2 + last * last, a3 + b3 + c3 + last * last * last
    ratio = low * inverse
    log_ratio = log(ratio)
    seventh = square * square * square * inverse
    tail = log(choose(small, product * product * seventh * seventh * z, z))
    return (
        choose(small, h0 - 0.5 * tail - (low + 1.0) * log_ratio - 8.0, h0 - 0.5 * tail),
        choose(small, ratio * h1 - low * (log_ratio + s1) - 1.0, h1),
        choose(small, ratio * ratio * h2 + low * (ratio - 1.0 + low * s2) + 1.0, h2),
        choose(small, ratio * ratio * ratio * h3 + low * (1.0 - ratio * ratio - 2.0 * low * low * s3) - 2.0, h3),
    )
