"""Whether the fixed and random effects can reproduce the response, so that the likelihood has no maximum."""

import numpy as np

from mixsift.backends.likelihood.surface import Surface

_DENSE_ROWS = 400


def spans_the_rows(surface: Surface) -> bool:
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


def spans_response(surface: Surface, y: np.ndarray, tolerance: float) -> bool:
    """Whether least squares on the mean's columns of X and Z leaves y a root mean square below `tolerance`."""
    from scipy import sparse
    from scipy.sparse.linalg import lsqr

    design, structure = surface.problem.design, surface.structure
    own = [at for at in surface.pool.position[""].values() if surface.active[at]]
    parts = [sparse.csr_array(surface.bench.layout.restore(surface.pool.rows[own]).T)]
    for block, placed in zip(structure.blocks, structure.placed, strict=True):
        places = np.arange(design.n), design.variables.group(block.group).codes
        parts += [
            sparse.csr_array((z, places)) for z in placed.to_user.T @ design.rows(block.columns) if not block.part
        ]
    matrix = sparse.hstack(parts, "csr")
    matrix = matrix / np.sqrt(np.maximum(matrix.power(2).sum(axis=0), 1e-300))
    left = y - matrix @ lsqr(matrix, y, atol=1e-13, btol=1e-13, conlim=0, iter_lim=2000)[0]
    return bool(np.sqrt(np.mean(left**2)) < tolerance)
