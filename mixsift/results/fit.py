"""A fitted model as users hold it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import pandas as pd

from mixsift.inference.fitted import Fitted, refit, require_maximum, tests_are_refitted
from mixsift.inference.hypotheses import checks, effects, variances, wald
from mixsift.inference.hypotheses.marginal_effects import marginal_effects
from mixsift.inference.intervals.confint import confint
from mixsift.inference.multilevel import summaries
from mixsift.inference.prediction import predicting, simulation
from mixsift.report.calls import Source, call
from mixsift.report.document import Section
from mixsift.report.result import Account, Plot, Result, tables_in
from mixsift.report.text import Summary
from mixsift.results import answers, fit_sections, reproduction
from mixsift.results.checks import check, checks_plot, with_all_checks
from mixsift.results.plots.fit import plots_of
from mixsift.results.saving import contests
from mixsift.results.saving import models as saving
from mixsift.results.saving.standins import Loader, backend_state
from mixsift.results.selective import selective


class Fit(Fitted, Result):
    """One model with its estimates. Everything beyond them is computed when it is asked for."""

    saved_kind = "fit"

    refit = refit
    tidy, anova = selective(wald.tidy), selective(wald.anova)
    ratios, standardised = selective(effects.ratios), selective(effects.standardised)
    marginal_means, contrast = selective(effects.marginal_means), selective(effects.contrast)
    marginal_effects = selective(marginal_effects)
    confint = selective(confint)
    variance_components, random_tests = variances.variance_components, variances.random_tests
    proportional_odds, overdispersion = checks.proportional_odds, checks.overdispersion
    check = check
    predict, effect = predicting.predict, predicting.effect
    simulate, residuals = simulation.simulate, simulation.residuals
    ranef, icc, r2, variance_explained = summaries.ranef, summaries.icc, summaries.r2, summaries.variance_explained

    def pymc_model(self) -> Any:
        """The model as a `pymc.Model` to draw, sample or extend, with this fit's priors or else the default ones."""
        return self.toolkit.pymc_model(self.problem, self.model, self.backend)

    @selective
    def sections(self, *, df: str = "auto", checks: bool = True) -> list[Section]:
        """What `summary` shows."""
        return fit_sections.sections(self, df=df, checks=checks)

    @selective
    def summary(self, *, df: str = "auto", checks: bool = True) -> Summary:
        """The model, its estimates and tests, and the checks of its family, as text.

        Args:
            df: The rule for degrees of freedom, as in `tidy`.
            checks: Whether to run the family's tests, which fit further models, and the cheap part of `check`.
        """
        return Summary.of(self.sections(df=df, checks=checks))

    def tested_by(self, df: str) -> Self:
        if df == "auto":
            return self
        require_maximum(self, "df=")
        other = replace(self, df_rule=df)
        wald.rule(other, "auto")  # Refuses a rule that does not apply.
        return other

    def _plots(self) -> dict[str, Plot]:
        return plots_of(self) | {"checks": checks_plot(self)}

    def _answer(self, sections: Sequence[Section]) -> list[Section]:
        return [answers.of_fit(self, sections)]

    def _report_sections(self) -> list[Section]:
        return with_all_checks(self, self.sections())

    def tables(self) -> dict[str, pd.DataFrame]:
        """The tables of the summary, by name, with the fixed effects first."""
        found = tables_in(self.sections())
        return dict(sorted(found.items(), key=lambda item: item[0] != "fixed effects"))

    def _packages(self) -> list[str]:
        return [*super()._packages(), *self.toolkit.packages(self.backend)]

    def _account(self) -> Account:
        problem = self.problem
        sentences = [
            reproduction.rows_sentence(problem),
            f"The model was {self._in_words()}.",
            reproduction.method_sentence(self.method),
            self._tests_sentence(),
            *self._cautions(),
            reproduction.software_sentence(self.versions()),
        ]
        options = {
            "family": self.family,
            "backend": reproduction.backend_argument(self.backend, self.estimate.points if problem.search else None),
            "reml": self.reml if problem.is_linear(self.model) else None,
            **reproduction.problem_options(problem, [self.family]),
        }
        source = reproduction.preamble(problem, self.model.formula) + call(
            "fit", [self.formula, Source("data")], options
        )
        if tests_are_refitted(self):
            source += "\n# The tests are those of result.refit(reml=True)."
        if self.df_rule != "auto":
            source += f"\n# The tests take df={self.df_rule!r}."
        if self.search:
            source += "\n# That call gives plain tests. Those shown allow for the search, and come from its `best`."
        data = [reproduction.data_section(problem)]
        return Account(
            f"Model of {self.model.formula.response}", self.formula, " ".join(filter(None, sentences)), source, data
        )

    def _in_words(self) -> str:
        family, detail = reproduction.family_in_words(self.family), self.likelihood.description.rstrip(".")
        return f"{self.formula}, in the {family} family" + f", where {detail}" * bool(detail)

    def _tests_sentence(self) -> str:
        if self.posterior:
            return "Estimates are posterior means, with credible intervals; the summary lists the priors."
        if not len(self.coef):
            return ""
        refit = ", after a refit by restricted maximum likelihood" * tests_are_refitted(self)
        allowance = f" {self.search.method}" if self.search else ""
        return f"Coefficients were tested by {wald.rule(self, 'auto').description}{refit}.{allowance}"

    def _cautions(self) -> list[str]:
        """What a methods paragraph must say about how far the estimates can be trusted."""
        flag = f"The fit is flagged as {self.status}{reproduction.aside(self.note)}."
        return [flag] * (self.status != "ok") + list(self.remarks)

    def to_state(self) -> dict[str, Any]:
        return {
            "problem": saving.problem_state(self.problem),
            "model": saving.model_state(self.model),
            "estimate": saving.estimate_state(self.problem, self.model, self.estimate, self.toolkit),
            "method": self.method,
            "backend": backend_state(self.backend),
            "remarks": self.remarks,
            **contests.victory_state(self),
        }


def restored_fit(state: dict[str, Any], loader: Loader) -> Any:
    problem = saving.restored_problem(state["problem"], loader.functions)
    fit = replace(saving.restored_fit(state, problem, state, loader), remarks=tuple(map(str, state["remarks"])))
    return contests.with_victory(fit, state)
