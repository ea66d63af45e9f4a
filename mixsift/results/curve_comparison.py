"""Likelihood-ratio tests between fits of one curve."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from mixsift.curves.mixed import fitting, nesting
from mixsift.curves.mixed.estimates import MixedEstimates
from mixsift.curves.mixed.fitting import Accuracy, Fitting
from mixsift.curves.mixed.starts import Pooled
from mixsift.curves.mixed.structure import Structure
from mixsift.curves.mixed.study import Study
from mixsift.errors import MixsiftError
from mixsift.inference.hypotheses.comparison import LikelihoodRatio, likelihood_ratio


def compare_curves(fits: Sequence[Any]) -> pd.DataFrame:
    """Fits with different numbers of quadrature points are all taken to the most."""
    ordered = sorted(map(_as_mixed, fits), key=lambda fit: fit.n_params)
    for smaller, larger in pairwise(ordered):
        _require_nested(smaller, larger)
    points = max(fit.estimate.points for fit in ordered)
    ordered = [_with_points(fit, points) for fit in ordered]
    for at in range(1, len(ordered)):
        ordered[at] = _not_behind(ordered[at - 1], ordered[at], points)
    tests = [LikelihoodRatio(np.nan, np.nan, np.nan, ""), *(_test(*pair) for pair in pairwise(ordered))]
    described = {name: [getattr(fit, name) for fit in ordered] for name in ("n_params", "loglik", "aic", "bic")}
    return pd.DataFrame({"model": [str(fit.structure) for fit in ordered]} | described).join(pd.DataFrame(tests))


def random_tests(fit: MixedEstimates) -> pd.DataFrame:
    """A likelihood-ratio test, with the boundary mixture, of each parameter's variation among groups."""
    if not fit.n_groups:
        raise MixsiftError("random_tests() needs a parameter that varies by group. Fit the curve with random=.")
    rows, accuracy = [], Accuracy(fit.estimate.points)
    for name in fit.structure.varying:
        blocks = tuple(tuple(each for each in block if each != name) for block in fit.structure.blocks)
        study = Study(fit.specification, fit.structure._replace(blocks=tuple(filter(None, blocks))), fit.sample)
        # Starting from this fit keeps each rate in its place.
        typical = nesting.typical(fit.study, fit.estimate.theta)
        with np.errstate(all="ignore"):
            smaller = MixedEstimates(study, Fitting(study).search([Pooled(typical)]).finish(accuracy), accuracy)
        rows.append(_test(smaller, fit))
    return pd.DataFrame(rows, pd.Index(fit.effect_names, name="effect"))


def _as_mixed(fit: Any) -> MixedEstimates:
    if isinstance(fit, MixedEstimates):
        return fit
    if fit.loss != "ls" or fit.specification.bounds:
        raise MixsiftError("compare takes curves that were fitted by least squares and without bounds.")
    study = Study(fit.specification._replace(start=fit.params.to_dict()), Structure(), fit.sample)
    return MixedEstimates(study, fitting.fit(study, Accuracy(1)), Accuracy(1))


def _require_nested(smaller: MixedEstimates, larger: MixedEstimates) -> None:
    one, other = smaller.study.rows, larger.study.rows
    if not (np.array_equal(one.y, other.y) and np.array_equal(one.scale, other.scale)):
        raise MixsiftError("The fits must have the same responses and weights, on the same rows in the same order.")
    if reason := nesting.why_not_nested(smaller.study, larger.study):
        raise MixsiftError(
            f"The fit with {smaller.structure} is not nested in the one with {larger.structure}: {reason}. "
            "Compare them by AIC or BIC instead."
        )
    if smaller.n_params == larger.n_params:
        raise MixsiftError("Two of the fits are the same model, so there is nothing to test.")


def _with_points(fit: MixedEstimates, points: int) -> MixedEstimates:
    if fit.study.is_exact or fit.estimate.points == points:
        return fit
    return MixedEstimates(fit.study, fitting.fit(fit.study, Accuracy(points), fit.estimate), Accuracy(points))


def _not_behind(smaller: MixedEstimates, larger: MixedEstimates, points: int) -> MixedEstimates:
    if larger.loglik > smaller.loglik - 1e-3:
        return larger
    start = smaller.estimate._replace(theta=nesting.embedded(smaller.study, smaller.estimate.theta, larger.study))
    return MixedEstimates(larger.study, fitting.fit(larger.study, Accuracy(points), start), Accuracy(points))


def _test(smaller: MixedEstimates, larger: MixedEstimates) -> LikelihoodRatio:
    on_boundary = len(larger.study.varying) - len(smaller.study.varying)
    on_boundary += larger.study.error.adds_variances and not smaller.study.error.adds_variances
    return likelihood_ratio(smaller.loglik, larger.loglik, larger.n_params - smaller.n_params, on_boundary)
