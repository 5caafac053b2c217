"""Cross-validation of both engines and two baselines on the same folds."""

import time

import numpy as np
from numpy.typing import NDArray

from bookdim_pipeline.core import progress
from bookdim_pipeline.core.parallel import map_model_fits
from bookdim_pipeline.core.types import Row
from bookdim_pipeline.ratings.data import Ratings
from bookdim_pipeline.ratings.engines import fit_model

PREDICTORS = ("mean", "biases", "bayes", "surprise")


def cross_validate(ratings: Ratings, fold_count: int, seed: int) -> list[Row]:
    """Return the rows of model_evaluation: the test error of each predictor on each fold."""
    fold_indices = np.random.default_rng(seed).permutation(len(ratings)) % fold_count
    tasks = (
        (predictor, ratings, fold_indices == fold_index, fold_index + 1, seed)
        for predictor in PREDICTORS
        for fold_index in range(fold_count)
    )
    rows: list[Row] = []
    for row in map_model_fits(_evaluate_fold, tasks, len(ratings)):
        rows.append(row)
        progress.report_progress("model_evaluation", len(rows), fold_count * len(PREDICTORS))
    return rows


def _evaluate_fold(
    predictor: str, ratings: Ratings, is_test: NDArray[np.bool_], fold_number: int, seed: int
) -> Row:
    test = ratings.filter_rows(is_test)
    start_time = time.perf_counter()
    predicted_stars = _fit_and_predict(predictor, ratings.filter_rows(~is_test), test, seed)
    errors = np.abs(predicted_stars - test.stars).astype(float)
    return {
        "engine": predictor,
        "fold": fold_number,
        "rmse": np.sqrt(np.mean(errors**2)),
        "mae": errors.mean(),
        "seconds": time.perf_counter() - start_time,
        "n_ratings": len(ratings),
    }


def _fit_and_predict(predictor: str, train: Ratings, test: Ratings, seed: int) -> np.ndarray:
    if predictor not in ("mean", "biases"):
        return fit_model(predictor, train, seed).predict(test.readers, test.books)
    mean = train.stars.mean(dtype=float)
    reader_bias = np.zeros(train.n_readers)
    book_bias = np.zeros(train.n_books)
    # Fit the biases by alternating least squares, with the damping terms of Koren (2010).
    for _ in range(10 if predictor == "biases" else 0):
        residuals = train.stars - mean - reader_bias[train.readers]
        residual_sums = np.bincount(train.books, residuals, train.n_books)
        book_bias = residual_sums / (10 + train.by_book.row_lengths)
        residuals = train.stars - mean - book_bias[train.books]
        residual_sums = np.bincount(train.readers, residuals, train.n_readers)
        reader_bias = residual_sums / (15 + train.by_reader.row_lengths)
    return np.asarray(np.clip(mean + reader_bias[test.readers] + book_bias[test.books], 1, 5))
