"""A lazy handle on a stored table."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from bookdim_pipeline.schemas import SCHEMAS
from bookdim_pipeline.schemas.metadata import TableAttributes, TableMetadata
from bookdim_pipeline.storage.arrays import to_column, to_mask, to_text_column
from bookdim_pipeline.storage.checksums import (
    get_file_version,
    is_small_table,
    require_valid_checksums,
)
from bookdim_pipeline.storage.duckdb_utils import build_parquet_scan, quote_identifier

if TYPE_CHECKING:
    import pandas as pd

FOOTER_KEY = "bookdim"
RANGE_BATCH_ROWS = 256


def read_metadata(path: Path) -> TableMetadata:
    """Return the footer's metadata, or the defaults if the file or the metadata is missing."""
    try:
        is_small = is_small_table([path])
        parse = _parse_footer if is_small else _parse_large_footer
        return parse(path, get_file_version(path))
    except (OSError, KeyError, ValueError):
        return TableMetadata()


def _parse_footer(path: Path, file_version: str) -> TableMetadata:
    footer = pq.read_metadata(path)
    stored_metadata = json.loads((footer.metadata or {})[FOOTER_KEY.encode()])
    return replace(TableMetadata.from_footer(stored_metadata), row_count=footer.num_rows)


# A large file's footer describes thousands of row groups, and every step checks its metadata.
_parse_large_footer = lru_cache(maxsize=256)(_parse_footer)


@dataclass(frozen=True)
class Table:
    """A lazy handle on a parquet file, or on a directory with one file for each shard.

    Attributes:
        name: The table's name.
        path: The published file or directory.
        unpublished: The current run's file or directory. Files there take precedence over `path`.
        shards: The number of shards that a run expects.
        checksum_cache: If set, every read verifies checksums first. See `require_valid_checksums`.
    """

    name: str
    path: Path
    unpublished: Path | None = None
    shards: int | None = None
    checksum_cache: Path | None = None

    def get_file(self, shard: int | None = None) -> Path:
        pending_path = self.unpublished and get_shard_path(self.unpublished, shard)
        if pending_path and pending_path.exists():
            return pending_path
        return get_shard_path(self.path, shard)

    def list_files(self) -> list[Path]:
        """List the table's paths, which need not exist. Other files beside shards are ignored."""
        if self.shards:
            return [self.get_file(shard) for shard in range(self.shards)]
        path = self.get_file()
        pattern = "[0-9][0-9].parquet" if self.name in SCHEMAS else "[!.]*.parquet"
        return sorted(path.glob(pattern)) if path.is_dir() else [path]

    def _verify_files(self, paths: list[Path]) -> list[Path]:
        """Return `paths`. Raise BookdimError if this handle verifies checksums and one is corrupt."""
        if self.checksum_cache:
            cache_path = None if is_small_table(self.list_files()) else self.checksum_cache
            require_valid_checksums([path for path in paths if path.is_file()], cache_path)
        return paths

    def _open_file(self, shard: int | None) -> pq.ParquetFile:
        return pq.ParquetFile(*self._verify_files([self.get_file(shard)]))

    def list_existing_shards(self) -> list[int]:
        return [int(path.stem) for path in self.list_files() if path.exists()]

    @property
    def metadata(self) -> TableMetadata:
        return read_metadata(*self._verify_files([self.get_file()]))

    @property
    def shard_metadata(self) -> list[TableMetadata]:
        return [read_metadata(path) for path in self._verify_files(self.list_files())]

    @property
    def is_partial(self) -> bool:
        return any(metadata.is_partial for metadata in self.shard_metadata)

    def read_attributes[T: TableAttributes](self, record_type: type[T]) -> T:
        """Return the typed attributes of the table, or of its first shard."""
        return read_metadata(*self._verify_files(self.list_files()[:1])).get_attributes(record_type)

    @property
    def scan(self) -> str:
        """A SQL table expression that reads the table."""
        return build_parquet_scan(self._verify_files(self.list_files()))

    @property
    def scan_with_missing_columns(self) -> str:
        """`scan`, with NULL for each column of the schema that the files lack."""
        null_columns_sql = ", ".join(
            f"NULL::{c.type.sql} AS {quote_identifier(c.name)}" for c in SCHEMAS[self.name].columns
        )
        return f"(FROM {self.scan} UNION ALL BY NAME SELECT {null_columns_sql} WHERE false)"

    def take(
        self, rows: NDArray[np.integer], columns: list[str] | None = None, shard: int | None = None
    ) -> pa.Table:
        """Return the rows at the indices `rows`, reading only the row groups that contain them."""
        return _take_rows(self._open_file(shard), rows, columns)

    def read_range(
        self, start: int, end: int, columns: list[str], shard: int | None = None
    ) -> pa.Table:
        """Return the rows from `start` to `end`. Unlike `take`, it decodes few rows after `end`."""
        file = self._open_file(shard)
        group_offsets = np.append(0, np.cumsum(_get_row_group_sizes(file)))
        first_group, last_group = np.searchsorted(group_offsets, [start, end - 1], "right") - 1
        row_groups = range(first_group, last_group + 1)
        batches = []
        offset = first_offset = int(group_offsets[first_group])
        for batch in file.iter_batches(RANGE_BATCH_ROWS, row_groups, columns, use_threads=False):
            batches.append(batch)
            if (offset := offset + len(batch)) >= end:
                break
        return pa.Table.from_batches(batches)[start - first_offset : end - first_offset]

    def read_column_names(self, shard: int | None = None) -> list[str]:
        return list(self._open_file(shard).schema_arrow.names)

    def read_shard(self, shard: int, columns: list[str] | None = None) -> pa.Table:
        return self._open_file(shard).read(columns)

    def iter_batches(
        self, shard: int, columns: list[str] | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Yield the batches of `shard`, with one row group in memory at a time."""
        file = self._open_file(shard)
        for row_group_index in range(file.num_row_groups):
            yield from file.read_row_group(row_group_index, columns, use_threads=False).to_batches()

    def read_books(self, ids: Sequence[str], columns: list[str] | None = None) -> pa.Table:
        """Return the rows whose book_id is in `ids`, in table order, skipping other row groups."""
        # A parquet filter would decode every row group between the lowest and the highest id.
        id_column = to_text_column(ids)
        tables = []
        for file in map(pq.ParquetFile, self._verify_files(self.list_files())):
            is_included = pc.is_in(file.read(["book_id"])["book_id"], id_column)
            tables.append(_take_rows(file, np.flatnonzero(to_mask(is_included)), columns))
        return pa.concat_tables(tables)

    def iter_shards(self, columns: list[str] | None = None) -> Iterator[pa.Table]:
        return (
            pq.ParquetFile(path).read(columns) for path in self._verify_files(self.list_files())
        )

    def read(self, columns: list[str] | None = None) -> pa.Table:
        return pa.concat_tables(self.iter_shards(columns))

    def read_frame(self, columns: list[str] | None = None) -> "pd.DataFrame":
        frame: pd.DataFrame = self.read(columns).to_pandas()
        return frame


def _take_rows(
    file: pq.ParquetFile, rows: NDArray[np.integer], columns: list[str] | None
) -> pa.Table:
    group_sizes = _get_row_group_sizes(file)
    group_ends = np.cumsum(group_sizes)
    groups, group_indices = np.unique(
        np.searchsorted(group_ends, rows, "right"), return_inverse=True
    )
    skipped_counts = group_ends[groups] - np.cumsum(group_sizes[groups])  # unread rows before each
    subset = file.read_row_groups(groups.tolist(), columns)
    return subset.take(to_column(rows - skipped_counts[group_indices]))


def _get_row_group_sizes(file: pq.ParquetFile) -> NDArray[np.intp]:
    return np.array(
        [file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)], np.intp
    )


def get_shard_path(table_path: Path, shard: int | None) -> Path:
    return table_path if shard is None else table_path / f"{shard:02d}.parquet"
