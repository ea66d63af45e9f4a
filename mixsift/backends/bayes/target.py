"""What the sampler draws from: a posterior in coordinates chosen from the Laplace fit."""

import functools
from typing import Any

import numpy as np
from scipy import sparse

from mixsift.backends.bayes.correlations import pattern_of
from mixsift.backends.bayes.draws import Draws
from mixsift.backends.bayes.kernels.density import Density, Evaluator
from mixsift.backends.bayes.kernels.parameters import BEND, CORRELATION, FREE, INCREMENT, KNOWN, POSITIVE
from mixsift.backends.bayes.priors import Priors
from mixsift.backends.bayes.rows import Factor, Likelihood, by_draw
from mixsift.model.estimate import Estimate

_SETTLED, _MOST_STEPS, _KRYLOV_STEPS = 0.1, 15, 10
_RUN_OFF = 5.0
"""A sub-model with a coefficient this far from its typical value is at a limit, which is no place to start."""


class Target:
    """One model's posterior. `kernels/density.py` describes the coordinates."""

    def __init__(
        self, likelihood: Likelihood, priors: Priors, start: Estimate, counts: np.ndarray | None = None
    ) -> None:
        """`counts` replaces those of the likelihood's rows, for the posterior without some of them."""
        self.likelihood, self.priors, self.factors = likelihood, priors, likelihood.factors
        self.rows = likelihood.rows._replace(x=priors.x)
        if counts is not None:
            self.rows = self.rows._replace(counts=counts).take(np.flatnonzero(counts > 1e-12))
        self.n_fixed, self.n_coefficients = len(priors.to_user), len(likelihood.coefficients)
        self._lay_out()
        self.n_effects = self.factors[-1].values.stop if self.factors else 0
        self.size = self.n_globals + self.n_effects
        self._curvature = np.zeros((sum(f.size**2 for f in self.factors), max([0, *(f.levels for f in self.factors)])))
        self._pull, self._coupling = np.zeros(self.n_effects), sparse.csr_array((self.n_effects, self.size))
        values = self._first_values(start)
        self._eta = self._predict(values)
        self.centre = self._unconstrained(values)
        units = priors.units[likelihood.coefficients[:, 1]]
        self.whitening = np.diag(np.r_[units, np.ones(self.n_globals - self.n_coefficients)])
        self._loose, self._stretch = np.empty((0, self.size)), np.empty(0)
        for _ in range(2):
            values = self._settle(values)
            values = self._climb()
        if len(self.factors) > 1:
            self._find_loose_directions()

    def _lay_out(self) -> None:
        """Give each global its kind, and each factor the places of its SDs and correlations."""
        likelihood, priors = self.likelihood, self.priors
        kinds = [FREE] * self.n_coefficients + [
            INCREMENT if at else FREE for at in range(likelihood.family.n_thresholds)
        ]
        kinds += [POSITIVE] * (len(priors.scalars) - len(kinds))
        if likelihood.model.formula.known:
            kinds[self.n_fixed - 1] = KNOWN
        shapes, lows, table, row = [1.0] * len(kinds), [-1.0] * len(kinds), [], 0
        self._places = np.full((len(self.rows.z), max([1, *(factor.size for factor in self.factors)])), -1)
        self._powers = np.zeros(self._places.shape)
        for factor in self.factors:
            for index, part in factor.blocks.items():
                covariance = likelihood.problem.blocks(likelihood.model)[index].covariance
                places, own = self._places[factor.effects][part, part], priors.correlation_shapes(index, covariance)
                np.fill_diagonal(places, priors.sds[index])
                powers, low = (0, -1.0) if covariance.is_free else pattern_of(covariance)
                self._powers[factor.effects][part, part] = powers
                if len(own):
                    places[np.tril_indices(covariance.size, -1)] = len(kinds) + np.arange(len(own))
                kinds, shapes, lows = kinds + [CORRELATION] * len(own), [*shapes, *own], lows + [low] * len(own)
            table.append((factor.size, factor.levels, factor.effects.start, factor.values.start, row))
            row += factor.size**2
        self._kinds, self._shapes, self._lows = np.array(kinds, np.int64), np.array(shapes), np.array(lows)
        self._table, self.n_globals = np.array(table, np.int64).reshape(-1, 5), len(kinds)
        self._prior_rows = np.array([prior.row for prior in priors.scalars], float).reshape(-1, 5)
        self._prior_map = np.eye(len(self._prior_rows))
        self._prior_map[: self.n_fixed, : self.n_fixed] = priors.map

    def _first_values(self, start: Estimate) -> np.ndarray:
        """The Laplace fit, moved off any boundary. It also sets the scale of each positive parameter."""
        likelihood, values, typical = self.likelihood, np.zeros(self.size), self.priors.typical
        is_adrift = start.status == "separated" or np.isnan(start.loglik)
        fixed = np.linalg.solve(self.priors.to_user, np.r_[start.coef, likelihood.family.to_phi(start.extra)])
        values[: self.n_fixed] = typical if is_adrift else fixed
        for predictor in likelihood.predictors[1:]:
            if np.abs(values[own := predictor.coefficients] - typical[own]).max(initial=0) > _RUN_OFF:
                values[own] = typical[own]
        for at, each in enumerate(likelihood.family.extras, self.n_coefficients):
            if self._kinds[at] == POSITIVE:
                values[at] = min(max(values[at], 0.05 if each.boundary else 1e-9 * typical[at]), 10 * typical[at])
        self._shapes[self.n_coefficients : self.n_fixed] = values[self.n_coefficients : self.n_fixed]
        weights = likelihood.linearised(self.rows, self._predict(values), self._phi(values))[1][0]
        information = (weights[likelihood.logits, likelihood.logits] * self.rows.z**2).sum(axis=1)
        widths = self.priors.units[likelihood.logits] / np.sqrt(np.mean(likelihood.rows.z**2, axis=1))
        for factor in self.factors:
            sds = np.concatenate([np.linalg.norm(start.factors[index], axis=1) for index in factor.blocks])
            places, own = np.diag(self._places[factor.effects]), widths[factor.effects]
            self._shapes[places] = 1 / np.sqrt(information[factor.effects] / factor.levels + 0.1 / own**2)
            values[places] = own if is_adrift else np.maximum(sds, self._shapes[places] / 3)
        return values

    def _unconstrained(self, values: np.ndarray) -> np.ndarray:
        """The inverse of the kernel's constraints, for values whose correlations are zero."""
        free = values[: self.n_globals].copy()
        steps, positive = np.flatnonzero(self._kinds == INCREMENT), self._kinds == POSITIVE
        free[steps] = np.log(values[steps] - values[steps - 1])
        free[positive] = np.log(np.expm1(np.arcsinh(free[positive] / self._shapes[positive]) / BEND))
        free[self._kinds == KNOWN] = 0
        bounded = self._kinds == CORRELATION
        free[bounded] = np.arctanh((1 + self._lows[bounded]) / (self._lows[bounded] - 1))
        return free

    def _phi(self, values: np.ndarray) -> np.ndarray:
        return values[None, self.n_coefficients : self.n_fixed]

    def _predict(self, values: np.ndarray) -> np.ndarray:
        return self.likelihood.predict(self.rows, values[None, : self.n_coefficients], values[None, self.n_globals :])

    def evaluator(self, values_only: bool = False) -> Evaluator:
        """The log posterior as a function of position, with scratch arrays of its own."""
        likelihood, rows, coupling, widest = self.likelihood, self.rows, self._coupling, self._places.shape[1]
        members: tuple[Any, ...] = (
            *(likelihood.address, rows.x, rows.z, rows.cells, rows.offset, rows.response, rows.slots, rows.counts),
            *(likelihood.coefficients, likelihood.logits, likelihood.slot_table, likelihood.n_curved),
            *(likelihood.n_extra, likelihood.first_shift, self._kinds, self._shapes, self._lows, self._prior_map),
            *(self._prior_rows, self._table, self._places, self._powers, self._curvature, self._pull),
            *(coupling.indptr.astype(np.int64), coupling.indices.astype(np.uint32), coupling.data),
            *(self.centre, self.whitening, self._loose, self._stretch, np.zeros((9, self.size))),
            *(np.zeros((2, *self._curvature.shape)), np.zeros((len(self.factors), 5, widest, widest))),
            *(np.zeros((height, len(rows.counts))) for height in (likelihood.n_channels, likelihood.n_derivatives)),
            int(values_only),
        )
        plain: list[Any] = [np.require(each, None, ["C", "W"]) if np.ndim(each) else int(each) for each in members]
        return Evaluator(Density(*plain))

    def values_at(self, positions: np.ndarray) -> np.ndarray:
        evaluate, found = self.evaluator(values_only=True), np.empty_like(positions)
        for row, position in zip(found, positions, strict=True):
            evaluate(position)
            row[:] = evaluate.values
        return found

    def root(self, factor: Factor, values: np.ndarray) -> np.ndarray:
        """The Cholesky factor of the covariance of a factor's effects, for each row of `values`."""
        places, powers = self._places[factor.effects, : factor.size], self._powers[factor.effects, : factor.size]
        partial = np.where(np.tril(places >= 0, -1) & (powers == 0), values[:, places], 0.0)
        rest = np.sqrt(1 - partial**2)
        unit = np.cumprod(rest, axis=-1) / rest * (partial + np.eye(factor.size))
        for part in factor.blocks.values():
            if powers[part, part].any():
                rho = values[:, places[part, part][1, 0], None, None]
                unit[:, part, part] = np.linalg.cholesky(rho ** powers[part, part])
        return np.asarray(values[:, np.diag(places), None] * unit)

    def draws_at(self, positions: np.ndarray, stats: dict[str, np.ndarray]) -> Draws:
        values = self.values_at(positions)
        coef, phi = np.hsplit(values[:, : self.n_fixed] @ self.priors.to_user.T, [self.n_coefficients])
        roots: dict[int, np.ndarray] = {}
        for factor in self.factors:
            root = self.root(factor, values)
            roots |= {index: root[:, part, part] for index, part in factor.blocks.items()}
        extra, effects = (
            by_draw(self.likelihood.family.to_extra, phi),
            np.ascontiguousarray(values[:, self.n_globals :]),
        )
        return Draws(coef, extra, tuple(roots[index] for index in sorted(roots)), effects, stats)

    def _settle(self, values: np.ndarray) -> np.ndarray:
        """Move the linearisation to the conditional modes of the group effects."""
        for _ in range(_MOST_STEPS * bool(self.factors)):
            self._linearise(values)
            values = self.values_at(np.zeros((1, self.size)))[0]
            step = (self._predict(values) - self._eta) / self.likelihood.units
            self._eta += np.clip(step, -1, 1) * self.likelihood.units
            if self.likelihood.family.laplace_is_exact or np.abs(step).max() < _SETTLED:
                break
        return values

    @functools.cached_property
    def _design(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        """The curved channels, one after another, as a matrix times the values; and its columns for the effects."""
        rows, n = self.rows, len(self.rows.counts)
        at = (self.likelihood.logits[:, None] * n + np.arange(n)).ravel()
        shape = (self.likelihood.n_curved * n, self.n_effects)
        random = sparse.csr_array((rows.z.ravel(), (at, rows.cells.ravel().astype(np.int64))), shape)
        columns, channels = self.likelihood.coefficients.T
        by_channel = [sparse.csr_array(rows.x[columns].T * (channels == k)) for k in range(self.likelihood.n_curved)]
        fixed = sparse.vstack(by_channel, "csr")
        unused = sparse.csr_array((shape[0], self.n_globals - self.n_coefficients))
        return sparse.csr_array(sparse.hstack([fixed, unused, random], "csr")), sparse.csr_array(random.T)

    def _linearise(self, values: np.ndarray) -> None:
        """Each factor's A and r, given the factors before it and with those after it integrated out."""
        rows, (design, random), phi = self.rows, self._design, self._phi(values)
        pulls, weights = (each[0] for each in self.likelihood.linearised(rows, self._eta, phi))
        weighted = _by_level(weights) @ design
        pulls = (pulls - np.einsum("abn,bn->an", weights, rows.offset[: len(pulls)])).ravel()
        family = self.likelihood.family.on_rows(rows.source)
        if family.n_thresholds:
            by_slot = family.curvatures(self._eta[0], family.to_extra(phi[0]))[2] * rows.counts
            for slot, index, mixed in zip(family.slots, rows.slots, by_slot, strict=True):
                if 0 <= slot.phi < family.n_thresholds:
                    place = np.tile(self.n_coefficients + slot.phi + index, len(mixed))
                    weighted = weighted + sparse.csr_array(
                        (mixed.ravel(), (np.arange(len(place)), place)), weighted.shape
                    )
                    pulls = pulls + mixed.ravel() * values[place]
        matrix, self._pull, couplings = random @ weighted, random @ pulls, []
        for factor, row in zip(self.factors[::-1], self._table[::-1, 4], strict=True):
            first, size, levels = factor.values.start, factor.size, factor.levels
            columns = slice(self.n_globals + first, self.n_globals + factor.values.stop)
            own = matrix[factor.values]
            square, blocks = own[:, columns].tocoo(), np.zeros((size, size, levels))
            (a, level), (b, other) = np.divmod(square.row, levels), np.divmod(square.col, levels)
            same = level == other
            blocks[a[same], b[same], level[same]] = square.data[same]
            spread, axes = np.linalg.eigh(blocks.T)
            blocks = ((axes * np.maximum(spread, 0)[:, None]) @ axes.mT).T
            self._curvature[row : row + size**2, :levels] = blocks.reshape(-1, levels)
            couplings.append(own[:, : columns.start])
            couplings[-1].resize((size * levels, self.size))
            if first:
                root = self.root(factor, values[None])[0]
                covariance = root @ np.linalg.inv(np.eye(size) + root.T @ blocks.T @ root) @ root.T
                gain = matrix[:first, columns] @ _by_level(covariance.T)
                matrix = matrix[:first] - gain @ own
                self._pull[:first] -= gain @ self._pull[factor.values]
        self._coupling = sparse.csr_array(sparse.vstack(couplings[::-1], "csr"))

    def _climb(self) -> np.ndarray:
        """Damped Newton steps to the mode of the globals, whitening them by the curvature on the way.

        σ and the dispersion stay at their Laplace fit: with the effects at their modes they would shrink.
        """
        count, position = self.n_globals, np.zeros(self.size)
        is_scale = self._kinds[: self.n_fixed] == POSITIVE
        for predictor in self.likelihood.predictors:
            is_scale[predictor.coefficients] = predictor.name == "disp" and predictor.has_constant
        held = np.flatnonzero(is_scale & bool(self.factors))
        moving = np.setdiff1d(np.arange(count), held)
        for _ in range(_MOST_STEPS):
            evaluate = self.evaluator()
            gradient, position[:] = evaluate.gradient, 0
            height, slope, hessian = evaluate(position), gradient[:count].copy(), np.empty((count, count))
            for a in range(count):
                position[a] = 1e-4
                evaluate(position)
                hessian[a], position[a] = (slope - gradient[:count]) / 1e-4, 0
            basis = np.diag(1 / np.sqrt(np.maximum(np.abs(np.diag(hessian)), 0.25)))
            spread, axes = np.linalg.eigh((hessian + hessian.T)[np.ix_(moving, moving)] / 2)
            basis[np.ix_(moving, moving)] = axes / np.sqrt(np.maximum(np.abs(spread), 0.25))
            step = basis[:, moving].T @ slope
            position[:count] = basis[:, moving] @ step
            for _ in range(30):
                if evaluate(position) >= height:
                    self.centre = self.centre + self.whitening @ position[:count]
                    break
                position /= 2
            self.whitening = self.whitening @ basis
            if step @ step < 0.05:
                break
        return np.asarray(self.values_at(np.zeros((1, self.size)))[0])

    def _find_loose_directions(self) -> None:
        """Find where the posterior is far wider than the coordinates assume, and by how much to stretch them.

        A shift in all of one factor's effects can be undone by a factor crossed with it, which the levels' own
        curvatures do not show. The search is a Krylov space that starts from those shifts.
        """
        evaluate = self.evaluator()
        gradient = evaluate.gradient
        evaluate(np.zeros(self.size))
        slope, earlier = gradient.copy(), slice(self.n_globals, self.n_globals + self.factors[-1].values.start)
        sizes = [factor.levels for factor in self.factors[:-1] for _ in range(factor.size)]
        waiting, basis, images = list(np.repeat(np.eye(len(sizes)), sizes, axis=1)), np.empty((0, sum(sizes))), []
        while waiting and len(basis) < _KRYLOV_STEPS * len(sizes):
            vector = waiting.pop(0)
            for _ in range(2):
                vector = vector - (basis @ vector) @ basis
            if np.linalg.norm(vector) > 1e-6:
                basis, position = np.vstack([basis, vector / np.linalg.norm(vector)]), np.zeros(self.size)
                position[earlier] = 1e-3 * basis[-1]
                evaluate(position)
                images.append((slope - gradient)[earlier] / 1e-3)
                waiting.append(images[-1])
        spread, axes = np.linalg.eigh(basis @ np.transpose(images))
        wide = (spread > 0) & (spread < 0.4)
        self._loose, self._stretch = np.zeros((wide.sum(), self.size)), spread[wide] ** -0.5 - 1
        self._loose[:, earlier] = axes[:, wide].T @ basis


def _by_level(blocks: np.ndarray) -> sparse.csr_array:
    """The matrix whose (a, b) block is diagonal, with `blocks[a, b]` on it."""
    size, _, levels = blocks.shape
    a, b, level = np.indices(blocks.shape).reshape(3, -1)
    return sparse.csr_array((blocks.ravel(), (a * levels + level, b * levels + level)), (size * levels,) * 2)
