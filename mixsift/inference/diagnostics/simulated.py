"""Dispersion and zeros: totals over the observations, beside those of responses simulated from the fit.

Fitting has set each parameter's score to zero, so an observed total lies nearer its expectation than a simulated one
does. The part of each total that the scores explain is therefore removed, which stands in for refitting every
simulation. Observations are simulated independently, given the others, so a total's first three cumulants are sums
over them, and the p-value is from the shifted gamma distribution that has those.
"""

from typing import NamedTuple

import numpy as np

from mixsift.families.base import Family
from mixsift.inference.diagnostics.findings import Finding, other_family, sub_model
from mixsift.inference.diagnostics.observations import Observations, observations, row_scores
from mixsift.inference.fitted import Fitted, remembered

_DRAWS, _FEWEST_COPIES = 20_000, 5
_MILD_SKEW = 0.3
"""The most that a p-value on the short side allows for: a very skewed gamma ends abruptly, and a total does not."""
_LEAST_SHARE = 0.1
"""The share of a total's variance that is always kept, as the scores stand in for a refit only to first order."""
_EXPLAINED = 1e-3
"""A total is fitted exactly, as a hurdle's zeros are, if the scores leave less than this share of its variance."""


class Total(NamedTuple):
    """An observed total, and its distribution under the model."""

    observed: float
    expected: float
    sd: float
    skew: float

    def below(self, values: np.ndarray | float) -> np.ndarray:
        from scipy.special import gammainc, gammaincc

        shape = 4 / max(self.skew**2, 1e-6)
        side = np.sign(self.skew) or 1
        at = np.maximum(shape + side * np.sqrt(shape) * (values - self.expected) / self.sd, 0)
        return np.asarray((gammainc if side > 0 else gammaincc)(shape, at))

    def p(self, step: float = 0.0) -> float:
        """Two-sided. `step` is the distance between the values that the total can take."""
        low, high = self._replace(skew=min(self.skew, _MILD_SKEW)), self._replace(skew=max(self.skew, -_MILD_SKEW))
        tails = low.below(self.observed + step / 2), 1 - high.below(self.observed - step / 2)
        return min(2 * float(np.min(tails)), 1.0)


@remembered
def totals(fit: Fitted, seed: int) -> dict[str, Total]:
    """The mean square of the Pearson residuals as `dispersion`, and the `zeros`, where they can tell anything."""
    seen = observations(fit, seed)
    family, eta, extra = seen.family, seen.given.eta, fit.estimate.extra
    if not seen.is_amount or not (family.discrete or (0 in family.masses and (family.y == 0).any())):
        return {}
    copies = max(_DRAWS // seen.n, _FEWEST_COPIES)
    drawn = seen.replicated(copies, seen.rng(2))
    mean, shift = family.mean(eta, extra)[0], np.eye(len(eta))[:, :1] * np.sqrt(seen.given.spread[:, 0, 0].clip(0))
    between = (family.mean(eta + shift, extra)[0] - family.mean(eta - shift, extra)[0]) / 2
    variance = np.maximum(family.variance(eta, extra)[0] + between**2, 1e-12)

    def pieces(each: Family) -> np.ndarray:
        """(2 + scores, copies, n)"""
        squares = (each.observed.reshape(-1, seen.n) - mean) ** 2 / variance / seen.n
        scores = row_scores(each, np.tile(eta, len(squares)), extra).reshape(-1, *squares.shape)
        return np.array([squares, each.y.reshape(-1, seen.n) == 0, *np.nan_to_num(scores, posinf=0, neginf=0)])

    own, simulated = pieces(family), pieces(drawn)
    centre = simulated.mean(axis=1, keepdims=True)
    deviations = np.concatenate([own, simulated], axis=1) - centre
    found = {}
    for at, name in enumerate(("dispersion", "zeros")):
        rest = _unexplained(seen, deviations[at], deviations[2:])
        left, whole = (rest[1:] ** 2).sum(), (deviations[at, 1:] ** 2).sum()
        if left > _EXPLAINED * whole and (family.discrete or name == "zeros"):
            observed, variance = own[at].sum(), max(left, _LEAST_SHARE * whole) / (copies - 1)
            sd = np.sqrt(variance * (1 + 1 / copies) * seen.inflation)
            third = (rest[1:] ** 3).sum() * copies / (copies - 1) / (copies - 2)
            found[name] = Total(observed, observed - rest[0].sum(), sd, third / variance**1.5)
    return found


def _unexplained(seen: Observations, values: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """`values` (1 + copies, n), less their regression over the simulated copies on every parameter's score."""
    columns = [x for each, x in zip(seen.matrix.predictors, seen.matrix.fixed, strict=True) for _ in each.channels]
    columns += [np.ones((seen.n, 1))] * (len(scores) - len(columns))
    owner, x = np.repeat(np.arange(len(scores)), [each.shape[1] for each in columns]), np.hstack(columns)
    products = np.einsum("acn,bcn->abn", scores[:, 1:], scores[:, 1:])
    gram = np.vstack([each.T @ (x * products[at, owner].T) for at, each in enumerate(columns)])
    right = (x * np.einsum("acn,cn->na", scores[:, 1:], values[1:])[:, owner]).sum(axis=0)
    sizes = np.sqrt(np.diag(gram)) + np.finfo(float).tiny ** 0.5
    slopes = np.linalg.lstsq(gram / sizes / sizes[:, None], right / sizes, rcond=1e-12)[0] / sizes
    return np.asarray(
        values - sum(score * (x[:, owner == at] @ slopes[owner == at]) for at, score in enumerate(scores))
    )


def dispersion(seen: Observations) -> list[Finding]:
    fit, total = seen.fit, totals(seen.fit, seen.seed).get("dispersion")
    if not total:
        return []
    is_over = bool(total.observed > total.expected)
    family = fit.likelihood
    if family.gives_probabilities:
        remedy = other_family(fit, "betabinomial") * is_over
    elif is_over or (family.limit and fit.status != "singular"):
        remedy = other_family(fit, "negbin", "negbin1")
    else:
        remedy = other_family(fit, "compois")
    meaning = (
        f"The response varies {'more' if is_over else 'less'} than the model allows: its squared Pearson residuals "
        f"average {total.observed:.3g}, where {total.expected:.3g} is expected."
    )
    return [Finding("dispersion", "", "mean square", total.observed, total.expected, total.p(), meaning, remedy)]


def zeros(seen: Observations) -> list[Finding]:
    fit, total = seen.fit, totals(seen.fit, seen.seed).get("zeros")
    if not total:
        return []
    expected = max(total.expected, 0.0)
    among = f" among {seen.n:,} sampled observations" * (seen.n < seen.total)
    meaning = f"There are {total.observed:,.0f} zeros{among}, where the model expects {expected:,.0f}."
    remedy = ""
    if not {"zi", "hurdle"}.intersection(fit.likelihood.parts):
        remedy = (sub_model(fit, "zi", "1") if total.observed > expected else "") or sub_model(fit, "hurdle", "1")
    return [Finding("zeros", "", "count", total.observed, expected, total.p(step=1), meaning, remedy)]
