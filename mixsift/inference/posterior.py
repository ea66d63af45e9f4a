"""A model fitted by sampling its posterior."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from mixsift.arguments import tail_of
from mixsift.backends.bayes.backend import require_extra
from mixsift.backends.bayes.inference_data import inference_data
from mixsift.backends.problem import Model, Problem
from mixsift.backends.protocol import Backend, Estimate
from mixsift.errors import MixsiftError
from mixsift.inference.hypotheses import Coding
from mixsift.inference.posterior_predictions import PosteriorPredictions
from mixsift.report.document import Facts, Section, Table

_TESTS = ["df", "statistic", "p"]


class PosteriorFit(PosteriorPredictions):
    """Estimates are posterior means, standard errors are posterior SDs, and intervals are central credible intervals.

    `loglik`, and the AIC and BIC that follow from it, are those of the maximum likelihood fit.
    """

    def __init__(self, problem: Problem, model: Model, estimate: Estimate, method: str, backend: Backend) -> None:
        super().__init__(problem, model, estimate, method, backend)
        self.reml, scores = False, estimate.columns or {}
        self.loo, self.waic = float(scores["loo"]), float(scores["waic"])
        self.diagnostics = pd.Series(
            {name: scores[name] for name in ("p_loo", "p_waic", "pareto_k", "r_hat", "ess", "divergences")}
        )

    @cached_property
    def idata(self) -> Any:
        """The draws as ArviZ's own object, in the user's units and names, with the log-likelihood that LOO used."""
        require_extra()
        return inference_data(self.problem, self.model, self.estimate)

    @property
    def draws(self) -> pd.DataFrame:
        """A row for each draw and a column for each parameter. The group effects are in `idata`."""
        index = pd.MultiIndex.from_product(map(range, self._draws.stats["diverging"].shape), names=["chain", "draw"])
        return pd.DataFrame(self._draws.named(self.problem, self.model), index)

    @property
    def priors(self) -> pd.Series:
        names, priors = zip(*self.estimate.priors, strict=True)
        return pd.Series(priors, pd.Index(names, name="parameter"), name="prior")

    def tidy(self, level: float = 0.95, *, df: str = "auto", thresholds: bool = False) -> pd.DataFrame:
        """Each coefficient's posterior mean (`estimate`), SD (`se`), interval, and probability of being positive."""
        table = super().tidy(level, df=df, thresholds=thresholds).drop(columns=_TESTS)
        return table.assign(p_positive=(self._linear_draws[:, : len(table)] > 0).mean(axis=0))

    def confint(  # type: ignore[override]
        self, level: float = 0.95, *, method: str = "posterior", terms: str | Sequence[str] | None = None
    ) -> pd.DataFrame:
        """The central credible interval of every parameter but the group effects, or of those in `terms`."""
        if method != "posterior":
            _refuse(f"confint(method={method!r})")
        return self._described(level).loc[[each.name for each in self._chosen(terms)], ["lower", "upper"]]

    def ratios(self, level: float = 0.95, *, df: str = "auto") -> pd.DataFrame:
        """Odds or rate ratios: the exponential of each posterior mean and of its interval."""
        if not self._ratio_name:
            return super().ratios(level, df=df)
        logs = self.tidy(level, df=df).loc[self._is_slope, ["estimate", "lower", "upper"]]
        return logs.rename(columns={"estimate": "ratio"}).apply(np.exp)

    def contrast(self, *what: Any, adjust: str = "none", **options: Any) -> pd.DataFrame:
        if adjust != "none":
            _refuse("adjust=")
        return super().contrast(*what, **options).drop(columns=_TESTS)

    def marginal_means(self, *factors: Any, **options: Any) -> pd.DataFrame:
        return super().marginal_means(*factors, **options).drop(columns="df")

    def standardised(self, level: float = 0.95, *, df: str = "auto") -> pd.DataFrame:
        return super().standardised(level, df=df).drop(columns=_TESTS)

    def anova(self, *, type: int = 3, df: str = "auto") -> NoReturn:
        _refuse("anova()")

    def variance_components(self) -> NoReturn:
        _refuse("variance_components()")

    def random_tests(self) -> NoReturn:
        _refuse("random_tests()")

    def proportional_odds(self) -> NoReturn:
        _refuse("proportional_odds()")

    def overdispersion(self) -> NoReturn:
        _refuse("overdispersion()")

    def _probabilities(
        self, coding: Coding, means: np.ndarray, offset: np.ndarray, level: float, df: str
    ) -> pd.DataFrame:
        family, draws = self.likelihood, self._draws
        columns = means[:, coding.kept][:, int(not family.has_intercept) :]
        etas = draws.coef.reshape(len(draws.coef), len(family.logits), -1) @ columns.T + offset
        chances = np.array([family.mean(eta, extra).ravel() for eta, extra in zip(etas, draws.extra, strict=True)])
        table = _as_wald(self._inverse(chances), level, df)
        table.loc[~np.tile(coding.estimable(means), len(table) // len(means))] = np.nan
        return table

    _on_response = _probabilities

    @property
    def _tests_are_refitted(self) -> bool:
        return False

    @property
    def _linear_draws(self) -> np.ndarray:
        return np.hstack([self._draws.coef, self._draws.extra])[:, : len(self.estimate.vcov)]

    def _tests_table(self, df: str) -> pd.DataFrame:
        return self.tidy(df=df, thresholds=True)

    def _wald(self, weights: np.ndarray, level: float, df: str, shift: np.ndarray | float = 0.0) -> pd.DataFrame:
        return _as_wald(self._linear_draws @ weights.T + shift, level, df)

    def _described(self, level: float = 0.95) -> pd.DataFrame:
        draws = self.draws
        table = _summarised(draws.to_numpy(), level).set_axis(draws.columns.rename("term"))
        if self.family == "negbin":
            table.iloc[len(self._names), :2] = [self.dispersion, np.nan]
        return table

    def sections(self, *, df: str = "auto", checks: bool = True) -> list[Section]:
        others = self._described().iloc[len(self.estimate.vcov) :]
        ratios = self.ratios() if self._ratio_name else pd.DataFrame()
        found = [
            self._model_section(),
            Section(
                "Fixed effects",
                [Table(self.tidy(df=df)), "Posterior means and SDs, with central 95% intervals.", *self.remarks],
            ),
            Section(f"{self._ratio_name.capitalize()}s", [Table(ratios)] if len(ratios) else []),
            self._threshold_section(),
            Section("Random effects and dispersion", [Table(others)] if len(others) else []),
            Section("Priors", [Facts(self.estimate.priors)]),
        ]
        return [section for section in found if section.parts]

    def _criteria_facts(self) -> list[tuple[str, object]]:
        checks, (chains, draws) = self.diagnostics, self._draws.stats["diverging"].shape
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


def _summarised(draws: np.ndarray, level: float) -> pd.DataFrame:
    low, high = np.quantile(draws, [tail_of(level), 1 - tail_of(level)], axis=0)
    return pd.DataFrame({"estimate": draws.mean(axis=0), "se": draws.std(axis=0, ddof=1), "lower": low, "upper": high})


def _as_wald(draws: np.ndarray, level: float, df: str) -> pd.DataFrame:
    """The columns of a Wald table, with no tests in them."""
    if df != "auto":
        _refuse("df=")
    return _summarised(draws, level).reindex(columns=["estimate", "se", *_TESTS, "lower", "upper"])


def _refuse(what: str) -> NoReturn:
    raise MixsiftError(
        f"{what} is for a maximum likelihood fit, which refit(backend='laplace') gives. "
        "For a posterior, use confint(), or rank models with select."
    )
