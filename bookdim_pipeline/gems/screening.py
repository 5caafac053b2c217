"""A limit on the influence of raters with little history, such as a ring of fake accounts.

Each reader gets a history score. Of the ratings that give one book one high star level, those from
low-scoring readers count only up to a limit that grows with the number from the other readers.
A book with a very low site-wide rating count also has ratings dropped, lowest scores first.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import nbdtrik

from bookdim_pipeline.core.linalg import normalize_rows
from bookdim_pipeline.core.ranks import rank_within_groups
from bookdim_pipeline.core.types import Floats
from bookdim_pipeline.gems.features import STAR_LEVELS, count_star_levels, get_star_levels
from bookdim_pipeline.ratings.data import CsrMatrix, Floats32, Ints32, Ratings
from bookdim_pipeline.ratings.loading import RatingDataset

SCREENED_ENGINES = ("bayes",)  # Surprise reproduces the article, which uses every rating.
BESTSELLER_PERCENTILE = 98
MIN_BOOKS = 100  # With fewer books, the embedding cannot separate coherent and random histories.
SCORE_QUANTILES = (
    0.02,
    0.1,
    0.25,
    0.5,
)  # Over ratings. Each one is a threshold with its own limit.
LIMIT_QUANTILE = 0.99
MIN_LIMITED_STARS = 4  # Lower ratings cannot promote a book.
EXEMPT_RATING_COUNT = 80  # A few accounts cannot dominate a book with this many ratings.
MIN_LIMIT_FRACTION = 0.3
MAX_ACQUAINTANCES = (
    30  # Site-wide ratings of a book that are assumed to come from its author's acquaintances.
)
MINHASH_BANDS = 4
MINHASH_BAND_SIZE = 3


def screen_dataset(dataset: RatingDataset, engine: str) -> RatingDataset:
    """Return `dataset` with the ratings that `engine` is fitted on."""
    if engine not in SCREENED_ENGINES:
        return dataset
    return dataset._replace(ratings=screen_ratings(dataset.ratings, dataset.site_counts))


def screen_ratings(ratings: Ratings, site_counts: Floats | None = None) -> Ratings:
    """Return the ratings that count towards appeal. Every rated book keeps at least one.

    `site_counts` is each book's site-wide rating count, or NaN where the input has none.
    """
    if ratings.n_books < MIN_BOOKS:
        return ratings
    if site_counts is None:
        site_counts = np.full(ratings.n_books, np.nan)
    histograms = count_star_levels(ratings)
    total_rating_counts = np.fmax(site_counts, histograms.sum(axis=1))
    # replace() makes a shallow copy, so the sparse matrices that it caches are freed afterwards.
    scores = compute_history_scores(replace(ratings), total_rating_counts)
    history_lengths = ratings.by_reader.row_lengths
    thresholds = np.quantile(
        scores, SCORE_QUANTILES, weights=history_lengths, method="inverted_cdf"
    )
    is_kept = np.ones(len(ratings), bool)
    for threshold in np.unique(thresholds):
        has_low_score = (scores <= threshold)[ratings.readers]
        limits = _compute_limits(histograms, count_star_levels(ratings, has_low_score))
        has_low_score &= is_kept
        excess_counts = count_star_levels(ratings, has_low_score) - limits
        row_indices = np.flatnonzero(has_low_score & (excess_counts > 0).any(axis=1)[ratings.books])
        bin_indices = ratings.books[row_indices] * len(STAR_LEVELS) + get_star_levels(
            ratings.stars[row_indices]
        )
        is_kept[row_indices] = (
            rank_within_groups(bin_indices, scores[ratings.readers[row_indices]])
            >= excess_counts.flat[bin_indices]
        )
    book_limits = _count_independent_ratings(
        histograms.sum(axis=1), total_rating_counts, np.isfinite(site_counts)
    )
    book_excess_counts = count_star_levels(ratings, is_kept).sum(axis=1) - book_limits
    row_indices = np.flatnonzero(is_kept & (book_excess_counts > 0)[ratings.books])
    book_indices = ratings.books[row_indices]
    is_kept[row_indices] = (
        rank_within_groups(book_indices, scores[ratings.readers[row_indices]])
        >= book_excess_counts[book_indices]
    )
    return ratings.filter_rows(is_kept)


def compute_history_scores(ratings: Ratings, times_rated: Floats) -> Floats:
    """Return each reader's history length times its coherence, over its squared duplicate count.

    Coherence is the mean pairwise cosine of the books' implicit embeddings, which is near 0 for
    books drawn at random. Bestsellers are excluded, and so are repeated authors: any account can
    rate the former, and an author's friends rate the latter.
    """
    is_bestseller = times_rated > np.percentile(times_rated, BESTSELLER_PERCENTILE)
    is_counted = ~is_bestseller[ratings.books] & ~ratings.is_fan
    histories = ratings.by_reader._replace(
        indices=np.where(is_counted, ratings.books, np.int32(ratings.n_books))
    )
    scores = np.zeros(ratings.n_readers)
    # Each half of the readers is scored with the other half's embedding. Otherwise, a history
    # would inflate the cosines between its books.
    for parity in (0, 1):
        scores[parity::2] = _score_histories(histories, ratings, parity, times_rated)[parity::2]
    return np.asarray(scores / _count_near_duplicates(histories, ratings.n_books) ** 2)


def _score_histories(
    histories: CsrMatrix, ratings: Ratings, parity: int, times_rated: Floats
) -> Floats32:
    """Return length times coherence, in an embedding of the readers whose parity is not `parity`."""
    vectors = remove_popularity_axes(
        ratings.filter_rows(ratings.readers % 2 != parity), times_rated
    )
    # The last column counts the books, and the last row is padding for excluded books.
    padded_vectors = np.pad(np.column_stack([vectors, vectors.any(axis=1)]), ((0, 1), (0, 0)))
    embedding_sums = histories.sum_embeddings(padded_vectors)
    history_lengths = embedding_sums[:, -1]
    pair_sums = (
        np.einsum("rk,rk->r", embedding_sums[:, :-1], embedding_sums[:, :-1]) - history_lengths
    )
    return np.asarray((history_lengths > 1) * pair_sums.clip(0) / np.maximum(history_lengths, 1))


def remove_popularity_axes(ratings: Ratings, times_rated: Floats) -> Floats32:
    """Return unit embeddings whose mean is near 0 under uniform and popularity-weighted sampling."""
    vectors = ratings.implicit_embedding
    weights = np.stack([np.ones(ratings.n_books), ratings.by_book.row_lengths, times_rated])
    means = np.einsum("wb,bk->wk", weights / weights.sum(axis=1, keepdims=True), vectors)
    _, singular_values, axes = np.linalg.svd(means, full_matrices=False)
    axes = axes[singular_values > 1e-6 * singular_values[0]].astype(np.float32)
    # einsum avoids BLAS, whose summation order depends on the thread count.
    coordinates = np.einsum("bk,ak->ba", vectors, axes)
    return normalize_rows(vectors - np.einsum("ba,ak->bk", coordinates, axes))


def _count_near_duplicates(histories: CsrMatrix, book_count: int) -> Floats:
    """Estimate each row's sum of Jaccard similarity ** MINHASH_BAND_SIZE with all rows, by MinHash.

    The column index `book_count` is padding.
    """
    rng = np.random.default_rng(0)
    row_indices = np.flatnonzero(histories.row_lengths)
    bucket_counts = np.ones((MINHASH_BANDS, len(histories.row_lengths)))
    for band_counts in bucket_counts:
        keys = np.zeros(len(row_indices), np.uint64)
        for _ in range(MINHASH_BAND_SIZE):
            hashes = np.append(rng.permutation(book_count), book_count).astype(np.uint32)
            minima = np.minimum.reduceat(hashes[histories.indices], histories.indptr[row_indices])
            keys = keys * np.uint64(book_count + 1) + minima
        _, bucket_indices, bucket_sizes = np.unique(keys, return_inverse=True, return_counts=True)
        band_counts[row_indices] = bucket_sizes[bucket_indices]
    return np.asarray(bucket_counts.mean(axis=0))


def _compute_limits(histograms: Ints32, low_score_counts: Ints32) -> Ints32:
    """Return the maximum count of ratings from low-scoring readers, per book and star level.

    `low_score_counts` counts those ratings, and `histograms` all ratings. Under random sampling,
    the former is negative binomial given the number of other raters. The limit is its
    LIMIT_QUANTILE, and at least MIN_LIMIT_FRACTION of the book's other raters.
    """
    high_score_counts = histograms - low_score_counts
    high_score_fractions = (high_score_counts.sum(axis=0) + 1) / (histograms.sum(axis=0) + 2)
    min_limits = np.maximum(MIN_LIMIT_FRACTION * high_score_counts.sum(axis=1), 1)
    is_above_mean = low_score_counts * high_score_fractions > (high_score_counts + 1) * (
        1 - high_score_fractions
    )
    is_limited = np.outer(
        histograms.sum(axis=1) < EXEMPT_RATING_COUNT, STAR_LEVELS >= MIN_LIMITED_STARS
    )
    book_indices, level_indices = np.nonzero(
        is_limited & is_above_mean & (low_score_counts > min_limits[:, None])
    )
    quantiles = nbdtrik(
        LIMIT_QUANTILE,
        high_score_counts[book_indices, level_indices] + 1,
        high_score_fractions[level_indices],
    )
    limits = low_score_counts.copy()
    limits[book_indices, level_indices] = np.ceil(
        quantiles.clip(min_limits[book_indices], low_score_counts[book_indices, level_indices])
    )
    return limits


def _count_independent_ratings(
    rating_counts: NDArray[np.integer], times_rated: Floats, has_site_count: NDArray[np.bool_]
) -> Floats:
    """Return `rating_counts` less the expected number that come from the author's acquaintances.

    The assumed number of acquaintances is small against the median of `times_rated`, so that a
    sparse data set retains most of its ratings.
    """
    acquaintance_count = min(MAX_ACQUAINTANCES, np.median(times_rated) / 100)
    fractions = has_site_count * acquaintance_count / np.maximum(times_rated, 1)
    return np.asarray(np.rint(rating_counts * (1 - fractions)).clip(1))
