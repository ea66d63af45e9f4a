"""What the sampler draws from: a posterior in coordinates chosen from the Laplace fit."""

import functools
from collections.abc import Callable

import numpy as np
from scipy import sparse

from mixsift.backends.bayes.kernels.density import log_posterior
from mixsift.backends.bayes.kernels.parameters import BEND, CORRELATION, FREE, INCREMENT, POSITIVE
from mixsift.backends.bayes.priors import Priors
from mixsift.backends.bayes.rows import Factor, Likelihood
from mixsift.model.estimate import Estimate

_SETTLED, _MOST_STEPS, _KRYLOV_STEPS = 0.1, 15, 10


class Target:
    """One model's posterior. `kernels/density.py` describes the coordinates."""

    def __init__(self, likelihood: Likelihood, priors: Priors, start: Estimate) -> None:
        self.likelihood, self.priors, self.factors = likelihood, priors, likelihood.factors
        self.rows = likelihood.rows._replace(x=priors.x)
        self.n_fixed = len(priors.to_user)
        self.n_coefficients = self.n_fixed - likelihood.n_extra
        self._lay_out()
        self.n_effects = self.factors[-1].values.stop if self.factors else 0
        self.size = self.n_globals + self.n_effects
        self._curvature = np.zeros((sum(f.size**2 for f in self.factors), max([0, *(f.levels for f in self.factors)])))
        self._pull, self._coupling = np.zeros(self.n_effects), sparse.csr_array((self.n_effects, self.size))
        values = self._first_values(start)
        self._eta = self._predict(values)
        self.centre = self._unconstrained(values)
        self.whitening = np.diag(np.where(np.arange(self.n_globals) < self.n_coefficients, priors.unit, 1.0))
        self._loose, self._stretch = np.empty((0, self.size)), np.empty(0)
        for _ in range(2):
            values = self._settle(values)
            values = self._climb()
        if len(self.factors) > 1:
            self._find_loose_directions()

    def _lay_out(self) -> None:
        """Give each global its kind, and each factor the places of its SDs and partial correlations."""
        extra = [POSITIVE] * self.likelihood.n_extra
        if self.likelihood.family.n_thresholds:
            extra = [FREE, *[INCREMENT] * (len(extra) - 1)]
        kinds = [FREE] * self.n_coefficients + extra + [POSITIVE] * len(self.rows.z)
        shapes, table, row = [1.0] * len(kinds), [], 0
        self._places = np.full((len(self.rows.z), max([1, *(factor.size for factor in self.factors)])), -1)
        for factor in self.factors:
            places = self._places[factor.effects, : factor.size]
            np.fill_diagonal(places, self.n_fixed + factor.effects.start + np.arange(factor.size))
            for index, part in factor.blocks.items():
                size = part.stop - part.start
                for a, b in np.transpose(np.tril_indices(size, -1)):
                    places[part.start + a, part.start + b] = len(kinds)
                    kinds.append(CORRELATION)
                    shapes.append(self.priors.lkj[index].arguments[0] + (size - 2 - b) / 2)
            table.append((factor.size, factor.levels, factor.effects.start, factor.values.start, row))
            row += factor.size**2
        self._kinds, self._shapes, self.n_globals = np.array(kinds, np.int64), np.array(shapes), len(kinds)
        self._table = np.array(table, np.int64).reshape(-1, 5)
        self._prior_rows = np.array([prior.row for prior in self.priors.scalars], float).reshape(-1, 5)
        self._prior_map = np.eye(len(self._prior_rows))
        self._prior_map[: self.n_fixed, : self.n_fixed] = self.priors.map

    def _first_values(self, start: Estimate) -> np.ndarray:
        """The Laplace fit, moved off any boundary. It also sets the scale of each positive parameter."""
        likelihood, values = self.likelihood, np.zeros(self.size)
        fixed = np.linalg.solve(self.priors.to_user, np.r_[start.coef, likelihood.family.to_phi(start.extra)])
        values[: self.n_fixed] = self.priors.typical if start.status == "separated" else fixed
        if any(each.boundary for each in likelihood.family.extras):
            values[self.n_coefficients] = max(values[self.n_coefficients], 0.05)
        self._shapes[self.n_coefficients : self.n_fixed] = values[self.n_coefficients : self.n_fixed]
        weights = likelihood.linearised(self.rows, self._predict(values), self._phi(values))[1][0]
        information = (weights[likelihood.logits, likelihood.logits] * self.rows.z**2).sum(axis=1)
        for factor in self.factors:
            sds = np.concatenate([np.linalg.norm(start.factors[index], axis=1) for index in factor.blocks])
            places = np.diag(self._places[factor.effects])
            widths = self.priors.unit / np.sqrt(np.mean(self.rows.z[factor.effects] ** 2, axis=1))
            self._shapes[places] = 1 / np.sqrt(information[factor.effects] / factor.levels + 0.1 / widths**2)
            values[places] = widths if start.status == "separated" else np.maximum(sds, self._shapes[places] / 3)
        return values

    def _unconstrained(self, values: np.ndarray) -> np.ndarray:
        """The inverse of the kernel's constraints, for values whose correlations are zero."""
        free = values[: self.n_globals].copy()
        steps, positive = np.flatnonzero(self._kinds == INCREMENT), self._kinds == POSITIVE
        free[steps] = np.log(values[steps] - values[steps - 1])
        free[positive] = np.log(np.expm1(np.arcsinh(free[positive] / self._shapes[positive]) / BEND))
        return free

    def _phi(self, values: np.ndarray) -> np.ndarray:
        return values[None, self.n_coefficients : self.n_fixed]

    def _predict(self, values: np.ndarray) -> np.ndarray:
        return self.likelihood.predict(self.rows, values[None, : self.n_coefficients], values[None, self.n_globals :])

    def evaluator(self, values_only: bool = False) -> tuple[Callable[[np.ndarray], float], np.ndarray, np.ndarray]:
        """The log posterior as a function of position, and the arrays where it leaves the values and gradient."""
        likelihood, rows, vectors, widest = self.likelihood, self.rows, np.zeros((7, self.size)), self._places.shape[1]
        coupling, n = self._coupling, len(rows.counts)
        evaluate = functools.partial(
            log_posterior,
            *(likelihood.address, rows.x, rows.z, rows.cells, likelihood.logits, rows.offset, rows.response),
            *(rows.slots, rows.counts, likelihood.n_extra, self._kinds, self._shapes, self._prior_map),
            *(self._prior_rows, self._table, self._places, self._curvature, self._pull),
            *(coupling.indptr.astype(np.int64), coupling.indices.astype(np.uint32), coupling.data),
            *(self.centre, np.ascontiguousarray(self.whitening), vectors, np.zeros((2, *self._curvature.shape))),
            np.zeros((len(self.factors), 5, widest, widest)),
            *(np.zeros((likelihood.n_logits, n)), np.zeros((likelihood.n_derivatives, n)), values_only),
        )
        loose, stretch, gradient = self._loose, self._stretch, vectors[1]

        def stretched(position: np.ndarray) -> float:
            height: float = evaluate(position + (loose @ position * stretch) @ loose)
            gradient[:] += (loose @ gradient * stretch) @ loose
            return height

        return stretched if len(loose) else evaluate, vectors[0], gradient

    def values_at(self, positions: np.ndarray) -> np.ndarray:
        evaluate, values, _ = self.evaluator(values_only=True)
        found = np.empty_like(positions)
        for row, position in zip(found, positions, strict=True):
            evaluate(position)
            row[:] = values
        return found

    def root(self, factor: Factor, values: np.ndarray) -> np.ndarray:
        """The Cholesky factor of the covariance of a factor's effects, for each row of `values`."""
        places = self._places[factor.effects, : factor.size]
        partial = np.where(np.tril(places >= 0, -1), values[:, places], 0.0)
        rest = np.sqrt(1 - partial**2)
        before = np.cumprod(rest, axis=-1) / rest
        return np.asarray(values[:, np.diag(places), None] * before * (partial + np.eye(factor.size)))

    def _settle(self, values: np.ndarray) -> np.ndarray:
        """Move the linearisation to the conditional modes of the group effects."""
        for _ in range(_MOST_STEPS * bool(self.factors)):
            self._linearise(values)
            values = self.values_at(np.zeros((1, self.size)))[0]
            step = self._predict(values) - self._eta
            self._eta += np.clip(step, -1, 1)
            if self.likelihood.family.laplace_is_exact or np.abs(step).max() < _SETTLED:
                break
        return values

    @functools.cached_property
    def _design(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        """The linear predictors, logit by logit, as a matrix times the values; and its columns for the effects."""
        rows, n = self.rows, len(self.rows.counts)
        at = (self.likelihood.logits[:, None] * n + np.arange(n)).ravel()
        shape = (self.likelihood.n_logits * n, self.n_effects)
        random = sparse.csr_array((rows.z.ravel(), (at, rows.cells.ravel().astype(np.int64))), shape)
        fixed = sparse.block_diag([sparse.coo_array(rows.x.T)] * self.likelihood.n_logits, "csr")
        unused = sparse.csr_array((shape[0], self.n_globals - self.n_coefficients))
        return sparse.csr_array(sparse.hstack([fixed, unused, random], "csr")), sparse.csr_array(random.T)

    def _linearise(self, values: np.ndarray) -> None:
        """Each factor's A and r, given the factors before it and with those after it integrated out."""
        rows, (design, random), phi = self.rows, self._design, self._phi(values)
        pulls, weights = (each[0] for each in self.likelihood.linearised(rows, self._eta, phi))
        weighted = _by_level(weights) @ design
        pulls = (pulls - weights.sum(axis=1) * rows.offset).ravel()
        if self.likelihood.family.n_thresholds:
            mixed = self.likelihood.derivatives(rows, self._eta, phi, 9)[0, 5::3] * rows.counts
            at = (np.tile(np.arange(len(pulls)), 2), self.n_coefficients + rows.slots.ravel())
            weighted = weighted + sparse.csr_array((mixed.ravel(), at), weighted.shape)
            pulls = pulls + (mixed * phi[0, rows.slots]).sum(axis=0)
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
        held = np.flatnonzero((self._kinds[: self.n_fixed] == POSITIVE) & bool(self.factors))
        moving = np.setdiff1d(np.arange(count), held)
        for _ in range(_MOST_STEPS):
            evaluate, _, gradient = self.evaluator()
            position[:] = 0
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
        evaluate, _, gradient = self.evaluator()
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
