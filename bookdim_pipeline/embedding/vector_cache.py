"""A disk cache of vectors keyed by text hash, so that one encoder embeds each text only once."""

import time
import uuid
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash
from numpy.typing import NDArray

from bookdim_pipeline.embedding import vector_index
from bookdim_pipeline.embedding.protocol import Encoded, Encoder
from bookdim_pipeline.embedding.vector_index import Keys, VectorIndex, read_keys, search_sorted_keys
from bookdim_pipeline.storage.atomic import TEMP_FILE_GLOB

CHECKPOINT_SECONDS = 10  # the interval between writes, which bounds the work lost in a crash
CHUNK_SECONDS = 2  # the target duration of one encode call, which an interrupt must wait for
FIRST_CHUNK = 256  # texts in the first encode call
MAX_CHUNK = 65_536
MAX_KEY_ARRAYS = 16  # CacheMissTracker merges its sorted arrays when it has more.


def hash_texts(texts: Sequence[str]) -> Keys:
    """Return the cache key of each text."""
    return np.fromiter(map(xxhash.xxh3_64_intdigest, map(str.encode, texts)), np.uint64, len(texts))


def hash_text_columns(columns: Iterable[pa.Array]) -> Keys:
    """Return the same keys as `hash_texts` for Arrow strings, without decoding them."""
    binary_columns = (column.cast(pa.binary()).to_numpy(zero_copy_only=False) for column in columns)
    return np.fromiter(
        map(xxhash.xxh3_64_intdigest, chain.from_iterable(binary_columns)), np.uint64
    )


class EmbeddingProgress(NamedTuple):
    embedded_count: int
    texts_per_second: float


class VectorCache:
    """The vectors of one encoder key: a directory of Parquet files, each written atomically."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def list_files(self) -> list[Path]:
        """Return the files newest first, so that a recomputed vector shadows the earlier one."""
        paths = self.directory.glob("[!.]*.parquet")  # macOS adds ._* files to copied directories.
        return sorted(paths, key=lambda path: -path.stat().st_mtime_ns)

    def read_keys(self) -> Keys:
        return np.concatenate([np.empty(0, np.uint64), *map(read_keys, self.list_files())])

    def add(self, rows: pa.Table) -> None:
        """Write `rows`, as returned by `to_vector_table`, to a new file."""
        vector_index.write_rows(rows, self.directory / f"{uuid.uuid4().hex}.parquet")

    def embed(
        self, texts: Sequence[str], load_encoder: Callable[[], Encoder]
    ) -> tuple[Encoded, int]:
        """Return the vectors of `texts`, and the number of cache misses.

        `load_encoder` is called only if there is a miss.
        """
        keys = hash_texts(texts)
        missing_indices = np.flatnonzero(CacheMissTracker(self).mark_missing(keys)).tolist()
        if missing_indices:
            with CacheWriter(self) as writer:
                missing_texts = (texts[row] for row in missing_indices)
                list(writer.embed_and_store(keys[missing_indices], missing_texts, load_encoder()))
        index = VectorIndex()
        index.add_files(self.list_files())
        return index.read(index.locate_keys(keys)), len(missing_indices)

    def retain_keys(self, keys: Keys) -> int:
        """Delete all vectors but the newest of each of `keys`, and return the number deleted."""
        keys = np.sort(keys)  # Duplicates are allowed: the search returns the first equal key.
        removed_count = 0
        is_seen = np.zeros(len(keys), bool)
        for path in self.list_files():
            indices, is_retained = search_sorted_keys(keys, read_keys(path))
            is_retained[is_retained] = ~is_seen[indices[is_retained]]
            is_seen[indices[is_retained]] = True
            removed_count += int((~is_retained).sum())
            if not is_retained.any():
                path.unlink()
            elif not is_retained.all():
                vector_index.write_rows(pq.ParquetFile(path).read().filter(is_retained), path)
        for temp_path in self.directory.glob(TEMP_FILE_GLOB):
            temp_path.unlink()
        return removed_count


class CacheMissTracker:
    """Finds the keys that are neither cached nor marked by an earlier call."""

    def __init__(self, cache: VectorCache) -> None:
        self._cache = cache
        self._marked: list[Keys] = []

    @cached_property
    def _sorted_cached_keys(self) -> Keys:
        return np.sort(self._cache.read_keys())

    def mark_missing(self, keys: Keys, force: bool = False) -> NDArray[np.bool_]:
        """Return a mask of the first row of each missing key. `force` ignores the cached keys."""
        distinct_keys, first_indices = np.unique(keys, return_index=True)
        for sorted_keys in self._marked if force else [self._sorted_cached_keys, *self._marked]:
            is_absent = ~search_sorted_keys(sorted_keys, distinct_keys)[1]
            distinct_keys = distinct_keys[is_absent]
            first_indices = first_indices[is_absent]
        self._marked.append(distinct_keys)
        if len(self._marked) > MAX_KEY_ARRAYS:
            self._marked = [np.sort(np.concatenate(self._marked))]
        is_missing = np.zeros(len(keys), bool)
        is_missing[first_indices] = True
        return is_missing


class CacheWriter:
    """Embeds texts and writes their vectors to a cache on a background thread."""

    def __init__(self, cache: VectorCache) -> None:
        self._cache = cache
        self._executor = ThreadPoolExecutor(1)
        self._last_write: Future[None] = self._executor.submit(lambda: None)
        self._buffer: list[pa.Table] = []
        self._flushed_at = time.perf_counter()
        self._chunk_size = FIRST_CHUNK

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with self._executor:
            self.flush().result()

    def embed_and_store(
        self, keys: Keys, texts: Iterator[str], encoder: Encoder
    ) -> Generator[EmbeddingProgress]:
        """Embed one of `texts` for each of `keys`, and yield the progress after each chunk."""
        embedded_count = 0
        while embedded_count < len(keys):
            chunk_keys = keys[embedded_count : embedded_count + self._chunk_size]
            start_time = time.perf_counter()
            encoded = encoder.encode(list(islice(texts, len(chunk_keys))))
            end_time = time.perf_counter()
            self._buffer.append(vector_index.to_vector_table(chunk_keys, encoded))
            is_full = sum(map(len, self._buffer)) >= MAX_CHUNK
            if is_full or end_time - self._flushed_at > CHECKPOINT_SECONDS:
                self.flush()
            embedded_count += len(chunk_keys)
            texts_per_second = len(chunk_keys) / (end_time - start_time)
            if len(chunk_keys) == self._chunk_size:  # A short final chunk gives an unreliable rate.
                self._chunk_size = int(np.clip(texts_per_second * CHUNK_SECONDS, 16, MAX_CHUNK))
            yield EmbeddingProgress(embedded_count, texts_per_second)

    def flush(self) -> Future[None]:
        """Start writing the buffer. The future completes when all vectors so far are on disk."""
        if self._buffer:
            self._last_write.result()  # Backpressure bounds memory when the disk is slow.
            self._last_write = self._executor.submit(
                self._cache.add, pa.concat_tables(self._buffer)
            )
            self._buffer = []
        self._flushed_at = time.perf_counter()
        return self._last_write
