"""Recommendation accuracy against tuned EASE and ALS, and the appeal backtest.

Each split excludes 400 readers of at least 20 books from training. 80% of each one's history is
the query, and the rest is the target. The baselines are tuned on a separate split.
"""

import numpy as np
from implicit.als import AlternatingLeastSquares
from threadpoolctl import threadpool_limits

from benchmarks.measuring import (
    DATA,
    GOODBOOKS,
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
    tune_baseline,
)
from bookdim_pipeline.gems.backtest import run_backtest
from bookdim_pipeline.ratings.loading import load_ratings
from bookdim_pipeline.storage.duckdb_utils import connect_duckdb

BACKTEST_SPLIT_COUNT = 15  # The error of a single split is 0.02 to 0.03.
EASE_RIDGES = (30, 60, 150, 300, 600)
ALS_SETTINGS = [(128, 30, 3), (128, 100, 10), (256, 30, 10)]  # factors, regularization, alpha


def fit_als(split, settings):
    """Return a function from a query matrix to scores."""
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(*settings, iterations=10, random_state=0)
        model.fit(split.train_matrix, show_progress=False)
    rows = np.arange(len(split.readers))
    return lambda queries: model.recalculate_user(rows, queries) @ model.item_factors.T


for source, ridge_grid in ((DATA / "shelves", EASE_RIDGES[2:]), (GOODBOOKS, EASE_RIDGES[:3])):
    data_directory = build_data_directory(source)
    scans = (get_unpublished_table(data_directory, name).scan for name in ("ratings", "books"))
    dataset = load_ratings(connect_duckdb(), *scans, 5)
    print_result(source.name, f"{len(dataset.ratings):,} ratings")
    tuning_split = ReaderSplit(dataset.ratings, SPLIT_COUNT)
    ridges = tune_baseline(fit_dense_ease, ridge_grid, tuning_split)
    als_settings = tune_baseline(fit_als, ALS_SETTINGS, tuning_split)["shelf"]
    rows = []
    for seed in range(SPLIT_COUNT):
        split = ReaderSplit(dataset.ratings, seed)
        rows += evaluate_split(split, dataset, None, ridges, seed)
        for name, scores in (
            ("ALS", fit_als(split, als_settings)(split.query_matrices["shelf"])),
            ("most read", np.tile(split.train.by_book.row_lengths, (len(split.readers), 1))),
        ):
            rows += split.evaluate_scores(name, "shelf", scores)
    print_means(rows)
    summary, _ = run_backtest("bayes", dataset.ratings, 0, BACKTEST_SPLIT_COUNT)
    print(summary.drop(columns=["low", "high"]).round(3).to_string(index=False), flush=True)
