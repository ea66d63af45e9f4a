"""The names of a model's variables and dimensions, which `idata` and the PyMC model share."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from mixsift.covariances.residual import Antedependent, ByVisit, Unstructured
from mixsift.formulas.terms import Term
from mixsift.model.parameters import Parameters, pair_name
from mixsift.model.predictor import Model
from mixsift.model.problem import Problem

ROWS, RESIDUAL = "row_label", "residual matrix"


def without_slash(name: str) -> str:
    """A DataTree reads a slash in a name as a path, so it becomes a division slash."""
    return name.replace("/", "∕")


def _pairs(structure: ByVisit) -> list[tuple[int, int]]:
    if isinstance(structure, Unstructured):
        return [(a, b) for a in range(structure.size) for b in range(a)]
    return [(k + 1, k if isinstance(structure, Antedependent) else 0) for k in range(structure.n_correlations)]


class Names:
    """`effects`, `sds` and `correlations` have an entry for each block."""

    def __init__(self, problem: Problem, model: Model, spelled: Callable[[str], str] = without_slash) -> None:
        self._problem, self._model, self._spelled = problem, model, spelled
        self.response = spelled(model.formula.response)
        self.coefficients = [spelled(name) for name in problem.coefficient_names(model)]
        extra = map(spelled, () if model.formula.known else problem.family(model).extra_names)
        self.extra = [f"{name} (family)" if name in self.coefficients else name for name in extra]
        self.effects = [list(map(spelled, names)) for names in Parameters(problem, model).effects]
        self.sds = [[f"sd({name})" for name in names] for names in self.effects]
        self.correlations = [
            {(a, b): f"cor({pair_name(names, b, a)})" for a in range(len(names)) for b in range(a)}
            for names in self.effects
        ]
        self.visit_sds: list[str] = []
        """Under `repeated()`, each visit's SD over σ, if they differ."""
        self.visit_correlations: dict[tuple[int, int], str] = {}
        """The pairs of visits whose correlations give all the others."""
        if model.formula.repeated:
            structure = problem.visits.structure(model.formula.repeated.structure)
            if isinstance(structure, ByVisit):
                names = [spelled(f"residual|{each}") for each in problem.visits.names]
                self.visit_sds = [] if structure.hom else [f"relative sd({name})" for name in names]
                self.visit_correlations = {(a, b): f"cor({pair_name(names, b, a)})" for a, b in _pairs(structure)}

    def block_label(self, index: int) -> str:
        """The block's group, with a number if the group has several blocks."""
        names = [each.name for each in self._problem.blocks(self._model)]
        number = f" {names[: index + 1].count(names[index])}" if names.count(names[index]) > 1 else ""
        return self._spelled(names[index] + number)

    def levels(self, group: Term) -> tuple[str, list[str]]:
        """A grouping factor's dimension, and its coordinates."""
        name, taken = self._spelled(":".join(group)), ("chain", "draw", ROWS, *self.coefficients, *self.extra)
        return f"{name}_level" if name in taken else name, list(self._problem.design.variables.group(group).levels)

    @cached_property
    def rows(self) -> np.ndarray:
        """Each row, as often as its frequency weight says."""
        return np.repeat(
            np.arange(self._problem.design.n), self._problem.family(self._model).frequencies.astype(np.intp)
        )

    @property
    def row_labels(self) -> np.ndarray:
        index = self._problem.design.index[self.rows]
        return index.to_numpy() if index.is_unique and index.nlevels == 1 else np.arange(len(index))
