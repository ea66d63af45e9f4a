"""A fitted model."""

import numpy as np
import pandas as pd

from mixsift.errors import listing
from mixsift.inference.multilevel import Multilevel
from mixsift.inference.presentation import Presentation
from mixsift.inference.wald import Wald
from mixsift.report.document import Facts, Section, Table
from mixsift.report.text import Summary


class Fit(Wald, Multilevel, Presentation):
    """One model with its estimates. Everything beyond them is computed when it is asked for."""

    remarks: tuple[str, ...] = ()
    """Cautions that the summary prints under the fixed effects."""

    def summary(self) -> Summary:
        """The model, its estimates and tests, and the checks of its family, as text."""
        return Summary.of(self.sections())

    def sections(self) -> list[Section]:
        """What `summary` shows."""
        found = [self._model_section(), self._fixed_section(), self._threshold_section(), self._random_section()]
        return [section for section in found if section.parts]

    def _model_section(self) -> Section:
        return Section("Model", [Facts([*self._model_facts(), *self._criteria_facts()])])

    def _model_facts(self) -> list[tuple[str, object]]:
        rows = f"{self.nobs:,} used, {self.n_dropped:,} dropped"
        if self.problem.sample_size != self.nobs:
            rows += f"; the weights count {self.problem.sample_size:,.0f} observations"
        facts = {
            "Formula": self.formula,
            "Family": "; ".join(filter(None, [self.family, self.likelihood.description])),
            "Method": self.method,
            "Rows": rows,
            "Aliased": self.aliased and f"{listing(self.aliased)} (dropped: earlier columns span them)",
            "Status": ": ".join(filter(None, [self.status, self.note])),
        }
        return [(name, value) for name, value in facts.items() if value]

    def _criteria_facts(self) -> list[tuple[str, object]]:
        kind = "REML log-likelihood" if self.reml else "log-likelihood"
        return [
            ("Fit", f"{kind} {self.loglik:.2f}, {self.n_params} parameters"),
            ("Criteria", f"AIC {self.aic:.2f}, AICc {self.aicc:.2f}, BIC {self.bic:.2f}, HQIC {self.hqic:.2f}"),
        ]

    def _fixed_section(self) -> Section:
        return Section("Fixed effects", [Table(self.tidy()), self._rule("auto").description + ".", *self.remarks])

    def _threshold_section(self) -> Section:
        table = self.tidy(thresholds=True).iloc[len(self._names) :].rename_axis("threshold")
        return Section("Thresholds", [Table(table[["estimate", "se", "low", "high"]])] if len(table) else [])

    def _random_section(self) -> Section:
        rows = []
        for block, covariance in zip(self.problem.blocks(self.model), self.random_cov, strict=True):
            count, sds = len(self.problem.design.variables.group(block.group).levels), np.sqrt(np.diag(covariance))
            for index, name in enumerate(self.problem.effect_names(self.model, block)):
                rows.append([":".join(block.group), f"{count:,}", name, sds[index]])
        table = pd.DataFrame(rows, columns=["group", "levels", "effect", "sd"])
        return Section("Random effects", [Table(table)] if rows else [])
