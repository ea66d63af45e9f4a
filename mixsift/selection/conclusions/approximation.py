"""The normal approximation in which every rival of a winner is a subspace.

The *reference* is the fullest fixed model with the winner's family, sub-models and random part. Its estimate, whitened,
is z ~ N(μ, I). A model within it is a subspace with projection P, and its deviance is |(I - P) z|² plus a constant.
Q is an orthonormal basis of the winner's subspace, so moving the winner's estimates moves z by Q s.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mixsift.backends.protocol import Engine
from mixsift.errors import MixsiftError
from mixsift.formulas.coding import Column
from mixsift.formulas.terms import Formula, Term
from mixsift.inference.fitted import Fitted, tested
from mixsift.model.estimate import Estimate
from mixsift.model.predictor import Model

_VAGUE = 1e4
"""The standard error that stands for a separated parameter's, as a multiple of that of a mean of the rows."""
_ENTRIES_AT_ONCE = 2_000_000


class Quadratics(NamedTuple):
    """Each rival's deviance less the winner's, as `level` + 2 `slope`·s + s'`curvature` s."""

    level: np.ndarray
    slope: np.ndarray
    curvature: np.ndarray
    extra: np.ndarray
    """How many more linear parameters than the winner it has."""

    def along(self, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The slopes and curvatures, (rivals, directions), along unit `directions` (winner's parameters, any)."""
        return self.slope @ directions, ((self.curvature @ directions) * directions).sum(axis=1)


class Approximation:
    """It raises `MixsiftError` where the reference cannot be fitted, or does not determine the winner's estimates."""

    def __init__(self, winner: Fitted, engine: Engine) -> None:
        self._problem, self._winner = winner.problem, winner.model
        self._left_out: set[tuple[str, Term]] = set()
        self.reference, fullest = self._fullest(winner, engine)
        separated, own_terms = (
            set(self._separated(self.reference, fullest)),
            self._problem.coefficient_terms(winner.model),
        )
        if separated and separated.intersection(own_terms) <= set(self._separated(winner.model, winner.estimate)):
            # A term that separates a few rows gains the same whatever the winner's estimates are.
            self._left_out = separated.difference(own_terms)
            self.reference, fullest = self._fullest(winner, engine)
        self.estimate, self.n_dropped = fullest, len(fullest.vcov) - len(winner.estimate.vcov)
        """The reference's, and how many more linear parameters it has than the winner."""
        self._predictors = {each.name: each for each in self._problem.predictors(self.reference)}
        self._size, self._n_coefficients = len(fullest.vcov), len(fullest.coef)
        if self._size + 1 >= self._problem.sample_size and winner.likelihood.normal:
            raise MixsiftError("it leaves no residual degrees of freedom")
        self._vectors = list(np.eye(self._size)[self._n_coefficients :])
        self._thresholds = list(range(len(self._vectors)))
        self._places: dict[tuple[str, tuple[tuple[str, int], ...]], list[int]] = {}
        places = self._places_of(winner.model, in_order=True)
        own, finite = self._matrix()[places].T, ~np.isnan(np.diag(fullest.vcov))
        known = ~np.isnan(np.diag(winner.estimate.vcov))
        if not own[np.ix_(finite, known)].any(axis=0).all():
            raise MixsiftError("it is separated")
        vcov = np.where(np.outer(finite, finite), fullest.vcov, np.diag(self._vague_variances()))
        errors = np.sqrt(np.diag(vcov))
        self._whiten = np.linalg.inv(np.linalg.cholesky(vcov / errors / errors[:, None])) / errors
        self._basis, root = np.linalg.qr(self._whiten @ own)
        self._unwhiten = np.linalg.inv(root)
        # The reference overfits the residual variance, so the winner's own errors set the scale.
        ratios = (self._unwhiten**2).sum(axis=1)[known] / np.diag(winner.estimate.vcov)[known]
        scale = np.sqrt(np.median(ratios)) if winner.likelihood.normal and len(ratios) else 1.0
        self._whiten, self._unwhiten = self._whiten * scale, self._unwhiten / scale
        rest = self._whiten @ np.where(finite, fullest.linear, 0)
        self._rest = rest - self._basis @ (self._basis.T @ rest)
        self._z = self._rest + self._whiten @ own @ np.where(known, tested(winner).estimate.linear, 0)

    def direction(self, weights: np.ndarray) -> tuple[np.ndarray, float]:
        """The unit s that moves a combination and nothing independent of it, and how far it moves the combination."""
        move = weights @ self._unwhiten
        length = float(np.linalg.norm(move))
        return move / length, length

    def in_reference(self, weights: np.ndarray) -> np.ndarray:
        """Combinations of the winner's estimates as combinations of the reference's."""
        return np.asarray(weights @ self._unwhiten @ self._basis.T @ self._whiten)

    def quadratics(self, formulas: Sequence[Formula]) -> Quadratics:
        """Of models with the fixed terms of `formulas`."""
        places = [self._places_of(self._in_frame(each)) for each in formulas]
        vectors = self._matrix() @ self._whiten.T
        targets, size = np.column_stack([self._z, self._basis]), self._basis.shape[1]
        products, by_size = np.empty((len(places), size + 1, size + 1)), defaultdict(list)
        for row, own in enumerate(places):
            by_size[len(own)].append(row)
        for rows in by_size.values():
            for part in np.array_split(rows, min(1 + len(rows) * self._size**2 // _ENTRIES_AT_ONCE, len(rows))):
                spans = np.linalg.qr(vectors[np.array([places[row] for row in part], int)].mT).Q
                left = targets - spans @ (spans.mT @ targets)
                products[part] = left.mT @ left
        extra = np.array([len(own) - size for own in places], int)
        return Quadratics(products[:, 0, 0] - self._rest @ self._rest, products[:, 0, 1:], products[:, 1:, 1:], extra)

    def _matrix(self) -> np.ndarray:
        return np.reshape(self._vectors, (len(self._vectors), self._size))

    def _fullest(self, winner: Fitted, engine: Engine) -> tuple[Model, Estimate]:
        model = self._in_frame(self._problem.design.formula)
        return model, winner.estimate if model == winner.model else engine.estimate(model)

    def _separated(self, model: Model, estimate: Estimate) -> list[tuple[str, Term]]:
        return self._problem.separated_terms(model, estimate.separated)

    def _kept(self, part: str, terms: tuple[Term, ...]) -> tuple[Term, ...]:
        gone = [set(term) for name, term in self._left_out if name == part]
        if not gone:
            return terms
        own = self._winner.formula.part(part).terms
        return tuple(term for term in terms if term in own or not any(map(set(term).issuperset, gone)))

    def _in_frame(self, formula: Formula) -> Model:
        """The winner with the fixed terms of `formula`. A nominal term that it has no place for is proportional."""
        own, fixed = self._winner.formula, formula.fixed
        if formula.parts and len(own.part("nominal").terms) < 2:
            wanted = {*fixed, *formula.part("nominal").terms[1:]}
            fixed = tuple(term for term in self._problem.design.formula.fixed if term in wanted)
        parts = tuple(part._replace(terms=self._kept(part.name, formula.part(part.name).terms)) for part in own.parts)
        return Model(own._replace(fixed=self._kept("", fixed), parts=parts), self._winner.family)

    def _places_of(self, model: Model, *, in_order: bool = False) -> list[int]:
        """Which of `_vectors` the model's coefficients and thresholds are."""
        found: list[int] = []
        for each in self._problem.predictors(model):
            places = [
                self._places.get((each.name, column.parts)) or self._added(each.name, column) for column in each.columns
            ]
            found += [place for group in (zip(*places, strict=True) if in_order else places) for place in group]
        return found + self._thresholds

    def _added(self, name: str, column: Column) -> list[int]:
        vectors = self._vectors_of(name, column)
        self._places[name, column.parts] = list(range(len(self._vectors), len(self._vectors) + len(vectors)))
        self._vectors += list(vectors)
        return self._places[name, column.parts]

    def _vectors_of(self, name: str, column: Column) -> np.ndarray:
        """(channels, reference's parameters): the change that adds a column to each channel of a predictor."""
        design, predictor = self._problem.design, self._predictors[name]
        columns = design.columns(predictor.terms)
        shares = np.array([each.parts == column.parts for each in columns], float)
        if not shares.any():
            matrix = design.matrix(columns)
            lengths, values = np.linalg.norm(matrix, axis=0), design.values(column)
            shares = np.linalg.lstsq(matrix / lengths, values)[0]
            shares = np.where(np.abs(shares) > 1e-9 * np.linalg.norm(values), shares, 0) / lengths
        absorbed, found = len(columns) - len(predictor.columns), np.zeros((len(predictor.labels), self._size))
        for vector, coefficients in zip(found, predictor.coefficients, strict=True):
            vector[coefficients] = shares[absorbed:]
        for vector, thresholds in zip(found, predictor.shifts, strict=False):
            vector[self._n_coefficients + np.array(thresholds)] = -shares[0]
        for nominal, amount in zip(columns[1:absorbed], shares[1:absorbed], strict=True):
            found += amount * self._vectors_of("nominal", nominal).sum(axis=0) if amount else 0
        return found

    def _vague_variances(self) -> np.ndarray:
        design, found = self._problem.design, np.full(self._size, 1 / self._problem.design.n)
        for each in self._predictors.values():
            found[each.coefficients] = [1 / np.square(design.values(column)).sum() for column in each.columns]
        return found * _VAGUE**2
