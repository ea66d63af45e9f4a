"""What the summary of a fit shows."""

import numpy as np
import pandas as pd

from mixsift.errors import listing
from mixsift.families.links import ALL_NUMBERS
from mixsift.inference.fitted import Fitted, tested, tests_are_refitted
from mixsift.inference.hypotheses.checks import check_sections
from mixsift.inference.hypotheses.effects import ratios
from mixsift.inference.hypotheses.selective import search_notes
from mixsift.inference.hypotheses.wald import anova, rule, tidy
from mixsift.inference.multilevel.summaries import has_groups, icc, r2
from mixsift.report.document import Facts, Section, Table
from mixsift.results.boundaries import boundaries
from mixsift.results.checks import failed_section

_MOST_CORRELATIONS = 12


def sections(fit: Fitted, *, df: str = "auto", checks: bool = True) -> list[Section]:
    """What `summary` shows."""
    found = [
        _model_section(fit),
        _fixed_section(fit, df),
        ratio_section(fit, df),
        _term_section(fit, df),
        threshold_section(fit, df),
        _random_section(fit),
        visits_section(fit),
        *([*check_sections(fit), failed_section(fit)] if checks else ()),
    ]
    return [section for section in found if section.parts]


def _model_section(fit: Fitted) -> Section:
    return Section("Model", [Facts([*model_facts(fit), *_criteria_facts(fit)])])


def model_facts(fit: Fitted) -> list[tuple[str, object]]:
    rows = f"{fit.nobs:,} used, {fit.n_dropped:,} dropped"
    if fit.problem.sample_size != fit.nobs:
        rows += f"; the weights count {fit.problem.sample_size:,.0f} observations"
    empty = fit.problem.design.empty_categories
    facts = {
        "Formula": fit.formula,
        "Family": "; ".join(filter(None, [fit.family, fit.likelihood.description])),
        "Method": fit.method,
        "Rows": rows,
        "Categories": empty and f"no row has {listing(map(repr, empty))}, so the model leaves that out",
        "Aliased": fit.aliased and f"{listing(fit.aliased)} (dropped: earlier columns span them)",
        "Status": f"{fit.status} ({fit.note})" if fit.note else fit.status,
    }
    return [(name, value) for name, value in facts.items() if value]


def _criteria_facts(fit: Fitted) -> list[tuple[str, object]]:
    kind = "REML log-likelihood" if fit.reml else "log-likelihood"
    return [
        ("Fit", f"{kind} {fit.loglik:.2f}, {fit.n_params} parameters"),
        ("Criteria", f"AIC {fit.aic:.2f}, AICc {fit.aicc:.2f}, BIC {fit.bic:.2f}, HQIC {fit.hqic:.2f}"),
    ]


def _tests_table(fit: Fitted, df: str) -> pd.DataFrame:
    """The coefficients and then the thresholds, with both standard errors if the tests correct any."""
    table = tidy(fit, df=df, thresholds=True)
    if len(table) and not fit.posterior and not np.allclose(rule(fit, df).inflation(np.eye(len(table))), 1, 1e-9):
        table.insert(
            2,
            "model_se" if {df, fit.df_rule} & {"kenward-roger", "robust"} else "ml_se",
            np.sqrt(np.diag(tested(fit).estimate.vcov)),
        )
    return table


def _fixed_section(fit: Fitted, df: str = "auto") -> Section:
    table = _tests_table(fit, df).iloc[: len(fit.names)]
    notes = [f"95% intervals, and {rule(fit, df).description}."] * bool(len(fit.linear_names))
    if tests_are_refitted(fit) and notes:
        notes[0] += " They come from the REML refit; the likelihood and criteria above are ML."
    for name in table.filter(["ml_se", "model_se"]):
        notes[0] += f" {name} is the uncorrected standard error."
    if table.empty:
        return Section("Fixed effects", ["None.", *notes, *fit.remarks])
    separated = table.get("model_se", table.se).isna()
    if separated.any():
        table.loc[separated, "estimate"] = np.nan
        notes.append(
            f"No finite estimate, and so no Wald test: {listing(table.index[separated])}. "
            "Use compare() or confint(method='profile')."
        )
    if (table.df.isna() & ~separated).any():
        notes.append("A coefficient has no test where the predictors use up all its groups.")
    return Section("Fixed effects", [Table(_tidied(table, "df")), *notes, *search_notes(fit), *fit.remarks])


def ratio_section(fit: Fitted, df: str = "auto") -> Section:
    table = (
        ratios(fit, df=df).drop(columns="p", errors="ignore").dropna(how="all")
        if fit.likelihood.mean_link.ratio
        else pd.DataFrame()
    )
    return Section(f"{fit.likelihood.mean_link.ratio.capitalize()}s", [Table(table)] if len(table) else [])


def _term_section(fit: Fitted, df: str = "auto") -> Section:
    """Shown only where it says more than the coefficients' own tests."""
    terms = [each for each in fit.problem.coefficient_terms(fit.model) if each[1]]
    if len(set(terms)) == len(terms):
        return Section("Terms", [])
    note = "Joint Wald F tests."
    if any(len(term) > 1 for _, term in terms):
        note += " A term in an interaction is averaged over the other factors, with numbers at zero (type III)."
    return Section("Terms", [Table(_tidied(anova(fit, df=df), "num_df", "den_df")), note])


def threshold_section(fit: Fitted, df: str = "auto") -> Section:
    if fit.thresholds is None:
        return Section("Thresholds", [])
    table = _tests_table(fit, df).iloc[len(fit.names) :].rename_axis("threshold")
    table = table.filter(["estimate", "se", "ml_se", "lower", "upper"]).where(table.se.notna())
    return Section("Thresholds", [Table(table)])


def _random_section(fit: Fitted) -> Section:
    facts = {
        "Residual SD" if fit.shape is None else "Residual scale": fit.sigma if fit.residual_cov is None else None,
        "Range": fit.range,
        "Dispersion": fit.dispersion,
        "Shape": fit.shape,
    }
    parts: list[str | Table | Facts] = [Table(_random_table(fit))] if fit.model.formula.bars else []
    found = [*((name, value) for name, value in facts.items() if value is not None), *_variance_facts(fit)]
    if found:
        parts.append(Facts(found))
    parts += boundaries(fit)
    if parts and tests_are_refitted(fit):
        parts.append("These are the ML estimates.")
    return Section("Random effects" if fit.model.formula.bars else "Variation", parts)


def visits_section(fit: Fitted) -> Section:
    """Each visit's residual SD, and its correlations with the earlier ones."""
    matrix, term = fit.residual_cov, fit.model.formula.repeated
    if matrix is None or not term:
        return Section("Visits", [])
    sds, visits = np.sqrt(np.diag(matrix)), fit.problem.visits
    shown = (matrix.to_numpy() / sds / sds[:, None])[:, :_MOST_CORRELATIONS]
    columns = {"rows": np.bincount(visits.codes), "sd": sds}
    columns["correlations"] = np.array([" ".join(f"{each:5.2f}" for each in row[:i]) for i, row in enumerate(shown)])
    note = (
        f'The residuals of {len(visits.subjects.levels):,} levels of {term.group_name}, by the type "{term.structure}".'
    )
    if fit.model.formula.parts:
        note += " The SDs are those where the terms of disp() are zero."
    if len(sds) > _MOST_CORRELATIONS + 1:
        note += f" Correlations are with the first {_MOST_CORRELATIONS} visits; residual_cov has the rest."
    return Section(
        "Visits",
        [Table(pd.DataFrame(columns, matrix.index)), note + " These are ML estimates." * tests_are_refitted(fit)],
    )


def _random_table(fit: Fitted) -> pd.DataFrame:
    """Each effect's SD, and its correlations with the earlier effects of its block."""
    rows = []
    for block, matrix in zip(fit.problem.blocks(fit.model), fit.random_cov, strict=True):
        count = len(fit.problem.design.variables.group(block.group).levels)
        covariance = matrix.to_numpy()
        sds = np.sqrt(np.diag(covariance))
        for i, name in enumerate(fit.problem.effect_names(fit.model, block)):
            pairs = [f"{covariance[i, j] / sds[i] / sds[j]:5.2f}" if sds[i] * sds[j] else "    ." for j in range(i)]
            rows.append([block.name, count, name, sds[i], sds[i] ** 2, " ".join(pairs)])
    table = pd.DataFrame(rows, columns=["group", "levels", "effect", "sd", "variance", "correlations"])
    return table if table.correlations.any() else table.drop(columns="correlations")


def _variance_facts(fit: Fitted) -> list[tuple[str, object]]:
    """ICC and R², where they need no further fit and mean something."""
    family = fit.likelihood
    if (
        fit.estimate.separated
        or fit.model.formula.of_residuals
        or (has_groups(fit) and family.latent_variance_needs_mean)
    ):
        return []
    if not has_groups(fit):
        return [("R²", _named(r2(fit)))] if family.normal else []
    scale = " (latent scale)" * (family.mean_link.support is not ALL_NUMBERS)
    shares = icc(fit)
    if "per_trial" in shares:
        rows = "a row's proportion"
        return [
            (f"ICC{scale}", f"one trial: {_named(shares.per_trial)}; {rows}: {_named(shares.icc)}"),
            (f"R² of {rows}", _named(r2(fit))),
        ]
    return [(f"ICC{scale}", _named(shares.icc)), (f"R²{scale}", _named(r2(fit)))]


def _named(values: pd.Series) -> str:
    return ", ".join(f"{name} {value:.3f}" for name, value in values.items())


def _tidied(table: pd.DataFrame, *freedoms: str) -> pd.DataFrame:
    """Degrees of freedom as they read best: left out if infinite, and as integers if whole."""
    for name in freedoms:
        known = table[name].dropna()
        if len(known) and np.isinf(known).all():
            table = table.drop(columns=name)
        elif np.allclose(known, known.round(), 0, 1e-3):
            table = table.assign(**{name: table[name].round()})
    return table
