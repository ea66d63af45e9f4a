"""The numbers of a fitted mixed curve."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from mixsift.criteria import Scored
from mixsift.curves.mixed.fitting import Accuracy, Estimate
from mixsift.curves.mixed.study import Study
from mixsift.errors import listing


def method_of(points: int, is_exact: bool) -> str:
    if is_exact:
        return "maximum likelihood"
    how = "Laplace's approximation" if points == 1 else f"adaptive quadrature with {points} points"
    return f"maximum likelihood, by {how}"


class Components(NamedTuple):
    """The SDs, correlations and error parameters, as the user reads them."""

    names: list[str]
    kinds: list[str]
    rests_on: np.ndarray
    """(components, θ): which parameters each is a function of."""


class MixedEstimates(Scored):
    """`params`, `se` and `vcov` are of the coefficients, on the scale on which each parameter is modelled."""

    def __init__(self, study: Study, estimate: Estimate, accuracy: Accuracy, remarks: tuple[str, ...] = ()) -> None:
        self.study, self.estimate, self.accuracy, self.remarks = study, estimate, accuracy, remarks
        self.specification, self.structure, self.sample = study.specification, study.structure, study.sample
        self.formula, self.curve = self.specification.formula, self.specification.curve
        self.nobs, self.n_dropped, self.n_groups = study.n, study.sample.n_dropped, len(study.groups.levels)
        self.loglik, self.n_params, self.error = estimate.loglik, study.size, self.structure.error
        self.method = method_of(estimate.points, study.is_exact)

    @property
    def equation(self) -> str:
        return self.specification.equation

    @property
    def _sample_size(self) -> float:
        return self.nobs

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self.study.names, name="parameter")

    @property
    def params(self) -> pd.Series:
        return pd.Series(self.estimate.theta[self.study.coefficients], self._index, name="estimate", copy=True)

    @property
    def root(self) -> np.ndarray:
        """Of θ's covariance, with NaN for what the data leave open."""
        return np.where(self.estimate.undetermined[:, None], np.nan, self.estimate.root)

    @property
    def vcov(self) -> pd.DataFrame:
        root = self.root[self.study.coefficients]
        return pd.DataFrame(root @ root.T, self._index, self._index.rename(None))

    @property
    def se(self) -> pd.Series:
        return pd.Series(np.linalg.norm(self.root[self.study.coefficients], axis=1), self._index, name="se")

    @property
    def effect_names(self) -> list[str]:
        return [f"{self.structure.group_name}|{name}" for name in self.structure.varying]

    @property
    def random_cov(self) -> list[pd.DataFrame]:
        """The covariance of each block of correlated effects."""
        factor, names = self.study.factor(self.estimate.theta), self.effect_names
        whole, ends = pd.DataFrame(factor @ factor.T, names, names), np.cumsum([0, *map(len, self.structure.blocks)])
        return [whole.iloc[block, block] for block in map(slice, ends[:-1], ends[1:])]

    @property
    def random_sd(self) -> pd.Series:
        return self._of_kind("sd").rename("sd")

    @property
    def random_corr(self) -> pd.Series:
        return self._of_kind("correlation").rename("correlation")

    @property
    def error_params(self) -> pd.Series:
        """`sigma`, and the error model's `power` or `proportional` if it has one."""
        return self._of_kind("error")

    @property
    def sigma(self) -> float:
        """The residual SD; where that follows the mean, the `sigma` of the error model's equation."""
        return float(self.error_params.iloc[0])

    def _of_kind(self, kind: str) -> pd.Series:
        values = pd.Series(self.component_values(self.estimate.theta), self.components.names, name="estimate")
        return values[np.array(self.components.kinds) == kind]

    @cached_property
    def components(self) -> Components:
        study, names = self.study, self.effect_names
        rows, columns = study.entries
        pairs = [(int(i), int(k)) for i, k in zip(rows, columns, strict=True) if i != k]
        members = [(at,) for at in range(len(names))] + pairs
        rests_on = np.zeros((len(members) + len(study.error.names), study.size), bool)
        for at, effects in enumerate(members):
            rests_on[at, study.factors] = np.isin(rows, effects)
        rests_on[len(members) :, study.errors] = np.eye(len(study.error.names), dtype=bool)
        return Components(
            [*names, *(f"{names[k]}, {self.structure.varying[i]}" for i, k in pairs), *study.error.names],
            ["sd"] * len(names) + ["correlation"] * len(pairs) + ["error"] * len(study.error.names),
            rests_on,
        )

    def component_values(self, theta: np.ndarray) -> np.ndarray:
        factor, (rows, columns) = self.study.factor(theta), self.study.entries
        sd = np.linalg.norm(factor, axis=1)
        with np.errstate(invalid="ignore"):
            correlations = (factor @ factor.T / sd / sd[:, None])[rows, columns][rows != columns]
        return np.r_[sd, correlations.clip(-1, 1), self.study.error.reported(theta[self.study.errors])]

    def _resting_on(self, mask: np.ndarray) -> list[str]:
        found = self.components
        return [name for name, row in zip(found.names, found.rests_on, strict=True) if (row & mask).any()]

    @property
    def undetermined(self) -> tuple[str, ...]:
        """The parameters that the data do not determine. They have no standard error or interval."""
        is_open = self.estimate.undetermined
        return (*self._index[is_open[self.study.coefficients]], *self._resting_on(is_open))

    @property
    def singular(self) -> bool:
        """Whether a variance is zero or a correlation is ±1."""
        return bool(self.estimate.zero.any())

    @property
    def status(self) -> str:
        return "undetermined" if self.estimate.undetermined.any() else "singular" if self.singular else "ok"

    @property
    def note(self) -> str:
        """What a reader must know before using the estimates."""
        if self.status == "ok":
            return ""
        study, found = self.study, self.components
        values, touched = self.component_values(self.estimate.theta), self._resting_on(self.estimate.zero)
        none = [name for name, value in zip(found.names, values, strict=True) if value == 0 and name in touched]
        tied = np.array(self.effect_names, object)[study.entries[0][self.estimate.zero[study.factors]]]
        notes = {
            "the data do not determine {}": self.undetermined,
            "the variance is zero for {}": none,
            "perfectly correlated with the other effects: {}": [
                name for name in dict.fromkeys(tied) if name not in none
            ],
        }
        return "; ".join(text.format(listing(names, 30)) for text, names in notes.items() if names)

    @cached_property
    def effects(self) -> np.ndarray:
        """(n, q): the random effects of each fitted row."""
        return self.study.effects(self.estimate.theta, self.estimate.modes, self.study.groups.codes)

    @cached_property
    def fitted(self) -> pd.Series:
        """Each row's mean on its own group's curve."""
        mean = self.study.curve(self.estimate.theta, self.study.points, self.effects)
        return pd.Series(mean, self.sample.frame.index, name="fitted")

    @property
    def residuals(self) -> pd.Series:
        """Observed minus fitted."""
        return (self.study.rows.y - self.fitted).rename("residual")

    def error_sd(self, mean: np.ndarray) -> np.ndarray:
        """The residual SD of a row of weight one."""
        return np.asarray(self.study.error.sd(self.estimate.theta[self.study.errors], mean))

    @property
    def standardised_residuals(self) -> pd.Series:
        """Each residual over its row's SD."""
        return self.residuals * self.study.rows.scale / self.error_sd(self.fitted.to_numpy())
