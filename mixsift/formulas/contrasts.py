"""`C()`: the ways to code a factor, under R's names and patsy's."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mixsift import limits
from mixsift.data.frames import Contrasts, Labels, label
from mixsift.errors import listing, unknown
from mixsift.formulas.values import as_labels, level_names, numbers

_KINDS = {
    "treatment": ("contr.treatment", "treatment", "Treatment"),
    "SAS": ("contr.SAS", "SAS"),
    "sum": ("contr.sum", "sum", "Sum"),
    "helmert": ("contr.helmert", "helmert", "Helmert"),
    "poly": ("contr.poly", "poly", "Poly"),
    "sdif": ("contr.sdif", "Diff"),
}
CODINGS = {name: kind for kind, names in _KINDS.items() for name in names}
_MOST_POLYNOMIAL_LEVELS = 95


class Scheme:
    """A kind of coding, for any number of levels or for `size`. With a size it serves as a matrix in arithmetic.

    `special` is the level without a column: its label, or its place from 0.
    """

    def __init__(self, kind: str, size: Any = None, special: str | int | None = None) -> None:
        if size is not None and not (np.ndim(size) == 0 and size in range(2, limits.COLUMNS)):
            raise ValueError("a coding takes the number of levels, as in contr.sum(3)")
        self.kind, self.size, self.special = kind, size and int(size), special

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        if self.size is None:
            raise ValueError("arithmetic on a coding needs the number of levels, as in contr.sum(2)/2")
        levels = tuple(map(str, range(self.size)))
        return self.on(levels, levels).matrix

    def on(self, listed: tuple[str, ...], levels: tuple[str, ...]) -> Contrasts:
        """The coding of `levels`, which are those of the `listed` ones that occur."""
        size = len(levels)
        if self.size not in (None, size):
            raise ValueError(f"the coding is for {self.size} levels, and the rows used have {size} ({listing(levels)})")
        rows, columns = np.arange(size)[:, None], np.arange(1, size)
        numbered = tuple(map(str, columns))
        if self.kind == "helmert":
            return Contrasts(numbered, np.where(rows == columns, columns, -1.0 * (rows < columns)))
        if self.kind == "sdif":
            return Contrasts(
                tuple(f"{levels[at]}-{levels[at - 1]}" for at in columns), columns / size - (rows < columns)
            )
        if self.kind == "poly":
            return Contrasts(tuple({1: ".L", 2: ".Q", 3: ".C"}.get(at, f"^{at}") for at in range(1, size)), _poly(size))
        special = self._special(listed, levels)
        matrix = np.delete(np.eye(size), special, axis=1)
        if self.kind == "sum":
            matrix[special] = -1
            return Contrasts(numbered if special == size - 1 else tuple(np.delete(levels, special).tolist()), matrix)
        return Contrasts(tuple(np.delete(levels, special).tolist()), matrix)

    def _special(self, listed: tuple[str, ...], levels: tuple[str, ...]) -> int:
        if self.special is None:
            return 0 if self.kind == "treatment" else len(levels) - 1
        if isinstance(self.special, int) and not -len(listed) <= self.special < len(listed):
            raise ValueError(f"it counts to a level that is not among the {len(listed)} ({listing(listed)})")
        name = listed[self.special] if isinstance(self.special, int) else self.special
        if name not in levels:
            raise unknown("level among the rows used called", name, levels)
        return levels.index(name)


def _poly(size: int) -> np.ndarray:
    """Orthonormal polynomials on equally spaced points, each made from the one before."""
    if size > _MOST_POLYNOMIAL_LEVELS:
        raise ValueError(f"polynomial contrasts are for at most {_MOST_POLYNOMIAL_LEVELS} levels")
    x, basis = np.arange(size) - (size - 1) / 2, np.full((size, 1), size**-0.5)
    for _ in range(1, size):
        column = x * basis[:, -1]
        column -= basis @ (basis.T @ column)
        column -= basis @ (basis.T @ column)
        basis = np.c_[basis, column / np.linalg.norm(column)]
    return np.where(np.abs(basis[:, 1:]) > 1e-14, basis[:, 1:], 0)


def _from_one(place: Any) -> int | None:
    if place is not None and (isinstance(place, str) or place < 1 or place % 1):
        raise ValueError(f"base counts the levels from 1; to name one, write Treatment({label(place)!r})")
    return None if place is None else int(place) - 1


def _patsys(kind: str, level: Any) -> Scheme:
    """A number is a level if there is such a level, and otherwise a place from 0; `coded` decides."""
    return Scheme(kind, special=level if level is None or isinstance(level, str) else _Number(label(level)))


class _Number(str):
    __slots__ = ()


def coded(learned: dict[str, Any], x: Any, contr: Any = None, *, base: Any = None, levels: Any = None) -> Labels:
    """A factor with contrasts. New rows take those of the fitted ones."""
    found = as_labels(x)._replace(is_factor=True, values=None)
    if levels is not None:
        found = found.with_levels(tuple(dict.fromkeys(level_names(levels))))
    if learned.get("is_fitted") or len(found.used().levels) < 2:
        return found
    if contr is None and found.ordered:
        raise ValueError("R and patsy code an ordered factor differently; write contr.poly or contr.treatment after it")
    if isinstance(contr, str) and contr not in CODINGS:
        raise unknown("coding", contr, CODINGS)
    if contr is None or isinstance(contr, str):
        contr = Scheme(CODINGS[contr or "treatment"], special=_from_one(base))
    if base is not None and (not isinstance(contr, Scheme) or (contr.kind, contr.special) != ("treatment", base - 1)):
        raise ValueError("base goes with the name contr.treatment")
    used = found.used()
    if not isinstance(contr, Scheme):
        contrasts = _written_out(numbers(contr), used.levels)
    else:
        if isinstance(contr.special, _Number) and contr.special not in found.levels:
            contr = Scheme(contr.kind, special=int(contr.special))
        contrasts = contr.on(found.levels, used.levels)
    learned["is_fitted"] = True
    return used._replace(contrasts=contrasts)


def _written_out(matrix: np.ndarray, levels: tuple[str, ...]) -> Contrasts:
    size = len(levels)
    matrix = matrix[:, None] if matrix.ndim == 1 else matrix
    if matrix.shape != (size, size - 1) or not np.isfinite(matrix).all():
        raise ValueError(
            f"its contrasts must be {size - 1} columns of {size} numbers, for the levels {listing(levels)}"
        )
    if np.linalg.matrix_rank(np.c_[np.ones(size), matrix]) < size:
        raise ValueError("its contrasts do not tell every level apart")
    return Contrasts(tuple(str(at) for at in range(1, size)), matrix)


def _of_kind(kind: str) -> Callable[..., Scheme]:
    return lambda n=None: Scheme(kind, n)


CONTRAST_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "C": coded,
    **{f"contr.{kind}": _of_kind(kind) for kind in _KINDS},
    "contr.treatment": lambda n=None, base=None: Scheme("treatment", n, _from_one(base)),
    "Treatment": lambda reference=None: _patsys("treatment", reference),
    "Sum": lambda omit=None: _patsys("sum", omit),
    "Helmert": lambda: Scheme("helmert"),
    "Poly": lambda: Scheme("poly"),
    "Diff": lambda: Scheme("sdif"),
}
