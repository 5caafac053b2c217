"""The file format of the vector cache, and an index from keys to rows of those files."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from bookdim_pipeline import migrations
from bookdim_pipeline.embedding.protocol import Encoded
from bookdim_pipeline.storage import checksums
from bookdim_pipeline.storage.arrays import to_array

Keys = NDArray[np.uint64]
ROW_GROUP_SIZE = 256  # Reading one vector decodes its entire row group.


def to_vector_table(keys: Keys, encoded: Encoded) -> pa.Table:
    """Return cache rows. Vectors are binary, which Parquet handles 4 times as fast as lists."""
    vectors = np.ascontiguousarray(encoded.vectors, np.float32)
    vector_type = pa.binary(vectors[0].nbytes)
    column = pa.Array.from_buffers(vector_type, len(keys), [None, pa.py_buffer(vectors)])
    return pa.table({"key": keys, "truncated": encoded.truncated, "vector": column})


def write_rows(rows: pa.Table, path: Path) -> None:
    """Write cache rows to `path` atomically, with a checksum."""
    with checksums.write_checksummed_parquet(path) as temp_path:
        pq.write_table(
            rows.replace_schema_metadata({checksums.KEY: checksums.PLACEHOLDER}),
            temp_path,
            ROW_GROUP_SIZE,
            compression="none",
            use_dictionary=False,
            write_statistics=False,
        )


def read_keys(path: Path) -> Keys:
    return to_array(pq.ParquetFile(path).read(["key"], use_threads=False)["key"])


def _read_rows(parquet_file: pq.ParquetFile, row_indices: NDArray[np.int32]) -> Encoded:
    group_size = parquet_file.metadata.row_group(0).num_rows
    groups, group_indices = np.unique(row_indices // group_size, return_inverse=True)
    table = parquet_file.read_row_groups(
        groups.tolist(), ["truncated", "vector"], use_threads=False
    )
    table = table.take(group_indices * group_size + row_indices % group_size)
    buffer = migrations.get_vector_buffer(table["vector"].combine_chunks())
    vectors = np.frombuffer(buffer, np.float32).reshape(len(row_indices), -1)
    return Encoded(vectors, table["truncated"].to_numpy())


def search_sorted_keys(sorted_keys: Keys, keys: Keys) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """Return the index in `sorted_keys` of each of `keys`, and whether the key is present."""
    if not len(sorted_keys):
        return np.zeros(len(keys), np.intp), np.zeros(len(keys), bool)
    order = np.argsort(keys)  # Consecutive searches then hit the CPU cache.
    indices = np.empty(len(keys), np.intp)
    indices[order] = np.searchsorted(sorted_keys, keys[order]).clip(max=len(sorted_keys) - 1)
    return indices, sorted_keys[indices] == keys


class _Segment(NamedTuple):
    sorted_keys: Keys
    locations: NDArray[np.int32]


class VectorIndex:
    """Maps each cached key to its location (file index, row index), in 16 bytes of memory a key."""

    def __init__(self) -> None:
        self._files: list[Path] = []
        self._segments: list[_Segment] = []  # newest first
        # Parsing a footer takes longer than reading a few vectors.
        self._read_footer = cache(pq.read_metadata)

    def add_files(self, paths_newest_first: Sequence[Path]) -> None:
        """Index the files that are not indexed yet. A repeated key maps to its newest file."""
        indexed_paths = set(self._files)
        keys = []
        locations = []
        for path in (path for path in paths_newest_first if path not in indexed_paths):
            keys.append(read_keys(path))
            row_indices = np.arange(len(keys[-1]), dtype=np.int32)
            locations.append(
                np.column_stack([np.full_like(row_indices, len(self._files)), row_indices])
            )
            self._files.append(path)
        if keys:
            distinct_keys, first_indices = np.unique(np.concatenate(keys), return_index=True)
            self._segments.insert(
                0, _Segment(distinct_keys, np.concatenate(locations)[first_indices])
            )

    def locate_keys(self, keys: Keys) -> NDArray[np.int32]:
        """Return the location of each key. Raises FileNotFoundError if a key is not indexed."""
        locations = np.empty((len(keys), 2), np.int32)
        pending_indices = np.argsort(keys)  # Sorting once makes each segment's sort cheap.
        for segment in self._segments:
            indices, is_present = search_sorted_keys(segment.sorted_keys, keys[pending_indices])
            locations[pending_indices[is_present]] = segment.locations[indices[is_present]]
            pending_indices = pending_indices[~is_present]
        if len(pending_indices):
            raise FileNotFoundError(
                f"{len(pending_indices):,} vectors were deleted from the cache during this run. "
                "Run again to recompute them."
            )
        return locations

    def _open_file(self, file_index: int) -> pq.ParquetFile:
        path = self._files[file_index]
        return pq.ParquetFile(path, metadata=self._read_footer(path))

    def read(self, locations: NDArray[np.int32]) -> Encoded:
        """Return the vectors at `locations`, in that order."""
        file_indices, row_indices = locations.T
        parts = [
            _read_rows(self._open_file(file_index), row_indices[file_indices == file_index])
            for file_index in np.unique(file_indices)
        ]
        if len(parts) == 1:
            return parts[0]
        order = np.argsort(np.argsort(file_indices, kind="stable"))
        return Encoded(*(np.concatenate(field)[order] for field in zip(*parts, strict=True)))
