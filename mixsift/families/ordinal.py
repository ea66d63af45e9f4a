"""Cumulative link models for ordered categories."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from mixsift.compiled import span
from mixsift.data.frames import Labels, labels
from mixsift.errors import MixsiftError, listing
from mixsift.families.base import Categorical, Constraints, Response, kernel_address, require_variation
from mixsift.families.elementary import choose, exp, expm1, log
from mixsift.families.links import LINKS, log_tail

_MOST_CATEGORIES = 200


def categories(response: Response, family: str) -> Labels:
    """The response as labels, of which there are at least two."""
    found = labels(response.values if isinstance(response.values, Labels) else response.numbers(family))
    require_variation(response.name, found.codes)
    if len(found.levels) > _MOST_CATEGORIES:
        raise MixsiftError(
            f"{response.name} has {len(found.levels):,} values; the limit for {family} is {_MOST_CATEGORIES}."
        )
    return found


class Ordinal(Categorical):
    """P(Y ≤ j) = F(threshold_j - η)."""

    kind = "ordinal"
    links = tuple(LINKS)
    has_intercept = False

    def __init__(self, response: Response, link: str) -> None:
        super().__init__(response, link)
        found = categories(response, self.kind)
        if isinstance(response.values, Labels) and not (found.ordered or found.declared or len(found.levels) == 2):
            raise MixsiftError(
                f"{response.name} is text with no declared order ({listing(found.levels)}). Make it an ordered "
                f'categorical, or write ordered({response.name}, levels = c("lowest", ..., "highest")) in the formula.'
            )
        self.y, self.levels, self.frequencies = found.codes, found.levels, response.frequencies()
        self.extra_names = tuple(f"{low}|{high}" for low, high in pairwise(self.levels))
        self.packed = np.array([self.y, self.frequencies], float)
        self.slots = np.clip([self.y, self.y - 1], 0, len(self.levels) - 2).astype(np.int32)
        self.description = f"the order is {' < '.join(self.levels)}"

    def row_kernel(self) -> int:
        return kernel_address(_rows, link=LINKS[self.link].code)

    def start(self) -> tuple[np.ndarray, np.ndarray]:
        shares = np.cumsum(np.bincount(self.y, self.frequencies))[:-1] / self.frequencies.sum()
        return np.zeros((1, len(self.y))), LINKS[self.link].quantile(shares)

    def constraints(self) -> Constraints:
        below, above = np.flatnonzero(self.y < len(self.extra_names)), np.flatnonzero(self.y > 0)
        sign = np.r_[np.ones(len(below)), -np.ones(len(above))][:, None]
        thresholds = np.eye(len(self.extra_names))[np.r_[self.y[below], self.y[above] - 1]]
        return Constraints(np.r_[below, above], -sign, sign * thresholds, np.zeros(len(sign), bool))


def _rows(link: int) -> Callable[..., int]:
    def rows(eta: Any, response: Any, phi: Any, out: Any, first: int, last: int) -> int:
        """f = -w log(F(a) - F(b)), with a and b the thresholds above and below the category, less η.

        In the tail where the interval lies, with T the log of that tail, u the end nearer the centre
        and v the other: f = -T(u) + m(Δ), where Δ = T(u) - T(v) and m(Δ) = -log(1 - e^-Δ).
        `response` is the category and w. Slot 0 is the threshold above, and slot 1 the one below.
        """
        top = len(phi)
        for i in range(first, last):
            category = int(response[0, i])
            out[4, i], out[7, i] = phi[min(category, top - 1)], phi[max(category - 1, 0)]
        for i in span(first, last):
            lowest, highest, w = response[0, i] == 0.0, response[0, i] == top, response[1, i]
            a, b = out[4, i] - eta[0, i], out[7, i] - eta[0, i]
            upper = highest | ((a + b > 0.0) & ~lowest)
            u0, u1, u2, u3 = log_tail(link, choose(upper, b, a), upper)
            v0, v1, v2, v3 = log_tail(link, choose(upper, a, b), upper)
            gap = choose(lowest | highest, 700.0, u0 - v0)
            share = -expm1(-gap)
            r = choose(gap < 700.0, exp(-gap), 0.0) / share  # `exp` stops short of zero, and v3 can be vast.
            m1, m2, m3 = -r, r * (1.0 + r), -r * (1.0 + r) * (1.0 + 2.0 * r)
            g1, g2 = u1 - v1, u2 - v2
            along = m3 * g1 * g1 + m2 * g2
            near0, far0 = w * (m1 - 1.0) * u1, -w * m1 * v1
            near1, far1 = -w * ((m1 - 1.0) * u2 + m2 * g1 * u1), w * (m1 * v2 + m2 * g1 * v1)
            near2 = w * ((m1 - 1.0) * u3 + 2.0 * m2 * g1 * u2 + along * u1)
            far2 = -w * (m1 * v3 + 2.0 * m2 * g1 * v2 + along * v1)
            out[0, i] = choose(gap > 0.0, -w * (u0 + log(share)), np.inf)
            out[1, i], out[2, i], out[3, i] = -(near0 + far0), -(near1 + far1), -(near2 + far2)
            out[4, i], out[7, i] = choose(upper, far0, near0), choose(upper, near0, far0)
            out[5, i], out[8, i] = choose(upper, far1, near1), choose(upper, near1, far1)
            out[6, i], out[9, i] = choose(upper, far2, near2), choose(upper, near2, far2)
        return 0

    return rows
