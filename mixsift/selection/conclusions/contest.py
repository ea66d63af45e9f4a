"""What a search means for its winner's tests: for any combination of its estimates, where a rival would have won.

Along the line through one combination, t standard errors from the estimate, a rival's criterion less the winner's is
a (t - t₀)² - h in the `Approximation`. The rival wins on one stretch about t₀, if h > 0. The approximation is then made
to agree with the difference d that the two really have at t = 0, which leaves t₀ ± |t₀| √(h / (h + d)). Where the
error is estimated on ν degrees of freedom, deviance grows as log(1 + a (t - t₀)² / ν), and the same is done with that.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mixsift.backends.protocol import Engine
from mixsift.criteria import criterion_of
from mixsift.errors import MixsiftError, listing
from mixsift.formulas.space import Space
from mixsift.formulas.terms import Formula
from mixsift.inference.fitted import Fitted, engine
from mixsift.model.predictor import Model
from mixsift.selection.conclusions.approximation import Approximation, Quadratics
from mixsift.selection.conclusions.rivals import Rivals
from mixsift.selection.conclusions.variation import Variation

SELECTIONS = ("adjust", "ignore")
_CEILING = 100.0
"""The most that a p-value is multiplied by, which cuts a 95% normal interval at 3.5 standard errors."""
_CEILING_SHARE = 0.2
"""The ceiling is raised until it adds at most this share to the rate of false positives."""
_RAREST = 1e-30
_FLAT = 1e-8
_AS_NORMAL = 1e9
_TIE = 1e-6
_FAR_BEHIND = 400.0
"""A listed rival this far behind cannot win within reach of any interval."""


class Contest(NamedTuple):
    """A finished search, as far as its winner's tests depend on it."""

    space: Sequence[Formula]
    criterion: str
    n_candidates: int
    models: Sequence[Model]
    """Those whose scores are known."""
    deltas: np.ndarray
    """How far each is behind the winner."""
    is_listed: bool
    """Whether these are all the rivals. Otherwise any candidate of the space is one, and is scored if it matters."""

    def behind(self) -> dict[Model, float]:
        near = np.flatnonzero(self.deltas < _FAR_BEHIND).tolist()
        return {self.models[row]: float(self.deltas[row]) for row in near}


class _Field(NamedTuple):
    approximation: Approximation
    models: list[Model]
    quadratics: Quadratics
    expected: np.ndarray
    """Each rival's criterion less the winner's: by the approximation if that holds the rival, else as it is."""


class Victory:
    """The `Search` of a winner. Nothing is computed until a test asks."""

    _winner: Fitted

    def __init__(self, contest: Contest) -> None:
        self.contest = contest

    @classmethod
    def of(cls, contest: Contest, winner: Fitted) -> Any:
        """The fit of the contest's winner, with tests that allow for it."""
        victory = cls(contest)
        victory._winner = replace(winner, search=victory)
        return victory._winner

    def __getstate__(self) -> dict[str, Any]:
        """An engine stays behind, as does all that was worked out with it."""
        return {"contest": self.contest, "_winner": self._winner}

    @property
    def knows_gaps(self) -> bool:
        return isinstance(self._field, _Field)

    def ceiling(self, size: int) -> float:
        from scipy.special import chdtrc

        if not self.knows_gaps:
            return float(self.contest.n_candidates * max(len(self._winner.linear_names), 1))
        # A useless term joins the winner with this chance, or with less where terms compete for a place.
        own, space = self._winner.n_params, self.contest.space
        chance = max(float(chdtrc(size, -self._penalty(np.array(-min(size, own))))), _RAREST)
        if isinstance(space, Space):
            rivalry = max((each.bit_count() for each in space.subsets.conflicts), default=0)
            chance = min(chance, max(space.subsets.most, 1) / max(len(space.items), 1), 1 / (1 + rivalry))
        else:
            chance = min(chance, 1 / len(space))
        return max(_CEILING, 1 / (_CEILING_SHARE * chance))

    @property
    def description(self) -> str:
        allow = f"p-values and intervals allow for the search among {self.contest.n_candidates:,} candidates"
        dropped = listing(":".join(group) for group in self._variation.restored)
        also = f" They also allow for the variation between levels of {dropped}, which the winner leaves out." * bool(
            dropped
        )
        if self.knows_gaps:
            return f"The {allow}: they are conditional on this model having won (selective inference).{also}"
        return (
            f"The {allow} by Bonferroni's bound over all of them, which is conservative, because the fullest model "
            f"gives no normal approximation ({str(self._field).rstrip('.')}).{also}"
        )

    @property
    def method(self) -> str:
        if not self.knows_gaps:
            return self.description
        return (
            f"{self.description} Each estimate was referred to its distribution truncated to the values at which the "
            "model still wins, under a normal approximation to the fullest fixed model with the winner's family and "
            f"random part. Each p-value was kept between the plain one and {self.ceiling(1):,.0f} times that "
            "(more for a term of several columns), and intervals invert these tests. "
            "Estimates and standard errors are the model's own."
        )

    def errors(self, weights: np.ndarray, se: np.ndarray, df: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._variation.errors(weights, se, df)

    @cached_property
    def _variation(self) -> Variation:
        field = self._field
        return Variation(self._winner, self._engine, field.approximation if isinstance(field, _Field) else None)

    def gaps(self, weights: np.ndarray, df: float) -> np.ndarray:
        if not isinstance(self._field, _Field):
            return np.empty((0, 2))
        return self._found_gaps(self._field, weights, min(df, _AS_NORMAL))

    def _found_gaps(self, field: _Field, weights: np.ndarray, df: float) -> np.ndarray:
        """Rivals that set the end of a gap are scored, until all such rivals have been."""
        direction, length = field.approximation.direction(weights)
        slope, curvature = (each[:, 0] for each in field.quadratics.along(direction[:, None]))
        with np.errstate(divide="ignore", invalid="ignore"):
            centres, depths = -slope / curvature, slope**2 / curvature
        rows = np.flatnonzero((curvature > _FLAT) & (depths > field.expected))
        centres, heights, depths = centres[rows], (depths - field.expected)[rows], depths[rows].clip(_TIE) / df
        behind, scored = field.expected[rows].clip(_TIE), np.zeros(len(rows), bool)
        while True:
            halves = np.abs(centres) * np.sqrt(np.expm1(np.log1p(depths) * heights / (heights + behind)) / depths)
            gaps, setting = _merged(centres - halves, centres + halves)
            if not len(fresh := setting[~scored[setting]]):
                return np.asarray(length * gaps[gaps[:, 1] > gaps[:, 0]])
            behind[fresh], scored[fresh] = self._behind([field.models[row] for row in rows[fresh]]), True

    @cached_property
    def _engine(self) -> Engine:
        return engine(self._winner)

    @cached_property
    def _known(self) -> dict[Model, float]:
        return self.contest.behind()

    def _behind(self, models: Sequence[Model]) -> np.ndarray:
        """How far each is behind the winner; infinitely far if it cannot be fitted."""
        problem, criterion = self._winner.problem, criterion_of(self.contest.criterion)
        fresh = [model for model in models if model not in self._known]
        for model, score in zip(fresh, self._engine.score(fresh), strict=True):
            own = criterion.score(self._winner.loglik, self._winner.n_params, problem.sample_size)
            delta = criterion.score(score.loglik, problem.n_params(model), problem.sample_size) - own
            self._known[model] = math.inf if score.status == "failed" else float(delta)
        return np.array([self._known[model] for model in models], float).clip(_TIE)

    def _penalty(self, extra: np.ndarray) -> np.ndarray:
        """For this many more parameters than the winner has. A criterion that predicts charges about as AIC does."""
        criterion, own, n = (
            criterion_of(self.contest.criterion),
            self._winner.n_params,
            self._winner.problem.sample_size,
        )
        return criterion.penalty(own + extra, n) - criterion.penalty(own, n) if criterion.has_bound else 2.0 * extra

    @cached_property
    def _field(self) -> _Field | str:
        """The rivals, or why there is no approximation."""
        winner, space = self._winner, self.contest.space
        try:
            approximation = Approximation(winner, self._engine)
        except MixsiftError as error:
            return str(error)
        except np.linalg.LinAlgError:
            return "its information is singular"
        if self.contest.is_listed or not isinstance(space, Space):
            models = [model for model in self._known if model != winner.model]
            quadratics = approximation.quadratics([model.formula for model in models])
            return _Field(approximation, models, quadratics, self._behind(models))
        rivals = Rivals(space.within(winner.likelihood.sub_models), winner.model.formula)
        size = len(winner.linear_names)
        directions = np.reshape([approximation.direction(each)[0] for each in np.eye(size)], (size, size)).T
        (formulas, alike), others = rivals.alike(approximation, self._penalty, directions), rivals.unlike()
        models = [Model(formula, winner.family) for formula in formulas + others]
        quadratics = Quadratics(*map(np.concatenate, zip(alike, approximation.quadratics(others), strict=True)))
        expected = np.r_[alike.level + self._penalty(alike.extra), self._behind(models[len(formulas) :])]
        return _Field(approximation, models, quadratics, expected)


def _merged(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The union of intervals as sorted, disjoint ones (any, 2), and the intervals that it cannot do without."""
    order = np.argsort(starts, kind="stable")
    reached = np.r_[-np.inf, np.maximum.accumulate(stops[order])]
    needed = order[stops[order] > reached[:-1]]
    first = np.flatnonzero(starts[needed] > np.r_[-np.inf, stops[needed]][:-1])
    last = np.r_[first[1:], len(needed)][: len(first)] - 1
    return np.column_stack([starts[needed[first]], stops[needed[last]]]), needed
