"""Tests of reports that the pipeline renders."""

import csv
import io

import numpy as np
import pytest
from matplotlib.image import imread

from bookdim_pipeline import api
from bookdim_pipeline.defs.local_runner import run_locally
from bookdim_pipeline.report.changes import TOP_COUNT
from bookdim_pipeline.settings.file import load_last_options, save_options
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline_tests.helpers import read_frame, rerun_and_get_rebuilt_tables, run_cli
from bookdim_pipeline_tests.report.report_fixtures import XSS_TEXT
from bookdim_pipeline_tests.report.report_page import read_report_text

TITLES = [XSS_TEXT, "=1+1", "[red]$$x$$[/red]\x1b[2J", "Fourth", "Fifth", "Sixth"]


def build_six_book_reviews(completed_run, readers):
    """Return reviews of six books with markup in their titles. Every reader reviews every book."""
    reviews = (
        read_frame(completed_run, "raw_reviews")
        .query("characters > 200")
        .drop_duplicates("review_text")
    )
    reviews = reviews.groupby("book_id").head(readers)
    ids = reviews["book_id"].value_counts().index[: len(TITLES)]
    reviews = reviews[reviews["book_id"].isin(ids)]
    names = reviews["book_id"].map(dict(zip(ids, TITLES, strict=True)))
    readers = reviews.groupby("book_id").cumcount()
    return reviews[["review_text", "rating"]].assign(title=names, author=names, user_id=readers)


@pytest.fixture(scope="module")
def small_run(completed_run, tmp_path_factory):
    path = tmp_path_factory.mktemp("small-run")
    build_six_book_reviews(completed_run, readers=30).to_csv(path / "reviews.csv")
    data_directory = DataDirectory.from_path(path / "out")
    save_options(
        data_directory, load_last_options(completed_run) | {"inputs": [str(path / "reviews.csv")]}
    )
    run_locally(data_directory)
    return data_directory


def test_report_values_match_tables(completed_run, report_page):
    report_page.open_report(completed_run.report, "view=entropy")
    books = read_frame(completed_run, "book_entropy").dropna(subset="entropy")
    displayed_rows = report_page.read_csv("entropy")
    assert displayed_rows["book_id"].tolist() == books["book_id"].tolist()
    for name in ("entropy_adjusted", "entropy_adjusted_low", "entropy_adjusted_error"):
        assert displayed_rows[name].tolist() == pytest.approx(books[name].tolist(), abs=1e-5)
    report_page.open_fragment("view=gems")
    gems, displayed_rows = read_frame(completed_run, "hidden_gems"), report_page.read_csv("gems")
    assert displayed_rows["book_id"].tolist() == gems["book_id"].tolist() != []
    for name in ("appeal", "appeal_low", "times_rated"):
        assert displayed_rows[name].tolist() == pytest.approx(gems[name].tolist(), abs=1e-4)


def test_report_contains_no_reader_id_or_path(completed_run):
    report_text = read_report_text(completed_run.report)
    assert str(completed_run.root.parent) not in report_text
    reader_ids = read_frame(completed_run, "ratings")["user_id"].unique()[:40]
    assert not any(reader in report_text for reader in reader_ids)


def test_small_data_set_report_explains_missing_scores(small_run, report_page):
    report_page.open_report(small_run.report)
    findings_text = report_page.get_text("#findings")
    assert "a score needs 50 of one book" in findings_text
    assert "Rough variety is the number of wholly unrelated reviews" in findings_text
    assert "6 books are too few to call any little read" in findings_text
    report_page.open_fragment("view=entropy")
    reasons = report_page.get_column("entropy", "Why it has no score")
    assert len(reasons) == len(read_frame(small_run, "unscored_books")) > 0
    assert all("A score needs 50" in reason for reason in reasons)
    assert report_page.page.is_hidden("#entropy-figure")
    report_page.open_fragment("view=gems")
    assert len(report_page.list_book_ids("gems")) == 6
    report_page.page.click("#gems-table a")
    assert "A score needs 50" in report_page.get_text("#panel")
    for view in ("findings", "entropy", "gems", "picks", "tastes", "trust"):
        report_page.open_fragment(f"view={view}")
        view_text = report_page.get_text(f"#{view}")
        assert not any(
            invalid_text in view_text for invalid_text in ("0 of 0", "NaN", "undefined", "None")
        ), view
    pixels = imread(small_run.figures / "entropy.png")
    assert np.any(pixels[..., 2] - pixels[..., 0] > 0.3)  # blue dots


def test_separately_scored_editions_share_work_appeal(data_directory, report_page):
    rerun_and_get_rebuilt_tables(
        data_directory, join_editions=False, draw_size=20, appeal_method="normal"
    )
    books = (
        read_frame(data_directory, "book_entropy")
        .dropna(subset="entropy")
        .query("book_id != work_id")
    )
    edition = books.iloc[0]
    appeal = read_frame(data_directory, "book_appeal").set_index("book_id")["appeal"][
        edition["work_id"]
    ]
    report_page.open_report(data_directory.report, f"book={edition['work_id']}")
    assert "treats each of its editions separately" in report_page.get_text("#panel")
    report_page.page.click(f"#panel-body [href$='book=edition-{edition['book_id']}']")
    assert f"from {edition['n_used']} reviews" in report_page.get_text("#panel")
    assert f"About {appeal:.0%} of readers" in report_page.get_text("#panel")


def test_terminal_output_escapes_markup_and_formulas(small_run):
    arguments = ("top", "entropy", "--by", "order2_dimensions", "--out", small_run.root)
    output = run_cli(*arguments).stdout
    assert "[red]$$x$$[/red]" in output and "\x1b" not in output
    rows = csv.DictReader(io.StringIO(run_cli(*arguments, "--format", "csv").stdout))
    assert "'=1+1" in [row["title"] for row in rows]
    error_output = run_cli("book", "'; DROP TABLE known; --", "--out", small_run.root).stderr
    assert error_output.startswith("Error: No book matches")


def test_changes_view_follows_the_previous_run(data_directory, report_page):
    assert 'id="changes"' not in read_report_text(data_directory.report)
    rerun_and_get_rebuilt_tables(data_directory, min_ratings=25)
    assert not rerun_and_get_rebuilt_tables(data_directory)
    changes = api.compare_runs(data_directory.root, n=TOP_COUNT)
    assert (changes["cause"] == "no longer scored").any()
    rerun_and_get_rebuilt_tables(data_directory, quotes=False)  # no score changes
    report_page.open_report(data_directory.report, "view=changes")
    titles = report_page.page.locator("#changes td.book div").all_text_contents()
    assert sorted(titles) == sorted(changes["title"])
