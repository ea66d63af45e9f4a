"""The data, backend and cluster that the flags describe."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd

import mixsift as ms
from mixsift.cli import flags
from mixsift.cli.messages import say, with_flags
from mixsift.data.declarations import Declarations, make_factors, mask_missing
from mixsift.errors import MixsiftError

Options = dict[str, Any]
_CONNECT_SECONDS = 10


def given(options: Options, *groups: flags.Group) -> Options:
    """The values of the flags of `groups` that the user gave, under their Python names."""
    return {flag.dest: options[flag.dest] for group in groups for flag in group.flags if flag.dest in options}


def named(options: Options, *names: str) -> Options:
    """Those of `names` that the user gave."""
    return {name: options[name] for name in names if name in options}


def data_of(options: Options) -> pd.DataFrame:
    source, layout = options["data"], given(options, flags.FILE)
    missing: dict[str | None, list[str]] = {}
    for name, values in options.get("missing", ()):
        missing.setdefault(name, []).extend(values)
    declared = {
        "factors": options.get("factors", ()),
        "levels": dict(options.get("levels", ())),
        "ordered": dict(options.get("ordered", ())),
        "references": {name: level for name, level in options.get("reference", ()) if name},
        "missing": missing,
    }
    if not source.startswith("example:"):
        frame = ms.read(source, **layout, **declared)
        for note in frame.attrs.get("notes", ()):
            say(with_flags(note, options["command"]))
        return frame
    if layout:
        raise MixsiftError(f"{next(iter(layout))}= is for files, not for examples.")
    frame, declarations = ms.example(source.removeprefix("example:")), Declarations.of(**declared)
    mask_missing(frame, declarations)
    make_factors(frame, declarations)
    return frame


def model_arguments(options: Options) -> Options:
    """The `backend` and `reference` arguments, which several flags make up."""
    references = dict(options.get("reference", ()))
    found: Options = {"reference": references[None]} if None in references else {}
    settings = given(options, flags.BACKEND, flags.RANKING_BY_PYMC)
    name = settings.pop("backend", "quadrature" if "points" in settings else "auto").lower()
    if options.get("criterion", "").lower() == "cv" and name != "pymc":
        found |= {option: settings.pop(option) for option in ("seed", "leave_out") if option in settings}
    if "stability" in options and name != "pymc":
        settings.pop("seed", None)
    if not settings:
        return found | {"backend": name}
    kind = {"quadrature": "Quadrature", "pymc": "PyMC"}.get(name)
    accepted = [field.name for field in dataclasses.fields(getattr(ms, kind))] if kind else []
    for setting in settings:
        if setting not in accepted:
            raise MixsiftError(f"{setting}= needs backend='{'quadrature' if setting == 'points' else 'pymc'}'.")
    if "priors" in settings:
        settings["priors"] = dict(settings["priors"])
    return found | {"backend": getattr(ms, str(kind))(**settings)}


@contextmanager
def cluster(address: str | None) -> Iterator[Any]:
    """A client of the Dask scheduler at `address`, if there is one."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise MixsiftError(
            '--scheduler needs Dask. Install it from the project\'s folder: pip install ".[all]"'
        ) from None
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise MixsiftError(f"No Dask scheduler answers at {address}: {error}") from None
    with client:
        if not client.nthreads():
            say(f"Waiting for a worker to join {address}.")
        yield client
