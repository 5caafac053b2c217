"""Tests of tags, descriptions, maps of reviews, shared topics and changes."""

import re

import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import spearmanr

from bookdim_pipeline.core.linalg import normalize_rows
from bookdim_pipeline.core.spectrum import entropy
from bookdim_pipeline.report import book_content
from bookdim_pipeline.report.review_maps import compute_review_distances
from bookdim_pipeline.schemas import SCHEMAS
from bookdim_pipeline.schemas.metadata import TableMetadata
from bookdim_pipeline.storage.table_writer import write_table
from bookdim_pipeline.storage.tables import Table
from bookdim_pipeline_tests.report.report_fixtures import (
    DESCRIPTION,
    FAILED_CHECK_MESSAGE,
    REVIEW_COUNT,
    SPOILER_SENTENCE,
    write_report,
    write_tables,
)
from bookdim_pipeline_tests.report.report_page import read_report_text


def test_book_page_shows_description_subject_tags_and_failed_checks(report_page):
    report_page.open_fragment("book=blade")
    assert report_page.get_text("#panel .description") == DESCRIPTION
    assert report_page.get_texts("#panel .tags a") == ["grimdark", "sword-and-sorcery"]
    entropy_warning, appeal_warning = report_page.get_texts("#panel .failed-check")
    assert FAILED_CHECK_MESSAGE in entropy_warning and "70% of those books" in appeal_warning
    report_page.page.click("#panel .tags a")
    assert report_page.list_book_ids("search") == ["blade", "cold", "f2"]


def test_search_and_filters_cover_tags(report_page):
    assert report_page.search_options("find", "Grimdark")[:2] == ["grimdark", "The Blade Itself"]
    report_page.page.keyboard.press("Enter")
    assert report_page.get_text("#search h2") == "Books with the tag grimdark"
    report_page.open_fragment("view=gems")
    report_page.page.fill("#gems [name=tag]", "grim")
    assert report_page.list_book_ids("gems") == ["f2"]
    report_page.open_fragment("view=gems&show=all&tag=sword+and+sorcery")
    assert report_page.list_book_ids("gems") == ["blade"]


def test_language_filter_has_inferred_languages(report_page):
    report_page.open_fragment("view=gems&show=all")
    report_page.page.select_option("#gems [name=language]", "Russian")
    assert report_page.list_book_ids("gems") == ["cats"]


def test_unused_reviews_are_explained(report_page, report_tables, tmp_path):
    tables = write_tables(tmp_path, scored=0) | {"raw_reviews": report_tables["raw_reviews"]}
    report_page.open_report(write_report(tmp_path, tables), "book=blade")
    for selector in ("#findings", "#panel"):
        assert "a score needs 50 of one book" in report_page.get_text(selector)
        assert f"No book has more than {REVIEW_COUNT}." in report_page.get_text(selector)


def test_description_limits_are_stated(report_page, report_tables, tmp_path, monkeypatch):
    monkeypatch.setattr(book_content, "DESCRIPTION_LIMIT_BY_BOOK_COUNT", {1: 1})
    monkeypatch.setattr(book_content, "MAX_DESCRIPTION_CHARACTERS", 20)
    report_page.open_report(write_report(tmp_path, report_tables), "book=attack")
    assert report_page.get_text("#panel .description") == "</script><img src=x …"
    report_page.open_fragment("book=blade")
    assert "no room for its description" in report_page.get_text("#panel")


def test_mean_review_distance_rises_with_entropy():
    rng = np.random.default_rng(0)
    books = [
        normalize_rows(np.eye(1, 384) + spread * rng.normal(size=(50, 384)))
        for spread in rng.uniform(0.03, 0.1, 30)
    ]
    distances = [compute_review_distances(vectors, 50).mean() for vectors in books]
    assert spearmanr(distances, list(map(entropy, books))).statistic > 0.98
    assert compute_review_distances(np.eye(3)[[0, 0, 1]], 3) == pytest.approx(
        [0.5**0.5, 0.5**0.5, 1]
    )


@pytest.mark.parametrize(
    ("score", "expected_order"),
    [("entropy_adjusted", ["pride", "f110", "it"]), ("entropy", ["it", "f110", "pride"])],
)
def test_higher_score_has_a_wider_map_on_a_common_scale(report_page, score, expected_order):
    radii, typical_radii = [], set()
    for book_id in expected_order:
        report_page.open_fragment(f"view=entropy&score={score}&book={book_id}")
        own_radius, typical_radius = report_page.page.locator(".review-maps svg").evaluate_all("""
            maps => maps.map(map => [...map.querySelectorAll("path")]
                .map(dot => dot.transform.baseVal[0].matrix)
                .reduce((sum, {e, f}, _, dots) => sum + Math.hypot(e, f) / dots.length, 0))""")
        radii.append(own_radius)
        typical_radii.add(typical_radius)
    (typical_radius,) = typical_radii
    assert radii == sorted(radii, reverse=True)
    assert radii[0] > 1.2 * typical_radius > 1.2**2 * radii[-1]


def test_map_shows_a_sentence_on_hover_except_for_a_spoiler(report_page, report_path):
    report_page.open_fragment("book=blade")
    panel_text = report_page.get_text("#panel")
    assert f"has 3 topics, and {REVIEW_COUNT - 12} of these {REVIEW_COUNT} reviews" in panel_text
    assert "A typical book: Filler 117" in panel_text
    report_page.page.locator(".review-maps path").first.hover(force=True)
    assert report_page.get_text(".readout").split("\n") == [
        "The Blade Itself · 5 stars · torturer, wit",
        "Reviewer number 0 has an opinion about blade here.",
    ]
    report_page.page.press(".review-maps svg", "ArrowRight")
    assert "4 stars" in report_page.get_text(".readout")
    assert "may hold a spoiler" in report_page.get_text(".readout")
    assert SPOILER_SENTENCE not in read_report_text(report_path)


def test_shared_topic_is_compared_across_books(report_page):
    report_page.open_fragment("book=blade&vs=pride")
    assert re.search(r"pacing\s+30%\s+24–37%\s+50%\s+43–57%", report_page.get_text("#compare"))
    report_page.page.click("text=Compare with 1 other book")
    assert report_page.list_book_ids("topics") == ["pride", "blade"]
    assert report_page.read_csv("topics")["share_low"].tolist() == [0.43, 0.24]


def test_changes_view_separates_real_changes_from_noise(report_page):
    report_page.page.click("nav >> text=Changes")
    assert "No book in the top 100 changed" in report_page.get_text("#changes-entropy")
    entered_text, risen_text = report_page.get_texts("#changes-gems > table tbody tr")
    assert entered_text.startswith("Filler 0") and "It had no score before" in entered_text
    assert re.search(r"Filler 2.*appeal 52%.*appeal 92%.*Its score rose", risen_text, re.DOTALL)
    report_page.page.click("text=1 entered or left without a clear change")
    report_page.page.click("#changes-gems details a")
    assert report_page.get_text("#panel-title") == "Filler 4"


def test_runs_without_gems_have_no_changes_view(tmp_path):
    tables = write_tables(tmp_path, scored=0)
    gems = tables["hidden_gems"]
    write_table(gems.path, SCHEMAS["hidden_gems"], gems.read().slice(0, 0), gems.metadata)
    assert 'id="changes"' not in write_report(tmp_path, tables, tables).read_text("utf-8")


def test_corrupt_previous_run_only_removes_the_changes_view(report_tables, tmp_path):
    path = tmp_path / "book_entropy.parquet"
    path.write_bytes(report_tables["book_entropy"].path.read_bytes()[:-100])
    baseline_tables = {"book_entropy": Table("book_entropy", path, checksum_cache=tmp_path / "c")}
    report_text = write_report(tmp_path, report_tables, baseline_tables).read_text("utf-8")
    assert 'id="changes"' not in report_text and 'id="entropy"' in report_text


def test_no_column_name_or_statistical_term_is_outside_a_disclosure(report_page):
    names = {*SCHEMAS, *(name for schema in SCHEMAS.values() for name in schema.column_names)}
    terms = [name for name in names if "_" in name] + ["Spearman", "correlation", "95% interval"]
    views = ["findings", "entropy", "entropy&show=unscored", "topics", "gems", "both", "tastes"]
    for view in [*views, "changes", "trust", "trust&book=blade&vs=pride"]:
        report_page.open_fragment(f"view={view}")
        text = report_page.get_text("body")
        assert [term for term in terms if term in text] == [], view


def test_check_of_a_review_source_does_not_name_its_file(report_tables, tmp_path):
    sources = ["Ann Example.csv", "Bob Example", "a shop"]
    rows_by_table = {
        "dump_files": [
            dict(file=path, rows=1) for path in ("/in/Ann Example.csv", "/in/Bob Example/1.csv")
        ],
        "entropy_diagnostics": [
            dict(score="entropy_adjusted", against=f"source: {source}", passed=False)
            | dict(verdict=f"It is higher with more of their reviews from {source}, so beware.")
            for source in sources
        ],
    }
    tables = dict(report_tables)
    for name, rows in rows_by_table.items():
        tables[name] = Table(name, tmp_path / f"{name}.parquet")
        arrow_table = pa.Table.from_pylist(rows, SCHEMAS[name].arrow)
        write_table(tables[name].path, SCHEMAS[name], arrow_table, TableMetadata())
    report_text = read_report_text(write_report(tmp_path, tables))
    assert "Ann Example" not in report_text and "Bob Example" not in report_text
    for alias in ("input file 1", "the directory of input file 2", "a shop"):
        assert f"reviews come from {alias}?" in report_text
