"""The sensors and the schedule."""

import json
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import dagster as dg

from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.core.hashing import hash_value
from bookdim_pipeline.defs.assets import GRAPH
from bookdim_pipeline.defs.event_recording import wipe_materializations
from bookdim_pipeline.defs.instance import fail_orphaned_command_runs, is_busy
from bookdim_pipeline.defs.partitions import build_refresh_tags, get_launched_assets, get_run_shards
from bookdim_pipeline.defs.source_assets import list_source_changes
from bookdim_pipeline.incremental.graph import REPORT
from bookdim_pipeline.incremental.input_fingerprints import InputFingerprints
from bookdim_pipeline.incremental.run_manifest import is_up_to_date
from bookdim_pipeline.incremental.staleness import get_latest_table
from bookdim_pipeline.ingest.discovery import PARTIAL_FILE_SUFFIXES, list_input_files
from bookdim_pipeline.schemas import SCHEMAS
from bookdim_pipeline.settings.file import load_settings
from bookdim_pipeline.settings.model import Settings
from bookdim_pipeline.storage.data_directory import DataDirectory

SENSOR_OPTIONS: dict[str, Any] = {
    "default_status": dg.DefaultSensorStatus.RUNNING,
    "minimum_interval_seconds": 5,
}
NOT_SETTLED = dg.SkipReason("Waiting for the inbox to settle.")


def build_inbox_sensor(data_directory: DataDirectory, refresh_job: Any) -> dg.SensorDefinition:
    @dg.sensor(job=refresh_job, **SENSOR_OPTIONS)
    def inbox(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        """Refreshes once inbox/ has changed and then been unchanged for `settle_seconds`."""
        settings = load_settings(data_directory)
        listing = _list_inbox(data_directory.inbox)
        cursor = json.loads(context.cursor or "{}")
        if cursor.get("listing") != hash_value(listing):
            is_done = not (cursor or listing)
            cursor = {"listing": hash_value(listing), "since": time.time(), "done": is_done}
        is_downloading = any(name.endswith(PARTIAL_FILE_SUFFIXES) for name, *_ in listing)
        is_settled = time.time() - cursor["since"] >= settings.settle_seconds and not is_downloading
        context.update_cursor(json.dumps(cursor | {"done": cursor["done"] or is_settled}))
        if not cursor["done"] and not is_settled:
            return NOT_SETTLED
        if cursor["done"] or not _needs_refresh(data_directory, settings):
            return dg.SkipReason("Nothing new.")
        run_key = f"{cursor['listing']}-{cursor['since']}"
        return dg.RunRequest(run_key, tags=build_refresh_tags(settings.shards))

    return inbox


def _needs_refresh(data_directory: DataDirectory, settings: Settings) -> bool:
    if not settings.inputs and not list_input_files(data_directory.inbox):
        return False
    try:
        return not is_up_to_date(
            data_directory, settings, InputFingerprints(data_directory, settings)
        )
    except BookdimError:
        return True  # the run fails and shows the error


def build_change_sensor(data_directory: DataDirectory) -> dg.SensorDefinition:
    @dg.sensor(**SENSOR_OPTIONS)
    def changes(context: dg.SensorEvaluationContext) -> dg.SensorResult | dg.SkipReason:
        """Records changes of the inputs and of bookdim.toml. It starts no run."""
        fail_orphaned_command_runs(context.instance, data_directory)
        if is_busy(context.instance):
            return dg.SkipReason("A run is in progress, and records its own inputs and settings.")
        settings = load_settings(data_directory)
        tables = [get_latest_table(data_directory, name, settings.shards) for name in SCHEMAS]
        missing_tables = [table.name for table in tables if not table.get_file().exists()]
        wipe_materializations(context.instance, missing_tables)
        listing = _list_inbox(data_directory.inbox)
        ages = [time.time() - timestamp for _, _, timestamps in listing for timestamp in timestamps]
        if any(0 <= age < settings.settle_seconds for age in ages):
            return NOT_SETTLED
        try:
            inputs_hash = InputFingerprints(data_directory, settings).content_hash
        except BookdimError as error:
            inputs_hash = hash_value(str(error))
        events = list_source_changes(context.instance, GRAPH, settings, inputs_hash)
        return dg.SensorResult(asset_events=events) if events else dg.SkipReason("Nothing changed.")

    return changes


def build_backfill_sensor(data_directory: DataDirectory, refresh_job: Any) -> dg.SensorDefinition:
    @dg.run_status_sensor(
        run_status=dg.DagsterRunStatus.SUCCESS, request_job=refresh_job, **SENSOR_OPTIONS
    )
    def after_backfill(context: dg.RunStatusSensorContext) -> dg.RunRequest | dg.SkipReason:
        """Refreshes the assets downstream of shards that were materialized without the report."""
        run = context.dagster_run
        launched_assets = get_launched_assets(context.instance, run)
        has_shards = get_run_shards(run) and launched_assets & SCHEMAS.keys()
        if not has_shards or REPORT in launched_assets or not data_directory.report.exists():
            return dg.SkipReason("That run needs no refresh.")
        # The run has saved its overrides in bookdim.toml, so the refresh needs no config.
        return dg.RunRequest(
            run.run_id, tags=build_refresh_tags(load_settings(data_directory).shards)
        )

    return after_backfill


def build_refresh_schedule(settings: Settings, refresh_job: Any) -> dg.ScheduleDefinition:
    def scheduled_refresh() -> dg.RunRequest:
        """Refreshes on a schedule, for input files that are modified in place."""
        return dg.RunRequest(tags=build_refresh_tags(settings.shards))

    try:
        schedule_options = {
            "cron_schedule": settings.schedule,
            "execution_timezone": settings.timezone,
        }
        return dg.schedule(job=refresh_job, **schedule_options)(scheduled_refresh)  # type: ignore[arg-type]
    except dg.DagsterInvalidDefinitionError:
        raise BookdimError(
            f"Bad setting schedule = {settings.schedule!r}: write it as cron does, with the "
            'minute, hour, day, month and weekday, such as "0 3 * * *".'
        ) from None


def _list_inbox(inbox: Path) -> list[tuple[str, int, tuple[float, float]]]:
    """Return each file's name, size and timestamps, including the hidden files that rsync writes.

    Both timestamps are needed: a copy can preserve mtime, and ctime is the creation time on Windows.
    """
    listing = []
    for path in sorted(inbox.rglob("*")):
        with suppress(FileNotFoundError):
            stat = path.stat()
            timestamps = (stat.st_mtime, stat.st_ctime)
            listing.append((str(path.relative_to(inbox)), stat.st_size, timestamps))
    return listing
