"""The assets that combine the branches: row counts, similar books and the report.

An input table is None if its branch was skipped.
"""

from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from bookdim_pipeline.core.linalg import normalize_rows
from bookdim_pipeline.core.versions import collect_versions
from bookdim_pipeline.defs import checks
from bookdim_pipeline.defs.step import step
from bookdim_pipeline.gems.neighbours import list_similar_by_reviews
from bookdim_pipeline.incremental.publishing import ReportFiles
from bookdim_pipeline.incremental.step_context import StepContext
from bookdim_pipeline.schemas.metadata import RunAttributes
from bookdim_pipeline.settings.model import ListedConfig
from bookdim_pipeline.storage.arrays import to_array
from bookdim_pipeline.storage.previous_run import load_baseline_tables
from bookdim_pipeline.storage.table_writer import TableOutput
from bookdim_pipeline.storage.tables import Table


@step(group_name="results", code_version="1", checks=[checks.ROWS_ADD_UP])
def row_counts(
    dump_files: Table,
    raw_reviews: Table,
    ratings: Table,
    genre_books: Table | None,
    selected_reviews: Table | None,
    review_embeddings: Table | None,
    rating_model: Table | None,
    config: ListedConfig,
) -> TableOutput:
    """Counts the input, dropped and kept rows of each step. Its footer has the settings and versions."""
    rows = []
    partial_embeddings = (
        review_embeddings if review_embeddings and review_embeddings.is_partial else None
    )
    tables = (
        dump_files,
        raw_reviews,
        ratings,
        genre_books,
        selected_reviews,
        partial_embeddings,
        rating_model,
    )
    for table in filter(None, tables):
        status_counts: Counter[str] = Counter()
        for metadata in table.shard_metadata:
            status_counts.update(metadata.counts)
        drop_reasons = [
            reason
            for reason, row_count in status_counts.most_common()
            if row_count and reason not in ("in", "kept")
        ]
        reasons = ("in", *drop_reasons, "kept")
        rows += [
            {"step": table.name, "reason": reason, "rows": status_counts[reason]}
            for reason in reasons
        ]
    settings = config.model_dump() | {"model": Path(config.model).name}
    return TableOutput(
        rows, attributes=RunAttributes(settings=settings, versions=collect_versions())
    )


@step(group_name="results", code_version="2")
def similar_books(comparable_books: Table | None, entropy_shards: Table | None) -> pa.Table:
    """Finds each book's neighbours, by shared readers and content, and by review embeddings."""
    neighbour_tables = []
    if comparable_books:
        neighbour_tables.append(comparable_books.read().replace_schema_metadata())
    if entropy_shards:
        books = entropy_shards.read(["book_id", "centroid", "n_reviews"])
        order = pc.sort_indices(books["book_id"])  # NumPy reorders vectors faster than Arrow.
        centroids = to_array(books["centroid"])[order]
        books = books.drop_columns("centroid").take(order)
        vectors = normalize_rows(centroids - centroids.mean(axis=0))
        neighbour_tables.append(
            list_similar_by_reviews(books["book_id"], vectors, to_array(books["n_reviews"]))
        )
    return pa.concat_tables(neighbour_tables)


@step(group_name="results", code_version="3")
def report(
    dump_files: Table,
    books: Table,
    raw_reviews: Table,
    ratings: Table,
    row_counts: Table,
    similar_books: Table,
    genre_books: Table | None,
    selected_reviews: Table | None,
    encoder: Table | None,
    review_embeddings: Table | None,
    book_entropy: Table | None,
    book_topics: Table | None,
    review_topics: Table | None,
    unscored_books: Table | None,
    entropy_diagnostics: Table | None,
    rating_model: Table | None,
    book_appeal: Table | None,
    book_neighbours: Table | None,
    hidden_gems: Table | None,
    pick_links: Table | None,
    model_evaluation: Table | None,
    backtest: Table | None,
    backtest_calibration: Table | None,
    recommendation_evaluation: Table | None,
    config: ListedConfig,
    context: StepContext,
) -> ReportFiles:
    """Renders report.html and its two main plots, and publishes all tables atomically."""
    tables = {table.name: table for table in locals().values() if isinstance(table, Table)}
    from bookdim_pipeline.report import page  # Bokeh takes a second to import

    baseline_tables = load_baseline_tables(context.data_directory, tables)
    run = page.RunContext(context.connection, context.skip_reasons, baseline_tables)
    return page.render_report_files(tables, config, run)
