"""Selection and scoring process a shard in chunks of complete books."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from bookdim_pipeline.defs.local_runner import run_locally
from bookdim_pipeline.entropy import shard_scoring
from bookdim_pipeline.reviews import alignment, shards
from bookdim_pipeline.schemas import SCHEMAS
from bookdim_pipeline.schemas.metadata import TableMetadata
from bookdim_pipeline.settings.file import save_options
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.table_writer import write_table
from bookdim_pipeline.storage.tables import Table, get_shard_path
from bookdim_pipeline_tests.helpers import read_frame, write_small_csv


def test_chunk_size_does_not_change_results(tmp_path, tiny_model, monkeypatch):
    options = {
        "inputs": [str(write_small_csv(tmp_path / "a.csv", "A"))],
        "model": tiny_model,
        "shards": 1,
        "only": "entropy",
        "device": "cpu",
        "topic_books": 0,
    }
    unchunked_directory = DataDirectory.from_path(tmp_path / "unchunked")
    chunked_directory = DataDirectory.from_path(tmp_path / "chunked")
    for data_directory, chunk_size in ((unchunked_directory, 1000), (chunked_directory, 5)):
        monkeypatch.setattr(shards, "PART_REVIEW_COUNT", chunk_size)
        monkeypatch.setattr(shard_scoring, "TASK_REVIEW_COUNT", chunk_size)
        save_options(data_directory, options)
        run_locally(data_directory)
    assert len([*chunked_directory.get_table("selected_reviews").iter_batches(0)]) == 3
    for name in ("selected_reviews", "book_entropy", "row_counts"):
        expected = read_frame(unchunked_directory, name)
        pd.testing.assert_frame_equal(read_frame(chunked_directory, name), expected, atol=1e-4)


def write_shard(directory, name, label_column, row_counts, row_group_splits):
    """Write `row_counts[book]` rows per book, with 100 * book + offset in `label_column`."""
    table = Table(name, directory / name)
    schema = SCHEMAS[name]
    ids = [str(book) for book, row_count in enumerate(row_counts) for _ in range(row_count)]
    labels = [100 * book + n for book, row_count in enumerate(row_counts) for n in range(row_count)]
    columns = {column.name: pa.nulls(len(ids), column.type) for column in schema.arrow}
    rows = pa.table(columns | {"book_id": pa.array(ids, pa.string()), label_column: labels})
    row_groups = map(rows.take, np.array_split(np.arange(len(ids)), row_group_splits))
    write_table(get_shard_path(table.path, 0), schema, row_groups, TableMetadata())
    return table


@pytest.mark.parametrize("counts", [[9, 2, 30, 4, 7], [5, 0, 20, 0, 5], [0, 0, 0, 0, 0]])
def test_chunks_align_reviews_with_embeddings_and_never_split_a_book(tmp_path, monkeypatch, counts):
    monkeypatch.setattr(alignment, "CHUNK_REVIEW_COUNT", 6)
    reviews = write_shard(tmp_path, "selected_reviews", "n_reviews", [9, 2, 30, 4, 7], [3, 4, 25])
    embeddings = write_shard(tmp_path, "review_embeddings", "key", counts, 7)
    chunks = list(alignment.iter_embedded_chunks(reviews, embeddings, 0))
    book_sizes = []
    for review_rows, embedding_rows in chunks:
        assert review_rows["n_reviews"].to_pylist() == embedding_rows["key"].to_pylist()
        book_sizes += review_rows["book_id"].value_counts().field(1).to_pylist()
    assert book_sizes == [row_count for row_count in counts if row_count]
    assert len(chunks) > 1 or not any(counts)
