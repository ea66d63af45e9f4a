"""Which curves are the same curve, which are nested, and the F tests between those."""

import itertools
from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy import special

from mixsift.curves.catalogue import are_spellings, contained_in
from mixsift.curves.estimates import CurveEstimates
from mixsift.curves.losses import LOSSES, objective
from mixsift.curves.solving import optimum
from mixsift.errors import MixsiftError


def are_one_curve(first: CurveEstimates, second: CurveEstimates) -> bool:
    """Whether two fits are spellings of one curve."""
    if first.n_params != second.n_params:
        return False
    if first.curve and second.curve:
        return are_spellings(first.curve, second.curve) and abs(first.loglik - second.loglik) < 1e-3
    return abs(first.loglik - second.loglik) < 1e-2 and _can_draw(first, second) and _can_draw(second, first)


def _can_draw(outer: CurveEstimates, inner: CurveEstimates) -> bool:
    """Whether some parameters of `outer` give the fitted values of `inner`."""
    rows = outer.rows._replace(y=inner.fitted.to_numpy())
    try:
        coordinates, theta = optimum(outer.specification._replace(loss="ls"), rows)
    except MixsiftError:
        return False
    missed = objective(LOSSES["ls"], coordinates.form, theta, coordinates.rows(rows))
    return missed <= 1e-12 * np.sum((rows.scale * (rows.y - rows.y.mean())) ** 2) + len(rows.y) * rows.rounding**2


def _is_nested(inner: CurveEstimates, outer: CurveEstimates) -> bool:
    if inner.n_params >= outer.n_params or outer.loglik < inner.loglik - 1e-4:
        return False
    if inner.curve and outer.curve:
        return inner.curve in contained_in(outer.curve)
    return _can_draw(outer, inner)


def f_tests(fits: Mapping[str, CurveEstimates]) -> pd.DataFrame:
    """The extra-sum-of-squares test of each nested pair; under `lad`, the drop in absolute deviations."""
    found = []
    ordered = sorted(fits.items(), key=lambda each: each[1].n_params)
    for (small, inner), (large, outer) in itertools.combinations(ordered, 2):
        if _is_nested(inner, outer):
            extra, drop = outer.n_params - inner.n_params, inner.objective - outer.objective
            unit = LOSSES[outer.loss].per_test(max(outer.solution.uncertainty.spread, outer.rows.rounding))
            statistic = drop / extra / unit if outer.loglik > inner.loglik else 0.0
            found.append(
                (small, large, extra, outer.df_resid, statistic, special.fdtrc(extra, outer.df_resid, statistic))
            )
    return pd.DataFrame(found, columns=["smaller", "larger", "df", "df_resid", "F", "p"])
