"""A fitted model."""

import numpy as np
import pandas as pd

from mixsift.errors import listing
from mixsift.inference.checks import Checks
from mixsift.inference.effects import Effects
from mixsift.inference.intervals import Intervals
from mixsift.inference.multilevel import Multilevel
from mixsift.inference.presentation import Presentation
from mixsift.inference.variances import Variances
from mixsift.report.document import Facts, Section, Table
from mixsift.report.text import Summary


class Fit(Effects, Intervals, Variances, Checks, Multilevel, Presentation):
    """One model with its estimates. Everything beyond them is computed when it is asked for."""

    def summary(self, *, df: str = "auto", checks: bool = True) -> Summary:
        """The model, its estimates and tests, and the checks of its family, as text.

        Args:
            df: The rule for degrees of freedom, as in `tidy`.
            checks: Whether to run the family's checks, each of which fits further models.
        """
        return Summary.of(self.sections(df=df, checks=checks))

    def sections(self, *, df: str = "auto", checks: bool = True) -> list[Section]:
        """What `summary` shows."""
        found = [
            self._model_section(),
            self._fixed_section(df),
            self._ratio_section(df),
            self._term_section(df),
            self._threshold_section(df),
            self._random_section(),
            *(self._check_sections() if checks else ()),
        ]
        return [section for section in found if section.parts]

    def _model_section(self) -> Section:
        return Section("Model", [Facts([*self._model_facts(), *self._criteria_facts()])])

    def _model_facts(self) -> list[tuple[str, object]]:
        rows = f"{self.nobs:,} used, {self.n_dropped:,} dropped"
        if self.problem.sample_size != self.nobs:
            rows += f"; the weights count {self.problem.sample_size:,.0f} observations"
        empty = self.problem.design.empty_categories
        facts = {
            "Formula": self.formula,
            "Family": "; ".join(filter(None, [self.family, self.likelihood.description])),
            "Method": self.method,
            "Rows": rows,
            "Categories": empty and f"no row has {listing(map(repr, empty))}, so the model leaves that out",
            "Aliased": self.aliased and f"{listing(self.aliased)} (dropped: earlier columns span them)",
            "Status": f"{self.status} ({self.note})" if self.note else self.status,
        }
        return [(name, value) for name, value in facts.items() if value]

    def _criteria_facts(self) -> list[tuple[str, object]]:
        kind = "REML log-likelihood" if self.reml else "log-likelihood"
        return [
            ("Fit", f"{kind} {self.loglik:.2f}, {self.n_params} parameters"),
            ("Criteria", f"AIC {self.aic:.2f}, AICc {self.aicc:.2f}, BIC {self.bic:.2f}, HQIC {self.hqic:.2f}"),
        ]

    def _tests_table(self, df: str) -> pd.DataFrame:
        """The coefficients and then the thresholds, with both standard errors if the tests correct any."""
        table = self.tidy(df=df, thresholds=True)
        if len(table) and (self._rule(df).inflation(np.eye(len(table))) > 1).any():
            table.insert(2, "ml_se", np.sqrt(np.diag(self._tested.estimate.vcov)))
        return table

    def _fixed_section(self, df: str = "auto") -> Section:
        table = self._tests_table(df).iloc[: len(self._names)]
        notes = [f"95% intervals, and {self._rule(df).description}."] * bool(len(self._linear_names))
        if self._tests_are_refitted and notes:
            notes[0] += " They come from the REML refit; the likelihood and criteria above are ML."
        if "ml_se" in table:
            notes[0] += " ml_se is the uncorrected standard error."
        if table.empty:
            return Section("Fixed effects", ["None.", *notes, *self.remarks])
        separated = table.se.isna()
        if separated.any():
            table.loc[separated, "estimate"] = np.nan
            notes.append(
                f"No finite estimate, and so no Wald test: {listing(table.index[separated])}. "
                "Use compare() or confint(method='profile')."
            )
        if (table.df.isna() & ~separated).any():
            notes.append("A coefficient has no test where the predictors use up all its groups.")
        return Section("Fixed effects", [Table(_tidied(table, "df")), *notes, *self.remarks])

    def _ratio_section(self, df: str = "auto") -> Section:
        table = self.ratios(df=df).drop(columns="p").dropna(how="all") if self._ratio_name else pd.DataFrame()
        return Section(f"{self._ratio_name.capitalize()}s", [Table(table)] if len(table) else [])

    def _term_section(self, df: str = "auto") -> Section:
        """Shown only where it says more than the coefficients' own tests."""
        terms = self.problem.coefficient_terms(self.model)
        if len(set(filter(None, terms))) == len(list(filter(None, terms))):
            return Section("Terms", [])
        note = "Joint Wald F tests."
        if any(len(term) > 1 for term in terms):
            note += " A term in an interaction is averaged over the other factors, with numbers at zero (type III)."
        return Section("Terms", [Table(_tidied(self.anova(df=df), "num_df", "den_df")), note])

    def _threshold_section(self, df: str = "auto") -> Section:
        table = self._tests_table(df).iloc[len(self._names) :].rename_axis("threshold")
        table = table.filter(["estimate", "se", "ml_se", "lower", "upper"]).where(table.se.notna())
        return Section("Thresholds", [Table(table)] if len(table) else [])

    def _random_section(self) -> Section:
        facts = {"Residual SD": self.sigma, "Dispersion": self.dispersion}
        parts: list[str | Table | Facts] = [Table(self._random_table())] if self.model.formula.bars else []
        found = [*((name, value) for name, value in facts.items() if value is not None), *self._variance_facts()]
        if found:
            parts.append(Facts(found))
        if parts and self._tests_are_refitted:
            parts.append("These are the ML estimates.")
        return Section("Random effects" if self.model.formula.bars else "Variation", parts)

    def _random_table(self) -> pd.DataFrame:
        """Each effect's SD, and its correlations with the earlier effects of its block."""
        rows = []
        for block, matrix in zip(self.problem.blocks(self.model), self.random_cov, strict=True):
            count = len(self.problem.design.variables.group(block.group).levels)
            covariance = matrix.to_numpy()
            sds = np.sqrt(np.diag(covariance))
            for i, name in enumerate(self.problem.effect_names(self.model, block)):
                pairs = [f"{covariance[i, j] / sds[i] / sds[j]:5.2f}" if sds[i] * sds[j] else "    ." for j in range(i)]
                rows.append([":".join(block.group), count, name, sds[i], sds[i] ** 2, " ".join(pairs)])
        table = pd.DataFrame(rows, columns=["group", "levels", "effect", "sd", "variance", "correlations"])
        return table if table.correlations.any() else table.drop(columns="correlations")

    def _variance_facts(self) -> list[tuple[str, object]]:
        """ICC and R², where they need no further fit and mean something."""
        if self.estimate.separated or (self.model.formula.bars and self.likelihood.link == "log"):
            return []
        if not self.model.formula.bars:
            return [("R²", _named(self.r2()))] if self.sigma is not None else []
        scale = " (latent scale)" * (self.sigma is None)
        icc = self.icc()
        if "per_trial" in icc:
            rows = "a row's proportion"
            return [
                (f"ICC{scale}", f"one trial: {_named(icc.per_trial)}; {rows}: {_named(icc.icc)}"),
                (f"R² of {rows}", _named(self.r2())),
            ]
        return [(f"ICC{scale}", _named(icc.icc)), (f"R²{scale}", _named(self.r2()))]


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
