"""Writes a file whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeAlias

from mixsift.errors import MixsiftError

FilePath: TypeAlias = str | os.PathLike[str]


@contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """A file that takes the place of `path`, with its permissions, once the block has ended without an error."""
    target = Path(os.path.realpath(os.path.expanduser(path)))
    draft = target.parent / f".mixsift-{secrets.token_hex(8)}.tmp"
    try:
        if target.exists() and not target.is_file():
            raise MixsiftError(f"Cannot write {path}: it is a folder or a device, not a file.")
        if not target.parent.is_dir():
            raise MixsiftError(f"Cannot write {path}: there is no folder {target.parent}.")
        try:
            with draft.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise MixsiftError(f"Cannot write {path}: {error.strerror or error}.") from None
