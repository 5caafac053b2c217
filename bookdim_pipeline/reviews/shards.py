"""Builds the shards of selected_reviews from the candidates, in bounded memory."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from bookdim_pipeline.core import progress
from bookdim_pipeline.core.budget import DEFERRED_REASON, Budget
from bookdim_pipeline.core.hashing import hash_value
from bookdim_pipeline.core.parallel import map_parallel
from bookdim_pipeline.core.types import Row
from bookdim_pipeline.core.wording import format_count
from bookdim_pipeline.reviews import selection
from bookdim_pipeline.reviews.candidates import Candidates
from bookdim_pipeline.reviews.config import SelectionConfig
from bookdim_pipeline.reviews.masking_batches import (
    TitleAndAuthor,
    add_embedded_texts,
    get_titles_and_authors,
)
from bookdim_pipeline.reviews.selection_budget import find_deferred_books
from bookdim_pipeline.reviews.selection_reuse import ShardHistory, ShardReuse
from bookdim_pipeline.schemas import SCHEMAS
from bookdim_pipeline.schemas.metadata import SampleAttributes
from bookdim_pipeline.storage.duckdb_utils import quote_literal, stream_probe_side
from bookdim_pipeline.storage.table_writer import TableOutput, cast_to_schema

PART_REVIEW_COUNT = 24_576  # the approximate size of a task; a book is never split
FILTER_REVIEW_COUNT = 32_768


class _Part(NamedTuple):
    """The candidates of some books of one shard, which are the files in `directory`."""

    directory: Path
    books: Mapping[str, TitleAndAuthor]


class _SelectedPart(NamedTuple):
    spill_path: Path  # its rows of selected_reviews
    status_counts: dict[str, dict[str, int]]  # by book
    unscored_reasons: dict[str, str]


class PartitionedReviews:
    """The candidates of the books that changed, partitioned into files under `scratch` in one scan.

    `histories` has an entry for each shard to build. `step_hash` identifies the code and settings.
    `budget` may leave the least-reviewed books for a later run.
    """

    def __init__(
        self,
        candidates: Candidates,
        config: SelectionConfig,
        histories: Mapping[int, ShardHistory],
        step_hash: str,
        scratch: Path,
        budget: Budget | None,
    ) -> None:
        self._config = config
        self._directory = scratch / "candidates"
        self._languages = selection.resolve_languages(config, candidates.model_revision)
        books = candidates.hash_books(PART_REVIEW_COUNT, hash_value([step_hash, self._languages]))
        books_by_shard = defaultdict(list)
        for book in books:
            books_by_shard[book["shard"]].append(book)
        self._reuse_by_shard = {
            shard: ShardReuse(shard, history, books_by_shard[shard])
            for shard, history in histories.items()
        }
        skipped_ids = {
            book for reuse in self._reuse_by_shard.values() for book in reuse.unchanged_ids
        }
        if budget:
            pending_books = [book for book in books if book["book_id"] not in skipped_ids]
            skipped_ids |= self._defer_books(pending_books, candidates, budget)
        ids = pa.array(skipped_ids, "string")
        candidates.connection.register("skipped_books", pa.table({"book_id": ids}))
        shards = list(histories)
        query = candidates.build_partition_query(PART_REVIEW_COUNT)
        stream_probe_side(candidates.connection)
        candidates.connection.execute(f"""
            COPY (FROM ({query}) ANTI JOIN skipped_books USING (book_id) WHERE shard IN {shards})
            TO {quote_literal(self._directory)}
            (FORMAT parquet, PARTITION_BY (shard, part), COMPRESSION lz4_raw, ROW_GROUP_SIZE 8192)""")
        self._counts_by_shard = candidates.count_rows_by_shard()
        names = get_titles_and_authors(candidates.fetch_books().to_pandas())
        changed_books = [book for book in books if book["book_id"] not in skipped_ids]
        self._review_count = sum(book["review_count"] for book in changed_books)
        self._names_by_part: dict[tuple[int, int], dict[str, TitleAndAuthor]] = defaultdict(dict)
        for book in changed_books:
            self._names_by_part[book["shard"], book["part"]][book["book_id"]] = names[
                book["book_id"]
            ]

    def _defer_books(
        self, books: Sequence[Row], candidates: Candidates, budget: Budget
    ) -> set[str]:
        """Record which of `books` do not fit in `budget`, and return their ids."""
        deferrable_ids = {
            book_id for reuse in self._reuse_by_shard.values() for book_id in reuse.deferrable_ids
        }
        deferred_books = find_deferred_books(
            books, deferrable_ids, candidates, self._config, budget
        )
        for book in deferred_books:
            self._reuse_by_shard[book["shard"]].defer_book(book["book_id"], book["review_count"])
        if deferred_books:
            progress.emit_warning(
                f"The budget left {format_count(len(deferred_books), 'book')} with at most "
                f"{deferred_books[0]['review_count']:,} usable reviews each for a later run."
            )
        return {book["book_id"] for book in deferred_books}

    def select_shards(
        self, shards: Iterable[int], extra_columns: Sequence[str]
    ) -> Iterator[TableOutput]:
        """Filter, sample and mask the reviews of `shards`, which are the keys of `histories`.

        The counts must be final before a shard is written, so each task spills its rows to disk.
        """
        schema = SCHEMAS["selected_reviews"].add_text_columns(extra_columns).arrow
        parts_by_shard = {
            shard: [part for part in reuse.parts if (shard, part) in self._names_by_part]
            for shard, reuse in self._reuse_by_shard.items()
        }
        tasks = [
            (self._get_part(shard, part), self._config, self._languages, schema)
            for shard, parts in parts_by_shard.items()
            for part in parts
        ]
        with closing(map_parallel(_select_part, tasks, self._review_count)) as results:
            for shard in shards:
                selected_parts = dict(zip(parts_by_shard[shard], results, strict=False))
                reuse = self._reuse_by_shard.pop(shard)
                for selected_part in selected_parts.values():
                    reuse.record_books(selected_part.status_counts, selected_part.unscored_reasons)
                status_counts = self._counts_by_shard.get(shard, Counter()) + reuse.save_counts()
                attributes = SampleAttributes(
                    extra_columns=extra_columns,
                    unscored_reasons=reuse.unscored_reasons,
                    keep_terms=self._config.keep_terms,
                    is_partial=DEFERRED_REASON in status_counts,
                )
                rows = _iter_merged_parts(reuse, selected_parts, schema)
                yield TableOutput(rows, dict(sorted(status_counts.items())), attributes, shard)
            next(results, None)  # joblib warns if its generator is closed before it ends

    def _get_part(self, shard: int, part: int) -> _Part:
        directory = self._directory / f"shard={shard}" / f"part={part}"
        return _Part(directory, self._names_by_part[shard, part])


def _select_part(
    part: _Part, config: SelectionConfig, languages: Sequence[str], schema: pa.Schema
) -> _SelectedPart:
    """Replace the files of `part` by one with its selected reviews."""
    candidates = pa.concat_tables(
        pq.ParquetFile(path).read(use_threads=False) for path in part.directory.glob("*.parquet")
    )
    # One book can have more text than an Arrow array holds.
    filtered_reviews = pa.concat_tables(
        selection.filter_reviews(candidates[start : start + FILTER_REVIEW_COUNT], config, languages)
        for start in range(0, len(candidates), FILTER_REVIEW_COUNT)
    )
    reviews = selection.sample_reviews(filtered_reviews.to_pandas(use_threads=False), config)
    kept_reviews = reviews[reviews["filter_status"] == selection.KEPT]
    rows = cast_to_schema(add_embedded_texts(kept_reviews, part.books, config), schema)
    spill_path = part.directory.with_suffix(".arrow")
    with pa.ipc.new_file(str(spill_path), schema) as writer:
        writer.write_table(rows)
    shutil.rmtree(part.directory)
    status_counts = selection.count_statuses(reviews)
    unscored_reasons = selection.explain_unscored_books(status_counts, config)
    return _SelectedPart(spill_path, status_counts, unscored_reasons)


def _iter_merged_parts(
    reuse: ShardReuse, selected_parts: Mapping[int, _SelectedPart], schema: pa.Schema
) -> Iterator[pa.Table]:
    """Yield each part's unchanged and new rows in the order of book_id, and delete its file."""
    for part in reuse.parts:
        tables = [cast_to_schema(rows, schema) for rows in reuse.read_unchanged_rows(part)]
        if part in selected_parts:
            spill_path = selected_parts[part].spill_path
            tables.append(pa.ipc.open_file(spill_path.read_bytes()).read_all())
            spill_path.unlink()
        # The sort is stable, so a book's rows keep their order.
        if len(tables) > 1:
            tables = [pa.concat_tables(tables).sort_by("book_id")]
        yield from tables  # It is empty if a budget deferred every book of the part.


def build_masked_terms_query(selected_reviews: str) -> str:
    """Return the SQL for masked_terms. A term is shown in its most frequent spelling."""
    return f"""
        SELECT book_id, first(term ORDER BY spelling_count DESC, term) AS term,
            count(DISTINCT review) AS review_count
        FROM (
            SELECT *, count(*) OVER (PARTITION BY book_id, term) AS spelling_count
            FROM (
                SELECT book_id, review, unnest(masked_terms) AS term
                FROM (SELECT book_id, masked_terms, row_number() OVER () AS review FROM {selected_reviews})
            )
        ) AS mentions
        GROUP BY book_id, lower(mentions.term) ORDER BY book_id, review_count DESC, 2"""
