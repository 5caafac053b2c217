"""Linear algebra helpers that several packages share."""

import numpy as np
from numpy.typing import NDArray


def normalize_rows[T: np.floating](rows: NDArray[T], epsilon: float = 1e-12) -> NDArray[T]:
    """Scale each row to unit length. `epsilon` is added to the norm, so a zero row stays zero."""
    return np.asarray(rows / (np.linalg.norm(rows, axis=-1, keepdims=True) + epsilon))
