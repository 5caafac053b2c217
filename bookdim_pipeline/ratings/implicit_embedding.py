"""A low-rank embedding of implicit feedback: the binary reader-by-book rating matrix."""

import numpy as np
from numpy.typing import NDArray

from bookdim_pipeline.core.linalg import normalize_rows
from bookdim_pipeline.ratings.data import Floats32, Ratings

COMPONENT_COUNT = 48
OVERSAMPLING = 16
ITERATION_COUNT = 4
READER_DAMPING = 20


def compute_implicit_embedding(ratings: Ratings) -> Floats32:
    """Return a unit vector for each book, from a truncated SVD of the binary rating matrix.

    The reader-by-book matrix is normalized by degree, and its leading right singular vectors
    are computed by randomized subspace iteration.
    """
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):  # Fixes the summation order on any number of cores.
        return _run_subspace_iteration(ratings)


def _run_subspace_iteration(ratings: Ratings) -> Floats32:
    degrees = ratings.by_reader.row_lengths[:, None]
    # A reader of one book has no co-occurrences. Damping stops short histories from dominating.
    reader_weights = ((degrees > 1) / (degrees + READER_DAMPING)).astype(np.float32)
    book_weights = (np.maximum(ratings.by_book.row_lengths, 1) ** -0.5).astype(np.float32)[:, None]
    shape = (ratings.n_books, COMPONENT_COUNT + OVERSAMPLING)
    basis = np.random.default_rng(0).standard_normal(shape, np.float32)
    for _ in range(ITERATION_COUNT):
        basis *= book_weights
        reader_basis = ratings.by_reader.sum_embeddings(basis)
        reader_basis *= reader_weights
        basis = ratings.by_book.sum_embeddings(reader_basis)
        del reader_basis  # Lowers the peak memory.
        basis *= book_weights
        eigenvalues, eigenvectors = np.linalg.eigh((basis.T @ basis).astype(float))
        # Orthonormalize the basis. Columns beyond the numerical rank become zero.
        is_nonzero = eigenvalues > 1e-5 * eigenvalues[-1]
        scale = np.where(is_nonzero, np.maximum(eigenvalues, 1e-30) ** -0.5, 0)
        basis = basis @ (eigenvectors * scale)[:, ::-1].astype(np.float32)
    return normalize_rows(basis[:, :COMPONENT_COUNT])


def build_reader_features(embedding_sums: Floats32, rating_counts: NDArray[np.integer]) -> Floats32:
    """Return the regressors of the reader prior, from the sum of each reader's book embeddings."""
    return _append_count_and_intercept(normalize_rows(embedding_sums), rating_counts)


def build_book_features(ratings: Ratings) -> Floats32:
    """Return the regressors of the book prior: embedding, log count, intercept, genres and age."""
    features = _append_count_and_intercept(ratings.implicit_embedding, ratings.by_book.row_lengths)
    return np.column_stack([features, ratings.side_features])


def _append_count_and_intercept(vectors: Floats32, rating_counts: NDArray[np.integer]) -> Floats32:
    log_counts = np.log1p(rating_counts, dtype=np.float32) / 4
    return np.column_stack([vectors, log_counts, np.ones_like(log_counts)])
