"""The functions that a formula may call, under R's names and with R's arguments.

A function whose first parameter is `learned` keeps there what it takes from the fitted rows.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mixsift.data.frames import Labels, label, truths
from mixsift.data.frames import labels as to_labels
from mixsift.errors import listing, unknown
from mixsift.formulas import bases
from mixsift.formulas.contrasts import CONTRAST_FUNCTIONS
from mixsift.formulas.groupings import GROUPING_FUNCTIONS
from mixsift.formulas.values import Dates, as_labels, is_logical, is_text, level_names, numbers, side_by_side, texts

Learned = dict[str, Any]


def _factor(learned: Learned, x: Any, levels: Any = None, labels: Any = None, ordered: Any = None) -> Labels:
    found = as_labels(x)
    declared = found.declared or levels is not None or not is_text(x)
    found = found.used() if levels is None else found.with_levels(tuple(dict.fromkeys(level_names(levels))))
    if labels is not None:
        found, names = found.with_levels(learned.setdefault("levels", found.levels)), level_names(labels)
        if len(names) == 1 < len(found.levels):
            names = tuple(f"{names[0]}{at + 1}" for at in range(len(found.levels)))
        if len(names) != len(found.levels):
            raise ValueError(f"it has {len(names)} labels for {len(found.levels)} levels ({listing(found.levels)})")
        found = found._replace(levels=names).with_levels(tuple(dict.fromkeys(names)))
    is_ordered = found.ordered if ordered is None else bool(ordered)
    if is_ordered and not declared:
        raise ValueError('text has no order of its own; give one, as in levels = c("low", "high")')
    return Labels(found.codes, found.levels, is_ordered, declared, is_factor=True)


def _as_factor(x: Any) -> Labels:
    """Unlike `factor`, it leaves a factor its unused levels."""
    return x._replace(values=None) if isinstance(x, Labels) and x.is_factor else _factor({}, x)


def _ordered(learned: Learned, x: Any, levels: Any = None, labels: Any = None) -> Labels:
    return _factor(learned, x, levels, labels, ordered=True)


def _relevel(learned: Learned, x: Any, ref: Any) -> Labels:
    found = as_labels(x)
    if "first" not in learned:
        if isinstance(x, Labels) and not isinstance(ref, str):
            if not 1 <= ref <= len(found.levels):
                raise ValueError(
                    f"ref = {label(ref)} counts the levels, and there are {len(found.levels)}; quote a label"
                )
            ref = found.levels[int(ref) - 1]
        if label(ref) not in found.levels:
            raise unknown("level", label(ref), found.levels)
        learned["first"] = label(ref)
    first = learned["first"]
    found = found.with_levels((first, *(level for level in found.levels if level != first)))
    return found._replace(ordered=False, is_factor=True, values=None, contrasts=None)


def _as_numeric(learned: Learned, x: Any) -> np.ndarray:
    """A factor gives its codes from 1, value labels the numbers behind them, and text the numbers that it spells."""
    if isinstance(x, Dates):
        return x.numbers()
    if not isinstance(x, Labels) or is_logical(x):
        return numbers(x)
    if coded := learned.setdefault("values", x.values):
        by_level: Sequence[Any] = [coded.get(level, np.nan) for level in x.levels]
    elif learned.setdefault("is_factor", x.is_factor):
        x = x.with_levels(learned.setdefault("levels", x.levels))
        by_level = range(1, len(x.levels) + 1)
    else:
        by_level = x.levels
    return np.array([*by_level, np.nan], float)[x.codes]


def _combine(*values: Any) -> np.ndarray:
    if any(isinstance(each, tuple) for each in values):
        raise ValueError("c() takes numbers or text that is written out")
    return np.hstack([level_names(each) for each in values] if any(map(is_text, values)) else values)


def _cbind(*columns: Any) -> np.ndarray:
    found = [numbers(each) for each in columns]
    rows = max(len(np.atleast_1d(each)) for each in found)
    return np.column_stack([each if each.ndim else np.full(rows, each) for each in found])


def _ifelse(test: Any, yes: Any, no: Any) -> np.ndarray | Labels:
    """A gap in the branch that a row does not take is no gap in the result."""
    test, branches = numbers(test), (yes, no)
    if test.ndim != 1:
        raise ValueError("its test must be true or false for each row")
    if any(isinstance(each, Labels) and each.is_factor for each in branches):
        raise ValueError("R would give a factor's codes here; write as.numeric() around it, or choose among texts")
    if any(map(is_text, branches)):
        return to_labels(np.where(np.isnan(test), None, np.where(test != 0, *map(texts, branches))))  # type: ignore[call-overload]
    test, yes, no = side_by_side(test, yes, no)
    chosen = np.where(np.isnan(test), np.nan, np.where(test != 0, yes, no))
    return truths(chosen) if all(map(is_logical, branches)) else chosen


def _log(x: Any, base: Any = None) -> np.ndarray:
    """Bases 2 and 10 are exact, so that `floor(log(1000, 10))` is 3."""
    if np.ndim(base) == 0 and base in (None, 2, 10):
        return np.asarray({None: np.log, 2: np.log2, 10: np.log10}[base](numbers(x)))
    x, base = side_by_side(x, base)
    return np.asarray(np.log(x) / np.log(base))


def _round(x: Any, digits: Any = 0) -> np.ndarray:
    """The nearer of the two decimals on either side, as they are stored, and the even one in a tie."""
    x, scale = numbers(x), 10.0 ** np.floor(float(digits) + 0.5)
    size = np.abs(x)
    below, above = np.floor(size * scale), np.ceil(size * scale)
    down, up = size - below / scale, above / scale - size
    nearest = np.copysign(np.where((down < up) | ((down == up) & (below % 2 == 0)), below, above) / scale, x)
    return np.where(size * scale < 1e15, nearest, x)


def _scale(learned: Learned, x: Any, center: Any = True, scale: Any = True) -> np.ndarray:
    """Each column of a matrix is scaled on its own."""
    x = numbers(x)
    if any(not is_logical(each) and np.size(each) != x[0].size for each in (center, scale)):
        raise ValueError("center and scale are TRUE, FALSE or one number for each column")
    if not learned:
        shift = np.nanmean(x, axis=0) * bool(center) if is_logical(center) else center
        spread = np.sqrt(np.nansum((x - shift) ** 2, axis=0) / np.maximum((~np.isnan(x)).sum(axis=0) - 1, 1))
        learned.update(shift=shift, spread=(spread if scale else 1.0) if is_logical(scale) else scale)
    return np.asarray((x - learned["shift"]) / learned["spread"])


def _elementwise(function: Callable[[np.ndarray], np.ndarray]) -> Callable[..., np.ndarray]:
    return lambda x: function(numbers(x))


def _parallel(with_gaps: Any, without: Any) -> Callable[..., np.ndarray]:
    return lambda *values, na_rm=False: functools.reduce(without if na_rm else with_gaps, side_by_side(*values))


def _summary(function: Callable[[np.ndarray], Any]) -> Callable[..., Any]:
    def summarise(learned: Learned, x: Any, na_rm: bool = True) -> Any:
        if not learned:
            values = np.ravel(numbers(x))
            learned["value"] = function(values[~np.isnan(values)])
        return learned["value"]

    return summarise


def _extreme(function: Callable[[np.ndarray], Any]) -> Callable[..., Any]:
    def extreme(learned: Learned, *values: Any, na_rm: bool = True) -> Any:
        return _summary(function)(learned, np.concatenate([np.ravel(numbers(each)) for each in values]))

    return extreme


def _mean(learned: Learned, x: Any, trim: Any = 0.0, na_rm: bool = True) -> Any:
    if is_logical(trim):
        raise ValueError("the second argument of mean is trim, a share; write na.rm = TRUE by name")

    def trimmed(values: np.ndarray) -> Any:
        cut = int(len(values) * max(trim, 0))
        return np.median(values) if trim >= 0.5 else np.mean(np.sort(values)[cut:-cut] if cut else values)

    return _summary(trimmed)(learned, x)


def _quantile(learned: Learned, x: Any, probs: Any = (0, 0.25, 0.5, 0.75, 1), na_rm: bool = True) -> Any:
    return _summary(lambda values: np.quantile(values, np.asarray(probs, float)))(learned, x)


def _seq(start: Any, to: Any, by: Any = None) -> np.ndarray:
    by = float(np.copysign(1, to - start) if by is None else by)
    if not by or not 0 <= (to - start) / by <= 1e5:
        raise ValueError("its step does not lead to its end in at most 100,000 steps")
    found = start + by * np.arange(int((to - start) / by + 1e-10) + 1)
    return np.asarray(np.minimum(found, to) if by > 0 else np.maximum(found, to))


def _basis(function: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    @functools.wraps(function)
    def basis(learned: Learned, x: Any, *rest: Any, **named: Any) -> np.ndarray:
        x = numbers(x)
        if x.ndim != 1 or np.isnan(x).all():
            raise ValueError("it needs one number for each row")
        known = function(learned, x[~np.isnan(x)], *rest, **named)
        columns = np.full((len(x), known.shape[1]), np.nan)
        columns[~np.isnan(x)] = known
        return columns

    return basis


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "I": lambda x: x,
    "offset": numbers,
    "c": _combine,
    "cbind": _cbind,
    "factor": _factor,
    "as.factor": _as_factor,
    "ordered": _ordered,
    "as.ordered": _ordered,
    "relevel": _relevel,
    "as.numeric": _as_numeric,
    "as.integer": lambda learned, x: np.trunc(_as_numeric(learned, x)),
    "ifelse": _ifelse,
    "log": _log,
    "scale": _scale,
    "round": _round,
    "pmin": _parallel(np.minimum, np.fmin),
    "pmax": _parallel(np.maximum, np.fmax),
    **{
        name: _elementwise(getattr(np, name))
        for name in (
            "exp",
            "expm1",
            "log1p",
            "log2",
            "log10",
            "sqrt",
            "abs",
            "sign",
            "floor",
            "sin",
            "cos",
            "tan",
            "tanh",
        )
    },
    "ceiling": _elementwise(np.ceil),
    "asin": _elementwise(np.arcsin),
    "acos": _elementwise(np.arccos),
    "atan": _elementwise(np.arctan),
    "mean": _mean,
    "median": _summary(np.median),
    "min": _extreme(np.min),
    "max": _extreme(np.max),
    "sd": _summary(functools.partial(np.std, ddof=1)),
    "quantile": _quantile,
    "seq": _seq,
    **CONTRAST_FUNCTIONS,
    **GROUPING_FUNCTIONS,
    "poly": _basis(bases.polynomial),
    "bs": _basis(bases.b_spline),
    "ns": _basis(bases.natural_spline),
    "s": _basis(bases.smooth),
}
