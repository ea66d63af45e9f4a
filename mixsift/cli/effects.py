"""The tests, means and contrasts that the flags ask for."""

from typing import Any

import pandas as pd

import mixsift as ms
from mixsift.cli.inputs import Options, named
from mixsift.cli.output import Outcome
from mixsift.data.frames import is_dates, label
from mixsift.errors import MixsiftError
from mixsift.report.document import Section, section_of


def outcome_of(result: Any, options: Options) -> Outcome:
    result = result.tested_by(options.get("df", "auto"))
    more = effect_sections(result, options)
    return Outcome(result, [*result.sections(), *more], more)


def effect_sections(result: Any, options: Options) -> list[Section]:
    """Means, contrasts and marginal effects of a fit, or of a ranking's or a ladder's best model."""
    if not options.keys() & {"means", "contrast", "marginal_effects"}:
        return []
    fit = getattr(result, "best", result)
    if not isinstance(fit, ms.Fit):
        raise MixsiftError("Means, contrasts and marginal effects are for a fit, a ranking or a ladder, not a curve.")

    grid = named(options, "by", "part", "scale", "level") | {
        "weights": "proportional" if "proportional" in options else "equal"
    }
    grid["at"] = {name: _typed(fit, name, texts) for name, texts in options.get("at", ())}
    if "average_responses" in options:
        grid = {"scale": "response"} | grid | {"average": "response"}
    tables = [
        ("Marginal means", ", ".join(each), fit.marginal_means(each, **grid)) for each in options.get("means", ())
    ]
    for name in options.get("contrast", ()):
        control = {column or name: level for column, level in options.get("control", ())} or None
        tables.append(
            ("Contrasts", name, fit.contrast(name, control=control, **grid, **named(options, "across", "adjust")))
        )
    if "marginal_effects" in options:
        tables.append(("Marginal effects", "", fit.marginal_effects(**named(options, "by", "level"))))
    kinds = [kind for kind, _, _ in tables]
    return [section_of(f"{kind} of {name}" if kinds.count(kind) > 1 else kind, table) for kind, name, table in tables]


def _typed(fit: Any, name: str, texts: list[str]) -> list[Any]:
    """The values that `texts` spell, in the type of the column."""
    column = fit.problem.design.frame.get(name)
    if column is None:
        return texts
    if is_dates(column):
        return list(pd.to_datetime(texts, errors="coerce"))
    known = {label(each): each for each in column.dropna().unique().tolist()}
    is_number = pd.api.types.is_any_real_numeric_dtype(column)
    return [known.get(text, pd.to_numeric(text, errors="coerce") if is_number else text) for text in texts]
