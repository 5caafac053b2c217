"""The run, demo and backfill commands."""

import gc
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from filelock import AcquireReturnProxy, Timeout

from bookdim_pipeline import migrations
from bookdim_pipeline.cli.findings import describe_findings
from bookdim_pipeline.cli.output import print_status, show_progress, truncate_lines
from bookdim_pipeline.core.errors import BookdimError, ResumableError
from bookdim_pipeline.embedding.gpus import resolve_device
from bookdim_pipeline.incremental import run_manifest
from bookdim_pipeline.incremental.history_recovery import quarantine_corrupt_history
from bookdim_pipeline.incremental.input_fingerprints import InputFingerprints
from bookdim_pipeline.incremental.integrity import repair_corrupt_files, require_writable_outputs
from bookdim_pipeline.ingest.discovery import NOT_A_TABLE
from bookdim_pipeline.settings.file import load_settings, save_options
from bookdim_pipeline.storage.atomic import write_text_atomically
from bookdim_pipeline.storage.checksums import ChecksumVerifier
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.ownership import OwnedFiles
from bookdim_pipeline.storage.resource_errors import translate_resource_errors
from bookdim_pipeline.storage.snapshots import recover_interrupted_swap, retry_on_snapshot_change

MAX_LISTED_FILES = 10
# At the default threshold, the collector repeatedly traverses the objects of 2,500 imported modules.
GC_THRESHOLD = 50_000
SAMPLE_MANIFEST = ".bookdim-sample.json"


def run_pipeline(
    data_directory: DataDirectory,
    options: Mapping[str, Any],
    forced_shards: Sequence[int] = (),
    force: bool = False,
) -> None:
    """Build the stale tables, and print the findings and the report's path.

    Args:
        data_directory: The output directory.
        options: The settings that override bookdim.toml.
        forced_shards: The shards to embed again even if they are current.
        force: Whether to rebuild everything.
    """
    settings = load_settings(data_directory, options)
    if settings.device != "auto" and not settings.cluster:
        resolve_device(settings.device)
    with show_progress(), translate_resource_errors(data_directory):
        # Another run may be publishing, since the run lock is not held yet.
        retry_on_snapshot_change(require_writable_outputs)(data_directory, settings.inputs)
        ignored_files = InputFingerprints(data_directory, settings).discovered.ignored
        lines = [
            f"Ignored {p}: {reason}" for p, reason in ignored_files.items() if reason != NOT_A_TABLE
        ]
        for line in truncate_lines(lines, MAX_LISTED_FILES):
            print_status(line)
        with _acquire_run_lock(data_directory):
            _repair_directory(data_directory)
            inputs = InputFingerprints(data_directory, settings)
            is_forced = bool(forced_shards) or force
            if is_forced or not run_manifest.is_up_to_date(data_directory, settings, inputs):
                _run_refresh(data_directory, options, forced_shards, force)
            else:
                save_options(data_directory, options)
                print_status("Everything is up to date.")
            findings = describe_findings(data_directory)
    for line in (*findings, ""):
        print_status(line)
    print(data_directory.report)


def _acquire_run_lock(data_directory: DataDirectory) -> AcquireReturnProxy:
    try:
        return data_directory.get_lock("run").acquire(blocking=False)
    except Timeout:
        print_status(f"Another run is using {data_directory.root}. Waiting for it to finish.")
        return data_directory.get_lock("run").acquire()


def _repair_directory(data_directory: DataDirectory) -> None:
    recover_interrupted_swap(data_directory)
    with data_directory.get_lock("step"):
        quarantine_corrupt_history(data_directory)
        repair_corrupt_files(data_directory, ChecksumVerifier(data_directory.checksum_cache))


def _run_refresh(
    data_directory: DataDirectory,
    options: Mapping[str, Any],
    forced_shards: Sequence[int],
    force: bool,
) -> None:
    """Save `options` and run the refresh job. Restore the previous options if it rejects them."""
    if not data_directory.settings_file.exists():
        save_options(data_directory, {})
    settings_file = data_directory.settings_file.resolve()
    previous_text = settings_file.read_text("utf-8")
    save_options(data_directory, options)
    saved_text = settings_file.read_text("utf-8")
    gc.set_threshold(GC_THRESHOLD)
    from bookdim_pipeline.defs.launch import run_refresh_job  # an unchanged run avoids Dagster

    try:
        warnings = run_refresh_job(data_directory, forced_shards, force)
    except ResumableError:
        raise  # the options stay, so that `bookdim run` without arguments resumes
    except BookdimError:
        if settings_file.read_text("utf-8") == saved_text:  # preserve an edit made during the run
            write_text_atomically(settings_file, previous_text)
        raise
    for warning in warnings:
        print_status(f"Warning: {warning}.")


def run_demo(data_directory: DataDirectory, size: float, seed: int) -> None:
    """Write a synthetic dump of `size` times the default size to sample/, and run on it."""
    sample_directory = data_directory.root / "sample"
    has_other_inputs = load_settings(data_directory).inputs not in ([], [str(sample_directory)])
    if has_other_inputs or any(data_directory.inbox.glob("[!.]*")):
        raise BookdimError(
            f"{data_directory.root} holds your own data. Choose another directory with --out."
        )
    with show_progress(), translate_resource_errors(data_directory):
        require_writable_outputs(data_directory, inputs=())
        _write_sample(sample_directory, size, seed)
    run_pipeline(data_directory, {"inputs": [str(sample_directory)]})


def _write_sample(directory: Path, size: float, seed: int) -> None:
    from bookdim_pipeline.synthetic.dump import Size, write_dump_files  # only demo needs it

    manifest_path = directory / SAMPLE_MANIFEST
    unrecorded_names = migrations.list_unrecorded_sample_files(manifest_path)
    with OwnedFiles(directory, manifest_path, "--out", unrecorded_names) as sample_files:
        # Any other file here would be read as part of the sample, and labelled as synthetic.
        for path in sorted(directory.glob("[!.]*")):
            if not sample_files.is_owned(path.name):
                raise BookdimError(
                    f"{path} is your own data, not part of the demo's sample. "
                    "Move it, or choose another directory with --out."
                )
        write_dump_files(sample_files.stage_file, Size().scale(size), seed)
        sample_files.commit_files()
