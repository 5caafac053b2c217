"""Reuse of the selected reviews of books whose candidates are unchanged since the previous build."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from bookdim_pipeline.core.budget import DEFERRED_REASON
from bookdim_pipeline.schemas.metadata import SampleAttributes
from bookdim_pipeline.storage.json_cache import read_json_cache, write_json_cache
from bookdim_pipeline.storage.tables import Table, read_metadata


class ShardHistory(NamedTuple):
    """The earlier builds of one shard of selected_reviews."""

    previous_tables: Sequence[Table]  # empty if the shard is forced
    cache_path: Path  # a JSON cache of each book's hash and status counts in the latest build
    cache_key: str  # of the shard that is being built


class ShardReuse:
    """Tracks which books of a shard keep their rows, and the status counts of all its books."""

    def __init__(self, shard: int, history: ShardHistory, books: Sequence[Mapping[str, Any]]):
        """`books` has the book_id, the part and the hash of each book that has candidates."""
        self._history = history
        self._hashes = {book["book_id"]: book["hash"] for book in books}
        self._counts: dict[str, dict[str, int]] = {}
        self._unchanged_ids_by_part: dict[int, list[str]] = defaultdict(list)
        self.parts = sorted({book["part"] for book in books})
        self.unscored_reasons: dict[str, str] = {}
        # The books that no previous table has covered. Deferring another would withdraw its score.
        self.deferrable_ids = set(self._hashes)
        self._previous_path: Path | None = None
        cache = read_json_cache(history.cache_path)
        for path in (table.get_file(shard) for table in history.previous_tables):
            metadata = read_metadata(path)
            reasons = metadata.get_attributes(SampleAttributes).unscored_reasons
            self.deferrable_ids &= {book for book in reasons if reasons[book] == DEFERRED_REASON}
            if not self._previous_path and metadata.cache_key == cache.get("cache_key"):
                self._previous_path = path
                self._find_unchanged_books(books, cache, reasons)

    def _find_unchanged_books(
        self,
        books: Sequence[Mapping[str, Any]],
        cache: Mapping[str, Any],
        previous_reasons: Mapping[str, str],
    ) -> None:
        for book in books:
            book_id = book["book_id"]
            # A resumed shard keeps its cache key, and a crash can leave the cache ahead of it.
            is_deferred = previous_reasons.get(book_id) == DEFERRED_REASON
            if not is_deferred and cache["hashes"].get(book_id) == book["hash"]:
                self._unchanged_ids_by_part[book["part"]].append(book_id)
                self._counts[book_id] = cache["counts"][book_id]
                if book_id in previous_reasons:
                    self.unscored_reasons[book_id] = previous_reasons[book_id]

    @property
    def unchanged_ids(self) -> list[str]:
        return [book_id for ids in self._unchanged_ids_by_part.values() for book_id in ids]

    def read_unchanged_rows(self, part: int) -> list[pa.Table]:
        """Return the previous rows of the unchanged books in `part`, as one table or none."""
        if not (ids := self._unchanged_ids_by_part.get(part)):
            return []
        # The range lets the reader skip the row groups of other parts.
        filters = [("book_id", ">=", min(ids)), ("book_id", "<=", max(ids)), ("book_id", "in", ids)]
        return [pq.read_table(self._previous_path, filters=filters, partitioning=None)]

    def record_books(
        self, status_counts: Mapping[str, dict[str, int]], unscored_reasons: Mapping[str, str]
    ) -> None:
        """Add the results of books that were selected again."""
        self._counts |= status_counts
        self.unscored_reasons |= unscored_reasons

    def defer_book(self, book_id: str, review_count: int) -> None:
        """Record that a time budget leaves the `review_count` candidates of `book_id` for later."""
        del self._hashes[book_id]
        self.record_books({book_id: {DEFERRED_REASON: review_count}}, {book_id: DEFERRED_REASON})

    def save_counts(self) -> Counter[str]:
        """Store each book's hash and counts for the next build, and return the shard's totals."""
        cache = {"cache_key": self._history.cache_key, "hashes": self._hashes}
        write_json_cache(self._history.cache_path, cache | {"counts": self._counts})
        status_counts: Counter[str] = Counter()
        for book_counts in self._counts.values():
            status_counts.update(book_counts)
        return status_counts
