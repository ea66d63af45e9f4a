"""Quadrature for crossed factors: expectation propagation, less the error that it makes on each factor alone.

    objective = propagated(all factors) + Σ_g [quadrature(g alone) - propagated(g alone)]

Nearly all of that error arises among the rows of one group, and hardly depends on the other factors. When their
variances are zero, what is left is exactly the quadrature of one factor.
"""

from typing import Any, NamedTuple

import numpy as np

from mixsift.backends.likelihood.kernels.descent import call_objective, objective_of


class Corrected(NamedTuple):
    """`inner`, with the term of one more factor."""

    inner: Any
    exact: Any
    propagated: Any
    addresses: np.ndarray
    """Of those three objectives."""
    places: np.ndarray
    """The entries of x that the factor has alone."""
    scratch: np.ndarray
    """(3, places)"""


@objective_of(Corrected)
def _objective(model: Corrected, active: Any, x: Any, gradient: Any, precision: float) -> float:
    own, plus, minus, places = model.scratch[0], model.scratch[1], model.scratch[2], model.places
    value = call_objective(model.addresses[0], (model.inner, active, x, gradient, precision))
    if not value < np.inf:
        return np.inf
    for k in range(len(places)):
        own[k] = x[places[k]]
    value += call_objective(model.addresses[1], (model.exact, active, own, plus, precision))
    rough = call_objective(model.addresses[2], (model.propagated, active, own, minus, precision))
    for k in range(len(places)):
        gradient[places[k]] += plus[k] - minus[k]
    return float(value - rough) if rough < np.inf else np.inf
