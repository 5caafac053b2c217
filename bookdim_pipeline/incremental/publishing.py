"""The end of a run: selecting, checking and publishing the tables of the new snapshot."""

import shutil
from collections.abc import Mapping

import xxhash

from bookdim_pipeline import migrations
from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.incremental import run_manifest
from bookdim_pipeline.incremental.check_results import run_check
from bookdim_pipeline.incremental.graph import BRANCHES, DUMP, REPORT, Step
from bookdim_pipeline.incremental.integrity import list_stored_files
from bookdim_pipeline.incremental.staleness import StalenessResolver
from bookdim_pipeline.schemas import SCHEMAS
from bookdim_pipeline.schemas.metadata import DumpAttributes, TableMetadata
from bookdim_pipeline.storage.json_cache import write_json_cache
from bookdim_pipeline.storage.previous_run import retain_previous_run
from bookdim_pipeline.storage.published_files import PublishedFiles
from bookdim_pipeline.storage.snapshots import publish_snapshot
from bookdim_pipeline.storage.tables import Table, read_metadata

ReportFiles = Mapping[str, bytes | None]  # relative path -> content, or None to remove the file


def list_tables_to_publish(state: StalenessResolver) -> list[Table]:
    """List the current tables, plus a branch that `only` excludes if it is of the same dump."""
    tables: list[Table] = []
    for branch in (None, *BRANCHES):
        names = [name for name in SCHEMAS if state.graph[name].branch == branch]
        if branch is None or state.has_branch(branch):
            tables += map(state.get_table, names)
        elif state.settings.only != "both" and _are_from_current_dump(state, names):
            tables += map(state.data_directory.get_table, names)
    return tables


def _are_from_current_dump(state: StalenessResolver, names: list[str]) -> bool:
    """Return whether the published tables `names` are valid, and were published with this dump."""
    get_table = state.data_directory.get_table
    files = [file for name in (DUMP, *names) for file in get_table(name).list_files()]
    return (
        all(map(state.verifier.is_valid, files))
        and read_metadata(get_table(DUMP).path).content_hash
        == state.get_metadata(DUMP).content_hash
    )


def publish_results(
    state: StalenessResolver, report_files: ReportFiles | None, metadata: TableMetadata
) -> None:
    """Publish the run's tables and report, and record the run in the manifest.

    Args:
        state: The build state. The caller must hold the step lock.
        report_files: The new report and figures, or None if the published ones are current.
        metadata: The report's cache key and provenance.
    """
    data_directory = state.data_directory
    PublishedFiles(data_directory).require_publishable(state.settings.inputs)
    tables = list_tables_to_publish(state)
    new_tables = [
        table
        for table in tables
        if any(file.is_relative_to(data_directory.unpublished) for file in table.list_files())
    ]
    # A run may have been killed before a table's checks, or launched without them.
    for table in new_tables:
        _run_fatal_checks(state, state.graph[table.name], table)
    user_staging_directory = run_manifest.get_user_staging_directory(
        data_directory, state.settings, state.get_metadata(DUMP)
    )
    published_names = {name for name in SCHEMAS if data_directory.get_table(name).path.exists()}
    has_same_names = published_names == {table.name for table in tables}
    if report_files or new_tables or user_staging_directory.exists() or not has_same_names:
        with retain_previous_run(data_directory):
            publish_snapshot(data_directory, tables, report_files or {}, user_staging_directory)
    if report_files:
        hashes = {n: xxhash.xxh3_128_hexdigest(data) for n, data in report_files.items() if data}
        write_json_cache(
            data_directory.get_json_cache_path(REPORT),
            {"stamp": metadata.to_footer(), "hashes": hashes},
        )
    _remove_unused_files(state)
    skip_reasons = {branch: state.get_skip_reason(branch) for branch in BRANCHES}
    requested_tables = [t for t in tables if not state.get_skip_reason(state.graph[t.name].branch)]
    is_complete = not any(table.is_partial for table in requested_tables)
    run_manifest.write_manifest(data_directory, state.settings, skip_reasons, is_complete)


def _run_fatal_checks(state: StalenessResolver, step: Step, table: Table) -> None:
    for check in step.checks if table.name == step.name else ():
        if check.is_fatal and (message := run_check(state, check, table, range(table.shards or 0))):
            raise BookdimError(f"A check failed: {message}.")


def _remove_unused_files(state: StalenessResolver) -> None:
    data_directory = state.data_directory
    used_names = set(state.get_table(DUMP).read_attributes(DumpAttributes).staged_files)
    for path in list(data_directory.staged.glob("*")):
        if path.name not in used_names:
            path.unlink(missing_ok=True)  # macOS deletes a `._` file together with its data file
    shutil.rmtree(data_directory.unpublished, ignore_errors=True)
    migrations.remove_format_1_files(data_directory.internal_directory)
    state.verifier.retain_files(list_stored_files(data_directory))
