"""Scores of one set of vectors, from the eigenvalues of its Gram matrix."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import xlogy

from bookdim_pipeline.core.linalg import normalize_rows
from bookdim_pipeline.core.types import Floats

DRAW_COUNT = 64  # leaves a Monte Carlo error under a fifth of the sampling error
_LOG_SHIFTS = np.arange(-60.0, 61.0)  # steps of 1 leave the trapezoid rule an error near 1e-8
MIN_COMPILED_DRAWS = 4  # the compiled solver always fills all its SIMD lanes
_uses_compiled_solver = ContextVar("uses_compiled_solver", default=False)


@contextmanager
def use_compiled_solver() -> Iterator[None]:
    """Compute this thread's eigenvalues with `core.eigensolver` instead of LAPACK.

    It is several times as fast, but Numba takes a second to load, which a query does not recover.
    """
    token = _uses_compiled_solver.set(True)
    try:
        yield
    finally:
        _uses_compiled_solver.reset(token)


def _should_use_compiled_solver(draw_count: int) -> bool:
    return draw_count >= MIN_COMPILED_DRAWS and _uses_compiled_solver.get()


def compute_gram_matrix(vectors: ArrayLike) -> Floats:
    rows = np.asarray(vectors, np.float64)
    return rows @ rows.T


def compute_eigenvalues(gram: Floats, draws: NDArray[np.intp]) -> Floats:
    """Return the eigenvalues of each draw. A row of `draws` holds one draw's indices in `gram`."""
    if _should_use_compiled_solver(len(draws)):
        from bookdim_pipeline.core.eigensolver import solve_eigenvalues

        return _zero_small_eigenvalues(solve_eigenvalues(gram[None], draws))
    return _zero_small_eigenvalues(np.linalg.eigvalsh(_take_submatrices(gram, draws)))


def _compute_stack_eigenvalues(grams: Floats) -> Floats:
    """Return the ascending eigenvalues of each matrix in the stack `grams`."""
    if _should_use_compiled_solver(len(grams)):
        from bookdim_pipeline.core.eigensolver import solve_eigenvalues

        return solve_eigenvalues(grams, np.tile(np.arange(grams.shape[1]), (len(grams), 1)))
    return np.linalg.eigvalsh(grams)


def _take_submatrices(gram: Floats, draws: NDArray[np.intp]) -> Floats:
    return gram.take(draws[:, :, None] * len(gram) + draws[:, None, :])


def _zero_small_eigenvalues(values: NDArray[np.floating]) -> Floats:
    """Zero the eigenvalues at rounding-error level, which the square root would amplify."""
    return np.where(values > 1e-13 * values[:, -1:], values, 0.0)


def compute_shannon_entropy(weights: Floats) -> Floats:
    probabilities = weights / weights.sum(axis=-1, keepdims=True)
    return np.asarray(
        -(probabilities * np.log(np.where(probabilities > 0, probabilities, 1))).sum(axis=-1)
    )


def compute_draw_entropies(gram: Floats, draws: NDArray[np.intp]) -> Floats:
    return compute_shannon_entropy(np.sqrt(compute_eigenvalues(gram, draws)))


def compute_leave_one_out_entropies(gram: Floats, draws: NDArray[np.intp]) -> Floats:
    """Return each draw's entropy without each of its reviews, from one decomposition per draw.

    Entropy is ln S - T / S, with S = sum(s) and T = sum(s ln s). Both are integrals over a shift
    x of ln det(1 + G / x), and dropping row i multiplies that determinant by x inv(G + x)[i, i].
    """
    values, vectors = np.linalg.eigh(_take_submatrices(gram, draws))
    values = _zero_small_eigenvalues(values)[:, :, None]
    shifts = np.exp(_LOG_SHIFTS)
    ratio, complement = (
        vectors**2 @ (numerator / (values + shifts)) for numerator in (shifts, values)
    )
    log_determinant_change = np.log(ratio)
    np.log1p(-complement, out=log_determinant_change, where=complement < 0.5)
    log_determinant_change *= np.sqrt(shifts) / (2 * np.pi)
    singular_values = np.sqrt(values)
    singular_value_sum = singular_values.sum(axis=1) + log_determinant_change.sum(axis=2)
    weighted_log_sum = xlogy(singular_values, singular_values).sum(
        axis=1
    ) + log_determinant_change @ (1 + _LOG_SHIFTS / 2)
    return np.asarray(np.log(singular_value_sum) - weighted_log_sum / singular_value_sum)


def entropy(vectors: ArrayLike) -> float:
    """Compute the article's score: the Shannon entropy of the normalized singular values.

    Args:
        vectors: A matrix with one row per review. The rows are neither centred nor rescaled.

    Returns:
        The entropy in nats, between 0 and the logarithm of the row count.

    Raises:
        ValueError: `vectors` is not a numeric matrix.

    Example:
        >>> round(api.entropy([[1.0, 0.0], [0.0, 1.0]]), 3)
        0.693
    """
    gram = compute_gram_matrix(vectors)
    return float(compute_draw_entropies(gram, np.arange(len(gram))[None])[0])


def compute_order2_dimensions(gram: Floats) -> float:
    """Estimate 1 / sum(eigenvalue^2) of the population's kernel, without sample-size bias.

    The mean squared cosine over distinct pairs is unbiased for that sum at any n; the
    jackknife removes the first-order bias of taking its reciprocal.
    """
    row_count = len(gram)
    row_sums = (gram**2).sum(axis=1) - np.diag(gram) ** 2
    mean_squared_cosine = row_sums.sum() / (row_count * (row_count - 1))
    leave_one_out_means = (row_sums.sum() - 2 * row_sums) / ((row_count - 1) * (row_count - 2))
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(
            max(
                row_count / mean_squared_cosine
                - (row_count - 1) * np.mean(1 / leave_one_out_means),
                1.0,
            )
        )


def count_significant_directions(vectors: Floats, null_count: int = 9) -> int:
    """Count the leading components above `null_count` permuted copies (Horn's parallel analysis)."""
    centred_vectors = vectors - vectors.mean(axis=0)
    # Without normalization, a single outlying review would count as a direction.
    centred_vectors = normalize_rows(centred_vectors, epsilon=1e-6)
    permuted_matrices = centred_vectors.astype(np.float32).take(
        _build_permutations(*centred_vectors.shape, null_count)
    )
    grams = permuted_matrices @ permuted_matrices.transpose(0, 2, 1)
    spectra = _compute_stack_eigenvalues(grams.astype(float))[:, ::-1]
    return int(np.cumprod(spectra[0] > spectra[1:].max(axis=0) + 1e-4).sum())


@lru_cache(maxsize=4)
def _build_permutations(
    row_count: int, column_count: int, permutation_count: int
) -> NDArray[np.intp]:
    """Return a matrix's flat indices, then `permutation_count` copies with each column permuted.

    All draws can share one set of permutations, because their row order is random.
    """
    indices = np.arange(row_count * column_count).reshape(row_count, column_count)
    rng = np.random.default_rng(0)
    return np.stack([indices, *(rng.permuted(indices, axis=0) for _ in range(permutation_count))])


def sample_balanced_draws(
    row_count: int, draw_size: int, draw_count: int, rng: np.random.Generator
) -> NDArray[np.intp]:
    """Sample at least `draw_count` draws of `draw_size` indices, or one if `row_count == draw_size`.

    The draws are consecutive slices of random permutations, so all indices are about equally frequent.
    """
    if row_count == draw_size:
        return np.arange(row_count)[None]
    draws_per_permutation = -(-row_count // draw_size)
    permutation_count = -(-draw_count // draws_per_permutation)
    permutations = np.stack([rng.permutation(row_count) for _ in range(permutation_count)])
    wrapped_columns = np.arange(draws_per_permutation * draw_size) % row_count
    return permutations[:, wrapped_columns].reshape(-1, draw_size)


def estimate_mean_entropy(
    gram: Floats, draw_size: int, rng: np.random.Generator, draw_count: int = DRAW_COUNT
) -> float:
    """Return the mean entropy of about `draw_count` balanced draws of `draw_size` reviews."""
    return float(
        compute_draw_entropies(
            gram, sample_balanced_draws(len(gram), draw_size, draw_count, rng)
        ).mean()
    )
