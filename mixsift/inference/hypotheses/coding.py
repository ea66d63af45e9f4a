"""Linear hypotheses about the fixed effects: which are estimable, and the one that tests each term.

A term is tested by what its span adds to that of the terms that do not contain it. Type III measures that on the
balanced grid of `Cells`, and type II on the rows. Spans have no reference levels, so neither has a test.
"""

import itertools
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from mixsift.data.frames import Labels
from mixsift.formulas.cells import Cells
from mixsift.formulas.coding import Column
from mixsift.formulas.design import Design
from mixsift.formulas.terms import INTERCEPT, Term
from mixsift.inference.fitted import Fitted
from mixsift.model.predictor import Predictor

_ESTIMABLE = 1e-7


class Coding:
    """All the fixed columns of one predictor, with the aliased ones and those that other parameters stand in for."""

    def __init__(self, fit: Fitted, predictor: Predictor) -> None:
        self.fit, self.design, self.predictor, self.terms = fit, fit.problem.design, predictor, predictor.terms
        written = fit.model.formula.part(predictor.name).terms
        taken = () if predictor.name else fit.model.formula.part("nominal").terms
        self.own_terms = [term for term in written if term and term not in taken]
        self.columns = self.design.coder.columns(self.terms)
        kept = set(self.design.columns(self.terms))
        self.kept = np.array([column in kept for column in self.columns], bool)

    @cached_property
    def _lengths(self) -> np.ndarray:
        return np.array([np.linalg.norm(self.design.values(column)) or 1 for column in self.columns])

    @cached_property
    def _unseen(self) -> np.ndarray:
        """(columns, aliased): the changes to the coefficients that change no fitted row."""
        moves = np.eye(len(self.columns))[:, ~self.kept]
        if moves.size:
            matrix, lengths = self.design.matrix(self.columns), self._lengths
            shares = np.linalg.lstsq((matrix / lengths)[:, self.kept], (matrix / lengths)[:, ~self.kept])[0]
            moves[self.kept] = -np.where(np.abs(shares) > _ESTIMABLE, shares, 0)
            moves /= lengths[:, None]
        return moves

    def _leak(self, weights: np.ndarray) -> np.ndarray:
        """How far each combination depends on each unseen change, with rounding set to zero."""
        leak = weights @ self._unseen
        return np.where(np.abs(leak) > _ESTIMABLE * np.abs(weights) @ np.abs(self._unseen), leak, 0)

    def estimable(self, weights: np.ndarray) -> np.ndarray:
        return np.asarray(~self._leak(weights).any(axis=1))

    @cached_property
    def by_channel(self) -> np.ndarray:
        """(channels, kept columns, linear parameters): each column's coefficient as a combination of the parameters.

        An absorbed intercept is minus the mean of its thresholds, and a nominal column has its coefficients' mean.
        """
        predictor, size = self.predictor, int(self.kept.sum())
        absorbed, found = (
            size - len(predictor.columns),
            np.zeros((len(predictor.labels), size, len(self.fit.estimate.vcov))),
        )
        for own, coefficients in zip(found, predictor.coefficients, strict=True):
            own[np.arange(absorbed, size), coefficients] = 1
        for own, thresholds in zip(found, predictor.shifts, strict=False):
            own[0, len(self.fit.names) + np.array(thresholds)] = -1 / len(thresholds)
        for coefficients in self.fit.problem.predictors(self.fit.model)[-1].coefficients if absorbed > 1 else ():
            found[0, np.arange(1, absorbed), coefficients] = 1 / self.fit.likelihood.n_thresholds
        return found

    def on_parameters(self, weights: np.ndarray) -> np.ndarray:
        """Combinations of the columns as combinations of the coefficients and thresholds, channel by channel."""
        return np.concatenate(weights[:, self.kept] @ self.by_channel)

    @cached_property
    def root(self) -> np.ndarray:
        """The triangular root of X'X for the kept columns."""
        matrix = self.design.matrix(self.design.columns(self.terms))
        return np.asarray(np.linalg.qr(matrix, mode="r"))

    @cached_property
    def _spans(self) -> "_Spans":
        return _Spans(self.design, self.terms, self.columns)

    def type_three(self, term: Term) -> np.ndarray:
        """The estimable part of the term's effects, averaged equally over other factors, with covariates at zero."""
        weights = self._spans.added_on_grid(term)
        leak = self._leak(weights)
        leak = leak[:, leak.any(axis=0)]
        return self.on_parameters(_null_space((leak / np.abs(leak).max(axis=0, initial=0)).T) @ weights)

    def type_two(self, term: Term) -> np.ndarray:
        """The term's coefficients as they would be without the terms that contain it.

        A gaussian mixed model leaves those terms out as least squares would, like lmerTest and SAS.
        """
        others, own = self._spans.apart_from(term)
        without, above = (self._vanishing_on(each) for each in (others, np.vstack([others, own])))
        added = without[_independent_of(above, without)]
        if self.fit.likelihood.normal and self.fit.model.formula.groups:
            whiten = np.linalg.inv(self.root)
            shares = np.linalg.lstsq((above[:, self.kept] @ whiten).T, (added[:, self.kept] @ whiten).T)[0]
            return self.on_parameters(added - shares.T @ above)
        added, above, vcov = self.on_parameters(added), self.on_parameters(above), self.fit.estimate.vcov
        if len(added) and np.isnan(np.diag(vcov)[above.any(axis=0)]).any():
            return np.vstack([added, above])
        vcov = np.nan_to_num(vcov)
        return np.asarray(added - np.linalg.solve(above @ vcov @ above.T, above @ vcov @ added.T).T @ above)

    def _vanishing_on(self, vectors: np.ndarray) -> np.ndarray:
        """A basis of the estimable combinations that are zero wherever the coefficients are one of `vectors`."""
        scaled = np.vstack([vectors, self._unseen.T]) * self._lengths
        scaled /= np.maximum(np.abs(scaled).max(axis=1, keepdims=True, initial=0), 1e-300)
        return _null_space(scaled) * self._lengths


class _Spans:
    """The terms' spans as functions on the grid, where different products of numbers count as orthogonal."""

    def __init__(self, design: Design, terms: tuple[Term, ...], columns: tuple[Column, ...]) -> None:
        values = {name: design.variables[name] for term in terms for name in term}
        self._cells = Cells({name: each for name, each in values.items() if isinstance(each, Labels)}, terms)
        factors, written = self._cells.factors.keys(), set(map(frozenset, terms))
        spanning: dict[Term, Sequence[Column]] = {}
        if any(term and set(term) <= factors for term in terms):
            spanning[INTERCEPT] = design.coder.columns((INTERCEPT,))  # `0 + f` spans the constant too.
        for term in terms:
            has_margins = all(frozenset(term) - {name} in written for name in factors & term)
            spanning[term] = (
                [each for each in columns if each.term == term] if has_margins else design.coder.indicators(term)
            )
        place = {column: at for at, column in enumerate(dict.fromkeys(itertools.chain(columns, *spanning.values())))}
        self._rows = {term: [place[each] for each in own] for term, own in spanning.items()}
        self._size, self._gram = len(columns), self._inner_products(list(place))

    def _inner_products(self, columns: list[Column]) -> np.ndarray:
        factors, parts = self._cells.factors, [dict(each.parts) for each in columns]
        products = [frozenset(part for part in each.parts if part[0] not in factors) for each in columns]
        codes = pd.factorize(np.array(products, object))[0]
        gram = np.asarray(codes[:, None] == codes, float)
        for cluster in self._cells.clusters:
            on_cells = np.ones((len(columns), len(cluster.weights)))
            for name, levels in cluster.codes.items():
                for row, own in zip(on_cells, parts, strict=True):
                    if name in own:
                        row *= factors[name].by_level(own[name])[np.maximum(levels, 0)]
            gram *= (on_cells * cluster.weights) @ on_cells.T
        return gram

    def _others(self, term: Term) -> list[int]:
        """The spanning columns of the other terms, less those that contain `term` or are nested in it."""
        own = self._cells.closure(term)
        others = (each for each in self._rows if each != term and not own < self._cells.closure(each))
        return [row for each in others for row in self._rows[each]]

    def added_on_grid(self, term: Term) -> np.ndarray:
        """(hypotheses, columns): the inner products with a basis of what `term` adds to the others."""
        gram, own, others = self._gram, self._rows[term], self._others(term)
        others = [others[at] for at in _pivots(gram[np.ix_(others, others)], np.diag(gram)[others])]
        added = gram[own] - np.linalg.solve(gram[np.ix_(others, others)], gram[np.ix_(others, own)]).T @ gram[others]
        added = added[_pivots(added[:, own], np.diag(gram)[own]), : self._size]
        return _without_rounding(added / np.abs(added).max(axis=1, keepdims=True, initial=0))

    def apart_from(self, term: Term) -> tuple[np.ndarray, np.ndarray]:
        """The other terms' span and the term's own, as rows of coefficients. The first has the coding's ambiguities."""
        coefficients, ambiguities = self._coefficients
        return np.vstack([coefficients[self._others(term)], ambiguities]), coefficients[self._rows[term]]

    @cached_property
    def _coefficients(self) -> tuple[np.ndarray, np.ndarray]:
        basis = _pivots(self._gram[: self._size, : self._size], np.diag(self._gram)[: self._size])
        found = np.zeros((len(self._gram), self._size))
        found[:, basis] = _without_rounding(np.linalg.solve(self._gram[np.ix_(basis, basis)], self._gram[basis]).T)
        ambiguities = np.eye(self._size) - found[: self._size]
        return found, _without_rounding(np.delete(ambiguities, basis, axis=0))


def _without_rounding(matrix: np.ndarray) -> np.ndarray:
    return np.where(np.abs(matrix) > 1e-9, matrix, 0)


def _pivots(gram: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """A largest independent set of the vectors with these inner products, judged against the lengths √`squares`."""
    from scipy.linalg.lapack import dpstrf

    lengths = np.sqrt(np.where(squares > 0, squares, 1))
    scaled = gram / lengths / lengths[:, None]
    if not np.diag(scaled).max(initial=0) > 1e-9:
        return np.empty(0, np.intp)
    _, order, rank, _ = dpstrf(scaled, 1e-9)
    return np.sort(order[:rank] - 1)


def _independent_of(basis: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A largest set of `rows` that is independent, also of the rows of `basis`."""
    lengths = np.maximum(np.abs(np.vstack([basis, rows])).max(axis=0, initial=0), 1e-300)
    axes, rows = np.linalg.qr((basis / lengths).T).Q, rows / lengths
    rest = rows - rows @ axes @ axes.T
    return _pivots(rest @ rest.T, (rows**2).sum(axis=1))


def _null_space(matrix: np.ndarray) -> np.ndarray:
    """Rows that span the null space, with exact zeros wherever elimination leaves them."""
    from scipy.linalg import qr

    if not matrix.any():
        return np.eye(matrix.shape[1])
    triangle, order = qr(matrix, mode="r", pivoting=True)
    rank = int((np.abs(np.diag(triangle)) > _ESTIMABLE).sum())
    shares = np.linalg.solve(triangle[:rank, :rank], triangle[:rank, rank:])
    return _without_rounding(np.hstack([-shares.T, np.eye(shares.shape[1])]))[:, np.argsort(order)]
