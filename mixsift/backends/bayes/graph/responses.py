"""Each family as a distribution of PyMC's, or as a density in PyMC's terms where it has none.

It is written from the families' definitions and not from their kernels, so each engine is a check on the other.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from mixsift.backends.bayes.names import ROWS
from mixsift.errors import MixsiftError

_INVERSE_LINKS: dict[str, Callable[[Any], Any]] = {
    "identity": lambda eta: eta,
    "log": pt.exp,
    "logit": pt.sigmoid,
    "probit": lambda eta: 0.5 * pt.erfc(-eta / np.sqrt(2)),
    "cloglog": lambda eta: -pt.expm1(-pt.exp(eta)),
    "loglog": lambda eta: pt.exp(-pt.exp(-eta)),
}
_PARTS = ("", "disp", "nominal", "zi", "hurdle")
_TWEEDIE_TERMS, _NEWTON_STEPS, _MOST_TERMS = 80, 6, 5_000_000
_REPORTED: dict[tuple[str, str], Callable[[Any], Any]] = {
    ("genpoisson", "dispersion"): lambda phi: (1 + phi**2) ** 2,
    ("student", "shape"): lambda phi: phi**-2,
    ("tweedie", "shape"): lambda phi: 1 + 1 / (1 + phi**2),
}


def _plain(family: Any) -> Any:
    """The family inside any sub-model of zeros."""
    return getattr(family, "plain", family)


def reported(family: Any, name: str, phi: Any) -> Any:
    """A dispersion or a shape, from its φ."""
    plain = _plain(family)
    return _REPORTED.get((plain.kind, name), lambda phi: phi**plain.power)(phi)


class Inputs:
    """A family's linear predictors and parameters, by their meaning."""

    def __init__(self, family: Any, eta: list[Any], extra: list[Any], *, in_model: bool = False) -> None:
        channels, self._in_model = iter(eta), in_model
        self.family = _plain(family)
        self.parts = {each.part: [next(channels) for _ in each.labels] for each in family.channels}
        self.eta, self.inverse_link, self.thresholds = eta[0], _INVERSE_LINKS[family.link], extra[: family.n_thresholds]
        named = dict(zip(family.extra_names, extra, strict=True))
        self.mean = self.inverse_link(self.eta)
        self.shape: Any = named.get("shape")
        self.scale: Any = (
            pt.exp(self.parts["disp"][0]) if "disp" in self.parts else named.get("sigma", named.get("dispersion"))
        )
        """Sigma, or the dispersion."""

    @property
    def sd(self) -> Any:
        precisions = self.family.precisions
        return self.scale if precisions is None else self.scale / pt.sqrt(self._data("row precision", precisions))

    @property
    def trials(self) -> Any:
        return self._data("row trials", self.family.trials.astype(np.int64))

    def _data(self, name: str, values: np.ndarray) -> Any:
        return pm.Data(name, values, dims=ROWS) if self._in_model else values


class Law(NamedTuple):
    kind: Any
    parameters: dict[str, Any]


def _law(kind: Any, **parameters: Any) -> Law:
    return Law(kind, parameters)


def _binomial(given: Inputs) -> Law:
    chance = {"logit_p": given.eta} if given.family.link == "logit" else {"p": given.mean}
    return (
        Law(pm.Bernoulli, chance) if (given.family.trials == 1).all() else _law(pm.Binomial, n=given.trials, **chance)
    )


def _ordinal(given: Inputs) -> Law:
    shifts = given.parts.get("nominal", [0] * len(given.thresholds))
    latent = pt.stack([each - given.eta - shift for each, shift in zip(given.thresholds, shifts, strict=True)], axis=-1)
    below = given.inverse_link(latent if given.scale is None else latent / given.scale[:, None])
    chances = [below[:, :1], below[:, 1:] - below[:, :-1], 1 - below[:, -1:]]
    return _law(pm.Categorical, p=pt.concatenate(chances, axis=-1))


def _multinomial(given: Inputs) -> Law:
    return _law(pm.Categorical, logit_p=pt.stack([pt.zeros_like(given.eta), *given.parts[""]], axis=-1))


def _beta_shapes(given: Inputs) -> dict[str, Any]:
    return {"alpha": given.mean * given.scale, "beta": (1 - given.mean) * given.scale}


_LAWS: dict[str, Callable[[Inputs], Law]] = {
    "gaussian": lambda given: _law(pm.Normal, mu=given.mean, sigma=given.sd),
    "lognormal": lambda given: _law(pm.LogNormal, mu=given.eta, sigma=given.sd),
    "student": lambda given: _law(pm.StudentT, nu=given.shape, mu=given.mean, sigma=given.sd),
    "gamma": lambda given: _law(pm.Gamma, alpha=given.scale, beta=given.scale / given.mean),
    "beta": lambda given: Law(pm.Beta, _beta_shapes(given)),
    "binomial": _binomial,
    "betabinomial": lambda given: _law(pm.BetaBinomial, n=given.trials, **_beta_shapes(given)),
    "ordinal": _ordinal,
    "multinomial": _multinomial,
    "poisson": lambda given: _law(pm.Poisson, mu=given.mean),
    "negbin": lambda given: _law(pm.NegativeBinomial, mu=given.mean, alpha=given.scale),
    "negbin1": lambda given: _law(pm.NegativeBinomial, mu=given.mean, alpha=given.mean / given.scale),
}


def _generalised_poisson(y: Any, given: Inputs) -> Any:
    share = given.scale**-0.5
    founders = share * given.mean
    total = founders + (1 - share) * y
    return pt.log(founders) + (y - 1) * pt.log(total) - total - pt.gammaln(y + 1)


def _ordered_beta(y: Any, given: Inputs) -> Any:
    low, high = (given.eta - each for each in given.thresholds)
    inside = pm.logp(pm.Beta.dist(**_beta_shapes(given)), pt.where((y > 0) & (y < 1), y, 0.5))
    inside += -pt.softplus(-low) - pt.softplus(high) + pt.log(-pt.expm1(high - low))
    return pt.where(y <= 0, -pt.softplus(low), pt.where(y >= 1, -pt.softplus(-high), inside))


def _tweedie(y: Any, given: Inputs) -> Any:
    """A Poisson number of gamma amounts. The sum over that number takes every kth term where they are many."""
    power, positive = given.shape, pt.where(y > 0, y, 1)
    rate, shape = given.mean ** (2 - power) / (given.scale * (2 - power)), (2 - power) / (power - 1)
    scaled = positive / (given.scale * (power - 1) * given.mean ** (power - 1))
    peak = positive ** (2 - power) / (given.scale * (2 - power))
    step = pt.maximum(pt.floor(pt.sqrt(peak * (power - 1)) / 2), 1)
    first = pt.maximum(pt.floor(peak) - step * (_TWEEDIE_TERMS // 2), 1)
    counts = first + step * np.arange(_TWEEDIE_TERMS)[:, None]
    terms = counts * (pt.log(rate) + shape * pt.log(scaled)) - pt.gammaln(counts + 1) - pt.gammaln(counts * shape)
    return (
        pt.where(y > 0, pm.math.logsumexp(terms, axis=0, keepdims=False) + pt.log(step / positive) - scaled, 0) - rate
    )


def _conway_maxwell(y: Any, given: Inputs) -> Any:
    """The rate that gives the mean is found by Newton's method. Parameters that its sums cannot reach are ruled out."""
    counts, nu = np.arange(_reach(given.family))[:, None], 1 / given.scale
    fixed = -nu * pt.gammaln(counts + 1.0)
    log_rate = given.eta + (nu - 1) * pt.softplus(given.eta)
    for step in range(_NEWTON_STEPS + 1):
        terms = counts * log_rate + fixed
        total = pm.math.logsumexp(terms, axis=0, keepdims=False)
        chances = pt.exp(terms - total)
        mean = (chances * counts).sum(axis=0)
        miss = pt.log(mean) - given.eta
        if step < _NEWTON_STEPS:
            log_rate -= pt.clip(miss * mean / (chances * (counts - mean) ** 2).sum(axis=0), -3, 3)
    is_exact = (abs(miss) < 1e-6) & (chances[-1] < 1e-8)
    return pt.where(is_exact, y * log_rate - nu * pt.gammaln(y + 1.0) - total, -np.inf)


def _reach(family: Any) -> int:
    return int(6 * family.y.max() + 50)


_DENSITIES: dict[str, Callable[[Any, Inputs], Any]] = {
    "genpoisson": _generalised_poisson,
    "compois": _conway_maxwell,
    "ordbeta": _ordered_beta,
    "tweedie": _tweedie,
}


def require_covered(family: Any) -> None:
    lacking = [f"{part}()" for part in family.parts if part not in _PARTS]
    if _plain(family).kind not in _LAWS | _DENSITIES or family.link not in _INVERSE_LINKS:
        lacking.append(f"the {family.name} family")
    elif _DENSITIES.get(_plain(family).kind) is _conway_maxwell and _reach(family) * len(family.y) > _MOST_TERMS:
        lacking.append(f"the {family.name} family with so many large counts")
    if lacking:
        raise MixsiftError(f"There is no PyMC model for {lacking[0]}. backend='pymc' samples it without one.")


def observe(name: str, family: Any, eta: list[Any], extra: list[Any]) -> None:
    """Add the response to the current model."""
    given = Inputs(family, eta, extra, in_model=True)
    y = family.y.astype(np.int64 if family.discrete else float)
    options = {"observed": pm.Data(f"{name} observed", y, dims=ROWS), "dims": ROWS, "shape": eta[0].shape}
    if given.family.kind in _LAWS and not {"zi", "hurdle"} & set(given.parts):
        kind, parameters = _LAWS[given.family.kind](given)
        kind(name, **parameters, **options)
        return

    def log_density(value: Any, *inputs: Any) -> Any:
        return _log_density(value, Inputs(family, list(inputs[: len(eta)]), list(inputs[len(eta) :])))

    def random(*inputs: np.ndarray, rng: Any = None, size: Any = None) -> np.ndarray:
        extras = np.array([np.ravel(each)[0] for each in inputs[len(eta) :]])
        return np.asarray(family.sample(np.array(inputs[: len(eta)]), extras, rng))

    pm.CustomDist(name, *eta, *extra, logp=log_density, random=random, dtype=y.dtype.name, **options)


def _log_density(y: Any, given: Inputs) -> Any:
    family = given.family

    def plain(value: Any) -> Any:
        if family.kind in _DENSITIES:
            return _DENSITIES[family.kind](value, given)
        kind, parameters = _LAWS[family.kind](given)
        return pm.logp(kind.dist(**parameters), value)

    (logit,) = given.parts.get("zi") or given.parts.get("hurdle") or [None]
    if logit is None:
        return plain(y)
    structural, other, is_zero = -pt.softplus(-logit), -pt.softplus(logit), pt.eq(y, 0)
    if not family.discrete and family.kind in _LAWS:
        return pt.where(is_zero, structural, other + plain(pt.where(is_zero, 0.5, y)))
    if "zi" in given.parts:
        return pt.where(is_zero, pt.logaddexp(structural, other + plain(y)), other + plain(y))
    return pt.where(is_zero, structural, other + plain(y) - pt.log1mexp(plain(pt.zeros_like(y))))
