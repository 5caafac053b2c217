import numpy as np
import pyarrow as pa
import pytest

from bookdim_pipeline.content.tags import build_subject_tag_query
from bookdim_pipeline.content.vectors import load_content_vectors
from bookdim_pipeline.defs.local_runner import run_locally
from bookdim_pipeline.embedding import vector_cache
from bookdim_pipeline.incremental.staleness import get_latest_table
from bookdim_pipeline.queries.unrated_books import match_by_content
from bookdim_pipeline.storage.duckdb_utils import connect_duckdb
from bookdim_pipeline_tests.content.catalogue import UNRATED_TITLE
from bookdim_pipeline_tests.helpers import (
    copy_data_directory,
    read_frame,
    rerun_and_get_rebuilt_tables,
)

CONTENT_STEPS = ["description_encoder", "book_content"]
LOAD_ENCODER = "bookdim_pipeline.embedding.encoder_selection.load_encoder"


def count_described_books(data_directory):
    vectors = get_latest_table(data_directory, "book_content", 1).read()["description_vector"]
    return len(vectors) - vectors.null_count


def test_tags_of_opinion_ownership_and_format_are_excluded():
    excluded_tags = "to-read favorites 5-stars five-stars did-not-finish books-i-own kindle read-in-2015 re-read"
    subject_tags = ["gothic", "love-story", "star-wars", "19th-century", "self-help", "book-club"]
    tags = [*excluded_tags.split(), *subject_tags]
    connection = connect_duckdb()
    book = dict(book_id="1", tags=tags, tag_counts=[*[900] * 9, 100, *[25] * 5], genres=["horror"])
    connection.register("books", pa.Table.from_pylist([book]))
    frequencies = {
        tag: value for _, tag, value in connection.sql(build_subject_tag_query("books")).fetchall()
    }
    assert frequencies == dict.fromkeys(subject_tags, 0.5) | {"gothic": 1, "horror": 1}


def test_cosine_methods_are_consistent_and_an_unknown_book_has_zero_vectors(content_run):
    tables = map(content_run.get_table, ("book_content", "tag_vectors"))
    content = load_content_vectors(*tables, pa.chunked_array([["20", "absent", "0", "1"]]))
    book_indices = np.arange(4)
    cosines = content.compute_cosines(book_indices, book_indices)
    assert np.allclose(cosines.diagonal(axis1=1, axis2=2), [1, 0, 1, 1], atol=1e-4)
    assert (cosines[:, 2, 3] > cosines[:, 2, 0] + 0.2).all()
    assert np.allclose(
        content.sum_cosines(book_indices[2:]), cosines[..., 2:].sum(axis=2), atol=1e-4
    )
    pair_cosines = content.compute_pair_cosines(book_indices, book_indices[::-1])
    assert np.allclose(pair_cosines, cosines[:, book_indices, book_indices[::-1]], atol=1e-4)
    assert np.allclose(
        np.square(content.compute_dense_features(4)).sum(axis=1), [2, 0, 2, 2], atol=1e-4
    )


def test_lower_max_descriptions_reuses_cached_vectors(content_run, tmp_path, monkeypatch):
    data_directory = copy_data_directory(content_run, tmp_path / "out")
    with monkeypatch.context() as patch:
        patch.setattr(LOAD_ENCODER, None)
        rerun_and_get_rebuilt_tables(data_directory, max_descriptions=60)
    assert count_described_books(data_directory) == 60
    # The unrated book is now beyond the limit, so the query embeds its description.
    book_id = read_frame(data_directory, "books").set_index("title")["book_id"][UNRATED_TITLE]
    expected, actual = (match_by_content(run, book_id) for run in (content_run, data_directory))
    assert actual.likely_reader_count == pytest.approx(expected.likely_reader_count, abs=2)


def test_no_model_is_loaded_without_descriptions(content_run, tmp_path):
    options = {"max_descriptions": 0, "model": str(tmp_path / "absent")}
    data_directory = copy_data_directory(content_run, tmp_path / "out", **options)
    run_locally(data_directory, CONTENT_STEPS)
    assert count_described_books(data_directory) == 0
    assert get_latest_table(data_directory, "tag_vectors", 1).metadata.row_count > 0


def test_expired_budget_writes_a_partial_table_that_later_runs_complete(
    content_run, tmp_path, monkeypatch
):
    monkeypatch.setattr(vector_cache, "FIRST_CHUNK", 40)
    data_directory = copy_data_directory(content_run, tmp_path / "out", budget="1s", token_limit=64)
    for expected_count, is_partial in ((40, True), (72, False)):
        run_locally(data_directory, CONTENT_STEPS)
        assert count_described_books(data_directory) == expected_count
        assert get_latest_table(data_directory, "book_content", 1).is_partial == is_partial
