"""The folds of a cross-validation: which rows or groups each leaves out."""

from typing import NamedTuple

import numpy as np

from mixsift import limits
from mixsift.data.frames import Labels
from mixsift.errors import MixsiftError
from mixsift.formulas.terms import Term
from mixsift.model.problem import Problem


class Folds(NamedTuple):
    k: int
    seed: int
    group: Term
    """The grouping factor whose groups are left out whole; empty for single observations."""

    @property
    def leave_out(self) -> str:
        return ":".join(self.group) or "row"

    @property
    def description(self) -> str:
        unit = f"whole groups of {self.leave_out}" if self.group else "rows"
        return f"{self.k} folds of {unit}, seed {self.seed}"

    def training(self, problem: Problem) -> list[Problem]:
        """The problem without each fold."""
        design, found = problem.design, []
        frequencies = next(iter(problem.families.values())).frequencies
        for kept in frequencies - self._left_out(problem, frequencies):
            rows, weights = np.flatnonzero(kept), design.weights if (frequencies == 1).all() else kept
            try:
                found.append(problem.take(rows, None if weights is None else weights[rows]))
                if any(each.levels != problem.families[name].levels for name, each in found[-1].families.items()):
                    raise MixsiftError("A category of the response has no row left.")
            except MixsiftError as error:
                raise MixsiftError(
                    f"With {self.description}, the rows outside one fold cannot be fitted. {error} "
                    "Use more folds, or another criterion."
                ) from None
        return found

    def _left_out(self, problem: Problem, frequencies: np.ndarray) -> np.ndarray:
        """(folds, rows): how many of a row's observations each fold has. Units are shuffled, and dealt like cards."""
        order, random, design = _by_values(problem), np.random.default_rng(self.seed), problem.design
        if self.group:
            codes = design.variables.group(self.group).codes
            units = random.permutation(np.argsort(np.unique(codes[order], return_index=True)[1]))
        else:
            limits.require_memory(48 * problem.sample_size, "Dealing the observations into folds")
            units = random.permutation(order.repeat(frequencies[order].astype(np.intp)))
            family = next(iter(problem.families.values()))
            if family.levels:  # Each fold gets its share of each category.
                _, first, category = np.unique(family.y[units], return_index=True, return_inverse=True)
                units = units[np.argsort(first[category], kind="stable")]
        if len(units) < self.k:
            what = f"groups of {self.leave_out}" if self.group else "rows"
            raise MixsiftError(f"There are {len(units):,} {what}, which is too few for folds={self.k}.")
        counts = np.array([np.bincount(units[at :: self.k], minlength=design.n) for at in range(self.k)])
        return np.asarray(counts[:, codes] * frequencies if self.group else counts)


def _by_values(problem: Problem) -> np.ndarray:
    """The rows in an order that depends on their numbers first, then on their labels, and never on how they came."""
    design, formula = problem.design, problem.design.formula
    values = [design.variables[name] for name in (formula.response, *sorted(formula.predictors), *formula.every_offset)]
    values += [design.variables.group(group) for group in sorted(formula.groups)]
    numbers = [key for each in values if not isinstance(each, Labels) for key in np.reshape(each, (design.n, -1)).T]
    codes = [each.codes for each in values if isinstance(each, Labels)]
    weights = [] if design.weights is None else [design.weights]
    return np.lexsort([*numbers, *codes, *weights][::-1])
