"""The body of every pipeline asset: build what is stale, then emit an output for each table."""

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any

import dagster as dg

from bookdim_pipeline.core.errors import BookdimError, ResumableError
from bookdim_pipeline.defs import event_recording as events
from bookdim_pipeline.defs.event_metadata import describe_output
from bookdim_pipeline.defs.partitions import (
    BACKFILL_TAG,
    format_partition_key,
    get_launched_assets,
    get_run_shards,
)
from bookdim_pipeline.defs.run_logging import convert_to_failure, list_failures, log_progress_to
from bookdim_pipeline.defs.source_assets import get_event_tags, list_source_changes
from bookdim_pipeline.incremental.check_results import run_check
from bookdim_pipeline.incremental.execution import (
    BuildOptions,
    execute_step,
    list_requested_shards,
    lock_build_state,
)
from bookdim_pipeline.incremental.graph import DUMP, REPORT, Graph, Step
from bookdim_pipeline.incremental.publishing import list_tables_to_publish
from bookdim_pipeline.incremental.run_manifest import get_user_staging_directory
from bookdim_pipeline.incremental.staleness import Shard, StalenessResolver
from bookdim_pipeline.schemas import SCHEMAS
from bookdim_pipeline.schemas.metadata import DumpAttributes
from bookdim_pipeline.storage.resource_errors import translate_resource_errors

GRAPH = Graph()


def materialize_step(
    asset_context: dg.AssetExecutionContext, step: Step, options: BuildOptions
) -> Iterator[Any]:
    """Yield the step's outputs and check results.

    A current table is emitted with its previous data version and `cached` in its metadata.
    `options.prebuilt_shards` were built earlier in this run, so they do not count as cached.
    """
    context = asset_context.op_execution_context
    if list_failures(context.instance, context.run_id):
        # Dagster would continue with the other branch, although nothing can be published.
        context.log.info("Not started, because an earlier step failed.")
        return
    selected_tables = {key.path[-1] for key in context.selected_asset_keys}
    with enter_step(context, step):
        has_new_deps = build_stale_ancestors(context, step, options)
        with lock_state(context) as state:
            has_new_deps |= record_sources(context, state, step)
            written_shards = _build_step(context, state, step, options, selected_tables)
            written_shards += [
                shard for name, shard in options.prebuilt_shards if name == step.name
            ]
            # Dagster read the dependencies' versions before this step recorded newer ones.
            tags = events.get_provenance_tags(context.instance, state, step) if has_new_deps else {}
            skip_reason = state.get_skip_reason(step.branch)
            for table_name in (
                table_name for table_name in step.writes if table_name in selected_tables
            ):
                if skip_reason:
                    yield _build_skipped_output(context, state, table_name, skip_reason)
                else:
                    yield _build_output(asset_context, state, table_name, written_shards, tags)
            if context.selected_asset_check_keys and not skip_reason:
                yield from _run_checks(state, step, options)


@contextmanager
def enter_step(context: dg.OpExecutionContext, step: Step) -> Iterator[None]:
    """Save the run's settings and log progress. On an error, record what the run left unchanged."""
    run_settings = context.resources.settings
    with convert_to_failure(), log_progress_to(context):
        try:
            run_settings.save_overrides()
            yield
        except Exception as error:
            if isinstance(error, BookdimError) and not isinstance(error, ResumableError):
                run_settings.revert_overrides()
            with translate_resource_errors(run_settings.data_directory):
                events.log_unchanged_assets(context, step.writes)
            raise


def lock_state(context: dg.OpExecutionContext) -> AbstractContextManager[StalenessResolver]:
    run_settings = context.resources.settings
    return lock_build_state(run_settings.data_directory, run_settings.load_settings(), GRAPH)


def build_stale_ancestors(
    context: dg.OpExecutionContext, step: Step, options: BuildOptions
) -> bool:
    """Build the stale ancestors of `step` if any is unselected. Return whether any was built."""
    ancestors = GRAPH.list_ancestors(step)
    launched_assets = get_launched_assets(context.instance, context.run)
    if all(ancestor.name in launched_assets for ancestor in ancestors):
        return False
    shards = options.shards if step.is_sharded else None
    options = replace(options, shards=shards, forced_shards=(), force=False, resume=False)
    has_built = False
    with lock_state(context) as state:
        for ancestor in ancestors:
            if state.list_stale_shards(ancestor, list_requested_shards(state, ancestor, options)):
                context.log.info(f"Building {ancestor.name} first, because it is stale.")
                record_sources(context, state, ancestor)
                _build_step(context, state, ancestor, options, selected_tables=())
                state.clear_memos()
                has_built = True
    return has_built


def record_sources(context: dg.OpExecutionContext, state: StalenessResolver, step: Step) -> bool:
    """Record the inputs and settings that `step` uses. Return whether any of them changed."""
    dump_attributes = (
        state.inputs if step.name == DUMP else state.get_table(DUMP).read_attributes(DumpAttributes)
    )
    changes = list_source_changes(
        context.instance, GRAPH, state.settings, dump_attributes.content_hash
    )
    for event in changes:
        context.instance.report_runless_asset_event(event)
    return bool(changes)


def _build_step(
    context: dg.OpExecutionContext,
    state: StalenessResolver,
    step: Step,
    options: BuildOptions,
    selected_tables: Collection[str],
) -> list[Shard]:
    """Execute `step` and return the shards that it wrote.

    Each shard is recorded when it is written. So is each table outside `selected_tables`, which
    has no output.
    """
    with execute_step(state, step, options) as pending_writes:
        for pending_write in pending_writes:
            table_name = pending_write.table
            written_shards = []
            for shard in pending_write.write():
                written_shards.append(shard)
                if step.is_sharded or table_name not in selected_tables:
                    events.log_materialization(context, state, table_name, shard, is_cached=False)
            if table_name not in selected_tables:
                for shard in pending_write.shards:
                    is_cached = shard not in written_shards
                    # All shards share one data version, which is final only now.
                    if is_cached or step.is_sharded:
                        events.log_materialization(context, state, table_name, shard, is_cached)
    if step.name == REPORT:
        _record_publication(context, state)
    return written_shards


def _record_publication(context: dg.OpExecutionContext, state: StalenessResolver) -> None:
    data_directory = state.data_directory
    # A backfill fails if an event of its runs is wiped. The `changes` sensor wipes them later.
    if BACKFILL_TAG not in context.run.tags:
        missing_tables = [
            name for name in SCHEMAS if not data_directory.get_table(name).path.exists()
        ]
        events.wipe_materializations(context.instance, missing_tables)
    dump_metadata = state.get_table(DUMP).metadata
    events.log_published_paths(
        context, get_user_staging_directory(data_directory, state.settings, dump_metadata)
    )


def _build_output(
    context: dg.AssetExecutionContext,
    state: StalenessResolver,
    table_name: str,
    written_shards: Collection[Shard],
    tags: dict[str, str],
) -> dg.MaterializeResult[None]:
    shards = get_run_shards(context.run) if GRAPH[table_name].is_sharded else [None]
    for shard in shards:
        metadata = describe_output(state, table_name, shard, is_cached=shard not in written_shards)
        partition = None if shard is None else format_partition_key(shard)
        context.add_asset_metadata(metadata, table_name, partition)
    version = dg.DataVersion(events.get_data_version(state, table_name))
    return dg.MaterializeResult(asset_key=table_name, data_version=version, tags=tags)


def _build_skipped_output(
    context: dg.OpExecutionContext, state: StalenessResolver, table_name: str, reason: str
) -> dg.MaterializeResult[None]:
    """Return the output of a skipped table. Without one, Dagster would skip the report too."""
    tags = {}
    if table_name in {published_table.name for published_table in list_tables_to_publish(state)}:
        # The table stays published, so it keeps its version and provenance.
        tags = dict(
            get_event_tags(
                context.instance.get_latest_materialization_event(dg.AssetKey(table_name))
            )
        )
    version = dg.DataVersion(events.NO_DATA_VERSION)
    return dg.MaterializeResult(
        asset_key=table_name, metadata={"skipped": reason}, data_version=version, tags=tags
    )


def _run_checks(
    state: StalenessResolver, step: Step, options: BuildOptions
) -> Iterator[dg.AssetCheckResult]:
    """Yield each check's result, and raise `BookdimError` after a fatal one that failed."""
    shards = [shard for shard in list_requested_shards(state, step, options) if shard is not None]
    for check in step.checks:
        error_message = run_check(state, check, state.get_table(step.name), shards)
        yield dg.AssetCheckResult(
            passed=error_message is None,
            asset_key=step.name,
            check_name=check.name,
            description=error_message,
            severity=dg.AssetCheckSeverity.ERROR if check.is_fatal else dg.AssetCheckSeverity.WARN,
        )
        if error_message and check.is_fatal:
            raise BookdimError(f"A check failed: {error_message}.")
