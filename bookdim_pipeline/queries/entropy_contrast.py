"""Tests of the difference in entropy between books, or between groups of reviews."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd

from bookdim_pipeline import migrations
from bookdim_pipeline.core.spectrum import compute_gram_matrix
from bookdim_pipeline.core.types import Floats, Row
from bookdim_pipeline.entropy import adjustment, contrast
from bookdim_pipeline.entropy.book_table import get_lengths_and_stars, stack_matrices
from bookdim_pipeline.queries.review_groups import MIN_GROUP_SIZE, count_group_sizes
from bookdim_pipeline.reviews.alignment import filter_embedded_rows
from bookdim_pipeline.schemas.metadata import EntropyAttributes
from bookdim_pipeline.settings.file import load_settings
from bookdim_pipeline.storage.arrays import to_array
from bookdim_pipeline.storage.data_directory import DataDirectory

MAX_POOLED_BOOKS = 1000
SLOPE_BOOK_COUNT = 60  # The books from which slopes are refitted for a smaller draw size.


class EntropyContrast:
    """The entropy branch's tables and parameters, and the random generator of one contrast."""

    def __init__(self, data_directory: DataDirectory) -> None:
        attributes = data_directory.require_table("book_entropy").read_attributes(EntropyAttributes)
        migrations.require_format_3(data_directory.require_table("row_counts").metadata)
        self._data_directory = data_directory
        self.score_column = attributes.ranking_column
        self.draw_size = attributes.draw_size
        self.reviews = data_directory.require_table("selected_reviews")
        self.embeddings = data_directory.require_table("review_embeddings")
        self.seed = load_settings(data_directory).seed
        self.rng = np.random.default_rng(self.seed)

    def iter_samples(self, book_ids: Sequence[str]) -> Iterator[contrast.ReviewSample]:
        """Yield each book's Gram matrix and covariates in order. Unknown covariates are NaN."""
        embeddings = self.embeddings.read_books(book_ids)
        selected_reviews = self.reviews.read_books(book_ids, ["book_id", "embedded_text", "rating"])
        reviews = filter_embedded_rows(selected_reviews, embeddings).to_pandas()
        vectors = to_array(embeddings["vector"])
        covariates = adjustment.build_covariates(*get_lengths_and_stars(reviews))
        indices_by_book = reviews.groupby("book_id").indices
        for book_id in book_ids:
            indices = indices_by_book[book_id]
            yield contrast.ReviewSample(compute_gram_matrix(vectors[indices]), covariates[indices])

    @cached_property
    def _book_statistics(self) -> pd.DataFrame:
        table = self._data_directory.require_table("entropy_shards")
        return table.read_frame(["book_id", "n_used", "products"])

    def fit_score_weights(self, draw_size: int, ignore_stars: bool = False) -> Floats:
        """Return the weights that map a draw's covariates and entropy to `score_column`."""
        if self.score_column == "entropy":
            return np.append(np.zeros(adjustment.COVARIATE_COUNT), 1)
        books = self._book_statistics[self._book_statistics["n_used"] >= draw_size]
        if draw_size == self.draw_size:
            products = stack_matrices(books["products"])
        else:
            samples = self.iter_samples(books["book_id"].head(SLOPE_BOOK_COUNT).tolist())
            products = np.stack(
                [adjustment.compute_regression_products(*s, draw_size, self.rng) for s in samples]
            )
        weights = adjustment.fit_slopes(products).weights
        weights[adjustment.STARS_COLUMN] *= not ignore_stars
        return weights

    def compare_books(self, books: Sequence[Row]) -> list[Row]:
        """Compare each pair's stored scores, or rescore all books if one is smaller than a draw."""
        review_counts = np.array([book["n_used"] for book in books])
        draw_size = int(min(self.draw_size, *review_counts))
        if draw_size == self.draw_size:
            scores = np.array([book[self.score_column] for book in books])
            errors = np.array([book[f"{self.score_column}_error"] for book in books])
        else:
            samples = list(self.iter_samples([book["book_id"] for book in books]))
            centered_covariates = adjustment.center_covariates(
                np.concatenate([s.values for s in samples])
            )
            pairs = zip(
                samples, np.split(centered_covariates, review_counts.cumsum()[:-1]), strict=True
            )
            samples = [
                contrast.ReviewSample(sample.gram, covariates) for sample, covariates in pairs
            ]
            weights = self.fit_score_weights(draw_size)
            scores, errors = contrast.estimate_scores(samples, draw_size, weights, self.rng)
        return [
            {"draw_size": draw_size, "score": self.score_column}
            | contrast.compare_estimates(
                scores[pair], errors[pair], review_counts[pair].tolist()
            )._asdict()
            for pair in map(list, combinations(range(len(books)), 2))
        ]

    def compare_groups(
        self, reviews: pd.DataFrame, labels: Sequence[str], ignore_stars: bool
    ) -> tuple[list[str], Row]:
        """Compare two values of the `group` column. Return the books that were used, and the result."""
        min_sizes = count_group_sizes(reviews, labels, "book_id").min(axis=1)
        # Use the largest draw size that three quarters of the eligible books support.
        lower_quartile = min_sizes[min_sizes >= MIN_GROUP_SIZE].quantile(0.25, "lower")
        draw_size = int(min(lower_quartile, self.draw_size))
        # Books are stored in shard order, which is a hash, so a prefix is an unbiased sample.
        book_ids = min_sizes.index[min_sizes >= draw_size][:MAX_POOLED_BOOKS].tolist()
        pooled_reviews = reviews[reviews["book_id"].isin(book_ids)]
        masks = np.column_stack([pooled_reviews["group"] == label for label in labels])
        indices_by_book = pooled_reviews.groupby("book_id").indices
        weights = self.fit_score_weights(draw_size, ignore_stars)
        grouped_samples = (
            (
                contrast.ReviewSample(sample.gram, adjustment.center_covariates(sample.values)),
                [np.flatnonzero(mask) for mask in masks[indices_by_book[book_id]].T],
            )
            for book_id, sample in zip(book_ids, self.iter_samples(book_ids), strict=True)
        )
        if len(book_ids) >= contrast.MIN_POOLED_BOOKS:
            differences = [
                contrast.compute_group_difference(sample, groups, draw_size, weights, self.rng)
                for sample, groups in grouped_samples
            ]
            result = contrast.compare_across_books(differences)
        else:
            result = contrast.compare_within_books(
                list(grouped_samples), draw_size, weights, self.rng
            )
        return book_ids, {"draw_size": draw_size, "score": self.score_column} | result._asdict()
