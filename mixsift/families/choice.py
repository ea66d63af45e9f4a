"""From the user's `family=` to families bound to the response."""

import pkgutil
import re
from collections.abc import Sequence

import numpy as np

from mixsift.data.frames import Labels
from mixsift.errors import MixsiftError, unknown
from mixsift.families.base import Family
from mixsift.families.binomial import is_proportion
from mixsift.families.gaussian_log import GaussianLog
from mixsift.families.response import Response, require_variation

_CLASSES: list[type[Family]] = [
    pkgutil.resolve_name(f"{__package__}.{home}")
    for home in (
        "gaussian:Gaussian",
        "binomial:Binomial",
        "ordinal:Ordinal",
        "multinomial:Multinomial",
        "poisson:Poisson",
        "negative_binomial:NegativeBinomial",
        "negative_binomial:NegativeBinomial1",
        "generalised_poisson:GeneralisedPoisson",
        "lognormal:Lognormal",
        "gamma:Gamma",
        "student:Student",
        "beta:Beta",
        "beta:OrderedBeta",
        "beta_binomial:BetaBinomial",
        "tweedie:Tweedie",
        "conway_maxwell:ConwayMaxwell",
    )
]
FAMILIES = {family.kind: family for family in _CLASSES}
_COUNTS = [kind for kind, family in FAMILIES.items() if "count" in family.sets]
_BY_LINK = {("gaussian", "log"): GaussianLog}
"""The links that need a class of their own."""
_ONLY_WHEN_NAMED = {("gaussian", "log"), *((kind, "loglog") for kind in FAMILIES)}
_IN_R = {
    "nbinom2": "negbin",
    "nbinom1": "negbin1",
    "negative.binomial": "negbin",
    "negbinomial": "negbin",
    "nb": "negbin",
    "genpois": "genpoisson",
    "com_poisson": "compois",
    "bernoulli": "binomial",
    "cumulative": "ordinal",
    "categorical": "multinomial",
    "t_family": "student",
    "scat": "student",
    "beta_family": "beta",
    "betar": "beta",
    "beta_binomial": "betabinomial",
    "tw": "tweedie",
    "quasipoisson": "negbin1",
    "quasibinomial": "betabinomial",
    "zigamma": "gamma",
}
"""The nearest of ours to each name in R's packages."""
_PREFIXES_IN_R = {"truncated_": "hurdle", "hurdle_": "hurdle", "zero_inflated_": "zi"}


def bind(wanted: str | Sequence[str], response: Response, *, search: bool) -> dict[str, Family]:
    """The families that `wanted` names, by their full names. Only a `search` may have several."""
    texts = [wanted] if isinstance(wanted, str) else list(wanted) if isinstance(wanted, list | tuple) else []
    if not texts or not all(isinstance(text, str) for text in texts):
        raise MixsiftError(f"family must be a name such as 'binomial(probit)', or a list of names, not {wanted!r}.")
    texts = [each for text in texts for each in (_automatic(response, search) if text == "auto" else [text])]
    pairs = dict.fromkeys(pair for text in texts for pair in _expand(text, response))
    if len(pairs) > 1 and not search:
        raise MixsiftError(f"fit takes one family, but {wanted!r} names {len(pairs)}. Use select to rank them.")
    families = [_BY_LINK.get((kind, link), FAMILIES[kind])(response, link) for kind, link in pairs]
    other = next((each for each in families if each.measure != families[0].measure), None)
    if other:
        raise MixsiftError(
            f"{families[0].name} gives a {families[0].measure} and {other.name} a {other.measure}, so their "
            "likelihoods cannot be ranked against each other."
        )
    for option in ("event", "reference"):
        if getattr(response, option) is not None and all(option not in each.options for each in families):
            kind = next(kind for kind, each in FAMILIES.items() if option in each.options)
            raise MixsiftError(f"{option}= applies to the {kind} family, but the family is {families[0].name}.")
    return {family.name: family for family in families}


def _expand(text: str, response: Response) -> list[tuple[str, str]]:
    match = re.fullmatch(r"""([\w.]+)(?:\((?:link=)?["']?([\w*]*)["']?\))?""", "".join(text.split()).lower())
    kind, link = match.groups() if match else (text, None)
    if kind == "count" and not link:
        return [(each, "log") for each in _COUNTS]
    if kind == "continuous" and not link:
        return [(each, FAMILIES[each].links[0]) for each in _continuous(response)]
    if kind not in FAMILIES:
        raise _in_our_words(kind, text) or unknown("family", text, [*FAMILIES, "count", "continuous", "auto"])
    links = FAMILIES[kind].links
    if link and link not in (*links, "*"):
        raise unknown(f"link for {kind} called", link, links)
    if link == "*":
        return [(kind, each) for each in links if (kind, each) not in _ONLY_WHEN_NAMED]
    return [(kind, link or links[0])]


def _continuous(response: Response) -> list[str]:
    """The families of the set that take the response. Under a hurdle, its zeros leave only the positive ones."""
    values = response.numbers("continuous")
    anywhere, positive = ["gaussian", "student"], ["gamma", "lognormal"]
    if response.has_hurdle and values.min() == 0:
        return positive
    if response.weights is not None:  # They are precisions, which gamma does not take.
        positive.remove("gamma")
    return anywhere + positive * bool(values.min() > 0)


def _in_our_words(kind: str, text: str) -> MixsiftError | None:
    prefix = next((each for each in _PREFIXES_IN_R if kind.startswith(each)), "")
    rest = kind.removeprefix(prefix)
    ours, part = _IN_R.get(rest, rest), _PREFIXES_IN_R.get(prefix, "hurdle" * (kind == "zigamma"))
    if ours not in FAMILIES:
        return None
    with_part = f", with + {part}(1) in the formula" if part else ""
    return MixsiftError(f"There is no family {text!r}. For R's family of that name, use {ours!r}{with_part}.")


def _automatic(response: Response, search: bool) -> list[str]:
    values, every_link = response.values, "(*)" * search
    if isinstance(values, Labels):
        if len(values.levels) <= 2:
            return [f"binomial{every_link}"]
        return [f"ordinal{every_link}", *["multinomial"] * search] if values.ordered else ["multinomial"]
    if values.ndim == 2:
        return [f"binomial{every_link}"]
    require_variation(response.name, values)
    if response.weights is not None and is_proportion(values):
        raise MixsiftError(
            f"{response.name} lies between 0 and 1 and has weights, so the family cannot be guessed. Choose "
            "binomial (proportions, with trials as weights) or gaussian (measurements, with precisions)."
        )
    if np.isin(values, (values.min(), values.max())).all():
        return [f"binomial{every_link}"]
    if (values != np.round(values)).any():
        return ["gaussian"]
    raise MixsiftError(
        f"{response.name} holds whole numbers, so the family cannot be guessed. Choose gaussian (a measurement), "
        f"ordinal (ordered categories), multinomial (unordered codes) or count ({', '.join(_COUNTS)})."
    )
