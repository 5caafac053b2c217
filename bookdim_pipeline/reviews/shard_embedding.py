"""Embeds shards of selected_reviews, one block of rows at a time.

Reading, encoding and writing run on separate threads, so that a GPU does not wait for I/O.
"""

from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from bookdim_pipeline import migrations
from bookdim_pipeline.core import progress
from bookdim_pipeline.embedding import encoder_selection
from bookdim_pipeline.embedding.gpus import lease_device
from bookdim_pipeline.embedding.prefetch import prefetch
from bookdim_pipeline.embedding.vector_cache import (
    MAX_CHUNK,
    CacheMissTracker,
    CacheWriter,
    VectorCache,
    hash_text_columns,
)
from bookdim_pipeline.embedding.vector_index import Keys, VectorIndex
from bookdim_pipeline.schemas.metadata import EmbeddingAttributes
from bookdim_pipeline.storage.arrays import to_column
from bookdim_pipeline.storage.table_writer import TableOutput
from bookdim_pipeline.storage.tables import Table, read_metadata

TEXT_COLUMN = "embedded_text"  # the column of selected_reviews that is embedded
BLOCK_ROWS = MAX_CHUNK


class _ShardKeys(NamedTuple):
    shard: int
    keys: Keys
    is_missing: NDArray[np.bool_]  # true for the rows that must be encoded


class _Block(NamedTuple):
    """The cache misses among up to `BLOCK_ROWS` consecutive rows of a shard."""

    source: _ShardKeys
    keys: Keys
    texts: list[str]
    is_last: bool


class _ChunkEmbedded(NamedTuple):
    shard: int
    embedded_count: int  # over all shards so far
    texts_per_second: float


class _ShardEmbedded(NamedTuple):
    source: _ShardKeys
    cache_write: Future[None]


def hash_shard_texts(reviews: Table, shard: int) -> Keys:
    """Return the cache key of each row of `shard`."""
    column_name = migrations.get_embedded_text_column(pq.read_schema(reviews.get_file(shard)))
    return hash_text_columns(
        rows[column_name] for rows in reviews.iter_batches(shard, [column_name])
    )


def embed_shards(
    reviews: Table,
    spec: encoder_selection.EncoderSpec,
    cache: VectorCache,
    shards: Sequence[int],
    forced_shards: Collection[int | None],
) -> Iterator[TableOutput]:
    """Yield review_embeddings for each of `shards`. `forced_shards` ignore the cached vectors."""
    # Every row of a shard counts as a cache miss until the shard has been hashed.
    miss_counts = {shard: read_metadata(reviews.get_file(shard)).row_count for shard in shards}
    row_count = sum(miss_counts.values())
    tracker = CacheMissTracker(cache)

    def find_misses(shard: int) -> _ShardKeys:
        keys = hash_shard_texts(reviews, shard)
        is_missing = tracker.mark_missing(keys, shard in forced_shards)
        miss_counts[shard] = int(is_missing.sum())
        return _ShardKeys(shard, keys, is_missing)

    def report_chunk(chunk: _ChunkEmbedded) -> None:
        miss_count = sum(miss_counts.values())
        remaining_count = miss_count - chunk.embedded_count
        detail = (
            f"shard {chunk.shard:02d}: {chunk.embedded_count:,} of {miss_count:,} new reviews, "
            f"{chunk.texts_per_second:,.0f} a second on {spec.backend}; "
            f"about {progress.format_duration(remaining_count / chunk.texts_per_second)} left in all"
        )
        progress.report_progress(
            "review_embeddings", row_count - remaining_count, row_count, detail
        )

    sources: Iterable[_ShardKeys] = map(find_misses, shards)
    if cache.list_files():  # The progress total is unknown until every shard has been hashed.
        sources = list(sources)
    index = VectorIndex()
    with (
        prefetch(_read_blocks(reviews, sources), 1) as blocks,
        prefetch(_embed_blocks(blocks, spec, cache)) as events,
    ):
        for event in events:
            if isinstance(event, _ChunkEmbedded):
                report_chunk(event)
                continue
            event.cache_write.result()
            index.add_files(cache.list_files())
            shard, keys, _ = event.source
            rows = iter_vector_rows(reviews, shard, keys, index, np.ones(len(keys), bool))
            attributes = EmbeddingAttributes(embedded_count=miss_counts[shard])
            yield TableOutput(rows, attributes=attributes, shard=shard)


def _read_blocks(reviews: Table, sources: Iterable[_ShardKeys]) -> Generator[_Block]:
    """Yield at least one block for each shard."""
    for source in sources:
        block_starts = range(0, max(len(source.keys), 1), BLOCK_ROWS)
        for start in block_starts:
            row_indices = start + np.flatnonzero(source.is_missing[start : start + BLOCK_ROWS])
            texts = []
            if len(row_indices):
                column = reviews.take(row_indices, [TEXT_COLUMN], source.shard)[TEXT_COLUMN]
                texts = column.to_numpy().tolist()
            yield _Block(source, source.keys[row_indices], texts, is_last=start == block_starts[-1])


def _embed_blocks(
    blocks: Iterator[_Block], spec: encoder_selection.EncoderSpec, cache: VectorCache
) -> Generator[_ChunkEmbedded | _ShardEmbedded]:
    embedded_count = 0
    with CacheWriter(cache) as writer:
        for block in blocks:
            if block.texts:
                with lease_device(spec.device) as device:
                    encoder = encoder_selection.load_encoder(spec, device)
                    for completed_count, texts_per_second in writer.embed_and_store(
                        block.keys, iter(block.texts), encoder
                    ):
                        yield _ChunkEmbedded(
                            block.source.shard, embedded_count + completed_count, texts_per_second
                        )
                embedded_count += len(block.texts)
            if block.is_last:
                yield _ShardEmbedded(block.source, writer.flush())


def iter_vector_rows(
    reviews: Table, shard: int, keys: Keys, index: VectorIndex, is_included: NDArray[np.bool_]
) -> Iterator[pa.Table]:
    """Yield the rows of review_embeddings for the rows of `shard` where `is_included` is true."""
    with prefetch(_read_vector_rows(reviews, shard, keys, index, is_included), 2) as batches:
        yield from batches


def _read_vector_rows(
    reviews: Table, shard: int, keys: Keys, index: VectorIndex, is_included: NDArray[np.bool_]
) -> Generator[pa.Table]:
    locations = index.locate_keys(keys[is_included])
    start = 0
    for batch in reviews.iter_batches(shard, ["book_id"]):
        row_slice = slice(start, start + len(batch))
        mask = is_included[row_slice]
        if included_count := int(mask.sum()):
            vectors, is_truncated = index.read(locations[:included_count])
            columns = {
                "book_id": batch["book_id"].filter(mask),
                "key": keys[row_slice][mask],
                "truncated": is_truncated,
                "vector": to_column(vectors),
            }
            yield pa.table(columns)
        locations = locations[included_count:]
        start = row_slice.stop
