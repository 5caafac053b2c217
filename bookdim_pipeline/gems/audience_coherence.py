"""A test of whether the readers who like a book resemble each other as a real audience does.

People who find the same little-read book have other reading in common. The accounts of a ring
with realistic histories are either unrelated, or near-duplicates of each other.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from bookdim_pipeline.core.linalg import normalize_rows
from bookdim_pipeline.gems.screening import remove_popularity_axes
from bookdim_pipeline.ratings.config import LIKE_STARS
from bookdim_pipeline.ratings.data import Floats32, Ratings
from bookdim_pipeline.ratings.kernels import jit_serial

MIN_HISTORY_LENGTH = 3  # Including the book under test.
# Both are in standard deviations under independent readers.
MIN_Z_SCORE = 2.5
MAX_PAIR_SIMILARITY = 2.0  # Clipping stops a few similar accounts from deciding the test.
MIN_MEAN_SIMILARITY = 0.04
MAX_TESTED_LIKES = 200  # A few accounts cannot dominate a book with more likes.
# An embedding of few ratings memorizes each book's readers, who then look similar. Up to this
# size, each of FOLD_COUNT folds of books is tested in an embedding that was fitted without it.
MAX_CROSS_FITTED_RATINGS = 200_000
FOLD_COUNT = 8
SIGNATURE_LENGTH = 64
MIN_DUPLICATE_JACCARD = 0.25
# Genuine readers of a small niche overlap too, but each with only a few of the other likers.
MIN_DUPLICATE_COUNT = 4
MIN_DUPLICATE_FRACTION = 0.25
MIN_DUPLICATE_HISTORY_LENGTH = 20  # Shorter histories often overlap by chance.


def detect_coherent_audiences(ratings: Ratings) -> NDArray[np.bool_]:
    """Flag each book whose likers are more similar to each other than random readers are.

    The similarity of two likers is the dot product of their centred taste vectors, which omit the
    book itself. A liker whose history nearly duplicates several other likers' has similarity 0.
    """
    if len(ratings) > MAX_CROSS_FITTED_RATINGS:
        return _test_audiences(ratings, ratings.implicit_embedding)
    is_coherent = np.zeros(ratings.n_books, bool)
    for fold in range(min(FOLD_COUNT, ratings.n_books)):
        train = ratings.filter_rows(ratings.books % FOLD_COUNT != fold)
        if not len(train):
            continue
        embedding = remove_popularity_axes(train, train.by_book.row_lengths.astype(float))
        is_coherent[fold::FOLD_COUNT] = _test_audiences(ratings, embedding)[fold::FOLD_COUNT]
    return is_coherent


def _test_audiences(ratings: Ratings, embedding: Floats32) -> NDArray[np.bool_]:
    """Flag the coherent audiences, with tastes that are sums of rows of `embedding`."""
    history_lengths = ratings.by_reader.row_lengths
    is_tested = history_lengths >= MIN_HISTORY_LENGTH
    if not is_tested.any():
        return np.zeros(ratings.n_books, bool)
    with threadpool_limits(1, "blas"):  # Fixes the summation order on any number of cores.
        embedding = _whiten_embedding(ratings, embedding, history_lengths * is_tested)
        taste_sums = ratings.by_reader.sum_embeddings(embedding)
        mean_taste, covariance = _compute_moments(taste_sums, history_lengths * is_tested)
    rng = np.random.default_rng(0)
    signatures = _compute_minhash_signatures(
        ratings.by_reader.indptr,
        ratings.by_reader.indices,
        rng.integers(2**32, size=ratings.n_books, dtype=np.uint32),
        rng.integers(2**32, size=SIGNATURE_LENGTH, dtype=np.uint32) | np.uint32(1),
    )
    # For independent readers, a pair's similarity has mean 0 and this standard deviation.
    null_std = float(np.sqrt(np.square(covariance).sum()))
    like_counts, similarity_sums = _sum_liker_similarities(
        *ratings.by_book,
        history_lengths,
        signatures,
        taste_sums,
        mean_taste,
        embedding,
        MAX_PAIR_SIMILARITY * null_std,
    )
    pair_counts = like_counts * (like_counts - 1) / 2
    thresholds = np.maximum(
        MIN_Z_SCORE * null_std * np.sqrt(pair_counts), MIN_MEAN_SIMILARITY * pair_counts
    )
    return np.asarray((similarity_sums > thresholds) | (like_counts > MAX_TESTED_LIKES))


def _whiten_embedding(
    ratings: Ratings, embedding: Floats32, reader_weights: NDArray[np.integer]
) -> Floats32:
    """Return the centred `embedding`, in a basis that roughly whitens the readers' tastes.

    Without whitening, a few broad genres would make random readers look similar.
    """
    book_weights = (ratings.by_book.row_lengths / len(ratings)).astype(np.float32)
    embedding = (embedding - book_weights @ embedding) * embedding.any(axis=1, keepdims=True)
    _, covariance = _compute_moments(ratings.by_reader.sum_embeddings(embedding), reader_weights)
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    is_nonzero = eigenvalues > 1e-6
    scales = is_nonzero / np.sqrt(np.maximum(eigenvalues, 1e-6))
    return np.asarray(embedding @ (eigenvectors * scales).astype(np.float32))


def _compute_moments(
    taste_sums: Floats32, reader_weights: NDArray[np.integer]
) -> tuple[Floats32, Floats32]:
    """Return the weighted mean and covariance of the rows of `taste_sums`, at unit length."""
    weights = (reader_weights / reader_weights.sum()).astype(np.float32)
    tastes = normalize_rows(taste_sums)
    mean = weights @ tastes
    tastes -= mean
    tastes *= np.sqrt(weights)[:, None]
    return mean, tastes.T @ tastes


@jit_serial
def _compute_minhash_signatures(indptr: Any, books: Any, book_hashes: Any, multipliers: Any) -> Any:
    """Return the low byte of each reader's minimum book hash under each of `multipliers`."""
    signatures = np.empty((len(indptr) - 1, SIGNATURE_LENGTH), np.uint8)
    minima = np.empty(SIGNATURE_LENGTH, np.uint32)
    for reader in range(len(signatures)):
        minima[:] = 2**32 - 1
        for entry_index in range(indptr[reader], indptr[reader + 1]):
            book_hash = book_hashes[books[entry_index]]
            for k in range(SIGNATURE_LENGTH):
                minima[k] = min(minima[k], np.uint32(book_hash * multipliers[k]))
        for k in range(SIGNATURE_LENGTH):
            signatures[reader, k] = minima[k] & 255
    return signatures


@jit_serial
def _count_near_duplicates(reader: int, likers: Any, signatures: Any) -> int:
    duplicate_count = 0
    for other in likers:
        match_count = 0
        for k in range(SIGNATURE_LENGTH):
            match_count += signatures[reader, k] == signatures[other, k]
        if other != reader and match_count >= MIN_DUPLICATE_JACCARD * SIGNATURE_LENGTH:
            duplicate_count += 1
    return duplicate_count


@jit_serial
def _sum_liker_similarities(
    indptr: Any,
    readers: Any,
    stars: Any,
    history_lengths: Any,
    signatures: Any,
    taste_sums: Any,
    mean_taste: Any,
    embedding: Any,
    max_similarity: float,
) -> Any:
    """Return each book's liker count, capped at MAX_TESTED_LIKES + 1, and its sum over pairs."""
    book_count, width = embedding.shape
    like_counts = np.zeros(book_count, np.int64)
    similarity_sums = np.zeros(book_count)
    likers = np.empty(MAX_TESTED_LIKES + 1, np.int32)
    tastes = np.empty((MAX_TESTED_LIKES, width), np.float32)
    for book in range(book_count):
        like_count = 0
        for entry_index in range(indptr[book], indptr[book + 1]):
            reader = readers[entry_index]
            is_liker = stars[entry_index] >= LIKE_STARS and like_count < len(likers)
            if is_liker and history_lengths[reader] >= MIN_HISTORY_LENGTH:
                likers[like_count] = reader
                like_count += 1
        like_counts[book] = like_count
        if like_count > MAX_TESTED_LIKES:
            continue
        min_duplicate_count = max(MIN_DUPLICATE_COUNT, MIN_DUPLICATE_FRACTION * like_count)
        row = 0
        for reader in likers[:like_count]:
            if history_lengths[reader] >= MIN_DUPLICATE_HISTORY_LENGTH and (
                _count_near_duplicates(reader, likers[:like_count], signatures)
                >= min_duplicate_count
            ):
                continue
            squared_norm = np.float32(1e-6)
            for k in range(width):
                tastes[row, k] = taste_sums[reader, k] - embedding[book, k]
                squared_norm += tastes[row, k] * tastes[row, k]
            for k in range(width):
                tastes[row, k] = tastes[row, k] / np.sqrt(squared_norm) - mean_taste[k]
            for other_row in range(row):
                similarity = np.float32(0)
                for k in range(width):
                    similarity += tastes[row, k] * tastes[other_row, k]
                similarity_sums[book] += min(max(similarity, -max_similarity), max_similarity)
            row += 1
    return like_counts, similarity_sums
