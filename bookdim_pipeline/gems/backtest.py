"""A backtest of appeal against simple baselines, on books with few training ratings."""

from itertools import batched
from typing import NamedTuple

import numpy as np
import pandas as pd

from bookdim_pipeline.core import progress
from bookdim_pipeline.core.parallel import map_model_fits
from bookdim_pipeline.core.statistics import compute_spearman
from bookdim_pipeline.core.types import Floats, Row
from bookdim_pipeline.gems import features
from bookdim_pipeline.gems.appeal import AppealModel, ProportionEstimate, get_like_weights_for_stars
from bookdim_pipeline.gems.prediction_distribution import compute_prediction_distribution
from bookdim_pipeline.gems.screening import SCREENED_ENGINES, screen_ratings
from bookdim_pipeline.ratings.config import LIKE_STARS
from bookdim_pipeline.ratings.data import Ratings
from bookdim_pipeline.ratings.engines import fit_model

MIN_BACKTEST_RATINGS = 50
TRAIN_RATING_COUNT = 8
MIN_NEWCOMERS = 25
MIN_FANS_FOR_BIAS = 6  # bias_among_fans covers books with this many training ratings from fans.
MIN_BOOKS = 10
BIN_COUNT = 5
SPLIT_COUNT = 3
# The values of the `test` column.
NEWCOMERS = "newcomers"
ALL_READERS = "all its readers"
TESTS = (NEWCOMERS, ALL_READERS)


class _SplitResult(NamedTuple):
    rows: list[Row]
    predicted: Floats  # `appeal` in the NEWCOMERS test, and otherwise `audience_appeal`.
    observed: Floats


def run_backtest(
    engine: str, ratings: Ratings, seed: int, split_count: int = SPLIT_COUNT
) -> tuple[pd.DataFrame, pd.DataFrame] | None:
    """Return backtest and backtest_calibration, or None if too few books are eligible.

    In each split, a random half of the eligible books keep TRAIN_RATING_COUNT ratings, and the
    target is the like rate of their held-out ratings. Metrics are averaged over the splits.
    """
    seeds = range(seed * split_count, (seed + 1) * split_count)
    tasks = [
        (engine, ratings, test_name, split_seed) for test_name in TESTS for split_seed in seeds
    ]
    splits = []
    for split in map_model_fits(_run_split, tasks, len(ratings)):
        splits.append(split)
        progress.report_progress("backtest", len(splits), len(tasks))
    summaries, bins = [], []
    for test_name, test_splits in zip(TESTS, batched(splits, split_count), strict=True):
        if results := list(filter(None, test_splits)):
            rows = pd.DataFrame([row for result in results for row in result.rows])
            means = rows.set_index("ranking").astype(float).groupby("ranking", sort=False).mean()
            summaries.append(means.round({"n_books": 0}).reset_index().assign(test=test_name))
            bins += _build_calibration_bins(results, test_name)
    return (pd.concat(summaries, ignore_index=True), pd.DataFrame(bins)) if summaries else None


def _run_split(engine: str, ratings: Ratings, test: str, seed: int) -> _SplitResult | None:
    rng = np.random.default_rng([seed, 2])
    rating_counts = ratings.by_book.row_lengths
    fan_counts = features.count_fans(ratings)
    is_eligible = rating_counts >= MIN_BACKTEST_RATINGS
    if test == NEWCOMERS:
        is_eligible = (fan_counts >= TRAIN_RATING_COUNT) & (
            rating_counts - fan_counts >= MIN_NEWCOMERS
        )
    book_indices = np.sort(
        rng.choice(np.flatnonzero(is_eligible), is_eligible.sum() // 2, replace=False)
    )
    if len(book_indices) < MIN_BOOKS:
        return None
    train_fan_counts = (
        rng.integers(TRAIN_RATING_COUNT + 1, size=len(book_indices)) if test == NEWCOMERS else None
    )
    train_ratings, held_out_counts = features.hold_out_ratings(
        ratings, book_indices, TRAIN_RATING_COUNT, rng, train_fan_counts
    )
    train_histograms = features.count_star_levels(train_ratings)[book_indices]
    if engine in SCREENED_ENGINES:
        train_ratings = screen_ratings(train_ratings)
    model = fit_model(engine, train_ratings, seed)
    like_weights = get_like_weights_for_stars(LIKE_STARS)
    audiences = features.estimate_audiences(train_ratings, model)
    all_features = features.compute_book_features(train_ratings, model, audiences)
    test_features = all_features.select_books(book_indices)
    calibration = features.build_calibration_set(engine, train_ratings, seed)
    appeal_model = AppealModel(all_features, calibration, like_weights)
    appeal, audience_appeal = appeal_model.estimate_appeal(test_features)
    histograms = held_out_counts.new_stars if test == NEWCOMERS else held_out_counts.stars
    trial_counts = histograms.sum(axis=1)
    observed_rates = histograms @ like_weights / trial_counts

    def evaluate_ranking(name: str, scores: np.ndarray) -> Row:
        row = {"ranking": name, **compute_spearman(pd.Series(scores), pd.Series(observed_rates))}
        return row | dict.fromkeys(("mae", "bias", "bias_among_fans", "coverage"))

    def evaluate_rates(name: str, rates: Floats, coverage: float | None = None) -> Row:
        errors = rates - observed_rates
        row = evaluate_ranking(name, rates)
        if train_fan_counts is not None and (train_fan_counts >= MIN_FANS_FOR_BIAS).any():
            row["bias_among_fans"] = errors[train_fan_counts >= MIN_FANS_FOR_BIAS].mean()
        return row | {"mae": np.abs(errors).mean(), "bias": errors.mean(), "coverage": coverage}

    distribution = compute_prediction_distribution(model.mean, model.readers, model.books)
    tail_area = distribution.compute_tail_area(LIKE_STARS - 0.5, 0.0).value[book_indices]
    train_like_rates = train_histograms @ like_weights / TRAIN_RATING_COUNT
    audience_coverage = _compute_coverage(audience_appeal, observed_rates, trial_counts)
    rows = [
        evaluate_ranking("appeal_low, which ranks gems", appeal.low),
        evaluate_rates(
            "appeal", appeal.value, _compute_coverage(appeal, observed_rates, trial_counts)
        ),
        evaluate_rates("audience_appeal", audience_appeal.value, audience_coverage),
        evaluate_rates("the article's normal area", tail_area),
        evaluate_ranking("mean of the shown ratings", train_histograms @ features.STAR_LEVELS),
        evaluate_rates("share of likes in the shown ratings", train_like_rates),
    ]
    return _SplitResult(
        rows, (appeal if test == NEWCOMERS else audience_appeal).value, observed_rates
    )


def _build_calibration_bins(results: list[_SplitResult], test: str) -> list[Row]:
    """Return the mean predicted and observed like rate in each quantile bin of the predictions."""
    predicted_rates = np.concatenate([result.predicted for result in results])
    observed_rates = np.concatenate([result.observed for result in results])
    return [
        {
            "test": test,
            "bin": number,
            "predicted": predicted_rates[rows].mean(),
            "observed": observed_rates[rows].mean(),
            "n_books": len(rows) // len(results),
        }
        for number, rows in enumerate(np.array_split(np.argsort(predicted_rates), BIN_COUNT), 1)
    ]


def _compute_coverage(estimate: ProportionEstimate, observed: Floats, trials: np.ndarray) -> float:
    """Return the fraction of intervals that contain `observed`.

    Each margin is first widened in quadrature by the binomial margin of error at `trials`.
    """
    rates, low, high = estimate
    squared_binomial_margin = 1.96**2 * rates * (1 - rates) / trials
    margin = np.where(observed < rates, rates - low, high - rates)
    return float(np.mean((observed - rates) ** 2 <= margin**2 + squared_binomial_margin))
