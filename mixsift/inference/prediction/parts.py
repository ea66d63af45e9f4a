"""Predictions of one part of a model, such as the probability of a structural zero."""

from dataclasses import replace

from mixsift.errors import MixsiftError, listing
from mixsift.families.views import predictable_parts
from mixsift.formulas.terms import OF_ZEROS
from mixsift.inference.fitted import Fitted


def seen_through(fit: Fitted, part: str | None, scale: str, interval: object = None) -> tuple[Fitted, str]:
    """A fit, and a scale, whose prediction is that of `part` on `scale`. Without a part they are as given."""
    if part is None:
        return fit, scale
    if part not in (known := predictable_parts(fit.likelihood)):
        raise MixsiftError(f"{fit.formula} has no part {part!r} to predict. It has {listing(map(repr, known))}.")
    if part == "mean" and (scale == "link" or not set(OF_ZEROS) & set(fit.likelihood.parts)):
        return fit, scale
    if interval == "prediction":
        raise MixsiftError("A prediction interval is for the whole response. With part=, use interval='confidence'.")
    return replace(fit, seen=(part, scale == "link")), "response" if scale == "link" else scale


def meaning_of_part(fit: Fitted) -> str:
    """What a fit from `seen_through` predicts, if that is not the response."""
    return str(getattr(fit.likelihood, "meaning", ""))
