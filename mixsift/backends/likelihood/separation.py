"""Separation: moves of the coefficients that raise the likelihood without end."""

import numpy as np

from mixsift.backends.likelihood.row_surface import RowSurface
from mixsift.backends.likelihood.surface import Optimum
from mixsift.formulas.terms import OF_ZEROS

_FLAT = 0.02
"""At a separated limit the curvature along the move is about the likelihood left to gain: far below this."""
_LEVEL = 1e-4
_DECIDED = 2.0
"""Every link puts a row whose probability is within 10⁻⁵ of 1 further out than this."""


def unbounded_directions(surface: RowSurface, optimum: Optimum) -> np.ndarray | None:
    """The moves of separation or else, in a sub-model, those along which it has run to a limit."""
    found = separating_directions(surface, optimum)
    # A sub-model of zeros can also take from the mean all the rows that would fix one of its coefficients.
    first = 0 if set(OF_ZEROS) & set(surface.family.parts) else len(surface.family.logits)
    own = np.flatnonzero(surface.free[: surface.n_beta] & (surface.coefficients[:, 1] >= first))
    if found is not None or not len(own) or not optimum.converged:
        return found
    curvatures, axes = np.linalg.eigh(optimum.hessian[np.ix_(own, own)])
    directions = np.zeros((len(optimum.x), (curvatures < _LEVEL).sum()))
    directions[own] = np.where(np.abs(axes) > 1e-3, axes, 0)[:, curvatures < _LEVEL]
    return np.linalg.qr(directions).Q if directions.size else None


def separating_directions(surface: RowSurface, optimum: Optimum) -> np.ndarray | None:
    """An orthonormal basis (x, k) of the moves that the data leave undetermined, or None if not separated.

    Rows that the fit has not decided must stay where they are under a separating move. If they pin
    every coefficient there is none. Otherwise a linear programme finds which of the other rows can be
    pushed out; the moves that leave all the rest alone are the result.
    """
    family = surface.family
    linear = np.flatnonzero(surface.free[: surface.n_beta + surface.n_thresholds])
    if not len(linear) or not optimum.value < np.inf:
        return None
    if optimum.converged and np.linalg.eigvalsh(optimum.hessian[np.ix_(linear, linear)])[0] > _FLAT:
        return None
    row, on_eta, on_extra, exact = family.constraints()
    columns, channels = surface.coefficients[linear[linear < surface.n_beta]].T
    matrix = np.hstack(
        [on_eta[:, channels] * surface.bench.layout.restore(surface.pool.rows[columns]).T[row], on_extra]
    )
    slack = np.einsum("jk,kj->j", on_eta, surface.linear_predictor(optimum.x)[:, row])
    slack += on_extra @ optimum.x[surface.n_beta : surface.n_beta + surface.n_thresholds]
    decided = ~exact & (slack > _DECIDED)
    moves = _null_space(matrix[~decided])
    if not moves.size:
        return None
    decided[decided] = _separable(matrix[decided] @ moves, moves.T @ optimum.x[linear])
    if not decided.any():
        return None
    moves = _null_space(matrix[~decided])
    directions = np.zeros((len(optimum.x), moves.shape[1]))
    directions[linear] = moves
    return directions if moves.size else None


def _null_space(matrix: np.ndarray) -> np.ndarray:
    padded = np.vstack([matrix, np.zeros((matrix.shape[1],) * 2)])
    _, sizes, directions = np.linalg.svd(np.linalg.qr(padded, mode="r"))
    return np.asarray(directions[sizes <= 1e-9 * sizes[0]].T)


def _separable(matrix: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """The largest set of rows that some d makes positive while `matrix` d has no negative entry."""
    lengths = np.linalg.norm(matrix, axis=1)
    moved = lengths > 1e-8
    if (matrix[moved] @ guess > 0).all():
        return moved
    from scipy import sparse
    from scipy.optimize import linprog

    distinct, which = np.unique(np.round(matrix[moved] / lengths[moved, None], 10), axis=0, return_inverse=True)
    count, size = distinct.shape
    gains = np.r_[np.zeros(size), -np.ones(count)]
    limits = sparse.hstack([sparse.csr_array(-distinct), sparse.eye_array(count)])
    for reach in (1e6, 1e4, 1e2):  # A long reach finds thin margins, but can defeat the solver.
        found = linprog(gains, limits, np.zeros(count), bounds=[(-reach, reach)] * size + [(0, 1)] * count)
        if found.success:
            moved[moved] = found.x[size:][which.ravel()] > 0.5
            return moved
    raise np.linalg.LinAlgError("the test for separation has no solution")
