"""One part of a model, dressed as a family whose mean it is, so that whatever predicts a mean can predict it."""

from typing import Any

import numpy as np

from mixsift.families.base import Family
from mixsift.families.links import LINKS

_MEANINGS = {
    "mean": "means of the response, apart from the zeros of {zeros}()",
    "zi": "probabilities of a structural zero",
    "hurdle": "probabilities of a zero",
    "disp": "values of the parameter that disp() models",
}


def predictable_parts(family: Family) -> list[str]:
    return ["mean", *(part for part in family.parts if part in _MEANINGS)]


class PartView:
    """A sub-model's value or its linear predictor, or the mean apart from zeros. All else is the family's."""

    categorical = gives_probabilities = mean_is_inverse_link = False

    def __init__(self, family: Family, part: str, on_link: bool) -> None:
        self._family, self._channel = family, ("mean", *family.parts).index(part)
        own = {"mean": family.mean_link, "disp": LINKS["log"]}.get(part, LINKS["logit"])
        self.mean_link = (LINKS["identity"] if on_link else own)._replace(normal_shift=None)
        self._on_link = on_link
        meaning = _MEANINGS[part].format(zeros=family.parts[0])
        self.meaning = f"values of the linear predictor of {part}()" if on_link else meaning

    def mean(self, eta: np.ndarray, extra: np.ndarray) -> np.ndarray:
        own = eta[self._channel][None]
        if self._on_link:
            return own
        if not self._channel:
            return self._family.mean_apart_from_zeros(eta, extra)
        return np.asarray(self.mean_link.support.back(own))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._family, name)
