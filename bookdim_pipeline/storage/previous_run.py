"""The score tables of the previous published run, which `bookdim compare` and the report read."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from bookdim_pipeline.storage.atomic import link_or_copy, replace_path
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.tables import Table, read_metadata

RETAINED_TABLES = ("book_appeal", "hidden_gems", "book_entropy")


def get_previous_run(data_directory: DataDirectory) -> DataDirectory:
    """Return a data directory that has only the `RETAINED_TABLES` of the previous run, if any."""
    return DataDirectory(data_directory.internal_directory / "previous-run")


def load_score_tables(data_directory: DataDirectory) -> dict[str, Table]:
    """Return those of `RETAINED_TABLES` that `data_directory` has, by name."""
    tables = map(data_directory.get_table, RETAINED_TABLES)
    return {table.name: table for table in tables if table.path.exists()}


def load_baseline_tables(
    data_directory: DataDirectory, new_tables: Mapping[str, Table]
) -> dict[str, Table]:
    """Return the score tables that will be the previous run once `new_tables` are published."""
    has_new_scores = any(
        name not in new_tables or new_tables[name].metadata.content_hash != old_hash
        for name, old_hash in _read_content_hashes(data_directory.tables).items()
    )
    return load_score_tables(data_directory if has_new_scores else get_previous_run(data_directory))


@contextmanager
def retain_previous_run(data_directory: DataDirectory) -> Iterator[None]:
    """Keep the published scores as the previous run, if the `with` block publishes different ones.

    An OSError while retaining them does not fail the publish.
    """
    previous_root = get_previous_run(data_directory).root
    pending_directory = DataDirectory(previous_root.with_name("pending-previous-run"))
    old_hashes = _read_content_hashes(data_directory.tables)
    shutil.rmtree(pending_directory.root, ignore_errors=True)
    with suppress(OSError):
        for name in old_hashes:
            pending_directory.tables.mkdir(parents=True, exist_ok=True)
            link_or_copy(
                data_directory.get_table(name).path, pending_directory.get_table(name).path
            )
    try:
        yield
        new_hashes = _read_content_hashes(data_directory.tables)
        if any(new_hashes.get(name) != old_hash for name, old_hash in old_hashes.items()):
            shutil.rmtree(previous_root, ignore_errors=True)
            with suppress(OSError):
                replace_path(pending_directory.root, previous_root)
    finally:
        shutil.rmtree(pending_directory.root, ignore_errors=True)


def _read_content_hashes(tables_directory: Path) -> dict[str, str]:
    """Return the hash of each retained table that exists. Before format 5, its cache key stands in."""
    footers = {
        name: read_metadata(tables_directory / f"{name}.parquet") for name in RETAINED_TABLES
    }
    return {
        name: footer.content_hash or footer.cache_key
        for name, footer in footers.items()
        if footer.cache_key
    }
