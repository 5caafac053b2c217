"""Disk space, DuckDB's memory limit, and library versions."""

import shutil
import sqlite3
from importlib.metadata import PackageNotFoundError
from pathlib import Path
from types import SimpleNamespace

import pytest

from bookdim_pipeline.cli.plan import print_plan
from bookdim_pipeline.cli.run import run_demo, run_pipeline
from bookdim_pipeline.core import versions
from bookdim_pipeline.core.errors import ResumableError
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.duckdb_utils import connect_duckdb, fetch_int
from bookdim_pipeline.storage.resource_errors import require_free_space, translate_resource_errors
from bookdim_pipeline_tests.helpers import hash_tree, write_small_csv

MEMORY_LIMIT_QUERY = "SELECT parse_formatted_bytes(current_setting('memory_limit'))"


def simulate_full_disk(monkeypatch, directory):
    """Report 1.5 MB of free space under `directory`, and 1 GB elsewhere."""

    def get_disk_usage(path):
        is_full = Path(path).is_relative_to(directory)
        return SimpleNamespace(total=10**10, free=1_500_000 if is_full else 10**9)

    monkeypatch.setattr(shutil, "disk_usage", get_disk_usage)


@pytest.mark.parametrize(
    "command",
    [
        run_pipeline,
        lambda data_directory, options: print_plan(data_directory, options, False),
        lambda data_directory, options: run_demo(data_directory, 0.05, 0),
    ],
    ids=["run", "plan", "demo"],
)
def test_nearly_full_disk_raises_one_error_with_the_path(tmp_path, monkeypatch, command):
    options = {"inputs": [str(write_small_csv(tmp_path / "ratings.csv", "A"))]}
    old_hashes = hash_tree(tmp_path)
    simulate_full_disk(monkeypatch, tmp_path)
    with pytest.raises(ResumableError) as error:
        command(DataDirectory(tmp_path / "out"), options)
    assert f"{tmp_path / 'out'} is full (1.5 MB free)" in str(error.value)
    assert hash_tree(tmp_path) == old_hashes


def test_sqlite_error_on_nearly_full_disk_is_translated(tmp_path, monkeypatch):
    data_directory = DataDirectory(tmp_path)
    with pytest.raises(sqlite3.OperationalError), translate_resource_errors(data_directory):
        raise sqlite3.OperationalError("disk I/O error")
    simulate_full_disk(monkeypatch, tmp_path)
    with pytest.raises(ResumableError, match="is full"), translate_resource_errors(data_directory):
        raise sqlite3.OperationalError("disk I/O error")


def test_full_disk_of_linked_tables_is_reported(tmp_path, monkeypatch):
    data_directory = DataDirectory(tmp_path)
    (tmp_path / "volume").mkdir()
    data_directory.tables.symlink_to(tmp_path / "volume")
    simulate_full_disk(monkeypatch, tmp_path / "volume")
    with pytest.raises(ResumableError, match="tables is full"):
        require_free_space(data_directory)


def test_memory_limit_is_capped_at_half_of_the_available_memory(monkeypatch):
    assert fetch_int(connect_duckdb(None, 0.5), MEMORY_LIMIT_QUERY) == pytest.approx(5e8, rel=0.01)
    # DuckDB reads this variable in the same function that reads a cgroup's limit.
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "600")
    assert fetch_int(connect_duckdb(), MEMORY_LIMIT_QUERY) == pytest.approx(3e8, rel=0.01)


def test_default_connection_spills_and_cleans_up():
    with connect_duckdb() as connection:
        connection.execute("SET memory_limit = '30MB'; SET threads = 1")
        connection.execute("CREATE TEMP TABLE hashes AS SELECT hash(range) FROM range(8000000)")
        (temp_directory,) = connection.execute(
            "SELECT current_setting('temp_directory')"
        ).fetchone()
        assert any(Path(temp_directory).iterdir())
    assert not Path(temp_directory).exists()


def test_library_without_metadata_has_unknown_version(monkeypatch):
    def get_version(name):
        if name == "openvino":
            raise PackageNotFoundError(name)
        return "1.0"

    monkeypatch.setattr(versions, "version", get_version)
    library_versions = versions.collect_versions()
    assert (library_versions["openvino"], library_versions["numpy"]) == ("unknown", "1.0")
