"""What one model contributes to a table of several."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mixsift.curves.mixed.structure import logged
from mixsift.errors import MixsiftError
from mixsift.formulas.terms import prefixed
from mixsift.formulas.variables import columns_used
from mixsift.inference.fitted import tests_are_refitted
from mixsift.inference.hypotheses.selective import search_notes
from mixsift.inference.hypotheses.wald import rule
from mixsift.results.boundaries import boundaries
from mixsift.results.curve import CurveFit
from mixsift.results.curve_mixed import MixedCurveFit
from mixsift.results.fit import Fit
from mixsift.results.reproduction import family_in_words

FIXED, RANDOM, SIZES, QUALITY = "Fixed effects", "Variation", "Sample", "Model fit"
_SUB_MODELS = {
    "zi": "Zero inflation (logit)",
    "hurdle": "Hurdle (logit of a zero)",
    "disp": "Dispersion model (log)",
    "nominal": "Threshold-specific effects",
}


class Entry(NamedTuple):
    """One number of one model. Entries of several models with the same section and name share a row."""

    section: str
    name: str
    label: str
    estimate: float
    se: float = math.nan
    lower: float = math.nan
    upper: float = math.nan
    p: float = math.nan
    kind: str = "estimate"
    """How it is rounded: `coefficient`, `estimate`, `share`, `score`, `count` or `p`."""


class Contribution(NamedTuple):
    entries: list[Entry]
    quantity: str
    """What the first section's estimates are."""
    notes: list[str]


class Labeller:
    """The user's labels for rows, variables and groups."""

    def __init__(self, labels: Mapping[str, str]) -> None:
        self.labels, self.known = {str(name): str(each) for name, each in labels.items()}, dict[str, None]()
        """`known` has every name that could have had a label."""

    def __call__(self, name: str, otherwise: str | None = None) -> str:
        self.known[name] = None
        return self.labels.get(name, name if otherwise is None else otherwise)

    def column(self, fit: Fit, column: Any) -> str:
        """A model matrix's column, in the labels of its variables if they have any."""
        design, words = fit.problem.design, []
        pieces = design.coder.pieces(column)
        for variable, suffix in pieces:
            inside = columns_used([variable], design.variables.source)
            is_recoded = len(inside) == 1 and variable.startswith(("factor(", "as.factor(", "relevel(", "C(", "`"))
            own = self(variable, self(inside[0], "") if is_recoded else "")
            words.append(self(variable + suffix, own and own + f": {suffix}" * bool(suffix)))
        if not any(words):
            return self(column.name)
        return self(column.name, " × ".join(word or "".join(each) for word, each in zip(words, pieces, strict=True)))


def of_fit(fit: Fit, label: Labeller, ratios: bool | None, level: float, variances: bool) -> Contribution:
    ratio = fit.likelihood.mean_link.ratio
    if ratios and not ratio:
        raise MixsiftError(f"Ratios need a logit or log link, and the family is {fit.family}. Leave out ratios=True.")
    ratio = "" if ratios is False else ratio
    entries = [*_coefficients(fit, label, level, bool(ratio)), *_variation(fit, label, variances), *_shares(fit, label)]
    entries.append(_observations(fit.problem.sample_size, label))
    for group in fit.model.formula.groups:
        entries.append(_groups(":".join(group), len(fit.problem.design.variables.group(group).levels), label))
    detail = fit.likelihood.description.rstrip(".")
    notes = [f"The family is {family_in_words(fit.family)}" + f"; {detail}" * bool(detail) + "."]
    if fit.posterior:
        entries += _scores(fit, label, {"loo": "LOO", "waic": "WAIC"})
        exponentiated = ", and ratios their exponentials" * bool(ratio)
        notes.append(f"Estimates are posterior means{exponentiated}, with central credible intervals.")
    else:
        entries += _criteria(fit, label)
        notes.append(f"Intervals and p-values are from {rule(fit, 'auto').description}.")
        if tests_are_refitted(fit) and (fit.model.formula.bars or fit.model.formula.of_residuals):
            notes.append("Coefficients are by REML; the variation and criteria are by ML.")
        elif fit.reml:
            notes.append("Fitted by REML, whose criteria compare only models with the same fixed effects.")
    return Contribution(
        entries, ratio.capitalize() or "Estimate", [*notes, *search_notes(fit), *fit._cautions(), *boundaries(fit)]
    )


def of_curve(fit: CurveFit, label: Labeller, level: float, variances: bool) -> Contribution:
    table = pd.concat([fit.table[["estimate", "se"]], fit.confint(level)], axis=1)
    entries = [*_parameters(table, "Parameters", label), _residual(fit.sigma, label, variances)]
    entries += [_observations(fit.nobs, label), *_criteria(fit, label)]
    return Contribution(
        entries, "Estimate", [f"The curve is {fit.equation}.", "Intervals are Wald intervals.", *_flag(fit)]
    )


def of_mixed_curve(fit: MixedCurveFit, label: Labeller, level: float, variances: bool, df: str) -> Contribution:
    table, group = fit.tidy(level, df=df), fit.structure.group_name if fit.n_groups else ""
    logs = {logged(name): name for name in fit.structure.logs if logged(name) in table.index}
    with np.errstate(over="ignore"):
        typical = np.exp(table.loc[list(logs), ["estimate", "lower", "upper"]]).rename(index=logs)
    entries = [*_parameters(table, "Parameters", label), *_parameters(typical, "Typical values", label)]
    for name, (kind, value) in fit.variance_components()[["kind", "estimate"]].iterrows():
        what = f"{label(group)}, " + " with ".join(
            map(label, re.sub(r"^(?:sd|cor)\((.*)\)$", r"\1", name).partition("|")[2].split(", "))
        )
        if kind == "sd":
            entries.append(_spread(name, what, value, label, variances))
        elif kind == "correlation":
            entries.append(Entry(RANDOM, name, label(name, f"Correlation: {what}"), value, kind="share"))
        elif fit.error == "constant":
            entries.append(_residual(value, label, variances))
        else:
            entries.append(Entry(RANDOM, f"error {name}", label(f"error {name}", f"Error: {name}"), value))
    entries += [
        _observations(fit.nobs, label),
        *[_groups(group, fit.n_groups, label)] * bool(group),
        *_criteria(fit, label),
    ]
    freedom = "corrected between-within" if df in ("auto", "corrected") else df
    notes = [
        f"The curve is {fit.equation}.",
        f"Residuals have {fit.study.error.title}.",
        f"Intervals and p-values are Wald's, with {freedom} degrees of freedom.",
    ]
    return Contribution(entries, "Estimate", [*notes, *_flag(fit), *fit._cautions()])


def _parameters(table: pd.DataFrame, section: str, label: Labeller) -> list[Entry]:
    numbers = table.reindex(columns=["estimate", "se", "lower", "upper", "p"])
    return [Entry._make([section, name, label(name), *row, "coefficient"]) for name, row in numbers.iterrows()]


def _flag(fit: Any) -> list[str]:
    return [f"The fit is flagged as {fit.status} ({fit.note})."] * (fit.status != "ok")


def _observations(count: float, label: Labeller) -> Entry:
    return Entry(SIZES, "rows", label("rows", "Observations"), count, kind="count")


def _groups(name: str, count: int, label: Labeller) -> Entry:
    return Entry(SIZES, f"groups {name}", label(f"groups {name}", f"Groups: {label(name)}"), count, kind="count")


def _coefficients(fit: Fit, label: Labeller, level: float, as_ratios: bool) -> Iterator[Entry]:
    table = fit.tidy(level, thresholds=True).reindex(columns=["estimate", "se", "lower", "upper", "p"])
    rows = []
    for each in fit.problem.predictors(fit.model):
        section = _SUB_MODELS.get(each.name, each.name) or FIXED
        for logit in each.labels:
            rows += [(section, f"{label(logit)}: " if logit else "", column) for column in each.columns]
    for at, (name, (estimate, se, lower, upper, p)) in enumerate(zip(table.index, table.to_numpy(), strict=True)):
        if at < len(rows):
            section, logit, column = rows[at]
            shown = logit + label.column(fit, column)
        else:
            section, shown, p = "Thresholds", name, math.nan
        estimate = math.nan if math.isnan(se) else estimate  # Separated: the number is only where the search stopped.
        if as_ratios and section == FIXED:
            with np.errstate(over="ignore"):
                estimate, lower, upper = np.exp([estimate, lower, upper])
            se *= estimate
        yield Entry(section, name, label(name, shown), estimate, se, lower, upper, p, "coefficient")


def _spread(name: str, what: str, sd: float, label: Labeller, variances: bool) -> Entry:
    return Entry(RANDOM, name, label(name, f"{'Variance' if variances else 'SD'}: {what}"), sd ** (1 + variances))


def _residual(sd: float, label: Labeller, variances: bool) -> Entry:
    return _spread("sigma", "residual", sd, label, variances)


def _variation(fit: Fit, label: Labeller, variances: bool) -> Iterator[Entry]:
    blocks = fit.problem.blocks(fit.model)
    logits = [logit for channels in fit.likelihood.channels for logit in channels.labels]
    effects = [
        [prefixed(logits[k], label.column(fit, column)) for k in block.logits for column in block.columns]
        for block in blocks
    ]
    for each in sorted(fit.parameters, key=lambda each: each.role not in ("sd", "cor")):
        if each.is_linear:
            continue
        value = each.value(fit.estimate)
        if fit.posterior and each.role in ("sd", "cor"):
            value = float(fit.posterior.named[each.name].mean())
        if each.role in ("sd", "cor"):
            block, *own = each.place
            what = f"{label(blocks[block].name)}, " + " with ".join(effects[block][at] for at in own)
            if each.role == "sd":
                yield _spread(each.name, what, value, label, variances)
            else:
                yield Entry(RANDOM, each.name, label(each.name, f"Correlation: {what}"), value, kind="share")
        elif each.name != "sigma":
            yield Entry(RANDOM, each.name, label(each.name, each.name[:1].upper() + each.name[1:]), value)
        elif fit.residual_cov is None:
            yield _residual(value, label, variances)
    if fit.range is not None:
        yield Entry(RANDOM, "range", label("range", "Range of the residuals' correlation"), fit.range)
    if fit.residual_cov is not None:
        yield from _visits(fit.residual_cov, label, variances)


def _visits(covariance: pd.DataFrame, label: Labeller, variances: bool) -> Iterator[Entry]:
    """The residual SD at each visit and its correlation with the next; one row for either if all are equal."""
    visit, names, sds = (
        label(str(covariance.index.name)),
        list(map(str, covariance.index)),
        np.sqrt(np.diag(covariance)),
    )
    if np.allclose(sds, sds[0], rtol=1e-9, atol=0):
        yield _residual(sds[0], label, variances)
    else:
        for name, sd in zip(names, sds, strict=True):
            yield _spread(f"sigma({name})", f"residual, {visit} {label(name)}", sd, label, variances)
    adjacent = np.diag(covariance, 1) / sds[1:] / sds[:-1]
    pairs = [f"{visit} {label(first)} with {label(second)}" for first, second in itertools.pairwise(names)]
    if np.allclose(adjacent, adjacent[:1], rtol=1e-9, atol=0):
        pairs, adjacent = [f"{visit} with the next"], adjacent[:1]
    for pair, value in zip(pairs, adjacent, strict=False):
        yield Entry(
            RANDOM, f"cor({pair})", label(f"cor({pair})", f"Correlation: residual, {pair}"), value, kind="share"
        )


def _shares(fit: Fit, label: Labeller) -> Iterator[Entry]:
    """ICC and R², for a model that has them."""
    if fit.estimate.separated:
        return
    with suppress(MixsiftError):
        shares = fit.icc()["icc"]
        for group, share in shares.items():
            name = "ICC" if len(shares) == 1 or group == "total" else f"ICC: {label(group)}"
            yield Entry(RANDOM, name, label(name), share, kind="share")
    with suppress(MixsiftError):
        found = fit.r2()
        for kind, share in found.drop("cox_snell" if len(found) > 1 else [], errors="ignore").items():
            name = (
                "R²"
                if kind == "r2"
                else f"R², {kind.replace('nagelkerke', 'Nagelkerke').replace('cox_snell', 'Cox-Snell')}"
            )
            yield Entry(QUALITY, name, label(name), share, kind="share")


def _criteria(fit: Any, label: Labeller) -> list[Entry]:
    count = Entry(QUALITY, "n_params", label("n_params", "Parameters"), fit.n_params, kind="count")
    return [count, *_scores(fit, label, {"loglik": "Log-likelihood", "aic": "AIC", "bic": "BIC"})]


def _scores(fit: Any, label: Labeller, titles: Mapping[str, str]) -> list[Entry]:
    return [
        Entry(QUALITY, name, label(name, title), getattr(fit, name), kind="score") for name, title in titles.items()
    ]


def from_row(row: pd.Series, rows: Mapping[str, tuple[str, str]], label: Labeller) -> list[Entry]:
    """Entries from a row of a ranking or a ladder. `rows` gives each of its columns a title and a kind."""
    return [
        Entry(QUALITY, name, label(name, title), float(row[name]), kind=kind)
        for name, (title, kind) in rows.items()
        if pd.notna(row[name])
    ]
