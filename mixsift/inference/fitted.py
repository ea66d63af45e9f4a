"""One fitted model as a frozen value, and the fits that are made from it."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol, TypeVar

import numpy as np
import pandas as pd

from mixsift.backends.protocol import Backend, Conditional, Curvature, Engine, Marginal, reviewed
from mixsift.criteria import Scored
from mixsift.errors import MixsiftError
from mixsift.families.base import Family
from mixsift.families.views import PartView
from mixsift.formulas.terms import Formula, prefixed
from mixsift.model.estimate import Estimate, Posterior
from mixsift.model.parameters import Parameters
from mixsift.model.predictor import Model
from mixsift.model.problem import Problem

T = TypeVar("T")
_REMEMBERED = "_remembered"
IGNORES_SELECTION = "This model comes from a search, and its p-values and intervals ignore the selection."


class Toolkit(Protocol):
    """What the layers below `api` need of the concrete backends and result classes, which they never import."""

    exact: Backend
    """Fits quickly, and gaussian models exactly."""
    default: Backend

    def resolve(self, backend: str | Backend) -> Backend: ...

    def engine(self, problem: Problem, points: int) -> Engine: ...

    def fit(self, problem: Problem, model: Model, estimate: Estimate, method: str, backend: Backend) -> Any:
        """An estimate as the kind of `Fitted` that users hold."""

    def pymc_model(self, problem: Problem, model: Model, backend: Backend) -> Any:
        """The `pymc.Model`, with the backend's priors if it has any."""

    def packages(self, backend: Backend) -> list[str]:
        """The packages that a backend's numbers depend on, beyond those of every fit."""

    @property
    def estimate_kinds(self) -> Mapping[str, Any]:
        """The classes of estimate that save more than the plain one, by their names in a file."""


class Search(Protocol):
    """The search that a model won, as its tests need it."""

    @property
    def description(self) -> str:
        """How the tests allow for it, in a sentence."""

    @property
    def method(self) -> str:
        """The same, for a methods paragraph."""

    def ceiling(self, size: int) -> float:
        """The most that the p-value of a test of `size` combinations is multiplied by."""

    def errors(self, weights: np.ndarray, se: np.ndarray, df: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The standard errors and df of combinations, once they allow for the terms and groups that it dropped."""

    @property
    def knows_gaps(self) -> bool:
        """If not, every p-value is multiplied by the ceiling."""

    def gaps(self, weights: np.ndarray, df: float) -> np.ndarray:
        """(any, 2), sorted and disjoint: the changes in a combination's estimate with which a rival would have won."""


@dataclass(frozen=True, eq=False, repr=False)
class Fitted(Scored):
    """A model with its estimate, and all that needs no further computing under the names that users know."""

    problem: Problem
    model: Model
    estimate: Estimate
    method: str
    backend: Backend
    toolkit: Toolkit
    remarks: tuple[str, ...] = ()
    """Cautions that the summary prints under the fixed effects."""
    df_rule: str = "auto"
    """What `df="auto"` stands for."""
    search: Search | None = None
    """The search that it won, if its tests allow for that."""
    seen: tuple[str, bool] | None = None
    """The part that it predicts in place of the response, and whether on that part's link scale."""

    def __post_init__(self) -> None:
        problem, model, estimate = self.problem, self.model, self.estimate
        vars(self).update(
            formula=str(model.formula),
            family=model.family,
            nobs=problem.design.n,
            n_dropped=problem.design.n_dropped,
            n_params=problem.n_params(model),
            loglik=float(estimate.loglik),
            status=estimate.status,
            note=estimate.note,
            singular=estimate.singular,
            likelihood=PartView(problem.family(model), *self.seen) if self.seen else problem.family(model),
            posterior=estimate.posterior(problem, model),
        )

    formula: str = field(init=False)
    family: str = field(init=False)
    nobs: int = field(init=False)
    n_dropped: int = field(init=False)
    n_params: int = field(init=False)
    loglik: float = field(init=False)
    status: str = field(init=False)
    note: str = field(init=False)
    singular: bool = field(init=False)
    likelihood: Family = field(init=False)
    """The family, bound to the response."""
    posterior: Posterior | None = field(init=False)

    def __getstate__(self) -> dict[str, Any]:
        """What has been remembered may hold compiled code's addresses, so it stays behind."""
        return {name: value for name, value in vars(self).items() if name != _REMEMBERED}

    @property
    def reml(self) -> bool:
        return self.problem.reml and not self.posterior

    @property
    def _sample_size(self) -> float:
        return self.problem.sample_size

    @cached_property
    def parameters(self) -> Parameters:
        return Parameters(self.problem, self.model)

    @cached_property
    def names(self) -> pd.Index:
        return self.parameters.names("coefficient")

    @property
    def linear_names(self) -> pd.Index:
        return self.parameters.names("coefficient", "threshold")

    @property
    def is_slope(self) -> np.ndarray:
        """Which coefficients are the mean's, and not its intercepts."""
        return np.array([bool(term) and not part for part, term in self.problem.coefficient_terms(self.model)], bool)

    @property
    def coef(self) -> pd.Series:
        """The regression coefficients. Aliased columns have none; `aliased` names them."""
        return pd.Series(self.estimate.coef, self.names, name="coef", copy=True)

    @property
    def se(self) -> pd.Series:
        """The coefficients' standard errors; NaN for a coefficient with no finite estimate."""
        return pd.Series(np.sqrt(np.diag(self.estimate.vcov)[: len(self.names)]), self.names, name="se")

    @property
    def vcov(self) -> pd.DataFrame:
        size = len(self.names)
        return pd.DataFrame(self.estimate.vcov[:size, :size], self.names, self.names, copy=True)

    @property
    def aliased(self) -> list[str]:
        """The columns that were dropped because earlier ones already span them."""
        design, predictors = self.problem.design, self.problem.predictors(self.model)
        return [prefixed(each.name, name) for each in predictors for name in design.aliased(each.terms)]

    @property
    def thresholds(self) -> pd.Series | None:
        names = self.parameters.names("threshold").rename(None)
        return pd.Series(self.estimate.linear[len(self.names) :], names, name="threshold") if len(names) else None

    def _extra(self, name: str) -> float | None:
        return next((each.value(self.estimate) for each in self.parameters if each[:2] == (name, "scale")), None)

    @property
    def sigma(self) -> float | None:
        """The residual SD of a gaussian model, or that of the log of a lognormal response."""
        return self._extra("sigma")

    @property
    def dispersion(self) -> float | None:
        """docs/families.md defines each."""
        return self._extra("dispersion")

    @property
    def residual_cov(self) -> pd.DataFrame | None:
        """The covariance of the visits of `repeated()`, without any random effects; where `disp()`'s terms are zero."""
        term, value = self.model.formula.repeated, self.estimate.residual
        if not term or value is None or value.ndim < 2:
            return None
        names = pd.Index(self.problem.visits.names, name=term.visit)
        return pd.DataFrame(reference_sd(self, self.estimate) ** 2 * value, names, names)

    @property
    def range(self) -> float | None:
        """The distance over which the correlation of `repeated(..., "exp")` falls to 1/e."""
        value = self.estimate.residual
        return None if value is None or value.ndim > 1 else float(value[0])

    @property
    def shape(self) -> float | None:
        """Student's degrees of freedom, or Tweedie's power."""
        return self._extra("shape")

    @property
    def random_cov(self) -> list[pd.DataFrame]:
        """The covariance matrix of each block of random effects, labelled `group|effect`."""
        pairs = zip(self.parameters.effects, self.estimate.factors, strict=True)
        return [pd.DataFrame(factor @ factor.T, names, names) for names, factor in pairs]

    @property
    def random_sd(self) -> pd.Series:
        matrices = self.random_cov
        names = [name for matrix in matrices for name in matrix.index]
        return pd.Series([sd for matrix in matrices for sd in np.sqrt(np.diag(matrix))], names, float, "sd")

    def __repr__(self) -> str:
        return f"<Fit {self.formula}, {self.family}, loglik {self.loglik:.2f}, {self.status}>"


def reference_sd(fit: Fitted, estimate: Estimate) -> float:
    """A gaussian model's σ or, under `disp()`, its value where the terms of that are zero."""
    if not fit.model.formula.parts:
        return float(estimate.extra[0])
    disp = fit.problem.predictors(fit.model)[1]
    return float(np.exp(estimate.coef[disp.first_coefficient])) if disp.has_constant else 1.0


def remembered(function: Callable[..., T]) -> Callable[..., T]:
    """A function of a fit and of hashable arguments that is computed once for each."""

    @functools.wraps(function)
    def recalled(fit: Fitted, *arguments: Any) -> T:
        known: dict[Any, T] = vars(fit).setdefault(_REMEMBERED, {})
        if (function, arguments) not in known:
            known[function, arguments] = function(fit, *arguments)
        return known[function, arguments]

    return recalled


def fit_model(toolkit: Toolkit, problem: Problem, backend: Backend) -> Any:
    """The fit of a problem that has one model."""
    (model,) = problem.widest
    backend, fitter = reviewed(backend, problem, [model])
    return toolkit.fit(problem, model, fitter.estimate(model), fitter.method, backend)


def refit(fit: Fitted, *, reml: bool | None = None, backend: str | Backend | None = None) -> Any:
    """This model as a lone fit on the same rows, by REML or ML, or by another backend.

    What is not given stays as it is, except that a gaussian model is refitted by the exact built-in solver.
    """
    if backend is None:
        backend = fit.toolkit.exact if fit.problem.is_linear(fit.model) else fit.backend
    return fit_model(fit.toolkit, alone(fit, reml=fit.reml if reml is None else reml), fit.toolkit.resolve(backend))


def alone(fit: Fitted, **changes: object) -> Problem:
    """The problem whose only model is the fit's, with `changes` to its options."""
    return fit.problem.variant(fit.model.formula, **({"family": fit.family, "search": False} | changes))


def engine(fit: Fitted, problem: Problem | None = None) -> Engine:
    """The likelihood by the fit's approximation, for its problem or another."""
    return fit.toolkit.engine(problem or fit.problem, fit.estimate.points)


def related(fit: Fitted, formula: Formula) -> tuple[Model, Estimate]:
    """A model within this one, on the same rows and by the same approximation."""
    model = Model(formula, fit.family)
    return model, fit.estimate if model == fit.model else engine(fit).estimate(model)


def tests_are_refitted(fit: Fitted) -> bool:
    """Whether tests come from REML although the fit is ML: in a ranking, and where that makes them exact."""
    is_plain_ml = fit.problem.is_linear(fit.model) and not (fit.reml or fit.posterior)
    return is_plain_ml and (fit.problem.search or not (fit.model.formula.groups or fit.model.formula.parts))


def tested(fit: Fitted) -> Fitted:
    """The fit that tests and intervals come from."""
    return _by_reml(ignoring_selection(fit)) if tests_are_refitted(fit) else fit


@remembered
def ignoring_selection(fit: Fitted) -> Any:
    """The fit with plain tests."""
    return replace(fit, search=None, remarks=(*fit.remarks, IGNORES_SELECTION)) if fit.search else fit


@remembered
def _by_reml(fit: Fitted) -> Any:
    return replace(refit(fit, reml=True), df_rule=fit.df_rule, seen=fit.seen)


@remembered
def conditional(fit: Fitted) -> Conditional:
    return engine(fit).conditional(fit.model, fit.estimate)


@remembered
def marginal(fit: Fitted) -> Marginal:
    return engine(fit).marginal(fit.model, fit.estimate)


@remembered
def curvature(fit: Fitted) -> Curvature:
    return engine(fit).curvature(fit.model, fit.estimate)


@remembered
def group_effects(fit: Fitted) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each block, the effects (groups, size) and their conditional covariances (groups, size, size)."""
    if not fit.posterior:
        return conditional(fit).modes if fit.model.formula.bars else []
    pairs = ((each.mean(axis=0), each - each.mean(axis=0)) for each in fit.posterior.effects)
    return [(mean, np.einsum("sga,sgb->gab", rest, rest) / (len(rest) - 1)) for mean, rest in pairs]


def require_maximum(fit: Fitted, what: str) -> None:
    if fit.posterior:
        raise MixsiftError(
            f"{what} is for a maximum likelihood fit, which refit(backend='laplace') gives. "
            "For a posterior, use confint(), or rank models with select."
        )
