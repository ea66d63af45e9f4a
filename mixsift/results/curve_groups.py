"""One curve fitted to each group."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from mixsift.curves.specification import Sample
from mixsift.data.frames import as_frame, column, label, labels
from mixsift.errors import MixsiftError, unknown
from mixsift.formulas.variables import complete_rows
from mixsift.report.calls import Source, call
from mixsift.report.document import Facts, Section, Table
from mixsift.report.result import Account, Plot, Result
from mixsift.results.curve import BANDS, CurveFit, described, methods, options
from mixsift.results.plots import curves as plots
from mixsift.results.saving.standins import Loader

_MEASURES = ("nobs", "objective", "sigma", "r_squared", "status", "note")


def positions_by_group(frame: pd.DataFrame, by: list[str]) -> dict[str, np.ndarray]:
    """The rows of each group, in the order of the levels. Several columns' labels are joined by colons."""
    found = [labels(column(frame, name)) for name in by]
    codes = pd.DataFrame({at: each.codes for at, each in enumerate(found)})
    groups = {}
    for key, rows in codes[(codes >= 0).all(axis=1)].groupby(list(codes)):
        name = ":".join(each.levels[code] for each, code in zip(found, key, strict=True))
        if name in groups:
            raise MixsiftError(f"Two groups are both called {name!r}. Take the colons out of their labels.")
        groups[name] = rows.index.to_numpy()
    return groups


class GroupedCurves(Result, Mapping[str, CurveFit]):
    """A mapping from each group's label to its `CurveFit`. `failures` says why any other group has none."""

    saved_kind = "curve-groups"

    def __init__(self, by: list[str], sample: Sample, fits: dict[str, CurveFit], failures: dict[str, str]) -> None:
        self.by, self.sample, self.fits, self.failures = by, sample, fits, failures
        self.specification = next(iter(fits.values())).specification
        self.formula, self.nobs, self.n_dropped = self.specification.formula, len(sample.frame), sample.n_dropped

    def __getitem__(self, group: Any) -> CurveFit:
        return self.fits[":".join(map(label, group)) if isinstance(group, tuple) else label(group)]

    def __iter__(self) -> Iterator[str]:
        return iter(self.fits)

    def __len__(self) -> int:
        return len(self.fits)

    def __repr__(self) -> str:
        return f"<GroupedCurves {self.specification.equation!r}: {len(self):,} fitted, {len(self.failures):,} failed>"

    def _by_group(self, row: Callable[[CurveFit], Any]) -> pd.DataFrame:
        table = pd.DataFrame([dict(row(fit)) for fit in self.values()], list(self))
        return table.reindex(list(positions_by_group(self.sample.frame, self.by))).rename_axis(":".join(self.by))

    def _stacked(self, table: Callable[[CurveFit], pd.DataFrame]) -> pd.DataFrame:
        return pd.concat({name: table(fit) for name, fit in self.items()}, names=[":".join(self.by)])

    @property
    def objective(self) -> float:
        """The sum over the groups that were fitted."""
        return sum(fit.objective for fit in self.values())

    @property
    def params(self) -> pd.DataFrame:
        """Groups by parameters. `table` names any that a group's data do not determine."""
        return self._by_group(lambda fit: fit.params)

    @property
    def se(self) -> pd.DataFrame:
        return self._by_group(lambda fit: fit.se)

    @property
    def table(self) -> pd.DataFrame:
        """How well each group is fitted, with its status."""
        table = self._by_group(lambda fit: {name: getattr(fit, name) for name in _MEASURES})
        table["nobs"] = list(map(len, positions_by_group(self.sample.frame, self.by).values()))
        return table.fillna({"status": "failed"}).assign(note=table["note"].fillna(self.failures))

    def confint(self, level: float = 0.95) -> pd.DataFrame:
        return self._stacked(lambda fit: fit.confint(level))

    def predict(
        self, data: Any = None, *, interval: str | None = None, level: float = 0.95, weights: Any = None
    ) -> pd.Series | pd.DataFrame:
        """As `CurveFit.predict`, by each row's own curve. A row whose group is missing or failed gives NaN."""
        frame = self.sample.frame if data is None else as_frame(data)
        if weights is None and data is None:
            weights = self.sample.weights
        elif weights is not None and not isinstance(weights, int | float):
            weights = complete_rows(frame, [], weights)[2]
        pieces = [next(iter(self.values())).predict(interval=interval, level=level).iloc[:0]]
        for name, rows in positions_by_group(frame, self.by).items():
            if name in self.fits:
                own = weights[rows] if isinstance(weights, np.ndarray) else weights
                found = self.fits[name].predict(frame.iloc[rows], interval=interval, level=level, weights=own)
                pieces.append(found.set_axis(rows))
            elif name not in self.failures:
                raise unknown("fitted group", name, self.fits)
        return pd.concat(pieces, ignore_index=False).reindex(range(len(frame))).set_axis(frame.index)

    def tables(self) -> dict[str, pd.DataFrame]:
        table = self._stacked(lambda fit: fit.table)
        return {"parameters": table.rename_axis(["group", "parameter"]).reset_index(1), "groups": self.table}

    def sections(self) -> list[Section]:
        """What `summary` shows."""
        groups = f"{len(self):,} fitted, {len(self.failures):,} failed, by {', '.join(self.by)}"
        tables = self.tables()
        return [
            Section("Curve", [Facts([*described(self.specification, self.sample), ("Groups", groups)])]),
            Section("Groups", [Table(tables["groups"].rename_axis("group"))]),
            Section("Parameters", [Table(tables["parameters"]), "Intervals are 95% Wald intervals."]),
        ]

    def _plots(self) -> dict[str, Plot]:
        which = f"the first {plots.MOST_PANELS} groups" if len(self) > plots.MOST_PANELS else "each group"
        return {
            "curve": Plot(f"The fit in {which}. {BANDS}", partial(plots.group_curves, self.fits)),
            "residuals": Plot(f"The residuals in {which}.", partial(plots.group_residuals, self.fits)),
        }

    def _account(self) -> Account:
        asked = self.specification
        source = call("fit_curve", [self.formula, Source("data")], options(asked, self.sample) | {"by": self.by})
        text = f"{methods(asked, self.sample)} Each level of {' and '.join(self.by)} was fitted separately."
        return Account("Fitted curves", asked.equation, text, source)

    def to_state(self) -> dict[str, Any]:
        fits = {name: fit.own_state() for name, fit in self.items()}
        return {"by": self.by, "rows": self.sample.state(self.formula), "fits": fits, "failures": self.failures}

    @classmethod
    def from_state(cls, state: dict[str, Any], loader: Loader) -> Self:
        sample = Sample(**state["rows"])
        rows = positions_by_group(sample.frame, state["by"])
        fits = {name: CurveFit.restored(own, sample.take(rows[name])) for name, own in state["fits"].items()}
        return cls(state["by"], sample, fits, state["failures"])
