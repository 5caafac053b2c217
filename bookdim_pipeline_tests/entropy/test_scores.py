import numpy as np
import pandas as pd
import pytest

from bookdim_pipeline import api
from bookdim_pipeline.core.spectrum import (
    compute_gram_matrix,
    compute_leave_one_out_entropies,
    compute_order2_dimensions,
)
from bookdim_pipeline.entropy.book_table import compare_books, measure_books
from bookdim_pipeline.entropy.config import ScoringConfig
from bookdim_pipeline.entropy.diagnostics import compute_diagnostics
from bookdim_pipeline_tests.helpers import generate_unit_vectors, read_frame


def test_scores_match_reference_values():
    scores = api.score_vectors(np.eye(2)[[0, 0, 0, 0, 1]], draw_size=5)
    assert scores.entropy == pytest.approx(0.6365, abs=1e-4)
    assert np.log(scores.vendi) == pytest.approx(0.5004, abs=1e-4)
    assert api.entropy(np.eye(50)) == pytest.approx(np.log(50))
    assert api.entropy(np.ones((50, 8))) == 0


def test_entropy_matches_svd_reference():
    vectors = generate_unit_vectors(np.random.default_rng(0), 40)
    singular_values = np.linalg.svd(vectors, compute_uv=False)
    p = singular_values / singular_values.sum()
    assert api.entropy(vectors) == pytest.approx(-(p * np.log(p)).sum(), abs=1e-9)


@pytest.mark.parametrize("rows", [range(50), range(3), [0, 0, 0, 1, 2, 2, 3], [0] * 5])
def test_leave_one_out_entropies_match_brute_force(rows):
    vectors = generate_unit_vectors(np.random.default_rng(0), 50)[list(rows)]
    (actual,) = compute_leave_one_out_entropies(
        compute_gram_matrix(vectors), np.arange(len(vectors))[None]
    )
    expected = [api.entropy(np.delete(vectors, row, axis=0)) for row in range(len(vectors))]
    assert actual == pytest.approx(expected, abs=1e-7)


def test_scores_are_invariant_to_row_order():
    vectors = generate_unit_vectors(np.random.default_rng(0), 70)
    assert api.score_vectors(vectors) == api.score_vectors(vectors[::-1])


@pytest.mark.parametrize("review_count", [20, 60])
def test_interval_coverage_is_nominal_with_one_or_many_draws(review_count):
    rng = np.random.default_rng(1)
    expected = np.mean([api.entropy(generate_unit_vectors(rng, 20)) for _ in range(2000)])
    samples = (generate_unit_vectors(rng, review_count) for _ in range(200))
    results = [api.score_vectors(vectors, draw_size=20) for vectors in samples]
    coverage = np.mean(
        [scores.entropy_low <= expected <= scores.entropy_high for scores in results]
    )
    assert 0.9 <= coverage <= 0.995


def test_order2_dimensions_is_independent_of_sample_size():
    rng = np.random.default_rng(2)
    means = {}
    for size in (15, 200):
        grams = (compute_gram_matrix(generate_unit_vectors(rng, size)) for _ in range(300))
        means[size] = np.mean([compute_order2_dimensions(gram) for gram in grams])
    assert means[15] == pytest.approx(means[200], rel=0.015)
    assert api.score_vectors(generate_unit_vectors(rng, 15)).entropy is None


@pytest.mark.parametrize("topic_count", [1, 3, 5])
def test_direction_count_is_one_less_than_cluster_count(topic_count):
    vectors = generate_unit_vectors(np.random.default_rng(3), 150, topic_count, 128)
    direction_count = api.score_vectors(vectors).n_directions
    assert direction_count == pytest.approx(topic_count - 1, abs=1 if topic_count == 1 else 0)


@pytest.mark.parametrize("vectors", [[1.0, 2.0], np.zeros((9, 3)), np.full((9, 3), np.nan)])
def test_invalid_vectors_raise_error(vectors):
    with pytest.raises(api.BookdimError):
        api.score_vectors(vectors)


def generate_book(rng, median_length, topic_count, review_count, length_sigma=0.3, noise=1.5):
    """Return log-normal review lengths, and unit vectors with noise of `noise` / sqrt(length)."""
    lengths = (median_length * rng.lognormal(0, length_sigma, review_count)).astype(int)
    vectors = generate_unit_vectors(rng, review_count, topic_count)
    vectors = vectors + rng.normal(size=vectors.shape) * noise / lengths[:, None] ** 0.5
    return lengths, vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def measure_book(book_id, lengths, vectors, stars=np.nan):
    texts = ["x" * length for length in lengths]
    reviews = pd.DataFrame({"book_id": book_id, "review_text": texts, "embedded_text": texts})
    reviews = reviews.assign(n_reviews=len(texts), rating=stars, truncated=False)
    return measure_books(reviews, vectors, ScoringConfig(draw_size=20))[0]


def test_adjustment_removes_length_effect_and_preserves_topic_effect():
    rng = np.random.default_rng(4)
    rows = [
        measure_book(str(index), *generate_book(rng, length, topic_count, 100))
        | {"case": index % 4}
        for index, (length, topic_count) in enumerate([(150, 4), (400, 4), (250, 1), (250, 12)] * 4)
    ]
    books = compare_books(pd.DataFrame(rows), "entropy")
    means = books.groupby("case")[["entropy", "entropy_adjusted"]].mean()
    raw_difference, adjusted_difference = means.loc[0] - means.loc[1]
    assert abs(adjusted_difference) < raw_difference / 3
    assert means["entropy_adjusted"][3] > means["entropy_adjusted"][2] + 0.02


def test_adjusted_interval_has_nominal_coverage_and_is_narrower_than_raw():
    """Length explains much of the variance of entropy here, so the adjustment reduces the error."""
    rng = np.random.default_rng(5)
    rows = [measure_book(str(n), *generate_book(rng, 250, 4, 40, 0.8, 4)) for n in range(200)]
    books = compare_books(pd.DataFrame(rows), "entropy_adjusted")
    expected = books["entropy_adjusted"].mean()
    is_covered = (books["entropy_adjusted_low"] <= expected) & (
        expected <= books["entropy_adjusted_high"]
    )
    assert is_covered.mean() >= 0.9
    assert books["entropy_adjusted_error"].mean() < 1.6 * books["entropy_adjusted"].std()
    assert books["entropy_adjusted_error"].mean() < 0.95 * books["entropy_error"].mean()
    assert books["entropy_adjusted"].is_monotonic_decreasing
    assert books["percentile"].is_monotonic_decreasing


@pytest.mark.parametrize(
    ("stars", "polarisation"), [([1, 5], 1), ([3], 0), ([5, 4], 0), ([2, 3, 4, 5], 0.5)]
)
def test_polarisation_is_twice_the_minority_fraction(stars, polarisation):
    lengths, vectors = generate_book(np.random.default_rng(0), 250, 4, 20)
    assert measure_book("a", lengths, vectors, np.resize(stars, 20))["polarisation"] == polarisation


def test_diagnostics_fail_and_describe_a_correlated_confounder(completed_run):
    books = read_frame(completed_run, "book_entropy")
    books["named_share"] = -books["entropy_adjusted"]
    rows = compute_diagnostics(books, read_frame(completed_run, "entropy_shards"))
    (row,) = rows.query("score == 'entropy_adjusted' and against == 'naming'").itertuples()
    assert row.passed is False
    assert "lower for books whose reviews hold more names" in row.verdict
