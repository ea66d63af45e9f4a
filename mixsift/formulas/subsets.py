"""Subsets of numbered items under constraints, counted and indexed without being listed.

A subset is an integer whose bit i says that item i is in it.
"""

from collections.abc import Iterator, Sequence

from mixsift.errors import MixsiftError

_MOST_WORK = 2_000_000
"""Items visited while counting: a few seconds."""


def bits(mask: int) -> Iterator[int]:
    """The items of a subset, lowest first."""
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


class Subsets:
    """The subsets in which item i comes with all of `needs[i]` and none of `conflicts[i]`.

    Only items in `counted` count towards the size limit `most`.
    """

    def __init__(self, needs: Sequence[int], conflicts: Sequence[int], counted: int, most: int | None) -> None:
        size = len(needs)
        self.everything = (1 << size) - 1
        self.counted, self.most = counted, size if most is None else most
        self.needs = [need | 1 << item for item, need in enumerate(needs)]
        for middle in range(size):
            self.needs = [need | self.needs[middle] if need >> middle & 1 else need for need in self.needs]
        self.needed_by = [0] * size
        for item, need in enumerate(self.needs):
            for other in bits(need):
                self.needed_by[other] |= 1 << item
        direct = [self.dependents(conflict) for conflict in conflicts]
        self.conflicts = [_union(direct, need) for need in self.needs]
        self._impossible = sum(1 << item for item in range(size) if self.conflicts[item] & self.needs[item])
        self._linked = [self.needs[item] | self.needed_by[item] | self.conflicts[item] for item in range(size)]
        self._limited = self.most < counted.bit_count()
        self._work = 0
        self._counts: dict[int, tuple[int, list[int]]] = {0: (size, [1])}

    def closure(self, mask: int) -> int:
        """`mask` with all that it needs."""
        return _union(self.needs, mask)

    def dependents(self, mask: int) -> int:
        """`mask` with all that needs it."""
        return _union(self.needed_by, mask)

    def room(self, chosen: int) -> int:
        return self.most - (chosen & self.counted).bit_count()

    def allows(self, chosen: int) -> bool:
        """Whether the closed subset `chosen` breaks no conflict and no size limit."""
        return self.room(chosen) >= 0 and not _union(self.conflicts, chosen) & chosen

    def free(self, chosen: int) -> int:
        """The items that could still join the closed subset `chosen`."""
        return self.everything & ~chosen & ~self._impossible & ~_union(self.conflicts, chosen)

    def count(self, chosen: int, free: int) -> int:
        """How many subsets hold `chosen` and otherwise only items of `free`."""
        room = self.room(chosen)
        return sum(self._by_size(free, room * self._limited)) if room >= 0 else 0

    def fewest(self, free: int) -> int:
        """A quick lower bound on `count`: items that nothing needs and nothing conflicts with come and go freely."""
        ends = [item for item in bits(free) if self.needed_by[item] & free == 1 << item and not self.conflicts[item]]
        return 0 if self._limited else 2 ** len(ends)

    def nth(self, chosen: int, free: int, index: int) -> int:
        """The subset at `index` in the order of `each`."""
        while free:
            item = (free & -free).bit_length() - 1
            without = self.count(chosen, free & ~self.needed_by[item])
            if index < without:
                free &= ~self.needed_by[item]
            else:
                index -= without
                chosen, free = self.include(chosen, free, item)
        return chosen

    def each(self, chosen: int, free: int) -> Iterator[int]:
        """The subsets that `count` counts."""
        stack = [(chosen, free)]
        while stack:
            chosen, free = stack.pop()
            if self._limited and self.room(chosen) < 0:
                continue
            while free:
                item = (free & -free).bit_length() - 1
                stack.append(self.include(chosen, free, item))
                free &= ~self.needed_by[item]
            yield chosen

    def include(self, chosen: int, free: int, item: int) -> tuple[int, int]:
        """`chosen` and `free` once `item` has joined."""
        return chosen | self.needs[item], free & ~self.needs[item] & ~self.conflicts[item]

    def _by_size(self, free: int, room: int) -> list[int]:
        """The number of subsets of `free` of each size up to `room`, or their total when size is not limited."""
        if self._limited and not room:
            free &= ~self.dependents(free & self.counted)
        if self._counts.get(free, (-1,))[0] < room:
            self._work += free.bit_count()
            if self._work > _MOST_WORK:
                raise MixsiftError("The formula has too many candidates to count. Narrow it with keep= or max_terms=.")
            counts = [1]
            for component in self._components(free):
                counts = _product(counts, self._connected_by_size(component, room), room + 1)
            self._counts[free] = room, counts
        return self._counts[free][1][: room + 1]

    def _connected_by_size(self, free: int, room: int) -> list[int]:
        counts = [0]
        while free:
            item = max(bits(free), key=lambda each: (self._linked[each] & free).bit_count())
            added, rest = self.include(0, free, item)
            shift = (added & free & self.counted).bit_count() * self._limited
            if shift <= room:
                counts = _sum(counts, [0] * shift + self._by_size(rest, room - shift))
            free &= ~self.needed_by[item]
            if next(self._components(free), 0) != free:
                break
        return _sum(counts, self._by_size(free, room))

    def _components(self, free: int) -> Iterator[int]:
        while free:
            component = frontier = free & -free
            while frontier:
                frontier = _union(self._linked, frontier) & free & ~component
                component |= frontier
            yield component
            free &= ~component


def _union(masks: Sequence[int], which: int) -> int:
    found = 0
    for item in bits(which):
        found |= masks[item]
    return found


def _sum(first: list[int], second: list[int]) -> list[int]:
    longer, shorter = sorted((first, second), key=len, reverse=True)
    return [a + b for a, b in zip(longer, shorter, strict=False)] + longer[len(shorter) :]


def _product(first: list[int], second: list[int], length: int) -> list[int]:
    product = [0] * min(len(first) + len(second) - 1, length)
    for i, a in enumerate(first):
        for j, b in enumerate(second[: length - i]):
            product[i + j] += a * b
    return product
