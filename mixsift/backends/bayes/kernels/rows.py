"""Linear predictors and row likelihoods, for one point or for many draws."""

from typing import Any

from mixsift.backends.bayes.kernels.arrays import add, clear, dot, set_shifted, subtract_product
from mixsift.compiled import entry, kernel, span
from mixsift.families.rows import NONE, call_rows


@kernel
def predict(beta: Any, u: Any, x: Any, pairs: Any, z: Any, cells: Any, logits: Any, offset: Any, eta: Any) -> None:
    """η = offset + Xβ + Zu, (channels, rows). `pairs` holds each coefficient's row of `x` and its channel."""
    for k in range(len(eta)):
        set_shifted(eta[k], 0.0, offset[k])
    for c in range(len(pairs)):
        add(eta[pairs[c, 1]], beta[c], x[pairs[c, 0]])
    for e in range(len(z)):
        target, column, cell = eta[logits[e]], z[e], cells[e]
        for i in span(0, len(target)):
            target[i] += column[i] * u[cell[i]]


@kernel
def are_ordered(thresholds: Any, eta: Any, first: int) -> bool:
    """Whether threshold j less channel `first` + j rises with j in every row. It does if `first` is `NONE`."""
    for j in range(1, 0 if first == NONE else len(thresholds)):
        for i in span(0, eta.shape[1]):
            if thresholds[j] - eta[first + j, i] < thresholds[j - 1] - eta[first + j - 1, i]:
                return False
    return True


@kernel
def rows_backwards(out: Any, counts: Any, table: Any, slots: Any, curved: int, by_eta: Any, by_phi: Any) -> None:
    """From a row kernel's `out`, set the log-likelihood's slopes in η and add those in φ. `table` lists the `Slot`s."""
    for k in range(len(by_eta)):
        clear(by_eta[k])
        if k < curved:
            subtract_product(by_eta[k], counts, out[1 + k])
    height = 1 + curved + curved * (curved + 1) // 2
    for s in range(len(table)):
        slope, phi, channel = out[len(out) - (len(table) - s) * height], table[s, 0], table[s, 1]
        if phi != NONE and table[s, 2] == NONE:
            by_phi[phi] -= dot(counts, slope)
        elif phi != NONE:
            for i in span(0, len(counts)):
                by_phi[phi + slots[s, i]] -= counts[i] * slope[i]
        if channel != NONE:
            for i in span(0, len(counts)):
                by_eta[channel + slots[s, i], i] -= table[s, 3] * counts[i] * slope[i]


@entry
def predict_draws(
    beta: Any, u: Any, x: Any, pairs: Any, z: Any, cells: Any, logits: Any, offset: Any, eta: Any
) -> None:
    """The linear predictors of each draw."""
    for s in range(len(eta)):
        predict(beta[s], u[s], x, pairs, z, cells, logits, offset, eta[s])


@entry
def rows_of_draws(address: int, eta: Any, response: Any, phi: Any, out: Any, kept: Any) -> None:
    """The first rows of the family's kernel, for each draw."""
    for s in range(len(eta)):
        call_rows(address, (eta[s], response, phi[s], out, 0, out.shape[1]))
        for k in range(kept.shape[1]):
            set_shifted(kept[s, k], 0.0, out[k])
