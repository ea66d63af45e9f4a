"""The candidates of a formula: every random structure, with every subset of fixed terms it allows."""

import itertools
import math
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, overload

from mixsift import limits
from mixsift.arguments import whole_number
from mixsift.covariances.residual import RESIDUALS
from mixsift.data.frames import as_frame
from mixsift.errors import MixsiftError, unknown
from mixsift.formulas.bases import straightened
from mixsift.formulas.parser import each_type, parse, parse_terms
from mixsift.formulas.subsets import Subsets, bits
from mixsift.formulas.terms import INTERCEPT, OF_ZEROS, SUB_MODELS, Bar, Formula, Part, Repeated, Term, term_in


class Shape(NamedTuple):
    """The options that shape a space. `docs/formulas.md` explains each."""

    keep: Iterable[str] = ()
    marginality: bool = True
    max_terms: int | None = None
    exclusive: Iterable[Iterable[str]] = ()
    together: Iterable[Iterable[str]] = ()
    correlations: str = "as written"
    intercepts: str = "as written"

    def keeping(self, terms: Iterable[str]) -> "Shape":
        return self._replace(keep=[*_texts(self.keep), *terms])


class Structure(NamedTuple):
    """A random part, with the fixed terms that must and may stand beside it, as subsets of `Space.items`.

    A model without a hurdle is not nested in one with it, so a structure's models all have it or all lack it.
    """

    bars: tuple[Bar, ...]
    """Any `repeated()` comes last."""
    required: int
    free: int
    top: int
    """The terms of a model in which all of the structure's are nested."""


class Space(Sequence[Formula]):
    """A lazy sequence of formulas. `str()` of each parses back to it."""

    def __init__(self, fullest: Formula, shape: Shape, sub_models: Collection[str] = SUB_MODELS) -> None:
        shape = shape._replace(
            keep=_texts(shape.keep), exclusive=_lists(shape.exclusive), together=_lists(shape.together)
        )
        self.fullest, self.shape = fullest, shape
        self.items, self._lines = _items(fullest)
        """The fixed terms that come and go, each with its sub-model's name. The mean's come first."""
        self.terms = [term for part, term in self.items if not part]
        self._position = {(part, frozenset(term)): index for index, (part, term) in enumerate(self.items)}
        self.hurdle = self._intercept_of("hurdle")
        """The subset that holds just the hurdle's intercept, if there is one."""
        self._allowed = fullest.within(sub_models)
        self.everything = sum(1 << at for at, (part, _) in enumerate(self.items) if not part or part in sub_models)
        self._narrowed: dict[tuple[Part, ...], Space] = {}
        for part in fullest.parts:
            if INTERCEPT not in part.terms:
                raise MixsiftError(
                    f"A search needs the intercept of {part.name}(), to which it adds each subset of terms."
                )
        self._start = (INTERCEPT,) * fullest.has_intercept
        self._by_byte = [_every_subset(self.terms[first : first + 8]) for first in range(0, len(self.terms), 8)]
        kept = [self._resolve(text, "keep") for text in shape.keep]
        exclusive = self._rules(shape.exclusive, "exclusive")
        together = self._rules(shape.together, "together")
        self.subsets = self._fixed_subsets(exclusive, together)
        self.structures = list(self._structures(kept, exclusive, together))
        _require_few_enough(self.subsets.fewest(self.structures[0].free) if self.structures else 0)
        counts = [self.subsets.count(each.required, each.free) for each in self.structures]
        self._ends = list(itertools.accumulate(counts))
        if not sum(counts):
            raise MixsiftError("No candidate meets keep, max_terms, exclusive and together at once.")
        _require_few_enough(sum(counts))

    def _intercept_of(self, part: str) -> int:
        """The intercept of a sub-model of zeros is an item, which stands for the sub-model's presence."""
        return 1 << self._position[part, frozenset()] if (part, frozenset()) in self._position else 0

    def within(self, sub_models: Collection[str]) -> "Space":
        """The candidates of a family that has only these sub-models."""
        parts = self.fullest.within(sub_models).parts
        if parts != self._allowed.parts and parts not in self._narrowed:
            self._narrowed[parts] = Space(self.fullest, self.shape, sub_models)
        return self._narrowed.get(parts, self)

    def formula(self, bars: tuple[Bar, ...], mask: int) -> Formula:
        """A smooth stands in for its straight line, and a nominal term for its proportional one."""
        mask &= ~sum({1 << line for smooth, line in self._lines if mask >> smooth & 1}) if self._lines else -1
        fixed, rest = self._start, mask & (1 << len(self.terms)) - 1
        for table in self._by_byte:
            fixed += table[rest & 255]
            rest >>= 8
        repeated = bars[-1] if bars and isinstance(bars[-1], Repeated) else None
        bars = bars[:-1] if repeated else bars
        formula = Formula(self.fullest.response, fixed, bars, self.fullest.offsets, (), repeated, self.fullest.known)
        if not self._allowed.parts:
            return formula
        chosen = [self.items[item] for item in bits(mask)]
        present = {name for name, _ in chosen} | {bar.part for bar in bars}
        parts = (
            part._replace(terms=(INTERCEPT, *(term for name, term in chosen if term and name == part.name)))
            for part in self._allowed.parts
            if part.name in present or part.name not in OF_ZEROS
        )
        return formula.changed(parts=tuple(parts))

    def below(self) -> list[list[int]]:
        """For each structure, the structures that lack just one of its random terms, slopes or correlations."""
        index = {(frozenset(each.bars), each.top): at for at, each in enumerate(self.structures)}
        smaller = (
            {
                (frozenset(each.bars) - {bar} | set(rest), each.top)
                for bar in each.bars
                for rest in _one_step_smaller(bar)
            }
            for each in self.structures
        )
        return [sorted(index[key] for key in found if key in index) for found in smaller]

    def __len__(self) -> int:
        return self._ends[-1]

    def __iter__(self) -> Iterator[Formula]:
        for bars, required, free, _ in self.structures:
            for mask in self.subsets.each(required, free):
                yield self.formula(bars, mask)

    @overload
    def __getitem__(self, index: int) -> Formula: ...
    @overload
    def __getitem__(self, index: slice) -> list[Formula]: ...
    def __getitem__(self, index: int | slice) -> Formula | list[Formula]:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        index = range(len(self))[index]
        which = bisect_right(self._ends, index)
        bars, required, free, _ = self.structures[which]
        return self.formula(bars, self.subsets.nth(required, free, index - (self._ends[which - 1] if which else 0)))

    def __repr__(self) -> str:
        return f"<{len(self):,} candidates of {self.fullest}>"

    def _resolve(self, text: str, option: str) -> int | tuple[int, tuple[Bar, ...]]:
        """What the user's `text` names: a subset of fixed terms, with bar terms if it has any."""
        named = parse_terms(text, self.fullest)
        mask = 0
        for part in named.mean_and_parts:
            terms = [term for term in part.terms if term]
            is_bare = part.name in OF_ZEROS and not terms and all(bar.part != part.name for bar in named.bars)
            for term in [INTERCEPT] if is_bare else terms:
                mask |= 1 << self._item_named(part.name, term, option)
        for bar in named.covariances:
            if not any(_holds(whole, bar) for whole in self.fullest.covariances):
                raise MixsiftError(f"{option} names {bar}, which is not part of a random term of the formula.")
        return (mask, named.covariances) if named.covariances else mask

    def _item_named(self, part: str, term: Term, option: str) -> int:
        """`s(x)` names the smooth of x, whatever its knots."""
        smooths = (
            at
            for at, line in self._lines
            if self.items[line] == (part, straightened(term)) and self.items[at][0] == part
        )
        index = self._position.get((part, frozenset(term)), next(smooths, None) if straightened(term) != term else None)
        if index is None:
            raise unknown(f"term for {option} called", term_in(part, term), (term_in(*each) for each in self.items))
        return index

    def _rules(self, rules: Iterable[Iterable[str]], option: str) -> list[list[Any]]:
        found = [[self._resolve(text, option) for text in rule] for rule in rules]
        for rule in found:
            single = [part.bit_count() == 1 if isinstance(part, int) else not part[0] for part in rule]
            if len(rule) < 2 or not all(single):
                raise MixsiftError(f"{option} takes lists of two or more single terms, such as [['x', 'log(x)']].")
        return found

    def _fixed_subsets(self, exclusive: list[list[Any]], together: list[list[Any]]) -> Subsets:
        most = None if self.shape.max_terms is None else whole_number("max_terms", self.shape.max_terms, 0)
        sets = [frozenset((part, variable) for variable in term) for part, term in self.items]
        needs = [
            sum(1 << low for low, margin in enumerate(sets) if margin and margin < term) * self.shape.marginality
            | self._intercept_of(part)
            for term, (part, _) in zip(sets, self.items, strict=True)
        ]
        for smooth, line in self._lines:
            needs[smooth] |= 1 << line
        conflicts = [0] * len(sets)
        for rules, links in ((together, needs), (exclusive, conflicts)):
            for members in map(_fixed_part, rules):
                for item in bits(members):
                    links[item] |= members & ~(1 << item)
        counted = sum(1 << index for index in range(len(sets)) if sets[index] and index not in dict(self._lines))
        return Subsets(needs, conflicts, counted, most)

    def _structures(
        self, kept: list[Any], exclusive: list[list[Any]], together: list[list[Any]]
    ) -> Iterator[Structure]:
        for option in ("correlations", "intercepts"):
            if (setting := getattr(self.shape, option)) not in ("as written", "both"):
                raise unknown(f"setting of {option}", setting, ("as written", "both"))
        always = sum({1 << item for part in kept for item in bits(part if isinstance(part, int) else part[0])})
        always &= self.everything
        kept_bars = [
            bar
            for part in kept
            if not isinstance(part, int)
            for bar in part[1]
            if _has(self._allowed.covariances, [bar])
        ]
        choices = [self._versions(bar) for bar in self._allowed.covariances]
        if math.prod(map(len, choices)) > limits.RANDOM_STRUCTURES:
            raise _too_many_structures()
        seen = set()
        for choice in itertools.product(*choices):
            bars = tuple(dict.fromkeys(bar for bar in choice if bar))
            if frozenset(bars) in seen or not _has(bars, kept_bars):
                continue
            seen.add(frozenset(bars))
            required, banned = always | self._slope_terms(bars), self.subsets.everything & ~self.everything
            required |= sum({self._intercept_of(bar.part) for bar in bars})
            for rule in exclusive + together:
                present = [_has(bars, part[1]) for part in rule if not isinstance(part, int)]
                if any(rule is each for each in exclusive):
                    if sum(present) > 1:
                        break
                    banned |= _fixed_part(rule) * any(present)
                elif len(set(present)) > 1:
                    break
                elif present:
                    required |= _fixed_part(rule) * present[0]
                    banned |= _fixed_part(rule) * (not present[0])
            else:
                yield from self._either_side_of_hurdle(bars, required, banned)

    def _either_side_of_hurdle(self, bars: tuple[Bar, ...], required: int, banned: int) -> Iterator[Structure]:
        subsets, hurdle = self.subsets, self.hurdle & self.everything
        of_hurdle = sum(1 << at for at, (part, _) in enumerate(self.items) if part == "hurdle")
        for wanted, unwanted in [(0, of_hurdle), (hurdle, 0)] if hurdle else [(0, 0)]:
            chosen, out = subsets.closure(required | wanted), banned | unwanted
            if subsets.allows(chosen) and not chosen & out:
                free = subsets.free(chosen) & ~subsets.dependents(out)
                yield Structure(bars, chosen, free, self.everything & ~unwanted)

    def _slope_terms(self, bars: tuple[Bar, ...]) -> int:
        """The fixed terms that the random slopes of `bars` appear only beside."""
        slopes = (
            {(bar.part, frozenset(term)) for bar in bars for term in bar.terms} if self.shape.marginality else set()
        )
        return sum(1 << self._position[slope] for slope in slopes if slope in self._position)

    def _versions(self, bar: Bar) -> list[Bar | None]:
        """A bar term absent, and with each subset of its slopes."""
        if isinstance(bar, Repeated):
            return [None, *each_type(bar, searched=True)]
        intercept, slopes = (INTERCEPT,) * (INTERCEPT in bar.terms), [term for term in bar.terms if term]
        if 2 ** len(slopes) > limits.RANDOM_STRUCTURES:
            raise _too_many_structures()
        versions: list[Bar | None] = [None]
        for start in dict.fromkeys([intercept, () if self.shape.intercepts == "both" else intercept]):
            for size in range(not start, len(slopes) + 1):
                for chosen in itertools.combinations(slopes, size):
                    both = self.shape.correlations == "both" and len(start + chosen) > 1 and not bar.structure
                    for correlated in (False, True) if both else (bar.correlated or not chosen,):
                        versions.append(bar._replace(correlated=correlated).with_terms(start + chosen))
        return versions


def _items(formula: Formula) -> tuple[list[tuple[str, Term]], list[tuple[int, int]]]:
    """The terms that a search switches on and off, and the pairs of a term and a simpler one that it stands in for."""
    items: list[tuple[str, Term]] = []
    pairs = []
    for part, written, _ in formula.mean_and_parts:
        items += [(part, INTERCEPT)] * (part in OF_ZEROS)
        for term in filter(None, written):
            known = (*(each for name, each in items if name == part), *written)
            line = next((each for each in known if set(each) == set(straightened(term))), straightened(term))
            items += [each for each in dict.fromkeys([(part, line), (part, term)]) if each not in items]
            simpler = [(part, line)] * (line != term) + [("", term)] * (part == "nominal" and ("", term) in items)
            pairs += [(items.index((part, term)), items.index(each)) for each in simpler]
    return items, pairs


def _require_few_enough(count: int) -> None:
    if count > limits.CANDIDATES:
        raise MixsiftError(
            f"The formula has at least 10^{int(math.log10(count))} candidates; the limit is "
            f"{limits.CANDIDATES:.1e}. Use keep= or max_terms= to narrow it."
        )


def _every_subset(terms: list[Term]) -> list[tuple[Term, ...]]:
    subsets: list[tuple[Term, ...]] = [()]
    for term in terms:
        subsets += [(*subset, term) for subset in subsets]
    return subsets


def _texts(given: Any) -> list[Any]:
    return [given] if isinstance(given, str) else list(given or ())


def _lists(given: Any) -> list[list[str]]:
    """Lists of terms, where one list may be given on its own."""
    listed = _texts(given)
    return [listed] if listed and all(isinstance(each, str) for each in listed) else [_texts(each) for each in listed]


def _fixed_part(rule: list[Any]) -> int:
    return sum({part for part in rule if isinstance(part, int)})


def _holds(whole: Bar, part: Bar) -> bool:
    alike = (whole.part, set(whole.group)) == (part.part, set(part.group))
    if isinstance(whole, Repeated) and isinstance(part, Repeated) and whole.types and part.types:
        alike &= not set(whole.types).isdisjoint(part.types)
    return alike and set(map(frozenset, part.terms)) <= set(map(frozenset, whole.terms))


def _has(bars: tuple[Bar, ...], wanted: Iterable[Bar]) -> bool:
    return all(any(_holds(bar, part) for bar in bars) for part in wanted)


def _one_step_smaller(bar: Bar) -> Iterator[tuple[Bar, ...]]:
    """What can replace `bar` in a random part just below: nothing, it less an effect, or it uncorrelated."""
    yield ()
    if isinstance(bar, Repeated):
        yield from ((bar._replace(structure=name),) for name in RESIDUALS if name != bar.structure)
        return
    for effect in bar.terms:
        rest = tuple(term for term in bar.terms if term != effect)
        yield from (
            (bar._replace(correlated=correlated).with_terms(rest),)
            for correlated in {bar.correlated, len(rest) == 1 or bar.correlated}
            if rest
        )
    if bar.correlated:
        yield (bar._replace(correlated=False),)


def _too_many_structures() -> MixsiftError:
    return MixsiftError(
        f"The random terms give more than {limits.RANDOM_STRUCTURES:,} random structures, which is the limit. "
        "Search fewer slopes, or pass a list of formulas."
    )


def candidates(
    formula: str,
    *,
    keep: Iterable[str] = (),
    marginality: bool = True,
    max_terms: int | None = None,
    exclusive: Iterable[Iterable[str]] = (),
    together: Iterable[Iterable[str]] = (),
    correlations: str = "as written",
    intercepts: str = "as written",
    data: Any = None,
) -> Space:
    """What `select` would try for each family, as a lazy sequence. `data` is needed only for a `.` term."""
    fullest = parse(formula, None if data is None else as_frame(data).columns)
    return Space(fullest, Shape(keep, marginality, max_terms, exclusive, together, correlations, intercepts))
