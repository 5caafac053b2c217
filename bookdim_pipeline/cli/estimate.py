"""Time and disk estimates for the expensive steps, extrapolated from timed samples."""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from bookdim_pipeline.content.descriptions import open_description_cache, select_descriptions
from bookdim_pipeline.core.budget import SCORING_SECONDS
from bookdim_pipeline.embedding.encoder_selection import EncoderSpec, load_encoder
from bookdim_pipeline.embedding.encoder_table import load_encoder_spec, open_vector_cache
from bookdim_pipeline.embedding.gpus import lease_device
from bookdim_pipeline.embedding.vector_cache import hash_texts
from bookdim_pipeline.gems.backtest import SPLIT_COUNT
from bookdim_pipeline.incremental.staleness import StalenessResolver
from bookdim_pipeline.picks.holdout import MAX_READERS
from bookdim_pipeline.picks.item_similarity import EASE_BOOKS, EASE_LINKS
from bookdim_pipeline.ratings.engines import fit_model
from bookdim_pipeline.ratings.loading import load_ratings
from bookdim_pipeline.reviews.shard_embedding import hash_shard_texts
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.duckdb_utils import connect_duckdb, fetch_int, fetch_records

SAMPLE_TEXTS = {"cpu": 400, "cuda": 20_000, "mps": 2000}
SAMPLE_RATINGS = 300_000
SENTENCES_PER_REVIEW = 2  # the sentences and words that topics embed
TOPICS_COST = 0.25  # the time for a review's topics, relative to the time to embed it
BYTES_PER_BOOK = 900
BYTES_PER_READER = 100
BYTES_PER_LINK = 8
FULL_FIT_COUNT = 2  # the rating model, and the model that the ranker is trained on
# One fit for calibration, one for the principal axes, and two for each split of both backtests.
SAMPLE_FIT_COUNT = 2 + 2 * 2 * SPLIT_COUNT
# Both are measured at their maximum size, on two cores.
EASE_SECONDS = 9
RANKER_SECONDS = 12


class Estimate(NamedTuple):
    summary: str
    seconds: float = 0
    disk_bytes: int = 0


def _measure_seconds(action: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    action()
    return time.perf_counter() - start_time


def _measure_encoder(spec: EncoderSpec, texts: list[str]) -> tuple[int, float]:
    """Return the vector dimension and the number of texts embedded per second."""
    with lease_device(spec.device) as device:
        encoder = load_encoder(spec, device)
        dimension = encoder.encode(texts[:16]).vectors.shape[1]
        texts_per_second = len(texts) / _measure_seconds(lambda: encoder.encode(texts))
    return dimension, texts_per_second


def estimate_entropy(state: StalenessResolver, cache_data_directory: DataDirectory) -> Estimate:
    """Estimate embedding, scoring and topics. Vectors cached in `cache_data_directory` are reused."""
    if reason := state.get_skip_reason("entropy"):
        return Estimate(f"No entropy: {reason}.")
    selected_reviews = state.get_table("selected_reviews")
    spec = load_encoder_spec(state.get_table("encoder"))
    connection = connect_duckdb()
    book_count = fetch_int(
        connection, f"SELECT count(DISTINCT book_id) FROM {selected_reviews.scan}"
    )
    if not book_count:
        return Estimate("No entropy: no book has enough usable reviews.")
    keys = np.concatenate(
        [
            hash_shard_texts(selected_reviews, shard)
            for shard in selected_reviews.list_existing_shards()
        ]
    )
    uncached_count = int(
        np.sum(~np.isin(np.unique(keys), open_vector_cache(cache_data_directory, spec).read_keys()))
    )
    query = f"SELECT embedded_text FROM {selected_reviews.scan} USING SAMPLE {SAMPLE_TEXTS[spec.device]} ROWS"
    texts = [row["embedded_text"] for row in fetch_records(connection, query)]
    dimension, texts_per_second = _measure_encoder(spec, texts)
    summary = (
        f"Entropy: {book_count:,} books qualify, with {len(keys):,} reviews; {uncached_count:,} will be embedded, "
        f"at {texts_per_second:,.0f} a second ({spec.backend})."
    )
    # Assume that books with topics have full samples, and the same cache miss rate as the reviews.
    topic_review_count = uncached_count * min(
        1, state.settings.topic_books * state.settings.max_reviews / len(keys)
    )
    seconds = (uncached_count + TOPICS_COST * topic_review_count) / texts_per_second + len(
        keys
    ) * SCORING_SECONDS
    return Estimate(
        summary,
        seconds,
        round(uncached_count + len(keys) + SENTENCES_PER_REVIEW * topic_review_count)
        * dimension
        * 4,
    )


def estimate_descriptions(
    state: StalenessResolver, cache_data_directory: DataDirectory
) -> list[Estimate]:
    """Estimate the embedding of any descriptions that are not cached in `cache_data_directory`."""
    encoder_table = state.get_table("description_encoder")
    if not encoder_table.metadata.row_count:
        return []
    spec = load_encoder_spec(encoder_table)
    tables = (state.get_table("books"), state.get_table("ratings"))
    texts = list(
        select_descriptions(connect_duckdb(), *tables, state.settings.max_descriptions).values()
    )
    cached_keys = open_description_cache(cache_data_directory, spec).read_keys()
    uncached_count = len(np.setdiff1d(hash_texts(texts), cached_keys))
    dimension, texts_per_second = _measure_encoder(spec, texts[: SAMPLE_TEXTS[spec.device]])
    summary = f"Descriptions: {uncached_count:,} of {len(texts):,} will be embedded, at {texts_per_second:,.0f} a second ({spec.backend})."
    return [
        Estimate(
            summary,
            uncached_count / texts_per_second,
            (uncached_count + len(texts)) * dimension * 4,
        )
    ]


def estimate_gems(state: StalenessResolver) -> Estimate:
    """Estimate the rating model, its evaluation and the recommendation tables."""
    settings = state.settings
    ratings = state.get_table("ratings")
    connection = connect_duckdb(state.data_directory.internal_directory)
    if reason := state.get_skip_reason("gems"):
        return Estimate(f"No gems: {reason}.")
    rating_count_query = f"SELECT count(*) AS n FROM {ratings.scan} GROUP BY book_id HAVING n >= {settings.min_ratings}"
    book_count = fetch_int(connection, f"SELECT count(*) FROM ({rating_count_query})")
    rating_count = fetch_int(connection, f"SELECT sum(n) FROM ({rating_count_query})")
    dataset = load_ratings(
        connection, ratings.scan, state.get_table("books").scan, 1, SAMPLE_RATINGS
    )
    if not book_count or not dataset:
        return Estimate(f"No gems: no book has {settings.min_ratings} ratings with a reader.")
    sample = dataset.ratings
    compile_seconds = _measure_seconds(
        lambda: fit_model("bayes", sample.filter_rows(np.arange(len(sample)) < 50), 0)
    )
    seconds_per_rating = {
        name: _measure_seconds(partial(fit_model, name, sample, 0)) / len(sample)
        for name in ("bayes", "surprise")
    }
    evaluated_count = min(rating_count, settings.evaluation_ratings)
    reader_count = sample.n_readers * ratings.metadata.row_count // len(sample)
    seconds = seconds_per_rating[settings.engine] * (
        FULL_FIT_COUNT * rating_count + SAMPLE_FIT_COUNT * evaluated_count
    )
    seconds += (
        sum(seconds_per_rating.values()) * evaluated_count * (settings.folds - 1)
    )  # both engines on each fold
    seconds += _estimate_picks_seconds(book_count, reader_count)
    summary = f"Gems: {book_count:,} books qualify, with {rating_count:,} ratings."
    link_count = min(book_count, EASE_BOOKS) * min(book_count, EASE_LINKS)
    disk_bytes = (
        book_count * BYTES_PER_BOOK + reader_count * BYTES_PER_READER + link_count * BYTES_PER_LINK
    )
    return Estimate(summary, compile_seconds + seconds, disk_bytes)


def _estimate_picks_seconds(book_count: int, reader_count: int) -> float:
    ease_seconds = EASE_SECONDS * min(book_count / EASE_BOOKS, 1) ** 3
    return ease_seconds + RANKER_SECONDS * min(reader_count / 3 / MAX_READERS, 1)
