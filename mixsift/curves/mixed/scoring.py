"""A search's mixed curves, in the form that its workers take."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mixsift.backends.notes import naming_breakdowns
from mixsift.backends.protocol import Fitter
from mixsift.curves.mixed.estimates import MixedEstimates
from mixsift.curves.mixed.fitting import Accuracy, Fitting
from mixsift.curves.mixed.space import Candidate
from mixsift.curves.mixed.starts import Pooled
from mixsift.curves.mixed.study import Study
from mixsift.curves.specification import Sample, Specification
from mixsift.errors import MixsiftError
from mixsift.model.estimate import Score


class CurveProblem(NamedTuple):
    """What all candidates share."""

    curves: Mapping[str, Specification]
    sample: Sample
    branches: Mapping[str, list[Pooled] | str]
    """Each curve's pooled fits, or why it has none."""
    features: frozenset[str] = frozenset()

    def study(self, candidate: Candidate) -> Study:
        return Study(self.curves[candidate.curve], candidate.structure, self.sample)


class Job(NamedTuple):
    """A candidate to fit, from the pooled fits or else from `starts`, each a θ with its branch."""

    candidate: Candidate
    points: int = 1
    starts: tuple[tuple[np.ndarray, int], ...] = ()


class CurveFitter(Fitter):
    """A score carries the whole estimate, as `_estimate`."""

    method = "maximum likelihood"

    def __init__(self, problem: CurveProblem) -> None:
        self.problem = problem

    def fitting(self, job: Job) -> Fitting:
        branches = self.problem.branches[job.candidate.curve]
        if isinstance(branches, str):
            raise MixsiftError(branches)
        fitting = Fitting(self.problem.study(job.candidate))
        for theta, branch in job.starts:
            fitting.resume(theta, branch)
        return fitting if job.starts else fitting.search(branches)

    def score(self, models: Sequence[Any]) -> list[Score]:
        return list(map(self._score, models))

    def _score(self, job: Job) -> Score:
        with np.errstate(all="ignore"), naming_breakdowns():
            fitting = self.fitting(job)
            estimate = fitting.estimate(job.points, job.starts[-1][0] if job.starts else None)
        fit = MixedEstimates(fitting.study, estimate, Accuracy(job.points))
        return Score(fit.loglik, fit.status, fit.note, {"_estimate": estimate})


@dataclass(frozen=True)
class CurveBackend:
    def prepare(self, problem: Any) -> CurveFitter:
        return CurveFitter(problem)
