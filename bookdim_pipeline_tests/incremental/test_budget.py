import time

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from bookdim_pipeline import api
from bookdim_pipeline.core.budget import DEFERRED_REASON, Budget, parse_duration
from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.core.linalg import normalize_rows
from bookdim_pipeline.defs.assets import GRAPH
from bookdim_pipeline.defs.local_runner import INGEST_STEPS, run_locally
from bookdim_pipeline.embedding import encoder_selection, vector_cache
from bookdim_pipeline.embedding.protocol import Encoded
from bookdim_pipeline.evaluation_age import DEFERRED_SENTENCE
from bookdim_pipeline.incremental import budget_scheduler, deferral
from bookdim_pipeline.incremental.budget_scheduler import embed_within_budget
from bookdim_pipeline.incremental.execution import BuildOptions
from bookdim_pipeline.incremental.input_fingerprints import InputFingerprints
from bookdim_pipeline.incremental.run_manifest import is_up_to_date
from bookdim_pipeline.queries.contrast import compute_contrast
from bookdim_pipeline.reviews.alignment import filter_embedded_rows
from bookdim_pipeline.reviews.shard_embedding import TEXT_COLUMN
from bookdim_pipeline.schemas import SCHEMAS
from bookdim_pipeline.schemas.metadata import TableMetadata
from bookdim_pipeline.settings.file import load_settings, save_options
from bookdim_pipeline.settings.model import parse_settings
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.table_writer import write_table
from bookdim_pipeline.storage.tables import Table, get_shard_path
from bookdim_pipeline_tests.helpers import count_newly_embedded_reviews, read_frame, write_small_csv
from bookdim_pipeline_tests.incremental.small_run import (
    assert_same_tables,
    run_again_in_new_directory,
)

# The usable review count of each book, by shard. The book "wide" has the highest variance.
REVIEW_COUNTS_BY_SHARD = [{"least": 12, "most": 900, "thin": 6}, {}, {"second": 500, "wide": 40}]


class FakeEncoder:
    def __init__(self):
        self.encoded_texts = []

    def encode(self, texts):
        self.encoded_texts += texts
        rows = [np.random.default_rng(list(text.encode())).normal(size=64) for text in texts]
        offsets = [20 * (text.startswith("wide") and text[-1] in "012345") for text in texts]
        return Encoded(normalize_rows(np.array(rows) + np.c_[offsets]), np.zeros(len(texts), bool))


def write_reviews(tmp_path):
    reviews = Table("selected_reviews", tmp_path / "reviews")
    schema = SCHEMAS[reviews.name]
    for shard, review_counts_by_book in enumerate(REVIEW_COUNTS_BY_SHARD):
        rows = [
            dict.fromkeys(schema.column_names)
            | {"book_id": book_id, "n_reviews": review_count, TEXT_COLUMN: f"{book_id} {row}"}
            for book_id, review_count in review_counts_by_book.items()
            for row in range(min(review_count, 30))
        ]
        write_table(get_shard_path(reviews.path, shard), schema, rows, TableMetadata())
    return reviews


@pytest.mark.parametrize(
    ("review_limit", "expected"),
    [
        (20, {"most": 10, "second": 10}),
        (25, {"most": 10, "second": 10}),  # a partial draw is not scored
        (66, {"most": 10, "second": 10, "wide": 30, "least": 10, "thin": 6}),
        (999, {"most": 30, "second": 30, "wide": 30, "least": 12, "thin": 6}),
    ],
)
def test_reviews_are_embedded_in_priority_order(tmp_path, monkeypatch, review_limit, expected):
    reviews = write_reviews(tmp_path)
    encoder = FakeEncoder()
    monkeypatch.setattr(encoder_selection, "load_encoder", lambda spec, device: encoder)
    monkeypatch.setattr(vector_cache, "FIRST_CHUNK", 1)
    monkeypatch.setattr(vector_cache, "MAX_CHUNK", 1)
    monkeypatch.setattr(
        Budget,
        "get_embedding_seconds",
        lambda _, embedded_count: review_limit - embedded_count - 0.5,
    )
    spec = encoder_selection.EncoderSpec("model", "revision", 128, False, "stand-in", "cpu")
    cache = vector_cache.VectorCache(tmp_path / "cache")
    budget = Budget(0, 1, 10, False)
    outputs = list(embed_within_budget(reviews, spec, cache, range(3), [], budget))
    embedded_rows = pd.concat(rows.to_pandas() for output in outputs for rows in output.rows)
    assert embedded_rows["book_id"].value_counts().to_dict() == expected
    selected_rows = reviews.read(["book_id", TEXT_COLUMN])
    assert np.array_equal(
        vector_cache.hash_texts(
            filter_embedded_rows(selected_rows, pa.table(embedded_rows))[TEXT_COLUMN].to_pylist()
        ),
        embedded_rows["key"],
    )
    assert len(encoder.encoded_texts) == min(review_limit, 108)
    (empty_output,) = embed_within_budget(reviews, spec, cache, [1], [], budget)
    assert not list(empty_output.rows)
    assert sum(output.counts[DEFERRED_REASON] for output in outputs) == 108 - len(embedded_rows)


def test_first_draws_use_the_time_of_topics_and_large_rounds_follow_the_table(
    tmp_path, monkeypatch
):
    reviews = write_reviews(tmp_path)
    encoder = FakeEncoder()
    monkeypatch.setattr(encoder_selection, "load_encoder", lambda spec, device: encoder)
    monkeypatch.setattr(budget_scheduler, "MIN_ROUND_SIZE", 15)
    monkeypatch.setattr(Budget, "get_topic_seconds", lambda _: 1000)
    spec = encoder_selection.EncoderSpec("model", "revision", 128, False, "stand-in", "cpu")
    cache = vector_cache.VectorCache(tmp_path / "cache")
    budget = Budget(0, 20_000, 10, has_topics=True)  # Topics would need 2,000 s.
    outputs = embed_within_budget(reviews, spec, cache, range(3), [], budget)
    embedded_rows = pd.concat(rows.to_pandas() for output in outputs for rows in output.rows)
    expected = {"most": 10, "second": 10, "wide": 10, "least": 10, "thin": 6}
    assert embedded_rows["book_id"].value_counts().to_dict() == expected
    book_ids = [text.split()[0] for text in encoder.encoded_texts]
    assert [*dict.fromkeys(book_ids[:15])] == ["most", "second"]
    assert [*dict.fromkeys(book_ids[15:])] == ["least", "thin", "second", "wide"]


def test_budgeted_runs_converge_to_the_unlimited_result(tmp_path, tiny_model, monkeypatch):
    monkeypatch.setattr(vector_cache, "FIRST_CHUNK", 100)
    options = {
        "inputs": [str(write_small_csv(tmp_path / "a.csv", "A"))],
        "model": tiny_model,
        "shards": 2,
    }
    options |= {"only": "entropy", "device": "cpu"}
    unlimited_directory = DataDirectory.from_path(tmp_path / "unlimited")
    budgeted_directory = DataDirectory.from_path(tmp_path / "budgeted")
    save_options(unlimited_directory, options)
    run_locally(unlimited_directory)

    def run_and_check_completion(budget):
        save_options(budgeted_directory, options | {"budget": budget})
        run_locally(budgeted_directory)
        return is_up_to_date(
            budgeted_directory,
            load_settings(budgeted_directory),
            InputFingerprints(budgeted_directory, load_settings(budgeted_directory)),
        )

    assert not run_and_check_completion("0s")
    assert read_frame(budgeted_directory, "book_entropy")["n_used"].tolist() == [50, 50]
    assert read_frame(budgeted_directory, "unscored_books")["reason"].tolist() == [DEFERRED_REASON]
    assert (
        read_frame(budgeted_directory, "row_counts")
        .set_index("reason")
        .loc[DEFERRED_REASON, "rows"]
        == 65
    )
    (row,) = compute_contrast(budgeted_directory, [], "stars", "3")
    assert row["n_reviews"] + row["n_reviews_against"] <= 100
    assert run_and_check_completion("1h") and count_newly_embedded_reviews(budgeted_directory) == 65
    for name in ("book_entropy", "book_topics", "unscored_books", "row_counts"):
        pd.testing.assert_frame_equal(
            read_frame(budgeted_directory, name), read_frame(unlimited_directory, name), atol=1e-4
        )


def test_budget_is_parsed_as_a_duration():
    assert parse_duration("1h30m") == parse_duration("1.5h") == 5400
    with pytest.raises(BookdimError, match="write it as 90s, 30m"):
        parse_settings({"budget": "30"})


def test_spent_budget_defers_tests_and_links_until_later_runs(small_run, tmp_path):
    data_directory = run_again_in_new_directory(small_run, tmp_path / "out", budget="0s")
    deferred_steps = [step.name for step in GRAPH if step.is_deferrable]

    def count_deferred_steps():
        return sum(data_directory.get_table(name).is_partial for name in deferred_steps)

    assert read_frame(data_directory, "book_entropy")["entropy"].notna().all()
    assert read_frame(data_directory, "book_appeal").equals(read_frame(small_run, "book_appeal"))
    assert count_deferred_steps() == len(deferred_steps) >= 4
    assert DEFERRED_SENTENCE in data_directory.report.read_text("utf-8")
    with pytest.raises(BookdimError, match="budget left the book_links table for a later run"):
        api.recommend(like=["A 1"], folder=data_directory.root)
    assert api.find_books("A 1", folder=data_directory.root) is not None
    api.write_paper(folder=data_directory.root, to=tmp_path / "paper")

    deferred_counts = []
    while count_deferred_steps() and len(deferred_counts) < 10:
        run_locally(data_directory)
        deferred_counts.append(count_deferred_steps())
    # A run with no other work left builds one deferred step.
    assert deferred_counts[-len(deferred_steps) :] == [*range(len(deferred_steps))][::-1]
    assert_same_tables(data_directory, small_run)


def test_slow_reading_defers_the_ratings_of_a_first_run_only(small_run, tmp_path, monkeypatch):
    monkeypatch.setattr(deferral, "SLOW_READING_SECONDS", 0)
    monkeypatch.setattr(deferral, "SLOW_READING_FRACTION", 0)
    data_directory = run_again_in_new_directory(small_run, tmp_path / "out", budget="1h")
    root = data_directory.root
    assert data_directory.get_table("ratings").is_partial
    assert len(api.top_entropy(folder=root)) == len(api.top_entropy(folder=small_run.root)) > 0
    assert len(api.top_entropy(language="en", folder=root)) > 0
    assert api.find_books("A 1", folder=root) is not None
    with pytest.raises(BookdimError, match="The run's time ran out first"):
        api.top_gems(folder=root)
    settings = load_settings(data_directory)
    assert not is_up_to_date(data_directory, settings, InputFingerprints(data_directory, settings))

    run_locally(data_directory)
    assert_same_tables(data_directory, small_run)


@pytest.mark.parametrize(
    ("options", "builds_all_steps"),
    [({"budget": "1h", "only": "gems"}, True), ({}, True), ({"budget": "1h"}, False)],
)
def test_ratings_are_not_deferred_when_they_are_requested(
    small_run, tmp_path, monkeypatch, options, builds_all_steps
):
    monkeypatch.setattr(deferral, "SLOW_READING_SECONDS", 0)
    monkeypatch.setattr(deferral, "SLOW_READING_FRACTION", 0)
    data_directory = DataDirectory.from_path(tmp_path)
    save_options(data_directory, load_settings(small_run).model_dump() | options)
    state = run_locally(
        data_directory, INGEST_STEPS, BuildOptions(builds_all_steps=builds_all_steps)
    )
    assert (
        state.get_metadata("ratings").row_count == small_run.get_table("ratings").metadata.row_count
    )


def test_later_draws_leave_time_for_the_deferrable_steps_that_fit(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 0)
    budget = Budget(0, 1000, 50, has_topics=False, deferrable_seconds=[300, 2000, 800, 100])
    reduced_seconds = budget.reserve_deferrable_time(0).get_embedding_seconds(0)
    assert budget.get_embedding_seconds(0) - reduced_seconds == pytest.approx(400)
