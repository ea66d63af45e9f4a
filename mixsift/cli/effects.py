"""The tests, means and contrasts that the flags ask for."""

from typing import Any

from mixsift.cli.inputs import Options
from mixsift.cli.output import Outcome
from mixsift.report.document import Section


def outcome_of(result: Any, options: Options) -> Outcome:
    result = result.tested_by(options.get("df", "auto"))
    more = effect_sections(result, options)
    return Outcome(result, [*result.sections(), *more], more)


def effect_sections(result: Any, options: Options) -> list[Section]:
    return []
