"""Where batches of candidates are scored: on threads, or on the workers of an executor."""

import hashlib
import math
import os
import pickle
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from mixsift.arguments import whole_number
from mixsift.backends.problem import Model, Problem
from mixsift.backends.protocol import Backend, Fitter, Score
from mixsift.errors import MixsiftError

Submit = Callable[[Sequence[Model]], Future[Any]]


class Workers(NamedTuple):
    """Somewhere to send batches."""

    size: int
    submit: Submit
    """The future holds the scores, or None if the worker could not get the data."""
    submit_with_data: Submit | None = None


def score_batch(fitter: Fitter, models: Sequence[Model]) -> list[Score]:
    """The fitter's scores. An error fails only the model that raised it, and a score that is no number fails."""
    try:
        scores = list(fitter.score(models))
    except Exception as error:  # noqa: BLE001 - one failure never stops a search, whatever a backend raises
        if len(models) > 1:
            return [score_batch(fitter, [model])[0] for model in models]
        return [Score.failed(str(error) if isinstance(error, MixsiftError) else f"{type(error).__name__}: {error}")]
    if len(scores) != len(models):
        raise MixsiftError(f"The backend returned {len(scores)} scores for {len(models)} models.")
    return [
        each if math.isfinite(each.loglik) or each.status == "failed" else Score.failed("The likelihood is not finite.")
        for each in scores
    ]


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


def hire(
    problem: Problem, backend: Backend, fitter: Fitter, executor: Any, n_jobs: int | None
) -> AbstractContextManager[Workers | None]:
    """The workers for one search, or None to score in the calling thread. A user's executor is left running."""
    count = thread_count(n_jobs)
    if executor is None:
        return _own_threads(fitter, count) if count > 1 else nullcontext()
    if hasattr(executor, "register_plugin"):
        from mixsift.selection.cluster import dask_workers

        return dask_workers(executor, _pack(problem, backend))
    if isinstance(executor, type) or not hasattr(executor, "submit"):
        raise MixsiftError(f"executor must be a Dask Client or a concurrent.futures executor, not {executor!r}.")
    count = max(count, getattr(executor, "_max_workers", None) or 1)
    if isinstance(executor, ThreadPoolExecutor):
        return nullcontext(Workers(count, lambda models: executor.submit(score_batch, fitter, models)))
    return _processes(executor, count, _pack(problem, backend))


@contextmanager
def _own_threads(fitter: Fitter, count: int) -> Iterator[Workers]:
    with threads(count) as pool:
        yield Workers(count, lambda models: pool.submit(score_batch, fitter, models))


def own_version() -> str:
    return str(import_module("mixsift").__version__)


def _pack(problem: Problem, backend: Backend) -> bytes:
    """The job that another process prepares its own fitter from."""
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps((own_version(), problem, backend)))
    except (pickle.PicklingError, TypeError) as error:
        raise MixsiftError(f"The backend and functions= must pickle to reach an executor: {error}.") from error


def unpack(packed: bytes) -> Fitter:
    version, problem, backend = pickle.loads(packed)
    if version != own_version():
        raise MixsiftError(f"A worker has mixsift {own_version()}, and the search was started with {version}.")
    fitter: Fitter = backend.prepare(problem)
    return fitter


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
