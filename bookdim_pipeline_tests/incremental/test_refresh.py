"""A refresh redoes only what its changes affect, and its results equal those of a first run."""

import csv
from types import SimpleNamespace

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from bookdim_pipeline import quality_checks
from bookdim_pipeline.defs.assets import GRAPH
from bookdim_pipeline.defs.local_runner import run_locally
from bookdim_pipeline.embedding import encoder_selection
from bookdim_pipeline.embedding.protocol import Encoded
from bookdim_pipeline.entropy import shard_scoring
from bookdim_pipeline.incremental.evaluation_reuse import estimate_changed_fraction, sketch_ratings
from bookdim_pipeline.incremental.execution import BuildOptions
from bookdim_pipeline.reviews import selection
from bookdim_pipeline.schemas import SCHEMAS
from bookdim_pipeline.schemas.metadata import (
    EmbeddingAttributes,
    EvaluationAttributes,
    TableMetadata,
)
from bookdim_pipeline.settings.file import load_settings, save_options
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.table_writer import Query, write_table
from bookdim_pipeline.storage.tables import Table, read_metadata
from bookdim_pipeline_tests.helpers import (
    REVIEW,
    copy_data_directory,
    count_newly_embedded_reviews,
    generate_unit_vectors,
    get_table_file_ids,
    read_frame,
    rerun_and_get_rebuilt_tables,
    write_csv,
    write_small_csv,
)
from bookdim_pipeline_tests.incremental.small_run import (
    assert_same_tables,
    run_again_in_new_directory,
)

EVALUATION_TABLES = {name for name in SCHEMAS if GRAPH[name].is_evaluation}
GEM_TABLES = {name for name in SCHEMAS if GRAPH[name].branch == "gems"}
NEW_REVIEW = (1, "A 1", "A author", "r99", "", f"{REVIEW} It is new.")


@pytest.fixture
def data_directory(small_run, tmp_path):
    return copy_data_directory(small_run, tmp_path / "out")


@pytest.fixture
def scored_book_ids(monkeypatch):
    """The ids of the books that entropy_shards scores during the test."""
    book_ids = []
    measure_books = shard_scoring.measure_books

    def record_books(reviews, *arguments):
        book_ids.extend(reviews["book_id"].unique())
        return measure_books(reviews, *arguments)

    monkeypatch.setattr(shard_scoring, "measure_books", record_books)
    return book_ids


@pytest.fixture
def selected_book_ids(monkeypatch):
    """The ids of the books that selected_reviews samples during the test."""
    book_ids = []
    sample_reviews = selection.sample_reviews

    def record_books(reviews, *arguments):
        book_ids.extend(reviews["book_id"].unique())
        return sample_reviews(reviews, *arguments)

    monkeypatch.setattr(selection, "sample_reviews", record_books)
    return book_ids


def write_grown_csv(tmp_path, new_rows):
    path = write_small_csv(tmp_path / "a.csv", "A")
    return [str(write_csv(path, [*csv.reader(path.read_text().splitlines()), *new_rows]))]


def build_new_ratings(count):
    return [(8, "A 8", "A author", f"r{100 + index}", 1 + index % 5, "") for index in range(count)]


def test_new_review_redoes_only_its_book_and_refits_nothing(
    data_directory, tmp_path, selected_book_ids, scored_book_ids
):
    inputs = write_grown_csv(tmp_path, [NEW_REVIEW])
    old_file_ids = get_table_file_ids(data_directory)["review_embeddings"]
    rebuilt_tables = rerun_and_get_rebuilt_tables(data_directory, inputs=inputs)
    assert not rebuilt_tables & GEM_TABLES
    assert selected_book_ids == scored_book_ids == ["1"]
    assert len({*old_file_ids} - {*get_table_file_ids(data_directory)["review_embeddings"]}) == 1
    assert_same_tables(data_directory, run_again_in_new_directory(data_directory, tmp_path / "new"))


def test_few_new_ratings_keep_the_evaluations_and_state_their_age(
    data_directory, small_run, tmp_path, scored_book_ids
):
    inputs = write_grown_csv(tmp_path, build_new_ratings(9))
    assert "review_embeddings" not in rerun_and_get_rebuilt_tables(data_directory, inputs=inputs)
    assert not scored_book_ids
    for name in EVALUATION_TABLES:
        assert read_frame(data_directory, name).equals(read_frame(small_run, name))
    evaluation = data_directory.get_table("model_evaluation")
    attributes = evaluation.read_attributes(EvaluationAttributes)
    assert attributes.changed_fraction == pytest.approx(9 / 449)
    age_text = (
        f"This test ran on {attributes.evaluation_date}, when there were 440 ratings. "
        "About 2% of the ratings have changed since."
    )
    assert quality_checks.check_predictions(evaluation, "bayes").answer.endswith(age_text)
    assert age_text in data_directory.report.read_text("utf-8")
    assert "This test ran on" not in small_run.report.read_text("utf-8")

    new_directory = run_again_in_new_directory(data_directory, tmp_path / "new")
    assert_same_tables(data_directory, new_directory, excluded_tables=EVALUATION_TABLES)
    rerun_and_get_rebuilt_tables(data_directory, reevaluation_fraction=0)
    assert_same_tables(data_directory, new_directory)


def test_changes_accumulate_until_the_evaluations_run_again(data_directory, tmp_path):
    rating_counts = []
    for new_count in (15, 30):  # each refresh adds 3%
        inputs = write_grown_csv(tmp_path, build_new_ratings(new_count))
        rerun_and_get_rebuilt_tables(data_directory, inputs=inputs, only="gems")
        evaluation = data_directory.get_table("model_evaluation")
        rating_counts.append(evaluation.read_attributes(EvaluationAttributes).rating_count)
    assert rating_counts == [440, 470]


def test_new_settings_are_never_answered_from_old_results(data_directory, scored_book_ids):
    rerun_and_get_rebuilt_tables(data_directory, folds=2, draw_size=40)
    assert read_frame(data_directory, "model_evaluation").groupby("engine").size().max() == 2
    assert sorted(scored_book_ids) == ["1", "2", "3"]


def test_selection_keeps_the_counts_and_reasons_of_unchanged_books(small_run, tmp_path):
    """In one shard: a book that is left unscored, and books whose stars or title change."""
    duplicates = [(4, "A 4", "A author", f"r{100 + index}", "", REVIEW) for index in range(20)]
    options = load_settings(small_run).model_dump() | {"shards": 1, "max_reviews": 50}
    names = [step.name for step in GRAPH.list_ancestors(GRAPH["selected_reviews"])]

    def select_reviews(name, inputs):
        data_directory = DataDirectory.from_path(tmp_path / name)
        save_options(data_directory, options | {"inputs": inputs})
        state = run_locally(data_directory, [*names, "selected_reviews"])
        table = state.get_table("selected_reviews")
        return table.read().to_pylist(), table.shard_metadata

    inputs = write_grown_csv(tmp_path, duplicates)
    old_rows, _ = select_reviews("refreshed", inputs)
    frame = pd.read_csv(inputs[0], dtype=str)
    frame.loc[frame["book_id"] == "1", "rating"] = "5"
    frame.loc[frame["book_id"] == "3", "title"] = "Invented Review"
    frame.to_csv(inputs[0], index=False)
    rows, (metadata,) = select_reviews("refreshed", inputs)
    assert rows != old_rows
    assert list(metadata.get_attributes(EmbeddingAttributes).unscored_reasons) == ["4"]
    assert (rows, [metadata]) == select_reviews("new", inputs)


def test_backfill_embeds_and_scores_only_its_shard(data_directory, small_run, monkeypatch):
    def encode_with_other_vectors(texts):
        vectors = generate_unit_vectors(np.random.default_rng(0), len(texts), width=64)
        return Encoded(vectors.astype(np.float32), np.zeros(len(texts), bool))

    encoder = SimpleNamespace(encode=encode_with_other_vectors)
    monkeypatch.setattr(encoder_selection, "load_encoder", lambda spec, device: encoder)
    old_file_ids = get_table_file_ids(data_directory)
    options = BuildOptions(forced_shards=[1], forced_steps=["review_embeddings"])
    run_locally(data_directory, options=options)
    new_file_ids = get_table_file_ids(data_directory)
    assert new_file_ids["review_embeddings"][0] == old_file_ids["review_embeddings"][0]
    assert new_file_ids["review_embeddings"][1] != old_file_ids["review_embeddings"][1]
    assert new_file_ids["entropy_shards"][0] == old_file_ids["entropy_shards"][0]
    old_entropies, new_entropies = (
        read_frame(run, "book_entropy").set_index("book_id")["entropy"].sort_index()
        for run in (small_run, data_directory)
    )
    shard_book_ids = data_directory.get_table("entropy_shards").read_shard(1)["book_id"].to_pylist()
    assert [*old_entropies.index[old_entropies != new_entropies]] == shard_book_ids != []
    assert all(
        new_file_ids[name] == old_file_ids[name] for name in {"selected_reviews", *GEM_TABLES}
    )
    assert count_newly_embedded_reviews(data_directory) == count_newly_embedded_reviews(small_run)


def test_only_setting_keeps_a_branch_that_an_earlier_refresh_reused(data_directory, tmp_path):
    rerun_and_get_rebuilt_tables(data_directory, inputs=write_grown_csv(tmp_path, [NEW_REVIEW]))
    rerun_and_get_rebuilt_tables(data_directory, only="entropy", like_stars=5)
    assert data_directory.get_table("book_appeal").path.exists()


def hash_rows(path, rows, **metadata):
    write_table(path, SCHEMAS["ratings"], rows, TableMetadata(**metadata))
    return read_metadata(path).content_hash


def test_content_hash_covers_rows_and_attributes_but_not_provenance(tmp_path):
    path = tmp_path / "ratings.parquet"
    rows = [{"user_id": "a", "book_id": "b", "rating": 5}]
    embedded = [EmbeddingAttributes(embedded_count=count).to_footer() for count in (0, 9)]
    expected = hash_rows(path, rows, encoded_attributes=embedded[0])
    other_provenance = {"cache_key": "other", "counts": {"in": 2}}
    assert hash_rows(path, rows, encoded_attributes=embedded[1], **other_provenance) == expected
    assert hash_rows(path, [rows[0] | {"rating": 4}], encoded_attributes=embedded[0]) != expected
    partial_attributes = EmbeddingAttributes(is_partial=True).to_footer()
    assert hash_rows(path, rows, encoded_attributes=partial_attributes) != expected


def test_content_hash_of_a_query_depends_on_row_order_only_if_it_is_sorted(tmp_path):
    def hash_query(rows, is_sorted):
        sql = f"FROM (VALUES {', '.join(map(str, rows))}) rows(user_id, book_id, rating)"
        return hash_rows(tmp_path / "ratings.parquet", Query(duckdb.connect(), sql, is_sorted))

    rows = [("a", "x", 1), ("b", "y", 2)]
    assert hash_query(rows, False) == hash_query(rows[::-1], False)
    assert hash_query(rows, True) != hash_query(rows[::-1], True)
    other_tables = [[("a", "x", 2), ("b", "y", 1)], [("x", "a", 1), ("b", "y", 2)], rows * 3, rows]
    assert len({hash_query(other_rows, False) for other_rows in other_tables}) == 4


def test_sketches_estimate_the_changed_fraction_of_many_ratings(tmp_path):
    def sketch_rows(stars, author):
        books = {column.name: pa.nulls(1, column.type) for column in SCHEMAS["books"].arrow}
        rows_by_name = {
            "ratings": pd.DataFrame(
                {"user_id": range(len(stars)), "book_id": "1", "rating": stars}
            ),
            "books": pa.table(books | {"book_id": ["1"], "author": [author]}),
        }
        for name, rows in rows_by_name.items():
            write_table(tmp_path / name, SCHEMAS[name], rows, TableMetadata())
        return sketch_ratings(duckdb.connect(), *(Table(n, tmp_path / n) for n in rows_by_name))

    stars = np.full(100_000, 5)
    sketch = sketch_rows(stars, "A")
    assert estimate_changed_fraction(sketch, sketch_rows(stars, "A")) == 0
    assert estimate_changed_fraction(sketch, sketch_rows(stars, "B")) == 1
    removed_fraction = estimate_changed_fraction(sketch, sketch_rows(stars[:90_000], "A"))
    assert removed_fraction == pytest.approx(0.1, abs=0.02)
    stars[:10_000] = 4  # a changed rating is one removed and one added
    changed_fraction = estimate_changed_fraction(sketch, sketch_rows(stars, "A"))
    assert changed_fraction == pytest.approx(2 / 11, abs=0.025)
