"""A model's data in standardised units, summed by pattern. Models that differ in fixed terms or type share it."""

from typing import Any, NamedTuple

import numpy as np

from mixsift.backends.likelihood.marginal.patterns import Patterns, best_units
from mixsift.backends.likelihood.workbench import Workbench
from mixsift.backends.notes import EXACT_FIT
from mixsift.errors import MixsiftError
from mixsift.model.predictor import Model


class Effects(NamedTuple):
    """One block of random effects."""

    z: np.ndarray
    """(n, k), standardised."""
    codes: np.ndarray
    levels: int
    columns: slice | None
    """Its columns of W, group by group, if it is outer."""

    def matrix(self) -> Any:
        """Its sparse Z, (n, levels · k)."""
        from scipy import sparse

        n, size = self.z.shape
        places = (self.codes[:, None] * size + np.arange(size)).ravel()
        return sparse.csr_array((self.z.ravel(), places, np.arange(n + 1) * size), (n, self.levels * size))


class Rows:
    """W = [outer effects, X, e], where the response is `spread` · (X `fitted` + e) and e is its least-squares residual.

    The log of a row's residual SD is `log_sd` + `disp` · (the first parameters).
    """

    def __init__(self, bench: Workbench, model: Model) -> None:
        problem, design, formula = bench.problem, bench.problem.design, model.formula
        mean, *parts = problem.predictors(model)
        normal = problem.families[model.family].normal
        assert normal
        self.n, self.log_jacobian = design.n, normal.log_jacobian
        self.position = {column.parts: at for at, column in enumerate(mean.columns)}
        self.x, self.to_user = _standardised(design.matrix(mean.columns), mean.has_constant)
        y = normal.values - design.offset(mean.offsets)
        centre = y.mean() * mean.has_constant
        fitted = np.linalg.lstsq(self.x, y - centre)[0]
        left = y - centre - self.x @ fitted
        fitted[:1] += centre
        self.log_sd = -0.5 * np.log(normal.precisions)
        self.spread = float(np.sqrt(np.mean(left**2) + (np.median(1 / normal.precisions) if formula.known else 0)))
        if not self.spread > 1e-11 * y.std() + 1e-15 * abs(centre):
            raise MixsiftError(EXACT_FIT)
        self.fitted, self.left = fitted / self.spread, left / self.spread
        self._set_scale(bench, model, parts)
        self.structure = bench.structure(problem.blocks(model))
        self._set_patterns(bench, model)
        self.width = self.n_outer + self.x.shape[1] + 1
        self.products = self.patterns.cross_products(self.columns())

    def _set_scale(self, bench: Workbench, model: Model, parts: list[Any]) -> None:
        """The user's log σ, or coefficients of `disp()`, are `disp_origin` + `disp_to_user` · parameters."""
        design = bench.problem.design
        raw = design.matrix(parts[0].columns) if parts else np.ones((self.n, 0 if model.formula.known else 1))
        self.log_sd = self.log_sd - np.log(self.spread) + design.offset(parts[0].offsets if parts else ())
        axes, triangle = np.linalg.qr(raw / np.sqrt(self.n))
        self.disp_to_user = np.linalg.inv(triangle)
        self.disp = raw @ self.disp_to_user
        shift = -axes.T @ self.log_sd / np.sqrt(self.n)
        self.disp_origin, self.log_sd = self.disp_to_user @ shift, self.log_sd + self.disp @ shift
        self._scale_traits = [*raw.T, self.log_sd]

    def _set_patterns(self, bench: Workbench, model: Model) -> None:
        design, blocks = bench.problem.design, self.structure.blocks
        visits = bench.problem.visits if model.formula.repeated else None
        groups = [design.variables.group(block.group) for block in blocks]
        sizes = [(group, block.size) for group, block in zip(groups, blocks, strict=True)]
        units, inner = best_units(self.n, visits.subjects if visits else None, sizes)
        self.effects, self.n_outer = list[Effects](), 0
        for block, group, placed, is_inner in zip(blocks, groups, self.structure.placed, inner, strict=True):
            columns = None if is_inner else slice(self.n_outer, self.n_outer + len(group.levels) * block.size)
            z = design.matrix(block.columns) @ placed.to_user
            self.effects.append(Effects(z, group.codes, len(group.levels), columns))
            self.n_outer = columns.stop if columns else self.n_outer
        within = [each for each in self.effects if not each.columns]
        traits = [*self._scale_traits, *(z for each in within for z in each.z.T), *([visits.codes] if visits else [])]
        subjects = visits.subjects.codes if visits else np.arange(self.n)
        self.patterns = Patterns(units, traits, [each.codes for each in within] + [subjects] * bool(visits))
        first, second = self.patterns.first, self.patterns.second
        self.weights = np.exp(self.log_sd[first] + self.log_sd[second]) * (subjects[first] == subjects[second])
        """(E,): what the residual's covariance is multiplied by, which is zero between subjects."""
        self.disp_sums = self.disp[first] + self.disp[second]
        self.z_products = [
            (z[first, :, None] * z[second, None, :]).reshape(len(first), -1) * (codes[first] == codes[second])[:, None]
            for z, codes, _, _ in self.effects
        ]
        """For each block, (E, k²)."""

    def columns(self) -> Any:
        """W, which is sparse if it has outer effects."""
        dense = np.column_stack([self.x, self.left])
        if not self.n_outer:
            return dense
        from scipy import sparse

        return sparse.hstack([*(each.matrix() for each in self.effects if each.columns), dense], "csr")

    def sandwich(self, flat: np.ndarray) -> np.ndarray:
        """W' A W, (..., w, w), for the A that has the matrices of `flat` (..., E)."""
        found = flat.reshape(-1, flat.shape[-1]) @ self.products
        return np.asarray(found.reshape(*flat.shape[:-1], self.width, self.width))

    def scatter(self, middle: np.ndarray) -> np.ndarray:
        """(B, E): the sum over each pattern's units of W `middle` W', for `middle` (B, w, w)."""
        return np.asarray((self.products @ middle.reshape(len(middle), -1).T).T)


def _standardised(x: np.ndarray, has_intercept: bool) -> tuple[np.ndarray, np.ndarray]:
    """The columns, and the matrix from their coefficients to the user's. Those that are mostly zero stay so."""
    means = x.mean(axis=0) * (np.count_nonzero(x, axis=0) > 0.6 * len(x)) * has_intercept
    means[:1] = 0
    scales = np.sqrt(np.mean((x - means) ** 2, axis=0))
    to_user = np.diag(1 / scales)
    to_user[:1] -= means / scales
    return (x - means) / scales, to_user
