"""From parsed flags to the Python calls."""

from collections.abc import Callable
from typing import Any

import pandas as pd

import mixsift as ms
from mixsift.cli import flags, output
from mixsift.cli.inputs import Options, cluster, data_of, given, model_arguments
from mixsift.cli.messages import with_flags
from mixsift.cli.values import one_or_list
from mixsift.data.checks import check_column
from mixsift.data.frames import labels
from mixsift.errors import MixsiftError, listing
from mixsift.report.document import Section, Table
from mixsift.report.text import cell


def run(options: Options) -> None:
    if options["command"] in _LISTINGS:
        _LISTINGS[options["command"]](options)
    else:
        output.check_destinations(options)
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
    return _conclude(ranking, options)


def _conclude(ranking: Any, options: Options) -> output.Outcome:
    """The view of a ranking that the flags ask for, and the conclusions from that view."""
    more = []
    if "stability" in options:
        settings = {name: options[name] for name in ("seed", "n_jobs", "progress") if name in options}
        more += ranking.stability(options["stability"], **settings).sections()
    if "significant" in options:
        ranking = ranking.significant(options["significant"])
    if "confidence_set" in options:
        ranking = ranking.confidence_set(options["confidence_set"])
    if "average" in options:
        more[:0] = ranking.average().sections()
    if "importance" in options:
        more.insert(0, Section("Importance", [Table(ranking.importance()), f"Candidates: {ranking.scope}."]))
    return output.Outcome(ranking, [*ranking.sections(options.get("rows", 10)), *more], more)


def _fit(options: Options) -> output.Outcome:
    arguments = given(options, flags.MODEL) | model_arguments(options)
    return output.Outcome.of(ms.fit(options["formula"], data_of(options), **arguments))


def _build_up(options: Options) -> output.Outcome:
    arguments = given(options, flags.FAMILY) | model_arguments(options)
    return output.Outcome.of(ms.build_up(options["formula"], data_of(options), **arguments))


def _curve(options: Options) -> output.Outcome:
    raise MixsiftError("TODO")


def _show(options: Options) -> output.Outcome:
    result = ms.load(options["result"])
    if isinstance(result, ms.Selection):
        return _conclude(result, options)
    for name in given(options, flags.CONCLUSIONS):
        raise MixsiftError(f"{name}= applies to the result of select, which {options['result']} is not.")
    return output.Outcome.of(result)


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
    "curve": _curve,
    "show": _show,
}
_LISTINGS = {"candidates": _candidates, "columns": _columns}
