"""Reuse of a backtest or a cross-validation until the ratings have changed by a set fraction."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from bookdim_pipeline.incremental.graph import Step
from bookdim_pipeline.incremental.staleness import StalenessResolver
from bookdim_pipeline.incremental.step_context import StepContext
from bookdim_pipeline.schemas.metadata import EvaluationAttributes
from bookdim_pipeline.storage.duckdb_utils import Connection
from bookdim_pipeline.storage.table_writer import TableOutput
from bookdim_pipeline.storage.tables import Table

SKETCH_SIZE = 4096  # estimates a change of 5% with a standard error of 0.35 points


def reuse_or_evaluate(
    state: StalenessResolver,
    step: Step,
    context: StepContext,
    evaluate: Callable[[], list[TableOutput]],
) -> list[TableOutput]:
    """Return the previous outputs of `step` if they are reusable, or else those of `evaluate`.

    The attributes of each output record when it was computed, and how the ratings have changed.
    """
    ratings = state.get_table("ratings")
    sketch = sketch_ratings(context.connection, ratings, state.get_table("books"))
    lineage_hash = state.get_lineage_hash(step)
    for tables in [] if context.forced_shards else _list_previous_tables(state, step):
        previous = tables[0].read_attributes(EvaluationAttributes)
        if previous.lineage_hash != lineage_hash:
            continue
        changed_fraction = estimate_changed_fraction(previous.rating_sketch, sketch)
        if changed_fraction < state.settings.reevaluation_fraction:
            age = {"changed_fraction": changed_fraction}
            return [
                TableOutput(
                    table.read(), extra_attributes={**table.metadata.encoded_attributes, **age}
                )
                for table in tables
            ]
    outputs = evaluate()
    if any(output.attributes.is_partial for output in outputs):
        return outputs
    has_partial_input = any(state.get_table(name).is_partial for name in step.reads)
    attributes = {  # the fields of `EvaluationAttributes`
        "evaluation_date": datetime.now(UTC).date().isoformat(),
        "rating_count": ratings.metadata.row_count,
        "rating_sketch": sketch,
        "lineage_hash": "" if has_partial_input else lineage_hash,
    }
    return [replace(output, extra_attributes=attributes) for output in outputs]


def _list_previous_tables(state: StalenessResolver, step: Step) -> list[list[Table]]:
    """Return the step's latest tables and its published ones, where all are valid and of one build."""
    table_sets = [
        list(map(get_table, step.writes))
        for get_table in (state.get_table, state.data_directory.get_table)
    ]
    return [
        tables
        for tables in table_sets
        if all(state.verifier.is_valid(table.get_file()) for table in tables)
        and len({table.metadata.cache_key for table in tables}) == 1
    ]


def sketch_ratings(connection: Connection, ratings: Table, books: Table) -> list[int]:
    """Return the `SKETCH_SIZE` lowest hashes of the ratings, which are a uniform sample of them.

    A rating's hash includes the attributes of its book that the models use.
    """
    ((hashes,),) = connection.execute(f"""
        SELECT min(hash(hash(user_id, book_id, rating, book_hash)), {SKETCH_SIZE})
        FROM {ratings.scan} JOIN (
            SELECT book_id, hash(title, author, year, genres, len(tags) > 0, description IS NULL,
                ratings_count IS NULL) AS book_hash
            FROM {books.scan}) USING (book_id)""").fetchall()
    return sorted(hashes or [])


def estimate_changed_fraction(old_sketch: Sequence[int], new_sketch: Sequence[int]) -> float:
    """Estimate the fraction of all old and new ratings that only one set has (Jaccard distance)."""
    sample = sorted({*old_sketch, *new_sketch})[:SKETCH_SIZE]
    changed_hashes = {*old_sketch} ^ {*new_sketch}
    return len(changed_hashes.intersection(sample)) / max(len(sample), 1)
