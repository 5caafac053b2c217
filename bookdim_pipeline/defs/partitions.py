"""Shards as partitions, and the build options that a run's selection implies."""

import time
from collections.abc import Iterable, Sequence

import dagster as dg

from bookdim_pipeline.incremental.execution import BuildOptions
from bookdim_pipeline.incremental.graph import DUMP, REPORT
from bookdim_pipeline.schemas import SCHEMAS

REFRESH = "refresh"  # the job's name
BACKFILL_TAG = "dagster/backfill"
FORCED_SHARDS_TAG = "bookdim/redo_shards"
RANGE_START_TAG = "dagster/asset_partition_range_start"
RANGE_END_TAG = "dagster/asset_partition_range_end"


def format_partition_key(shard: int) -> str:
    return f"{shard:02d}"


def build_shard_partitions(shard_count: int) -> dg.StaticPartitionsDefinition:
    return dg.StaticPartitionsDefinition(
        [format_partition_key(shard) for shard in range(shard_count)]
    )


def build_refresh_tags(shard_count: int, forced_shards: Sequence[int] = ()) -> dict[str, str]:
    """Return the tags of a run over all shards that embeds `forced_shards` again."""
    tags = {
        RANGE_START_TAG: format_partition_key(0),
        RANGE_END_TAG: format_partition_key(shard_count - 1),
    }
    return tags | ({FORCED_SHARDS_TAG: "-".join(map(str, forced_shards))} if forced_shards else {})


def get_run_shards(run: dg.DagsterRun) -> list[int]:
    first_partition = run.tags.get(RANGE_START_TAG, run.tags.get("dagster/partition"))
    return (
        list(range(int(first_partition), int(run.tags.get(RANGE_END_TAG, first_partition)) + 1))
        if first_partition
        else []
    )


def get_launched_assets(instance: dg.DagsterInstance, run: dg.DagsterRun) -> set[str]:
    """Return the assets that the user selected. A backfill splits them over several runs."""
    backfill_id = run.tags.get(BACKFILL_TAG)
    backfill = instance.get_backfill(backfill_id) if backfill_id else None
    keys: Iterable[dg.AssetKey] | None = backfill.asset_selection if backfill else None
    keys = keys or run.asset_selection
    return {key.path[-1] for key in keys} if keys else {*SCHEMAS, REPORT}


def get_build_options(context: dg.OpExecutionContext) -> BuildOptions:
    """Return the run's options. Selecting some shards, or only sharded assets, forces them."""
    run = context.run
    settings = context.resources.settings
    record = context.instance.get_run_record_by_id(run.run_id)
    started_at = (record and record.start_time) or time.time()
    shards = get_run_shards(run)
    launched_assets = get_launched_assets(context.instance, run)
    if FORCED_SHARDS_TAG in run.tags:
        forced_shards = [int(shard) for shard in run.tags[FORCED_SHARDS_TAG].split("-")]
        return BuildOptions(
            shards, forced_shards, started_at=started_at, forced_steps=["review_embeddings"]
        )
    if {DUMP, REPORT} <= launched_assets:  # an end-to-end run always needs every shard
        return BuildOptions(
            force=settings.force,
            started_at=started_at,
            builds_all_steps=SCHEMAS.keys() <= launched_assets,
            prebuilt_shards=settings.prebuilt_shards,
        )
    is_backfill = 0 < len(shards) < settings.shard_count or all(
        name in SCHEMAS and SCHEMAS[name].is_sharded for name in launched_assets
    )
    forced_shards = shards if is_backfill else []
    return BuildOptions(shards or None, forced_shards, settings.force, started_at=started_at)
