"""Scoring on a Dask cluster."""

import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from distributed import Client, WorkerPlugin, get_worker

from mixsift.backends.protocol import Fitter
from mixsift.model.estimate import Score
from mixsift.model.predictor import Model
from mixsift.selection.execution.batches import Workers, score_batch, unpack

_FEWEST_THREADS = 16
"""Enough batches wait for a cluster that is still growing to have a reason to grow."""


class _Job(WorkerPlugin):
    """The scheduler hands a plugin to each worker once, also to one that joins or restarts during the search.

    Scattered data would be lost with the workers that held them.
    """

    def __init__(self, packed: bytes) -> None:
        self.packed = packed
        self.fitter: Fitter | None = None

    def setup(self, worker: Any) -> None:
        self.preparing = threading.Lock()

    def score(self, models: Sequence[Model]) -> list[Score]:
        with self.preparing:
            if self.fitter is None:
                self.fitter = unpack(self.packed)
        return score_batch(self.fitter, models)


class _Batch:
    """Keeps Dask from walking through the models in search of tasks."""

    def __init__(self, job: str, models: Sequence[Model]) -> None:
        self.job, self.models = job, models


def fit_candidates(batch: _Batch) -> list[Score]:
    job = get_worker().plugins[batch.job]
    assert isinstance(job, _Job)
    return job.score(batch.models)


@contextmanager
def dask_workers(client: Client, packed: bytes) -> Iterator[Workers]:
    name, executor = f"mixsift-{uuid.uuid4().hex}", client.get_executor(pure=False)
    client.register_plugin(_Job(packed), name)
    try:
        count = max(sum(client.nthreads().values()), _FEWEST_THREADS)
        yield Workers(count, lambda models: executor.submit(fit_candidates, _Batch(name, models)))
    finally:
        with suppress(OSError):  # A worker that has just died cannot be told.
            client.unregister_worker_plugin(name)
