"""`load`: a saved result of any kind."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from mixsift.api.toolkit import TOOLKIT
from mixsift.data.atomic import FilePath
from mixsift.errors import MixsiftError
from mixsift.results.curve import CurveFit
from mixsift.results.curve_groups import GroupedCurves
from mixsift.results.curve_mixed import MixedCurveFit
from mixsift.results.curve_mixed_selection import MixedCurveSelection
from mixsift.results.curve_selection import CurveSelection
from mixsift.results.fit import restored_fit
from mixsift.results.ladder import restored_ladder
from mixsift.results.saving.migrations import migrated
from mixsift.results.saving.rankings import restored_ranking
from mixsift.results.saving.standins import Loader
from mixsift.results.selection import Selection
from mixsift.storage import archive

KINDS: dict[str, Callable[[dict[str, Any], Loader], Any]] = {
    "fit": restored_fit,
    "selection": functools.partial(restored_ranking, Selection),
    "ladder": restored_ladder,
    "curve": CurveFit.from_state,
    "curve-selection": CurveSelection.from_state,
    "curve-groups": GroupedCurves.from_state,
    "mixed-curve": MixedCurveFit.from_state,
    "mixed-curve-selection": MixedCurveSelection.from_state,
}
"""What restores each kind of result."""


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
        result = KINDS[header["kind"]](migrated(state, header["version"]), Loader(TOOLKIT, functions or {}, backend))
        result.computed_with = {str(name): str(version) for name, version in header["versions"].items()}
    return result
