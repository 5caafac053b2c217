"""Per-book rows of scores from reviews and embeddings, for both the pipeline and the Python API."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xxhash
from numpy.typing import NDArray

from bookdim_pipeline.core.parallel import map_parallel
from bookdim_pipeline.core.spectrum import compute_gram_matrix
from bookdim_pipeline.core.types import Floats, Row
from bookdim_pipeline.entropy import adjustment, scores, source_adjustment
from bookdim_pipeline.entropy.config import ScoringConfig
from bookdim_pipeline.reviews.rating_thresholds import MAX_HATER_STARS, MIN_LOVER_STARS

REVIEWS_PER_BATCH = 1000


class _BookSample(NamedTuple):
    book_id: str
    review_count: int  # Before sampling. The arrays have a row per sampled review.
    lengths: Floats
    stars: Floats
    sources: NDArray[np.object_]  # "" where unknown
    has_name: NDArray[np.bool_]
    is_truncated: NDArray[np.bool_]
    vectors: NDArray[np.floating]


def measure_books(
    reviews: pd.DataFrame,
    vectors: NDArray[np.floating],
    config: ScoringConfig,
    total_review_count: int = 0,
) -> list[Row]:
    """Return the rows of entropy_shards: the scores that depend on only one book's reviews.

    `reviews` has the columns of selected_reviews and `truncated`, and `vectors` has a unit row for
    each review. `total_review_count` is the review count of the job that includes this call,
    which determines whether worker processes are used.
    """
    book_ids = reviews["book_id"].to_numpy()
    review_counts = reviews["n_reviews"].to_numpy()
    has_name = (reviews["embedded_text"] != reviews["review_text"]).to_numpy(bool)
    sources = reviews.reindex(columns=["review_source"]).to_numpy(object, na_value="")[:, 0]
    is_truncated = reviews["truncated"].to_numpy()
    arrays = (*get_lengths_and_stars(reviews), sources, has_name, is_truncated, vectors)

    def iter_batches() -> Iterator[tuple[list[_BookSample], ScoringConfig]]:
        batch: list[_BookSample] = []
        batch_size = 0
        for row_indices in reviews.groupby("book_id").indices.values():
            columns = (array[row_indices] for array in arrays)
            batch.append(
                _BookSample(book_ids[row_indices[0]], int(review_counts[row_indices[0]]), *columns)
            )
            batch_size += len(row_indices)
            if batch_size >= REVIEWS_PER_BATCH:
                yield batch, config
                batch = []
                batch_size = 0
        yield batch, config

    results = map_parallel(_measure_batch, iter_batches(), max(total_review_count, len(reviews)))
    return [row for batch_rows in results for row in batch_rows]


def get_lengths_and_stars(reviews: pd.DataFrame) -> tuple[Floats, Floats]:
    """Return each review's embedded length in characters, and its rating or NaN."""
    lengths = reviews["embedded_text"].str.len().to_numpy(float)
    return lengths, reviews["rating"].to_numpy(float, na_value=np.nan)


def _measure_batch(books: list[_BookSample], config: ScoringConfig) -> list[Row]:
    return [_measure_book(book, config.draw_size, config.seed) for book in books]


def _measure_book(book: _BookSample, draw_size: int, seed: int) -> Row:
    rng = np.random.default_rng([seed, xxhash.xxh3_64_intdigest(book.book_id.encode())])
    vectors = book.vectors.astype(float)
    stars = book.stars[np.isfinite(book.stars)]
    gram = compute_gram_matrix(vectors)
    covariates = adjustment.build_covariates(book.lengths, book.stars)
    centred_covariates = adjustment.center_covariates(covariates)
    book_scores, covariance = scores.score_book(vectors, gram, centred_covariates, draw_size, rng)
    products = None  # The regression uses only the books that have an entropy.
    if len(gram) >= draw_size:
        products = adjustment.compute_regression_products(gram, covariates, draw_size, rng).ravel()
    split_half_scores = scores.score_halves(gram, centred_covariates, draw_size, rng)
    return {
        "book_id": book.book_id,
        "n_reviews": book.review_count,
        **vars(book_scores),
        "mean_stars": stars.mean() if len(stars) else np.nan,
        "star_spread": stars.std(ddof=1) if len(stars) > 1 else np.nan,
        "polarisation": _compute_polarisation(stars),
        "mean_characters": book.lengths.mean(),
        "truncated_share": book.is_truncated.mean(),
        "named_share": book.has_name.mean(),
        "halves": None if split_half_scores is None else split_half_scores.ravel(),
        "covariates": adjustment.compute_nan_means(covariates),
        "covariance": None if covariance is None else covariance.ravel(),
        "products": products,
        **source_adjustment.measure_sources(gram, centred_covariates, book.sources, draw_size, rng),
        "centroid": vectors.mean(axis=0).astype(np.float32),
    }


def _compute_polarisation(stars: Floats) -> float:
    """Return twice the smaller of the fractions of positive and of negative ratings."""
    if len(stars) < 2:
        return np.nan
    return 2 * float(min(np.mean(stars >= MIN_LOVER_STARS), np.mean(stars <= MAX_HATER_STARS)))


def stack_matrices(column: "pd.Series[Any]") -> Floats:
    """Stack flattened matrices that have a column for each covariate and one for entropy."""
    flat_matrices = np.array(column.tolist(), float)
    return flat_matrices.reshape(len(flat_matrices), -1, adjustment.COVARIATE_COUNT + 1)


def compare_books(books: pd.DataFrame, ranking_column: str) -> pd.DataFrame:
    """Add adjusted entropy and percentiles to `books`, and sort by descending `ranking_column`.

    `books` holds the output of `measure_books` for all books, because the slopes are pooled.
    """
    books = books.sort_values("book_id", ignore_index=True).astype({"entropy": float})
    scored_books = books[books["entropy"].notna()]
    correction, standard_error = np.full((2, len(books)), np.nan)
    if len(scored_books):
        correction[scored_books.index], standard_error[scored_books.index] = _adjust_scores(
            scored_books
        )
    margin = scores.compute_margin(standard_error, books["n_used"])
    books["entropy_adjusted"] = books["entropy"] + correction
    books["entropy_adjusted_low"] = books["entropy_adjusted"] - margin
    books["entropy_adjusted_high"] = books["entropy_adjusted"] + margin
    books["entropy_adjusted_error"] = standard_error
    books["percentile"] = _compute_percentiles(books[ranking_column])
    if "genre" in books:
        scores_by_genre = books.groupby("genre")[ranking_column]
        books["genre_percentile"] = scores_by_genre.transform(_compute_percentiles)
    return books.sort_values(ranking_column, ascending=False, kind="stable", ignore_index=True)


def _adjust_scores(books: pd.DataFrame) -> tuple[Floats, Floats]:
    """Return each book's correction for length, rating and source, and its adjusted error.

    The variance is the sampling variance, plus the variance due to the estimated coefficients.
    """
    slopes = adjustment.fit_slopes(stack_matrices(books["products"]))
    means = np.array(books["covariates"].tolist(), float)
    correction, slope_variance = adjustment.compute_corrections(means, slopes)
    source_correction, source_variance = source_adjustment.adjust_for_sources(books, slopes.weights)
    sampling_variance = stack_matrices(books["covariance"]) @ slopes.weights @ slopes.weights
    variance = sampling_variance + slope_variance + source_variance
    return correction + source_correction, np.sqrt(np.maximum(variance, 0))


def _compute_percentiles(values: "pd.Series[float]") -> "pd.Series[float]":
    return 100 * (values.rank() - 0.5) / values.count()
