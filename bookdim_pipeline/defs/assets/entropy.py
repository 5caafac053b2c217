"""The assets of the entropy branch: from reviews to entropy scores and topics."""

from collections.abc import Iterator

import pandas as pd

from bookdim_pipeline.core.errors import MissingInputError
from bookdim_pipeline.defs import checks
from bookdim_pipeline.defs.step import step
from bookdim_pipeline.embedding.encoder_selection import CHECK_TEXT_COUNT
from bookdim_pipeline.embedding.encoder_table import (
    build_encoder_table,
    get_recorded_revision,
    load_encoder_spec,
    open_sentence_cache,
    open_vector_cache,
)
from bookdim_pipeline.entropy import tables
from bookdim_pipeline.entropy.config import RankingConfig, ScoringConfig
from bookdim_pipeline.entropy.diagnostics import STATISTICS_COLUMNS, compute_diagnostics
from bookdim_pipeline.entropy.shard_scoring import ShardScorer
from bookdim_pipeline.incremental.budget_scheduler import embed_within_budget
from bookdim_pipeline.incremental.step_context import StepContext
from bookdim_pipeline.reviews.candidates import Candidates, get_unit_column
from bookdim_pipeline.reviews.config import EncoderConfig, GenreConfig, SelectionConfig
from bookdim_pipeline.reviews.genres import filter_books
from bookdim_pipeline.reviews.selection_reuse import ShardHistory
from bookdim_pipeline.reviews.shard_embedding import embed_shards
from bookdim_pipeline.reviews.shards import PartitionedReviews, build_masked_terms_query
from bookdim_pipeline.schemas.metadata import EntropyAttributes, GenreAttributes, TableAttributes
from bookdim_pipeline.storage.table_writer import Query, TableOutput
from bookdim_pipeline.storage.tables import Table
from bookdim_pipeline.topics.config import TopicConfig
from bookdim_pipeline.topics.tables import CODE_VERSION as TOPICS_CODE_VERSION
from bookdim_pipeline.topics.tables import TopicTableBuilder


@step(group_name="entropy", code_version="1", priority=5)
def genre_books(
    books: Table, editions: Table, raw_reviews: Table, config: GenreConfig, context: StepContext
) -> TableOutput:
    """Keeps the works, or the editions, of the chosen genres."""
    if not raw_reviews.metadata.row_count:
        raise MissingInputError("the input has no review text")
    query, status_counts = filter_books(context.connection, books.scan, editions.scan, config)
    return TableOutput(
        context.build_query(query, is_sorted=True),
        status_counts,
        GenreAttributes(genres=config.genres),
    )


# It starts after the inputs of every step that overlaps with it, and before those steps.
@step(group_name="entropy", code_version="4", priority=4)
def selected_reviews(
    genre_books: Table, raw_reviews: Table, config: SelectionConfig, context: StepContext
) -> Iterator[TableOutput]:
    """Cleans each book's reviews, samples those to embed, and masks the names in them."""
    candidates = _find_candidates(genre_books, raw_reviews, config, context, is_sharded=True)
    histories = {
        shard: ShardHistory(
            context.list_previous_results(shard),
            context.data_directory.get_json_cache_path(f"selection/{shard:02d}"),
            context.get_cache_key(shard),
        )
        for shard in context.shards
    }
    budget = None if context.forced_shards else context.budget
    partitioned_reviews = PartitionedReviews(
        candidates, config, histories, context.step_hash, context.scratch, budget
    )
    context.close_connection()  # frees memory for the review texts
    extra_columns = raw_reviews.read_attributes(TableAttributes).extra_columns
    return partitioned_reviews.select_shards(context.iter_shards(), extra_columns)


@step(group_name="entropy", code_version="1")
def masked_terms(selected_reviews: Table, context: StepContext) -> Query:
    """Counts the reviews from which each term was removed as a name."""
    return context.build_query(build_masked_terms_query(selected_reviews.scan), is_sorted=True)


@step(group_name="entropy", code_version="1", priority=5)
def encoder(
    genre_books: Table, raw_reviews: Table, config: EncoderConfig, context: StepContext
) -> TableOutput:
    """Chooses the fastest backend that agrees with the reference on these reviews."""
    candidates = _find_candidates(genre_books, raw_reviews, config, context)
    previous_tables = context.list_previous_results()
    return build_encoder_table(
        context.data_directory, config, candidates.sample_texts(CHECK_TEXT_COUNT), previous_tables
    )


# The low priority fits the rating model first, so that its errors come before hours of embedding.
@step(group_name="entropy", code_version="1", checks=[checks.VECTORS_ARE_UNIT], priority=1)
def review_embeddings(
    selected_reviews: Table, encoder: Table, context: StepContext
) -> Iterator[TableOutput]:
    """Embeds the reviews that are not in the vector cache. A backfill embeds them all."""
    spec = load_encoder_spec(encoder, context.model_location)
    cache = open_vector_cache(context.data_directory, spec)
    arguments = (selected_reviews, spec, cache, context.shards, context.forced_shards)
    return (
        embed_within_budget(*arguments, context.budget)
        if context.budget
        else embed_shards(*arguments)
    )


@step(group_name="entropy", code_version="2")
def entropy_shards(
    selected_reviews: Table, review_embeddings: Table, config: ScoringConfig, context: StepContext
) -> Iterator[TableOutput]:
    """Scores each book from its own reviews' vectors."""
    previous_tables = {shard: context.list_previous_results(shard) for shard in context.shards}
    scorer = ShardScorer(selected_reviews, review_embeddings, config, context.step_hash)
    return scorer.score_shards(previous_tables)


@step(group_name="entropy", code_version="2", checks=[checks.ENTROPY_IN_RANGE])
def book_entropy(
    entropy_shards: Table,
    selected_reviews: Table,
    genre_books: Table,
    config: RankingConfig,
    context: StepContext,
) -> TableOutput:
    """Adds the scores that depend on all books, and ranks the books."""
    reasons = tables.collect_unscored_reasons(selected_reviews)
    books = tables.rank_books(
        context.connection, entropy_shards, genre_books, reasons, config.headline
    )
    attributes = EntropyAttributes(
        draw_size=entropy_shards.read_attributes(EntropyAttributes).draw_size,
        ranking_column=config.headline,
        is_partial=entropy_shards.is_partial,
    )
    return TableOutput(books, attributes=attributes)


@step(group_name="entropy", code_version=TOPICS_CODE_VERSION, also_writes=["review_topics"])
def book_topics(
    book_entropy: Table,
    selected_reviews: Table,
    encoder: Table,
    config: TopicConfig,
    context: StepContext,
) -> tuple[TableOutput, TableOutput]:
    """Extracts the topics of the books with the most reviews or the highest entropy."""
    spec = load_encoder_spec(encoder, context.model_location)
    cache = open_sentence_cache(context.data_directory, spec)
    previous_topics, previous_mentions = (
        context.list_previous_results(name=name) for name in ("book_topics", "review_topics")
    )
    builder = TopicTableBuilder(selected_reviews, spec, cache, (previous_topics, previous_mentions))
    return builder.build_tables(book_entropy, config.topic_books, context.budget)


@step(group_name="entropy", code_version="1")
def unscored_books(
    book_entropy: Table,
    selected_reviews: Table,
    review_embeddings: Table,
    genre_books: Table,
    raw_reviews: Table,
    config: SelectionConfig,
    context: StepContext,
) -> Query:
    """Lists the reviewed books that have no entropy score, each with the reason."""
    reviewed_ids_query = f"SELECT {get_unit_column(config)} AS book_id FROM {raw_reviews.scan}"
    reasons = tables.collect_unscored_reasons(selected_reviews)
    reasons |= tables.collect_unscored_reasons(review_embeddings)
    query = tables.build_unscored_query(
        context.connection,
        book_entropy,
        genre_books,
        reviewed_ids_query,
        reasons,
        config.min_reviews,
    )
    return context.build_query(query, is_sorted=True)


@step(group_name="entropy", code_version="3")
def entropy_diagnostics(book_entropy: Table, entropy_shards: Table) -> pd.DataFrame:
    """Measures the reliability and the correlates of the scores on this data."""
    return compute_diagnostics(
        book_entropy.read_frame(), entropy_shards.read_frame(STATISTICS_COLUMNS)
    )


def _find_candidates(
    genre_books: Table,
    raw_reviews: Table,
    config: SelectionConfig | EncoderConfig,
    context: StepContext,
    is_sharded: bool = False,
) -> Candidates:
    """Return the reviews that pass the filters. Raise `InsufficientDataError` if there are none."""
    revision = get_recorded_revision(context.data_directory, config.model)
    candidates = Candidates(
        context.connection,
        raw_reviews.scan,
        genre_books.scan,
        config,
        context.shard_count if is_sharded else 1,
        revision,
        context.shards if is_sharded else None,
    )
    candidates.require_candidates(genre_books.read_attributes(GenreAttributes).genres)
    return candidates
