"""The `curve` command: one fit or a ranking, as the flags imply."""

from typing import Any

import pandas as pd

import mixsift as ms
from mixsift.cli import flags, output
from mixsift.cli.inputs import Options, cluster, data_of, given, model_arguments
from mixsift.cli.values import one_or_list
from mixsift.errors import MixsiftError
from mixsift.report.document import Section, Table


def run(options: Options) -> output.Outcome:
    data, arguments = data_of(options), given(options, flags.CURVES, flags.MIXED_CURVES) | model_arguments(options)
    for name in ("points", "derived", "select", "average"):
        arguments.pop(name, None)
    curves = arguments.pop("curves", [])
    arguments |= {name: dict(arguments[name]) for name in ("start", "bounds", "covariates") if name in arguments}
    arguments |= {"error": one_or_list(options["error"])} if "error" in options else {}
    if _is_ranking(options, data):
        for name in arguments.keys() & {"start", "bounds", "by"}:
            raise MixsiftError(f"--{name} is for one curve. Name it with --curve, or write it out in the formula.")
        with cluster(arguments.pop("executor", None)) as executor:
            named = one_or_list(curves or ["all"])
            result = ms.select_curve(options["formula"], data, named, executor=executor, **arguments)
    else:
        for name in arguments.keys() & {"criterion", "n_jobs", "executor", "progress"}:
            raise MixsiftError(f"{name}= ranks several curves, and this is one.")
        result = ms.fit_curve(options["formula"], data, *curves, **arguments)
    more = _requested(result, options)
    return output.Outcome(result, [*result.sections(), *more], more)


def _is_ranking(options: Options, data: pd.DataFrame) -> bool:
    from mixsift.curves.catalogue import CLASSES
    from mixsift.curves.specification import has_parameters

    curves, errors, right = options.get("curves", []), options.get("error", []), options["formula"].partition("~")[2]
    if "select" in options or len(curves) > 1 or len(errors) > 1 or "all" in errors:
        return True
    return curves[0] in CLASSES if curves else not (right.strip() and has_parameters(right.strip(), data))


def _requested(result: Any, options: Options) -> list[Section]:
    more = []
    if "derived" in options:
        fit = getattr(result, "best", result)
        if not hasattr(fit, "derived"):
            raise MixsiftError("--derived cannot go with --by.")
        more.append(Section("Derived", [Table(fit.derived(dict(options["derived"])))]))
    if "average" in options:
        if not hasattr(result, "average"):
            raise MixsiftError("--average needs a ranking with --random, --covariate or --error.")
        more += result.average().sections()
    return more
