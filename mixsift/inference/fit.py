"""A fitted model."""

import pandas as pd

from mixsift.inference.multilevel import Multilevel
from mixsift.inference.presentation import Presentation
from mixsift.report.document import Facts, Section, Table
from mixsift.report.text import Summary


class Fit(Multilevel, Presentation):
    """One model with its estimates. Everything beyond them is computed when it is asked for."""

    def sections(self) -> list[Section]:
        """What `summary` shows."""
        facts: list[tuple[str, object]] = [
            ("Formula", self.formula),
            ("Family", "; ".join(filter(None, [self.family, self.likelihood.description]))),
            ("Method", self.method),
            ("Rows", f"{self.nobs:,} used, {self.n_dropped:,} dropped"),
            ("Status", ": ".join(filter(None, [self.status, self.note]))),
            ("Fit", f"log-likelihood {self.loglik:.2f}, AIC {self.aic:.2f}, BIC {self.bic:.2f}"),
        ]
        return [
            Section("Model", [Facts(facts)]),
            Section("Fixed effects", [Table(pd.DataFrame({"estimate": self.coef, "se": self.se}))]),
            Section("Random effects", [Table(self.random_sd.rename_axis("effect").to_frame())]),
        ]

    def summary(self) -> Summary:
        return Summary.of(self.sections())
