"""Well-conditioned columns for statsmodels, whose optimisers depend on the predictors' scales."""

import numpy as np


def orthogonal(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`matrix` @ B, whose columns are orthogonal with mean square 1, and B, which turns its coefficients back."""
    basis, triangle = np.linalg.qr(matrix)
    root = np.sqrt(len(matrix))
    return basis * root, np.linalg.inv(triangle) * root
