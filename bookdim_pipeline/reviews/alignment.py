"""Aligns selected_reviews with review_embeddings, which has fewer rows after a budgeted run."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bookdim_pipeline.storage.tables import Table

CHUNK_REVIEW_COUNT = 32_768  # 50 MB of 384-dimensional vectors


def filter_embedded_rows(reviews: pa.Table, embeddings: pa.Table) -> pa.Table:
    """Return the reviews that have a row in `embeddings`, which holds a prefix of each book."""
    if len(reviews) == len(embeddings):
        return reviews
    ids = embeddings["book_id"]
    book_starts = pc.index_in(ids, reviews["book_id"]).to_numpy()
    offsets = np.arange(len(ids)) - pc.index_in(ids, ids).to_numpy()
    return reviews.take(book_starts + offsets)


def find_embedded_rows(reviews: Table, embeddings: pa.Table, shard: int) -> NDArray[np.intp]:
    """Return, for each row of `embeddings`, its index in `shard` of `reviews`."""
    ids = reviews.read_shard(shard, ["book_id"])
    indexed_ids = ids.append_column("row", [np.arange(len(ids))])
    return np.asarray(filter_embedded_rows(indexed_ids, embeddings)["row"].to_numpy())


def iter_embedded_chunks(
    reviews: Table, embeddings: Table, shard: int
) -> Iterator[tuple[pa.Table, pa.Table]]:
    """Yield aligned (reviews, embeddings) chunks of `shard`. No book spans two chunks."""
    row_indices = find_embedded_rows(reviews, embeddings.read_shard(shard, ["book_id"]), shard)
    for chunk in _rechunk_by_book(embeddings.iter_batches(shard)):
        yield reviews.take(row_indices[: len(chunk)], shard=shard), chunk
        row_indices = row_indices[len(chunk) :]


def _rechunk_by_book(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Yield tables of about `CHUNK_REVIEW_COUNT` rows that end at a book boundary."""
    buffer: list[pa.RecordBatch] = []
    for batch in batches:
        buffer.append(batch)
        if sum(map(len, buffer)) >= CHUNK_REVIEW_COUNT:
            rows = pa.Table.from_batches(buffer)
            # The last book may continue in the next batch.
            if last_book_start := pc.index(rows["book_id"], rows["book_id"][-1]).as_py():
                yield rows[:last_book_start]
                buffer = rows[last_book_start:].to_batches()
    if sum(map(len, buffer)):
        yield pa.Table.from_batches(buffer)
