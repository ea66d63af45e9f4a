"""`compare`: likelihood-ratio tests between fits of either kind."""

from typing import Any

import pandas as pd

from mixsift.inference.hypotheses import comparison
from mixsift.results.curve import CurveFit
from mixsift.results.curve_comparison import compare_curves
from mixsift.results.curve_mixed import MixedCurveFit


def compare(*fits: Any) -> pd.DataFrame:
    """Likelihood-ratio tests of nested fits, or of nested fits of one curve, smallest first, each against the last.

    A test that adds variances or a dispersion uses the boundary mixture, which `distribution` names.

    Raises:
        MixsiftError: If the fits differ in rows, response or approximation, are not nested, or are REML fits
            with different fixed effects.
    """
    if len(fits) > 1 and all(isinstance(fit, CurveFit | MixedCurveFit) for fit in fits):
        return compare_curves(fits)
    return comparison.compare(*fits)
