"""Gives a method of a fit the option `selection`."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from mixsift.arguments import one_of
from mixsift.inference.fitted import Fitted, ignoring_selection
from mixsift.selection.conclusions.contest import SELECTIONS

T = TypeVar("T")
_HELP = 'The winner of a search allows for that search; `selection="ignore"` gives its plain tests and intervals.'


def selective(method: Callable[..., T]) -> Callable[..., T]:
    @functools.wraps(method)
    def with_option(fit: Fitted, *arguments: Any, selection: str = "adjust", **options: Any) -> T:
        one_of("selection", selection, SELECTIONS)
        return method(ignoring_selection(fit) if selection == "ignore" and fit.search else fit, *arguments, **options)

    signature, option = inspect.signature(method), inspect.signature(with_option, follow_wrapped=False).parameters
    parameters = sorted([*signature.parameters.values(), option["selection"]], key=lambda each: each.kind)
    vars(with_option)["__signature__"] = signature.replace(parameters=parameters)
    with_option.__doc__ = f"{inspect.getdoc(method)}\n\n{_HELP}"
    return with_option
