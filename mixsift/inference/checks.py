"""Likelihood-ratio checks of what a family assumes."""

from functools import cached_property

import numpy as np
import pandas as pd

from mixsift.errors import MixsiftError
from mixsift.families.negative_binomial import NegativeBinomial
from mixsift.families.ordinal import Ordinal
from mixsift.families.poisson import Poisson
from mixsift.formulas.terms import term_name
from mixsift.inference.comparison import likelihood_ratio
from mixsift.inference.estimates import Estimates
from mixsift.inference.nominal import NominalEffects
from mixsift.inference.refitting import alone, engine
from mixsift.report.document import Section, Table

_MOST_NOMINAL_EFFECTS = 500


class Checks(Estimates):
    """Tests of proportional odds and of over-dispersion."""

    def proportional_odds(self) -> pd.DataFrame:
        """Likelihood-ratio tests that effects are the same at every threshold: for each term, then for all at once.

        The larger model keeps the fit's link and random effects. Where its thresholds cross it has no `loglik`, and
        the `test` is the score test.
        """
        obstacle = self._proportional_odds_obstacle()
        if obstacle:
            raise MixsiftError(obstacle)
        return self._proportional_odds.copy()

    def overdispersion(self) -> pd.DataFrame:
        """The likelihood-ratio test of Poisson against this count family, or against `negbin` for a Poisson fit."""
        if not isinstance(self.likelihood, Poisson):
            raise MixsiftError(f"The over-dispersion test is for count families, not for {self.family}.")
        wider = self.family if self.likelihood.limit else NegativeBinomial.kind
        problem = alone(self, family=[Poisson.kind, wider], search=True)
        fitter, (plain, dispersed) = engine(self, problem), problem.widest
        null = self.estimate if self.family == Poisson.kind else fitter.estimate(plain)
        loglik = fitter.improve(dispersed, plain, null).loglik if self.family == Poisson.kind else self.loglik
        test = likelihood_ratio(null.loglik, loglik, 1, on_boundary=1)
        return pd.DataFrame([test], pd.Index([f"{Poisson.kind} against {wider}"], name="test"))

    def _proportional_odds_obstacle(self) -> str:
        size = len(self._names) * (len(self.likelihood.levels) - 2)
        if not isinstance(self.likelihood, Ordinal):
            return f"The proportional-odds test is for ordinal models, not for {self.family}."
        if not size:
            return "Proportional odds can be tested only with a fixed term and at least three categories."
        if size > _MOST_NOMINAL_EFFECTS:
            return f"The proportional-odds test would add {size:,} parameters; the limit is {_MOST_NOMINAL_EFFECTS}."
        return ""

    @cached_property
    def _proportional_odds(self) -> pd.DataFrame:
        model, spare = NominalEffects(self), len(self.likelihood.levels) - 2
        terms = np.array([term_name(column.term) for column in self.problem.columns(self.model)])
        masks = {str(term): terms == term for term in terms} | {"(all terms)": np.ones(len(terms), bool)}
        gains = np.array([model.gain(mask) for mask in masks.values()])
        tests = [
            likelihood_ratio(0, model.predicted_gain(mask) if np.isnan(gain) else gain, spare * mask.sum())
            for gain, mask in zip(gains, masks.values(), strict=True)
        ]
        table = pd.DataFrame(tests, pd.Index(list(masks), name="term")).drop(columns="distribution")
        table.insert(0, "loglik", self.loglik + gains)
        return table.assign(test=np.where(np.isnan(gains), "score", "likelihood ratio"))

    def _check_sections(self) -> list[Section]:
        if isinstance(self.likelihood, Ordinal) and len(self._names) and len(self.likelihood.levels) > 2:
            title, describe = "Proportional odds", self._describe_proportional_odds
        elif isinstance(self.likelihood, Poisson):
            title, describe = "Over-dispersion", self._describe_overdispersion
        else:
            return []
        try:
            return [Section(title, describe())]
        except MixsiftError as error:
            return [Section(title, [f"Not tested. {error}"])]

    def _describe_proportional_odds(self) -> list[str | Table]:
        table = self.proportional_odds()
        kept = ", and which keeps the random effects" * bool(self.model.formula.bars)
        note = f"Likelihood-ratio tests against a model in which the term's effect differs by threshold{kept}."
        note += " A small p speaks against the ordinal model, and for multinomial."
        if table.loglik.isna().any():
            note += " The score test stands in where that model has no maximum with its thresholds in order."
        else:
            table = table.drop(columns="test")
        return [Table(table), note]

    def _describe_overdispersion(self) -> list[str | Table]:
        note = "A likelihood-ratio test with the boundary p-value. A small p says the counts vary more than Poisson's."
        return [Table(self.overdispersion()), note]
