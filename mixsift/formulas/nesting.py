"""How grouping factors relate to each other."""

import numpy as np

from mixsift.data.frames import Labels


def is_nested(inner: Labels, outer: Labels) -> bool:
    """Whether each level of `inner` lies within one level of `outer`."""
    home = np.empty(len(inner.levels), np.intp)
    home[inner.codes] = outer.codes
    return bool((home[inner.codes] == outer.codes).all())
