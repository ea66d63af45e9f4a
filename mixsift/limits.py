"""The stated limits on input. docs/limits.md explains each."""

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


def available_memory() -> int:
    """Bytes that this process can still allocate, under its address-space cap if it has one."""
    import psutil

    available = psutil.virtual_memory().available
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        cap = process.rlimit(psutil.RLIMIT_AS)[0]
        if cap != psutil.RLIM_INFINITY:
            available = min(available, cap - process.memory_info().vms)
    return int(available)


def fits_in_memory(size: float) -> bool:
    """Whether `size` bytes can be allocated."""
    return size < _ALWAYS_FITS or size < available_memory()


def require_memory(size: float, what: str) -> None:
    """Refuse `what` before it allocates `size` bytes that are not there."""
    if not fits_in_memory(size):
        raise MixsiftError(
            f"{what} needs about {size / 1e9:,.1f} GB of memory, and {available_memory() / 1e9:,.1f} GB are free."
        )
