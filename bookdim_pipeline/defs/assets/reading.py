"""The ingestion assets: from input files to books, reviews and ratings."""

from pathlib import Path

from bookdim_pipeline import __version__
from bookdim_pipeline.core import progress
from bookdim_pipeline.core.budget import DEFERRED_REASON
from bookdim_pipeline.core.hashing import hash_value
from bookdim_pipeline.defs import checks
from bookdim_pipeline.defs.step import step
from bookdim_pipeline.incremental.step_context import StepContext
from bookdim_pipeline.ingest.catalogue import build_catalogue
from bookdim_pipeline.ingest.config import ReadingConfig
from bookdim_pipeline.ingest.dump import Dump
from bookdim_pipeline.ingest.loader import get_staged_paths, read_files
from bookdim_pipeline.ingest.reader_key import ensure_reader_key, read_reader_key
from bookdim_pipeline.ingest.review_sources import name_review_sources
from bookdim_pipeline.ingest.reviews_and_ratings import (
    build_ratings,
    build_reviews,
    count_valid_rows,
    list_rating_files,
    list_review_files,
)
from bookdim_pipeline.ingest.validation import build_rejected_rows_query
from bookdim_pipeline.reviews.config import UnitConfig
from bookdim_pipeline.schemas import resolve_extra_column_names
from bookdim_pipeline.schemas.metadata import DumpAttributes, TableAttributes
from bookdim_pipeline.storage.table_writer import Query, TableOutput
from bookdim_pipeline.storage.tables import Table
from bookdim_pipeline.synthetic.dump import SYNTHETIC_MARKER_FILE


@step(group_name="reading", code_version="3", also_writes=["rejected_rows"])
def dump_files(config: ReadingConfig, context: StepContext) -> tuple[TableOutput, Query]:
    """Parses and validates every input file."""
    inputs = context.inputs
    data_directory = context.data_directory
    dump = Dump(context.connection, data_directory.staged, [], ensure_reader_key(data_directory))
    read_files(
        dump, inputs.discovered.files, inputs.get_fingerprint, config, bool(context.forced_shards)
    )
    dump.rename_files(data_directory.to_stored_path)
    attributes = DumpAttributes(
        content_and_path_hash=inputs.content_and_path_hash,
        content_hash=inputs.content_hash,
        staged_files=sorted(
            {path.name for file in dump.files for path in get_staged_paths(Path(file.staged))}
        ),
        review_columns=resolve_extra_column_names(config.keep_columns),
        ignored_files={
            data_directory.to_stored_path(path): reason
            for path, reason in inputs.discovered.ignored.items()
        },
        is_synthetic=any(
            (f.path.parent / SYNTHETIC_MARKER_FILE).exists() for f in inputs.discovered.files
        ),
    )
    # A path can supply a title, an id namespace or a review source, and the input hash omits paths.
    review_sources = name_review_sources(list_review_files(dump)).values()
    content_hash = hash_value(
        [
            __version__,
            inputs.content_hash,
            [(f.title, f.source) for f in dump.files],
            *review_sources,
        ]
    )
    files = TableOutput(dump.to_table(), dump.count_rows(), attributes, content_hash=content_hash)
    return files, context.build_query(build_rejected_rows_query(dump), is_sorted=True)


@step(group_name="reading", code_version="2", also_writes=["editions"])
def books(dump_files: Table, context: StepContext) -> tuple[TableOutput, Query]:
    """Clusters editions into works."""
    editions_query, works = build_catalogue(_open_staged_dump(dump_files, context), context.scratch)
    return TableOutput(works), context.build_query(editions_query, is_sorted=True)


@step(group_name="reading", code_version="2", checks=[checks.JOINS_MATCHED], priority=5)
def raw_reviews(
    dump_files: Table, editions: Table, config: UnitConfig, context: StepContext
) -> TableOutput:
    """Deduplicates the reviews and joins each to its book."""
    dump = _open_staged_dump(dump_files, context)
    extra_columns = dump_files.read_attributes(DumpAttributes).review_columns
    query, status_counts = build_reviews(dump, editions.scan, config.join_editions, extra_columns)
    return TableOutput(
        context.build_query(query), status_counts, TableAttributes(extra_columns=extra_columns)
    )


@step(group_name="reading", code_version="2", checks=[checks.JOINS_MATCHED], priority=5)
def ratings(dump_files: Table, editions: Table, context: StepContext) -> TableOutput:
    """Keeps one rating for each reader and work."""
    dump = _open_staged_dump(dump_files, context)
    row_count = count_valid_rows(list_rating_files(dump))
    if row_count and list_review_files(dump) and context.should_defer_ratings():
        progress.emit_warning("The budget left the ratings, gems and picks for the next run.")
        status_counts = {"in": row_count, DEFERRED_REASON: row_count, "kept": 0}
        return TableOutput([], status_counts, TableAttributes(is_partial=True, is_deferred=True))
    query, status_counts = build_ratings(dump, editions.scan)
    return TableOutput(context.build_query(query), status_counts)


def _open_staged_dump(dump_files: Table, context: StepContext) -> Dump:
    directory = context.data_directory
    return Dump.from_table(
        context.connection, directory.staged, dump_files.read(), read_reader_key(directory)
    )
