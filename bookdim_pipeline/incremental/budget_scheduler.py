"""Embedding within a time budget: one draw for each book, then more by highest variance."""

import time
from collections.abc import Collection, Generator, Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from bookdim_pipeline.core import progress
from bookdim_pipeline.core.budget import DEFERRED_REASON, SCORING_SECONDS, Budget
from bookdim_pipeline.core.parallel import map_parallel
from bookdim_pipeline.core.spectrum import compute_gram_matrix
from bookdim_pipeline.embedding import encoder_selection
from bookdim_pipeline.embedding.gpus import lease_device
from bookdim_pipeline.embedding.prefetch import prefetch
from bookdim_pipeline.embedding.vector_cache import CacheMissTracker, CacheWriter, VectorCache
from bookdim_pipeline.embedding.vector_index import VectorIndex
from bookdim_pipeline.entropy.scores import compute_influences
from bookdim_pipeline.reviews.shard_embedding import (
    BLOCK_ROWS,
    TEXT_COLUMN,
    hash_shard_texts,
    iter_vector_rows,
)
from bookdim_pipeline.schemas.metadata import EmbeddingAttributes
from bookdim_pipeline.storage.table_writer import TableOutput
from bookdim_pipeline.storage.tables import Table, read_metadata

MIN_ROUND_SIZE = 4096
ROUND_TIME_FRACTION = 0.7  # of the remaining time, for which a round of embedding is sized
BOOK_BATCH_SIZE = 64
HASHES_PER_REVIEW_COST = 20  # Selecting one review takes about as long as hashing this many.
RowIndices = NDArray[np.intp]
RowMask = NDArray[np.bool_]


class _Sample:
    """The row keys and book boundaries of the concatenated `shards` of selected_reviews."""

    def __init__(self, reviews: Table, shards: Sequence[int]) -> None:
        self.reviews = reviews
        self.shards = shards
        row_count = sum(read_metadata(reviews.get_file(shard)).row_count for shard in shards)
        tasks = ((reviews, shard) for shard in shards)
        keys = list(map_parallel(hash_shard_texts, tasks, row_count // HASHES_PER_REVIEW_COST))
        self.keys = np.concatenate(keys)
        self.shard_starts = np.cumsum([0, *map(len, keys)])
        rows = pa.concat_tables(
            reviews.read_shard(shard, ["book_id", "n_reviews"]) for shard in shards
        )
        books = rows.group_by("book_id", use_threads=False).aggregate(
            [("n_reviews", "count"), ("n_reviews", "max")]
        )
        self.book_ids = books["book_id"]
        self.sizes = books["n_reviews_count"].to_numpy()
        self.n_reviews = books["n_reviews_max"].to_numpy()
        self.starts = np.cumsum(self.sizes) - self.sizes  # a book's rows are contiguous
        self.book_index = np.repeat(np.arange(len(books)), self.sizes)
        self.index_in_book = np.arange(len(self.keys)) - self.starts[self.book_index]

    def iter_texts(self, rows: RowIndices) -> Generator[list[str], None, None]:
        """Yield the texts of `rows`, in batches."""
        for batch in np.split(rows, range(BLOCK_ROWS, len(rows), BLOCK_ROWS)):
            texts = np.empty(len(batch), object)
            for shard, start, end in self.iter_shard_ranges():
                if (is_in_shard := (start <= batch) & (batch < end)).any():
                    text_rows = self.reviews.take(batch[is_in_shard] - start, [TEXT_COLUMN], shard)
                    texts[is_in_shard] = text_rows[TEXT_COLUMN].to_numpy()
            yield list(texts)

    def iter_shard_ranges(self) -> Iterator[tuple[int, int, int]]:
        """Yield each shard with the start and end offsets of its rows."""
        offsets = self.shard_starts.tolist()
        return zip(self.shards, offsets, offsets[1:], strict=False)


def embed_within_budget(
    reviews: Table,
    spec: encoder_selection.EncoderSpec,
    cache: VectorCache,
    shards: Sequence[int],
    forced_shards: Collection[int | None],
    budget: Budget,
) -> Iterator[TableOutput]:
    """Embed in priority order until `budget` ends, and yield an output for each of `shards`.

    An output has the vectors of each book's first rows, if they fill at least one draw.
    `forced_shards` ignore the cached vectors.
    """
    sample = _Sample(reviews, shards)
    miss_tracker = CacheMissTracker(cache)
    miss_masks = [
        miss_tracker.mark_missing(sample.keys[start:end], shard in forced_shards)
        for shard, start, end in sample.iter_shard_ranges()
    ]
    is_new = np.concatenate(miss_masks)
    index = VectorIndex()
    is_missing = _embed_by_priority(sample, is_new, spec, cache, index, budget)
    index.add_files(cache.list_files())
    yield from _iter_outputs(sample, index, is_new & ~is_missing, is_missing, budget.draw_size)


def _embed_by_priority(
    sample: _Sample,
    is_new: RowMask,
    spec: encoder_selection.EncoderSpec,
    cache: VectorCache,
    index: VectorIndex,
    budget: Budget,
) -> RowMask:
    """Embed the keys at `is_new` until `budget` ends, and return the rows that have no vector."""
    key_ids = pa.array(sample.keys).dictionary_encode().indices.to_numpy()
    is_missing_key = np.zeros(len(key_ids), bool)
    is_missing_key[key_ids[is_new]] = True

    def count_cached_rows() -> int:
        return int((~is_missing_key[key_ids]).sum())

    def embed_rows(order: RowIndices, phase_budget: Budget) -> tuple[int, bool]:
        """Return the count of missing keys in `order` that were embedded, and whether all were."""
        pending_rows = order[is_missing_key[key_ids[order]]]
        pending_rows = pending_rows[np.sort(np.unique(key_ids[pending_rows], return_index=True)[1])]
        rows = _embed_until_deadline(
            sample, pending_rows, spec, cache, phase_budget, count_cached_rows()
        )
        is_missing_key[key_ids[rows]] = False
        return len(rows), len(rows) == len(pending_rows)

    # Only the first draws take precedence over topics and the deferrable steps.
    start_time = time.perf_counter()
    first_draws = _order_first_draws(sample, budget.draw_size)
    embedded_count, is_complete = embed_rows(first_draws, replace(budget, has_topics=False))
    review_seconds = (
        (time.perf_counter() - start_time) / embedded_count if embedded_count else np.inf
    )
    cached_count = count_cached_rows()
    if is_complete and not (embedded_count and budget.get_embedding_seconds(cached_count) < 0):
        budget = budget.reserve_deferrable_time(cached_count)
        later_rows = np.flatnonzero(is_missing_key[key_ids])
        available_seconds = ROUND_TIME_FRACTION * budget.get_embedding_seconds(len(sample.keys))
        # The order matters only if some may be left, and it takes a millisecond a book.
        if (
            len(later_rows) <= MIN_ROUND_SIZE
            or len(later_rows) * review_seconds > available_seconds
        ):
            index.add_files(cache.list_files())
            later_rows = _order_by_variance(sample, later_rows, index, budget.draw_size)
        embed_rows(later_rows, budget)
    return np.asarray(is_missing_key[key_ids])


def _iter_outputs(
    sample: _Sample, index: VectorIndex, is_embedded: RowMask, is_missing: RowMask, draw_size: int
) -> Iterator[TableOutput]:
    """Yield each shard's rows that precede their book's first missing vector, if they fill a draw."""
    kept_counts = sample.sizes.copy()
    np.minimum.at(kept_counts, sample.book_index[is_missing], sample.index_in_book[is_missing])
    kept_counts[kept_counts < np.minimum(sample.sizes, draw_size)] = 0
    is_kept = sample.index_in_book < kept_counts[sample.book_index]
    if not is_kept.all():
        progress.emit_warning(
            f"The budget left {(~is_kept).sum():,} of {len(is_kept):,} reviews for a later run, "
            f"and {(kept_counts == 0).sum():,} of {len(kept_counts):,} books have no score yet. "
            "`bookdim run` resumes from here."
        )
    for shard, start, end in sample.iter_shard_ranges():
        row_slice = slice(start, end)
        kept_count = int(is_kept[row_slice].sum())
        book_indices = np.unique(sample.book_index[row_slice])
        unscored_ids = sample.book_ids.take(book_indices[kept_counts[book_indices] == 0])
        attributes = EmbeddingAttributes(
            embedded_count=int(is_embedded[row_slice].sum()),
            unscored_reasons=dict.fromkeys(unscored_ids.to_pylist(), DEFERRED_REASON),
            is_partial=kept_count < end - start,
        )
        vectors = iter_vector_rows(
            sample.reviews, shard, sample.keys[row_slice], index, is_kept[row_slice]
        )
        row_counts = {
            "in": end - start,
            DEFERRED_REASON: end - start - kept_count,
            "kept": kept_count,
        }
        yield TableOutput(vectors, row_counts, attributes, shard)


def _order_first_draws(sample: _Sample, draw_size: int) -> RowIndices:
    """Return the rows of each book's first draw, starting with the most reviewed book."""
    rows = np.flatnonzero(sample.index_in_book < draw_size)
    return rows[np.argsort(-sample.n_reviews[sample.book_index[rows]], kind="stable")]


def _order_by_variance(
    sample: _Sample, rows: RowIndices, index: VectorIndex, draw_size: int
) -> RowIndices:
    """Sort `rows` of later draws by the variance of their book's entropy before that draw."""

    def estimate_variances(book_indices: RowIndices) -> list[float]:
        """Return the variance in each book's first draw, up to a common factor."""
        draw = np.arange(draw_size)
        keys = sample.keys[sample.starts[book_indices, None] + draw].ravel()
        vectors = index.read(index.locate_keys(keys)).vectors
        return [
            compute_influences(compute_gram_matrix(book_vectors), draw[None]).var()
            for book_vectors in np.split(vectors, len(book_indices))
        ]

    book_indices, inverse = np.unique(sample.book_index[rows], return_inverse=True)
    starts = range(0, len(book_indices), BOOK_BATCH_SIZE)
    tasks = ((book_indices[start : start + BOOK_BATCH_SIZE],) for start in starts)
    variances = np.fromiter(chain.from_iterable(map_parallel(estimate_variances, tasks, 0)), float)
    # A book's variance falls with the number of draws that it has.
    priorities = variances[inverse] / (sample.index_in_book[rows] // draw_size)
    return rows[np.argsort(-priorities, kind="stable")]


def _embed_until_deadline(
    sample: _Sample,
    rows: RowIndices,
    spec: encoder_selection.EncoderSpec,
    cache: VectorCache,
    budget: Budget,
    cached_count: int,
) -> RowIndices:
    """Embed `rows` in rounds, and return those embedded: at least one draw, so every run progresses.

    A large round is embedded in table order, because texts and vectors are slow to read in any
    other. It is sized to end well before the deadline, so the order of `rows` decides what is left.
    """
    if not len(rows):
        return rows
    rows = rows.copy()
    round_start = 0
    round_size = MIN_ROUND_SIZE
    with lease_device(spec.device) as device, CacheWriter(cache) as writer:
        encoder = encoder_selection.load_encoder(spec, device)
        while len(round_rows := rows[round_start : round_start + round_size]):
            if round_size > MIN_ROUND_SIZE:
                round_rows.sort()
            start_time = time.perf_counter()
            with prefetch(sample.iter_texts(round_rows), 1) as batches:
                texts = chain.from_iterable(batches)
                for count, rate in writer.embed_and_store(sample.keys[round_rows], texts, encoder):
                    total_count = cached_count + round_start + count
                    remaining_seconds = budget.get_embedding_seconds(total_count)
                    duration = progress.format_duration(max(remaining_seconds, 0))
                    detail = f"{rate:,.0f} a second; {duration} of the budget left"
                    progress.report_progress(
                        "review_embeddings", total_count, len(sample.keys), detail
                    )
                    if remaining_seconds < 0 and round_start + count >= budget.draw_size:
                        return rows[: round_start + count]
            round_start += len(round_rows)
            review_seconds = (time.perf_counter() - start_time) / len(round_rows) + SCORING_SECONDS
            round_size = max(
                MIN_ROUND_SIZE, int(ROUND_TIME_FRACTION * remaining_seconds / review_seconds)
            )
    return rows
