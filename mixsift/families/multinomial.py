"""Baseline-category logits for nominal outcomes."""

from typing import Any

import numpy as np

from mixsift.compiled import span
from mixsift.families.base import Channels, Constraints
from mixsift.families.binomial import named_level
from mixsift.families.categorical import Categorical, categories
from mixsift.families.elementary import choose, exp, log
from mixsift.families.response import Response
from mixsift.families.rows import SKEW, kernel_address


class Multinomial(Categorical):
    """log(P(Y = k) / P(Y = reference)) = η_k. `levels` starts with the reference."""

    kind = "multinomial"
    links = ("logit",)
    options = ("reference",)

    def __init__(self, response: Response, link: str) -> None:
        super().__init__(response, link)
        found = categories(response, self.kind)
        reference = found.levels[0] if response.reference is None else named_level(response.reference, found.levels)
        self.levels = (reference, *(level for level in found.levels if level != reference))
        self.y, self.frequencies = found.with_levels(self.levels).codes, response.frequencies()
        self.packed = np.array([self.y, self.frequencies], float)
        self.description = f"the reference category is {response.name} = {reference}"

    @property
    def channels(self) -> tuple[Channels, ...]:
        return (Channels("", self.levels[1:]),)

    def row_kernel(self) -> int:
        """Written out, so that one kernel serves any number of categories and needs no third derivatives."""
        return kernel_address(_rows)

    def skew_kernel(self) -> int:
        return kernel_address(_skew, SKEW)

    @property
    def n_derivatives(self) -> int:
        size = len(self.logits)
        return 4 + 2 * size + size * (size + 1) // 2

    def start(self) -> tuple[np.ndarray, np.ndarray]:
        counts = np.bincount(self.y, self.frequencies)
        return np.repeat(np.log(counts[1:] / counts[0])[:, None], len(self.y), axis=1), np.empty(0)

    def mean(self, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
        from scipy.special import softmax

        return np.asarray(softmax(np.concatenate([np.zeros_like(eta[:1]), eta]), axis=0))

    def constraints(self) -> Constraints:
        row, other = np.nonzero(self.y[:, None] != np.arange(len(self.levels)))
        unit = np.eye(len(self.levels))[:, 1:]
        return Constraints(row, unit[self.y[row]] - unit[other], np.empty((len(row), 0)), np.zeros(len(row), bool))


def _rows(eta: Any, response: Any, phi: Any, out: Any, first: int, last: int) -> int:
    """f = w (log Σ_k e^η_k - η_y), with η_0 = 0; `response` is y and w.

    After the second derivatives w (diag p - p p'), `out` holds p (L rows), w and two rows of scratch.
    """
    size = eta.shape[0]
    p = 1 + size + size * (size + 1) // 2
    weight, peak, total = out[p + size], out[p + size + 1], out[p + size + 2]
    for i in span(first, last):
        peak[i], weight[i], out[0, i] = 0.0, response[1, i], 0.0
    for k in range(size):
        for i in span(first, last):
            peak[i] = choose(eta[k, i] < peak[i], peak[i], eta[k, i])
            out[0, i] -= choose(response[0, i] == k + 1, eta[k, i], 0.0)
    for i in span(first, last):
        total[i] = exp(-peak[i])
    for k in range(size):
        for i in span(first, last):
            out[p + k, i] = exp(eta[k, i] - peak[i])
            total[i] += out[p + k, i]
    for i in span(first, last):
        out[0, i] = weight[i] * (out[0, i] + peak[i] + log(total[i]))
        total[i] = 1.0 / total[i]
    for k in range(size):
        for i in span(first, last):
            out[p + k, i] *= total[i]
            out[1 + k, i] = weight[i] * (out[p + k, i] - choose(response[0, i] == k + 1, 1.0, 0.0))
        for m in range(k + 1):
            second, same = out[1 + size + k * (k + 1) // 2 + m], 1.0 if k == m else 0.0
            for i in span(first, last):
                second[i] = weight[i] * out[p + k, i] * (same - out[p + m, i])
    return 0


def _skew(out: Any, leverage: Any, result: Any, first: int, last: int) -> int:
    """½ w p_k (s_k - p·s), where s_k = C_kk - 2 (C p)_k."""
    size = result.shape[0]
    p = 1 + size + size * (size + 1) // 2
    weight, mean = out[p + size], out[p + size + 1]
    for i in span(first, last):
        mean[i] = 0.0
    for k in range(size):
        for i in span(first, last):
            result[k, i] = leverage[k * (k + 3) // 2, i]
        for m in range(size):
            entry = leverage[max(k, m) * (max(k, m) + 1) // 2 + min(k, m)]
            for i in span(first, last):
                result[k, i] -= 2.0 * entry[i] * out[p + m, i]
        for i in span(first, last):
            mean[i] += out[p + k, i] * result[k, i]
    for k in range(size):
        for i in span(first, last):
            result[k, i] = 0.5 * weight[i] * out[p + k, i] * (result[k, i] - mean[i])
    return 0
