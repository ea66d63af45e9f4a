"""How a fit ended: its status, and the reason in the user's words."""

import dataclasses

import numpy as np

from mixsift.backends.likelihood.gaussian_surface import GaussianSurface
from mixsift.backends.likelihood.surface import Optimum, Surface
from mixsift.backends.notes import EXACT_EFFECTS, EXACT_FIT, NOT_CONVERGED, groups_of, separation_note, singular_note
from mixsift.backends.protocol import Estimate
from mixsift.errors import MixsiftError

_DENSE_ROWS = 400
_ROUNDING = 1e-11
_UNIDENTIFIED = 1e-4
_BEYOND_ROUNDING = 1e7
"""With effects this many times the residual SD, H has lost its identity to rounding."""


def judged(surface: Surface, optimum: Optimum) -> Estimate:
    """The estimate with its status. A fit that failed raises `MixsiftError` with the reason."""
    _require_optimum(surface, optimum)
    estimate, notes = surface.estimate(optimum), boundary_notes(surface, optimum.x)
    singular = bool(surface.theta(surface.on_boundary & (optimum.x == 0)).any())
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
    """What it means that entries of x are at zero."""
    at_zero, structure, notes = surface.on_boundary & (x == 0), surface.structure, []
    zero_theta = surface.theta(at_zero)
    if zero_theta.any():
        blocks = zip(structure.blocks, structure.placed, strict=True)
        notes.append(singular_note(block for block, placed in blocks if zero_theta[placed.theta].any()))
    if at_zero.sum() > zero_theta.sum():
        notes.append(surface.problem.families[surface.model.family].boundary)
    return notes


def _require_optimum(surface: Surface, optimum: Optimum) -> None:
    if isinstance(surface, GaussianSurface):
        n = surface.problem.design.n
        if _spans_the_rows(surface):
            raise MixsiftError(
                f"The model's effects can fit all {n:,} rows exactly, which leaves no residual variance."
            )
        if not optimum.value < np.inf or not surface.triangle(optimum.x)[-1, -1] > _ROUNDING * np.sqrt(n):
            raise MixsiftError(EXACT_FIT)
        if np.abs(optimum.x).max(initial=0) > (_BEYOND_ROUNDING if optimum.converged else 1e4) or _spans_y(surface):
            raise MixsiftError(EXACT_EFFECTS)
    if (surface.points == 1 or not optimum.converged) and surface.runs_away(optimum.x):
        raise MixsiftError(
            "The random effects predict nearly every outcome, so their variance grows beyond where the likelihood "
            "can be approximated. Fit a simpler model, or use backend='pymc'."
        )
    above_certainty = not isinstance(surface, GaussianSurface) and surface.constant - optimum.value > 1e-3
    if not optimum.converged or above_certainty:
        raise MixsiftError(NOT_CONVERGED)


def _spans_the_rows(surface: GaussianSurface) -> bool:
    """Whether X and Z together have a rank of n. The likelihood then rises, or is level, as σ goes to zero."""
    design, structure = surface.problem.design, surface.structure
    if surface.active.sum() + structure.vector_size < design.n:
        return False
    groups = [design.variables.group(block.group) for block in structure.blocks]
    if design.n > _DENSE_ROWS:
        effects = len(structure.effects.pairs)
        return not groups or (structure.n_factors == 1 and bool(np.bincount(groups[0].codes).max() <= effects))
    rows = [surface.bench.layout.restore(surface.pool.rows[surface.active])]
    for block, group in zip(structure.blocks, groups, strict=True):
        member = group.codes == np.arange(len(group.levels))[:, None]
        rows += [member * z / np.abs(z).max() for z in design.rows(block.columns)]
    return bool(np.linalg.matrix_rank(np.vstack(rows)) == design.n)


def _spans_y(surface: GaussianSurface) -> bool:
    """Whether the response is a combination of the columns of X and Z. The likelihood then has no maximum.

    With huge variances the penalised residuals are those of least squares, which clears nearly every model at once.
    """
    design, structure = surface.problem.design, surface.structure
    if not structure.n_theta or surface.triangle(1e3 * structure.diagonal)[-1, -1] > 1e-2 * np.sqrt(design.n):
        return False
    from scipy import sparse
    from scipy.sparse.linalg import lsqr

    parts = [sparse.csr_array(surface.bench.layout.restore(surface.pool.rows[surface.active]).T)]
    for block, placed in zip(structure.blocks, structure.placed, strict=True):
        places = np.arange(design.n), design.variables.group(block.group).codes
        parts += [sparse.csr_array((z, places)) for z in placed.to_user.T @ design.rows(block.columns)]
    matrix = sparse.hstack(parts, "csr")
    matrix = matrix / np.sqrt(np.maximum(matrix.power(2).sum(axis=0), 1e-300))
    y = surface.bench.layout.restore(surface.kernel.products.y)
    left = y - matrix @ lsqr(matrix, y, atol=1e-13, btol=1e-13, conlim=0, iter_lim=2000)[0]
    return bool(np.sqrt(np.mean(left**2)) < 1e-9 + 1e-15 * abs(surface.centre) / surface.spread)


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
