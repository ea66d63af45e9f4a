"""Polynomial and spline bases. Each keeps in `learned` what it takes from the fitted rows."""

import warnings
from itertools import accumulate
from typing import Any

import numpy as np

from mixsift.formulas.lexemes import as_variable, split

Learned = dict[str, Any]
_MOST_COLUMNS = 200


def _count(value: Any, name: str, least: int) -> int:
    if np.ndim(value) or value != int(value) or not least <= value <= _MOST_COLUMNS:
        raise ValueError(f"{name} must be a whole number from {least} to {_MOST_COLUMNS}")
    return int(value)


def polynomial(learned: Learned, x: np.ndarray, degree: Any = 1, raw: bool = False) -> np.ndarray:
    """R's `poly`: orthonormal on the fitted rows, by the three-term recurrence."""
    degree = _count(degree, "the degree", 1)
    if raw:
        return x[:, None] ** np.arange(1, degree + 1)
    learning = not learned
    if learning:
        if degree >= len(np.unique(x)):
            raise ValueError("the degree must be less than the number of distinct values")
        learned.update(centre=x.mean(), shifts=[], norms=[np.sqrt(len(x))])
    x = x - learned["centre"]
    shifts, norms = learned["shifts"], learned["norms"]
    columns = [np.zeros(len(x)), np.full(len(x), 1 / norms[0])]
    for order in range(degree):
        if learning:
            shifts.append(x @ columns[-1] ** 2)
        following = (x - shifts[order]) * columns[-1] - norms[order] * columns[-2]
        if learning:
            norms.append(np.linalg.norm(following))
        columns.append(following / norms[order + 1])
    return np.column_stack(columns[2:])


def _splines(learned: Learned, x: np.ndarray, degree: int, knots: Any, n_knots: int, ends: Any) -> Any:
    """The full B-spline basis, with `n_knots` interior knots at quantiles unless `knots` places them."""
    from scipy.interpolate import BSpline

    if not learned:
        low, high = (x.min(), x.max()) if ends is None else np.sort(ends)
        if not low < high:
            raise ValueError("a spline needs a variable that varies")
        if knots is None:
            knots = np.quantile(x[(x >= low) & (x <= high)], np.arange(1, n_knots + 1) / (n_knots + 1))
            knots = _moved_inside(knots, low, high)
        knots = np.sort(np.ravel(knots).astype(float))
        if len(knots) and not low < knots[0] <= knots[-1] < high:
            raise ValueError(f"the knots must lie inside the range {low:g} to {high:g}")
        learned["knots"] = np.r_[[low] * (degree + 1), knots, [high] * (degree + 1)]
    return BSpline(learned["knots"], np.eye(len(learned["knots"]) - degree - 1), degree)


def _moved_inside(knots: np.ndarray, low: float, high: float) -> np.ndarray:
    """Quantiles tied with a boundary move an eighth of the way to the next knot, as in R."""
    inner = knots[(knots > low) & (knots < high)]
    above, below = (inner[0], inner[-1]) if len(inner) else (high, low)
    return np.where(knots <= low, low + (above - low) / 8, np.where(knots >= high, high - (high - below) / 8, knots))


def _linear_beyond(basis: Any, x: np.ndarray) -> np.ndarray:
    inside = np.clip(x, basis.t[0], basis.t[-1])
    columns: np.ndarray = basis(inside)
    beyond = inside != x
    columns[beyond] += basis(inside[beyond], nu=1) * (x - inside)[beyond, None]
    return columns


def _warn_beyond_knots(basis: Any, x: np.ndarray, consequence: str) -> None:
    low, high = basis.t[[0, -1]]
    if beyond := int(((x < low) | (x > high)).sum()):
        message = (
            f"{beyond:,} of {len(x):,} rows are beyond the boundary knots, {low:g} to {high:g}. There {consequence}."
        )
        warnings.warn(message, stacklevel=2)


def b_spline(
    learned: Learned,
    x: np.ndarray,
    df: Any = None,
    knots: Any = None,
    degree: Any = 3,
    intercept: bool = False,
    boundary_knots: Any = None,
) -> np.ndarray:
    """R's `bs`. Beyond the boundary knots the end polynomials continue."""
    degree = _count(degree, "the degree", 1)
    n_knots = 0 if df is None else _count(df, "df", degree + intercept) - degree - intercept
    basis = _splines(learned, x, degree, knots, n_knots, boundary_knots)
    _warn_beyond_knots(basis, x, "bs() continues as its end polynomials, which can swing far")
    return np.asarray(basis(x)[:, int(not intercept) :])


def natural_spline(
    learned: Learned,
    x: np.ndarray,
    df: Any = None,
    knots: Any = None,
    intercept: bool = False,
    boundary_knots: Any = None,
) -> np.ndarray:
    """R's `ns`: cubic splines with no curvature at or beyond the boundary knots."""
    n_knots = 0 if df is None else _count(df, "df", 1 + intercept) - 1 - intercept
    is_fitted = bool(learned)
    basis, first = _splines(learned, x, 3, knots, n_knots, boundary_knots), int(not intercept)
    if is_fitted and boundary_knots is None:
        _warn_beyond_knots(basis, x, "ns() continues as a straight line")
    curvature = basis(basis.t[[0, -1]], nu=2)[:, first:]
    return np.asarray(_linear_beyond(basis, x)[:, first:] @ np.linalg.qr(curvature.T, mode="complete").Q[:, 2:])


def smooth(learned: Learned, x: np.ndarray, knots: Any = 0, degree: Any = 3, boundary_knots: Any = None) -> np.ndarray:
    """`s(x)`: x itself, then the B-splines that vanish at both ends, so the line is nested in the curve.

    `knots` is the number of interior knots, or their positions as `c(...)`. Beyond the fitted range
    the curve continues as a straight line.
    """
    n_knots, positions = (0, knots) if np.ndim(knots) else (_count(knots, "knots", 0), None)
    if positions is None and not learned:
        positions = np.quantile(np.unique(x), np.arange(1, n_knots + 1) / (n_knots + 1))
    basis = _splines(learned, x, _count(degree, "the degree", 1), positions, 0, boundary_knots)
    return np.column_stack([x, _linear_beyond(basis, x)[:, 1:-1]])


def smoothed_variable(variable: str) -> str | None:
    """`x` for the variable `s(x, ...)`, and None for any other."""
    if not variable.startswith("s("):
        return None
    inner = split(variable)[2:]
    depths = [0, *accumulate(each.is_symbol("(") - each.is_symbol(")") for each in inner)]
    end = next(index for index, each in enumerate(inner) if depths[index] == 0 and each.is_symbol(",", ")"))
    return as_variable(inner[:end]) if end else None


def straightened(term: tuple[str, ...]) -> tuple[str, ...]:
    """The term with x in place of each `s(x, ...)`."""
    return tuple(dict.fromkeys(smoothed_variable(variable) or variable for variable in term))
