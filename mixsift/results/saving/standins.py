"""Code is never saved. These stand in for a user's functions and backend in a loaded result."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from mixsift.backends.protocol import Backend, Fitter
from mixsift.errors import MixsiftError
from mixsift.formulas.design import Design
from mixsift.formulas.variables import Functions, Variables
from mixsift.inference.fitted import Toolkit
from mixsift.model.problem import Problem
from mixsift.storage.values import ARRAY_KINDS, encode


def recorded_calls(design: Design) -> list[dict[str, Any]]:
    """Each call that the formula makes to a function of the user's on the fitted rows, with its result."""
    calls = []

    def record(name: str, /, *arguments: Any, **keywords: Any) -> Any:
        call = {"arguments": list(map(_plain, arguments)), "keywords": {key: _plain(keywords[key]) for key in keywords}}
        result = design.variables.functions[name](*arguments, **keywords)
        calls.append({"function": name, **call, "result": _plain(result)})
        return result

    if design.variables.functions:
        recorders = {name: functools.partial(record, name) for name in design.variables.functions}
        variables, formula = Variables(design.variables.source, np.ones(design.n, bool), recorders), design.formula
        for name in (formula.response, *formula.predictors, *formula.every_offset, *formula.of_residuals):
            variables[name]
        for group in formula.groups:
            variables.group(group)
    return calls


def _plain(value: Any) -> Any:
    array = np.array(value)
    return array if array.ndim and array.dtype.kind in ARRAY_KINDS else array.tolist()


def _same(first: Any, second: Any) -> bool:
    first, second = np.asarray(first), np.asarray(second)
    if first.shape == second.shape and first.dtype.kind == second.dtype.kind == "f":
        return np.allclose(first, second, rtol=1e-9, atol=0, equal_nan=True)
    return np.array_equal(first, second)


def restored_functions(calls: list[dict[str, Any]], given: Functions) -> dict[str, Callable[..., Any]]:
    """The functions `given`, checked against `calls`, and for each other one a replay of its recorded results."""
    for call in calls:
        name = call["function"]
        if name in given:
            arguments = [np.array(each) if np.ndim(each) else each for each in call["arguments"]]
            if not _same(given[name](*arguments, **call["keywords"]), call["result"]):
                raise MixsiftError(f"The function {name} gives other values than it did when the model was fitted.")
    return {call["function"]: functools.partial(_replay, call["function"], calls) for call in calls} | dict(given)


def _replay(name: str, calls: list[dict[str, Any]], /, *arguments: Any, **keywords: Any) -> Any:
    for call in calls:
        alike = (call["function"], len(call["arguments"]), list(call["keywords"])) == (
            name,
            len(arguments),
            list(keywords),
        )
        recorded = [*call["arguments"], *call["keywords"].values()]
        if alike and all(map(_same, recorded, [*arguments, *keywords.values()])):
            return call["result"]
    raise MixsiftError(
        f"new rows need your function {name}, and code is not saved. Use load(path, functions={{{name!r}: ...}})."
    )


class AbsentBackend(NamedTuple):
    """A backend that was the user's own code."""

    name: str

    def prepare(self, problem: Problem) -> Fitter:
        raise MixsiftError(
            f"This needs a new fit by your backend {self.name}, and code is not saved. Use load(path, backend=...)."
        )


def backend_state(backend: Backend) -> dict[str, Any]:
    """The name of one of mixsift's backends, with the options that are not at their defaults; or only a class name."""
    kind = type(backend)
    if isinstance(backend, AbsentBackend):
        return {"name": None, "class": backend.name, "options": {}}
    if kind.__module__.startswith("mixsift.") and dataclasses.is_dataclass(backend):
        given, usual = dataclasses.asdict(backend), dataclasses.asdict(kind())
        options = {name: value for name, value in given.items() if value != usual[name]}
        if _is_plain(options):
            name = "auto" if kind.__name__ == "Automatic" else kind.__name__.lower()
            return {"name": name, "class": kind.__name__, "options": options}
    return {"name": None, "class": kind.__name__, "options": {}}


def _is_plain(options: Mapping[str, Any]) -> bool:
    try:
        encode(options, str)
    except TypeError:
        return False
    return True


class Loader(NamedTuple):
    """What a saved result needs from outside its file."""

    toolkit: Toolkit
    functions: Functions
    backend: Backend | None
    """The user's own, if they have handed it in."""

    def restored_backend(self, state: dict[str, Any]) -> Backend:
        if state["name"] is None:
            return self.backend or AbsentBackend(str(state["class"]))
        backend: Backend = type(self.toolkit.resolve(str(state["name"])))(**state["options"])
        return backend
