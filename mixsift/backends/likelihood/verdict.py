"""How a fit ended: its status, and the reason in the user's words."""

import dataclasses

import numpy as np

from mixsift.backends.likelihood.surface import Optimum, Surface
from mixsift.backends.notes import SPLIT_MODE, groups_of, separation_note, singular_note
from mixsift.errors import MixsiftError
from mixsift.model.estimate import Estimate

_UNIDENTIFIED = 1e-4


def judged(surface: Surface, optimum: Optimum) -> Estimate:
    """The estimate with its status. A fit that failed raises `MixsiftError` with the reason."""
    if surface.has_split_mode(optimum.x):
        raise MixsiftError(SPLIT_MODE)
    surface.require_optimum(optimum)
    estimate, notes = surface.estimate(optimum), boundary_notes(surface, optimum.x)
    if limit := surface.limit_note(optimum.x):
        notes.append(limit)
    singular = bool(surface.structure.deficient(surface.theta(optimum.x)))
    if surface.runs_away(optimum.x):
        everything = tuple(range(len(estimate.vcov)))
        estimate = dataclasses.replace(estimate, vcov=estimate.vcov * np.nan, separated=everything)
        names = groups_of(surface.structure.blocks)
        notes.insert(0, f"separation: the outcome hardly varies within {names}, so no estimate is reliable")
    elif estimate.separated:
        notes.insert(0, separation_note(surface.problem.separated_terms(surface.model, estimate.separated)))
    elif not singular and _unidentified(surface, optimum):
        notes.append("the data cannot tell the variance parameters apart, so other values of them fit equally well")
    status = "separated" if estimate.separated else "singular" if notes else "ok"
    return dataclasses.replace(estimate, status=status, note="; ".join(notes), singular=singular)


def boundary_notes(surface: Surface, x: np.ndarray) -> list[str]:
    """What it means that x is at a boundary."""
    deficient, extras = surface.structure.deficient(surface.theta(x)), surface.family.extras
    at_zero = (surface.on_boundary & (x == 0))[~surface.in_theta & (surface.owner < 0)]
    notes = [each.boundary for each, is_zero in zip(extras, at_zero, strict=False) if is_zero]
    return [singular_note(deficient), *notes] if deficient else notes


def _unidentified(surface: Surface, optimum: Optimum) -> bool:
    """Whether the likelihood is flat along some move of the variance parameters."""
    size = surface.structure.n_theta
    if not size:
        return False
    own = np.flatnonzero(surface.owner < 0)
    scale = np.sqrt(np.diag(surface.metric(optimum.x))[own])
    scaled = optimum.hessian[np.ix_(own, own)] / scale / scale[:, None]
    lengths = np.sqrt(np.diag(scaled))
    return bool(lengths.min() < 1e-2 or np.linalg.eigvalsh(scaled / lengths / lengths[:, None])[0] < _UNIDENTIFIED)
