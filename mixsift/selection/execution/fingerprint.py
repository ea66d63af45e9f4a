"""What makes two searches the same search, in a form that is the same in every process."""

import hashlib
import inspect
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any

import numpy as np

from mixsift.formulas.space import Space
from mixsift.model.problem import Problem
from mixsift.selection.execution.batches import own_version
from mixsift.selection.ranking import Plan

_DEEPEST = 10


def settings(problem: Problem, plan: Plan) -> dict[str, str]:
    """A digest of each thing that a search's table depends on, under the name that users know it by."""
    design, space = problem.design, plan.space
    variables = (design.formula.response, *design.formula.predictors, *design.formula.every_offset)
    variables += design.formula.of_residuals
    groups = [design.variables.group(group) for group in design.formula.groups]
    shaped: Any = space
    if isinstance(space, Space):
        shaped = (space.structures, space.subsets.needs, space.subsets.conflicts, space.subsets.most)
    parts = {
        "version of mixsift": own_version(),
        "formula": str(design.formula) + " by REML" * problem.reml,
        "data or weights": ([design.variables[name] for name in variables], groups, design.weights),
        "family": [(each.name, each.levels) for each in problem.families.values()],
        "correlated_logits": problem.correlated_logits,
        "set of candidates": shaped,
        "backend": plan.backend,
        "criterion": str(plan.criterion or "aic").lower(),
        "top": plan.top,
    }
    return {name: digest(part) for name, part in parts.items()}


def digest(value: Any) -> str:
    hasher = hashlib.sha256()
    for piece in _pieces(value, _DEEPEST):
        hasher.update(len(piece).to_bytes(8) + piece)
    return hasher.hexdigest()


def _pieces(value: Any, depth: int) -> Iterator[bytes]:
    if value is None or isinstance(value, str | bytes | int | float | np.generic):
        yield repr(value).encode()
    elif isinstance(value, np.ndarray) and value.dtype != object:
        yield f"{value.dtype}{value.shape}".encode() + value.tobytes()
    elif depth:
        kind, members = _members(value)
        yield f"{kind} of {len(members)}".encode()
        for member in members:
            yield from _pieces(member, depth - 1)


def _members(value: Any) -> tuple[str, Sequence[Any]]:
    """An object is known by its class and by the attributes named in its constructor: its options, not its state."""
    if isinstance(value, Mapping):
        return "mapping", sorted(map(digest, value.items()))
    if isinstance(value, Set):
        return "set", sorted(map(digest, value))
    if isinstance(value, list | tuple | np.ndarray):
        return "sequence", list(value)
    if inspect.isroutine(value) or inspect.isclass(value):
        return value.__qualname__, []
    options = list(inspect.signature(type(value).__init__).parameters)[1:]
    return type(value).__qualname__, [getattr(value, name, getattr(value, f"_{name}", None)) for name in options]
