"""Significance tests of reported differences, and the outcomes of the quality checks."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import stats

from bookdim_pipeline import quality_checks
from bookdim_pipeline.cli.book_page import _explain_missing_sides, _format_side_topics
from bookdim_pipeline.core.significance import compute_critical_ratio, decide_claims
from bookdim_pipeline.entropy.diagnostics import _interpret_correlation, compute_diagnostics
from bookdim_pipeline.schemas import SCHEMAS
from bookdim_pipeline.schemas.metadata import TableMetadata
from bookdim_pipeline.storage.table_writer import write_table
from bookdim_pipeline.storage.tables import Table
from bookdim_pipeline.topics.claims import compute_topic_claims
from bookdim_pipeline_tests.cli.runner import invoke_cli
from bookdim_pipeline_tests.helpers import read_frame


def write_rows(directory, name, rows):
    table = Table(name, directory / f"{name}.parquet")
    schema = SCHEMAS[name]
    write_table(table.path, schema, pa.Table.from_pylist(rows, schema.arrow), TableMetadata())
    return table


def test_corrections_match_reference_values_and_ignore_missing_tests():
    holm_result = decide_claims([0.04, np.nan, 0.01, 0.03])
    assert holm_result.adjusted_p == pytest.approx([0.06, np.nan, 0.03, 0.06], nan_ok=True)
    assert holm_result.is_significant.tolist() == [False, False, True, False]
    p_values = np.random.default_rng(0).random(30) ** 4
    expected = stats.false_discovery_control(p_values)
    assert decide_claims(p_values, "fdr").adjusted_p == pytest.approx(expected)


@pytest.mark.parametrize(("book_count", "pair_count"), [(2, 1), (57, 1596)])
def test_critical_ratio_is_the_threshold_of_decide_claims(book_count, pair_count):
    for factor, expected in ((0.999, False), (1.001, True)):
        p = 2 * stats.t.sf(factor * compute_critical_ratio(book_count, 49), 49)
        assert decide_claims([p] + [1] * (pair_count - 1)).is_significant[0] == expected


def test_topic_claims_ignore_a_difference_that_length_explains():
    rng = np.random.default_rng(0)
    stars = np.repeat([1.0, 5.0], 60)
    raw_differences = []
    claim_count = 0
    for _ in range(40):
        lengths = 1.0 + rng.poisson(np.where(stars == 1, 9, 3))
        has_topic = rng.random((120, 6)) > 0.93 ** lengths[:, None]
        rows = compute_topic_claims(has_topic, stars, lengths, rng)
        raw_differences += [row["haters_share"] - row["lovers_share"] for row in rows]
        claim_count += any(row["significant_side"] or row["stars_gap_significant"] for row in rows)
    assert np.mean(raw_differences) > 0.2 and claim_count <= 4


def test_only_the_topic_with_a_true_effect_is_reported_with_its_counts():
    rng = np.random.default_rng(0)
    stars = np.repeat([1.0, 5.0, np.nan], [50, 70, 5])
    has_topic = rng.random((125, 3)) < 0.2
    has_topic[:, 0] = np.isin(np.arange(125), [*range(30), *range(50, 57)])
    rows = compute_topic_claims(has_topic, stars, rng.integers(1, 12, 125).astype(float), rng)
    topics = [row | {"keywords": ["plot"], "hater_quote": None} for row in rows]
    assert [*_format_side_topics(topics, "hated", "hater", "lover")][1:] == [
        "  plot (60% of its 50 haters, against 10% of its 70 lovers)"
    ]
    assert "No topic clearly separates" in next(_explain_missing_sides(topics[1:]))


@pytest.mark.parametrize("stars", [[np.nan] * 30, [5.0] * 30, [1.0] * 9 + [5.0] * 21])
def test_side_under_ten_reviews_is_not_tested(stars):
    has_topic = (np.arange(30) < 9)[:, None]
    (row,) = compute_topic_claims(has_topic, np.array(stars), np.ones(30), np.random.default_rng(0))
    assert row["side_q"] is None and row["significant_side"] is None


@pytest.mark.parametrize(
    ("against", "interval", "expected"),
    [
        ("review length", (-0.63, -0.93, 0.13), None),
        ("review length", (0.15, 0.02, 0.28), None),
        ("review length", (0.1, 0.02, 0.18), True),
        ("review length", (-0.45, -0.64, -0.2), False),
        ("its other half", (0.8, 0.5, 0.9), None),
        ("its other half", (0.8, 0.75, 0.9), True),
        ("its other half", (0.5, 0.3, 0.65), False),
    ],
)
def test_entropy_check_has_three_outcomes(against, interval, expected):
    row = dict(zip(("spearman", "low", "high"), interval, strict=True), against=against)
    assert _interpret_correlation(row)["passed"] is expected


def test_missing_popularity_has_no_substitute(completed_run):
    books = read_frame(completed_run, "book_entropy").assign(ratings_count=np.nan)
    statistics = read_frame(completed_run, "entropy_shards")
    row = compute_diagnostics(books, statistics).query("against == 'popularity'").iloc[0]
    assert pd.isna(row["passed"]) and row["n_books"] == 0 and "does not say" in row["verdict"]


@pytest.mark.parametrize(
    ("baseline", "reader_count", "expected"),
    [(0.05, 500, True), (0.0, 500, None), (0.19, 500, None), (0.3, 500, False), (0.05, 3, None)],
)
def test_picks_check_has_three_outcomes(tmp_path, baseline, reader_count, expected):
    rows = [
        dict(books="all", ranking=name, ndcg=ndcg, ndcg_error=0.01, n_readers=reader_count)
        for name, ndcg in (("picks", 0.2), ("most read", baseline))
    ]
    table = write_rows(tmp_path, "recommendation_evaluation", rows)
    assert quality_checks.check_picks(table).passed is expected


@pytest.mark.parametrize(
    ("model_errors", "expected"), [((1.0, 1.001), True), ((1.0, 1.1), None), ((1.2, 1.201), False)]
)
def test_prediction_check_reports_the_mae_as_the_average_error(tmp_path, model_errors, expected):
    rows = [dict(engine="bayes", rmse=rmse, mae=0.83) for rmse in model_errors]
    rows += [dict(engine="biases", rmse=1.1, mae=0.86)] * 2
    check = quality_checks.check_predictions(
        write_rows(tmp_path, "model_evaluation", rows), "bayes"
    )
    assert check.passed is expected
    assert "0.83 stars on average" in check.answer and "RMSE" in check.statistics


def test_small_backtest_leaves_both_checks_inconclusive(tmp_path):
    common_fields = dict(test="newcomers", n_books=12, low=0.1, high=0.9, mae=0.1, coverage=1.0)
    scores = {"appeal_low": 0.7, "appeal": 0.7, "mean of the shown ratings": 0.5}
    rows = [common_fields | dict(ranking=name, spearman=rho) for name, rho in scores.items()]
    checks = quality_checks.run_backtest_checks(
        write_rows(tmp_path, "backtest", rows), "calibrated"
    )
    assert [check.passed for check in checks] == [None, None]
    assert (
        f"{stats.binomtest(12, 12).proportion_ci(method='wilson').low:.2f} to"
        in checks[1].statistics
    )


def test_terminal_prints_the_failed_check_of_the_ranking_score(data_directory):
    row = dict(score="vendi", against="naming", passed=False, verdict="It follows the names.")
    write_rows(data_directory.tables, "entropy_diagnostics", [row])
    command = ("top", "entropy", "--out", data_directory.root)
    assert "No. It follows the names." in invoke_cli(*command, "--by", "vendi").stderr
    assert "fails" not in invoke_cli(*command).stderr
