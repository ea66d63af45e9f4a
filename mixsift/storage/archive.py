"""A ZIP file of one JSON document and its arrays. Reading it runs no code, and allocates no more than it holds."""

import functools
import io
import json
import math
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.lib import format as npy

from mixsift import limits
from mixsift.data.atomic import FilePath, replacing
from mixsift.errors import MixsiftError
from mixsift.storage.values import ARRAY_KINDS, decode, encode

VERSION = 2
_HEADER, _STATE = "header.json", "state.json"
_HEADER_BYTES = 2**16
_JSON_GROWTH, _ARRAY_GROWTH = 30, 3
"""How many bytes of memory one byte of a member can come to take."""
_BROKEN_ZIP = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError)
_BROKEN_CONTENT = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError)


def write(path: FilePath, kind: str, state: dict[str, Any], versions: dict[str, str]) -> None:
    """Save `state`, which is plain data, as a result of `kind`. Equal results give equal bytes."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:

        def add(name: str, content: bytes) -> str:
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
            return name

        def keep(array: np.ndarray) -> str:
            buffer = io.BytesIO()
            npy.write_array(buffer, np.asarray(array, order="C"), version=(1, 0), allow_pickle=False)
            return add(f"arrays/{len(archive.filelist)}.npy", buffer.getvalue())

        add(_HEADER, json.dumps({"format": "mixsift", "version": VERSION, "kind": kind, "versions": versions}).encode())
        add(_STATE, json.dumps(encode(state, keep), allow_nan=False).encode())


def read(path: FilePath) -> tuple[dict[str, Any], dict[str, Any]]:
    """The header and the state of a saved result."""
    try:
        with open(os.path.expanduser(path), "rb") as file:
            if file.read(2) != b"PK":
                raise _foreign(path)
            with blaming(path, *_BROKEN_ZIP), zipfile.ZipFile(file) as archive:
                return _read(archive, path)
    except OSError as error:
        raise MixsiftError(f"Cannot read {path}: {error.strerror or error}.") from None


@contextmanager
def blaming(path: FilePath, *more: type[Exception]) -> Iterator[None]:
    """Report the errors that come of malformed content as damage to the file."""
    broken: tuple[type[Exception], ...] = (*_BROKEN_CONTENT, *more)
    try:
        yield
    except MixsiftError:
        raise
    except broken as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".") or "it ends early"
        raise MixsiftError(f"{path} is damaged or incomplete ({cause}). Restore it from a copy, or refit.") from None


def _foreign(path: FilePath) -> MixsiftError:
    return MixsiftError(f"{path} is not a result saved by mixsift. For a data file, use mixsift.read.")


def _read(archive: zipfile.ZipFile, path: FilePath) -> tuple[dict[str, Any], dict[str, Any]]:
    if _HEADER not in archive.namelist() or archive.getinfo(_HEADER).file_size > _HEADER_BYTES:
        raise _foreign(path)
    header = json.loads(_member(archive, _HEADER))
    if header.get("format") != "mixsift":
        raise _foreign(path)
    if header["version"] > VERSION:
        raise MixsiftError(
            f"{path} has format version {header['version']}, from a newer mixsift; this one reads up to version "
            f"{VERSION}. Upgrade mixsift to load it."
        )
    sizes = (each.file_size * (_JSON_GROWTH if each.filename == _STATE else _ARRAY_GROWTH) for each in archive.filelist)
    limits.require_memory(sum(sizes), f"Loading {path}")
    unread = set(archive.namelist())

    def fetch(name: str) -> np.ndarray:
        unread.remove(name)  # Each member is read once, so the sizes above bound the memory.
        return _array(_member(archive, name))

    return header, json.loads(_member(archive, _STATE), object_hook=functools.partial(decode, fetch=fetch))


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    entry = archive.getinfo(name)
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} is not compressed by deflate")
    with archive.open(entry) as member:
        return member.read(entry.file_size + 1)


def _array(content: bytes) -> np.ndarray:
    """A view of the bytes that are there. `numpy.load` would first allocate whatever shape the header claims."""
    stream = io.BytesIO(content)
    npy.read_magic(stream)
    shape, fortran, dtype = npy.read_array_header_1_0(stream)
    if dtype.kind not in ARRAY_KINDS or math.prod(shape) * dtype.itemsize != len(content) - stream.tell():
        raise ValueError("an array does not match its header")
    flat = np.frombuffer(content, dtype, offset=stream.tell()).astype(dtype.newbyteorder("="))
    return flat.reshape(shape, order="F" if fortran else "C")
