"""The result of `Fit.check`, and the checks' place in summaries and reports."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from mixsift.arguments import share, whole_number
from mixsift.errors import MixsiftError
from mixsift.inference.diagnostics.autocorrelation import Correlogram, autocorrelation, correlogram, series_of
from mixsift.inference.diagnostics.findings import Finding
from mixsift.inference.diagnostics.groups import influences
from mixsift.inference.diagnostics.observations import MOST_OBSERVATIONS, observations
from mixsift.inference.diagnostics.running import CHECKS, REFITTING, cheap_findings, findings
from mixsift.inference.fitted import Fitted
from mixsift.report import html
from mixsift.report.document import Facts, Section, Table
from mixsift.report.result import Plot
from mixsift.report.text import Summary
from mixsift.results.plots.checks import CAPTION, overview

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ALPHA, _FAILED = 0.05, "Failed checks"
_MOST_ROWS_REFITTED_UNASKED = 20_000


class Checks:
    """A model's checks. `table` has a row for each, and `failed` those that fail, with their remedies."""

    def __init__(
        self, fit: Fitted, found: Sequence[Finding], alpha: float, seed: int, lags: Correlogram | None, refits: bool
    ) -> None:
        self._fit, self._found, self.alpha = fit, found, alpha
        self._draw = partial(overview, fit, found, alpha, seed, lags, refits)

    @property
    def table(self) -> pd.DataFrame:
        table = pd.DataFrame(self._found, columns=Finding._fields).drop(columns="is_large")
        table.insert(6, "result", [each.result(self.alpha) for each in self._found])
        table.loc[table.result == "passes", ["meaning", "remedy"]] = ""
        return table

    @property
    def failed(self) -> pd.DataFrame:
        return self.table.query("result == 'fails'")

    @property
    def influence(self) -> pd.DataFrame:
        """For each group, the coefficient that changes most without it, and the change in standard errors."""
        return influences(self._fit).copy()

    def sections(self) -> list[Section]:
        note = f"A check fails at p < {self.alpha:g}. Where one has several rows, their p-values allow for that."
        if self._fit.problem.sample_size > MOST_OBSERVATIONS:
            note += f" Residuals are those of a random {MOST_OBSERVATIONS:,} observations."
        told = [each for each in self._found if each.result(self.alpha) != "passes"]
        shown = Table(self.table.drop(columns=["meaning", "remedy"]))
        return [Section("Checks", [shown, *[_in_words(told)] * bool(told), note])]

    def added_to(self, sections: Sequence[Section]) -> list[Section]:
        """A summary's sections, with these checks in place of the cheap ones."""
        return [*(each for each in sections if each.title != _FAILED), *self.sections()]

    @property
    def whole(self) -> Section:
        """The table with every column, for exports."""
        return Section("Checks", [Table(self.table)])

    def summary(self) -> Summary:
        return Summary.of(self.sections())

    def plot(self) -> Figure:
        """One figure, with a panel for each check and the envelope that a true model stays within."""
        from mixsift.report.figures import on_screen

        return on_screen(self._draw)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return html.fragment(self.sections())


def check(
    fit: Fitted,
    time: str | pd.Series | None = None,
    *,
    group: str | pd.Series | None = None,
    alpha: float = _ALPHA,
    refits: bool = True,
    seed: int = 0,
) -> Checks:
    """Whether the model describes its data, and what would mend it. docs/checks.md defines each check.

    Args:
        time: What orders the rows, to check for autocorrelation: a column of the formula, or the values of another.
        group: Which rows form one series, given in the same way. By default, the model's groups.
        alpha: The level of each check.
        refits: Whether to run `trend` and `influence`, which fit the model again a few times.
        seed: For the simulations.
    """
    alpha, seed = share("alpha", alpha), whole_number("seed", seed, 0)
    if time is None and group is not None:
        raise MixsiftError("group= says which rows form a series in time, so it needs time=.")
    series, lags, found = None if time is None else series_of(fit, time, group), None, []
    for name in CHECKS:
        if refits or name not in REFITTING:
            found += findings(fit, name, seed)
        elif name != "influence" or fit.model.formula.groups:
            found.append(Finding(name, meaning="It refits the model, which check() does when asked."))
    if series:
        try:
            lags = correlogram(fit, series, observations(fit, seed).rng(4))
            found.append(autocorrelation(fit, series, lags))
        except MixsiftError as error:
            found.append(Finding("autocorrelation", series.time, meaning=str(error)))
    return Checks(fit, found, alpha, seed, lags, refits)


def _in_words(found: Sequence[Finding]) -> Facts:
    return Facts([(each.check, each.meaning + f" Try: {each.remedy}" * bool(each.remedy)) for each in found])


def failed_section(fit: Fitted) -> Section:
    """The cheap checks that fail, for a summary."""
    failed = [each for each in cheap_findings(fit) if each.result(_ALPHA) == "fails"]
    shown = [each._replace(meaning=each.meaning + _p_in_words(each.p)) for each in failed]
    return Section(_FAILED, [_in_words(shown), "check() runs these and more."] if failed else [])


def _p_in_words(p: float) -> str:
    return "" if np.isnan(p) else " (p < 0.0001)" if p < 1e-4 else f" (p = {p:.2g})"


def _unasked(fit: Fitted) -> Checks:
    return check(fit, refits=fit.nobs <= _MOST_ROWS_REFITTED_UNASKED)


def with_all_checks(fit: Fitted, sections: Sequence[Section]) -> list[Section]:
    """A summary's sections for a report, which shows every check."""
    return _unasked(fit).added_to(sections)


def checks_plot(fit: Fitted) -> Plot:
    return Plot(CAPTION, lambda figure: _unasked(fit)._draw(figure))
