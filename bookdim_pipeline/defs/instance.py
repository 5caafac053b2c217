"""The Dagster instance of a data directory, and the cleanup of its orphaned runs."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import dagster as dg
from filelock import Timeout

from bookdim_pipeline.core.cache_directories import get_temp_directory
from bookdim_pipeline.core.hashing import hash_value
from bookdim_pipeline.defs.executors import POSTGRES_VARIABLE, get_cluster_url
from bookdim_pipeline.settings.file import load_settings
from bookdim_pipeline.storage.atomic import write_text_atomically
from bookdim_pipeline.storage.data_directory import DATA_DIRECTORY_VARIABLE, DataDirectory

LAUNCHER_TAG = "bookdim/launcher"


def prepare_home(data_directory: DataDirectory) -> Path:
    """Write dagster.yaml, and set DAGSTER_HOME for this process and its children."""
    config: dict[str, Any] = {
        "telemetry": {"enabled": False},
        "nux": {"enabled": False},
        "python_logs": {"python_log_level": "INFO"},
        # Two concurrent runs with different settings would invalidate each other's tables.
        "run_queue": {"max_concurrent_runs": 1, "dequeue_interval_seconds": 1},
    }
    home = data_directory.dagster_home
    home.mkdir(parents=True, exist_ok=True)
    if load_settings(data_directory).cluster:
        url = get_cluster_url(POSTGRES_VARIABLE).partition("://")[2]
        os.environ[POSTGRES_VARIABLE] = f"postgresql+psycopg2://{url}"
        config["storage"] = {"postgres": {"postgres_url": {"env": POSTGRES_VARIABLE}}}
    elif {"?", "%"} & {*str(home)}:
        # Dagster puts this path in a SQLite URL without escaping it, so a symlink is passed.
        home = get_temp_directory() / hash_value(home)
        if not home.exists():
            home.symlink_to(data_directory.dagster_home, target_is_directory=True)
    write_text_atomically(home / "dagster.yaml", json.dumps(config, indent=2))  # JSON is YAML
    os.environ |= {"DAGSTER_HOME": str(home), DATA_DIRECTORY_VARIABLE: str(data_directory.root)}
    return home


def open_instance(data_directory: DataDirectory) -> dg.DagsterInstance:
    """Open the instance without log capture, which would detach progress bars from the terminal."""
    with dg.DagsterInstance.ephemeral() as ephemeral_instance:  # it has a no-op compute log manager
        manager_type = type(ephemeral_instance.compute_log_manager)
    overrides = {
        "compute_logs": {"module": manager_type.__module__, "class": manager_type.__name__}
    }
    return dg.DagsterInstance.local_temp(str(prepare_home(data_directory)), overrides=overrides)


def list_active_runs(instance: dg.DagsterInstance, is_command: bool) -> list[dg.DagsterRun]:
    """Return the dequeued, unfinished runs of commands, or of the UI if not `is_command`."""
    status = dg.DagsterRunStatus
    statuses = [status.NOT_STARTED, status.STARTING, status.STARTED, status.CANCELING]
    runs = instance.get_runs(dg.RunsFilter(statuses=statuses))
    return [run for run in runs if (LAUNCHER_TAG in run.tags) == is_command]


def is_busy(instance: dg.DagsterInstance) -> bool:
    """Return whether a run or a backfill is in progress."""
    if list_active_runs(instance, is_command=True) or list_active_runs(instance, is_command=False):
        return True
    return any(
        backfill.status.value == "REQUESTED" for backfill in instance.get_backfills(limit=20)
    )


def fail_command_runs(instance: dg.DagsterInstance) -> None:
    """Mark the active runs of commands as failed. The caller must hold the run lock."""
    for run in list_active_runs(instance, is_command=True):
        instance.report_run_failed(run, "The command that started this run was killed.")


def fail_orphaned_command_runs(instance: dg.DagsterInstance, data_directory: DataDirectory) -> None:
    """Call `fail_command_runs` unless a live command holds the run lock."""
    if list_active_runs(instance, is_command=True):
        with suppress(Timeout), data_directory.get_lock("run").acquire(blocking=False):
            fail_command_runs(instance)


@contextmanager
def supervise_ui_runs(data_directory: DataDirectory) -> Iterator[dg.DagsterInstance]:
    """Yield the instance. UI runs that are active on entry are failed, and on exit canceled."""
    with open_instance(data_directory) as instance:
        for run in list_active_runs(instance, is_command=False):
            instance.report_run_failed(run, "`bookdim ui` was killed during this run.")
        try:
            yield instance
        finally:
            for run in list_active_runs(instance, is_command=False):
                instance.report_run_canceled(run, "`bookdim ui` was stopped.")


def terminate_ui_runs(instance: dg.DagsterInstance, timeout: float) -> None:
    """Request termination of the active UI runs, and wait up to `timeout` seconds for them."""
    for run in list_active_runs(instance, is_command=False):
        with suppress(Exception):  # the caller kills a run that is unreachable
            instance.run_launcher.terminate(run.run_id)
    deadline = time.monotonic() + timeout
    while list_active_runs(instance, is_command=False) and time.monotonic() < deadline:
        time.sleep(0.2)
