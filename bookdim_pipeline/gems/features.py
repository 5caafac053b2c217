"""Per-book features for estimating appeal. None depends on the like threshold.

A book's fans are its readers who rated another book by its author. The rest are newcomers.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bookdim_pipeline.ratings.data import FactorModel, Floats32, Ints32, Ratings
from bookdim_pipeline.ratings.engines import fit_model
from bookdim_pipeline.ratings.implicit_embedding import build_book_features

STAR_LEVELS = np.arange(1, 11) / 2  # The bins of a rating histogram: 0.5 to 5 stars.
AUDIENCE_DAMPING = 30
CALIBRATION_BOOK_FRACTION = 0.4
MIN_CALIBRATION_RATINGS = 8
CHUNK_RATINGS = 1 << 23  # Bounds the size of temporary arrays.


class BookFeatures(NamedTuple):
    """Arrays with a row per book. The field names are column names.

    Attributes:
        for_audience: The mean predicted rating of the book's likely readers.
        for_all: The mean predicted rating of all readers, weighted by their rating counts.
        stars: The histogram of the book's ratings over STAR_LEVELS.
        author_stars: The histogram for the author's other books.
        new_stars: `stars`, from newcomers only.
        author_new_stars: `author_stars`, from newcomers only.
        leanings: The output of `_compute_rater_features`.
    """

    for_audience: Floats32
    for_all: Floats32
    stars: Ints32
    author_stars: Ints32
    new_stars: Ints32
    author_new_stars: Ints32
    leanings: Floats32

    @property
    def rating_counts(self) -> NDArray[np.int64]:
        return np.asarray(self.stars.sum(axis=1))

    def select_books(self, indices: NDArray[np.intp]) -> "BookFeatures":
        return BookFeatures(*(column[indices] for column in self))  # type: ignore[arg-type]


class HeldOutCounts(NamedTuple):
    """Histograms of held-out ratings, from all readers and from newcomers, named as columns."""

    stars: Ints32
    new_stars: Ints32


class CalibrationSet(NamedTuple):
    """Features that were computed without most of each book's ratings, and those ratings."""

    features: BookFeatures
    held_out: HeldOutCounts


def _iter_chunks(ratings: Ratings) -> Iterator[slice]:
    return (slice(start, start + CHUNK_RATINGS) for start in range(0, len(ratings), CHUNK_RATINGS))


def get_star_levels(stars: Floats32) -> Ints32:
    """Return the index in STAR_LEVELS of each of `stars`, rounded down."""
    return (stars * 2 + 1e-3).astype(np.int32).clip(1, len(STAR_LEVELS)) - 1


def count_star_levels(ratings: Ratings, mask: NDArray[np.bool_] | None = None) -> Ints32:
    """Return each book's histogram over STAR_LEVELS, of the ratings that `mask` selects."""
    level_counts = np.zeros(ratings.n_books * len(STAR_LEVELS), np.int32)
    for chunk in _iter_chunks(ratings):
        bins = ratings.books[chunk] * len(STAR_LEVELS) + get_star_levels(ratings.stars[chunk])
        level_counts += np.bincount(
            bins if mask is None else bins[mask[chunk]], minlength=len(level_counts)
        )
    return level_counts.reshape(-1, len(STAR_LEVELS))


def estimate_audiences(ratings: Ratings, model: FactorModel) -> Floats32:
    """Return the mean (factors, bias) of each book's likely readers.

    The mean of a few observed readers is noisy. The estimate is therefore a weighted ridge
    regression on the book's features, plus the damped mean residual over its author's books.
    """
    reader_vector_sums = ratings.by_book.sum_embeddings(model.readers.stack_columns())
    rating_counts = ratings.by_book.row_lengths[:, None]
    design = build_book_features(ratings)
    weights = (rating_counts / (rating_counts + 5)).astype(np.float32)
    gram = design.T @ (design * weights) + np.eye(design.shape[1])
    fitted_vectors = design @ np.linalg.solve(
        gram, design.T @ (reader_vector_sums / (rating_counts + 5))
    ).astype(np.float32)
    residual_sums = _sum_by_author(ratings, reader_vector_sums - rating_counts * fitted_vectors)
    author_counts = _sum_by_author(ratings, rating_counts)
    return (fitted_vectors + residual_sums / (author_counts + AUDIENCE_DAMPING)).astype(np.float32)


def compute_book_features(ratings: Ratings, model: FactorModel, audience: Floats32) -> BookFeatures:
    """Return the features of every book. `audience` is the output of `estimate_audiences`."""
    baseline = model.mean + model.books.bias
    factors = model.books.factors
    weights = (ratings.by_reader.row_lengths / len(ratings)).astype(np.float32)
    histograms = count_star_levels(ratings)
    newcomer_histograms = count_star_levels(ratings, ~ratings.is_fan)
    return BookFeatures(
        baseline + audience[:, -1] + np.einsum("bk,bk->b", audience[:, :-1], factors),
        baseline + weights @ model.readers.bias + factors @ (weights @ model.readers.factors),
        histograms,
        _sum_other_books(ratings, histograms).astype(np.int32),
        newcomer_histograms,
        _sum_other_books(ratings, newcomer_histograms).astype(np.int32),
        _compute_rater_features(ratings, model),
    )


def _compute_rater_features(ratings: Ratings, model: FactorModel) -> Floats32:
    """Return damped means over the raters of each book and of its author's other books.

    They cover the rating net of the reader's bias, that bias, the fraction of fans and the log
    history length. Each accumulator has a column for newcomers and a column for fans.
    """
    rater_counts, residual_sums, bias_sums, activity_sums = np.zeros((4, ratings.n_books, 2))
    log_lengths = np.log(np.maximum(ratings.by_reader.row_lengths, 1))
    log_lengths -= log_lengths @ ratings.by_reader.row_lengths / len(ratings)
    for chunk in _iter_chunks(ratings):
        bins = ratings.books[chunk] * 2 + ratings.is_fan[chunk]
        bias = model.readers.bias[ratings.readers[chunk]]
        for sums, weights in (
            (rater_counts, None),
            (residual_sums, ratings.stars[chunk] - bias),
            (bias_sums, bias),
            (activity_sums, log_lengths[ratings.readers[chunk]]),
        ):
            sums += np.bincount(bins, weights, sums.size).reshape(sums.shape)
    residual_sums -= (
        rater_counts * residual_sums.sum(axis=0) / np.maximum(rater_counts.sum(axis=0), 1)
    )
    total_counts = rater_counts.sum(axis=1, keepdims=True)
    author_counts = _sum_other_books(ratings, rater_counts)
    author_total_counts = author_counts.sum(axis=1, keepdims=True)
    author_weight = 20 / (20 + total_counts)
    columns = [
        residual_sums / (rater_counts @ [[1], [0.5]] + 6),
        author_weight * _sum_other_books(ratings, residual_sums) / (author_counts + 10),
        bias_sums.sum(axis=1, keepdims=True) / (total_counts + 6),
        rater_counts[:, 1:] / (total_counts + 4),
        author_counts[:, 1:] / (author_total_counts + 10),
        author_weight * np.log1p(author_total_counts) / 5,
        activity_sums.sum(axis=1, keepdims=True) / (total_counts + 4),
        # Most newcomers to a later volume are fans whose earlier ratings are not in the data.
        np.column_stack([ratings.volumes > 0, ratings.volumes > 1]),
    ]
    return np.hstack(columns).astype(np.float32)


def hold_out_ratings(
    ratings: Ratings,
    books: NDArray[np.intp],
    train_counts: NDArray[np.integer] | int,
    rng: np.random.Generator,
    train_fan_counts: NDArray[np.integer] | None = None,
) -> tuple[Ratings, HeldOutCounts]:
    """Return the training ratings, and the held-out histograms of `books`.

    Each of `books` keeps `train_counts` random ratings, and other books keep all of theirs. With
    `train_fan_counts`, the sample is stratified so that this many of them come from fans.
    """
    quotas = np.full((ratings.n_books, 2), len(ratings))
    strata = ratings.books * 2
    if train_fan_counts is None:
        quotas[books] = np.reshape(train_counts, (-1, 1))
    else:
        quotas[books] = np.column_stack([train_counts - train_fan_counts, train_fan_counts])
        strata += ratings.is_fan
    stratum_sizes = np.bincount(strata, minlength=quotas.size)
    ranks = np.empty(len(ratings), np.int64)
    order = np.argsort(strata + rng.random(len(ratings)))
    ranks[order] = np.arange(len(ratings)) - np.repeat(
        np.cumsum(stratum_sizes) - stratum_sizes, stratum_sizes
    )
    is_train = ranks < quotas.ravel()[strata]
    masks = (~is_train, ~is_train & ~ratings.is_fan)
    held_out = HeldOutCounts(*(count_star_levels(ratings, mask)[books] for mask in masks))
    return ratings.filter_rows(is_train), held_out


def count_fans(ratings: Ratings) -> NDArray[np.intp]:
    return np.bincount(ratings.books[ratings.is_fan], minlength=ratings.n_books)


def build_calibration_set(engine: str, ratings: Ratings, seed: int) -> CalibrationSet:
    """Refit the model with most ratings of a random subset of books held out.

    Each such book keeps a log-uniform number of ratings. The fraction from fans is randomized, so
    that the appeal regressions can identify its effect.
    """
    rng = np.random.default_rng([seed, 1])
    rating_counts = ratings.by_book.row_lengths
    is_sampled = rng.random(len(rating_counts)) < CALIBRATION_BOOK_FRACTION
    book_indices = np.flatnonzero((rating_counts >= MIN_CALIBRATION_RATINGS) & is_sampled)
    fan_counts = count_fans(ratings)[book_indices]
    max_newcomer_counts = (rating_counts[book_indices] - fan_counts) // 2
    sample_sizes = np.exp(
        rng.uniform(np.log(4), np.log(rating_counts[book_indices] / 2 + 1))
    ).astype(int)
    train_fan_counts = np.minimum(
        sample_sizes - np.minimum(rng.integers(sample_sizes + 1), max_newcomer_counts), fan_counts
    )
    train_counts = (
        np.minimum(sample_sizes - train_fan_counts, max_newcomer_counts) + train_fan_counts
    )
    train_ratings, held_out_counts = hold_out_ratings(
        ratings, book_indices, train_counts, rng, train_fan_counts
    )
    model = fit_model(engine, train_ratings, seed)
    features = compute_book_features(train_ratings, model, estimate_audiences(train_ratings, model))
    return CalibrationSet(features.select_books(book_indices), held_out_counts)


def _sum_by_author(ratings: Ratings, values: np.ndarray) -> np.ndarray:
    """Return, for each book, the sum of the rows of `values` over its author's books."""
    sums = np.column_stack([np.bincount(ratings.authors, column) for column in values.T])
    return sums[ratings.authors]


def _sum_other_books(ratings: Ratings, values: np.ndarray) -> np.ndarray:
    return np.asarray(_sum_by_author(ratings, values) - values)
