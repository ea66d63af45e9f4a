"""The rules that replace the coefficients' covariance as well as giving degrees of freedom.

Both are for the mean of a gaussian model. The coefficients of `disp()` keep their errors, and have z tests.
"""

import numpy as np

from mixsift.data.grouping import lies_within
from mixsift.errors import MixsiftError, listing
from mixsift.inference.fitted import Fitted, marginal
from mixsift.model.matrix import fitted_matrix

_MOSTLY = 0.99
"""The share of a combination's variance that the residuals must be able to show."""


class Replacing:
    """A subclass gives `replaced`, for the mean's coefficients, and the tests of their combinations."""

    replaced: np.ndarray

    def __init__(self, fit: Fitted) -> None:
        self.vcov, self.size = fit.estimate.vcov, len(fit.problem.columns(fit.model))

    def scaled_f(self, weights: np.ndarray) -> tuple[float, float]:
        """The multiplier of the F statistic, and its denominator df."""
        raise NotImplementedError

    def _test(self, weights: np.ndarray) -> tuple[float, float]:
        return self.scaled_f(weights[:, : self.size]) if weights[:, : self.size].any() else (1.0, np.inf)

    def each(self, weights: np.ndarray) -> np.ndarray:
        distinct, where = np.unique(weights, axis=0, return_inverse=True)
        return np.array([self.joint(row[None]) for row in distinct])[where.ravel()]

    def joint(self, weights: np.ndarray) -> float:
        return self._test(weights)[1]

    def _covariance(self) -> np.ndarray:
        whole = self.vcov.copy()
        whole[self.size :, : self.size] = whole[: self.size, self.size :] = 0
        whole[: self.size, : self.size] = self.replaced
        return whole

    def inflation(self, weights: np.ndarray) -> np.ndarray:
        new, old = ((weights @ each * weights).sum(axis=1) for each in (self._covariance(), self.vcov))
        return np.asarray(np.divide(new, old, out=np.ones(len(old)), where=old > 0))

    def joint_covariance(self, weights: np.ndarray) -> np.ndarray:
        return np.asarray(weights @ self._covariance() @ weights.T / self._test(weights)[0])


class KenwardRoger(Replacing):
    """Kenward and Roger (1997), to first order: by the observed information with `repeated()`, else the expected."""

    description = "t tests with Kenward and Roger's standard errors and degrees of freedom"

    def __init__(self, fit: Fitted) -> None:
        if not fit.reml:
            raise MixsiftError(
                "Kenward and Roger's tests need a REML fit. Use refit(reml=True), or df='satterthwaite'."
            )
        super().__init__(fit)
        self.replaced, self._slopes = marginal(fit).kenward_roger(observed=bool(fit.model.formula.repeated))

    def scaled_f(self, weights: np.ndarray) -> tuple[float, float]:
        q = len(weights)
        whitened = np.linalg.solve(
            np.linalg.cholesky(weights @ self.vcov[: self.size, : self.size] @ weights.T), weights
        )
        changes = whitened @ self._slopes @ whitened.T
        a1, a2 = (np.trace(changes, axis1=1, axis2=2) ** 2).sum(), (changes**2).sum()
        if a2 < 1e-14:
            return 1.0, np.inf
        if a1 > (1 - 1e-9) * q * a2:  # One variance scales them all, so the test is exact, and the formula may be 0/0.
            return 1.0, float(2 * q / a2)
        b, g = (a1 + 6 * a2) / (2 * q), ((q + 1) * a1 - (q + 4) * a2) / ((q + 2) * a2)
        c1, c2, c3 = np.array([g, q - g, q + 2 - g]) / (3 * q + 2 * (1 - g))
        rho = (1 - a2 / q) ** 2 * (1 + c1 * b) / ((1 - c2 * b) ** 2 * (1 - c3 * b)) / q
        df = 4 + (q + 2) / (q * rho - 1)
        scale = df * (1 - a2 / q) / (df - 2)
        return (float(scale), float(df)) if scale > 0 and df > 0 else (1.0, np.nan)


class Robust(Replacing):
    """CR2 on whitened residuals, with Bell and McCaffrey's df, and Hotelling's approximation for a joint test.

    In coordinates where the model's covariance of the coefficients is I, cluster i has the information M_i and the
    score g_i, and its adjusted score is (I - M_i)^(-1/2) g_i.
    """

    def __init__(self, fit: Fitted) -> None:
        super().__init__(fit)
        name, codes = _clusters(fit)
        self.description = f"t tests with CR2 standard errors by {name} and Bell and McCaffrey's degrees of freedom"
        on_x, on_residuals = marginal(fit).weighted_rows()
        x = fitted_matrix(fit.problem, fit.model).fixed[0]
        lengths = np.linalg.norm(x, axis=0)
        axes, triangle = np.linalg.qr(x / lengths)
        on_axes = np.linalg.solve(triangle.T, (on_x / lengths).T).T
        whiten = np.linalg.inv(np.linalg.cholesky(axes.T @ on_axes)).T
        self._root = np.linalg.solve(triangle, whiten) / lengths[:, None]
        x, on_x = axes @ whiten, on_axes @ whiten
        self._pieces, scores = [], []
        order, sizes = np.argsort(codes, kind="stable"), np.bincount(codes)
        for size in np.unique(sizes):
            rows = order[(np.cumsum(sizes) - sizes)[sizes == size, None] + np.arange(size)]
            basis = np.linalg.qr(x[rows].mT).Q
            shares, within = np.linalg.eigh((x[rows] @ basis).mT @ (on_x[rows] @ basis))
            directions, shares = basis @ within, shares.clip(0)
            stretch = (shares < 1 - 1e-9) / np.sqrt(np.maximum(1 - shares, 1e-9))
            own = on_residuals[rows][:, None] @ x[rows] @ directions
            scores.append((own * stretch[:, None] @ directions.mT)[:, 0])
            self._pieces.append((directions, shares, stretch))
        moves = np.vstack(scores) @ self._root.T
        self.replaced = moves.T @ moves

    def inflation(self, weights: np.ndarray) -> np.ndarray:
        """NaN for a combination that rests on one cluster, whose residuals say nothing of its error."""
        return np.where(np.isnan(self.each(weights)), np.nan, super().inflation(weights))

    def scaled_f(self, weights: np.ndarray) -> tuple[float, float]:
        """The adjusted scores of q combinations have the covariances δ_ij own_i - pull_i pull_j' under the model."""
        q, axes = len(weights), np.linalg.qr((weights @ self._root).T).Q
        owns, pulls = [], []
        for directions, shares, stretch in self._pieces:
            loadings = axes.T @ directions * stretch[:, None]
            owns.append(loadings * shares[:, None] @ loadings.mT)
            pulls.append(loadings * shares[:, None] @ directions.mT)
        own, pull = np.concatenate(owns), np.concatenate(pulls)
        sizes, turn = np.linalg.eigh((own - pull @ pull.mT).sum(axis=0))
        if not sizes[0] > _MOSTLY:
            return 1.0, np.nan
        whiten = (turn / np.sqrt(sizes)).T
        own, pull = whiten @ own @ whiten.T, whiten @ pull
        flat = pull.reshape(len(pull), -1)
        sums = (flat.T @ flat).reshape(q, self.size, q, self.size)
        variance = (sums**2).sum() + np.einsum("satb,tasb", sums, sums)
        for each, sign in ((own - pull @ pull.mT, 1), (pull @ pull.mT, -1)):
            variance += sign * ((each**2).sum() + (np.trace(each, axis1=1, axis2=2) ** 2).sum())
        eta = q * (q + 1) / variance
        return (float((eta - q + 1) / eta), float(eta - q + 1)) if eta > q - 1 + 1e-9 else (1.0, np.nan)


def _clusters(fit: Fitted) -> tuple[str, np.ndarray]:
    """The grouping factor that holds all others, or the rows if there is none."""
    groups = {":".join(each): fit.problem.design.variables.group(each) for each in fit.model.formula.groups}
    for name, outer in groups.items():
        if all(lies_within(each, outer) for each in groups.values()):
            return name, outer.codes
    if groups:
        raise MixsiftError(
            f"Robust errors need independent clusters, and {listing(groups)} are crossed. Use df='kenward-roger'."
        )
    return "row", np.arange(fit.nobs)
