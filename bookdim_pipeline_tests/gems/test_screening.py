import numpy as np
import pytest

from bookdim_pipeline.gems.audience_coherence import detect_coherent_audiences
from bookdim_pipeline.gems.screening import screen_ratings
from bookdim_pipeline_tests.gems import simulations

BOOK_COUNT = 600
RATINGS = simulations.generate_niche_ratings(BOOK_COUNT, niche_affinity=0.25)


def add_promoted_book(design, account_count, seed=1):
    rng = np.random.default_rng(seed)
    rating_counts = RATINGS.by_book.row_lengths
    return simulations.plant_ring(
        simulations.add_book(RATINGS),
        RATINGS,
        rating_counts,
        BOOK_COUNT,
        design,
        account_count,
        rng,
    )


def test_genuine_ratings_are_almost_all_kept():
    assert len(screen_ratings(RATINGS)) > 0.98 * len(RATINGS)


@pytest.mark.parametrize("size", [8, 15, 30])
@pytest.mark.parametrize(
    "design",
    [
        "same bestsellers",
        "random bestsellers",
        "no history",
        "one copied history",
    ],
)
def test_ring_counts_as_at_most_three_ratings(design, size):
    assert 1 <= screen_ratings(add_promoted_book(design, size)).by_book.row_lengths[BOOK_COUNT] <= 3


def test_ring_with_random_histories_loses_three_quarters_of_its_ratings():
    assert (
        screen_ratings(add_promoted_book("20 random books", 30)).by_book.row_lengths[BOOK_COUNT]
        <= 7
    )


def test_screening_removes_promoted_book_from_top_50():
    ratings = add_promoted_book("same bestsellers", 30)
    ranks = []
    for input_ratings in (ratings, screen_ratings(ratings)):
        lower_bounds = simulations.estimate_appeal(input_ratings)[0].low
        ranks.append(1 + (lower_bounds > lower_bounds[BOOK_COUNT]).sum())
    assert ranks[0] <= 5
    assert ranks[1] > 50


@pytest.mark.parametrize("size", [8, 15, 30])
@pytest.mark.parametrize(
    "design", ["20 random books", "distinct copied histories", "recruited readers"]
)
def test_ring_with_unrelated_histories_stays_out_of_top_50(design, size):
    ratings = screen_ratings(add_promoted_book(design, size))
    lower_bounds = simulations.estimate_appeal(ratings)[0].low
    (rank,) = simulations.compute_gem_ranks(
        ratings, lower_bounds, np.arange(BOOK_COUNT), [BOOK_COUNT]
    )
    assert rank > 50


@pytest.mark.parametrize("design", ["20 random books", "recruited readers"])
def test_small_data_set_rarely_takes_a_ring_for_an_audience(design):
    attacks = (screen_ratings(add_promoted_book(design, 8, seed)) for seed in range(20, 30))
    assert sum(detect_coherent_audiences(ratings)[BOOK_COUNT] for ratings in attacks) <= 1


@pytest.mark.parametrize(
    ("median_count", "site_count", "expected_count"),
    [(7000, 32, 2), (7000, 104, 21), (7000, 6000, 30), (7000, np.nan, 30), (40, 32, 30)],
)
def test_ratings_are_discounted_only_where_site_count_is_a_low_outlier(
    median_count, site_count, expected_count
):
    book_index = np.flatnonzero(RATINGS.by_book.row_lengths == 30)[0]
    site_counts = np.full(BOOK_COUNT, median_count, float)
    site_counts[book_index] = site_count
    assert screen_ratings(RATINGS, site_counts).by_book.row_lengths[book_index] == expected_count


def test_club_keeps_all_ratings():
    ratings, _ = simulations.simulate_club(0)
    assert len(screen_ratings(ratings)) == len(ratings)
