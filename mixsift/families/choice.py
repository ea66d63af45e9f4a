"""From the user's `family=` to families bound to the response."""

import pkgutil
import re
from collections.abc import Sequence

import numpy as np

from mixsift.data.frames import Labels
from mixsift.errors import MixsiftError, unknown
from mixsift.families.base import Family
from mixsift.families.binomial import is_proportion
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
    )
]
FAMILIES = {family.kind: family for family in _CLASSES}
_COUNTS = [kind for kind, family in FAMILIES.items() if "count" in family.sets]


def bind(wanted: str | Sequence[str], response: Response, *, search: bool) -> dict[str, Family]:
    """The families that `wanted` names, by their full names. Only a `search` may have several."""
    texts = [wanted] if isinstance(wanted, str) else list(wanted) if isinstance(wanted, list | tuple) else []
    if not texts or not all(isinstance(text, str) for text in texts):
        raise MixsiftError(f"family must be a name such as 'binomial(probit)', or a list of names, not {wanted!r}.")
    texts = [each for text in texts for each in (_automatic(response, search) if text == "auto" else [text])]
    pairs = dict.fromkeys(pair for text in texts for pair in _expand(text))
    if len(pairs) > 1 and not search:
        raise MixsiftError(f"fit takes one family, but {wanted!r} names {len(pairs)}. Use select to rank them.")
    families = [FAMILIES[kind](response, link) for kind, link in pairs]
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


def _expand(text: str) -> list[tuple[str, str]]:
    match = re.fullmatch(r"""(\w+)(?:\((?:link=)?["']?([\w*]*)["']?\))?""", "".join(text.split()).lower())
    kind, link = match.groups() if match else (text, None)
    if kind == "count" and not link:
        return [(each, "log") for each in _COUNTS]
    if kind not in FAMILIES:
        raise unknown("family", text, [*FAMILIES, "count", "auto"])
    links = FAMILIES[kind].links
    if link and link not in (*links, "*"):
        raise unknown(f"link for {kind} called", link, links)
    return [(kind, each) for each in (links if link == "*" else [link or links[0]])]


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
