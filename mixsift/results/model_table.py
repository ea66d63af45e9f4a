"""Models side by side, as a paper prints them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from mixsift import limits
from mixsift.arguments import one_of, share, whole_number
from mixsift.data.atomic import FilePath
from mixsift.errors import MixsiftError, listing, unknown
from mixsift.report.document import Section, Table
from mixsift.report.export import export
from mixsift.report.headings import heading
from mixsift.report.html import fragment
from mixsift.report.text import Summary
from mixsift.results import table_entries as entries
from mixsift.results.curve import CurveFit
from mixsift.results.curve_groups import GroupedCurves
from mixsift.results.curve_mixed import MixedCurveFit
from mixsift.results.curve_mixed_selection import MixedCurveSelection
from mixsift.results.curve_selection import CurveSelection
from mixsift.results.fit import Fit
from mixsift.results.table_entries import Contribution, Entry, Labeller
from mixsift.selection.ranking import Ranking

_BESIDE = ("interval", "se", "p", "stars")
_STARS = (0.05, 0.01, 0.001)
_LAST = (entries.RANDOM, entries.SIZES, entries.QUALITY)
_STEP_TEST = {
    "statistic": ("Likelihood ratio against the step before", "score"),
    "df": ("Its degrees of freedom", "count"),
    "p": ("Its p-value", "p"),
}


class ModelTable:
    """`frame` has the text of each cell, `numbers` every value unrounded, and `notes` what stands below."""

    def __init__(
        self, title: str, frame: pd.DataFrame, subheadings: Sequence[int], numbers: pd.DataFrame, notes: Sequence[str]
    ) -> None:
        self.title, self.frame, self.numbers, self.notes = title, frame, numbers, list(notes)
        self._subheadings = subheadings

    def sections(self) -> list[Section]:
        return [Section(self.title, [Table(self.frame, self._subheadings), " ".join(self.notes)])]

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"table": self.frame, "numbers": self.numbers, "notes": pd.DataFrame({"note": self.notes})}

    def export(self, path: FilePath) -> None:
        """Write a .docx, .tex, .md, .html, .xlsx or .csv file. A workbook has `numbers` on its second sheet."""
        export(self.tables(), path, self.sections())

    def __repr__(self) -> str:
        return str(Summary.of(self.sections()))

    def _repr_html_(self) -> str:
        return fragment(self.sections())


class _Listed(NamedTuple):
    """A model, with the name that it has by default and what its ranking or ladder knows of it."""

    fit: Any
    name: str = ""
    more: Sequence[Entry] = ()


def table(
    *models: Any,
    names: Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    title: str = "Model estimates",
    top: int = 3,
    ratios: bool | None = None,
    show: str | Sequence[str] = ("interval", "p"),
    stacked: bool | None = None,
    variances: bool = False,
    digits: int = 2,
    level: float = 0.95,
    df: str = "auto",
) -> ModelTable:
    """Set models side by side, with their estimates, variation, sizes and criteria.

    Args:
        models: Fits, curves, ladders and rankings; or a list of them, or a dict of fits by name.
        names: A heading for each model.
        labels: Text in place of the name of a variable, a coefficient, a grouping factor or any other row.
        top: How many of a ranking's best rows to take.
        ratios: Whether the mean's coefficients are exponentiated; by default they are under a log or logit link.
        show: What goes with a coefficient: any of `interval`, `se`, `p` and `stars`.
        stacked: Whether those go below it, and not beside it; by default they do for more than two models.
        variances: Whether to give variances, and not SDs.
        digits: Decimals. A smaller number keeps as many significant digits.
        level: The intervals' coverage.
        df: The rule for degrees of freedom, as in `tidy`.
    """
    shown = [show] if isinstance(show, str) else list(dict.fromkeys(show))
    for each in shown:
        one_of("show", each, _BESIDE)
    if not isinstance(labels, Mapping | None):
        raise MixsiftError('labels= maps names to text, as in labels={"age": "Age (years)"}.')
    if len(models) == 1 and isinstance(models[0], dict | list | tuple):
        names = list(models[0]) if names is None and isinstance(models[0], dict) else names
        models = tuple(models[0].values() if isinstance(models[0], dict) else models[0])
    label, top = Labeller(labels or {}), whole_number("top", top, 1, limits.TABLE_MODELS)
    layout = _Layout(shown, whole_number("digits", digits, 0, 10), share("level", level))
    listed = [each for model in models for each in _listed(model, top, label)]
    if not 0 < len(listed) <= limits.TABLE_MODELS:
        raise MixsiftError(f"A table takes from 1 to {limits.TABLE_MODELS} models, not {len(listed):,}.")
    found = []
    for fit, _, more in listed:
        if isinstance(fit, MixedCurveFit):
            own = entries.of_mixed_curve(fit, label, level, variances, df)
        elif isinstance(fit, CurveFit):
            own = entries.of_curve(fit.tested_by(df), label, level, variances)
        else:
            own = entries.of_fit(fit.tested_by(df), label, ratios, level, variances)
        found.append(own._replace(entries=[*own.entries, *more]))
    for name in label.labels:
        if name not in label.known:
            raise unknown("row or variable in the table called", name, label.known)
    headings = _headings(listed, names)
    frame, subheadings = layout.laid_out(headings, found, len(found) > 2 if stacked is None else stacked)
    notes = [*layout.key(found), *_notes(headings, found), *_comparability([each.fit for each in listed])]
    return ModelTable(str(title), frame, subheadings, _numbers(headings, found), notes)


def _listed(model: Any, top: int, label: Labeller) -> Iterator[_Listed]:
    if isinstance(model, Ranking | CurveSelection | MixedCurveSelection):
        rows, criterion = model.table.reset_index(drop=True), heading(model.criterion)
        columns = {model.criterion: (criterion, "score"), "delta": (f"Δ{criterion}", "score")}
        for at, row in rows[rows["status"] != "failed"].head(top).iterrows():
            more = entries.from_row(row, columns | {"weight": ("Weight", "share")}, label)
            yield _Listed(model[at], f"Rank {at + 1}", more)
    elif getattr(model, "saved_kind", "") == "ladder":  # A ladder's own report holds a table, so it imports this file.
        for at, row in model.table[model.table["status"] != "failed"].iterrows():
            yield _Listed(model[at], row["step"].capitalize(), entries.from_row(row, _STEP_TEST, label) if at else ())
    elif isinstance(model, GroupedCurves):
        yield from (_Listed(fit, name) for name, fit in model.items())
    elif isinstance(model, Fit | CurveFit | MixedCurveFit):
        yield _Listed(model)
    else:
        raise MixsiftError(f"A table is of fits, curves, ladders and rankings, not of a {type(model).__name__}.")


def _headings(listed: Sequence[_Listed], names: Sequence[str] | None) -> list[str]:
    if names is None:
        own = [each.name or f"Model {at}" for at, each in enumerate(listed, 1)]
        return own if len(set(own)) == len(own) else [f"Model {at + 1}" for at in range(len(own))]
    found = [names] if isinstance(names, str) else list(map(str, names))
    if len(found) != len(listed) or len(set(found)) < len(found):
        raise MixsiftError(f"names= needs a different name for each of the {len(listed)} models: {listing(found)}.")
    return found


def _numbers(headings: Sequence[str], found: Sequence[Contribution]) -> pd.DataFrame:
    rows = [
        (name, *entry[:-1])
        for name, own in zip(headings, found, strict=True)
        for entry in {each[:2]: each for each in own.entries}.values()
    ]
    return pd.DataFrame(rows, columns=["model", *Entry._fields[:-1]])


def _notes(headings: Sequence[str], found: Sequence[Contribution]) -> Iterator[str]:
    """Each note once, after the models that it is about unless it is about all."""
    about: dict[tuple[str, ...], list[str]] = {}
    for note in dict.fromkeys(note for own in found for note in own.notes):
        models = tuple(name for name, own in zip(headings, found, strict=True) if note in own.notes)
        about.setdefault(models, []).append(note)
    for models, notes in sorted(about.items(), key=lambda item: len(item[0]) < len(headings)):
        yield f"{', '.join(models)}: " * (len(models) < len(headings)) + " ".join(notes)


def _comparability(fits: Sequence[Any]) -> list[str]:
    kinds = {
        (
            fit.nobs,
            fit.formula.partition("~")[0].strip(),
            isinstance(fit, Fit) and fit.likelihood.discrete,
            getattr(fit, "reml", False),
        )
        for fit in fits
    }
    caution = "The models differ in their rows, response or kind of likelihood, so not all criteria can be compared."
    return [caution] * (len(kinds) > 1)


class _Layout(NamedTuple):
    shown: Sequence[str]
    digits: int
    level: float

    def laid_out(
        self, headings: Sequence[str], found: Sequence[Contribution], stacked: bool
    ) -> tuple[pd.DataFrame, list[int]]:
        """The cells, and the rows that head a section."""
        by_row = [{each[:2]: each for each in own.entries} for own in found]
        every = {each[:2]: each for own in found for each in own.entries}
        beside = [each for each in self.shown if each != "stars"]
        if not any(math.isfinite(each.p) for own in found for each in own.entries):
            beside = [each for each in beside if each != "p"]
        across = [] if stacked else beside
        lines, subheadings = list[list[str]](), []
        for section in sorted(
            dict.fromkeys(each for each, _ in every), key=lambda each: each in _LAST and _LAST.index(each) + 1
        ):
            subheadings.append(len(lines))
            quantities = [own.quantity if section == entries.FIXED else "Estimate" for own in found]
            quantities = [""] * len(found) if section in _LAST else quantities
            lines.append([section, *(text for each in quantities for text in [each, *[""] * len(across)])])
            for key in _merged([[key for key in own if key[0] == section] for own in by_row]):
                row = [own.get(key) for own in by_row]
                cells = (self._text(each, part, stacked) for each in row for part in ["estimate", *across])
                lines.append([every[key].label, *cells])
                below = ([self._text(each, part, stacked) for each in row] for part in beside if stacked)
                lines += [["", *texts] for texts in below if any(texts)]
        titles = {"interval": f"{100 * self.level:g}% CI", "se": "SE", "p": "p"}
        columns = ["", *(text for name in headings for text in [name, *(titles[each] for each in across)])]
        return pd.DataFrame(lines, columns=columns, dtype=object), subheadings

    def key(self, found: Sequence[Contribution]) -> Iterator[str]:
        if "interval" in self.shown:
            yield f"Brackets hold {100 * self.level:g}% intervals."
        if "se" in self.shown:
            has_ratios = any(own.quantity != "Estimate" for own in found)
            yield "Parentheses hold standard errors" + ", a ratio's by the delta method" * has_ratios + "."
        if "stars" in self.shown:
            yield ", ".join(f"{'*' * count} p < {bar:g}" for count, bar in enumerate(_STARS, 1)) + "."
        if any(not math.isfinite(each.estimate) for own in found for each in own.entries):
            yield "A dash marks what has no finite estimate."

    def _text(self, entry: Entry | None, part: str, stacked: bool) -> str:
        if entry is None or (part != "estimate" and math.isnan(getattr(entry, part.replace("interval", "lower")))):
            return ""
        if part == "interval":
            return f"[{self._rounded(entry.lower)}, {self._rounded(entry.upper)}]"
        if part == "se":
            return f"({self._rounded(entry.se)})"
        if part == "p":
            return (
                f"p {_p_value(entry.p).replace('<', '< ') if entry.p < 0.001 else '= ' + _p_value(entry.p)}"
                if stacked
                else _p_value(entry.p)
            )
        if not math.isfinite(entry.estimate):
            return "–"
        if entry.kind in ("coefficient", "estimate"):
            return self._rounded(entry.estimate) + "*" * sum(entry.p < bar for bar in _STARS if "stars" in self.shown)
        formats = {"share": f"z.{max(self.digits, 2)}f", "score": "z.1f", "count": ",.0f"}
        return _p_value(entry.estimate) if entry.kind == "p" else format(entry.estimate, formats[entry.kind])

    def _rounded(self, value: float) -> str:
        size = abs(value)
        if math.isinf(value):
            return str(value).replace("inf", "∞")
        if size and not 1e-5 <= size < 1e9:
            return f"{value:.{max(self.digits - 1, 0)}e}"
        return f"{value:z.{self.digits + (-math.floor(math.log10(size)) - 1 if 0 < size < 0.1 else 0)}f}"


def _p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def _merged(orders: Sequence[Sequence[tuple[str, str]]]) -> list[tuple[str, str]]:
    """Every row once. One that a later model adds goes before the next of that model's rows which is there."""
    merged: list[tuple[str, str]] = []
    for own in orders:
        place = len(merged)
        for key in reversed(list(own)):
            if key in merged:
                place = merged.index(key)
            else:
                merged.insert(place, key)
    return merged
