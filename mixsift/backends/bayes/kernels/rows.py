"""Linear predictors and row likelihoods, for one point or for many draws."""

from typing import Any

from mixsift.backends.bayes.kernels.arrays import add, set_shifted
from mixsift.compiled import entry, kernel, span
from mixsift.families.rows import call_rows


@kernel
def predict(beta: Any, u: Any, x: Any, z: Any, cells: Any, logits: Any, offset: Any, eta: Any) -> None:
    for k in range(len(eta)):
        set_shifted(eta[k], 0.0, offset)
        for c in range(len(x)):
            add(eta[k], beta[k * len(x) + c], x[c])
    for e in range(len(z)):
        target, column, cell = eta[logits[e]], z[e], cells[e]
        for i in span(0, len(target)):
            target[i] += column[i] * u[cell[i]]


@entry
def predict_draws(beta: Any, u: Any, x: Any, z: Any, cells: Any, logits: Any, offset: Any, eta: Any) -> None:
    """The linear predictors of each draw."""
    for s in range(len(eta)):
        predict(beta[s], u[s], x, z, cells, logits, offset, eta[s])


@entry
def rows_of_draws(address: int, eta: Any, response: Any, phi: Any, out: Any, kept: Any) -> None:
    """The first rows of the family's kernel, for each draw."""
    for s in range(len(eta)):
        call_rows(address, (eta[s], response, phi[s], out, 0, out.shape[1]))
        for k in range(kept.shape[1]):
            set_shifted(kept[s, k], 0.0, out[k])
