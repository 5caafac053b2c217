from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from bookdim_pipeline.gems import appeal, features
from bookdim_pipeline.gems.backtest import run_backtest
from bookdim_pipeline.gems.principal_axes import compute_principal_axes, count_significant_axes
from bookdim_pipeline.ingest.series import SERIES_COMPANION
from bookdim_pipeline.ratings.engines import fit_model
from bookdim_pipeline_tests.cli.runner import invoke_cli
from bookdim_pipeline_tests.gems import simulations
from bookdim_pipeline_tests.helpers import read_frame
from bookdim_pipeline_tests.ratings.synthetic_ratings import RATINGS


def test_backtest_appeal_outperforms_mean_rating_and_is_calibrated():
    summary, bins = run_backtest("bayes", RATINGS, 0)
    rows = summary.set_index(["test", "ranking"])
    for test, ranking in (("all its readers", "audience_appeal"), ("newcomers", "appeal")):
        baseline = rows.loc[test, "mean of the shown ratings"]
        assert rows.loc[test, ranking]["spearman"] > baseline["spearman"] + 0.05
        assert rows.loc[test, ranking]["coverage"] > 0.85
    assert np.allclose(bins["predicted"], bins["observed"], atol=0.06)


def test_newcomer_appeal_is_unbiased_when_fans_rate_higher():
    ratings = replace(RATINGS, stars=(RATINGS.stars - 1 + RATINGS.is_fan).clip(1, 5))
    model = fit_model("bayes", ratings, 0)
    audiences = features.estimate_audiences(ratings, model)
    book_features = features.compute_book_features(ratings, model, audiences)
    calibration = features.build_calibration_set("bayes", ratings, 0)
    appeal_model = appeal.AppealModel(
        book_features, calibration, appeal.get_like_weights_for_stars(4)
    )
    newcomer_estimate, audience_estimate = appeal_model.estimate_appeal(book_features)
    is_liked = ratings.stars >= 4
    assert is_liked.mean() > is_liked[~ratings.is_fan].mean() + 0.15
    assert newcomer_estimate.value.mean() == pytest.approx(
        is_liked[~ratings.is_fan].mean(), abs=0.04
    )
    assert audience_estimate.value.mean() == pytest.approx(is_liked.mean(), abs=0.04)


def test_significant_axis_count_equals_true_rank():
    subset = RATINGS.filter_rows(RATINGS.readers < 30)
    random_stars = np.random.default_rng(0).integers(1, 6, len(subset)).astype(np.float32)
    assert count_significant_axes("bayes", replace(subset, stars=random_stars), 0) == 0
    assert count_significant_axes("bayes", RATINGS, 0) == 2


def test_leading_axes_are_stable_across_seeds():
    models = (fit_model("bayes", RATINGS, seed) for seed in (0, 1))
    first_axes, second_axes = (
        compute_principal_axes(model.readers, model.books) for model in models
    )
    assert min(abs(np.corrcoef(first_axes[:, k], second_axes[:, k])[0, 1]) for k in (0, 1)) > 0.9


def test_percentile_like_weights_select_exact_top_fraction():
    histogram = np.array([0, 5, 0, 10, 0, 25, 0, 35, 0, 25])
    assert histogram @ appeal.get_like_weights_for_percentile(60, histogram) == pytest.approx(40)


@pytest.mark.parametrize(
    ("title", "is_extra"),
    [
        ("Dune (Dune, #1)", False),
        ("Dune Messiah (Dune, #2)", True),
        ("Berserk, Vol. 14", True),
        ("Fairy Tail, Vol. 01", False),
        ("Harry Potter Boxed Set", True),
        ("Bird Box", False),
        ("Narnia (Narnia, #1-7)", True),
        ("The Book Thief", False),
        ("Novella (Saga, #2.5)", True),
        ("#Girlboss", False),
        ("2016 on Goodreads", True),
        ("Authors vs. Goodreads", False),
    ],
)
def test_series_extra_pattern_matches_later_volumes_and_box_sets(title, is_extra):
    assert pd.Series([title]).str.contains(SERIES_COMPANION)[0] == is_extra


def test_intervals_cover_true_like_rate_in_50_clubs():
    is_covered = []
    for seed in range(50):
        ratings, like_rates = simulations.simulate_club(seed)
        is_covered.append(
            [
                (estimate.low <= like_rates) & (like_rates <= estimate.high)
                for estimate in simulations.estimate_appeal(ratings)
            ]
        )
    assert np.mean(is_covered, axis=(0, 2)).min() >= 0.9


def test_club_book_with_one_like_has_low_appeal():
    ratings, _ = simulations.simulate_club(0)
    row_indices = np.flatnonzero(ratings.books == 0)
    ratings.stars[row_indices] = 3
    ratings.stars[row_indices[0]] = 4
    for estimate in simulations.estimate_appeal(ratings):
        assert estimate.low[0] < 1 / len(row_indices) < estimate.value[0] < 0.2


def test_like_count_and_mean_stars_cover_all_ratings(completed_run):
    stars = read_frame(completed_run, "ratings").groupby("book_id")["rating"]
    books = read_frame(completed_run, "book_appeal").set_index("book_id")
    assert [*books["n_ratings"]] == [*stars.size()[books.index]]
    assert [*books["like_count"]] == [*stars.agg(lambda values: (values >= 4).sum())[books.index]]
    assert np.allclose(books["mean_stars"], stars.mean()[books.index])
    book = books.iloc[0]
    page = invoke_cli("book", book.name, "--out", completed_run.root).stdout
    assert f"{book['like_count']} of its {book['n_ratings']} raters did" in " ".join(page.split())
