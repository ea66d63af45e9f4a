"""Replaces the rough scores of candidates that could still win by those of their whole fits."""

import time
from contextlib import suppress

from mixsift.backends.protocol import Fitter
from mixsift.errors import MixsiftError
from mixsift.model.estimate import Estimate
from mixsift.selection.execution.scoring import Resources
from mixsift.selection.execution.workers import thread_count, threads
from mixsift.selection.search.exhaustive import Found


def settle(found: Found, fitter: Fitter, criterion: str, resources: Resources) -> None:
    """A score that is not reached before the deadline or an interrupt stays, with the note that says it is rough."""

    def whole(at: int) -> Estimate | None:
        with suppress(MixsiftError):
            return fitter.estimate(found.models[at]) if time.monotonic() < resources.deadline else None
        return None

    tried: set[int] = set()
    with suppress(KeyboardInterrupt), threads(thread_count(resources.n_jobs)) as pool:
        while rows := [at for at in fitter.unsettled(found.scores, criterion) if at not in tried]:
            tried.update(rows)
            for at, estimate in zip(rows, pool.map(whole, rows), strict=True):
                if estimate:
                    found.scores[at], found.refitted[found.models[at]] = estimate.score, estimate
