"""What LOO leaves out, a row or a whole group, and the log-likelihood of each such unit."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from mixsift import limits
from mixsift.backends.bayes import psis
from mixsift.backends.bayes.draws import Draws
from mixsift.backends.bayes.integration import integrated
from mixsift.backends.bayes.rows import Factor, Likelihood, by_draw, factors_of
from mixsift.data.frames import Labels
from mixsift.data.grouping import is_constant_within, lies_within
from mixsift.errors import MixsiftError, unknown
from mixsift.formulas.terms import Term
from mixsift.model.predictor import Model
from mixsift.model.problem import Problem

_DOUBTFUL_K, _SMALL_GROUP, _ROWS_AT_ONCE = 0.5, 4, 128


def default_group(problem: Problem, searched: Sequence[Term]) -> Term:
    """The coarsest grouping factor within whose groups a searched term is constant; empty if there is none."""
    design = problem.design
    columns = design.coder.columns(design.formula.fixed)
    for group in sorted(design.formula.groups, key=lambda group: len(design.variables.group(group).levels)):
        labels = design.variables.group(group)
        for term in searched if len(labels.levels) < problem.sample_size and _holds_subjects(problem, labels) else ():
            if all(is_constant_within(design.values(each), labels) for each in columns if each.term == term):
                return group
    return ()


def _holds_subjects(problem: Problem, labels: Labels) -> bool:
    return not problem.design.formula.repeated or lies_within(problem.visits.subjects, labels)


def group_named(problem: Problem, name: str) -> Term:
    """The grouping factor that the user means by `leave_out`; empty for rows."""
    groups = {":".join(group): group for group in problem.design.formula.groups}
    known = {"row": (), **{text.replace("`", ""): group for text, group in groups.items()}, **groups}
    if name not in known:
        raise unknown("unit to leave out called", name, known)
    if known[name] and not _holds_subjects(problem, problem.design.variables.group(known[name])):
        raise MixsiftError(f"Groups of {name} cannot be left out, because they part the rows of a repeated() subject.")
    for model in problem.widest if known[name] else ():
        _within(factors_of(problem, model), problem.design.variables.group(known[name]))
    return known[name]


def _within(factors: Sequence[Factor], labels: Labels) -> list[Factor]:
    """The factors whose effects leave with a group of `labels`."""
    inside = [factor for factor in factors if lies_within(factor.labels, labels)]
    for outer, inner in itertools.pairwise(inside):
        if not lies_within(inner.labels, outer.labels):
            raise MixsiftError(
                f"Whole groups cannot be left out, because {':'.join(outer.group)} and {':'.join(inner.group)} are "
                "crossed within them. Use PyMC(leave_out='row'), or drop one of the two."
            )
    return inside


def unit_counts(problem: Problem, group: Term) -> np.ndarray:
    """How many units each group or row stands for: a row with a frequency weight is that many."""
    if group:
        return np.ones(len(problem.design.variables.group(group).levels))
    return next(iter(problem.families.values())).frequencies


class Pointwise(NamedTuple):
    values: np.ndarray
    """As from `psis.pointwise`, for each of the user's rows or each group."""
    integrated: np.ndarray
    """The distinct rows whose group's effects had to be integrated out."""


class Units:
    """The units of one model."""

    def __init__(self, problem: Problem, model: Model, group: Term) -> None:
        self.labels = problem.design.variables.group(group) if group else None
        self.likelihood = Likelihood(problem, model, self.labels)

    def pointwise(self, draws: Draws) -> Pointwise:
        likelihood, doubtful = self.likelihood, np.empty(0, np.intp)
        if self.labels:
            return Pointwise(psis.pointwise(self._of_groups(draws, self.labels)), doubtful)
        values = np.hstack([psis.pointwise(part) for _, part in self._of_rows(draws)])
        if likelihood.factors and values[psis.PARETO_K].max() > psis.reliable_below(len(draws.coef)):
            codes = self._finest_codes()
            small = np.bincount(codes, likelihood.rows.counts * likelihood.rows.frequencies)[codes] <= _SMALL_GROUP
            doubtful = np.flatnonzero(small | (values[psis.PARETO_K] > _DOUBTFUL_K))
            for rows, part in self._given_the_rest(draws, doubtful):
                values[:, rows] = psis.pointwise(part)
        return Pointwise(values[:, likelihood.merged], doubtful)

    def logliks(self, draws: Draws, doubtful: np.ndarray) -> np.ndarray:
        """What `pointwise` rests on, (draws, units), with a row repeated as often as its frequency weight says."""
        if self.labels:
            return self._of_groups(draws, self.labels)
        likelihood = self.likelihood
        limits.require_memory(16 * len(draws.coef) * likelihood.problem.sample_size, "The pointwise log-likelihood")
        logliks = np.hstack([part for _, part in self._of_rows(draws)])
        for rows, part in self._given_the_rest(draws, doubtful):
            logliks[:, rows] = part
        return logliks[:, np.repeat(likelihood.merged, likelihood.family.frequencies.astype(np.intp))]

    def responses(self, draws: Draws, rng: np.random.Generator) -> np.ndarray:
        """(draws, rows): new responses of the fitted groups, with rows repeated as in `logliks`."""
        likelihood = self.likelihood
        each = np.repeat(np.arange(len(likelihood.merged)), likelihood.family.frequencies.astype(np.intp))
        family, rows = likelihood.family.on_rows(each), likelihood.rows.take(likelihood.merged[each])
        etas = (likelihood.predict(rows, draws.coef[[at]], draws.effects[[at]])[0] for at in range(len(draws.coef)))
        return np.array([family.sample(eta, extra, rng) for eta, extra in zip(etas, draws.extra, strict=True)])

    def unreliable(self, pointwise: Pointwise, n_draws: int) -> list[np.ndarray]:
        """The units whose Pareto k is too high, worst first. Each entry lists units that are alike in every way."""
        k = pointwise.values[psis.PARETO_K]
        kinds = np.arange(len(k)) if self.labels else self.likelihood.merged
        high = np.flatnonzero(k > psis.reliable_below(n_draws))
        high = high[np.lexsort((kinds[high], -k[high]))]
        return np.split(high, np.flatnonzero(np.diff(kinds[high])) + 1) if len(high) else []

    def counts_without(self, unit: int) -> np.ndarray:
        rows = self.likelihood.rows
        if self.labels:
            return np.asarray(rows.counts * (self.labels.codes[rows.source] != unit))
        return np.asarray(
            rows.counts - (np.arange(len(rows.counts)) == self.likelihood.merged[unit]) / rows.frequencies
        )

    def predictive(self, draws: Draws, unit: int) -> float:
        """The log density of a unit, given draws from the posterior without it."""
        if self.labels:
            logliks = self._of_groups(draws, self.labels, unit)[:, unit]
        else:
            of_rows = self._given_the_rest if self.likelihood.factors else self._of_rows
            ((_, logliks),) = of_rows(draws, self.likelihood.merged[[unit]])
        return float(logsumexp(logliks) - np.log(len(logliks)))

    def _finest_codes(self) -> np.ndarray:
        return self.likelihood.factors[-1].labels.codes[self.likelihood.rows.source]

    def _of_rows(self, draws: Draws, chosen: np.ndarray | None = None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Some of the distinct rows at a time, with the log-likelihood of one observation of each."""
        likelihood = self.likelihood
        chosen = np.arange(len(likelihood.rows.counts)) if chosen is None else chosen
        phi, coef = by_draw(likelihood.family.to_phi, draws.extra), np.ascontiguousarray(draws.coef)
        for part in np.split(chosen, range(_ROWS_AT_ONCE, len(chosen), _ROWS_AT_ONCE)):
            rows = likelihood.rows.take(part)
            losses = likelihood.derivatives(rows, likelihood.predict(rows, coef, draws.effects), phi, 1)[:, 0]
            yield part, (rows.constants - losses) / rows.frequencies

    def _of_groups(self, draws: Draws, labels: Labels, only: int | None = None) -> np.ndarray:
        rows, inside = self.likelihood.rows, _within(self.likelihood.factors, labels)
        limits.require_memory(48 * len(draws.coef) * len(labels.levels), "Leaving out groups")
        total, groups = np.zeros((len(labels.levels), len(draws.coef))), labels.codes[rows.source]
        chosen = np.arange(len(groups)) if only is None else np.flatnonzero(groups == only)
        if inside:
            rows = rows.take(chosen)
            codes = [np.unique(factor.labels.codes[rows.source], return_inverse=True)[1] for factor in inside]
            owner = np.empty(codes[0].max() + 1, np.intp)
            owner[codes[0]] = groups[chosen]
            np.add.at(total, owner, integrated(self.likelihood, rows, draws, inside, codes).T)
        else:
            for part, logliks in self._of_rows(draws, chosen):
                np.add.at(total, groups[part], (logliks * (rows.counts * rows.frequencies)[part]).T)
        return total.T

    def _given_the_rest(self, draws: Draws, chosen: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Like `_of_rows`, but given the rest of the row's smallest group, and not that group's effects."""
        if not len(chosen):
            return
        rows, codes = self.likelihood.rows, self._finest_codes()
        members = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])

        def of_groups(groups: np.ndarray, without: np.ndarray | None) -> np.ndarray:
            index = np.concatenate([members[group] for group in groups])
            copy = np.repeat(np.arange(len(groups)), [len(members[group]) for group in groups])
            taken = rows.take(index)
            if without is not None:
                taken = taken._replace(counts=taken.counts - (index == without[copy]) / taken.frequencies)
                if not taken.counts.any():
                    return np.zeros((len(draws.coef), len(groups)))
            return integrated(self.likelihood, taken, draws, self.likelihood.factors[-1:], [copy])

        chosen = chosen[np.argsort(codes[chosen], kind="stable")]
        for part in np.array_split(chosen, 1 + len(chosen) // 1024):
            groups, which = np.unique(codes[part], return_inverse=True)
            yield part, of_groups(groups, None)[:, which] - of_groups(codes[part], part)
