"""Quantities that are functions of a curve's parameters, such as a half-life."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from mixsift.arguments import tail_of
from mixsift.curves import algebra
from mixsift.distributions import t_multiplier
from mixsift.errors import MixsiftError, unknown


def read_quantities(given: Any, known: Collection[str]) -> dict[str, algebra.Tree]:
    """The trees of an expression, a list of them or a dict by name, which may use the `known` names."""
    listed = [given] if isinstance(given, str) else given
    texts = list(listed.values() if isinstance(listed, Mapping) else listed if isinstance(listed, list | tuple) else [])
    if not texts or not all(isinstance(text, str) for text in texts):
        raise MixsiftError("derived takes an expression in the parameters, or a dict such as {'half': 'log(2)/k'}.")
    constants = {} if "pi" in known else {"pi": np.pi}
    trees = [algebra.substitute(algebra.read(text), constants) for text in texts]
    for name in (name for tree in trees for name in algebra.names(tree) if name not in known):
        raise unknown("parameter", name, known)
    return dict(zip(map(str, listed), trees, strict=True))


def delta_table(estimate: np.ndarray, se: np.ndarray, df: Any, level: float, log: bool) -> pd.DataFrame:
    """Delta-method intervals, which with `log` are symmetric in the logarithm."""
    if log and (estimate <= 0).any():
        raise MixsiftError("log=True needs quantities that are positive.")
    margin = se * t_multiplier(np.asarray(df), tail_of(level))
    ends = [estimate * np.exp(side * margin / estimate) if log else estimate + side * margin for side in (-1, 1)]
    return pd.DataFrame({"estimate": estimate, "se": se, "df": df, "lower": ends[0], "upper": ends[1]})
