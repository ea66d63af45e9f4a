"""What is constant within groups: other grouping factors, and predictors."""

import numpy as np

from mixsift.data.frames import Labels

_ROUNDING = 1e-10


def within_groups(values: np.ndarray, groups: Labels) -> np.ndarray:
    """Each row of `values` less one of its group's, with differences that are only rounding set to zero."""
    member = np.empty((len(groups.levels), *values.shape[1:]))
    member[groups.codes] = values
    differences = values - member[groups.codes]
    return np.where(np.abs(differences) > _ROUNDING * np.ptp(values, axis=0), differences, 0.0)


def is_constant_within(values: np.ndarray | Labels, groups: Labels) -> bool:
    return not within_groups(values.codes if isinstance(values, Labels) else values, groups).any()


def lies_within(inner: Labels, outer: Labels) -> bool:
    """Whether each level of `inner` lies within one level of `outer`."""
    return is_constant_within(outer, inner)
