"""Every parameter that has a confidence interval, in one order and under one set of names."""

import itertools
from typing import NamedTuple

import numpy as np

from mixsift.backends.protocol import Estimate
from mixsift.inference.estimates import Estimates
from mixsift.inference.variances import pair_name


class Parameter(NamedTuple):
    name: str
    kind: str
    """`linear` for a coefficient or threshold; `extra` for sigma or a dispersion; `sd`; or `cor`."""
    place: tuple[int, ...]
    """The row of `Estimate.vcov`; or the block and its one or two effects."""

    def value(self, estimate: Estimate) -> float:
        if self.kind == "linear":
            return float(np.r_[estimate.coef, estimate.extra][self.place[0]])
        if self.kind == "extra":
            return float(estimate.extra[0])
        return self.spread(estimate.factors)

    def spread(self, factors: tuple[np.ndarray, ...]) -> float:
        """The SD or correlation. A correlation with an effect that does not vary is NaN."""
        rows = factors[self.place[0]][list(self.place[1:])]
        sds = np.linalg.norm(rows, axis=1)
        if self.kind == "sd":
            return float(sds[0])
        return float(np.clip(rows[0] @ rows[1] / sds.prod(), -1, 1)) if sds.all() else np.nan


def parameters(fit: Estimates) -> list[Parameter]:
    """The coefficients, the family's own parameters, and each block's SDs and correlations."""
    family = fit.likelihood
    linear = [*fit.coef.index, *(() if family.has_intercept else family.extra_names)]
    found = [Parameter(name, "linear", (index,)) for index, name in enumerate(linear)]
    found += [Parameter(name, "extra", ()) for name in family.extra_names if family.has_intercept]
    for block, covariance in enumerate(fit.random_cov):
        names = covariance.index
        found += [Parameter(f"sd({name})", "sd", (block, i)) for i, name in enumerate(names)]
        pairs = itertools.combinations(range(len(names)), 2)
        found += [Parameter(f"cor({pair_name(names, i, j)})", "cor", (block, i, j)) for i, j in pairs]
    return found
