"""The headings that readers see in place of the columns' names in code."""

import re

_HEADINGS = {
    **{name: name.upper() for name in ("se", "sd", "aic", "bic", "hqic", "loo", "waic", "cv", "icc", "ess")},
    **{name: name for name in ("p", "df")},
    **{
        name: name.capitalize()
        for name in (
            *("term", "estimate", "statistic", "lower", "upper", "ratio", "formula", "family", "weight", "status"),
            *("note", "row", "group", "levels", "level", "effect", "variance", "correlations", "importance", "kind"),
            *("models", "contrast", "category", "logit", "column", "role", "values", "threshold", "step", "deviance"),
            *("observed", "expected", "meaning", "remedy", "measure", "visit", "about"),
            *("parameter", "candidates", "curve", "objective", "predictor", "check", "result", "stacking"),
        )
    },
    "aicc": "AICc",
    "delta": "Δ",
    "delta_se": "SE of Δ",
    "den_df": "Denominator df",
    "loglik": "Log-likelihood",
    "ml_se": "Uncorrected SE",
    "model_se": "Model-based SE",
    "rows": "Rows",
    "n_models": "Models",
    "n_params": "Parameters",
    "nobs": "Rows",
    "num_df": "Numerator df",
    "p_loo": "Effective parameters",
    "p_positive": "Probability above 0",
    "pareto_k": "Pareto k",
    "r2": "R²",
    "r_hat": "R-hat",
    "r_squared": "R²",
    "ratio_lower": "Ratio, lower",
    "ratio_upper": "Ratio, upper",
}
_IN_A_NOTE = re.compile(r"\b(ml_se|model_se|n_params|delta_se|p_positive|r2)\b(?= is )")


def heading(name: str) -> str:
    """A name that is not among ours is the user's, and stays as it is."""
    return _HEADINGS.get(name, name)


def with_headings(note: str) -> str:
    """A note that explains a column, under the heading that the column is given."""
    return _IN_A_NOTE.sub(lambda found: heading(found[0]), note)
