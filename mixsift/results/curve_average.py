"""Mixed curves averaged by their weights in a ranking."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mixsift.errors import MixsiftError
from mixsift.report.document import Section, Table
from mixsift.report.text import Summary
from mixsift.results.curve_mixed import MixedCurveFit
from mixsift.selection.conclusions.blending import Blend

_NEGLIGIBLE = 1e-4
"""The share of the weight that is left out."""
_BAND = ["estimate", "se", "lower", "upper"]


class CurveAverage:
    """Standard errors and intervals add the spread between the models to each model's own uncertainty."""

    def __init__(self, fit_of: Callable[[int], MixedCurveFit], weights: np.ndarray, level: float) -> None:
        rows = np.flatnonzero(np.cumsum(weights[::-1])[::-1] > _NEGLIGIBLE)
        self._fits, self._weights = [fit_of(row) for row in rows.tolist()], weights[rows] / weights[rows].sum()
        self.level, self.n_models = level, len(rows)

    def _blend(self, tables: Sequence[Any], weights: np.ndarray, level: float) -> Any:
        blend = Blend([], "response", tables[0].ndim == 2, level)
        for weight, table in zip(weights / weights.sum(), tables, strict=True):
            blend.add(weight, table)
        return blend.result()

    def _require_one_meaning(self, what: str, *, same_curve: bool) -> None:
        branches = {(fit.equation, fit.estimate.branch) for fit in self._fits}
        curves = {equation for equation, _ in branches}
        if same_curve and len(curves) > 1:
            raise MixsiftError(f"The models have different curves, so their {what} cannot be averaged. Use predict().")
        if len(branches) > len(curves):
            raise MixsiftError(
                f"Two rates or terms change places among the models, so their {what} cannot be averaged. "
                "Average predictions, or fewer models, as with ranking.confidence_set().average()."
            )

    def _coefficients(self, *, conditional: bool) -> pd.DataFrame:
        self._require_one_meaning("coefficients", same_curve=True)
        tables = [fit.tidy(self.level)[_BAND] for fit in self._fits]
        modelled = {name for fit in self._fits for name in fit.study.designs}
        tables = [table.rename({name: f"{name}:(Intercept)" for name in modelled}) for table in tables]
        rows = []
        for name in dict.fromkeys(name for table in tables for name in table.index):
            present = np.array([name in table.index for table in tables])
            used = np.flatnonzero(present | (not conditional))
            own = [tables[at].reindex([name], fill_value=0.0) for at in used]
            rows.append(self._blend(own, self._weights[used], self.level).assign(weight=self._weights @ present))
        return pd.concat(rows)

    @property
    def full(self) -> pd.DataFrame:
        """Each coefficient averaged over all models, as zero where it is absent."""
        return self._coefficients(conditional=False)

    @property
    def conditional(self) -> pd.DataFrame:
        """Each coefficient averaged over the models that have it."""
        return self._coefficients(conditional=True)

    def derived(self, quantities: Any, at: Any = None) -> pd.DataFrame:
        """As `MixedCurveFit.derived`. Different curves may share a parameter, such as `ed50`."""
        self._require_one_meaning("parameters", same_curve=False)
        tables = [fit.derived(quantities, at, level=self.level) for fit in self._fits]
        blended = self._blend([table[_BAND] for table in tables], self._weights, self.level)
        return tables[0].drop(columns="df").assign(**{name: blended[name].to_numpy() for name in _BAND})

    def predict(
        self, data: Any = None, *, interval: str | None = None, level: float | None = None, **options: Any
    ) -> pd.Series | pd.DataFrame:
        """The weighted mean of the models' predictions. Arguments and result are those of `MixedCurveFit.predict`."""
        level = self.level if level is None else level
        found = [fit.predict(data, interval=interval, level=level, **options) for fit in self._fits]
        if interval is None:
            return self._blend(found, self._weights, level)
        blended = self._blend([each.set_axis(_BAND, axis=1) for each in found], self._weights, level)
        return blended.set_axis(found[0].columns, axis=1)

    def sections(self) -> list[Section]:
        """What `summary` shows."""
        limits = (
            f"Standard errors and {100 * self.level:g}% limits include the spread between {self.n_models:,} models."
        )
        return [
            Section("Full average: zero where absent", [Table(self.full), limits]),
            Section("Conditional average: where present", [Table(self.conditional)]),
        ]

    def summary(self) -> Summary:
        return Summary.of(self.sections())

    def __repr__(self) -> str:
        return f"<CurveAverage over {self.n_models:,} models>"
