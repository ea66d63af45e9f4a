"""Starts for the catalogue: each curve is made a straight line, over a grid of what resists.

Each function takes the sorted, standardised predictor `t` and the response, and yields starts as
mappings. Parameters that enter linearly may be left out.
"""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

Starts = Iterator[dict[str, float]]


def _regress(z: np.ndarray, weight: np.ndarray, *columns: np.ndarray) -> np.ndarray:
    """The intercept and slopes of `z`, on the rows where it is defined. `weight` undoes its distortion of errors."""
    table = np.column_stack([np.ones(len(z)), *columns, z]) * weight[:, None]
    table = table[np.isfinite(table).all(axis=1)]
    return np.linalg.lstsq(table[:, :-1], table[:, -1])[0]


def _rates(t: np.ndarray, count: int) -> np.ndarray:
    """Rates of growth and of decay, up to the fastest that the first rows could show."""
    fastest = np.clip(3 / np.diff(np.unique(t))[:3].mean(), 30, 1e7)
    return np.concatenate([-np.geomspace(20, 0.3, count // 3), np.geomspace(0.1, fastest, count - count // 3)])


def exponentials(terms: int, t: np.ndarray, y: np.ndarray) -> Starts:
    """Peel the terms off from the tail, a piece of the rows for each; then try combinations of rates."""
    keys = [f"K{term + 1}" for term in range(terms)]
    for level, stretch in itertools.product([0, y[-1] - 0.02 * (y[0] - y[-1])], [1, 1.5, 2.5]):
        edges = np.round(len(t) * np.linspace(1, 0, terms + 1) ** stretch).astype(int)
        left, rates = y - level, []
        for piece in map(slice, edges[1:], edges[:-1]):
            sign = np.sign(left[piece].sum())
            height, slope = _regress(np.log(sign * left[piece]), left[piece], t[piece])
            left = left - sign * np.exp(height + slope * t)
            rates.append(-slope)
        yield dict(zip(keys, rates, strict=True))
    for chosen in itertools.combinations(_rates(t, (60, 30, 18, 14)[terms - 1]), terms):
        yield dict(zip(keys, chosen, strict=True))


def sigmoid_grid(t: np.ndarray, y: np.ndarray) -> Starts:
    """Steepness C by midpoint B/C."""
    middles = [-1, -0.4, *np.linspace(0, 1, 11), *np.quantile(t[np.isfinite(t)], np.linspace(0.1, 0.9, 5)), 1.4, 2]
    for steepness, middle in itertools.product(np.geomspace(0.3, 150, 12), middles):
        yield {"B": steepness * middle, "C": steepness}


def sigmoid(shapes: tuple[float, ...], t: np.ndarray, y: np.ndarray) -> Starts:
    """Given the asymptote a and the shape D, log(((a/y)^D - 1)/D) is B - C t. Logistic has D = 1, Gompertz D → 0."""
    top = y[np.argmax(np.abs(y))]
    for shape, margin in itertools.product(shapes, np.geomspace(0.01, 30, 8)):
        share = y / (top * (1 + margin))
        line = np.log(np.expm1(-shape * np.log(share)) / shape)
        intercept, slope = _regress(line, share * (1 - share**shape), t)
        yield {"B": intercept, "C": -slope, "D": shape}
    for start, shape, sign in itertools.product(sigmoid_grid(t, y), shapes, (1, -1)):
        yield {"B": sign * start["B"], "C": sign * start["C"], "D": shape}


def saturation(t: np.ndarray, y: np.ndarray) -> Starts:
    """Given the rate C, y is a straight line in exp(-C t)."""
    for rate in _rates(t, 45):
        level, slope = _regress(y, np.ones(len(y)), np.exp(-rate * t))
        yield {"B": np.log(np.abs(slope / level)), "C": rate}


def reciprocal(columns: Callable[[np.ndarray], list[np.ndarray]], t: np.ndarray, y: np.ndarray) -> Starts:
    """1/y is linear in `columns`."""
    for weight in y**2, y, np.ones(len(y)):
        yield dict(zip("ABC", _regress(1 / y, weight, *columns(t)), strict=False))


def reciprocal_power(t: np.ndarray, y: np.ndarray) -> Starts:
    """Given C, 1/y is a straight line in exp(C t)."""
    for power in np.geomspace(0.05, 40, 16):
        for signed in power, -power:
            intercept, slope = _regress(1 / y, y**2, np.expm1(signed * t) / signed)
            yield {"A": intercept, "B": slope, "C": signed}


def power_of_response(t: np.ndarray, y: np.ndarray) -> Starts:
    """Given C, y^-C is a straight line."""
    y = y / np.abs(y).max()
    for power in np.geomspace(0.03, 10, 16):
        for signed in power, -power:
            intercept, slope = _regress(y**-signed, y ** (1 + signed), t - 0.5)
            yield {"B": slope / intercept / signed, "C": signed}


def half_way(t: np.ndarray, y: np.ndarray) -> Starts:
    """B is the log of the predictor at half the rise, over its least positive value."""
    for middle in np.linspace(-4, 20, 49):
        yield {"B": middle}


def rise_and_fall(t: np.ndarray, y: np.ndarray) -> Starts:
    """The slower rate K, by the amount D that the faster exceeds it."""
    for slow, ratio in itertools.product(np.geomspace(0.1, 100, 16), np.geomspace(0.3, 300, 10)):
        yield {"K": slow, "D": slow * ratio}
