"""Checks of the quantile residuals, which are standard normal under a true model."""

import numpy as np

from mixsift.data.frames import Labels
from mixsift.errors import listing
from mixsift.families.links import ALL_NUMBERS
from mixsift.inference.diagnostics.findings import Finding, adjusted, other_family, plain_terms, sub_model
from mixsift.inference.diagnostics.observations import Observations

FITTED = "fitted values"
_FEWEST, _MOST_SUSPECTS = 8, 200


def normality(values: np.ndarray, inflation: float = 1.0) -> tuple[float, float]:
    """Anderson and Darling's A² against the normal with the values' mean and SD, and its p-value.

    The p-value is D'Agostino and Stephens's (1986), of A² / `inflation`.
    """
    from scipy.special import log_ndtr

    n, ordered = len(values), np.sort(values - values.mean()) / values.std(ddof=1)
    distance = -n - np.arange(1, 2 * n, 2) @ (log_ndtr(ordered) + log_ndtr(-ordered[::-1])) / n
    a = min(distance * (1 + 0.75 / n + 2.25 / n**2) / inflation, 100)
    if a < 0.34:
        exponent = (-223.73, 101.14, -13.436) if a < 0.2 else (-59.938, 42.796, -8.318)
        return distance, float(-np.expm1(np.polyval(exponent, a)))
    return distance, float(np.exp(np.polyval((-1.38, -4.279, 0.9177) if a < 0.6 else (0.0186, -5.709, 1.2937), a)))


def shape_of(values: np.ndarray) -> str:
    """The plainest way in which values depart from the normal: the one that adds more to Jarque and Bera's sum."""
    scores = (values - values.mean()) / values.std()
    skew, excess = np.mean(scores**3), np.mean(scores**4) - 3
    if abs(skew) > min(abs(excess), np.sqrt(abs(excess))) / 2:
        return "skewed to the right" if skew > 0 else "skewed to the left"
    return "heavy-tailed" if excess > 0 else "light-tailed"


def distribution(seen: Observations) -> list[Finding]:
    if not seen.is_amount or seen.n < _FEWEST:
        return []
    (distance, p), shape = normality(seen.residuals, seen.inflation), shape_of(seen.residuals)
    meaning = f"The quantile residuals are {shape}."
    return [Finding("distribution", "", "Anderson-Darling", distance, np.nan, p, meaning, _family_for(seen, shape))]


def _family_for(seen: Observations, shape: str) -> str:
    fit, y = seen.fit, seen.family.y
    if seen.family.discrete:
        wanted = () if shape == "light-tailed" else (seen.family.dispersed_as, "betabinomial")
        return other_family(fit, *wanted) if seen.family.gives_probabilities else other_family(fit, "negbin", "negbin1")
    if shape == "heavy-tailed":
        return other_family(fit, "student" if seen.family.mean_link.support is ALL_NUMBERS else "lognormal")
    if (
        y.min() >= 0
        and y.max() <= 1
        and (remedy := other_family(fit, "beta" if 0 < y.min() < y.max() < 1 else "ordbeta"))
    ):
        return remedy
    if shape == "skewed to the right":
        return other_family(fit, "lognormal", "tweedie" if y.min() == 0 else "")
    return other_family(fit, "gamma") if shape == "skewed to the left" and seen.family.mean_link.ratio else ""


def outliers(seen: Observations) -> list[Finding]:
    """The largest residual, beside the largest of as many standard normal values."""
    from scipy.special import log_ndtr, ndtri

    sizes, usual = np.abs(seen.residuals), ndtri((1 + 0.5 ** (1 / seen.n)) / 2)
    suspects = np.argsort(-sizes)[: min((sizes > usual).sum(), _MOST_SUSPECTS)]
    sizes[suspects] = np.abs(seen.typical_residuals(suspects))
    chances = -np.expm1(seen.n * np.log1p(-np.minimum(2 * np.exp(log_ndtr(-sizes)), 1 - 1e-16)))
    far = np.argsort(-sizes, kind="stable")[: max((chances < 0.05).sum(), 1)]
    numbers = dict.fromkeys(seen.fit.problem.design.variables.positions[seen.rows[far]] + 1)
    meaning = (
        f"{'Rows' if len(numbers) > 1 else 'Row'} {listing(map(str, numbers), 6)} of the data "
        f"{'lie' if len(numbers) > 1 else 'lies'} further out than any of {seen.n:,} observations should."
    )
    is_skewed = seen.is_amount and shape_of(np.delete(seen.residuals, far[:1])) == "skewed to the right"
    remedy = _family_for(seen, "skewed to the right" if is_skewed else "heavy-tailed") if seen.is_amount else ""
    return [Finding("outliers", "", "largest residual", sizes.max(), usual, chances.min(), meaning, remedy)]


def predictors(seen: Observations) -> dict[str, np.ndarray | Labels]:
    """The fitted values and each variable of the formula. A basis such as `s(x)` is stood for by its first column."""
    variables, found = seen.fit.problem.design.variables, dict[str, np.ndarray | Labels]()
    for name in seen.fit.model.formula.predictors:
        value = variables[name]
        if isinstance(value, Labels):
            found[name] = value._replace(codes=value.codes[seen.rows])
        else:
            found[name] = value.reshape(len(value), -1)[seen.rows, 0]
    return {FITTED: seen.fitted} | found


def spread(seen: Observations) -> list[Finding]:
    """Levene's test: the residuals' sizes on the levels of a factor, or on the ranks of a number."""
    from scipy.special import fdtrc
    from scipy.stats import rankdata

    if not seen.is_amount and "disp" not in seen.family.sub_models:
        return []
    sizes, found = np.abs(seen.residuals), []
    for name, value in predictors(seen).items():
        if isinstance(value, Labels):
            _, codes, counts = np.unique(value.codes, return_inverse=True, return_counts=True)
            means, df = (np.bincount(codes, sizes) / counts)[codes], len(counts) - 1
        else:
            ranks = rankdata(value.astype(np.float32) if name == FITTED else value) - (seen.n + 1) / 2
            means, df = sizes.mean() + ranks * (ranks @ sizes) / max(ranks @ ranks, 1), int(ranks.any())
        if df and seen.n - df > _FEWEST:
            ratio = means.var() / df / (sizes - means).var() * (seen.n - df - 1) / seen.inflation
            meaning = f"The residuals' spread changes with {'the ' * (name == FITTED)}{name}."
            p = fdtrc(df, seen.n - df - 1, ratio)
            found.append(Finding("spread", name, "F", ratio, 1.0, p, meaning, _for_spread(seen, name, means)))
    return adjusted(found)


def _for_spread(seen: Observations, name: str, sizes: np.ndarray) -> str:
    fit = seen.fit
    if "disp" not in seen.family.sub_models:
        return other_family(fit, seen.family.dispersed_as)
    if name != FITTED:
        modelled = any(name in term for term in fit.model.formula.part("disp").terms)
        return "" if modelled else sub_model(fit, "disp", name)
    grows = sizes[seen.fitted.argmax()] > sizes[seen.fitted.argmin()]
    if grows and not (seen.family.discrete or seen.family.mean_link.ratio) and (remedy := other_family(fit, "gamma")):
        return remedy
    terms = " + ".join(plain_terms(fit, "disp"))
    return terms and sub_model(fit, "disp", terms)
