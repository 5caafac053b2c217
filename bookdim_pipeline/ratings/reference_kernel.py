"""A NumPy Gibbs update for any rank. The Numba kernel is tested against it."""

import numpy as np
from numpy.typing import NDArray

from bookdim_pipeline.ratings.data import Floats32, Ints32
from bookdim_pipeline.ratings.kernels import derive_row_seed, sample_standard_normal


def sample_rows(
    indptr: NDArray[np.int64],
    indices: Ints32,
    data: Floats32,
    factors: Floats32,
    fixed: Floats32,
    constant_column: int,
    prior_mean: Floats32,
    precision: Floats32,
    noise_precision: float,
    noise_scale: float,
    seed: np.uint64,
    conditional_mean: Floats32,
) -> NDArray[np.float64]:
    """Resample each coordinate of `factors` in place from its Gaussian conditional distribution.

    Args:
        indptr, indices, data: The centred ratings, in CSR form with a row per row of `factors`.
        factors: The factor matrix to update.
        fixed: The other factor matrix, with a row per CSR column.
        constant_column: The column of `factors` that holds 1 and is not updated.
        prior_mean: The prior mean of each element of `factors`.
        precision: The prior precision of each column of `factors`.
        noise_precision: The precision of the rating noise.
        noise_scale: 1 to sample, or 0 to take the conditional mean.
        seed: The seed from which each row's seed is derived.
        conditional_mean: Receives the conditional mean of each element of `factors`.

    Returns:
        Each row's sum of squared residuals, minus its sum of squared ratings.
    """
    errors = np.zeros(len(factors))
    for row in range(len(factors)):
        entry_slice = slice(indptr[row], indptr[row + 1])
        design = fixed[indices[entry_slice]].astype(float)
        residuals = data[entry_slice] - design @ factors[row]
        row_seed = np.uint64(derive_row_seed(seed, row))
        conditional_mean[row, constant_column] = factors[row, constant_column]
        for k in np.delete(np.arange(factors.shape[1]), constant_column):
            x = design[:, k]
            residuals += x * factors[row, k]
            variance = 1 / (precision[k] + noise_precision * x @ x)
            weighted_mean = precision[k] * prior_mean[row, k] + noise_precision * x @ residuals
            conditional_mean[row, k] = weighted_mean * variance
            noise = noise_scale * np.sqrt(variance) * sample_standard_normal(row_seed, k)
            factors[row, k] = conditional_mean[row, k] + noise
            residuals -= x * factors[row, k]
        errors[row] = residuals @ residuals - data[entry_slice] @ data[entry_slice]
    return errors
