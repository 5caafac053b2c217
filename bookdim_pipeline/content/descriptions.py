"""Selection and embedding of book descriptions."""

import time
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from bookdim_pipeline.content.config import DescriptionEncoderConfig
from bookdim_pipeline.core import progress
from bookdim_pipeline.core.budget import Budget
from bookdim_pipeline.embedding import encoder_selection
from bookdim_pipeline.embedding.encoder_selection import CHECK_TEXT_COUNT, EncoderSpec
from bookdim_pipeline.embedding.encoder_table import build_encoder_table
from bookdim_pipeline.embedding.gpus import lease_device
from bookdim_pipeline.embedding.texts import embed_texts
from bookdim_pipeline.embedding.vector_cache import (
    CacheMissTracker,
    CacheWriter,
    VectorCache,
    hash_texts,
)
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.duckdb_utils import Connection
from bookdim_pipeline.storage.table_writer import TableOutput
from bookdim_pipeline.storage.tables import Table

MAX_CHARACTERS = 1000  # The default encoder truncates at about 600 characters.
MIN_CHARACTERS = 30  # Shorter texts are placeholders, such as "No description available".
BUDGET_FRACTION = 0.25  # Of the remaining budget. The rest is for the rating model and reviews.


def normalize_description(description: str) -> str:
    """Return the text that is embedded for `description`."""
    return " ".join(description.split())[:MAX_CHARACTERS]


def select_descriptions(
    connection: Connection, books: Table, ratings: Table, limit: int
) -> dict[str, str]:
    """Map the ids of the `limit` most-rated books with a description to their texts, in order."""
    rows = connection.sql(f"""
        WITH selected AS (
            SELECT book_id, coalesce(greatest(n, ratings_count), 0) AS times_rated FROM {books.scan}
            LEFT JOIN (SELECT book_id, count(*) AS n FROM {ratings.scan} GROUP BY 1) USING (book_id)
            WHERE length(description) >= {MIN_CHARACTERS} ORDER BY times_rated DESC, book_id LIMIT {limit})
        SELECT book_id, description FROM {books.scan} JOIN selected USING (book_id)
        ORDER BY times_rated DESC, book_id""").fetchall()
    return {book_id: normalize_description(description) for book_id, description in rows}


def build_description_encoder_table(
    connection: Connection,
    data_directory: DataDirectory,
    books: Table,
    config: DescriptionEncoderConfig,
    previous_tables: Sequence[Table],
) -> TableOutput:
    """Return description_encoder. If no description is to be embedded, no model is loaded."""
    rows = connection.sql(f"""
        SELECT description FROM {books.scan} WHERE length(description) >= {MIN_CHARACTERS}
        ORDER BY md5(description) LIMIT {CHECK_TEXT_COUNT}""").fetchall()
    if not rows or not config.max_descriptions:
        # A constant hash stops a change of encoder settings from invalidating later steps.
        return TableOutput([], content_hash="no descriptions")
    sample = [normalize_description(description) for (description,) in rows]
    return build_encoder_table(data_directory, config, sample, previous_tables)


def open_description_cache(data_directory: DataDirectory, spec: EncoderSpec) -> VectorCache:
    """Open the cache of description vectors, which is separate so that book_content can prune it."""
    return VectorCache(data_directory.vectors / f"{spec.encoder_key}-descriptions")


def embed_descriptions(
    descriptions: dict[str, str],
    spec: EncoderSpec,
    cache: VectorCache,
    budget: Budget | None,
    is_forced: bool,
) -> tuple[pa.Array, NDArray[np.float32]]:
    """Return the ids and vectors of `descriptions`, except those not embedded within `budget`.

    `is_forced` ignores the cached vectors. Vectors of other texts are removed from `cache`.
    """
    texts = np.array(list(descriptions.values()), object)
    keys = hash_texts(texts.tolist())
    is_missing = CacheMissTracker(cache).mark_missing(keys, is_forced)
    if missing_count := int(is_missing.sum()):
        budget_seconds = BUDGET_FRACTION * budget.get_topic_seconds() if budget else np.inf
        deadline = time.monotonic() + budget_seconds
        with lease_device(spec.device) as device, CacheWriter(cache) as writer:
            encoder = encoder_selection.load_encoder(spec, device)
            for embedded_count, _ in writer.embed_and_store(
                keys[is_missing], iter(texts[is_missing]), encoder
            ):
                detail = f"{embedded_count:,} of {missing_count:,} new descriptions"
                progress.report_progress("book_content", embedded_count, missing_count, detail)
                if time.monotonic() > deadline:
                    break
    cache.retain_keys(keys)
    is_embedded = np.isin(keys, cache.read_keys())
    book_ids = pa.array(list(descriptions), pa.string()).filter(is_embedded)
    return book_ids, embed_texts(texts[is_embedded].tolist(), spec, cache).vectors
