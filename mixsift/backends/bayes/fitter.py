"""Samples and scores the models of one problem."""

import threading
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from mixsift.backends.bayes import psis
from mixsift.backends.bayes.estimate import PosteriorEstimate
from mixsift.backends.bayes.options import Sampling
from mixsift.backends.bayes.priors import Priors, check_priors, parse_prior
from mixsift.backends.bayes.sampling import sample
from mixsift.backends.bayes.target import Target
from mixsift.backends.bayes.units import Pointwise, Units, group_named, unit_counts
from mixsift.backends.likelihood.backends import Laplace
from mixsift.backends.protocol import Fitter
from mixsift.errors import MixsiftError
from mixsift.model.estimate import Score
from mixsift.model.predictor import Model
from mixsift.model.problem import Problem

_SAMPLING = threading.Lock()
"""nutpie calls Python for every gradient, so samplers on several threads would only queue for the interpreter."""


class PosteriorFitter(Fitter):
    criteria = ("loo", "waic")

    def __init__(self, problem: Problem, options: Sampling) -> None:
        self.problem, self.options = problem, options
        self.priors = {key: parse_prior(text) for key, text in (options.priors or {}).items()}
        check_priors(problem, self.priors)
        self.left_out = () if options.leave_out == "auto" else group_named(problem, options.leave_out)
        self._counts = unit_counts(problem, self.left_out)
        self._laplace = Laplace().prepare(problem.variant(reml=False) if problem.reml else problem)
        unit = f"one {':'.join(self.left_out)} group, with its effects integrated out" if self.left_out else "one row"
        self.method = f"Bayesian; NUTS by nutpie, seed {options.seed}; LOO and WAIC leave out {unit}"

    def estimate(self, model: Model) -> PosteriorEstimate:
        options, start = self.options, self._laplace.estimate(model)
        units = Units(self.problem, model, self.left_out)
        priors = Priors(units.likelihood, self.priors)
        if not priors.scalars:
            raise MixsiftError(f"{model.formula} has no parameter to sample.")
        seed = zlib.crc32(f"{options.seed} {model.formula} {model.family}".encode())
        try:
            target = Target(units.likelihood, priors, start)
        except np.linalg.LinAlgError as error:
            raise MixsiftError(f"The posterior's mode could not be found: {error}.") from None
        with _SAMPLING:
            draws, diagnostics = sample(target, options.draws, options.tune, options.chains, seed)
        pointwise, separated = units.pointwise(draws), start.status == "separated"
        notes = [f"{start.note.rstrip('.')}; only the prior bounds the posterior."] * separated
        has_thresholds = units.likelihood.family.n_thresholds
        located = np.hstack([draws.coef, draws.extra]) if has_thresholds else draws.coef
        has_mean = [each.has_posterior_mean for each in units.likelihood.family.extras]
        centred = located - located.mean(axis=0)
        return PosteriorEstimate(
            loglik=start.loglik,
            coef=draws.coef.mean(axis=0),
            vcov=centred.T @ centred / (len(centred) - 1),
            extra=np.where(has_mean, draws.extra.mean(axis=0), np.median(draws.extra, axis=0)),
            factors=tuple(map(_typical_factor, draws.factors)),
            status="separated" if separated else "ok",
            note=" ".join(notes + self._remarks(pointwise, len(draws.coef))),
            columns=self._criteria(pointwise.values) | diagnostics._asdict(),
            draws=draws,
            priors=tuple(priors.listed),
            left_out=self.left_out,
            integrated=pointwise.integrated,
        )

    def _criteria(self, values: np.ndarray) -> dict[str, Any]:
        loo, waic, fitted = (values[[psis.LOO, psis.WAIC, psis.FITTED]] @ self._counts).tolist()
        return {
            "loo": -2 * loo,
            "waic": -2 * waic,
            "p_loo": fitted - loo,
            "p_waic": fitted - waic,
            "pareto_k": float(values[psis.PARETO_K].max()),
            "_loo": values[psis.LOO].copy(),
            "_waic": values[psis.WAIC].copy(),
        }

    def _remarks(self, pointwise: Pointwise, n_draws: int) -> list[str]:
        limit, remarks = psis.reliable_below(n_draws), []
        if len(pointwise.integrated):
            remarks.append("Group effects are integrated out of LOO and WAIC where Pareto k was high.")
        high = self._counts @ (pointwise.values[psis.PARETO_K] > limit)
        if high:
            units = f"{high:,.0f} of {self._counts.sum():,.0f} {'groups' if self.left_out else 'rows'}"
            remarks.append(f"Pareto k is above {limit:.2g} for {units}, so LOO and WAIC may flatter this model.")
        return remarks

    def compare(self, scores: Sequence[Score], criterion: str) -> dict[str, np.ndarray]:
        elpds = np.array([(score.columns or {})[f"_{criterion}"] for score in scores], float)
        return {
            "se": 2 * psis.standard_error(elpds, self._counts),
            "delta_se": 2 * psis.standard_error(elpds - elpds[0], self._counts),
            "stacking": psis.stacking(elpds, self._counts),
        }


def _typical_factor(factors: np.ndarray) -> np.ndarray:
    """A factor of the covariance matrix that has the posterior mean of each SD and correlation."""
    sds = np.linalg.norm(factors, axis=2)
    unit = factors / sds[..., None]
    return np.asarray(sds.mean(axis=0)[:, None] * np.linalg.cholesky((unit @ unit.mT).mean(axis=0)))
