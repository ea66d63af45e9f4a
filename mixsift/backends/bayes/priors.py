"""Priors: the defaults, which are scaled to the data, and the user's."""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from mixsift.backends.bayes.rows import Likelihood
from mixsift.errors import MixsiftError, unknown
from mixsift.formulas.coding import Column
from mixsift.formulas.terms import term_name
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


def prior_names(problem: Problem, model: Model) -> PriorNames:
    family, sds, correlations = problem.families[model.family], [], {}
    columns = problem.columns(model) * len(family.logits)
    coefficients = [
        PriorName((name, column.name, term_name(column.term)), "real")
        for name, column in zip(problem.coefficient_names(model), columns, strict=True)
    ]
    if not family.n_thresholds:
        extra = [PriorName((name.replace("dispersion", "overdispersion"),), "positive") for name in family.extra_names]
    else:
        extra = [PriorName((name, "thresholds"), "real") for name in family.extra_names]
    for index, block in enumerate(problem.blocks(model)):
        group = ":".join(block.group)
        effects = zip(problem.effect_names(model, block), block.columns * len(block.logits), strict=True)
        sds.append([PriorName(_sd_keys(group, name, column), "positive") for name, column in effects])
        if block.size > 1:
            correlations[index] = PriorName((f"cor({group})", "cor"), "correlation")
    return PriorNames(coefficients, extra, sds, correlations)


def _sd_keys(group: str, name: str, column: Column) -> tuple[str, ...]:
    return (*(f"sd({group}|{each})" for each in (name, column.name, term_name(column.term))), f"sd({group})", "sd")


def check_priors(problem: Problem, given: Mapping[str, Prior]) -> None:
    """Refuse a prior that names nothing in the fullest models, or does not suit what it names."""
    known: dict[str, None] = {}
    for model in problem.widest:
        coefficients, extra, sds, correlations = prior_names(problem, model)
        for parameter in [*coefficients, *extra, *(each for block in sds for each in block), *correlations.values()]:
            parameter.chosen(given)
            known |= dict.fromkeys(parameter.keys)
    for key in given:
        if key not in known:
            raise unknown("parameter to put a prior on called", key, known)


class Priors:
    """One model's priors, and the orthonormal columns whose coefficients the sampler works with."""

    def __init__(self, likelihood: Likelihood, given: Mapping[str, Prior]) -> None:
        problem, model, family, rows = likelihood.problem, likelihood.model, likelihood.family, likelihood.rows
        self._given, self._shares = given, rows.counts * rows.frequencies / problem.sample_size
        self.listed: list[tuple[str, str]] = []
        """Each parameter with its prior, in words."""
        self.scalars: list[Prior] = []
        """The priors of the coefficients, the extra parameters and the SDs."""
        self._orthonormalise(likelihood)
        centres, self.unit, extra = family.prior_scales(problem.design.offset(model.formula.offsets))
        named, columns = prior_names(problem, model), problem.columns(model)
        anchored = family.n_thresholds > 0 or model.formula.has_intercept
        self.map = self.to_user.copy()
        """From the sampler's coefficients and extra parameters to what `scalars` are the priors of."""
        self.typical = np.r_[np.zeros(len(named.coefficients)), extra]
        """Values for the sampler's coefficients and extra parameters that need no fit."""
        for index, parameter in enumerate(named.coefficients):
            centre = centres[index // len(columns)]
            if columns[index % len(columns)].parts:
                unit = self.unit if anchored else math.hypot(self.unit, centre)
                self._add(parameter, Prior("normal", (0, _WIDTH * unit * float(np.linalg.norm(self.to_user[index])))))
            else:
                self.typical[index] = centre
                self._add_at_means(parameter, Prior("normal", (centre, _WIDTH * self.unit)))
        for parameter, value in zip(named.extra, extra, strict=True):
            if not family.n_thresholds:
                self._add(parameter, Prior("half_normal", (_WIDTH * value,)))
            else:
                self._add_at_means(parameter, Prior("normal", (value, 2 * _WIDTH)))
        unit = self.unit if anchored else math.hypot(self.unit, np.abs(centres).max())
        for factor in likelihood.factors:
            for index, part in factor.blocks.items():
                block = problem.blocks(model)[index]
                z = rows.z[factor.effects][part][: len(block.columns)] * np.sqrt(self._shares)
                lengths = np.linalg.norm(z, axis=1)
                scales = np.linalg.norm(np.linalg.pinv(z.T / lengths), axis=1) / lengths
                for parameter, scale in zip(named.sds[index], np.tile(scales, len(block.logits)), strict=True):
                    self._add(parameter, Prior("half_normal", (_WIDTH * unit * scale,)))
        self.lkj = {index: each.chosen(given) or Prior("lkj", (2,)) for index, each in named.correlations.items()}
        self.listed += {named.correlations[index].keys[0]: str(prior) for index, prior in self.lkj.items()}.items()

    def _orthonormalise(self, likelihood: Likelihood) -> None:
        """Set `x`, and `to_user`, which takes its coefficients and the extra parameters to the user's."""
        x, hidden = likelihood.rows.x, int(likelihood.family.n_thresholds > 0)
        columns = np.vstack([np.ones((hidden, x.shape[1])), x])
        upper = np.asarray(np.linalg.qr((columns * np.sqrt(self._shares)).T, mode="r"))
        inverse = np.linalg.inv(upper * np.sign(np.diag(upper))[:, None])
        self.x = np.ascontiguousarray((inverse.T @ columns)[hidden:])
        size = len(x) * likelihood.n_logits
        self.to_user = np.eye(size + likelihood.n_extra)
        self.to_user[:size, :size] = np.kron(np.eye(likelihood.n_logits), inverse[hidden:, hidden:])
        if hidden:
            self.to_user[size:, :size] = -inverse[0, 1:]

    def _add(self, parameter: PriorName, default: Prior, remark: str = "") -> None:
        self.scalars.append(parameter.chosen(self._given) or default)
        self.listed.append((parameter.keys[0], f"{self.scalars[-1]}{remark}"))

    def _add_at_means(self, parameter: PriorName, default: Prior) -> None:
        if parameter.chosen(self._given):
            self._add(parameter, default)
        else:
            self.map[len(self.scalars)] = np.arange(len(self.map)) == len(self.scalars)
            self._add(parameter, default, ", with the predictors at their means")
