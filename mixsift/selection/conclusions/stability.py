"""The whole search, repeated on cluster-bootstrap samples."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from mixsift.arguments import share, whole_number
from mixsift.criteria import criterion_of
from mixsift.errors import MixsiftError
from mixsift.inference.fitted import Fitted
from mixsift.model.predictor import Model
from mixsift.model.problem import Problem
from mixsift.report.document import Facts, Section, Table
from mixsift.report.text import Summary
from mixsift.selection.conclusions.fullest import fullest_limits, holding
from mixsift.selection.conclusions.importance import shares
from mixsift.selection.conclusions.matching import Matching
from mixsift.selection.conclusions.resampling import Resampler
from mixsift.selection.execution.scoring import Resources, progress_bar
from mixsift.selection.execution.workers import thread_count, threads
from mixsift.selection.ranking import Ranking
from mixsift.selection.search.running import run


class _Outcome(NamedTuple):
    winner: Model
    model: Model
    """The best model of the original winner's family."""
    coef: np.ndarray
    """Its coefficients; NaN where the sample does not determine one."""


class Stability:
    """How often each term and model wins on bootstrap samples, and intervals that allow for the selection.

    Attributes:
        terms: For each fixed term, random effect and family, the share of samples whose winner has it.
        models: The models that won, with the share of samples that each won.
        intervals: The winner's coefficients, zero where absent, with percentile limits that hold the fullest model's.
        draws: Each sample's coefficients: zero where its winner lacks one, NaN where it has no estimate.
    """

    def __init__(self, ranking: Ranking, outcomes: Sequence[_Outcome | str], unit: str, level: float) -> None:
        done = [each for each in outcomes if isinstance(each, _Outcome)]
        self.failures = Counter(each for each in outcomes if isinstance(each, str))
        """Why samples could not be searched, and how many for each reason."""
        if not done:
            raise MixsiftError(f"No bootstrap sample could be searched. {self.failures.most_common(1)[0][0]}")
        self.n_samples, self.n_failed, self.unit, self.level = len(done), len(outcomes) - len(done), unit, level
        self.family = ranking.models[0].family
        wins = Counter(each.winner for each in done).most_common()
        models, frequencies = [model for model, _ in wins], np.array([count for _, count in wins]) / len(done)
        self.terms = shares(ranking.problem, models, frequencies, "frequency").drop(columns="n_models")
        self.models = pd.DataFrame(
            {
                "formula": [str(model.formula) for model in models],
                "family": [model.family for model in models],
                "frequency": frequencies,
            }
        )
        best = ranking.best
        (fullest,) = ranking.problem.models_of(self.family, [ranking.problem.design.formula._replace(repeated=None)])
        matching = Matching(ranking.problem, [fullest, best.model, *(each.model for each in done)])
        values = np.zeros((1 + len(done), len(matching.names)))
        for row, (_, model, coef) in zip(
            values, [_Outcome(best.model, best.model, best.estimate.coef), *done], strict=True
        ):
            row[matching.places(model)] = coef
        for row, outcome in zip(values[1:], done, strict=True):
            row[matching.undefined(outcome.model)] = np.nan
        self.draws = pd.DataFrame(values[1:], columns=matching.names)
        self._fullest_limits = fullest_limits(ranking, self.family, level)
        self.intervals = holding(_intervals(pd.Series(values[0]), self.draws, level), self._fullest_limits)

    def sections(self, rows: int = 10) -> list[Section]:
        """What `summary` shows."""
        facts: list[tuple[str, object]] = [("Samples", f"{self.n_samples:,}"), ("Resampled", self.unit)]
        if self.n_failed:
            facts.append(("Left out", f"{self.n_failed:,} more. {self.failures.most_common(1)[0][0]}"))
        meaning = (
            f"{100 * self.level:g}% percentile limits for {self.family}. A coefficient counts as zero where the "
            "search drops it, and as unbounded where a sample gives it no finite estimate."
        )
        meaning += " Limits are widened to hold the fullest model's." * bool(len(self._fullest_limits))
        return [
            Section("Stability", [Facts(facts)]),
            Section("How often each term wins", [Table(self.terms)]),
            Section("How often each model wins", [Table(self.models.head(rows))]),
            Section("Intervals that allow for the selection", [Table(self.intervals), meaning]),
        ]

    def summary(self, rows: int = 10) -> Summary:
        return Summary.of(self.sections(rows))

    def __repr__(self) -> str:
        formula, _, frequency = self.models.iloc[0]
        return f"<Stability over {self.n_samples:,} samples; {formula} wins {frequency:.0%}>"


def repeat_search(
    ranking: Ranking, n: int, seed: int | None, cluster: str | None, level: float, resources: Resources
) -> Stability:
    n, level = whole_number("n", n, 1), share("level", level)
    if ranking.coverage.view or not ranking.proven:
        raise MixsiftError(f"stability() repeats a whole, finished search, and this ranking is {ranking.scope}.")
    if ranking.plan.folds:
        raise MixsiftError(
            "stability() cannot repeat a search by cross-validation: a bootstrap sample has copies of the same rows in "
            "different folds. Use criterion='aic', or compare delta with delta_se."
        )
    resampler, family = Resampler(ranking.problem, cluster), ranking.models[0].family
    by_likelihood = criterion_of(ranking.criterion).has_bound
    # A sampler has threads of its own, so its samples take turns.
    outer, inner = (thread_count(resources.n_jobs), 1) if by_likelihood else (1, resources.n_jobs)
    plan, quietly = ranking.plan._replace(top=1), Resources(inner, progress=False)

    def repeat(random: np.random.Generator) -> _Outcome | str:
        try:
            sample = resampler.draw(random)
            found = run(sample, plan, quietly)
            own = found if found.models[0].family == family else run(sample.variant(family=family), plan, quietly)
            return _Outcome(found.models[0], own.models[0], _coefficients(own.best, ranking.problem))
        except MixsiftError as error:
            return str(error)

    outcomes, bar = [], progress_bar(resources.progress, n, "Resampling", "samples")
    with threads(outer) as pool:
        for outcome in pool.map(repeat, np.random.default_rng(seed).spawn(n)):
            outcomes.append(outcome)
            if bar is not None:
                bar.update()
    if bar is not None:
        bar.close()
    return Stability(ranking, outcomes, resampler.unit, level)


def _coefficients(fit: Fitted, original: Problem) -> np.ndarray:
    """A level that was not drawn, or separation, leaves some coefficients without their original meaning."""
    names = original.coefficient_names(fit.model)
    if "reference" in fit.likelihood.options and fit.likelihood.levels[0] != original.families[fit.family].levels[0]:
        return np.full(len(names), np.nan)
    coef = fit.coef
    coef.iloc[[at for at in fit.estimate.separated if at < len(coef)]] = np.nan
    design = fit.problem.design
    for own, whole in zip(fit.problem.predictors(fit.model), original.predictors(fit.model), strict=True):
        if lost := [column for column in whole.columns if column not in own.columns]:
            basis = design.matrix(design.columns(own.terms))
            parts = np.linalg.lstsq(basis / np.linalg.norm(basis, axis=0), design.matrix(lost))[0]
            entangled = (np.abs(parts) > 1e-6 * np.abs(parts).max(axis=0)).any(axis=1)[len(parts) - len(own.columns) :]
            coef.iloc[own.coefficients[:, entangled].ravel()] = np.nan
    return np.asarray(coef.reindex(names))


def _intervals(estimate: pd.Series, draws: pd.DataFrame, level: float) -> pd.DataFrame:
    tail = (1 - level) / 2
    columns = {
        "estimate": estimate.to_numpy(),
        "lower": np.quantile(draws.fillna(-np.inf), tail, axis=0, method="lower"),
        "upper": np.quantile(draws.fillna(np.inf), 1 - tail, axis=0, method="higher"),
        "frequency": (draws != 0).mean().to_numpy(),
    }
    return pd.DataFrame(columns, pd.Index(draws.columns, name="term"))
