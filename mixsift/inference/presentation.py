"""Plots, reports and saving for a fit."""

from typing import Any, cast

import pandas as pd

from mixsift.backends.bayes.draws import PosteriorEstimate
from mixsift.backends.protocol import Backend
from mixsift.formulas.variables import Functions
from mixsift.inference import reproduction, saving
from mixsift.inference.fit_plots import plots_of
from mixsift.inference.standins import AbsentBackend, backend_state, restored_backend
from mixsift.inference.wald import Wald
from mixsift.report.calls import Source, call
from mixsift.report.presentable import Account, Plot, Presentable, tables_in
from mixsift.storage.saveable import Saveable


class Presentation(Wald, Presentable, Saveable):
    """Plots, reports and saving for a fit."""

    saved_kind = "fit"
    remarks: tuple[str, ...] = ()
    """Cautions that the summary prints under the fixed effects."""

    def _plots(self) -> dict[str, Plot]:
        return plots_of(cast(Any, self))

    def tables(self) -> dict[str, pd.DataFrame]:
        """The tables of the summary, by name, with the fixed effects first."""
        found = tables_in(self.sections())
        return dict(sorted(found.items(), key=lambda item: item[0] != "fixed effects"))

    def _packages(self) -> list[str]:
        return [*super()._packages(), *reproduction.backend_packages(self.backend)]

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
            "reml": self.reml if self.family == "gaussian" else None,
            **reproduction.problem_options(problem, [self.family]),
        }
        source = reproduction.preamble(problem, self.model.formula) + call(
            "fit", [self.formula, Source("data")], options
        )
        if self._tests_are_refitted:
            source += "\n# The tests are those of result.refit(reml=True)."
        data = [reproduction.data_section(problem)]
        return Account(
            f"Model of {self.model.formula.response}", self.formula, " ".join(filter(None, sentences)), source, data
        )

    def _in_words(self) -> str:
        return f"{self.formula}, in the {self.family} family{reproduction.aside(self.likelihood.description)}"

    def _tests_sentence(self) -> str:
        if isinstance(self.estimate, PosteriorEstimate):
            return "Estimates are posterior means, with credible intervals; the summary lists the priors."
        if not len(self.coef):
            return ""
        refit = ", after a refit by restricted maximum likelihood" * self._tests_are_refitted
        return f"Coefficients were tested by {self._rule('auto').description}{refit}."

    def _cautions(self) -> list[str]:
        """What a methods paragraph must say about how far the estimates can be trusted."""
        flag = f"The fit is flagged as {self.status}{reproduction.aside(self.note)}."
        return [flag] * (self.status != "ok") + list(self.remarks)

    def to_state(self) -> dict[str, Any]:
        return {
            "problem": saving.problem_state(self.problem),
            "model": saving.model_state(self.model),
            "estimate": saving.estimate_state(self.problem, self.model, self.estimate),
            "method": self.method,
            "backend": backend_state(self.backend),
            "remarks": self.remarks,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], functions: Functions) -> Any:
        from mixsift.inference.assembly import assemble

        problem = saving.restored_problem(state["problem"], functions)
        model = saving.restored_model(state["model"])
        estimate = saving.restored_estimate(state["estimate"], problem, model)
        fit = assemble(problem, model, estimate, str(state["method"]), restored_backend(state["backend"]))
        fit.remarks = tuple(map(str, state["remarks"]))
        return fit

    def _supply(self, backend: Backend) -> None:
        if isinstance(self.backend, AbsentBackend):
            self.backend = backend
