"""The grid on which a group's effects are integrated out."""

import functools
import itertools

import numpy as np


@functools.lru_cache(8)
def product_rule(points: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The nodes z of the product Gauss-Hermite rule for N(0, I), and the logs of their weights times exp(½ z'z)."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(points)
    logs = np.log(weights / weights.sum()) + 0.5 * nodes**2
    index = np.array(list(itertools.product(range(points), repeat=size)))
    return nodes[index], logs[index].sum(axis=1)
