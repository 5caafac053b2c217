"""Snapshots: the published results of one run, which are replaced and read as a unit."""

import shutil
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Concatenate

import duckdb
import pyarrow as pa

from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.schemas import SCHEMAS
from bookdim_pipeline.storage.atomic import exchange_paths, link_or_copy, replace_path
from bookdim_pipeline.storage.checksums import has_valid_checksum
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.published_files import PublishedFiles
from bookdim_pipeline.storage.tables import Table

if TYPE_CHECKING:
    import pandas as pd

_NEXT = "coming"
_PREVIOUS = "earlier-tables"


def publish_snapshot(
    data_directory: DataDirectory,
    tables: Iterable[Table],
    report_files: Mapping[str, bytes | None],
    user_staging_directory: Path,
) -> None:
    """Replace the published results. The caller must hold the step lock.

    Args:
        data_directory: The directory to publish in. The user's files in tables/ are preserved.
        tables: The tables to publish. bookdim's other tables are removed.
        report_files: The content of the report and figures by relative path, with None for a file
            to remove. If it is empty, the existing files are unchanged.
        user_staging_directory: The outputs of user-defined assets that belong to this snapshot.
    """
    _remove_swap_directories(data_directory)
    next_directory = _get_swap_directory(data_directory, _NEXT)
    with PublishedFiles(data_directory) as published_files, ExitStack() as cleanup:
        published_files.require_publishable(inputs=())
        next_directory.mkdir(parents=True)
        cleanup.callback(_remove_tree, next_directory)
        for table in tables:
            target = next_directory / table.path.name
            for file in table.list_files():
                link_or_copy(file, target / file.name if SCHEMAS[table.name].is_sharded else target)
        for path in published_files.table_files:
            published_files.back_up_if_modified(data_directory.to_stored_path(path))
        for name, content in report_files.items():
            if content is not None:
                published_files.stage_file(name).write_bytes(content)

        def install_tables() -> None:
            _link_tree(data_directory.tables, next_directory, _list_replaced_paths(published_files))
            _link_tree(user_staging_directory, next_directory, set())
            _copy_permissions(data_directory.tables, next_directory)
            _swap_tables(data_directory, next_directory)

        if report_files:
            published_files.commit_files(before_renames=install_tables)
        else:
            install_tables()
    shutil.rmtree(data_directory.unpublished, ignore_errors=True)
    _remove_swap_directories(data_directory)


def _get_swap_directory(data_directory: DataDirectory, name: str) -> Path:
    """Return a hidden path on the file system of tables/, which may be a symbolic link."""
    if data_directory.tables.is_symlink():
        target = data_directory.tables.resolve()
        return target.with_name(f".{target.name}.bookdim-{name}")
    return data_directory.internal_directory / name


def _remove_swap_directories(data_directory: DataDirectory) -> None:
    for name in (_NEXT, _PREVIOUS):
        _remove_tree(_get_swap_directory(data_directory, name))


def _remove_tree(root: Path) -> None:
    """Delete a replaced copy of tables/, in which a user's directory may be read-only."""
    for directory, _, _ in root.walk():
        with suppress(OSError):
            directory.chmod(0o700)
    shutil.rmtree(root, ignore_errors=True)


def _list_replaced_paths(published_files: PublishedFiles) -> set[Path]:
    """Return bookdim's table files and shard directories, with their macOS metadata files."""
    shard_directories = {
        p.parent for p in published_files.table_files if p.parent.suffix == ".parquet"
    }
    paths = {*published_files.table_files, *shard_directories}
    apple_double_files = {path.with_name(f"._{path.name}") for path in paths}
    return paths | apple_double_files | {path / ".DS_Store" for path in shard_directories}


def _link_tree(source: Path, target: Path, excluded_paths: set[Path]) -> None:
    """Reproduce the directory `source` in `target`, without `excluded_paths`."""
    # Unlike glob, iterdir raises for an unreadable directory, whose files would otherwise be lost.
    for path in source.iterdir() if source.exists() else ():
        target_path = target / path.name
        if path.is_dir() and not path.is_symlink():
            if path not in excluded_paths:
                target_path.mkdir(parents=True, exist_ok=True)
            _link_tree(path, target_path, excluded_paths)
            _copy_permissions(path, target_path)
        elif path not in excluded_paths:
            target.mkdir(exist_ok=True)
            target_path.unlink(missing_ok=True)
            if path.is_symlink():
                target_path.symlink_to(path.readlink())
            else:
                link_or_copy(path, target_path)


def _copy_permissions(source: Path, target: Path) -> None:
    with suppress(OSError):  # either may be missing, and some file systems have no permissions
        shutil.copymode(source, target)


def _swap_tables(data_directory: DataDirectory, next_directory: Path) -> None:
    tables_directory = data_directory.tables.resolve()
    if exchange_paths(next_directory, tables_directory):
        return
    if tables_directory.exists():
        replace_path(tables_directory, _get_swap_directory(data_directory, _PREVIOUS))
    replace_path(next_directory, tables_directory)


def recover_interrupted_swap(data_directory: DataDirectory) -> None:
    """Wait for a swap by two renames to finish, or roll it back if its process was killed."""
    previous_directory = _get_swap_directory(data_directory, _PREVIOUS)
    if previous_directory.exists() and not data_directory.tables.exists():
        with data_directory.get_lock("step"):
            if not data_directory.tables.exists():
                replace_path(previous_directory, data_directory.tables.resolve())


def get_snapshot_id(data_directory: DataDirectory) -> tuple[int, int] | None:
    """Return a value that changes with each publish, or None if nothing is published."""
    recover_interrupted_swap(data_directory)
    row_counts_path = data_directory.get_table("row_counts").path
    with suppress(FileNotFoundError, NotADirectoryError):
        return data_directory.tables.stat().st_ino, row_counts_path.stat().st_mtime_ns
    return None


def retry_on_snapshot_change[**Parameters, Result](
    read: Callable[Concatenate[DataDirectory, Parameters], Result],
) -> Callable[Concatenate[DataDirectory, Parameters], Result]:
    """Decorate `read` so that it is called again if a run publishes during the call."""

    @wraps(read)
    def wrapper(
        data_directory: DataDirectory, /, *args: Parameters.args, **kwargs: Parameters.kwargs
    ) -> Result:
        while True:
            snapshot_id = get_snapshot_id(data_directory)
            try:
                result = read(data_directory, *args, **kwargs)
            except Exception as error:
                if get_snapshot_id(data_directory) != snapshot_id:
                    continue
                if isinstance(error, duckdb.Error | pa.ArrowException | OSError):
                    _raise_if_corrupt(data_directory)
                raise
            if get_snapshot_id(data_directory) == snapshot_id:
                return result

    return wrapper


@retry_on_snapshot_change
def read_table(data_directory: DataDirectory, name: str) -> "pd.DataFrame":
    return data_directory.require_table(name).read_frame()


def _raise_if_corrupt(data_directory: DataDirectory) -> None:
    """Hash every table, because a large file can be corrupt although its version was verified."""
    for path in (file for name in SCHEMAS for file in data_directory.get_table(name).list_files()):
        if path.exists() and not has_valid_checksum(path):
            raise BookdimError(
                f"{path} is corrupt. Delete it, and `bookdim run` rebuilds it."
            ) from None
