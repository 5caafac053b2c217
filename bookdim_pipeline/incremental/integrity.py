"""Checks before a run: the outputs must be writable, and corrupt files are marked for rebuilding."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bookdim_pipeline.core import progress
from bookdim_pipeline.core.hashing import hash_file
from bookdim_pipeline.incremental.graph import REPORT
from bookdim_pipeline.schemas import SCHEMAS
from bookdim_pipeline.storage.checksums import ChecksumVerifier, is_small_table
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.json_cache import read_json_cache
from bookdim_pipeline.storage.published_files import PublishedFiles
from bookdim_pipeline.storage.resource_errors import require_free_space


def require_writable_outputs(data_directory: DataDirectory, inputs: Sequence[str]) -> None:
    """Raise BookdimError if the disk is full, or a run would replace a user's file or an input."""
    PublishedFiles(data_directory).require_publishable(inputs)
    require_free_space(data_directory)


def list_stored_files(data_directory: DataDirectory) -> list[Path]:
    """List the parquet files that persist between runs: tables, staged inputs and vectors."""
    tables = map(data_directory.get_table, SCHEMAS)
    # The patterns exclude macOS's `._` files.
    return [
        *(file for table in tables for file in table.list_files() if file.exists()),
        *sorted(data_directory.staged.glob("[!.]*.parquet")),
        *data_directory.vectors.glob("*/[!.]*.parquet"),
    ]


def repair_corrupt_files(data_directory: DataDirectory, verifier: ChecksumVerifier) -> None:
    """Warn about each corrupt file, and mark the directory so that this run rebuilds it."""
    PublishedFiles(data_directory).require_publishable(inputs=())  # a user's file is not corrupt
    for cache_path in data_directory.checksum_cache.parent.glob("[!.]*.json"):
        read_json_cache(cache_path)  # deletes the file if it is corrupt
    # Readers hash these on every use, so a run must detect the same corruption.
    table_files = (data_directory.get_table(name).list_files() for name in SCHEMAS)
    small_files = {path for files in filter(is_small_table, table_files) for path in files}
    paths = list_stored_files(data_directory)
    rehash_flags = [path in small_files for path in paths]
    with ThreadPoolExecutor() as executor:
        results = list(executor.map(verifier.is_valid, paths, rehash_flags))
    corrupt_files = [path for path, is_valid in zip(paths, results, strict=True) if not is_valid]
    for path in [*corrupt_files, *filter(Path.exists, _list_invalid_report_files(data_directory))]:
        progress.emit_warning(f"{path} is corrupt and will be rebuilt.")
    if corrupt_files:
        data_directory.unpublished.mkdir(exist_ok=True)
    for path in corrupt_files:
        # Do not delete a published table: a missing table denotes a skipped branch.
        if path.is_relative_to(data_directory.internal_directory):
            path.unlink()
    if any(path.is_relative_to(data_directory.vectors) for path in corrupt_files):
        from bookdim_pipeline.incremental.cache_maintenance import restore_vectors  # slow import

        restore_vectors(data_directory, verifier)
    verifier.save_cache()


def is_report_valid(data_directory: DataDirectory) -> bool:
    """Return whether the report and figures exist and have the hashes that were recorded."""
    is_recorded = bool(read_json_cache(data_directory.get_json_cache_path(REPORT)))
    return is_recorded and not _list_invalid_report_files(data_directory)


def _list_invalid_report_files(data_directory: DataDirectory) -> list[Path]:
    hashes = read_json_cache(data_directory.get_json_cache_path(REPORT)).get("hashes", {})
    expected_hashes = {data_directory.root / name: value for name, value in hashes.items()}
    return [
        path
        for path in expected_hashes
        if not path.is_file() or hash_file(path) != expected_hashes[path]
    ]
