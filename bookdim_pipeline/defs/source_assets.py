"""The input files and each step's settings as source assets, so that Dagster tracks changes."""

import re
from collections.abc import Mapping
from typing import Any

import dagster as dg

from bookdim_pipeline.core.config import Config
from bookdim_pipeline.core.hashing import hash_value
from bookdim_pipeline.incremental.graph import DUMP, REPORT, Graph, Step
from bookdim_pipeline.incremental.staleness import dump_config
from bookdim_pipeline.settings.model import Settings

INPUTS = dg.AssetKey("inputs")
DATA_VERSION_TAG = "dagster/data_version"


def build_source_specs(graph: Graph) -> list[dg.AssetSpec]:
    descriptions = {INPUTS: "The files named by `inputs`, and those in inbox/."}
    for key, config in _map_settings_keys(graph).items():
        descriptions[key] = f"{config.__doc__}\n\n{', '.join(config.model_fields)}"
    return [
        dg.AssetSpec(key, description=description, group_name="sources")
        for key, description in descriptions.items()
    ]


def list_dependencies(graph: Graph, step: Step) -> list[dg.AssetKey]:
    """Return the step's parent tables and its source assets.

    Dagster marks only the children of a changed asset as unsynced. The report is a child of the
    inputs and of all settings, so "Materialize unsynced" selects it, and it builds the rest.
    """
    keys = [dg.AssetKey(table) for table in graph.list_parents(step)]
    keys += [_get_settings_key(step.config)] if step.config else []
    return [*keys, INPUTS] if step.name in (DUMP, REPORT) else keys


def list_source_changes(
    instance: dg.DagsterInstance, graph: Graph, settings: Settings, inputs_hash: str
) -> list[dg.AssetMaterialization]:
    """Return an event for each source whose version differs from its latest recorded one."""
    sources: dict[dg.AssetKey, tuple[str, Any]] = {
        INPUTS: (inputs_hash, {"inputs": settings.inputs})
    }
    for key, config_type in _map_settings_keys(graph).items():
        config = settings.extract_config(config_type)
        sources[key] = (hash_value(dump_config(config)), config.model_dump())
    latest_events = instance.get_latest_materialization_events(sources)
    return [
        dg.AssetMaterialization(
            key,
            metadata={name: str(value) for name, value in values.items()},
            tags={DATA_VERSION_TAG: version},
        )
        for key, (version, values) in sources.items()
        if get_event_tags(latest_events.get(key)).get(DATA_VERSION_TAG) != version
    ]


def get_event_tags(entry: dg.EventLogEntry | None) -> Mapping[str, str]:
    return (entry and entry.asset_materialization and entry.asset_materialization.tags) or {}


def _map_settings_keys(graph: Graph) -> dict[dg.AssetKey, type[Config]]:
    return {_get_settings_key(step.config): step.config for step in graph if step.config}


def _get_settings_key(config: type[Config]) -> dg.AssetKey:
    name = re.sub(r"(?<=.)([A-Z])", r"_\1", config.__name__.removesuffix("Config")).lower()
    return dg.AssetKey(f"{name}_settings")
