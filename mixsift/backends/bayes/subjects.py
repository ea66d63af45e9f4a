"""LOO's units under `repeated()`, where a subject's rows are jointly normal and every density is exact."""

import math

import numpy as np

from mixsift import limits
from mixsift.backends.bayes import psis
from mixsift.backends.bayes.draws import Draws
from mixsift.backends.bayes.units import Pointwise, Units
from mixsift.data.grouping import lies_within
from mixsift.formulas.terms import Term
from mixsift.model.matrix import fitted_matrix
from mixsift.model.predictor import Model
from mixsift.model.problem import Problem

_VALUES_AT_ONCE = 2_000_000


def units_of(problem: Problem, model: Model, group: Term) -> Units:
    return (CorrelatedUnits if model.formula.repeated else Units)(problem, model, group)


class CorrelatedUnits(Units):
    """A group's density is that of all its rows, and a row's is given the subject's other rows.

    The effects of factors that lie within the group or subject are integrated out of both.
    """

    def pointwise(self, draws: Draws) -> Pointwise:
        none = np.empty(0, np.intp)
        return Pointwise(psis.pointwise(self.logliks(draws, none)), none)

    def unreliable(self, pointwise: Pointwise, n_draws: int) -> list[np.ndarray]:
        """None can be refitted, as the compiled density has no correlated rows."""
        return []

    def logliks(self, draws: Draws, doubtful: np.ndarray) -> np.ndarray:
        problem, count = self.likelihood.problem, len(draws.coef)
        labels = self.labels or problem.visits.subjects
        sizes = np.bincount(labels.codes)
        limits.require_memory(48 * count * problem.design.n + 32 * sizes.max() ** 2, "The pointwise log-likelihood")
        inside = [each for each in self.likelihood.factors if lies_within(each.labels, labels)]
        effects = draws.effects.copy()
        for factor in inside:
            effects[:, factor.values] = 0
        misses, sds = self._residuals(draws._replace(effects=effects))
        random = fitted_matrix(problem, self.likelihood.model).random
        blocks = [(index, random[index]) for factor in inside for index in factor.blocks]
        found = np.empty((count, len(sizes) if self.labels else problem.design.n))
        for unit, rows in enumerate(np.split(np.argsort(labels.codes, kind="stable"), np.cumsum(sizes)[:-1])):
            step = max(_VALUES_AT_ONCE // len(rows) ** 2, 1)
            for part in (slice(first, first + step) for first in range(0, count, step)):
                own = sds[part, rows]
                covariance = self._relative(draws, part, rows) * own[:, :, None] * own[:, None]
                for index, (_, z, codes) in blocks:
                    root = z[rows] @ draws.factors[index][part]
                    covariance += root @ root.mT * (codes[rows, None] == codes[rows])
                found[part, unit if self.labels else rows] = self._densities(misses[part, rows], covariance)
        return found

    def responses(self, draws: Draws, rng: np.random.Generator) -> np.ndarray:
        problem, term = self.likelihood.problem, self.likelihood.model.formula.repeated
        assert term
        assert draws.residual is not None
        misses, sds = self._residuals(draws)
        errors = [problem.visits.root(term.structure, each) @ rng.normal(size=sds.shape[1]) for each in draws.residual]
        return np.asarray(self.likelihood.family.y - misses + sds * errors)

    def _residuals(self, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
        """Each (draws, rows): the residuals, and the SDs that the structure's covariances are relative to."""
        likelihood, family = self.likelihood, self.likelihood.family
        eta = likelihood.predict(likelihood.rows.take(likelihood.merged), draws.coef, draws.effects)
        sigma = np.exp(eta[:, 1]) if family.parts else np.broadcast_to(draws.extra, eta[:, 0].shape)
        return family.y - eta[:, 0], sigma if family.precisions is None else sigma / np.sqrt(family.precisions)

    def _relative(self, draws: Draws, part: slice, rows: np.ndarray) -> np.ndarray:
        """(draws, rows, rows): the structure's covariances."""
        visits, term = self.likelihood.problem.visits, self.likelihood.model.formula.repeated
        assert term
        assert draws.residual is not None
        structure, subjects = visits.structure(term.structure), visits.subjects.codes[rows]
        places = structure.places(visits.times)[visits.codes[rows]]
        entries = structure.between(draws.residual[part], places.repeat(len(rows)), np.tile(places, len(rows)))
        return np.asarray(entries.reshape(-1, len(rows), len(rows)) * (subjects[:, None] == subjects))

    def _densities(self, misses: np.ndarray, covariance: np.ndarray) -> np.ndarray:
        """With P the precision and g = P r, a row given the others has variance 1 / P_ii and misses by g_i / P_ii."""
        precision = np.linalg.inv(covariance)
        pulls, own = np.einsum("sab,sb->sa", precision, misses), np.einsum("saa->sa", precision)
        if self.labels:
            return np.asarray(-0.5 * ((pulls * misses).sum(axis=1) + np.linalg.slogdet(2 * math.pi * covariance)[1]))
        return np.asarray(-0.5 * (pulls**2 / own - np.log(own / (2 * math.pi))))
