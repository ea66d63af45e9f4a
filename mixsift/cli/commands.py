"""From parsed flags to the Python calls."""

from collections.abc import Callable
from typing import Any

import pandas as pd

import mixsift as ms
from mixsift.cli import curves, flags, output
from mixsift.cli.effects import effect_sections, outcome_of
from mixsift.cli.inputs import Options, cluster, data_of, given, model_arguments, named
from mixsift.cli.messages import with_flags
from mixsift.cli.values import one_or_list
from mixsift.data.checks import check_column
from mixsift.data.frames import column, labels
from mixsift.errors import MixsiftError, listing
from mixsift.report.document import Section, Table
from mixsift.report.text import cell


def run(options: Options) -> None:
    if options["command"] in _LISTINGS:
        _LISTINGS[options["command"]](options)
    else:
        output.check_requests(options)
        output.deliver(_ANALYSES[options["command"]](options), options)


def _select(options: Options) -> output.Outcome:
    arguments = given(options, flags.MODELS, flags.SPACE, flags.SEARCH) | model_arguments(options)
    if "family" in arguments:
        arguments["family"] = one_or_list(arguments["family"])
    if len(options["formula"]) > 1 and not all("~" in each for each in options["formula"]):
        raise MixsiftError("Put quotes around each formula, and commas between the items of a list.")
    data = data_of(options)
    with cluster(arguments.pop("executor", None)) as executor:
        ranking = ms.select(one_or_list(options["formula"]), data, executor=executor, **arguments)
    return _checked(_conclude(ranking, options), options, data)


def _conclude(ranking: Any, options: Options) -> output.Outcome:
    """The view of a ranking that the flags ask for, and the conclusions from that view."""
    more, rows = [], options.get("rows", 10)

    if "stability" in options:
        settings = named(options, "seed", "cluster", "level", "n_jobs", "progress")
        more += ranking.stability(options["stability"], **settings).sections(rows)
    if "significant" in options:
        ranking = ranking.significant(options["significant"], **named(options, "n_jobs"))
    if "confidence_set" in options:
        ranking = ranking.confidence_set(options["confidence_set"])
    if named(options, "average", "average_family"):
        family = options.get("average_family", ranking.best.family if len(ranking.problem.families) > 1 else None)
        more[:0] = ranking.average(family=family, **named(options, "level", "n_jobs")).sections()
    if "importance" in options:
        more.insert(0, Section("Importance", [Table(ranking.importance()), f"Candidates: {ranking.scope}."]))
    ranking = ranking.tested_by(options.get("df", "auto"))
    more[:0] = effect_sections(ranking, options)
    return output.Outcome(ranking, [*ranking.sections(rows), *more], more)


def _fit(options: Options) -> output.Outcome:
    arguments = given(options, flags.MODEL) | model_arguments(options)
    data = data_of(options)
    return _checked(outcome_of(ms.fit(options["formula"], data, **arguments), options), options, data)


def _checked(outcome: output.Outcome, options: Options, data: pd.DataFrame | None = None) -> output.Outcome:
    """The outcome with every check of its model, in place of the cheap ones, if a flag asks for them."""
    if not given(options, flags.CHECKS):
        return outcome
    fit = outcome.result.best if isinstance(outcome.result, ms.Selection | ms.Ladder) else outcome.result
    if not isinstance(fit, ms.Fit):
        raise MixsiftError("--check applies to the result of fit, select or build-up.")
    names = {option: options[f"check_{option}"] for option in ("time", "group") if f"check_{option}" in options}
    frame = fit.problem.design.frame if data is None else data
    checks = fit.check(**{option: column(frame, name) for option, name in names.items()})
    return outcome._replace(sections=checks.added_to(outcome.sections), more=[*outcome.more, checks.whole])


def _build_up(options: Options) -> output.Outcome:
    arguments = given(options, flags.FAMILY, flags.LADDER) | model_arguments(options)
    data = data_of(options)
    return _checked(outcome_of(ms.build_up(options["formula"], data, **arguments), options), options, data)


def _show(options: Options) -> output.Outcome:
    result = ms.load(options["result"])
    if isinstance(result, ms.Selection):
        return _checked(_conclude(result, options), options)
    for name in given(options, flags.CONCLUSIONS):
        raise MixsiftError(f"{name}= applies to the result of select, which {options['result']} is not.")
    return _checked(outcome_of(result, options), options)


def _table(options: Options) -> output.Outcome:
    arguments: Options = given(options, flags.TABLE) | {"labels": dict(options.get("labels", ()))}
    found = ms.table(*map(ms.load, options["results"]), **arguments)
    return output.Outcome(found, found.sections())


def _candidates(options: Options) -> None:
    space = ms.candidates(options["formula"], **given(options, flags.SPACE))
    for line in [len(space)] if "count" in options else space:
        print(cell(line))


def _columns(options: Options) -> None:
    data = data_of(options)
    table = pd.DataFrame([_describe(series) for _, series in data.items()])
    problems = [with_flags(each, "columns") for each in table["problem"] if each]
    sections = [Section(f"{len(data):,} rows", [Table(table.drop(columns="problem"))])]
    sections += [Section("Refused if a formula uses them", problems)] * bool(problems)
    output.print_as(options, sections, {"columns": table}, {"rows": len(data)})


def _describe(series: pd.Series) -> dict[str, Any]:
    present, problem = series.dropna(), ""
    if series.dtype.kind in "iuf":
        kind, values = "numbers", f"{present.min():g} to {present.max():g}" * (len(present) > 0)
    else:
        found = labels(present if series.dtype != object else present.map(str))
        kind = "dates or times" if series.dtype.kind in "mM" else "ordered labels" if found.ordered else "labels"
        values = listing(found.used().levels, 6)
    try:
        check_column(series)
    except MixsiftError as error:
        problem = str(error)
    return {
        "column": series.name,
        "holds": kind,
        "missing": len(series) - len(present),
        "values": values,
        "problem": problem,
    }


_ANALYSES: dict[str, Callable[[Options], output.Outcome]] = {
    "select": _select,
    "fit": _fit,
    "build-up": _build_up,
    "curve": curves.run,
    "show": _show,
    "table": _table,
}
_LISTINGS = {"candidates": _candidates, "columns": _columns}
