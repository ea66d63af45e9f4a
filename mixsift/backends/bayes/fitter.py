"""Samples and scores the models of one problem."""

import functools
import math
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from mixsift.backends.bayes import psis
from mixsift.backends.bayes.correlations import pattern_of
from mixsift.backends.bayes.draws import Draws
from mixsift.backends.bayes.estimate import PosteriorEstimate
from mixsift.backends.bayes.options import Sampling, require_extra
from mixsift.backends.bayes.priors import Priors, given_priors
from mixsift.backends.bayes.sampling import Run, sample, sample_target
from mixsift.backends.bayes.subjects import units_of
from mixsift.backends.bayes.target import Target
from mixsift.backends.bayes.units import Pointwise, Units, group_named, unit_counts
from mixsift.backends.likelihood.backends import Laplace
from mixsift.backends.notes import SPLIT_MODE
from mixsift.backends.protocol import Fitter
from mixsift.covariances.choice import COVARIANCES
from mixsift.errors import MixsiftError
from mixsift.formulas.terms import SUB_MODELS
from mixsift.model.estimate import Estimate, Score
from mixsift.model.predictor import Model
from mixsift.model.problem import Problem

_COULD_WIN = 6.0
"""How far behind the best LOO a candidate may be and still be refitted. Unreliable scores tend to flatter."""


class PosteriorFitter(Fitter):
    criteria = ("loo", "waic")
    features = (*SUB_MODELS, *COVARIANCES, "repeated", "se")

    def __init__(self, problem: Problem, options: Sampling) -> None:
        self.problem, self.options, self.priors = problem, options, given_priors(problem, options.priors)
        for block in (block for model in problem.widest for block in problem.blocks(model)):
            if not block.covariance.is_free:
                pattern_of(block.covariance)
        if options.engine == "pymc" or problem.design.formula.repeated:
            require_extra("pymc")
            from mixsift.backends.bayes.graph.responses import require_covered

            for model in problem.widest:
                require_covered(problem.family(model))
        self.left_out = () if options.leave_out == "auto" else group_named(problem, options.leave_out)
        self._counts = unit_counts(problem, self.left_out)
        self._laplace = Laplace().prepare(problem.variant(reml=False) if problem.reml else problem)
        unit = f"one {':'.join(self.left_out)} group, with its effects integrated out" if self.left_out else "one row"
        engine = "the PyMC model" if options.engine == "pymc" else "the compiled density"
        if problem.design.formula.repeated and options.engine != "pymc":
            engine = f"the PyMC model{f' under repeated() and else {engine}' if problem.search else ''}"
        self.method = f"Bayesian; NUTS by nutpie on {engine}, seed {options.seed}; LOO and WAIC leave out {unit}"

    def score_alone(self, model: Model) -> Score:
        """Without refits, which `unsettled` asks for where they matter."""
        try:
            return self._estimate(model, self._laplace.estimate(model), 0).score
        except MixsiftError as error:
            return Score.failed(str(error))

    def unsettled(self, scores: Sequence[Score], criterion: str) -> list[int]:
        found = {at: each.columns for at, each in enumerate(scores) if each.columns and each.status != "failed"}
        if criterion != "loo" or not self.options.refits or not found:
            return []
        best = min(columns["loo"] for columns in found.values())
        return [at for at, columns in found.items() if columns["_unreliable"] and columns["loo"] < best + _COULD_WIN]

    def estimate(self, model: Model) -> PosteriorEstimate:
        return self._estimate(model, self._start(model), self.options.refits)

    def _start(self, model: Model) -> Estimate:
        """The Laplace fit. Where that fails and advises sampling, there is no likelihood to report or to start from."""
        try:
            return self._laplace.estimate(model)
        except MixsiftError as error:
            if "backend='pymc'" not in str(error):
                raise
            note, status = "Under maximum likelihood the variance of the random effects runs away", "separated"
            if str(error).endswith(SPLIT_MODE):
                note, status = "Some group's effects have two modes, so there is no maximum likelihood to report.", "ok"
        family, coef = self.problem.family(model), np.zeros(len(self.problem.coefficient_names(model)))
        factors = tuple(np.eye(block.size) for block in self.problem.blocks(model))
        return Estimate(np.nan, coef, np.diag(coef), family.to_extra(family.start()[1]), factors, status, note)

    def _estimate(self, model: Model, start: Estimate, refits: int) -> PosteriorEstimate:
        options = self.options
        units = units_of(self.problem, model, self.left_out)
        priors = Priors(units.likelihood, self.priors)
        if not self.problem.n_params(model):
            raise MixsiftError(f"{model.formula} has no parameter to sample.")
        seed = zlib.crc32(f"{options.seed} {model.formula} {model.family}".encode())
        run = Run(options.draws, options.tune, options.chains, seed)
        if options.engine == "pymc" or model.formula.repeated:
            from mixsift.backends.bayes.graph.sampling import graph_sampler

            draws, diagnostics = sample(graph_sampler(units.likelihood, priors), units.likelihood, run)
        else:
            draws, diagnostics = sample(_compiled_sampler(units, priors, start), units.likelihood, run)
        pointwise, separated, refitted = units.pointwise(draws), start.status == "separated", 0
        for alike in units.unreliable(pointwise, len(draws.coef))[:refits]:
            with suppress(MixsiftError):  # The unit then keeps its high Pareto k, and the note counts it.
                sampler = _compiled_sampler(units, priors, start, units.counts_without(alike[0]))
                without, _ = sample(sampler, units.likelihood, run._replace(seed=seed + 8 * (refitted + 1)))
                pointwise.values[psis.LOO, alike] = units.predictive(without, alike[0])
                pointwise.values[psis.PARETO_K, alike], refitted = 0, refitted + 1
        notes = [f"{start.note.rstrip('.')}; only the prior bounds the posterior."] * separated
        notes = notes or [start.note] * math.isnan(start.loglik)
        located = np.hstack([draws.coef, draws.extra[:, : units.likelihood.family.n_thresholds]])
        has_mean = [each.has_posterior_mean for each in units.likelihood.family.extras]
        centred = located - located.mean(axis=0)
        return PosteriorEstimate(
            loglik=start.loglik,
            coef=draws.coef.mean(axis=0),
            vcov=centred.T @ centred / (len(centred) - 1),
            extra=np.where(has_mean, draws.extra.mean(axis=0), np.median(draws.extra, axis=0)),
            factors=tuple(map(_typical_factor, draws.factors)),
            status="separated" if separated else "ok",
            note=" ".join(notes + self._remarks(pointwise, len(draws.coef), refitted)),
            columns=self._criteria(pointwise.values, bool(units.unreliable(pointwise, len(draws.coef))))
            | diagnostics._asdict(),
            residual=None if draws.residual is None else draws.residual.mean(axis=0),
            draws=draws,
            priors=tuple(priors.listed),
            left_out=self.left_out,
            integrated=pointwise.integrated,
        )

    def _criteria(self, values: np.ndarray, unreliable: bool) -> dict[str, Any]:
        loo, waic, fitted = (values[[psis.LOO, psis.WAIC, psis.FITTED]] @ self._counts).tolist()
        return {
            "loo": -2 * loo,
            "waic": -2 * waic,
            "p_loo": fitted - loo,
            "p_waic": fitted - waic,
            "pareto_k": float(values[psis.PARETO_K].max()),
            "_unreliable": unreliable,
            "_loo": values[psis.LOO].copy(),
            "_waic": values[psis.WAIC].copy(),
        }

    def _remarks(self, pointwise: Pointwise, n_draws: int, refitted: int) -> list[str]:
        limit, remarks = psis.reliable_below(n_draws), []
        if len(pointwise.integrated):
            remarks.append("Group effects are integrated out of LOO and WAIC where Pareto k was high.")
        if refitted:
            each = f"{refitted} {'group' if self.left_out else 'row'}{'s' if refitted > 1 else ''}"
            remarks.append(f"LOO is from a refit for {each} with a high Pareto k; WAIC may flatter this model.")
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


def _compiled_sampler(
    units: Units, priors: Priors, start: Estimate, counts: np.ndarray | None = None
) -> Callable[[Run], Draws]:
    try:
        return functools.partial(sample_target, Target(units.likelihood, priors, start, counts))
    except np.linalg.LinAlgError as error:
        raise MixsiftError(f"The posterior's mode could not be found: {error}.") from None


def _typical_factor(factors: np.ndarray) -> np.ndarray:
    """A factor of the covariance matrix that has the posterior mean of each SD and correlation."""
    sds = np.linalg.norm(factors, axis=2)
    unit = factors / sds[..., None]
    return np.asarray(sds.mean(axis=0)[:, None] * np.linalg.cholesky((unit @ unit.mT).mean(axis=0)))
