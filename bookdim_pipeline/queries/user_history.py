"""Parsing one reader's table of books, and matching its rows to the books of a data directory."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.core.types import Row
from bookdim_pipeline.ingest.config import ReadingConfig
from bookdim_pipeline.ingest.dump import Dump
from bookdim_pipeline.ingest.format_detection import detect_format
from bookdim_pipeline.ingest.loader import read_files
from bookdim_pipeline.ingest.validation import build_rejected_rows_query
from bookdim_pipeline.queries.history_matching import match_history
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.duckdb_utils import Connection, fetch_int, fetch_records


class HistoryFile(NamedTuple):
    entries: list[Row]  # Each valid row with its best match. `book_id` is None without a match.
    rejected_rows: list[Row]  # Each invalid row, in the form of `Recommendations.unmatched`.
    read_book_ids: list[str]  # Every book that a row marked as read matches, not only the best.


def read_user_history(
    connection: Connection,
    data_directory: DataDirectory,
    path: Path,
    config: ReadingConfig | None = None,
    read_ratings: bool = True,
) -> HistoryFile:
    """Parse and match the table at `path`. Raise BookdimError if it has several readers."""
    config = config or ReadingConfig()
    if not read_ratings:  # An unused rating column must not cause an error or a warning.
        config = config.model_copy(update={"columns": config.columns | {"rating": ""}})
    file = detect_format(path, config, one_reader=True)
    file = replace(file, layout=replace(file.layout, role="opinions", one_reader=True))
    with tempfile.TemporaryDirectory() as staging_directory:
        dump = Dump(connection, Path(staging_directory), [])
        read_files(dump, [file], lambda path: "", config)
        connection.execute(f"CREATE TEMP TABLE export AS FROM {dump.select_valid_rows(dump.files)}")
        rejected_rows = fetch_records(connection, f"""
            SELECT NULL AS title, NULL AS author, NULL AS rating, 'line ' || line || ': ' || reason AS reason
            FROM ({build_rejected_rows_query(dump)}) ORDER BY line""")  # fmt: skip
    if (reader_count := fetch_int(connection, "SELECT count(DISTINCT user_id) FROM export")) > 1:
        raise BookdimError(
            f"{path} has the books of {reader_count:,} readers. Pass a table with one reader's books."
        )
    has_goodreads_ids = file.layout.site == "goodreads"
    entries, read_book_ids = match_history(connection, data_directory, "export", has_goodreads_ids)
    return HistoryFile(entries, rejected_rows, read_book_ids)
