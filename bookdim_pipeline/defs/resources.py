"""The `settings` resource: a data directory's settings, with the overrides of a launchpad."""

from typing import Any, Literal, get_args, get_origin

import dagster as dg

from bookdim_pipeline.defs.partitions import (
    BACKFILL_TAG,
    REFRESH,
    build_refresh_tags,
    get_run_shards,
)
from bookdim_pipeline.incremental.run_settings import RunSettings
from bookdim_pipeline.settings.model import PRESETS, DeploymentConfig, Settings
from bookdim_pipeline.storage.data_directory import DataDirectory


def build_settings_resource(
    data_directory: DataDirectory, shard_count: int
) -> dg.ResourceDefinition:
    @dg.resource(
        config_schema=_build_config_schema(),
        description="Anything set here overrides bookdim.toml, as an option of `bookdim run` does.",
    )
    def settings(context: dg.InitResourceContext) -> RunSettings:
        run = context.run
        assert run and context.instance
        if run.job_name == REFRESH and not get_run_shards(run):
            # A refresh without a partition covers all shards. Resources are initialized before
            # any step reads the tags, under any instance configuration.
            context.instance.add_run_tags(run.run_id, build_refresh_tags(shard_count))
            run.tags.update(build_refresh_tags(shard_count))  # type: ignore[attr-defined]
        overrides = dict(context.resource_config)
        force = overrides.pop("force", False)
        launch_id = run.tags.get(BACKFILL_TAG, run.run_id)
        return RunSettings(data_directory, shard_count, overrides, force, launch_id)

    return settings


def _build_config_schema() -> dict[str, dg.Field]:
    """Return fields without defaults, because bookdim.toml can change after they are loaded."""
    fields = {
        name: (_get_config_type(name, setting.annotation), setting.description)
        for name, setting in Settings.model_fields.items()
        if name not in DeploymentConfig.model_fields
    }
    fields["preset"] = (
        _build_enum("preset", list(PRESETS)),
        "A set of values for the other settings.",
    )
    fields["force"] = (bool, "Rebuild current tables too, and embed every review again.")
    return {
        name: dg.Field(config_type, is_required=False, description=description)
        for name, (config_type, description) in fields.items()
    }


def _get_config_type(name: str, annotation: Any) -> Any:
    origin = get_origin(annotation)
    if origin is Literal:
        return _build_enum(name, list(get_args(annotation)))
    return {list: [str], dict: dg.Map(str, str)}.get(origin, annotation)


def _build_enum(name: str, values: list[str]) -> dg.Enum:
    return dg.Enum(name, [dg.EnumValue(value) for value in values])
