"""Problems, estimates and fits as plain data. docs/saved-results.md lists the keys, which are a promise."""

from typing import Any

import numpy as np

from mixsift import limits
from mixsift.data.frames import anonymised
from mixsift.formulas.design import Design
from mixsift.formulas.terms import Bar, Formula, Part, Repeated
from mixsift.formulas.variables import Functions
from mixsift.inference.fitted import Toolkit
from mixsift.model.estimate import PROPAGATED, Estimate
from mixsift.model.parameters import Parameters
from mixsift.model.predictor import Model
from mixsift.model.problem import Problem
from mixsift.results.saving.standins import Loader, recorded_calls, restored_functions
from mixsift.storage.values import checked, scalar


def formula_state(formula: Formula) -> dict[str, Any]:
    """The terms go beside the text, which does not fix whether an interaction is named `a:b` or `b:a`."""
    return {
        "text": str(formula),
        "response": formula.response,
        "fixed": formula.fixed,
        "random": [bar._asdict() for bar in formula.bars],
        "offsets": formula.offsets,
        "parts": [part._asdict() for part in formula.parts],
        **({"repeated": formula.repeated._asdict()} if formula.repeated else {}),
        **({"known": formula.known} if formula.known else {}),
    }


def restored_formula(state: dict[str, Any]) -> Formula:
    def restored(kind: Any, fields: dict[str, Any]) -> Any:
        return kind(**{name: as_tuples(value) for name, value in fields.items()})

    bars, parts = (
        tuple(restored(kind, each) for each in state.get(key, ())) for kind, key in ((Bar, "random"), (Part, "parts"))
    )
    formula = Formula(state["response"], as_tuples(state["fixed"]), bars, tuple(state["offsets"]), parts)
    repeated = restored(Repeated, state["repeated"]) if "repeated" in state else None
    formula = formula._replace(repeated=repeated, known=str(state.get("known", "")))
    if str(formula) != state["text"]:
        raise ValueError("a formula does not match its terms")
    return formula


def as_tuples(value: Any) -> Any:
    return tuple(map(as_tuples, value)) if isinstance(value, list) else value


def credit(design: Design) -> str | None:
    """Where the data come from, if their frame said so in `attrs["credit"]`."""
    found = next(iter(design.variables.source.values())).attrs.get("credit")
    return None if found is None else str(found)


def problem_state(problem: Problem) -> dict[str, Any]:
    design = problem.design
    return {
        "formula": formula_state(design.formula),
        "listed": [formula_state(each) for each in problem.formulas],
        "families": list(problem.families),
        "rows": anonymised(design.frame, str(design.formula)),
        "empty_categories": design.empty_categories,
        "weights": design.weights,
        "weights_name": design.weights_name,
        "n_dropped": design.n_dropped,
        "positions": design.variables.positions if design.n_dropped else None,
        "missing": design.missing,
        "credit": credit(design),
        "calls": recorded_calls(design),
        "search": problem.search,
        "reml": problem.reml,
        "correlated_logits": problem.correlated_logits,
        "event": scalar(problem.response.event),
        "reference": scalar(problem.response.reference),
    }


def restored_problem(state: dict[str, Any], functions: Functions) -> Problem:
    rows = state["rows"]
    if state["credit"] is not None:
        rows.attrs["credit"] = state["credit"]
    formula, functions = restored_formula(state["formula"]), restored_functions(state["calls"], functions)
    design = Design(formula, rows, state["weights"], functions, checked=False)
    if design.n_dropped:
        raise ValueError("some of its rows are incomplete")
    vars(design).update(checked(state, n_dropped=int, weights_name=str | None, missing=dict))
    if (positions := state.get("positions")) is not None:
        design.variables.positions = np.asarray(positions, np.int64).reshape(design.n)
    design.empty_categories = tuple(map(str, state["empty_categories"]))
    options = checked(state, search=bool, reml=bool, correlated_logits=bool, event=object, reference=object)
    return Problem(design, state["families"], formulas=[restored_formula(each) for each in state["listed"]], **options)


def model_state(model: Model) -> dict[str, Any]:
    return {"formula": formula_state(model.formula), "family": model.family}


def restored_model(state: dict[str, Any]) -> Model:
    return Model(restored_formula(state["formula"]), state["family"])


def _names(problem: Problem, model: Model) -> dict[str, Any]:
    return {
        "coefficients": problem.coefficient_names(model),
        "extra": list(problem.family(model).extra_names),
        "blocks": Parameters(problem, model).effects,
    }


def estimate_state(problem: Problem, model: Model, estimate: Estimate, toolkit: Toolkit) -> dict[str, Any]:
    kind = next((name for name, each in toolkit.estimate_kinds.items() if isinstance(estimate, each)), None)
    given = estimate.columns or {}
    columns = {name: each if isinstance(each, np.ndarray) else scalar(each) for name, each in given.items()}
    return {
        "names": _names(problem, model),
        "loglik": float(estimate.loglik),
        "coef": np.asarray(estimate.coef, float),
        "vcov": np.asarray(estimate.vcov, float),
        "extra": np.asarray(estimate.extra, float),
        "factors": [np.asarray(each, float) for each in estimate.factors],
        **({} if estimate.residual is None else {"residual": np.array(estimate.residual, float)}),
        "status": estimate.status,
        "note": estimate.note,
        "singular": bool(estimate.singular),
        "separated": estimate.separated,
        "points": int(estimate.points),
        "columns": columns or None,
        "more": {"kind": kind, "state": estimate.to_state()} if kind else None,  # type: ignore[attr-defined]
    }


def restored_estimate(state: dict[str, Any], problem: Problem, model: Model, toolkit: Toolkit) -> Estimate:
    names = _names(problem, model)
    sizes = [(len(names["coefficients"]),), (len(names["extra"]),), *((len(each),) * 2 for each in names["blocks"])]
    shapes = [each.shape for each in (state["coef"], state["extra"], *state["factors"])]
    rows, columns = state["vcov"].shape
    if names != state["names"] or shapes != sizes or not rows == columns >= len(state["coef"]):
        raise ValueError("its estimates do not match its formula and rows")
    fields = checked(state, loglik=float, status=str, note=str, singular=bool, points=int, columns=dict | None)
    fields |= {name: state[name] for name in ("coef", "vcov", "extra")}
    fields |= {"factors": tuple(state["factors"]), "separated": tuple(range(rows)[at] for at in state["separated"])}
    if term := model.formula.repeated:
        fields["residual"] = state["residual"]
        if state["residual"].shape != problem.visits.structure(term.structure).decaying(0).shape:
            raise ValueError("its residual covariance does not match its visits")
    if not PROPAGATED <= fields["points"] <= limits.QUADRATURE_POINTS:
        raise ValueError("its number of quadrature points is out of range")
    if state["more"] is None:
        return Estimate(**fields)
    restored: Estimate = toolkit.estimate_kinds[state["more"]["kind"]].from_state(state["more"]["state"], **fields)
    return restored


def restored_fit(own: dict[str, Any], problem: Problem, shared: dict[str, Any], loader: Loader) -> Any:
    """The fit whose model and estimate are in `own`, and whose method and backend are in `shared`."""
    model, toolkit = restored_model(own["model"]), loader.toolkit
    estimate = restored_estimate(own["estimate"], problem, model, toolkit)
    return toolkit.fit(problem, model, estimate, str(shared["method"]), loader.restored_backend(shared["backend"]))
