"""A SQLite file of the batches that a search has scored.

A search asks for the same batches in the same order each time, pruned or not, so to resume is to run
it again and answer from the file. Each batch is one transaction.
"""

import json
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from mixsift.backends.protocol import Backend
from mixsift.errors import MixsiftError
from mixsift.model.estimate import Score
from mixsift.model.predictor import Model
from mixsift.model.problem import Problem
from mixsift.selection.execution.fingerprint import digest, settings
from mixsift.selection.ranking import Plan

_MARK = b"MXSF"
"""SQLite's application id, at byte 68 of the file."""
_WAIT_SECONDS = 30
_SETTINGS = "SELECT name, digest FROM settings"


def claim(path: str | os.PathLike[str] | None, problem: Problem, plan: Plan) -> None:
    """Start a checkpoint for this search at `path`, or make sure that the one there is this search's."""
    if path is None:
        return
    wanted = settings(problem, plan)
    with _blaming(path), closing(_connect(path)) as database:
        database.execute("BEGIN IMMEDIATE")
        if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
            database.execute(f"PRAGMA application_id = {int.from_bytes(_MARK)}")
            database.execute("CREATE TABLE settings (name TEXT PRIMARY KEY, digest TEXT)")
            database.execute("CREATE TABLE batches (digest TEXT PRIMARY KEY, scores TEXT)")
        if not database.execute("SELECT 1 FROM batches").fetchone():
            database.executemany("INSERT OR REPLACE INTO settings VALUES (?, ?)", wanted.items())
        recorded = dict(database.execute(_SETTINGS))
        database.execute("COMMIT")
    differing = [name for name in wanted if recorded.get(name) != wanted[name]]
    if differing:
        raise MixsiftError(
            f"The checkpoint {path} is from a search that differs in its {differing[0]}. "
            "Give another path, or delete the file to start again."
        )


class Checkpoint:
    """The batches that one backend has scored, in a file that `claim` has accepted."""

    def __init__(self, path: str | os.PathLike[str], backend: Backend, method: str) -> None:
        self._path = path
        with _blaming(path):
            self._database = _connect(path)
            self._scorer = digest((dict(self._database.execute(_SETTINGS)), backend, method))

    def close(self) -> None:
        self._database.close()

    def recall(self, models: Sequence[Model]) -> list[Score] | None:
        with _blaming(self._path):
            row = self._database.execute("SELECT scores FROM batches WHERE digest = ?", [self._key(models)]).fetchone()
            return row and [Score(*each) for each in json.loads(row[0], object_hook=_decoded)]

    def record(self, models: Sequence[Model], scores: Sequence[Score]) -> None:
        text = json.dumps(scores, default=_encoded)
        with _blaming(self._path):
            self._database.execute("INSERT OR IGNORE INTO batches VALUES (?, ?)", [self._key(models), text])

    def _key(self, models: Sequence[Model]) -> str:
        return digest(self._scorer + repr(list(models)))


def _connect(path: str | os.PathLike[str]) -> sqlite3.Connection:
    if not isinstance(path, str | os.PathLike):
        raise MixsiftError(f"checkpoint must be the path of a file, not {path!r}.")
    file = Path(path).expanduser().absolute()
    if file.exists() and not (file.is_file() and _is_ours(file)):
        raise MixsiftError(f"{path} exists and is not a mixsift checkpoint, so it is left alone. Give another path.")
    return sqlite3.connect(file, timeout=_WAIT_SECONDS, isolation_level=None)


def _is_ours(file: Path) -> bool:
    """An empty file is what a search leaves when it is killed at its very start."""
    with file.open("rb") as opened:
        header = opened.read(72)
    return not header or (header.startswith(b"SQLite format 3\0") and header[68:] == _MARK)


@contextmanager
def _blaming(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError, json.JSONDecodeError) as error:
        raise MixsiftError(f"The checkpoint {path} cannot be used: {error}.") from error


def _encoded(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return {"ndarray": value.tolist(), "dtype": value.dtype.str}
    if isinstance(value, np.generic):
        return value.item()
    raise MixsiftError(f"A checkpoint holds numbers, text and arrays, but a score has a {type(value).__name__}.")


def _decoded(found: dict[str, Any]) -> Any:
    return np.array(found["ndarray"], found["dtype"]) if found.keys() == {"ndarray", "dtype"} else found
