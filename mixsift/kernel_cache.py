"""Where compiled kernels are kept between runs.

numba's own cache needs a writable folder, and keeps one unlocked index for all of a function's signatures, which two
processes can leave pointing at the wrong code. Here each compiled kernel is one file, named by a digest of all that
it depends on and put in place in one step, so a file is either absent or right.
"""

import functools
import hashlib
import inspect
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, compiler, serialize
from numba.misc.appdirs import user_cache_dir

from mixsift.data.atomic import replacing
from mixsift.errors import MixsiftError

_PACKAGE = Path(__file__).parent
_SHARED_SOURCES = (_PACKAGE / "compiled.py", _PACKAGE / "families" / "elementary.py")


def folders() -> list[Path]:
    """Where kernels are looked for. A new one goes to the first of these that can be written to."""
    chosen = numba.config.CACHE_DIR
    if chosen:
        return [Path(chosen) / "mixsift"]
    return [_PACKAGE / "__pycache__" / "kernels", Path(user_cache_dir("mixsift", False))]


class KernelCache(caching.NullCache):
    """The cache of one function. Where nothing can be written, each process compiles for itself."""

    def __init__(self, function: Callable[..., Any], variant: object = "", source: str | None = None) -> None:
        self._function, self._variant = function, variant
        self._files = [Path(each) for each in (inspect.getfile(function), source) if each]

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        name = self._file_name(sig, target_context.codegen())
        for folder in folders():
            with suppress(OSError):
                return compiler.CompileResult._rebuild(target_context, *pickle.loads((folder / name).read_bytes()))
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        for folder in folders():
            with suppress(OSError, MixsiftError):
                folder.mkdir(parents=True, exist_ok=True)
                with replacing(folder / self._file_name(sig, cres.codegen)) as file:
                    file.write(serialize.dumps(cres._reduce()))
                return

    def _file_name(self, signature: Any, codegen: Any) -> str:
        function = self._function
        platform = numba.__version__, sys.implementation.cache_tag, codegen.magic_tuple()
        key = function.__module__, function.__qualname__, self._variant, str(signature), platform
        digest = hashlib.sha256(repr(key).encode() + b"".join(map(_source_digest, self._files)))
        return f"{function.__name__}-{digest.hexdigest()[:24]}.nbc"


@functools.cache
def _source_digest(file: Path) -> bytes:
    """Of the files in a kernel's folder or in `kernels` around it, and of the others whose kernels it may call."""
    own = [file.parent, *(each for each in file.parents[1:2] if each.name == "kernels")]
    sources = (each.read_bytes() for each in (*_SHARED_SOURCES, *sorted(f for at in own for f in at.glob("*.py"))))
    return hashlib.sha256(b"".join(sources)).digest()
