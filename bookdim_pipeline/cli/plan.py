"""The plan command: ingest into a temporary directory, and estimate the remaining steps."""

import json
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bookdim_pipeline.cli.estimate import (
    Estimate,
    estimate_descriptions,
    estimate_entropy,
    estimate_gems,
)
from bookdim_pipeline.cli.layout import print_lines
from bookdim_pipeline.cli.output import show_progress, truncate_lines
from bookdim_pipeline.cli.spreadsheets import remove_control_characters
from bookdim_pipeline.core.budget import NO_BUDGET, parse_duration
from bookdim_pipeline.core.progress import format_duration
from bookdim_pipeline.core.wording import format_count
from bookdim_pipeline.defs.local_runner import INGEST_STEPS, run_locally
from bookdim_pipeline.incremental.input_fingerprints import InputFingerprints
from bookdim_pipeline.incremental.integrity import require_writable_outputs
from bookdim_pipeline.incremental.staleness import StalenessResolver
from bookdim_pipeline.settings.file import load_settings, save_options
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.resource_errors import find_existing_directory, translate_disk_errors
from bookdim_pipeline.storage.snapshots import retry_on_snapshot_change

QUICK_STEPS = (*INGEST_STEPS, "genre_books", "selected_reviews", "encoder", "description_encoder")
FIXED_SECONDS = 7  # Dagster's start-up and event logging, and the report
FIXED_MEGABYTES = 3
MAX_LISTED_FILES = 30


def print_plan(data_directory: DataDirectory, options: Mapping[str, Any], force: bool) -> None:
    """Print how the inputs parse, and a run's time and disk space. `force` ignores the cache."""
    settings = load_settings(data_directory, options)
    retry_on_snapshot_change(require_writable_outputs)(data_directory, settings.inputs)
    # Use the data directory's file system, because a dump may not fit in the system's /tmp.
    parent_directory = find_existing_directory(data_directory.root)
    with (
        translate_disk_errors(data_directory.root),
        tempfile.TemporaryDirectory(prefix=".bookdim-plan-", dir=parent_directory) as temp_path,
        show_progress(),
    ):
        discovered_inputs = InputFingerprints(data_directory, settings).discovered
        start_time = time.perf_counter()
        temp_directory = DataDirectory(Path(temp_path))
        input_paths = [str(file.path) for file in discovered_inputs.files]
        # The estimates are for the whole work, so no budget may leave books out of them.
        overrides = {"inputs": input_paths, "budget": NO_BUDGET}
        save_options(temp_directory, settings.model_dump() | overrides)
        state = run_locally(temp_directory, QUICK_STEPS)
        disk_bytes = sum(
            path.stat().st_size for path in Path(temp_path).rglob("*") if path.is_file()
        )
        estimates = [
            Estimate("", time.perf_counter() - start_time + FIXED_SECONDS, disk_bytes),
            estimate_entropy(state, temp_directory if force else data_directory),
            estimate_gems(state),
            *estimate_descriptions(state, temp_directory if force else data_directory),
        ]
        lines = _describe_inputs(state)
    lines += [f"Ignored {path}: {reason}" for path, reason in discovered_inputs.ignored.items()]
    lines += [estimate.summary for estimate in estimates]
    seconds = sum(estimate.seconds for estimate in estimates)
    megabytes = sum(estimate.disk_bytes for estimate in estimates) / 1e6 + FIXED_MEGABYTES
    lines.append(f"Expect about {format_duration(seconds)} and {megabytes:,.0f} MB here.")
    if settings.budget != NO_BUDGET and seconds > parse_duration(settings.budget):
        lines.append(f"That is the total time. A budget of {settings.budget} takes several runs.")
    print_lines("\n".join(lines).split("\n"))


def _describe_inputs(state: StalenessResolver) -> list[str]:
    files = state.get_table("dump_files").read().to_pylist()
    lines = truncate_lines([_describe_file(file) for file in files], MAX_LISTED_FILES)
    lines += ["", f"Books: {state.get_table('books').metadata.row_count:,}."]
    for name, heading in (("raw_reviews", "Reviews"), ("ratings", "Ratings")):
        status_counts = state.get_table(name).metadata.counts
        if not status_counts.get("in"):
            continue
        lines.append(f"{heading}: {status_counts['kept']:,} of {status_counts['in']:,} are kept.")
        lines += [
            f"  {row_count:,} dropped: {reason}"
            for reason, row_count in status_counts.items()
            if row_count and reason not in ("in", "kept")
        ]
    return lines


def _describe_file(file: Mapping[str, Any]) -> str:
    scale_text = f", ratings on {file['scale']}" if file["scale"] else ""
    columns_text = "Columns: " + ", ".join(
        name if name == field else f"{name} as {field}"
        for field, name in json.loads(file["columns"]).items()
    )
    unreadable_text = f", {file['bad_rows']:,} unreadable" if file["bad_rows"] else ""
    layout_text = (
        f"{file['layout']}: {format_count(file['rows'], 'row')}{unreadable_text}{scale_text}"
    )
    return "\n  ".join(map(remove_control_characters, (file["file"], layout_text, columns_text)))
