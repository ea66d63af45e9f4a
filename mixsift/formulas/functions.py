"""The functions that a formula may call, under R's names and with R's arguments.

A function whose first parameter is `learned` keeps there what it takes from the fitted rows.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from mixsift.data.frames import Labels, label
from mixsift.data.frames import labels as as_labels
from mixsift.errors import listing, unknown
from mixsift.formulas import bases

Learned = dict[str, Any]


def numbers(value: Any) -> np.ndarray:
    """`value` as floats, for arithmetic."""
    if isinstance(value, Labels):
        raise ValueError(f"it needs numbers, but was given labels ({listing(map(repr, value.levels), 4)})")
    return np.asarray(value, float)


def _level_names(values: Any) -> tuple[str, ...]:
    return tuple(label(each) for each in np.ravel(values).tolist())


def _factor(x: Any, levels: Any = None, labels: Any = None, ordered: Any = None) -> Labels:
    found, names = as_labels(x), labels
    declared = found.declared or levels is not None or not isinstance(x, Labels)
    if levels is not None:
        found = found.with_levels(tuple(dict.fromkeys(_level_names(levels))))
    if names is not None:
        if levels is None or len(_level_names(names)) != len(found.levels):
            raise ValueError("labels= needs levels=, with one level for each label")
        found = found._replace(levels=_level_names(names)).with_levels(tuple(dict.fromkeys(_level_names(names))))
    is_ordered = found.ordered if ordered is None else bool(ordered)
    if is_ordered and not declared:
        raise ValueError('text has no order of its own; give one, as in levels = c("low", "high")')
    return found._replace(ordered=is_ordered, declared=declared)


def _ordered(x: Any, levels: Any = None, labels: Any = None) -> Labels:
    return _factor(x, levels, labels, ordered=True)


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
    return found.with_levels((first, *(level for level in found.levels if level != first)))._replace(ordered=False)


def _as_numeric(learned: Learned, x: Any) -> np.ndarray:
    """A factor gives its codes from 1, and text the numbers that it spells."""
    if not isinstance(x, Labels):
        return numbers(x)
    if not x.declared:
        return np.array(x.levels, float)[x.codes]
    codes = x.with_levels(learned.setdefault("levels", x.levels)).codes
    return np.where(codes < 0, np.nan, codes + 1.0)


def _ifelse(test: Any, yes: Any, no: Any) -> np.ndarray:
    return np.where(
        numbers(test) != 0,
        numbers(yes) if isinstance(yes, Labels) else yes,
        numbers(no) if isinstance(no, Labels) else no,
    )


def _log(x: Any, base: Any = None) -> np.ndarray:
    return np.log(numbers(x)) / (1 if base is None else np.log(numbers(base)))


def _scale(learned: Learned, x: Any, center: Any = True, scale: Any = True) -> np.ndarray:
    x = numbers(x)
    if not learned:
        shift = x.mean() * center if isinstance(center, bool) else center
        spread = np.sqrt(np.sum((x - shift) ** 2) / max(len(x) - 1, 1)) if scale is True else scale or 1.0
        learned.update(shift=shift, spread=spread)
    return (x - learned["shift"]) / learned["spread"]


def _elementwise(function: Callable[[np.ndarray], np.ndarray]) -> Callable[..., np.ndarray]:
    return lambda x: function(numbers(x))


def _summary(function: Callable[[np.ndarray], Any]) -> Callable[..., Any]:
    def summarise(learned: Learned, x: Any, na_rm: bool = True) -> Any:
        if not learned:
            learned["value"] = function(numbers(x))
        return learned["value"]

    return summarise


def _basis(function: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    return functools.wraps(function)(lambda learned, x, *rest, **named: function(learned, numbers(x), *rest, **named))


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "I": lambda x: x,
    "offset": numbers,
    "c": lambda *values: np.hstack(values),
    "cbind": lambda *columns: np.column_stack([numbers(each) for each in columns]),
    "factor": _factor,
    "as.factor": _factor,
    "ordered": _ordered,
    "as.ordered": _ordered,
    "relevel": _relevel,
    "as.numeric": _as_numeric,
    "as.integer": lambda learned, x: np.trunc(_as_numeric(learned, x)),
    "ifelse": _ifelse,
    "log": _log,
    "scale": _scale,
    "round": lambda x, digits=0: np.round(numbers(x), int(digits)),
    "pmin": lambda *values: functools.reduce(np.minimum, map(numbers, values)),
    "pmax": lambda *values: functools.reduce(np.maximum, map(numbers, values)),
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
    **{name: _summary(getattr(np, name)) for name in ("mean", "median", "min", "max")},
    "sd": _summary(functools.partial(np.std, ddof=1)),
    "poly": _basis(bases.polynomial),
    "bs": _basis(bases.b_spline),
    "ns": _basis(bases.natural_spline),
    "s": _basis(bases.smooth),
}
