"""Construction of entropy_shards, in parallel tasks that each read their own rows.

A book whose reviews and vectors are unchanged keeps its row from the previous table.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from numpy.typing import NDArray

from bookdim_pipeline.core import progress
from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.core.parallel import map_parallel
from bookdim_pipeline.core.spectrum import use_compiled_solver
from bookdim_pipeline.entropy.book_table import measure_books
from bookdim_pipeline.entropy.config import ScoringConfig
from bookdim_pipeline.reviews.alignment import find_embedded_rows
from bookdim_pipeline.schemas import SCHEMAS
from bookdim_pipeline.schemas.metadata import EntropyAttributes
from bookdim_pipeline.storage.arrays import to_array
from bookdim_pipeline.storage.table_writer import TableOutput, cast_to_schema
from bookdim_pipeline.storage.tables import Table, read_metadata

TASK_REVIEW_COUNT = 4096  # a task has the books that start within this many rows
HASH_COLUMN = "input_hash"
_SCHEMA = SCHEMAS["entropy_shards"].arrow
type Hashes = NDArray[np.uint64]


class _Task(NamedTuple):
    """Consecutive books of one shard."""

    shard: int
    book_offsets: NDArray[np.intp]  # each book's first row in review_embeddings, then the end
    review_rows: NDArray[np.intp]  # for those rows, the indices in selected_reviews


class ShardScorer(NamedTuple):
    """The inputs of entropy_shards. `step_hash` identifies the scoring code and `config`."""

    reviews: Table
    embeddings: Table
    config: ScoringConfig
    step_hash: str

    def score_shards(self, previous_tables: Mapping[int, Sequence[Table]]) -> Iterator[TableOutput]:
        """Yield each shard in `previous_tables`, reusing rows of the first table listed for it."""
        tasks = {shard: self._split_shard(shard) for shard in previous_tables}
        previous_hashes = {
            shard: to_array(_read_previous_rows(tables, shard, [HASH_COLUMN])[HASH_COLUMN])
            for shard, tables in previous_tables.items()
        }
        arguments = [(task, previous_hashes[shard]) for shard in tasks for task in tasks[shard]]
        review_count = sum(len(task.review_rows) for task, _ in arguments)
        # The job is the whole table: when steps overlap, each call has one shard, and threads would
        # hold the GIL that the GPU's encoder needs.
        job_size = review_count * (self.reviews.shards or len(tasks)) // len(tasks)
        with closing(map_parallel(self._score_task, arguments, job_size)) as results:
            for completed_count, (shard, tables) in enumerate(previous_tables.items()):
                progress.report_progress("entropy_shards", completed_count, len(tasks))
                shard_results = list(islice(results, len(tasks[shard])))
                yield self._build_output(shard, shard_results, _read_previous_rows(tables, shard))
            next(results, None)  # joblib warns if its generator is closed before it ends

    def _split_shard(self, shard: int) -> list[_Task]:
        book_ids = self.embeddings.read_shard(shard, ["book_id"])
        if not len(book_ids):
            return []
        review_rows = find_embedded_rows(self.reviews, book_ids, shard)
        book_ends = pc.run_end_encode(book_ids["book_id"].combine_chunks()).run_ends.to_numpy()
        offsets = np.append(0, book_ends)
        first_books = np.unique(offsets[:-1] // TASK_REVIEW_COUNT, return_index=True)[1]
        return [
            _Task(shard, offsets[first : end + 1], review_rows[offsets[first] : offsets[end]])
            for first, end in pairwise([*first_books, len(book_ends)])
        ]

    def _score_task(self, task: _Task, previous_hashes: Hashes) -> tuple[pa.Table, Hashes]:
        """Return the rows of the books whose hash is new, and the hashes of all the task's books."""
        start, end = task.book_offsets[[0, -1]].tolist()
        embeddings = self.embeddings.read_range(start, end, ["truncated", "vector"], task.shard)
        vectors = to_array(embeddings["vector"])
        if not np.isfinite(vectors).all():
            raise BookdimError(
                f"Shard {task.shard} of review_embeddings has vectors that are not finite. "
                "Run again with --precision exact."
            )
        columns = SCHEMAS[self.reviews.name].column_names
        reviews = self.reviews.take(task.review_rows, columns, task.shard)
        reviews = reviews.append_column("truncated", embeddings["truncated"])
        offsets = task.book_offsets - start
        hashes = _hash_books(reviews, vectors, offsets, self.step_hash)
        is_new_book = ~np.isin(hashes, previous_hashes)
        if not is_new_book.any():
            return _SCHEMA.empty_table(), hashes
        is_new_row = np.repeat(is_new_book, np.diff(offsets))
        with use_compiled_solver():
            rows = measure_books(
                reviews.filter(is_new_row).to_pandas(), vectors[is_new_row], self.config
            )
        book_ids = reviews["book_id"].take(offsets[:-1]).to_pylist()
        hash_by_book = dict(zip(book_ids, hashes.tolist(), strict=True))
        rows = [row | {HASH_COLUMN: hash_by_book[row["book_id"]]} for row in rows]
        return cast_to_schema(rows, _SCHEMA), hashes

    def _build_output(
        self, shard: int, results: Sequence[tuple[pa.Table, Hashes]], previous_rows: pa.Table
    ) -> TableOutput:
        hashes = np.concatenate([np.empty(0, np.uint64), *(hashes for _, hashes in results)])
        reused_rows = previous_rows.filter(pc.is_in(previous_rows[HASH_COLUMN], pa.array(hashes)))
        rows = pa.concat_tables([reused_rows.cast(_SCHEMA), *(rows for rows, _ in results)])
        is_partial = any(
            read_metadata(table.get_file(shard)).is_partial
            for table in (self.reviews, self.embeddings)
        )
        attributes = EntropyAttributes(draw_size=self.config.draw_size, is_partial=is_partial)
        return TableOutput(rows.sort_by("book_id"), attributes=attributes, shard=shard)


def _read_previous_rows(
    tables: Sequence[Table], shard: int, columns: list[str] | None = None
) -> pa.Table:
    """Return `shard` of the first of `tables`, or no rows if it has other columns."""
    if tables and tables[0].read_column_names(shard) == _SCHEMA.names:
        return tables[0].read_shard(shard, columns)
    return _SCHEMA.empty_table()


def _convert_to_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_list(column.type):
        column = pc.binary_join(column.cast(pa.list_(pa.string())), "\x1e")
    return column.cast(pa.string()).fill_null("\0")


def _hash_books(
    reviews: pa.Table, vectors: NDArray[np.float32], offsets: NDArray[np.intp], step_hash: str
) -> Hashes:
    """Hash each book's rows of `reviews` and `vectors`. Book i has the rows from `offsets[i]`."""
    text_columns = [_convert_to_text(column) for column in reviews.columns]
    lines = pc.binary_join_element_wise(*text_columns, "", "\x1f").combine_chunks()
    _, offset_buffer, text_buffer = lines.buffers()
    text_offsets = np.frombuffer(offset_buffer, np.int32)[lines.offset :]
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for index, (start, end) in enumerate(pairwise(offsets)):
        hasher = xxhash.xxh3_64(step_hash.encode())
        hasher.update(memoryview(text_buffer)[text_offsets[start] : text_offsets[end]])
        hasher.update(vectors[start:end].data)
        hashes[index] = hasher.intdigest()
    return hashes
