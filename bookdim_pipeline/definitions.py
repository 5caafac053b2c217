"""The entry point that Dagster loads: the pipeline on the data directory in BOOKDIM_OUT."""

import os
from collections.abc import Sequence

import dagster as dg

from bookdim_pipeline.defs import automation
from bookdim_pipeline.defs.assets import ASSETS, GRAPH
from bookdim_pipeline.defs.embedding_fanout import SHARD_GROUP_IO_MANAGER, fanout_asset
from bookdim_pipeline.defs.executors import choose_executor, uses_embedding_fanout
from bookdim_pipeline.defs.io_manager import parquet_io_manager
from bookdim_pipeline.defs.partitions import REFRESH, build_shard_partitions
from bookdim_pipeline.defs.resources import build_settings_resource
from bookdim_pipeline.defs.source_assets import build_source_specs
from bookdim_pipeline.incremental.graph import REPORT
from bookdim_pipeline.settings.file import load_settings
from bookdim_pipeline.settings.model import Settings
from bookdim_pipeline.storage.data_directory import (
    DATA_DIRECTORY_VARIABLE,
    DEFAULT_DATA_DIRECTORY,
    DataDirectory,
)

REPORT_URL_VARIABLE = "BOOKDIM_REPORT_URL"


def build_definitions(
    folder: DataDirectory | None = None, assets: Sequence[dg.AssetsDefinition] = ()
) -> dg.Definitions:
    """Return the pipeline's definitions, with the caller's `assets` added.

    `folder` is the data directory. It defaults to BOOKDIM_OUT, or else ./bookdim-data.
    """
    default_path = os.environ.get(DATA_DIRECTORY_VARIABLE, DEFAULT_DATA_DIRECTORY)
    data_directory = folder or DataDirectory.from_path(default_path)
    settings = load_settings(data_directory)
    refresh_job = dg.define_asset_job(
        REFRESH, description="Builds every stale asset, and publishes."
    )
    return dg.Definitions(
        assets=[*build_source_specs(GRAPH), *_build_pipeline_assets(settings), *assets],
        jobs=[refresh_job],
        sensors=[
            automation.build_inbox_sensor(data_directory, refresh_job),
            automation.build_change_sensor(data_directory),
            automation.build_backfill_sensor(data_directory, refresh_job),
        ],
        schedules=[automation.build_refresh_schedule(settings, refresh_job)],
        resources={
            "settings": build_settings_resource(data_directory, settings.shards),
            "io_manager": parquet_io_manager,
            SHARD_GROUP_IO_MANAGER: dg.FilesystemIOManager(),
        },
        executor=choose_executor(settings),
    )


def _build_pipeline_assets(settings: Settings) -> list[dg.AssetsDefinition]:
    def configure_spec(spec: dg.AssetSpec) -> dg.AssetSpec:
        step = GRAPH[spec.key.path[-1]]
        if step.is_sharded:
            spec = spec.replace_attributes(partitions_def=build_shard_partitions(settings.shards))
        if step.name == REPORT and (url := os.environ.get(REPORT_URL_VARIABLE)):
            spec = spec.merge_attributes(metadata={"open the report": dg.MetadataValue.url(url)})
            spec = spec.replace_attributes(
                description=f"[Open the report]({url}). {spec.description}"
            )
        return spec

    assets = ASSETS
    if uses_embedding_fanout(settings):
        assets = [fanout_asset if asset.keys == fanout_asset.keys else asset for asset in assets]
    return [asset.map_asset_specs(configure_spec) for asset in assets]


def build_refresh_job(root: str) -> dg.JobDefinition:
    return build_definitions(DataDirectory.from_path(root)).resolve_job_def(REFRESH)


@dg.definitions
def defs() -> dg.Definitions:
    return build_definitions()
