"""The Bayesian backend. This module imports without the `bayes` extra."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from mixsift.backends.bayes.options import Sampling, require_extra
from mixsift.backends.protocol import Fitter
from mixsift.errors import MixsiftError
from mixsift.formulas.terms import Term
from mixsift.model.predictor import Model
from mixsift.model.problem import Problem


@dataclass(frozen=True)
class PyMC(Sampling):
    """Sample the posterior with nutpie, the PyMC project's NUTS sampler, and rank by LOO or WAIC.

    Args:
        draws: The draws to keep from each chain.
        tune: The tuning draws in each chain.
        chains: The number of chains.
        seed: The same seed gives the same draws. None picks one at random.
        priors: Text such as `"normal(0, 1)"` by parameter or term; docs/bayesian.md lists both.
        leave_out: `row`, or a grouping factor's name. `auto` is rows, unless a searched term is constant within groups.
        screen: In a search, sample only this many candidates: the best by AIC.
        engine: `auto` samples mixsift's compiled density where there is one. `pymc` samples the `pymc.Model`.
        refits: The most rows or groups to sample again without, where Pareto k leaves their LOO unreliable.
    """

    def for_search(self, problem: Problem, searched: Sequence[Term], screen: int | None) -> Self:
        from mixsift.backends.bayes.units import default_group

        unit = self.leave_out if self.leave_out != "auto" else ":".join(default_group(problem, searched)) or "row"
        return replace(self, leave_out=unit, screen=self.screen if screen is None else screen)

    def prepare(self, problem: Problem) -> Fitter:
        require_extra()
        from mixsift.backends.bayes.fitter import PosteriorFitter

        return PosteriorFitter(problem, self)

    def model_of(self, problem: Problem, model: Model) -> Any:
        """The `pymc.Model`, with these priors."""
        require_extra("pymc")
        from mixsift.backends.bayes.fitter import PosteriorFitter
        from mixsift.backends.bayes.graph.building import Graph
        from mixsift.backends.bayes.priors import Priors, given_priors
        from mixsift.backends.bayes.rows import Likelihood

        for feature in sorted(problem.features.difference(PosteriorFitter.features)):
            raise MixsiftError(f"There is no PyMC model for {feature}().")
        likelihood = Likelihood(problem, model)
        return Graph(likelihood, Priors(likelihood, given_priors(problem, self.priors))).model
