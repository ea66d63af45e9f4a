"""A model's negative log-likelihood as a function of one vector, in standardised units."""

import copy
import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from mixsift.backends.likelihood.kernels.descent import Batch, Scratch, descend, objective_address
from mixsift.backends.likelihood.workbench import Workbench
from mixsift.backends.notes import NOT_CONVERGED
from mixsift.deadlines import check_deadline, run_stoppably
from mixsift.errors import MixsiftError
from mixsift.model.estimate import Estimate
from mixsift.model.predictor import Model, Predictor

EXACT_MODES = 1e-18
"""The Newton decrement for modes whose gradients will be differenced."""
_WIDEST_MODE = 10.0
_LONG_WORK = 5e7
"""Work that might take half a second."""


class Optimum(NamedTuple):
    x: np.ndarray
    value: float
    hessian: np.ndarray
    """Over all of x, made positive definite."""
    converged: bool
    directions: np.ndarray | None = None
    """(x, k): the moves of x that leave the likelihood at its limit, if the model is separated."""


class Surface(ABC):
    """The likelihood of `model`, and of the models that use only some of its fixed columns.

    The vector x ends with θ. The log-likelihood is `constant` less the objective. A surface owns
    scratch arrays, so one thread uses it at a time.
    """

    kernel: Any
    points = 1
    passes = 0
    """Roughly how many times an evaluation goes through the rows."""
    restart_sds: tuple[float, ...] = (0.02, 2.0)
    """The sizes of random effects to start again from when the first optimum is in doubt."""
    owner: np.ndarray
    """For each entry of x, its fixed column, or -1."""
    on_boundary: np.ndarray
    """Which entries of x are at a boundary when they are zero."""

    def __init__(self, bench: Workbench, model: Model) -> None:
        problem = bench.problem
        self.bench, self.problem, self.model = bench, problem, model
        self.family, self.predictors = problem.family(model), problem.predictors(model)
        self.columns = tuple((each.name, each.columns, each.has_constant) for each in self.predictors)
        self.pool = bench.pool(self.columns)
        self.structure = bench.structure(problem.blocks(model))
        self.active = np.ones(len(self.pool.rows), bool)

    @property
    @abstractmethod
    def constant(self) -> float: ...

    @abstractmethod
    def start(self) -> np.ndarray:
        """A first x, from the data alone."""

    @abstractmethod
    def metric(self, x: np.ndarray) -> np.ndarray:
        """A positive definite matrix under which a move of length 1 changes the model a great deal."""

    @abstractmethod
    def estimate(self, optimum: Optimum) -> Estimate:
        """The parameters in the user's units, with an ok status."""

    @abstractmethod
    def pack(self, estimate: Estimate) -> np.ndarray:
        """The x of an estimate of this model."""

    @abstractmethod
    def factors(self, x: np.ndarray) -> tuple[np.ndarray, ...]:
        """Each block's covariance factor F, in the user's units."""

    @abstractmethod
    def modes(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, Any]:
        """At x: the modes u, of which F u are the effects; H⁻¹ as a cross array; and the system that has H factored."""

    def scout(self) -> Self:
        """The surface on which to look for other peaks: this one, or a cheap likeness of it."""
        return self

    def require_hope(self) -> None:  # noqa: B027 - only some surfaces can tell
        """Raise `MixsiftError`, with the reason, if the data alone show that there is no maximum."""

    def require_optimum(self, optimum: Optimum) -> None:
        """Raise `MixsiftError`, with the reason, unless `optimum` is a maximum of the likelihood."""
        if not optimum.converged:
            raise MixsiftError(NOT_CONVERGED)

    def limit_note(self, x: np.ndarray) -> str:
        """As `Family.at_limit`."""
        return ""

    @property
    def free(self) -> np.ndarray:
        return self.free_for(self.active)

    def free_for(self, active: np.ndarray) -> np.ndarray:
        """Which entries of x belong to the model, or to each model, with these `active` columns."""
        return np.concatenate([active, np.ones((*active.shape[:-1], 1), bool)], axis=-1)[..., self.owner]

    @property
    def in_theta(self) -> np.ndarray:
        """Which entries of x are θ."""
        return np.arange(len(self.owner)) >= len(self.owner) - self.structure.n_theta

    def theta(self, x: np.ndarray) -> np.ndarray:
        return x[len(x) - self.structure.n_theta :]

    def forget(self) -> None:  # noqa: B027 - only some surfaces remember anything
        """Make the next evaluation independent of earlier ones, to the last digit."""

    def exact_hessian(self, x: np.ndarray) -> tuple[float, np.ndarray, np.ndarray] | None:
        """The objective, gradient and Hessian at x, where that is much cheaper than differencing."""
        return None

    def rough_hessian(self, x: np.ndarray) -> np.ndarray | None:
        """A Hessian to start from, where that is a better use of time than computing one."""
        return None

    def runs_away(self, x: np.ndarray) -> bool:
        """Whether the random effects at x are so large that they predict nearly every row without error."""
        return False

    def has_split_mode(self, x: np.ndarray) -> bool:
        """Whether some group's effects are about to have two modes.

        H then tends to a singular matrix, and the approximation's likelihood rises without limit. The sign of it is a
        conditional variance far above the variance among groups, which log-concave rows can never exceed.
        """
        if not (self.family.may_split_modes and self.structure.n_theta):
            return False
        return bool(np.abs(self.modes(x)[1]).max() > _WIDEST_MODE)

    def places(self, model: Model) -> list[int] | None:
        """The columns of `model` among ours, or None unless it differs from our model by leaving some out."""
        if model.formula.has_intercept != self.model.formula.has_intercept:
            return None
        try:
            if not model.formula.parts:
                position = self.pool.position[""]
                return [position[column.parts] for column in self.problem.columns(model)]
            predictors = self.problem.predictors(model)
            return [self.pool.position[each.name][column.parts] for each in predictors for column in each.columns]
        except KeyError:
            return None

    def within(self, model: Model, active: np.ndarray) -> Self:
        """The surface of `model`, whose columns are the `active` ones. It shares our scratch arrays."""
        narrowed = copy.copy(self)
        narrowed.model, narrowed.active = model, active
        return narrowed

    def descend(
        self,
        active: np.ndarray,
        free: np.ndarray,
        x: np.ndarray,
        centres: np.ndarray,
        hessian: np.ndarray,
        limits: tuple[float, float, int],
    ) -> Batch:
        """Run the optimiser of `kernels/descent.py`, whose tolerance, precision and most evaluations are `limits`."""
        size = len(hessian)
        masks = np.ascontiguousarray(active), np.ascontiguousarray(free)
        batch = Batch(*masks, np.array(x, order="C"), np.zeros(x.shape), np.empty((len(x), 3)))
        stop = np.zeros(1, bool)
        scratch = Scratch(np.empty(size, np.int64), np.empty((2, size, size)), np.zeros((5, x.shape[1])), stop)
        model = self.structure.objective(self.kernel, x.shape[1])
        start = np.array(centres, order="C"), np.array(hessian, order="C")
        run = functools.partial(descend, objective_address(model), model, batch, *start, *limits, scratch)
        check_deadline()
        if len(x) * limits[2] * self._work > _LONG_WORK:
            run_stoppably(run, stop)
        else:
            run()
        return batch

    @property
    def _work(self) -> float:
        """Of one evaluation, in units of what one row costs in one pass."""
        by_rows = self.problem.design.n * self.passes * self.family.n_channels
        return float(by_rows + self.structure.cross_size + self.structure.dense_size**3 / 100)

    def evaluate(
        self,
        points: np.ndarray | Sequence[np.ndarray],
        precision: float = EXACT_MODES,
        active: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The objective and its gradient at each point, with our columns or with each point's `active` ones."""
        points = np.asarray(points)
        active = self.active[None].repeat(len(points), axis=0) if active is None else active
        nothing_free, no_hessian = np.zeros(points.shape, bool), np.empty((0, 0))
        batch = self.descend(active, nothing_free, points, points, no_hessian, (1.0, precision, 1))
        return batch.outcome[:, 0], batch.gradient

    def to_user(self, predictor: Predictor) -> tuple[np.ndarray, np.ndarray]:
        """The matrix from a channel's standardised coefficients to the user's, and the constant that each adds."""
        own = list(self.pool.position[predictor.name].values())
        matrix, shifts = np.diag(1 / self.pool.scales[own]), self.pool.means[own] / self.pool.scales[own]
        if predictor.has_constant and not predictor.shifts:
            matrix[0] -= shifts
        return matrix, shifts
