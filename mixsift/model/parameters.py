"""Every parameter of a model, in one order and under one set of names."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from mixsift.model.estimate import Estimate
from mixsift.model.predictor import Model
from mixsift.model.problem import Problem


class Parameter(NamedTuple):
    name: str
    role: str
    """`coefficient`, `threshold`, `scale` (sigma or a dispersion), `sd` or `cor`."""
    place: tuple[int, ...]
    """The row of `Estimate.vcov`; the place in `Estimate.extra` of a scale; or the block and its one or two effects."""

    @property
    def is_linear(self) -> bool:
        """Whether it has a row of `Estimate.vcov`, and so a Wald test."""
        return self.role in ("coefficient", "threshold")

    def value(self, estimate: Estimate) -> float:
        if self.role in ("sd", "cor"):
            return self.spread(estimate.factors)
        return float((estimate.linear if self.is_linear else estimate.extra)[self.place[0]])

    def spread(self, factors: Sequence[np.ndarray]) -> float:
        """The SD or correlation. A correlation with an effect that does not vary is NaN."""
        rows = factors[self.place[0]][list(self.place[1:])]
        sds = np.linalg.norm(rows, axis=1)
        if self.role == "sd":
            return float(sds[0])
        return float(np.clip(rows[0] @ rows[1] / sds.prod(), -1, 1)) if sds.all() else np.nan


class Parameters(list[Parameter]):
    """The coefficients, the family's own parameters, and each block's SDs and correlations."""

    def __init__(self, problem: Problem, model: Model) -> None:
        self._family, coefficients = problem.family(model), problem.coefficient_names(model)
        self.effects = [
            [f"{block.name}|{name}" for name in problem.effect_names(model, block)] for block in problem.blocks(model)
        ]
        """For each block, its effects as `group|effect`."""
        self += [Parameter(name, "coefficient", (at,)) for at, name in enumerate(coefficients)]
        for at, each in enumerate(self._family.extras):
            self.append(Parameter(each.name, each.role, (at + len(coefficients) * (each.role == "threshold"),)))
        if model.formula.known:
            self.pop()
        for block, names in enumerate(self.effects):
            self += [Parameter(f"sd({name})", "sd", (block, i)) for i, name in enumerate(names)]
            pairs = problem.blocks(model)[block].pairs
            self += [Parameter(f"cor({pair_name(names, i, j)})", "cor", (block, i, j)) for i, j in pairs]

    def named(self, name: str) -> Parameter:
        """The family's own parameter of this name, even if a coefficient has it too."""
        return next(each for each in reversed(self) if each.name == name)

    def names(self, *roles: str) -> pd.Index:
        return pd.Index([each.name for each in self if each.role in roles], name="term", dtype=str)

    def unbounded(self, parameter: Parameter, estimate: Estimate) -> float:
        """A parameter that is not linear, as a log or as Fisher's z; NaN at its boundary."""
        value = parameter.value(estimate)
        if parameter.role == "cor":
            return float(np.arctanh(value)) if abs(value) < 1 - 1e-9 else np.nan
        if parameter.role == "scale":
            value = self._family.to_phi(estimate.extra)[parameter.place[0]]
        return float(np.log(value)) if value > 0 else np.nan

    def bounded(self, parameter: Parameter, estimate: Estimate, values: np.ndarray) -> np.ndarray:
        """The inverse of `unbounded`, in ascending order."""
        with np.errstate(over="ignore"):
            found = np.tanh(values) if parameter.role == "cor" else np.exp(values)
        return np.sort(self.from_sizes(parameter, estimate, found) if parameter.role == "scale" else found)

    def from_sizes(self, parameter: Parameter, estimate: Estimate, sizes: Iterable[float]) -> np.ndarray:
        """A scale parameter at each of these values of its φ."""
        (at,), phi = parameter.place, self._family.to_phi(estimate.extra)
        return np.array([self._family.to_extra(np.r_[phi[:at], each, phi[at + 1 :]])[at] for each in sizes])


def pair_name(effects: Sequence[str], i: int, j: int) -> str:
    """Two of a block's effects, each named `group|effect`, as `group|first, second`."""
    return f"{effects[i]}, {effects[j].partition('|')[2]}"
