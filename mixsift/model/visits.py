"""The visits and subjects of `repeated()`: their order, the checks on them, and the covariance of their rows."""

import re
from functools import cached_property
from typing import Any

import numpy as np

from mixsift import limits
from mixsift.covariances.residual import RESIDUALS, Residual, Unstructured
from mixsift.data.frames import Labels, label
from mixsift.errors import MixsiftError, listing
from mixsift.formulas.design import Design
from mixsift.formulas.terms import Repeated

_NUMBERED = re.compile(r"(\D*?)(-?\d+(?:\.\d+)?)(\D*)")


def times_of(visits: np.ndarray | Labels) -> np.ndarray:
    """Each row's visit as a number: its value, or the position of its level."""
    return visits.codes.astype(float) if isinstance(visits, Labels) else visits


def pairs_within(sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For the entries of square matrices of these sizes, laid end to end by rows: the matrix, row and column."""
    squares = sizes * sizes
    which = np.repeat(np.arange(len(sizes)), squares)
    return which, *np.divmod(np.arange(len(which)) - (np.cumsum(squares) - squares)[which], sizes[which])


class Visits:
    """`codes` gives each row's place among the distinct `times`, and `subjects` its subject."""

    def __init__(self, design: Design, term: Repeated) -> None:
        self.term, self._values = term, design.variables[term.visit]
        if np.ndim(times_of(self._values)) != 1:
            raise MixsiftError(f"{term.visit} must give one visit for each row.")
        self.times, self.codes = np.unique(times_of(self._values), return_inverse=True)
        self.subjects = design.variables.group(term.group)
        self.order = np.lexsort((self.codes, self.subjects.codes))
        """The rows, subject by subject in order of visit."""
        self._structures: dict[str, Residual] = {}
        self._require_one_row_each(design)

    @cached_property
    def names(self) -> list[str]:
        if isinstance(self._values, Labels):
            return [self._values.levels[int(each)] for each in self.times]
        return [label(each) for each in self.times.tolist()]

    def structure(self, name: str) -> Residual:
        if name not in self._structures:
            kind, hom = RESIDUALS[name]
            structure, visit = kind(self.times, hom), self.term.visit
            if kind.in_time and isinstance(self._values, Labels):
                raise MixsiftError(f'The type "{name}" needs times, and {visit} holds labels. Give a numeric column.')
            if structure.n_params > limits.RESIDUAL_PARAMETERS or (
                not kind.in_time and len(self.times) > limits.VISITS
            ):
                raise MixsiftError(
                    f'{visit} has {len(self.times):,} distinct values, too many for the type "{name}": the limits are '
                    f"{limits.VISITS} visits and {limits.RESIDUAL_PARAMETERS} parameters. Name a simpler type, such as "
                    '"exp" for irregular times.'
                )
            if kind.ordered:
                self._require_sure_order(name)
            self._structures[name] = structure
        return self._structures[name]

    def require_estimable(self, name: str) -> None:
        """`un` has a covariance for each pair of visits, which only a subject with both can inform."""
        if isinstance(self.structure(name), Unstructured):
            attended = np.zeros((len(self.subjects.levels), len(self.times)))
            attended[self.subjects.codes, self.codes] = 1
            together = attended.T @ attended
            for first, second in np.argwhere(together == 0):
                raise MixsiftError(
                    f"No {self.term.group_name} has both {self.term.visit} {self.names[first]} and "
                    f'{self.names[second]}, so "un" cannot estimate their covariance. Merge or drop a visit, or name a '
                    'type with fewer parameters, such as "toeph" or "arh1".'
                )
            counts = together.diagonal()
            for at in np.flatnonzero(counts < (together == counts[:, None]).sum(axis=1)):
                raise MixsiftError(
                    f"Only {counts[at]:.0f} levels of {self.term.group_name} have {self.term.visit} {self.names[at]}. "
                    'Their other visits predict it exactly, so the likelihood of "un" has no maximum. Merge or drop '
                    'visits, or name a type with fewer parameters, such as "ante" or "arh1".'
                )

    def root(self, name: str, value: np.ndarray, *, inverse: bool = False) -> Any:
        """The sparse (n, n) L, or its inverse, with L L' the rows' covariance. It is triangular in order of visit."""
        from scipy import sparse

        structure, sizes = self.structure(name), np.bincount(self.subjects.codes)
        places, starts, parts = structure.places(self.times)[self.codes], np.cumsum(sizes) - sizes, []
        for size in np.unique(sizes):
            rows = self.order[starts[sizes == size, None] + np.arange(size)]
            first, second = (each.ravel() for each in np.broadcast_arrays(rows[:, :, None], rows[:, None, :]))
            lower = np.linalg.cholesky(structure.between(value, places[first], places[second]).reshape(-1, size, size))
            parts.append(((np.linalg.inv(lower) if inverse else lower).ravel(), first, second))
        entries, first, second = map(np.concatenate, zip(*parts, strict=True))
        return sparse.csr_array((entries, (first, second)))

    def _require_one_row_each(self, design: Design) -> None:
        visit, subject = self.term.visit, self.term.group_name
        subjects, codes = self.subjects.codes[self.order], self.codes[self.order]
        for at in np.flatnonzero((subjects[1:] == subjects[:-1]) & (codes[1:] == codes[:-1])):
            first, second = design.variables.positions[self.order[at : at + 2]] + 1
            raise MixsiftError(
                f"Rows {first} and {second} are both {visit} {self.names[codes[at]]} of {subject} "
                f"{self.subjects.levels[subjects[at]]}, and repeated() takes one row for each visit of a subject. Drop "
                f"or average the duplicates, or, if labels recur across sites or periods, write site:{subject}."
            )
        if len(self.subjects.levels) == design.n:
            raise MixsiftError(f"Every {subject} has one row, so there are no repeated measures for repeated().")

    def _require_sure_order(self, name: str) -> None:
        """Text sorts by its letters, which is the order in time only by luck."""
        values, names = self._values, self.names
        if not isinstance(values, Labels) or values.ordered or len(names) < 3:
            return
        matches = [match for match in map(_NUMBERED.fullmatch, names) if match]
        if len(matches) == len(names) and len({(each[1], each[3]) for each in matches}) == 1:
            numbers = [float(each[2]) for each in matches]
            if sorted(numbers) in (numbers, numbers[::-1]):
                return
        elif values.declared and not (matches[1:] and names == sorted(names)):
            return
        raise MixsiftError(
            f'The type "{name}" needs the visits in order, and {self.term.visit} has them as {listing(names)}, '
            f"which may not be their order in time. Give numbers, or state the order, as in "
            f"ordered({self.term.visit}, levels = c(...)) or an ordered categorical."
        )
