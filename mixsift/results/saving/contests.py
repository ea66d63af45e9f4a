"""The search behind a winner's tests, as plain data. docs/saved-results.md lists the keys, which are a promise."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mixsift.formulas.space import Shape, Space
from mixsift.formulas.terms import Formula
from mixsift.inference.fitted import Fitted
from mixsift.model.problem import Problem
from mixsift.results.saving import models as saving
from mixsift.selection.conclusions.contest import Contest, Victory
from mixsift.storage.values import checked


def shape_state(space: Sequence[Formula]) -> dict[str, Any]:
    """The options that shaped the space and are not at their defaults."""
    if not isinstance(space, Space):
        return {}
    given = {name: _as_lists(value) for name, value in space.shape._asdict().items()}
    return {name: value for name, value in given.items() if value not in (Shape._field_defaults[name], [], None)}


def _as_lists(value: Any) -> Any:
    return value if isinstance(value, str) or not hasattr(value, "__iter__") else [_as_lists(each) for each in value]


def restored_space(shape: dict[str, Any], problem: Problem) -> Sequence[Formula]:
    return problem.formulas or Space(problem.design.formula, Shape(**shape))


def contest_state(contest: Contest) -> dict[str, Any]:
    """The rivals are saved only where they cannot be found and scored again."""
    rivals = contest.behind() if contest.is_listed else {}
    return {
        "shape": shape_state(contest.space),
        "criterion": contest.criterion,
        "n_candidates": contest.n_candidates,
        "is_listed": contest.is_listed,
        "rivals": [saving.model_state(model) for model in rivals],
        "deltas": np.array(list(rivals.values()), float),
    }


def restored_contest(state: dict[str, Any], problem: Problem) -> Contest:
    models, deltas = [saving.restored_model(each) for each in state["rivals"]], np.asarray(state["deltas"], float)
    if deltas.shape != (len(models),):
        raise ValueError("its rivals do not match their scores")
    fields = checked(state, criterion=str, n_candidates=int, is_listed=bool)
    return Contest(restored_space(state["shape"], problem), models=models, deltas=deltas, **fields)


def victory_state(fit: Fitted) -> dict[str, Any]:
    return {"contest": contest_state(fit.search.contest)} if isinstance(fit.search, Victory) else {}


def with_victory(fit: Fitted, state: dict[str, Any]) -> Any:
    if "contest" not in state:
        return fit
    return Victory.of(restored_contest(state["contest"], fit.problem), fit)
