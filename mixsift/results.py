"""`load`: a saved result of any kind."""

import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

from mixsift.data.atomic import FilePath
from mixsift.errors import MixsiftError
from mixsift.migrations import migrated
from mixsift.storage import archive

KINDS = {
    "fit": "mixsift.inference.fit:Fit",
    "selection": "mixsift.selection.result:Selection",
    "ladder": "mixsift.selection.ladder_result:Ladder",
    "curve": "mixsift.curves.fit:CurveFit",
    "curve-selection": "mixsift.curves.ranking:CurveSelection",
    "curve-groups": "mixsift.curves.groups:GroupedCurves",
}
"""The class that restores each kind of result."""


def load(path: FilePath, *, functions: Mapping[str, Callable[..., Any]] | None = None, backend: Any = None) -> Any:
    """The result that `save` wrote to `path`. Nothing in the file is run, and nothing is refitted.

    Args:
        path: The file.
        functions: The caller's own functions that the formula uses, as in `fit`. Code is never saved.
        backend: The caller's own backend, if the result came from one and more models are to be fitted.

    Raises:
        MixsiftError: If the file is missing, damaged, or from a newer version of mixsift.
    """
    header, state = archive.read(path)
    with archive.blaming(path):
        if header["kind"] not in KINDS:
            raise MixsiftError(f"{path} holds a {header['kind']!r}, which only a newer mixsift can load.")
        result = pkgutil.resolve_name(KINDS[header["kind"]]).from_state(
            migrated(state, header["version"]), functions or {}
        )
        result.computed_with = {str(name): str(version) for name, version in header["versions"].items()}
    if backend is not None:
        result._supply(backend)
    return result
