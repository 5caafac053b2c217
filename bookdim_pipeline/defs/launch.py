"""Execution of the refresh job from a command."""

import warnings
from collections.abc import Sequence

import dagster as dg

from bookdim_pipeline.core.errors import BookdimError, ResumableError
from bookdim_pipeline.defs.instance import LAUNCHER_TAG, fail_command_runs, open_instance
from bookdim_pipeline.defs.partitions import build_refresh_tags
from bookdim_pipeline.defs.run_logging import list_failures
from bookdim_pipeline.defs.sqlite_tuning import tune_sqlite_connections
from bookdim_pipeline.settings.file import load_settings
from bookdim_pipeline.storage.data_directory import DataDirectory


def run_refresh_job(
    data_directory: DataDirectory, forced_shards: Sequence[int] = (), force: bool = False
) -> list[str]:
    """Run the job, and return the warnings of its checks. The caller must hold the run lock."""
    job = dg.build_reconstructable_job(
        "bookdim_pipeline.definitions", "build_refresh_job", (str(data_directory.root),)
    )
    tags = build_refresh_tags(load_settings(data_directory).shards, forced_shards)
    config = {
        "loggers": {"console": {"config": {"log_level": "CRITICAL"}}},
        "resources": {"settings": {"config": {"force": force}}},
    }
    with (
        warnings.catch_warnings(),
        tune_sqlite_connections(),
        open_instance(data_directory) as instance,
    ):
        warnings.filterwarnings("ignore", module="dagster|bookdim_pipeline.def")
        fail_command_runs(instance)
        with dg.execute_job(job, instance, config, tags=tags | {LAUNCHER_TAG: "command"}) as result:
            if not result.success:
                raise _build_exception(list_failures(instance, result.run_id))
            checks = result.get_asset_check_evaluations()
    return [str(check.description) for check in checks if not check.passed]


def _build_exception(failure_events: list[dg.DagsterEvent]) -> BaseException:
    """Reconstruct the exception that ended a run. A run with no step failure was interrupted."""
    if not failure_events:
        return KeyboardInterrupt()
    failure = failure_events[0].step_failure_data
    if user_failure := failure.user_failure_data:
        is_resumable = user_failure.metadata["resumable"].value
        return (ResumableError if is_resumable else BookdimError)(user_failure.description)
    error = failure.error
    while error and error.cls_name not in ("KeyboardInterrupt", "DagsterExecutionInterruptedError"):
        error = error.cause or error.context
    if error:
        return KeyboardInterrupt()
    return RuntimeError(f"The step {failure_events[0].step_key} failed.\n{failure.error}")
