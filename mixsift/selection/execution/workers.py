"""Where batches of candidates are scored: on threads, or on the workers of an executor."""

import hashlib
import os
import tempfile
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from mixsift.arguments import whole_number
from mixsift.backends.protocol import Backend, Fitter
from mixsift.errors import MixsiftError
from mixsift.model.estimate import Score
from mixsift.model.predictor import Model
from mixsift.model.problem import Problem
from mixsift.selection.execution.batches import Workers, pack, score_batch, unpack


def thread_count(n_jobs: int | None) -> int:
    if n_jobs is None or n_jobs == -1:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return whole_number("Unless it is -1, for every core, n_jobs", n_jobs, 1)


@contextmanager
def threads(count: int) -> Iterator[ThreadPoolExecutor]:
    """A pool that drops its waiting work on the way out, so that Ctrl-C is prompt."""
    pool = ThreadPoolExecutor(count, "mixsift")
    try:
        yield pool
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def open_workers(
    problem: Problem, backend: Backend, fitter: Fitter, executor: Any, n_jobs: int | None
) -> AbstractContextManager[Workers | None]:
    """The workers for one search, or None to score in the calling thread. A user's executor is left running."""
    count = thread_count(n_jobs)
    if executor is None:
        return _own_threads(fitter, count) if count > 1 else nullcontext()
    if hasattr(executor, "register_plugin"):
        from mixsift.selection.execution.cluster import dask_workers

        return dask_workers(executor, pack(problem, backend))
    if isinstance(executor, type) or not hasattr(executor, "submit"):
        raise MixsiftError(f"executor must be a Dask Client or a concurrent.futures executor, not {executor!r}.")
    count = max(count, getattr(executor, "_max_workers", None) or 1)
    if isinstance(executor, ThreadPoolExecutor):
        return nullcontext(Workers(count, lambda models: executor.submit(score_batch, fitter, models)))
    return _processes(executor, count, pack(problem, backend))


@contextmanager
def _own_threads(fitter: Fitter, count: int) -> Iterator[Workers]:
    with threads(count) as pool:
        yield Workers(count, lambda models: pool.submit(score_batch, fitter, models))


@contextmanager
def _processes(executor: Executor, count: int, job: bytes) -> Iterator[Workers]:
    """An executor cannot address one worker, so each fetches the job from a file, or else asks for it."""
    digest = hashlib.sha256(job).hexdigest()
    with tempfile.TemporaryDirectory(prefix="mixsift-", ignore_cleanup_errors=True) as folder:
        path = os.path.join(folder, "job")
        Path(path).write_bytes(job)
        yield Workers(
            count,
            lambda models: executor.submit(_score_in_process, digest, path, models),
            lambda models: executor.submit(_score_in_process, digest, job, models),
        )


_KEPT_FITTERS = 2
_fitters: dict[str, Fitter] = {}
_preparing = threading.Lock()


def _score_in_process(digest: str, source: str | bytes, models: Sequence[Model]) -> list[Score] | None:
    with _preparing:
        if digest not in _fitters:
            try:
                packed = source if isinstance(source, bytes) else Path(source).read_bytes()
            except OSError:
                return None
            if hashlib.sha256(packed).hexdigest() != digest:
                return None
            if len(_fitters) == _KEPT_FITTERS:
                del _fitters[next(iter(_fitters))]
            _fitters[digest] = unpack(packed)
        fitter = _fitters[digest]
    return score_batch(fitter, models)
