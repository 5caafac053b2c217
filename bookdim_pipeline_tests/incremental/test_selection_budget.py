"""A time budget that leaves the least-reviewed books unselected."""

import re

import numpy as np
import pandas as pd
import pytest

from bookdim_pipeline import api
from bookdim_pipeline.cli.plan import print_plan
from bookdim_pipeline.core.budget import DEFERRED_REASON, Budget
from bookdim_pipeline.core.errors import ResumableError
from bookdim_pipeline.defs.local_runner import run_locally
from bookdim_pipeline.incremental import execution
from bookdim_pipeline.reviews import selection_budget
from bookdim_pipeline.settings.file import load_last_options, save_options
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.synthetic.words import TOPICS
from bookdim_pipeline_tests.helpers import REVIEW, read_frame, write_csv

REVIEW_COUNTS = {"Most": 40, "Second": 30, "Third": 25, "Least": 16}
WORDS = re.findall("[a-z]{4,}", str(TOPICS).lower())


def create_rows(title, review_count):
    rng = np.random.default_rng([review_count, *title.encode()])
    return [
        (title, f"{REVIEW[:60]} {' '.join(rng.choice(WORDS, 20))}") for _ in range(review_count)
    ]


@pytest.fixture
def run_pipeline(tmp_path, tiny_model, monkeypatch):
    """A function that runs the entropy branch. A spent budget selects one new book a run."""
    monkeypatch.setattr(selection_budget, "MIN_REVIEW_COUNT", 1)

    def run_with_budget(budget, name="out", extra_rows=()):
        rows = [row for item in REVIEW_COUNTS.items() for row in create_rows(*item)]
        path = write_csv(tmp_path / "reviews.csv", [("title", "review_text"), *rows, *extra_rows])
        data_directory = DataDirectory.from_path(tmp_path / name)
        options = {"inputs": [str(path)], "model": tiny_model, "device": "cpu", "budget": budget}
        save_options(data_directory, options | {"shards": 2, "draw_size": 20, "only": "entropy"})
        run_locally(data_directory)
        return data_directory

    return run_with_budget


def list_deferred_titles(data_directory):
    books = read_frame(data_directory, "unscored_books")
    return books.loc[books["reason"] == DEFERRED_REASON, "title"].tolist()


def assert_same_results(data_directory, expected_directory):
    for name in (
        "selected_reviews",
        "masked_terms",
        "book_entropy",
        "unscored_books",
        "row_counts",
    ):
        pd.testing.assert_frame_equal(
            read_frame(data_directory, name), read_frame(expected_directory, name), atol=1e-4
        )


@pytest.mark.parametrize(
    ("remaining_seconds", "deferrable_ids", "expected"),
    [
        (3000, "abcd", ""),
        (2999, "abcd", "d"),  # A book without a draw must end within a third of the time.
        (1350, "abcd", "d"),
        (1349, "abcd", "cd"),
        (-1, "abcd", "bcd"),
        (-1, "ab", "b"),
        (1349, "abc", "c"),
        (-1, "", ""),
    ],
)
def test_least_reviewed_books_are_deferred(
    monkeypatch, remaining_seconds, deferrable_ids, expected
):
    monkeypatch.setattr(selection_budget, "MIN_REVIEW_COUNT", 1)
    monkeypatch.setattr(selection_budget, "estimate_character_seconds", lambda *_: 0.01)
    monkeypatch.setattr(Budget, "get_topic_seconds", lambda _: remaining_seconds)
    books = [
        {"book_id": book_id, "review_count": review_count, "character_count": 100 * review_count}
        for book_id, review_count in {"c": 200, "a": 400, "d": 100, "b": 300}.items()
    ]
    budget = Budget(0, 1, draw_size=150, has_topics=False)
    deferred_books = selection_budget.find_deferred_books(
        books, set(deferrable_ids), None, None, budget
    )
    assert "".join(book["book_id"] for book in deferred_books) == expected


def test_resumed_selection_converges_to_the_unlimited_result(run_pipeline, tmp_path):
    data_directory = run_pipeline("0s")
    assert read_frame(data_directory, "book_entropy")["title"].tolist() == ["Most"]
    assert list_deferred_titles(data_directory) == ["Second", "Third", "Least"]
    counts = read_frame(data_directory, "row_counts").set_index(["step", "reason"])["rows"]
    assert counts["selected_reviews", DEFERRED_REASON] == 30 + 25 + 16
    assert data_directory.get_table("book_entropy").is_partial
    assert DEFERRED_REASON in str(api.find_books("Least", folder=data_directory.root).values)
    api.write_paper(folder=data_directory.root, to=tmp_path / "paper")

    assert list_deferred_titles(run_pipeline("0s")) == ["Third", "Least"]
    assert_same_results(run_pipeline("1h"), run_pipeline("none", "unlimited"))
    assert not data_directory.get_table("book_entropy").is_partial


def test_plan_counts_the_books_that_a_budget_would_defer(run_pipeline, capsys):
    data_directory = run_pipeline("0s")
    print_plan(data_directory, load_last_options(data_directory), force=False)
    assert "4 books qualify, with 111 reviews" in capsys.readouterr().out


def test_refresh_never_defers_the_selection_of_a_published_book(run_pipeline):
    run_pipeline("none")
    extra_rows = [row for title in REVIEW_COUNTS for row in create_rows(title, 1)]
    data_directory = run_pipeline("0s", extra_rows=extra_rows)
    assert len(read_frame(data_directory, "selected_reviews")) == sum(REVIEW_COUNTS.values()) + 4


def test_crash_before_a_resumed_shard_is_written_loses_no_book(run_pipeline, monkeypatch):
    run_pipeline("0s")
    with monkeypatch.context() as patch, pytest.raises(Exception, match="division by zero"):
        patch.setattr(execution, "write_table", lambda *_: 1 / 0)
        run_pipeline("none")
    assert_same_results(run_pipeline("none"), run_pipeline("none", "unlimited"))


def test_run_without_a_usable_book_can_be_resumed(run_pipeline):
    extra_rows = [("Copied", REVIEW * 2 + "!" * index) for index in range(50)]
    with pytest.raises(ResumableError, match="The budget ended before any book"):
        run_pipeline("0s", extra_rows=extra_rows)
    data_directory = run_pipeline("0s", extra_rows=extra_rows)
    assert read_frame(data_directory, "book_entropy")["title"].tolist() == ["Most"]
