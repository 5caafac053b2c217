"""The asset events that a step logs in addition to its outputs.

Dagster records a step's outputs when the step ends. These functions cover the other cases: a
shard that is finished earlier, a stale upstream table outside the run's selection, a file that
moves when it is published, and a table that a failed run leaves unchanged.
"""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import dagster as dg

from bookdim_pipeline.core.hashing import hash_value
from bookdim_pipeline.defs.event_metadata import EMBEDDED_COUNT, PENDING_PATH, describe_output
from bookdim_pipeline.defs.partitions import format_partition_key
from bookdim_pipeline.defs.source_assets import DATA_VERSION_TAG, get_event_tags, list_dependencies
from bookdim_pipeline.incremental.graph import REPORT, Step
from bookdim_pipeline.incremental.staleness import Shard, StalenessResolver
from bookdim_pipeline.schemas import SCHEMAS
from bookdim_pipeline.storage.tables import read_metadata

# The version that Dagster assigns to an asset with no materialization.
NO_DATA_VERSION = "NULL"


def get_data_version(state: StalenessResolver, table_name: str) -> str:
    """Return a hash of the table's content. Dagster gives one version to all partitions of a run."""
    if table_name == REPORT:
        return state.get_metadata(REPORT).cache_key
    files = state.get_table(table_name).list_files()
    return hash_value([read_metadata(path).content_hash for path in files])


def get_provenance_tags(
    instance: dg.DagsterInstance, state: StalenessResolver, step: Step
) -> dict[str, str]:
    """Return the tags that name the latest versions of the step's code and dependencies."""
    keys = list_dependencies(state.graph, step)
    entries = {
        record.asset_entry.asset_key: record.asset_entry
        for record in instance.get_asset_records(keys)
    }
    tags = {"dagster/code_version": step.code_version}
    for key in keys:
        record = entries[key].last_materialization_record if key in entries else None
        version = get_event_tags(record and record.event_log_entry).get(DATA_VERSION_TAG)
        tags[f"dagster/input_data_version/{key.path[0]}"] = version or NO_DATA_VERSION
        tags[f"dagster/input_event_pointer/{key.path[0]}"] = (
            str(record.storage_id) if record else "NULL"
        )
    return tags


def log_materialization(
    context: dg.OpExecutionContext,
    state: StalenessResolver,
    table_name: str,
    shard: Shard,
    is_cached: bool,
) -> None:
    """Record one table or shard immediately."""
    tags = get_provenance_tags(context.instance, state, state.graph[table_name])
    tags[DATA_VERSION_TAG] = get_data_version(state, table_name)
    partition = None if shard is None else format_partition_key(shard)
    metadata = describe_output(state, table_name, shard, is_cached)
    context.log_event(dg.AssetMaterialization(table_name, None, metadata, partition, tags))


def log_published_paths(context: dg.OpExecutionContext, user_staging_directory: Path) -> None:
    """Repeat the latest event of each file that has just been published, with its new path."""
    for _, event in _iter_latest_events(context.instance, context.instance.all_asset_keys()):
        metadata: dict[str, Any] = dict(event.metadata)
        if not (published_path := metadata.pop(PENDING_PATH, None)):
            continue
        # A user asset that was staged for other settings or inputs has been discarded.
        is_staged = Path(metadata["path"].value).is_relative_to(user_staging_directory)
        if is_staged or event.asset_key.path[0] in SCHEMAS:
            _repeat_event(context, event, metadata | {"path": published_path, "published": True})


def log_unchanged_assets(context: dg.OpExecutionContext, failed_tables: Collection[str]) -> None:
    """Repeat the latest event of each asset that a failing run will not reach.

    The UI shows every asset that a failed run did not record as failed, even if its file is valid.
    """
    event_type = dg.DagsterEventType.ASSET_MATERIALIZATION_PLANNED
    entries = context.instance.all_logs(context.run_id, of_type=event_type)
    keys = {entry.get_dagster_event().asset_key for entry in entries}
    other_keys = [key for key in keys if key and key.path[0] not in failed_tables]
    message = "Unchanged: the run failed before it reached this asset."
    for run_id, event in _iter_latest_events(context.instance, other_keys):
        path = event.metadata.get("path")
        if run_id != context.run_id and path and Path(str(path.value)).exists():
            metadata = {
                name: value for name, value in event.metadata.items() if name != EMBEDDED_COUNT
            }
            _repeat_event(context, event, metadata | {"cached": True, "note": message})


def _repeat_event(
    context: dg.OpExecutionContext, event: dg.AssetMaterialization, metadata: dict[str, Any]
) -> None:
    """Log `event` again with new `metadata`. Its data version and provenance stay the same."""
    context.log_event(
        dg.AssetMaterialization(event.asset_key, None, metadata, event.partition, event.tags)
    )


def _iter_latest_events(
    instance: dg.DagsterInstance, keys: Iterable[dg.AssetKey]
) -> Iterator[tuple[str, dg.AssetMaterialization]]:
    """Yield the run id and the latest materialization of each partition of each asset."""
    for key in keys:
        partitions = [[name] for name in sorted(instance.get_materialized_partitions(key))]
        for partition in partitions or [None]:  # type: ignore[list-item]
            records_filter = dg.AssetRecordsFilter(key, asset_partitions=partition)
            for record in instance.fetch_materializations(records_filter, limit=1).records:
                if record.asset_materialization:
                    yield record.run_id, record.asset_materialization


def wipe_materializations(instance: dg.DagsterInstance, tables: Collection[str]) -> None:
    """Wipe the history of `tables`, so that the UI shows them as missing."""
    events = instance.get_latest_materialization_events([dg.AssetKey(name) for name in tables])
    if keys := [key for key, event in events.items() if event and key.path[-1] in tables]:
        instance.wipe_assets(keys)
