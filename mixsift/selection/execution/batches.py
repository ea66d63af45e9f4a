"""One batch of candidates on its way to a worker, and its scores."""

import math
import pickle
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from importlib import import_module
from typing import Any, NamedTuple

from mixsift.backends.protocol import Backend, Fitter, prepared
from mixsift.errors import MixsiftError
from mixsift.model.estimate import Score
from mixsift.model.predictor import Model
from mixsift.model.problem import Problem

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


def own_version() -> str:
    return str(import_module("mixsift").__version__)


def pack(problem: Problem, backend: Backend) -> bytes:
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
    return prepared(backend, problem)
