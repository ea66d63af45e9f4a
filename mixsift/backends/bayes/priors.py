"""Priors: the defaults, which are scaled to the data, and the user's."""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from mixsift.backends.bayes.rows import Likelihood
from mixsift.covariances.base import Covariance
from mixsift.covariances.residual import ByVisit
from mixsift.errors import MixsiftError, unknown
from mixsift.families.base import Extra, Family
from mixsift.formulas.coding import Column
from mixsift.formulas.terms import prefixed, term_name
from mixsift.model.predictor import Model
from mixsift.model.problem import Problem

_WIDTH = 2.5
_ARGUMENTS = {
    "normal": ("mu", "sigma"),
    "student_t": ("nu", "mu", "sigma"),
    "cauchy": ("mu", "sigma"),
    "half_normal": ("sigma",),
    "half_student_t": ("nu", "sigma"),
    "half_cauchy": ("sigma",),
    "exponential": ("rate",),
    "gamma": ("shape", "rate"),
    "lkj": ("eta",),
}
_SUITED = {
    "real": ("normal", "student_t", "cauchy"),
    "positive": tuple(name for name in _ARGUMENTS if name != "lkj"),
    "correlation": ("lkj",),
}


class Prior(NamedTuple):
    name: str
    arguments: tuple[float, ...]

    def __str__(self) -> str:
        return f"{self.name}({', '.join(f'{each:.4g}' for each in self.arguments)})"

    @property
    def is_real(self) -> bool:
        """Whether it is cut at 0 as the prior of a positive parameter."""
        return self.name in _SUITED["real"]

    @property
    def row(self) -> tuple[float, ...]:
        """Degrees of freedom, location, sharpness, power and rate, as the density kernel reads them."""
        given = dict(zip(_ARGUMENTS[self.name], self.arguments, strict=True))
        degrees = given.get("nu", 1.0 if self.name.endswith("cauchy") else math.inf)
        sharpness = 1 / given.get("sigma", math.inf)
        return degrees, given.get("mu", 0.0), sharpness, given.get("shape", 1.0) - 1, given.get("rate", 0.0)


def parse_prior(text: Any) -> Prior:
    """The prior that text such as `normal(0, 1)` names."""
    match = re.fullmatch(r"\s*(\w+)\s*\((.*)\)\s*", text) if isinstance(text, str) else None
    if not match:
        raise MixsiftError(f"A prior is text such as 'normal(0, 1)', not {text!r}.")
    name = {each.replace("_", ""): each for each in _ARGUMENTS}.get(match[1].lower().replace("_", ""))
    if name is None:
        raise unknown("prior distribution", match[1], _ARGUMENTS)
    try:
        given = dict(zip(_ARGUMENTS[name], map(float, match[2].split(",")), strict=True))
    except ValueError:
        raise MixsiftError(f"Write the prior {text!r} as {name}({', '.join(_ARGUMENTS[name])}), in numbers.") from None
    for argument, value in given.items():
        if not math.isfinite(value) or (argument != "mu" and value <= 0):
            raise MixsiftError(
                f"In the prior {text!r}, {argument} must be finite{' and above 0' * (argument != 'mu')}."
            )
    return Prior(name, tuple(given.values()))


class PriorName(NamedTuple):
    """Something that has a prior."""

    keys: tuple[str, ...]
    """The names that the user may give it a prior under, from its own to the most general."""
    kind: str

    def chosen(self, given: Mapping[str, Prior]) -> Prior | None:
        key = next((key for key in self.keys if key in given), None)
        if key is not None and given[key].name not in _SUITED[self.kind]:
            raise MixsiftError(f"{given[key]} cannot be the prior of {key}. Use {', '.join(_SUITED[self.kind])}.")
        return None if key is None else given[key]


class PriorNames(NamedTuple):
    coefficients: list[PriorName]
    extra: list[PriorName]
    sds: list[list[PriorName]]
    """For each block."""
    correlations: dict[int, PriorName]
    """For each block that has several effects."""
    residual: PriorName | None
    """The correlations or the range of `repeated()`."""


def prior_names(problem: Problem, model: Model) -> PriorNames:
    family, coefficients, sds, correlations = problem.family(model), [], [], {}
    for each in problem.predictors(model):
        for name, column in zip(each.names(each.columns), each.columns * len(each.labels), strict=True):
            keys = name, prefixed(each.name, column.name), prefixed(each.name, term_name(column.term))
            coefficients.append(PriorName(keys, "real"))
    probe = np.arange(len(family.extras)) + 0.25
    extra = [
        PriorName((each.name, "thresholds"), "real")
        if each.role == "threshold"
        else PriorName((each.name if is_own else _phi_name(family, each),), "positive")
        for each, is_own in zip(family.extras, family.to_extra(probe) == probe, strict=True)
    ]
    for index, block in enumerate(problem.blocks(model)):
        effects = zip(problem.effect_names(model, block), block.columns * len(block.logits), strict=True)
        own = [_sd_keys(block.name, name, column) for name, column in effects]
        if block.covariance.n_variances < block.size:
            own = [tuple(key for keys in own for key in keys)]
        sds.append([PriorName((*keys, f"sd({block.name})", "sd"), "positive") for keys in own])
        if block.covariance.n_params > block.covariance.n_variances:
            correlations[index] = PriorName((f"cor({block.name})", "cor"), "correlation")
    residual = None
    if model.formula.repeated:
        structure = problem.visits.structure(model.formula.repeated.structure)
        if not isinstance(structure, ByVisit):
            residual = PriorName(("range",), "positive")
        elif structure.n_correlations:
            residual = PriorName(("cor(residual)", "cor"), "correlation")
    return PriorNames(coefficients, [] if model.formula.known else extra, sds, correlations, residual)


def _phi_name(family: Family, extra: Extra) -> str:
    """The prior is on the kernel's φ, which is not the parameter as it is reported."""
    return "overdispersion" if family.discrete and family.limit else f"phi({extra.name})"


def _sd_keys(group: str, name: str, column: Column) -> tuple[str, ...]:
    return tuple(f"sd({group}|{each})" for each in (name, column.name, term_name(column.term)))


def given_priors(problem: Problem, texts: Mapping[str, str] | None) -> dict[str, Prior]:
    """The user's priors. One that names nothing in the fullest models, or does not suit what it names, is refused."""
    given = {key: parse_prior(text) for key, text in (texts or {}).items()}
    known: dict[str, None] = {}
    for model in problem.widest:
        coefficients, extra, sds, correlations, residual = prior_names(problem, model)
        spreads = [*(each for block in sds for each in block), *correlations.values()]
        for parameter in filter(None, [*coefficients, *extra, *spreads, residual]):
            parameter.chosen(given)
            known |= dict.fromkeys(parameter.keys)
    for key in given:
        if key not in known:
            raise unknown("parameter to put a prior on called", key, known)
    return given


class Priors:
    """One model's priors, and the orthonormal columns whose coefficients the sampler works with."""

    def __init__(self, likelihood: Likelihood, given: Mapping[str, Prior]) -> None:
        problem, model, rows = likelihood.problem, likelihood.model, likelihood.rows
        self._given, self._shares = given, rows.counts * rows.frequencies / problem.sample_size
        self.listed: list[tuple[str, str]] = []
        """Each parameter with its prior, in words."""
        self.scalars: list[Prior] = []
        """The priors of the coefficients, the extra parameters and the SDs."""
        self.at_means: list[int] = []
        """The intercepts and thresholds whose priors hold with the predictors at their means."""
        self._orthonormalise(likelihood)
        self.map = self.to_user.copy()
        """From the sampler's coefficients and extra parameters to what `scalars` are the priors of."""
        named = prior_names(problem, model)
        centres, self.units, extra = _scales(likelihood)
        self.typical = np.r_[np.zeros(len(named.coefficients)), extra]
        """Values for the sampler's coefficients and extra parameters that need no fit."""
        anchored = np.array([each.has_constant for each in likelihood.predictors for _ in each.labels])
        spreads = np.where(anchored, self.units, np.hypot(self.units, centres))
        columns = [column for each in likelihood.predictors for column in each.columns]
        for index, (parameter, (row, channel)) in enumerate(
            zip(named.coefficients, likelihood.coefficients, strict=True)
        ):
            width = _WIDTH * spreads[channel]
            if columns[row].parts:
                self._add(parameter, Prior("normal", (0, width * float(np.linalg.norm(self.to_user[index])))))
            else:
                self.typical[index] = centres[channel]
                self._add_at_means(parameter, Prior("normal", (centres[channel], width)))
        if model.formula.known:
            self.scalars.append(Prior("half_normal", (1,)))  # σ is held at 1, so this adds a constant.
        for parameter, value in zip(named.extra, extra, strict=False):
            if parameter.kind == "positive":
                self._add(parameter, Prior("half_normal", (_WIDTH * value,)))
            else:
                add = self._add_at_means if likelihood.predictors[0].shifts else self._add
                add(parameter, Prior("normal", (value, 2 * _WIDTH)))
        self.has_default_thresholds = not any(each.kind == "real" and each.chosen(given) for each in named.extra)
        self.sds: dict[int, np.ndarray] = {}
        """For each block, where the SD of each of its effects is among `scalars`."""
        for factor in likelihood.factors:
            for index, part in factor.blocks.items():
                block, own = problem.blocks(model)[index], named.sds[index]
                z = rows.z[factor.effects][part][: len(block.columns)] * np.sqrt(self._shares)
                lengths = np.linalg.norm(z, axis=1)
                scales = np.linalg.norm(np.linalg.pinv(z.T / lengths), axis=1) / lengths
                scales = np.outer(spreads[list(block.logits)], scales).reshape(len(own), -1).mean(axis=1)
                self.sds[index] = len(self.scalars) + np.arange(block.size) % len(own)
                for parameter, scale in zip(own, scales, strict=True):
                    self._add(parameter, Prior("half_normal", (_WIDTH * scale,)))
        self.lkj = {index: each.chosen(given) or Prior("lkj", (2,)) for index, each in named.correlations.items()}
        self.listed += {named.correlations[index].keys[0]: str(prior) for index, prior in self.lkj.items()}.items()
        self.residual = self._of_residuals(likelihood, named.residual)
        """The prior of the correlations or the range of `repeated()`."""

    def _of_residuals(self, likelihood: Likelihood, parameter: PriorName | None) -> Prior:
        problem, term, prior = likelihood.problem, likelihood.model.formula.repeated, Prior("lkj", (2,))
        if parameter:
            of_range = Prior("half_cauchy", (float(np.ptp(problem.visits.times)),))
            prior = parameter.chosen(self._given) or (of_range if parameter.kind == "positive" else prior)
            self.listed.append((parameter.keys[0], str(prior)))
        if term and not problem.visits.structure(term.structure).hom:
            self.listed.append(("visits' shares of the variance", "dirichlet(1)"))
        return prior

    def correlation_shapes(self, index: int, covariance: Covariance) -> np.ndarray:
        """Of the symmetric beta priors of a block's ρ, or of its partial correlations."""
        if index not in self.lkj:
            return np.empty(0)
        (eta,) = self.lkj[index].arguments
        return lkj_shapes(eta, covariance.size) if covariance.is_free else np.array([float(eta)])

    def _orthonormalise(self, likelihood: Likelihood) -> None:
        """Set `x`, and `to_user`, which takes its coefficients and the extra parameters to the user's."""
        size, self.x, first = len(likelihood.coefficients), likelihood.rows.x.copy(), 0
        self.to_user = np.eye(size + likelihood.n_extra)
        for predictor in likelihood.predictors:
            x, hidden = self.x[first : (first := first + len(predictor.columns))], int(bool(predictor.shifts))
            columns = np.vstack([np.ones((hidden, x.shape[1])), x])
            upper = np.asarray(np.linalg.qr((columns * np.sqrt(self._shares)).T, mode="r"))
            inverse = np.linalg.inv(upper * np.sign(np.diag(upper))[:, None])
            x[:] = (inverse.T @ columns)[hidden:]
            for at, own in enumerate(predictor.coefficients):
                self.to_user[np.ix_(own, own)] = inverse[hidden:, hidden:]
                for threshold in predictor.shifts[at] if hidden else ():
                    self.to_user[size + threshold, own] = -inverse[0, 1:]

    def _add(self, parameter: PriorName, default: Prior, remark: str = "") -> None:
        self.scalars.append(parameter.chosen(self._given) or default)
        self.listed.append((parameter.keys[0], f"{self.scalars[-1]}{remark}"))

    def _add_at_means(self, parameter: PriorName, default: Prior) -> None:
        if parameter.chosen(self._given):
            self._add(parameter, default)
        else:
            self.at_means.append(len(self.scalars))
            self.map[len(self.scalars)] = np.arange(len(self.map)) == len(self.scalars)
            self._add(parameter, default, ", with the predictors at their means")


def lkj_shapes(eta: float, size: int) -> np.ndarray:
    """The symmetric beta distributions of the partial correlations, by rows, under LKJ(η)."""
    return np.asarray(eta + (size - 2 - np.tril_indices(size, -1)[1]) / 2)


def _scales(likelihood: Likelihood) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each channel's centre and spread, and the size of each φ. What `prior_scales` leaves open is from `start`."""
    family, problem = likelihood.family, likelihood.problem
    offsets = np.array([problem.design.offset(each.offsets) for each in likelihood.predictors for _ in each.labels])
    plain, (eta, phi) = problem.families[likelihood.model.family], family.start()
    centres, means = np.average(eta - offsets, axis=1, weights=family.frequencies), len(family.logits)
    centres[:means], unit, sizes = plain.prior_scales(offsets[0])
    known = dict(zip(plain.extra_names, sizes, strict=False))
    sizes = np.array([known.get(name, first) for name, first in zip(family.extra_names, phi, strict=True)])
    return centres, np.where(np.arange(len(eta)) < means, unit, 1.0), sizes
