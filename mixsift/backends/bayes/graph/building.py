"""Builds the `pymc.Model`: data, priors, group effects and linear predictors, under the names that `idata` has."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from mixsift import limits
from mixsift.backends.bayes.correlations import pattern_of
from mixsift.backends.bayes.graph.correlations import powers_of, root_of_partials
from mixsift.backends.bayes.graph.repeated import observe_subjects, visit_matrix
from mixsift.backends.bayes.graph.responses import Inputs, observe, reported, require_covered
from mixsift.backends.bayes.names import ROWS, Names
from mixsift.backends.bayes.priors import Prior, Priors, prior_names
from mixsift.backends.bayes.rows import Likelihood
from mixsift.covariances.residual import ByVisit
from mixsift.model.matrix import RandomColumns, fitted_matrix


class Graph:
    """`model` has a variable for each of `names`. A row with a frequency weight is there that many times."""

    def __init__(self, likelihood: Likelihood, priors: Priors) -> None:
        problem, model = likelihood.problem, likelihood.model
        self.likelihood, self.priors, self.names = likelihood, priors, Names(problem, model)
        require_covered(likelihood.family)
        size = len(priors.scalars) + likelihood.n_channels
        limits.require_memory(24 * problem.sample_size * size, "The PyMC model's data")
        self._matrix = fitted_matrix(problem, model).take(self.names.rows)
        self._from_user = np.linalg.inv(priors.to_user)
        with pm.Model(coords={ROWS: self.names.row_labels}) as self.model:
            coef = self._coefficients()
            extra = [*self._thresholds(coef), *self._scales()]
            eta = self._fixed_part(coef)
            for index, columns in enumerate(self._matrix.random):
                self._add_effects(eta, index, columns)
            if model.formula.repeated:
                self._observe_repeated(model.formula.repeated.structure, eta, extra)
            else:
                family = likelihood.family.on_rows(self.names.rows)
                observe(self.names.response, family, eta, [1.0] if model.formula.known else extra)

    def _observe_repeated(self, kind: str, eta: list[Any], extra: list[Any]) -> None:
        visits, family, prior = self.likelihood.problem.visits, self.likelihood.family, self.priors.residual
        if isinstance(structure := visits.structure(kind), ByVisit):
            value = visit_matrix(structure, visits, self.names, float(prior.arguments[0]))
        else:
            value = _positive(prior, "range")[None]
        sd = Inputs(family, eta, extra, in_model=True).sd
        observe_subjects(self.names.response, family.y, eta[0], sd, visits, kind, value)

    def _shift(self, at: int, coef: dict[int, Any]) -> Any:
        """What an intercept or a threshold gains as the predictors move from zero to their means."""
        return sum(self._from_user[at, c] * each for c, each in coef.items() if c != at and self._from_user[at, c])

    def _coefficients(self) -> dict[int, Any]:
        names, priors = self.names.coefficients, self.priors
        slopes = {at: _real(priors.scalars[at], name) for at, name in enumerate(names) if at not in priors.at_means}
        return slopes | {
            at: pm.Deterministic(name, _real(priors.scalars[at], f"{name} at means") - self._shift(at, slopes))
            for at, name in enumerate(names)
            if at in priors.at_means
        }

    def _thresholds(self, coef: dict[int, Any]) -> list[Any]:
        """In order at the predictors' means. Sorting changes only draws from the prior, which ignore a transform."""
        count, scalars = self.likelihood.family.n_thresholds, self.priors.scalars
        if not count:
            return []
        places = range(len(coef), len(coef) + count)
        self.model.add_coord("threshold name", self.names.extra[:count])
        options = {"dims": "threshold name", "transform": pm.distributions.transforms.ordered}
        if self.priors.has_default_thresholds:
            mu, sigma = np.transpose([scalars[at].arguments for at in places])
            central = pt.sort(pm.Normal("thresholds at means", mu, sigma, **options))
        else:
            central = pm.Flat("thresholds at means", initval=self.priors.typical[places], **options)
        found = []
        for j, (at, name) in enumerate(zip(places, self.names.extra, strict=False)):
            found.append(pm.Deterministic(name, central[j] - self._shift(at, coef)))
            if not self.priors.has_default_thresholds:
                value = central[j] if at in self.priors.at_means else found[j]
                pm.Potential(f"prior of {name}", pm.logp(_real(scalars[at]), value))
        return found

    def _scales(self) -> list[Any]:
        """The family's other parameters, each of which is its φ or a function of it."""
        likelihood, family, first, found = self.likelihood, self.likelihood.family, len(self.names.coefficients), []
        keys = [each.keys[0] for each in prior_names(likelihood.problem, likelihood.model).extra]
        for at in range(family.n_thresholds, len(keys)):
            prior, name, own = self.priors.scalars[first + at], self.names.extra[at], family.extra_names[at]
            if keys[at] == own:
                found.append(_positive(prior, name))
            else:
                found.append(pm.Deterministic(name, reported(family, own, _positive(prior, keys[at]))))
        return found

    def _fixed_part(self, coef: dict[int, Any]) -> list[Any]:
        eta, matrix = [], self._matrix
        for predictor, x in zip(matrix.predictors, matrix.fixed, strict=True):
            part, offset = predictor.name or "mean", pt.zeros(self.model.dim_lengths[ROWS])
            if predictor.offsets:
                offset = pm.Data(f"{part} offset", matrix.offset[predictor.first_channel], dims=ROWS)
            if predictor.columns:
                self.model.add_coord(f"{part} column", [each.name for each in predictor.columns])
                x = pm.Data(f"{part} design", x, dims=(ROWS, f"{part} column"))
            for own in predictor.coefficients:
                eta.append(offset + x @ pt.stack([coef[at] for at in own]) if len(own) else offset)
        return eta

    def _add_effects(self, eta: list[Any], index: int, columns: RandomColumns) -> None:
        """A block's effects are its Cholesky factor times standard normal variables."""
        (block, z, codes), names, model = columns, self.names, self.model
        group, levels = names.levels(block.group)
        label = names.effects[index][0] if block.size == 1 else names.block_label(index)
        if group not in model.coords:
            model.add_coord(group, levels)
            pm.Data(f"{group} of row", codes, dims=ROWS)
        model.add_coord(f"{label} effect", names.effects[index])
        model.add_coord(f"{label} column", [each.name for each in block.columns])
        z = pm.Data(f"{label} design", z, dims=(ROWS, f"{label} column"))
        standard = pm.Normal(f"{label} standardised", dims=(group, f"{label} effect"))
        sds = self._sds(index)
        effects = (standard @ self._correlation_root(index, label).T if index in self.priors.lkj else standard) * sds
        if index not in self.priors.lkj:
            for name in names.correlations[index].values():
                pm.Deterministic(name, pt.zeros(()))
        for at, name in enumerate(names.effects[index]):
            channel, column = divmod(at, len(block.columns))
            effect = pm.Deterministic(name, effects[:, at], dims=group)
            eta[block.logits[channel]] += effect[model[f"{group} of row"]] * z[:, column]

    def _sds(self, index: int) -> Any:
        made: dict[int, Any] = {}
        for name, at in zip(self.names.sds[index], self.priors.sds[index], strict=True):
            if at in made:
                pm.Deterministic(name, made[at])
            else:
                made[at] = _positive(self.priors.scalars[at], name)
        return pt.stack([made[at] for at in self.priors.sds[index]])

    def _correlation_root(self, index: int, label: str) -> Any:
        """Beta variables give a structure's ρ, or the partial correlations of which the LKJ distribution is made."""
        covariance = self._matrix.random[index].block.covariance
        shapes, size = self.priors.correlation_shapes(index, covariance), covariance.size
        shares = pm.Beta(f"{label} correlation shares", shapes, shapes)
        if covariance.is_free:
            root = root_of_partials(2 * shares - 1, size)
            matrix = root @ root.T
        else:
            powers, low = pattern_of(covariance)
            matrix = powers_of(low + (1 - low) * shares[0], powers)
            root = pt.linalg.cholesky(matrix)
        for (a, b), name in self.names.correlations[index].items():
            pm.Deterministic(name, matrix[a, b])
        return root


def _real(prior: Prior, name: str | None = None) -> Any:
    """The variable, or without a name its distribution."""
    kinds: dict[str, tuple[Any, ...]] = {
        "normal": (pm.Normal, "mu", "sigma"),
        "student_t": (pm.StudentT, "nu", "mu", "sigma"),
        "cauchy": (pm.Cauchy, "alpha", "beta"),
        "half_normal": (pm.HalfNormal, "sigma"),
        "half_student_t": (pm.HalfStudentT, "nu", "sigma"),
        "half_cauchy": (pm.HalfCauchy, "beta"),
        "exponential": (pm.Exponential, "lam"),
        "gamma": (pm.Gamma, "alpha", "beta"),
    }
    kind, *keywords = kinds[prior.name]
    arguments = dict(zip(keywords, map(np.float64, prior.arguments), strict=True))
    return kind(name, **arguments) if name else kind.dist(**arguments)


def _positive(prior: Prior, name: str) -> Any:
    return pm.Truncated(name, _real(prior), lower=0) if prior.is_real else _real(prior, name)
