"""Scores candidates in batches, with progress, a deadline and a checkpoint."""

import itertools
import math
import os
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, closing
from typing import Any, NamedTuple, Self

from mixsift.backends.protocol import Backend, Fitter
from mixsift.deadlines import check_deadline, stopping_at, why_stopped
from mixsift.errors import MixsiftError
from mixsift.model.estimate import Score
from mixsift.model.predictor import Model
from mixsift.model.problem import Problem
from mixsift.selection.execution.batches import Workers, score_batch
from mixsift.selection.execution.checkpoint import Checkpoint
from mixsift.selection.execution.workers import open_workers

_POLL_SECONDS = 0.1


class Resources(NamedTuple):
    """How a search is run. None of it changes the ranking of a search that finishes."""

    n_jobs: int | None = None
    progress: bool | None = None
    deadline: float = math.inf
    executor: Any = None
    checkpoint: str | os.PathLike[str] | None = None
    """A file that `checkpoint.claim` has accepted for this search."""


def progress_bar(wanted: bool | None, total: int | None, doing: str, unit: str) -> Any:
    """A tqdm bar, or None. By default there is one for long work that someone is watching."""
    watched = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    if not (wanted or (wanted is None and watched)):
        return None
    from tqdm import tqdm

    return tqdm(total=total, desc=doing, unit=f" {unit}", delay=0 if wanted else 1, leave=False)


class Scorer:
    """Hands a search's candidates to its fitter. Use it as a context manager.

    Batches depend only on the candidates, never on the number of workers, so scores do not either.
    """

    def __init__(self, problem: Problem, backend: Backend, fitter: Fitter, resources: Resources) -> None:
        self.problem, self.backend, self.fitter, self.resources = problem, backend, fitter, resources
        self.n_scored = 0
        self.stopped = ""
        """Why the search must end early, once it must."""
        self._advanced = False
        """Whether a batch has been fitted. A search outlasts its deadline until then, so each resume gains ground."""
        self._bar: Any = None
        self._checkpoint: Checkpoint | None = None

    def __enter__(self) -> Self:
        n_jobs, _, _, executor, path = self.resources
        with ExitStack() as stack:
            if path is not None:
                self._checkpoint = stack.enter_context(closing(Checkpoint(path, self.backend, self.fitter.method)))
            self._workers = stack.enter_context(open_workers(self.problem, self.backend, self.fitter, executor, n_jobs))
            self._open = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
        self._open.close()

    def expect(self, total: int | None) -> None:
        """Start the progress bar; `total` is None when it is not known."""
        self._bar = progress_bar(self.resources.progress, total, "Fitting", "models")

    def score(self, models: Sequence[Model], most: int | None = None) -> list[Score | None]:
        """A score for each model, or None for those not reached before the search was `stopped`.

        A batch has at most `most` models.
        """
        scores: list[Score | None] = [None] * len(models)

        def enter(batch: slice, found: list[Score]) -> None:
            scores[batch] = found
            self.n_scored += len(found)
            if self._bar is not None:
                self._bar.update(len(found))

        def unrecorded() -> Iterator[slice]:
            for batch in self._batches(models, most):
                recorded = self._checkpoint and self._checkpoint.recall(models[batch])
                if recorded:
                    enter(batch, recorded)
                elif self._must_stop():
                    return
                else:
                    yield batch

        try:
            for batch, found in self._run(models, unrecorded()):
                enter(batch, found)
                self._advanced = True
                if self._checkpoint:
                    self._checkpoint.record(models[batch], found)
        except KeyboardInterrupt as stop:
            self.stopped = why_stopped(stop)
        return scores

    def _must_stop(self) -> bool:
        check_deadline()
        if self._advanced and not self.stopped and time.monotonic() > self.resources.deadline:
            self.stopped = "it reached its time limit"
        return bool(self.stopped)

    def _batches(self, models: Sequence[Model], most: int | None) -> Iterator[slice]:
        size, first = min(self.fitter.batch_size, most or len(models)), 0
        for _, related in itertools.groupby(models, lambda model: (model.formula.frame, model.family)):
            end = first + sum(1 for _ in related)
            for start in range(first, end, size):
                yield slice(start, min(start + size, end))
            first = end

    def _run(self, models: Sequence[Model], batches: Iterator[slice]) -> Iterator[tuple[slice, list[Score]]]:
        if self._workers is None:
            return ((batch, self._score_here(models[batch])) for batch in batches)
        return self._share_out(self._workers, models, batches)

    def _score_here(self, models: Sequence[Model]) -> list[Score]:
        with stopping_at(self.resources.deadline if self._advanced else math.inf):
            return score_batch(self.fitter, models)

    def _share_out(
        self, workers: Workers, models: Sequence[Model], batches: Iterator[slice]
    ) -> Iterator[tuple[slice, list[Score]]]:
        running: dict[Future[Any], slice] = {}
        try:
            while True:
                for batch in itertools.islice(batches, 2 * workers.size - len(running)):
                    running[workers.submit(models[batch])] = batch
                if not running or self._must_stop():
                    return
                for future in wait(running, timeout=_POLL_SECONDS, return_when=FIRST_COMPLETED).done:
                    batch, found = running.pop(future), future.result()
                    if found is None and workers.submit_with_data:
                        running[workers.submit_with_data(models[batch])] = batch
                    else:
                        yield batch, found
        except KeyboardInterrupt:
            for future, batch in running.items():
                if future.done() and not future.cancelled() and not future.exception() and future.result():
                    yield batch, future.result()
            raise
        except Exception as error:
            if isinstance(error, MixsiftError) or self.resources.executor is None:
                raise
            raise MixsiftError(f"The executor failed with {type(error).__name__}: {error}") from error
        finally:
            for future in running:
                future.cancel()
