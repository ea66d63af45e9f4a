"""R's rules for turning terms into columns."""

import itertools
import math
from collections.abc import Mapping
from typing import NamedTuple

from mixsift import limits
from mixsift.data.frames import Labels
from mixsift.errors import MixsiftError
from mixsift.formulas.bases import smoothed_variable
from mixsift.formulas.terms import INTERCEPT, Term, term_name
from mixsift.formulas.variables import Variables


class Column(NamedTuple):
    """One column of a model matrix.

    It is the product of `parts`, each a variable with the index of a basis column, or of a factor's column as
    `Labels.by_level` counts them.
    """

    name: str
    term: Term
    parts: tuple[tuple[str, int], ...]


class Coder:
    """Lists the columns of a sum of terms. A factor's coding depends on which other terms are there."""

    def __init__(self, variables: Variables, names: tuple[str, ...]) -> None:
        self._suffixes: dict[str, tuple[str, ...]] = {}
        self._factors: set[str] = set()
        self._contrasts: dict[str, range] = {}
        self._indicators: dict[str, range] = {}
        for name in names:
            value = variables[name]
            if isinstance(value, Labels):
                self._factors.add(name)
                size = len(value.levels)
                self._suffixes[name] = value.levels + (value.contrasts.names if value.contrasts else ())
                self._contrasts[name] = range(size, 2 * size - 1) if value.contrasts else range(1, size)
                self._indicators[name] = range(size)
            else:
                self._suffixes[name] = ("",) if value.ndim == 1 else tuple(str(k + 1) for k in range(value.shape[1]))
        self._coded: dict[tuple[Term, tuple[str, ...]], tuple[Column, ...]] = {}

    def columns(self, terms: tuple[Term, ...]) -> tuple[Column, ...]:
        in_full = self._coded_in_full(terms) if self._factors else {}
        found: list[Column] = []
        for term in terms:
            key = (term, in_full.get(term, ()))
            found += self._coded.get(key) or self._coded.setdefault(key, self._code(*key))
        if len(found) > limits.COLUMNS:
            raise MixsiftError(f"The formula gives {len(found):,} columns; the limit is {limits.COLUMNS:,}.")
        return tuple(found)

    def indicators(self, term: Term) -> tuple[Column, ...]:
        """Columns that span the term on its own: one for every level of each of its factors."""
        return self._code(term, term, limit=10 * limits.COLUMNS)

    def pieces(self, column: Column) -> list[tuple[str, str]]:
        """Each variable of a column, with what its name adds to the variable's."""
        return [(name, self._suffixes[name][at]) for name, (_, at) in zip(column.term, column.parts, strict=True)]

    def spans_its_subsets(self, terms: tuple[Term, ...]) -> bool:
        """Whether every subset of `terms` is nested in it.

        R gives b contrasts in `a:x + a:b` because `a:x` mentions a, although it does not span a.
        """
        sets = [frozenset(term) for term in terms]
        for index, term in enumerate(sets):
            for margin in (term - {factor} for factor in term & self._factors):
                above = [earlier for earlier in sets[:index] if margin <= earlier]
                if margin and above and not any(each - margin <= self._factors for each in above):
                    return False
        with_factors = [term for term in sets if term & self._factors]
        return INTERCEPT in terms or not with_factors or len(with_factors[0]) == 1

    def _coded_in_full(self, terms: tuple[Term, ...]) -> Mapping[Term, tuple[str, ...]]:
        """For each term, the factors that get a column for every level, as its margin is not in the model."""
        in_full = {}
        lacks_constant = INTERCEPT not in terms
        for index, term in enumerate(terms):
            factors = [variable for variable in term if variable in self._factors]
            full = []
            if len(term) > 1:
                margins = {factor: set(term) - {factor} for factor in factors}
                full = [each for each in factors if not any(margins[each].issubset(other) for other in terms[:index])]
            if factors and lacks_constant:
                full, lacks_constant = [factors[0], *full], False
            if full:
                in_full[term] = tuple(full)
        return in_full

    def _code(self, term: Term, in_full: tuple[str, ...], limit: int = limits.COLUMNS) -> tuple[Column, ...]:
        ranges = [
            (self._indicators if name in in_full else self._contrasts).get(name, range(len(self._suffixes[name])))
            for name in term
        ]
        width = math.prod(map(len, ranges))
        if width > limit:
            raise MixsiftError(
                f"{term_name(term)} gives {width:,} columns; the limit is {limit:,}. "
                "A column that identifies people or places belongs right of a bar."
            )
        columns = []
        for backwards in itertools.product(*reversed(ranges)):
            parts = list(zip(term, reversed(backwards), strict=True))
            name = term_name(tuple(variable + self._suffixes[variable][index] for variable, index in parts))
            columns.append(Column(name, term, tuple(map(self._shared, parts))))
        return tuple(columns)

    def _shared(self, part: tuple[str, int]) -> tuple[str, int]:
        """The first column of `s(x)` is x, and is known as such when x is a variable too."""
        line = smoothed_variable(part[0]) if part[1] == 0 else None
        return (line, 0) if line in self._suffixes and line is not None else part
