"""The assets that turn tags, genres and descriptions into vectors for the gems branch."""

import numpy as np
import pyarrow as pa

from bookdim_pipeline.content import descriptions
from bookdim_pipeline.content.config import ContentConfig, DescriptionEncoderConfig
from bookdim_pipeline.core import progress
from bookdim_pipeline.core.errors import MissingInputError
from bookdim_pipeline.defs.step import step
from bookdim_pipeline.embedding.encoder_table import load_encoder_spec
from bookdim_pipeline.incremental.step_context import StepContext
from bookdim_pipeline.schemas.metadata import TableAttributes
from bookdim_pipeline.storage.table_writer import TableOutput
from bookdim_pipeline.storage.tables import Table


@step(group_name="gems", code_version="1", priority=5)
def description_encoder(
    books: Table, ratings: Table, config: DescriptionEncoderConfig, context: StepContext
) -> TableOutput:
    """Selects the fastest backend that agrees with the reference on the books' descriptions."""
    if ratings.is_partial:
        raise MissingInputError("the budget left the ratings for the next run")
    if not ratings.metadata.row_count:
        raise MissingInputError("the input has no ratings with a reader")
    previous_tables = context.list_previous_results()
    return descriptions.build_description_encoder_table(
        context.connection,
        context.data_directory,
        books,
        config,
        [table for table in previous_tables if table.metadata.row_count],
    )


@step(group_name="gems", code_version="1", also_writes=["tag_vectors"], priority=5)
def book_content(
    books: Table,
    ratings: Table,
    description_encoder: Table,
    config: ContentConfig,
    context: StepContext,
) -> tuple[TableOutput, pa.Table]:
    """Weights each book's genres and subject tags, and embeds up to `max_descriptions` descriptions."""
    from bookdim_pipeline.content.tables import build_content_tables  # SciPy is slow to import

    texts = {}
    ids_and_vectors = (pa.array([], pa.string()), np.empty((0, 0), np.float32))
    if description_encoder.metadata.row_count:
        spec = load_encoder_spec(description_encoder, context.model_location)
        cache = descriptions.open_description_cache(context.data_directory, spec)
        texts = descriptions.select_descriptions(
            context.connection, books, ratings, config.max_descriptions
        )
        ids_and_vectors = descriptions.embed_descriptions(
            texts, spec, cache, context.budget, bool(context.forced_shards)
        )
    if is_partial := len(ids_and_vectors[0]) < len(texts):
        progress.emit_warning(
            f"The budget allowed {len(ids_and_vectors[0]):,} of {len(texts):,} descriptions to be embedded. "
            "Run again to continue."
        )
    tables = build_content_tables(context.connection, books, *ids_and_vectors)
    attributes = TableAttributes(is_partial=is_partial)
    return TableOutput(tables.book_content, attributes=attributes), tables.tag_vectors
