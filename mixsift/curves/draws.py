"""Random starts for any curve, scaled to the data by the curve's own structure.

The size wanted of the whole curve is handed down its tree. Terms of a sum get like sizes, the
argument of a function gets a size near one, and a constant beside a predictor becomes a place in
or near its range. Starts therefore follow the data into any units.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from mixsift.curves.algebra import Program, Tree, apply, names
from mixsift.curves.form import Form, Rows, finite

_INVERSES: dict[str, Any] = {"exp": lambda size: np.log(np.abs(size)), "log": np.exp, "plogis": np.log}


class _Wanted(NamedTuple):
    """A part that varies over the rows should vary by `size` about `level`; any other should equal `size`."""

    size: Any = 1.0
    level: Any = 0.0
    is_phase: bool = False


def draw(
    form: Form, rows: Rows, count: int, random: np.random.Generator, kept: Mapping[str, float] | None = None
) -> np.ndarray:
    """`count` starts within the bounds, which share the values `kept`. Linear parameters are left at zero."""
    drawing = _Drawing(form, rows, count, random, kept or {})
    for basis in form.parts[:-1]:
        drawing.fill(basis, _Wanted())
    drawing.fill(form.parts[-1], _Wanted(drawing.somewhere(rows.y)))
    theta = np.zeros((count, len(form.names)))
    for at in form.searched:
        theta[:, at, None] = drawing.values.get(form.names[at], 1.0)
    return theta


class _Drawing:
    """Values have the shape (starts, 1) for parameters, and (rows,) for predictors."""

    def __init__(
        self, form: Form, rows: Rows, count: int, random: np.random.Generator, kept: Mapping[str, float]
    ) -> None:
        self.bounds, self.random, self.shape = form.bounds, random, (count, 1)
        self.columns = rows.thinned(48).columns
        self.values: dict[str, Any] = {**self.columns, **kept}
        self.distinct = max(len(np.unique(each)) for each in rows.columns.values())

    def fill(self, tree: Tree, wanted: _Wanted) -> None:
        """Give a value to each parameter of `tree` that has none."""
        if not self._is_open(tree):
            return
        match tree:
            case str():
                self.values[tree] = self._within_bounds(tree, wanted.size + np.zeros(self.shape))
            case ("+" | "-", *_):
                self._fill_sum(list(_terms(tree)), wanted)
            case ("*" | "/" | "chain", *_) | ("^", _, float()):
                self._fill_product(list(_factors(tree)), wanted)
            case ("^", base, exponent) if self._varies(exponent) or not names(base):
                self.fill(("exp", ("*", apply("log", base), exponent)), wanted)
            case ("^", base, exponent):
                self.fill(exponent, _Wanted(self._signs() * self._between(0.2, 8)))
                self.fill(base, _Wanted(np.abs(wanted.size) ** (1 / self._value(exponent))))
            case (_, left, right):
                self.fill(("-", left, right), _Wanted())
            case (function, argument) if function in _INVERSES and not self._varies(argument):
                self.fill(argument, _Wanted(_INVERSES[function](wanted.size)))
            case ("sin" | "cos", argument) if self._varies(argument):
                fastest = 0.9 * self.distinct  # The SD of a phase that turns by π from each value to the next.
                size = self._either(self._between(0.1, fastest), self.random.uniform(0, fastest, self.shape))
                self.fill(argument, _Wanted(size, is_phase=True))
            case ("abs", argument):
                self.fill(argument, wanted)
            case (function, argument):
                level = finite(np.log(np.abs(wanted.size))) if function == "exp" else 0.0
                self.fill(argument, _Wanted(self._signs() * self._between(0.05, 20), level))

    def _fill_sum(self, terms: list[tuple[Tree, float]], wanted: _Wanted) -> None:
        total = None
        for term, sign in sorted(terms, key=lambda each: (self._is_open(each[0]), not self._varies(each[0]))):
            if total is None:
                self.fill(term, wanted._replace(size=sign * wanted.size))
            elif self._is_open(term):
                like = self.somewhere(total) * self._signs() * self._between(0.02, 50)
                if self._varies(term):
                    own = self._signs() * wanted.size
                    self.fill(term, wanted._replace(size=own if wanted.is_phase else self._either(own, like, 0.25)))
                else:
                    size = self._either(wanted.level - self._place(total), like, 0.75 * (np.shape(total)[-1:] > (1,)))
                    self.fill(term, _Wanted(sign * size))
            total = sign * self._value(term) + (0.0 if total is None else total)

    def _fill_product(self, factors: list[tuple[Tree, float]], wanted: _Wanted) -> None:
        """One factor carries the size: a lone parameter if there is one, and a function only as a last resort."""

        def aptness(factor: tuple[Tree, float]) -> tuple[bool, ...]:
            tree = factor[0]
            return self._is_open(tree), not self._varies(tree), not isinstance(tree, tuple) or len(tree) > 2

        *others, (carrier, power) = sorted(factors, key=aptness)
        rest = np.ones(self.shape)
        for factor, exponent in others:
            self.fill(factor, _Wanted(self._between(0.1, 10)))
            rest = rest * self._value(factor) ** exponent
        size = self.somewhere(rest)
        if rest.shape[1] > 1:
            spread = finite(rest).std(axis=1, keepdims=True)
            size = spread if wanted.is_phase else np.where(size == 0, spread, self._either(spread, size))
        ratio = wanted.size / size
        ratio = np.abs(ratio) ** (1 / (power or 1)) * (np.sign(ratio) if power % 2 == 1 else 1)
        self.fill(carrier, _Wanted(ratio, wanted.level / size if power == 1 else 0.0, wanted.is_phase))

    def somewhere(self, values: Any) -> np.ndarray:
        """For each start, the value on a random row."""
        values = values + np.zeros(self.shape)
        return np.take_along_axis(values, self.random.integers(values.shape[1], size=self.shape), axis=1)

    def _place(self, values: Any) -> np.ndarray:
        """A value among those on the rows, or beyond them on either side."""
        values = finite(values + np.zeros(self.shape))
        low, high = values.min(axis=1, keepdims=True), values.max(axis=1, keepdims=True)
        beyond, first = (high - low) * self._between(0.01, 10), self.somewhere(values)
        among = first + (self.somewhere(values) - first) * self.random.random(self.shape) ** 2
        return self._either(among, self._either(low - beyond, high + beyond), 0.65)

    def _within_bounds(self, name: str, values: np.ndarray) -> np.ndarray:
        low, high = self.bounds.get(name, (-np.inf, np.inf))
        if np.isfinite(high - low):
            inside = self.random.uniform(low, high, self.shape)
        else:
            inside = low + np.abs(values) if np.isfinite(low) else high - np.abs(values)
        return np.where((values < low) | (values > high), inside, values)

    def _is_open(self, tree: Tree) -> bool:
        return any(name not in self.values for name in names(tree))

    def _varies(self, tree: Tree) -> bool:
        return any(name in self.columns for name in names(tree))

    def _value(self, tree: Tree) -> Any:
        return np.asarray(Program([tree])(self.values)[0])

    def _between(self, low: float, high: float) -> np.ndarray:
        return np.exp(self.random.uniform(np.log(low), np.log(high), self.shape))

    def _either(self, first: Any, second: Any, chance: float = 0.5) -> np.ndarray:
        return np.where(self.random.random(self.shape) < chance, first, second)

    def _signs(self) -> np.ndarray:
        return self._either(1.0, -1.0)


def _terms(tree: Tree, sign: float = 1.0) -> Iterator[tuple[Tree, float]]:
    match tree:
        case ("+" | "-" as operation, left, right):
            yield from _terms(left, sign)
            yield from _terms(right, sign if operation == "+" else -sign)
        case _:
            yield tree, sign


def _factors(tree: Tree, power: float = 1.0) -> Iterator[tuple[Tree, float]]:
    match tree:
        case ("*" | "/" | "chain" as operation, left, right):
            yield from _factors(left, power)
            yield from _factors(right, -power if operation == "/" else power)
        case ("^", base, float() as exponent):
            yield from _factors(base, power * exponent)
        case _:
            yield tree, power
