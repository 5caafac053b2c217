"""Execution of the steps as plain function calls, for `bookdim plan`, tests and benchmarks."""

from collections.abc import Collection

from bookdim_pipeline.defs.assets import GRAPH
from bookdim_pipeline.incremental.execution import BuildOptions, execute_step, lock_build_state
from bookdim_pipeline.incremental.staleness import StalenessResolver
from bookdim_pipeline.settings.file import load_settings
from bookdim_pipeline.storage.data_directory import DataDirectory

INGEST_STEPS = ("dump_files", "books", "raw_reviews", "ratings")


def run_locally(
    data_directory: DataDirectory,
    names: Collection[str] | None = None,
    options: BuildOptions | None = None,
) -> StalenessResolver:
    """Run the steps in `names` (by default all), with no Dagster history. `report` publishes."""
    settings = load_settings(data_directory)
    options = options or BuildOptions(builds_all_steps=names is None)
    for step in GRAPH:
        if names is None or step.name in names:
            with (
                lock_build_state(data_directory, settings, GRAPH) as state,
                execute_step(state, step, options) as pending_writes,
            ):
                for pending_write in pending_writes:
                    list(pending_write.write())
    return StalenessResolver(data_directory, settings, GRAPH)
