"""A curve in the parameters that are searched, and the rows that it is fitted to."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mixsift.curves.algebra import Program, Tree, derivative, is_linear, substitute

Bounds = Mapping[str, tuple[float, float]]
Columns = Mapping[str, np.ndarray]


class Rows(NamedTuple):
    """The loss is taken of `scale * (y - curve)`."""

    columns: Columns
    y: np.ndarray
    scale: np.ndarray

    def take(self, chosen: np.ndarray) -> "Rows":
        return Rows({name: each[chosen] for name, each in self.columns.items()}, self.y[chosen], self.scale[chosen])

    def in_order(self) -> "Rows":
        return self.take(np.lexsort([self.scale, self.y, *self.columns.values()]))

    def thinned(self, most: int) -> "Rows":
        """At most `most` rows: one from each stretch, at random so that no period aliases."""
        if len(self.y) <= most:
            return self
        edges = np.linspace(0, len(self.y), most + 1).astype(int)
        return self.take(np.random.default_rng(0).integers(edges[:-1], edges[1:]))

    @property
    def rounding(self) -> float:
        """The size of a scaled residual that is only rounding error."""
        return 1e-14 * float(np.sqrt(np.mean((self.scale * self.y) ** 2))) or 1e-150


class Form:
    """`tree` as a function of the parameters `names`, split as offset + Σ linear parameter × basis.

    `reported` gives the user's parameters in terms of these; by default they are the same.
    A bounded parameter is never among the linear ones, which are solved without constraint.
    """

    def __init__(
        self, tree: Tree, names: Sequence[str], bounds: Bounds, reported: Mapping[str, Tree] | None = None
    ) -> None:
        self.tree, self.names, self.bounds = tree, tuple(names), bounds
        self.reported = reported or {name: name for name in names}
        self.low, self.high = np.reshape([bounds.get(name, (-np.inf, np.inf)) for name in names], (-1, 2)).T
        linear: list[str] = []
        for name in names:
            if name not in bounds and is_linear(tree, [*linear, name]):
                linear.append(name)
        self.linear = [at for at, name in enumerate(names) if name in linear]
        self.searched = [at for at, name in enumerate(names) if name not in linear]
        slopes = [derivative(tree, name) for name in names]
        self.parts = [*(slopes[at] for at in self.linear), substitute(tree, dict.fromkeys(linear, 0.0))]
        """The bases, then the offset."""
        self.split = Program(self.parts)
        self.searched_slopes = Program([slopes[at] for at in self.searched])
        self.phases = Program(list(_phases(tree)))
        """The arguments of periodic functions."""
        self._slopes = slopes

    @cached_property
    def _curve(self) -> Program:
        return Program([self.tree])

    @cached_property
    def _jacobian(self) -> Program:
        return Program(self._slopes)

    def phase_slopes(self, name: str) -> Program:
        return Program([derivative(phase, name) for phase in _phases(self.tree)])

    def bind(self, theta: np.ndarray, columns: Columns) -> dict[str, Any]:
        """Every name's value, for one vector of parameters or for a matrix with one in each row."""
        return {**columns, **dict(zip(self.names, theta.T[..., None], strict=True))}

    def is_inside(self, theta: np.ndarray) -> np.ndarray:
        return (theta > self.low) & (theta < self.high)

    def curve(self, theta: np.ndarray, columns: Columns) -> np.ndarray:
        return self._curve(self.bind(theta, columns))[0] + np.zeros(_length(columns))

    def jacobian(self, theta: np.ndarray, columns: Columns) -> np.ndarray:
        """The curve's slopes, as rows by parameters."""
        jacobian = np.empty((_length(columns), len(theta)))
        for at, slope in enumerate(self._jacobian(self.bind(theta, columns))):
            jacobian[:, at] = slope
        return jacobian

    def residuals(self, theta: np.ndarray, rows: Rows) -> np.ndarray:
        return rows.scale * (rows.y - self.curve(theta, rows.columns))

    def scaled_jacobian(self, theta: np.ndarray, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """The weighted slopes with columns of length one or zero, and what each was divided by."""
        jacobian = finite(self.jacobian(theta, rows.columns) * rows.scale[:, None])
        lengths = np.hypot.reduce(jacobian, axis=0)
        lengths = np.where(lengths > 1e-300, lengths, 1.0)
        return jacobian / lengths, lengths

    def report(self, theta: np.ndarray) -> np.ndarray:
        """The user's parameters."""
        return np.array(Program(list(self.reported.values()))(dict(zip(self.names, theta, strict=True))), float)

    def report_slopes(self, theta: np.ndarray) -> np.ndarray:
        """The slopes of the user's parameters (rows) in these (columns)."""
        slopes = Program([derivative(tree, name) for tree in self.reported.values() for name in self.names])
        return np.reshape(slopes(dict(zip(self.names, theta, strict=True))), (len(self.reported), len(theta)))


def finite(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, 0.0)


def _phases(tree: Tree) -> Iterator[Tree]:
    if isinstance(tree, tuple):
        if tree[0] in ("sin", "cos", "tan"):
            yield tree[1]
        for argument in tree[1:]:
            yield from _phases(argument)


def _length(columns: Columns) -> int:
    return len(next(iter(columns.values())))
