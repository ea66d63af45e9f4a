"""The stated limits on input. docs/limits.md explains each."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from mixsift.errors import MixsiftError

FORMULA_CHARACTERS = 20_000
FORMULA_NESTING = 30
FORMULA_TERMS = 1_000
COLUMNS = 2_000
EFFECTS_PER_TERM = 24
VISITS = 500
RESIDUAL_PARAMETERS = 500
UNIT_ROWS = 1_000
OUTER_EFFECTS = 2_000
QUADRATURE_POINTS = 101
QUADRATURE_NODES = 200_000
PROPAGATED_LOGITS = 3
RANDOM_STRUCTURES = 20_000
CANDIDATES = 2**62
EXHAUSTIVE_CANDIDATES = 65_536
DEFAULT_TOP = 1_000
TABLE_MODELS = 20
WORD_CELLS = 20_000

_ALWAYS_FITS = 2**28
_CONTROL_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}
"""For versions 2 and 1 of cgroups."""


def available_memory() -> int:
    """Bytes that this process can still allocate, under its container's limit and its address-space cap."""
    import psutil

    available = min([psutil.virtual_memory().available, *_room_in_control_groups()])
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        cap = process.rlimit(psutil.RLIMIT_AS)[0]
        if cap != psutil.RLIM_INFINITY:
            available = min(available, cap - process.memory_info().vms)
    return int(available)


def _room_in_control_groups(root: Path = Path("/")) -> Iterator[int]:
    """What Linux's cgroups, which limit containers and cluster jobs, leave free. psutil does not see them.

    Each group above this process's own limits it too, and idle cached files give way to it.
    """
    listed = root / "proc/self/cgroup"
    for line in listed.read_text().splitlines() if listed.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers not in _CONTROL_FILES:
            continue
        limit, usage, cached = _CONTROL_FILES[controllers]
        for group in (Path(path), *Path(path).parents):
            folder = root / "sys/fs/cgroup" / controllers / group.relative_to("/")
            with suppress(OSError, ValueError):  # The group is not visible from here, or its limit is "max".
                counts = dict(each.split() for each in (folder / "memory.stat").read_text().splitlines())
                free = int((folder / limit).read_text()) - int((folder / usage).read_text())
                yield max(free + int(counts.get(cached, 0)), 0)


def fits_in_memory(size: float) -> bool:
    """Whether `size` bytes can be allocated."""
    return size < _ALWAYS_FITS or size < available_memory()


def require_memory(size: float, what: str) -> None:
    """Refuse `what` before it allocates `size` bytes that are not there."""
    if not fits_in_memory(size):
        raise MixsiftError(
            f"{what} needs about {size / 1e9:,.1f} GB of memory, and {available_memory() / 1e9:,.1f} GB are free."
        )
