"""The grid on which a group's effects are integrated out, and when a finer one matters."""

import functools
import itertools

import numpy as np

COEFFICIENT_ERRORS = 0.1
"""The standard errors by which a finer integral must move a coefficient to matter."""
DEVIANCE_SPREAD = 0.5
"""How far Laplace's errors in -2LL may differ among the leaders before a finer integral ranks them."""
SETTLED_DEVIANCE = 0.04
"""A grid is fine enough when more points move -2LL by less."""


@functools.lru_cache(8)
def product_rule(points: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The nodes z of the product Gauss-Hermite rule for N(0, I), and the logs of their weights times exp(½ z'z)."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(points)
    logs = np.log(weights / weights.sum()) + 0.5 * nodes**2
    index = np.array(list(itertools.product(range(points), repeat=size)))
    return nodes[index], logs[index].sum(axis=1)


@functools.lru_cache(8)
def group_rule(points: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """As `product_rule`, but four points in many dimensions give way to a far smaller rule of the same degree, 7.

    Its nodes lie on two spheres, towards a cube's faces, edges and corners. Up to 8 dimensions no weight is negative.
    """
    if points != 4 or not 4 <= size <= 8:
        return product_rule(points, size)
    from scipy.special import roots_genlaguerre

    corners = np.array(list(itertools.product((-1.0, 0.0, 1.0), repeat=size)))
    moved = np.count_nonzero(corners, axis=1)
    shares = np.select([moved == 1, moved == 2, moved == size], [8 - size, 4, size**3 / 2**size])
    directions = corners[shares > 0] / np.sqrt(moved[shares > 0, None])
    halved_squares, by_radius = roots_genlaguerre(2, size / 2 - 1)
    nodes = np.concatenate([np.sqrt(2 * each) * directions for each in halved_squares])
    weights = np.outer(by_radius, shares[shares > 0]).ravel()
    return nodes, np.log(weights / weights.sum()) + 0.5 * (nodes**2).sum(axis=1)
