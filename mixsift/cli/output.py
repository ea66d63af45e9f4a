"""A result as text, JSON or CSV on standard output, and as files."""

import json
import math
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import mixsift as ms
from mixsift import __version__
from mixsift.arguments import share
from mixsift.cli.inputs import Options
from mixsift.cli.parser import COMMANDS
from mixsift.errors import MixsiftError, unknown
from mixsift.report.document import Section, flat
from mixsift.report.export import EXTENSIONS, export, extension, to_csv
from mixsift.report.result import PAGES, PICTURES, tables_in
from mixsift.report.text import render

_INPUTS, _DESTINATIONS = ("data", "result"), ("checkpoint", "save", "export", "report", "model_table")
_EXTENSIONS = {"export": EXTENSIONS, "model_table": EXTENSIONS, "report": PAGES, "plot": PICTURES}
_NEEDS = {
    "title": ["report"],
    "cluster": ["stability"],
    "check_group": ["check_time"],
    "labels": ["model_table"],
    "by": ["means", "contrast", "marginal_effects"],
    **{name: ["means", "contrast"] for name in ("at", "part", "scale", "proportional", "average_responses")},
    **{name: ["contrast"] for name in ("control", "across", "adjust")},
}
"""Flags that do nothing without one of some others, in a command that has those."""
_ATTRIBUTES = (
    *("formula", "family", "curve", "method", "criterion", "status", "note", "singular", "proven"),
    *("nobs", "n_dropped", "n_candidates", "n_fitted", "n_params", "loglik", "aic", "aicc", "bic", "hqic", "objective"),
    *("coef", "params", "se", "thresholds", "random_sd", "sigma", "dispersion", "shape", "best"),
)


class Outcome(NamedTuple):
    result: Any
    sections: Sequence[Section]
    """What the text shows."""
    more: Sequence[Section] = ()
    """Those of `sections` that are not the result's own."""


def check_requests(options: Options) -> None:
    """Refuse now what would fail after a long search, and a file that would replace another."""
    inputs = [*(options[name] for name in _INPUTS if name in options), *options.get("results", ())]
    taken = {Path(each).expanduser().resolve(): "the input" for each in inputs}
    files = [(name, options[name]) for name in _DESTINATIONS if name in options]
    for name, file in [*files, *(("plot", file) for _, file in options.get("plot", ()))]:
        path, flag = Path(file).expanduser().resolve(), f"--{name.replace('_', '-')}"
        if path in taken:
            raise MixsiftError(f"{flag} {file} would overwrite {taken[path]}.")
        if path.is_dir() or not path.parent.is_dir():
            reason = "it is a folder" if path.is_dir() else f"there is no folder {path.parent}"
            raise MixsiftError(f"Cannot write {file}: {reason}.")
        if name in _EXTENSIONS:
            extension(file, _EXTENSIONS[name])
        taken[path] = f"the file of {flag}"
    if "table" in options and "export" not in options and options.get("format") != "csv":
        raise MixsiftError("--table needs --format csv or --export.")
    offered = {flag.dest: flag.name for group in COMMANDS[options["command"]].groups for flag in group.flags}
    for name, partners in _NEEDS.items():
        if name in options and offered.keys() & partners and not options.keys() & partners:
            raise MixsiftError(f"{offered[name]} needs {' or '.join(offered[each] for each in partners)}.")
    for name in ("level", "confidence_set", "significant"):
        share(f"{name}=", options.get(name, 0.5))


def deliver(outcome: Outcome, options: Options) -> None:
    """Print the result and write its files. A reader that closes the pipe early costs no file."""
    result, form = outcome.result, options.get("format", "text")
    try:
        tables = result.tables() | tables_in(outcome.more) if form != "text" or "export" in options else {}
        if "table" in options and options["table"].lower() not in tables:
            raise unknown("table", options["table"], tables)
        chosen = {name: tables[name] for name in [options["table"].lower()]} if "table" in options else tables
        try:
            facts = _attributes(result) if form == "json" else {}
            print_as(options, outcome.sections, chosen if form == "csv" else tables, facts)
        finally:
            if "export" in options:
                export(chosen, options["export"], outcome.sections if options["command"] == "table" else ())
    finally:
        if "save" in options:
            result.save(options["save"])
        if "report" in options:
            settings = {"title": options.get("title"), "command": options["command_line"]}
            result.report(
                options["report"],
                include={each.title: each for each in outcome.more if each.title != "Importance"},
                **settings,
            )
    if "model_table" in options:
        ms.table(result, labels=dict(options.get("labels", ()))).export(options["model_table"])
    for kind, file in options.get("plot", ()):
        result.save_plot(file, kind)


def print_as(
    options: Options, sections: Sequence[Section], tables: Mapping[str, pd.DataFrame], facts: Mapping[str, Any]
) -> None:
    """Print `sections` as text, the first of `tables` as CSV, or `facts`, `tables` and the paragraphs as JSON."""
    match options.get("format", "text"):
        case "text":
            print(render(sections, shutil.get_terminal_size((160, 24)).columns))
        case "csv":
            sys.stdout.write(to_csv(next(iter(tables.values()))))
        case "json":
            notes = [part for section in sections for part in section.parts if isinstance(part, str)]
            document = {"mixsift": __version__, **facts, "tables": tables, "notes": notes}
            print(json.dumps(_plain(document), indent=1, allow_nan=False))
    sys.stdout.flush()


def _attributes(result: Any) -> dict[str, Any]:
    found = {name: getattr(result, name) for name in _ATTRIBUTES if hasattr(result, name)}
    return found | ({"best": _attributes(found["best"])} if "best" in found else {})


def _plain(value: Any) -> Any:
    """`value` in JSON's types. What is not a finite number is null."""
    match value:
        case str() | bool() | int() | None:
            return value
        case float():
            return value if math.isfinite(value) else None
        case np.generic():
            return _plain(value.item())
        case pd.DataFrame():
            return _plain(flat(value).to_dict("records"))
        case Mapping() | pd.Series():
            return {str(name): _plain(each) for name, each in value.items()}
        case list() | tuple():
            return [_plain(each) for each in value]
    return None if value is pd.NA else str(value)
