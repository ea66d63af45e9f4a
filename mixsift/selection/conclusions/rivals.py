"""The candidates of a space that could take the winner's place if its estimates were a little different."""

from collections.abc import Callable, Iterator

import numpy as np

from mixsift.formulas.space import Space, Structure
from mixsift.formulas.subsets import bits
from mixsift.formulas.terms import Formula
from mixsift.selection.conclusions.approximation import Approximation, Quadratics

_ALL_UP_TO = 1024
"""With no more candidates than this beside the winner's random part, all are rivals."""
_MOST_ROUNDS = 8
_STEPS = np.array([-6.0, -4, -3, -2, -1, 1, 2, 3, 4, 6])
"""Where along each coefficient's line, in standard errors, the best rival is followed."""


class Rivals:
    def __init__(self, space: Space, winner: Formula) -> None:
        self._space, self._subsets = space, space.subsets
        parts = {part.name: part.terms for part in winner.mean_and_parts}
        present = sum(1 << at for at, (part, term) in enumerate(space.items) if term in parts.get(part, ()))
        self._mask = self._subsets.closure(present)
        self._at = next(
            at
            for at, each in enumerate(space.structures)
            if each.bars == winner.covariances and each.top & space.hurdle == present & space.hurdle
        )
        self._structure = space.structures[self._at]
        elsewhere = sum(1 << at for at, (part, _) in enumerate(space.items) if part not in parts)
        # Whether there is a sub-model of zeros is settled, like the random part: its absence is no subspace.
        settled = sum(1 << at for at, (_, term) in enumerate(space.items) if not term) & present
        self._required = self._structure.required | settled
        self._free = self._structure.free & ~self._subsets.dependents(elsewhere) & ~settled

    def alike(
        self, approximation: Approximation, penalty: Callable[[np.ndarray], np.ndarray], directions: np.ndarray
    ) -> tuple[list[Formula], Quadratics]:
        """Those with the winner's random part. `penalty` is for so many parameters more than the winner has.

        In a large space, a stepwise search follows the best rival at points along each of the `directions`.
        """
        bars, required = self._structure.bars, self._required
        is_small = self._subsets.count(required, self._free) <= _ALL_UP_TO
        fresh = self._subsets.each(required, self._free) if is_small else self._steps(self._mask, swaps=True)
        masks: list[int] = []
        formulas: list[Formula] = []
        pieces, followed = [], {self._mask}
        for _ in range(_MOST_ROUNDS):
            # A model that holds the winner gains as much as the winner does along every line.
            new = sorted({mask for mask in fresh if self._mask & ~mask}.difference(masks))
            masks += new
            formulas += [self._space.formula(bars, mask) for mask in new]
            pieces.append(approximation.quadratics(formulas[len(formulas) - len(new) :]))
            found = Quadratics(*map(np.concatenate, zip(*pieces, strict=True)))
            if is_small or not new:
                break
            slope, curvature = (each[..., None] for each in found.along(directions))
            scores = (found.level + penalty(found.extra))[:, None, None] + _STEPS * (2 * slope + _STEPS * curvature)
            leaders = {masks[at] for at in scores.argmin(axis=0).ravel().tolist()} - followed
            followed |= leaders
            fresh = (step for mask in leaders for step in self._steps(mask, swaps=not self._subsets.room(mask)))
        return formulas, found

    def unlike(self) -> list[Formula]:
        """Those that lack one of the winner's terms and have a random part one step from its own.

        A larger random part can stand in for a term of the groups, and a smaller one can free a term to leave.
        """
        structures, below = self._space.structures, self._space.below()
        above = [at for at, own in enumerate(below) if self._at in own and at not in below[self._at]]
        changes = [(structures[at], self._mask & self._free) for at in above]
        changes += [(structures[at], self._structure.required) for at in below[self._at]]
        found = (
            self._space.formula(structure.bars, mask)
            for structure, leaving in changes
            for item in bits(leaving & ~structure.required)
            if self._is_candidate(structure, mask := self._mask & ~self._subsets.needed_by[item])
        )
        return list(dict.fromkeys(found))

    def _is_candidate(self, structure: Structure, mask: int) -> bool:
        return mask & ~structure.free == structure.required and self._subsets.allows(mask)

    def _steps(self, mask: int, *, swaps: bool) -> Iterator[int]:
        """The candidates with one term fewer or more, or with one in place of another."""
        subsets = self._subsets
        fewer = [mask & ~subsets.needed_by[item] for item in bits(mask & self._free)]
        more = [start | subsets.needs[item] for start in [mask, *fewer * swaps] for item in bits(self._free & ~start)]
        return (each for each in fewer + more if self._is_candidate(self._structure, each))
