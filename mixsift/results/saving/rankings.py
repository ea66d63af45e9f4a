"""A ranking as plain data. docs/saved-results.md lists the keys, which are a promise."""

from functools import cached_property
from typing import Any

from mixsift.backends.protocol import Backend, Fitter, prepared
from mixsift.model.estimate import Estimate
from mixsift.model.predictor import Model
from mixsift.model.problem import Problem
from mixsift.results.saving import contests
from mixsift.results.saving import models as saving
from mixsift.results.saving.standins import Loader, backend_state
from mixsift.selection.ranking import AnyRanking, Coverage, Plan, Ranking
from mixsift.selection.search.folds import Folds
from mixsift.storage.values import checked


class _DeferredFitter(Fitter):
    """The fitter of a loaded ranking. Its backend is prepared only when a row has to be fitted again."""

    def __init__(self, problem: Problem, backend: Backend, method: str) -> None:
        self.problem, self.backend, self.method = problem, backend, method

    @cached_property
    def _prepared(self) -> Fitter:
        return prepared(self.backend, self.problem)

    def estimate(self, model: Model) -> Estimate:
        return self._prepared.estimate(model)


def ranking_state(ranking: Ranking) -> dict[str, Any]:
    problem, plan = ranking.problem, ranking.plan
    estimates = ranking.estimates | {ranking.models[0]: ranking.best.estimate}
    return {
        "problem": saving.problem_state(problem),
        "shape": contests.shape_state(plan.space),
        "backend": backend_state(plan.backend),
        "method": ranking.method,
        "criterion": plan.criterion,
        "top": plan.top,
        **({"folds": plan.folds._asdict()} if plan.folds else {}),
        "coverage": ranking.coverage._asdict(),
        "contest": ranking.contest and contests.contest_state(ranking.contest),
        "table": ranking.table,
        "models": [saving.model_state(model) for model in ranking.models],
        "estimates": [
            {"row": row, "estimate": saving.estimate_state(problem, model, estimates[model], plan.toolkit)}
            for row, model in enumerate(ranking.models)
            if model in estimates
        ],
    }


def restored_ranking(kind: type[AnyRanking], state: dict[str, Any], loader: Loader) -> AnyRanking:
    problem, backend = (
        saving.restored_problem(state["problem"], loader.functions),
        loader.restored_backend(state["backend"]),
    )
    space = contests.restored_space(state["shape"], problem)
    table, models = state["table"], [saving.restored_model(each) for each in state["models"]]
    listed = zip(table["formula"], table["family"], strict=True)
    needed = {"n_params", "loglik", state["criterion"], "delta", "weight", "status", "note"}
    if not models or needed - set(table) or list(listed) != [(str(each.formula), each.family) for each in models]:
        raise ValueError("its table does not match its models")
    table = table.astype(dict.fromkeys(["loglik", state["criterion"], "delta", "weight"], float))
    estimates = {
        models[each["row"]]: saving.restored_estimate(each["estimate"], problem, models[each["row"]], loader.toolkit)
        for each in state["estimates"]
    }
    plan = Plan(space, backend, toolkit=loader.toolkit, **checked(state, criterion=str, top=int | None))
    if folds := state.get("folds"):
        plan = plan._replace(folds=Folds(group=tuple(map(str, folds["group"])), **checked(folds, k=int, seed=int)))
    coverage = Coverage(**checked(state["coverage"], n_candidates=int, n_fitted=int, stopped=str, view=str))
    fitter = _DeferredFitter(problem, backend, **checked(state, method=str))
    ranking = kind(problem, plan, fitter, table.reset_index(drop=True), models, coverage, estimates)
    ranking.contest = contests.restored_contest(state["contest"], problem) if state.get("contest") else None
    return ranking
