"""Scores candidates in batches, on threads, with progress and a deadline."""

import itertools
import math
import os
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple, Self

from mixsift.backends.problem import Model, Problem
from mixsift.backends.protocol import Backend, Fitter, Score
from mixsift.errors import MixsiftError


class Resources(NamedTuple):
    """How a search is run. None of it changes the ranking of a search that finishes."""

    n_jobs: int | None = None
    progress: bool | None = None
    deadline: float = math.inf
    executor: Any = None
    checkpoint: str | os.PathLike[str] | None = None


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
    if not isinstance(n_jobs, int) or n_jobs < 1:
        raise MixsiftError(f"n_jobs must be a whole number from 1, or -1 for every core, not {n_jobs!r}.")
    return n_jobs


class Scorer:
    """Hands a search's candidates to its fitter. Use it as a context manager.

    Batches depend only on the candidates, never on the number of workers, so scores do not either.
    """

    def __init__(self, problem: Problem, backend: Backend, fitter: Fitter, resources: Resources) -> None:
        self.problem, self.backend, self.fitter, self.deadline = problem, backend, fitter, resources.deadline
        self.n_scored = 0
        self.stopped = ""
        """Why the search must end early, once it must."""
        self._workers = thread_count(resources.n_jobs)
        self._threads = ThreadPoolExecutor(self._workers, "mixsift") if self._workers > 1 else None
        self._progress, self._bar = resources.progress, None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._threads:
            self._threads.shutdown(wait=False, cancel_futures=True)
        if self._bar is not None:
            self._bar.close()

    def expect(self, total: int | None) -> None:
        """Start the progress bar; `total` is None when it is not known."""
        watched = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)
        if self._progress or (self._progress is None and watched):
            from tqdm import tqdm

            bar: Any = tqdm(total=total, desc="Fitting", unit=" models", delay=0 if self._progress else 1, leave=False)
            self._bar = bar

    def score(self, models: Sequence[Model], most: int | None = None) -> list[Score | None]:
        """A score for each model, or None for those not reached before the search was `stopped`.

        A batch has at most `most` models.
        """
        scores: list[Score | None] = [None] * len(models)
        try:
            for batch, found in self._run(models, self._batches(models, most)):
                scores[batch] = found
                self.n_scored += len(found)
                if self._bar is not None:
                    self._bar.update(len(found))
        except KeyboardInterrupt:
            self.stopped = "it was interrupted"
        return scores

    def _batches(self, models: Sequence[Model], most: int | None) -> Iterator[slice]:
        size, first = min(getattr(self.fitter, "batch_size", 1), most or len(models)), 0
        for _, related in itertools.groupby(models, lambda model: (model.formula.bars, model.family)):
            end = first + sum(1 for _ in related)
            for start in range(first, end, size):
                if time.monotonic() > self.deadline and (start or self.n_scored):
                    self.stopped = "it reached its time limit"
                if self.stopped:
                    return
                yield slice(start, min(start + size, end))
            first = end

    def _run(self, models: Sequence[Model], batches: Iterator[slice]) -> Iterator[tuple[slice, list[Score]]]:
        if self._threads is None:
            yield from ((batch, score_batch(self.fitter, models[batch])) for batch in batches)
            return
        running: dict[Future[list[Score]], slice] = {}
        while True:
            for batch in itertools.islice(batches, 2 * self._workers - len(running)):
                running[self._threads.submit(score_batch, self.fitter, models[batch])] = batch
            if not running:
                return
            for future in wait(running, timeout=0.5, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), future.result()
