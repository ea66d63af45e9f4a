"""Weighted cross-products of many columns, which are usually the indicators of a wide factor."""

import numpy as np

_SPARSE_SHARE, _SAMPLED_ROWS = 0.05, 101


def weighted_gram(columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """X W X', for `columns` X (P, n). A centred indicator is sparse once its usual value is taken out."""
    from scipy import sparse

    usual = np.median(columns[:, :: max(len(weights) // _SAMPLED_ROWS, 1)], axis=1)
    unusual = columns != usual[:, None]
    if np.count_nonzero(unusual) > _SPARSE_SHARE * unusual.size:
        return np.asarray((columns * weights) @ columns.T)
    column, row = np.divmod(np.flatnonzero(unusual), len(weights))
    rest = sparse.csr_array((columns[column, row] - usual[column], (column, row)), shape=columns.shape)
    mixed = np.outer(rest @ weights + 0.5 * weights.sum() * usual, usual)
    return np.asarray((rest @ sparse.diags_array(weights) @ rest.T).toarray() + mixed + mixed.T)
