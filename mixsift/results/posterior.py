"""A model fitted by sampling its posterior."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mixsift.arguments import whole_number
from mixsift.inference.fitted import require_maximum
from mixsift.inference.hypotheses.wald import summarised
from mixsift.inference.intervals.confint import parameters_named
from mixsift.model.estimate import Posterior
from mixsift.report.document import Facts, Section, Table
from mixsift.results.fit import Fit
from mixsift.results.fit_sections import model_facts, ratio_section, threshold_section, visits_section


class PosteriorFit(Fit):
    """Estimates are posterior means, standard errors are posterior SDs, and intervals are central credible intervals.

    `loglik`, and the AIC and BIC that follow from it, are those of the maximum likelihood fit.
    """

    posterior: Posterior

    @property
    def diagnostics(self) -> pd.Series:
        scores = self.estimate.columns or {}
        return pd.Series(
            {name: scores[name] for name in ("p_loo", "p_waic", "pareto_k", "r_hat", "ess", "divergences")}
        )

    @property
    def loo(self) -> float:
        return float((self.estimate.columns or {})["loo"])

    @property
    def waic(self) -> float:
        return float((self.estimate.columns or {})["waic"])

    @cached_property
    def idata(self) -> Any:
        """The draws as ArviZ's own object, in the user's units and names, with the log-likelihood that LOO used."""
        return self.posterior.inference_data()

    def inference_data(self, *, posterior_predictive: bool = True, prior: bool = False, seed: int = 0) -> Any:
        """`idata` with the groups that ArviZ's predictive checks need.

        Args:
            posterior_predictive: Whether to add a new response in every row for each draw, given the row's groups.
            prior: Whether to add 500 draws of the parameters and the response from the prior of `pymc_model()`.
            seed: The same seed gives the same draws.
        """
        seed, model = whole_number("seed", seed, 0), self.pymc_model() if prior else None
        return self.posterior.inference_data(predictive=posterior_predictive, prior_of=model, seed=seed)

    @property
    def draws(self) -> pd.DataFrame:
        """A row for each draw and a column for each parameter. The group effects are in `idata`."""
        return self.posterior.named.copy()

    @property
    def priors(self) -> pd.Series:
        names, priors = zip(*self.posterior.priors, strict=True)
        return pd.Series(priors, pd.Index(names, name="parameter"), name="prior")

    def confint(
        self, level: float = 0.95, *, method: str = "posterior", terms: str | Sequence[str] | None = None
    ) -> pd.DataFrame:
        """The central credible interval of every parameter but the group effects, or of those in `terms`."""
        if method != "posterior":
            require_maximum(self, f"confint(method={method!r})")
        return self._described(level).loc[[each.name for each in parameters_named(self, terms)], ["lower", "upper"]]

    def _described(self, level: float = 0.95) -> pd.DataFrame:
        draws = self.posterior.named
        table = summarised(draws.to_numpy(), level).set_axis(draws.columns.rename("term"))
        for at, each in enumerate(self.likelihood.extras):
            if not each.has_posterior_mean:
                table.iloc[len(self.names) + at, :2] = [self.estimate.extra[at], np.nan]
        return table

    def sections(self, *, df: str = "auto", checks: bool = True) -> list[Section]:
        others = self._described().iloc[len(self.estimate.vcov) :]
        meaning = "Posterior means and SDs, with central 95% intervals."
        found = [
            Section("Model", [Facts([*model_facts(self), *self._criteria_facts()])]),
            Section("Fixed effects", [Table(self.tidy(df=df)), meaning, *self.remarks]),
            ratio_section(self),
            threshold_section(self),
            Section("Random effects and dispersion", [Table(others)] if len(others) else []),
            visits_section(self),
            Section("Priors", [Facts(self.posterior.priors)]),
        ]
        return [section for section in found if section.parts]

    def _criteria_facts(self) -> list[tuple[str, object]]:
        checks, (chains, draws) = self.diagnostics, self.posterior.named.index.levshape
        groups = [
            f"{':'.join(each)} ({len(self.problem.design.variables.group(each).levels):,})"
            for each in self.model.formula.groups
        ]
        return [
            *([("Groups", ", ".join(groups))] if groups else []),
            (
                "Draws",
                f"{chains} × {draws:,}; worst R-hat {checks['r_hat']:.3f}, least bulk ESS {checks['ess']:,.0f}, "
                f"{checks['divergences']:,.0f} divergences",
            ),
            (
                "Criteria",
                f"LOO {self.loo:.1f}, WAIC {self.waic:.1f}; {checks['p_loo']:.1f} effective parameters, "
                f"largest Pareto k {checks['pareto_k']:.2f}",
            ),
        ]

    def __repr__(self) -> str:
        return f"<Fit {self.formula}, {self.family}, posterior with LOO {self.loo:.1f}, {self.status}>"
