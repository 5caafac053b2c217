"""Picks and comparable titles on goodbooks-10k with its tags and descriptions.

Each is measured with all training ratings, and with 10 of each book as in the long tail. EASE is
tuned on a separate split. goodbooks-10k-similar.csv holds Goodreads' similar-book lists.

`python -m benchmarks.content DATA RUN` reads the tables of the data directory RUN, a finished run on
those inputs, and so embeds no descriptions.
"""

import sys

import numpy as np
import pandas as pd

from benchmarks.measuring import (
    DATA,
    GOODBOOKS,
    INGEST_STEPS,
    build_data_directory,
    get_unpublished_table,
    print_result,
)
from benchmarks.reader_splits import (
    SPLIT_COUNT,
    ReaderSplit,
    evaluate_split,
    fit_dense_ease,
    print_means,
    thin_ratings,
    tune_baseline,
)
from bookdim_pipeline.content.vectors import load_content_vectors
from bookdim_pipeline.picks.comparables import COMPARABLE_COUNT, find_comparables
from bookdim_pipeline.ratings.content_features import add_content_features
from bookdim_pipeline.ratings.loading import load_ratings
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.duckdb_utils import connect_duckdb

THINNED_RATINGS = 10
TEST_READER_COUNT = 500
EASE_RIDGES = {THINNED_RATINGS: (50, 100, 200), None: (30, 60, 120)}


def measure_picks(dataset, content, ratings_per_book):
    def build_split(seed):
        return ReaderSplit(dataset.ratings, seed, TEST_READER_COUNT, ratings_per_book)

    ridges = tune_baseline(fit_dense_ease, EASE_RIDGES[ratings_per_book], build_split(SPLIT_COUNT))
    rows = []
    for seed in range(SPLIT_COUNT):
        rows += evaluate_split(build_split(seed), dataset, content, ridges, seed)
    print_means(rows)


def measure_comparable_precision(dataset, content, ratings_per_book, seed):
    """Return precision@5 over the books of the reference. An empty rank counts as a miss."""
    ratings = dataset.ratings
    if ratings_per_book:
        ratings = thin_ratings(ratings, ratings_per_book, np.random.default_rng(seed))
    comparables = find_comparables(ratings, content, seed)
    book_ids = dataset.book_ids.to_numpy()
    pairs = pd.DataFrame(
        {"book_id": book_ids[comparables.books], "similar_id": book_ids[comparables.similar_books]}
    )
    reference = pd.read_csv(DATA / "goodbooks-10k-similar.csv", dtype=str).drop_duplicates()
    return len(pairs.merge(reference)) / (COMPARABLE_COUNT * reference["book_id"].nunique())


def measure_comparables(dataset, content, ratings_per_book):
    precisions = [
        measure_comparable_precision(dataset, content, ratings_per_book, seed)
        for seed in range(SPLIT_COUNT)
    ]
    print_result(
        f"  comparable titles {'with' if content else 'without'} content, precision@5",
        f"{np.mean(precisions):.4f} ({min(precisions):.4f} to {max(precisions):.4f})",
    )


def load_inputs():
    """Return the dataset and its content vectors, from the run in the second argument if any."""
    if len(sys.argv) > 2:
        data_directory = DataDirectory.from_path(sys.argv[2])
    else:
        inputs = [str(GOODBOOKS), str(DATA / "goodbooks-10k-content")]
        steps = [*INGEST_STEPS, "description_encoder", "book_content"]
        data_directory = build_data_directory(GOODBOOKS, steps, inputs=inputs)
    ratings, books, *content_tables = (
        get_unpublished_table(data_directory, name)
        for name in ("ratings", "books", "book_content", "tag_vectors")
    )
    dataset = load_ratings(connect_duckdb(), ratings.scan, books.scan, 5)
    content = load_content_vectors(*content_tables, dataset.book_ids)
    return add_content_features(dataset, *content_tables), content


def main():
    dataset, content = load_inputs()
    for ratings_per_book in (THINNED_RATINGS, None):
        print_result("Training ratings of each book", ratings_per_book or "all")
        measure_picks(dataset, content, ratings_per_book)
    for ratings_per_book in (THINNED_RATINGS, None):
        print_result("Training ratings of each book", ratings_per_book or "all")
        for vectors in (content, None):
            measure_comparables(dataset, vectors, ratings_per_book)


if __name__ == "__main__":
    main()
