"""The adjustment for the sources of a book's reviews, and its check."""

import numpy as np
import pandas as pd
import pytest

from bookdim_pipeline.core.linalg import normalize_rows
from bookdim_pipeline.entropy.book_table import compare_books, measure_books
from bookdim_pipeline.entropy.config import ScoringConfig
from bookdim_pipeline.entropy.diagnostics import STATISTICS_COLUMNS, compute_diagnostics
from bookdim_pipeline.quality_checks import SOURCE_LABEL_PREFIX

REVIEW_COUNT = 40
DIMENSION_COUNT = 32


def score_books(shop_counts, style_strength, sources=("forum", "shop")):
    """Score books whose first `shop_counts[n]` reviews share a style. Return both tables."""
    rng = np.random.default_rng(0)
    is_shop = (np.arange(REVIEW_COUNT) < np.array(shop_counts)[:, None]).ravel()
    vectors = rng.standard_normal((len(is_shop), DIMENSION_COUNT))
    vectors[:, 0] += 3 + np.repeat(rng.normal(0, 0.3, len(shop_counts)), REVIEW_COUNT)
    vectors[:, 1] += style_strength * is_shop
    reviews = pd.DataFrame(
        {
            "book_id": np.arange(len(shop_counts)).repeat(REVIEW_COUNT).astype(str),
            "review_source": np.array(sources, object)[is_shop.astype(int)],
        }
    ).assign(n_reviews=REVIEW_COUNT, review_text="a", embedded_text="a", rating=4, truncated=False)
    statistics = pd.DataFrame(
        measure_books(reviews, normalize_rows(vectors), ScoringConfig(draw_size=10))
    )
    books = compare_books(statistics, "entropy_adjusted").drop(columns=["halves", "products"])
    return books.assign(average_rating=4.0, ratings_count=np.nan), statistics[STATISTICS_COLUMNS]


def get_source_checks(books, statistics):
    diagnostics = compute_diagnostics(books, statistics)
    return diagnostics[diagnostics["against"].str.startswith(SOURCE_LABEL_PREFIX)]


def get_outcomes(books, statistics):
    return get_source_checks(books, statistics).set_index("score")["passed"]


def test_source_effect_is_estimated_from_mixed_books_and_removed_from_all():
    books, statistics = score_books([0, REVIEW_COUNT, 12, 28] * 20, style_strength=5)
    groups = books["book_id"].astype(int) % 4
    ranges = books.groupby(groups)[["entropy", "entropy_adjusted"]].mean().apply(np.ptp)
    assert ranges["entropy"] > 0.03
    assert ranges["entropy_adjusted"] < ranges["entropy"] / 4
    outcomes = get_outcomes(books, statistics)
    assert outcomes["entropy"] is False
    assert outcomes["entropy_adjusted"] is not False


def test_sources_of_one_style_leave_scores_unchanged_and_pass():
    shop_counts = [0, REVIEW_COUNT, 12, 28] * 50
    books, statistics = score_books(shop_counts, style_strength=0)
    assert books["entropy_adjusted"].to_numpy() == pytest.approx(books["entropy"], abs=1e-12)
    assert get_outcomes(books, statistics)["entropy_adjusted"]


def test_check_fails_if_no_book_links_two_sources_that_differ():
    books, statistics = score_books([0, REVIEW_COUNT] * 10, style_strength=5)
    check = get_source_checks(books, statistics).set_index("score").loc["entropy_adjusted"]
    assert not check["passed"]
    assert "higher for books with more of their reviews from forum" in check["verdict"]


def test_check_is_inconclusive_with_few_books():
    assert get_outcomes(*score_books([0, REVIEW_COUNT] * 2, style_strength=5)).isna().all()


@pytest.mark.parametrize("source", [None, "forum"])
def test_one_source_has_no_check(source):
    assert get_source_checks(*score_books([0] * 6, 0, sources=(source, source))).empty
