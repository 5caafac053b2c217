"""Recovery from corruption of Dagster's SQLite databases, without importing Dagster."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path

from bookdim_pipeline.core import progress
from bookdim_pipeline.incremental.run_manifest import delete_manifest
from bookdim_pipeline.storage.data_directory import DataDirectory

DATABASE_PATHS = ("history/runs.db", "history/runs/index.db", "schedules/schedules.db")


def quarantine_corrupt_history(data_directory: DataDirectory) -> None:
    """Rename a corrupt Dagster home. The next run records the tables in a new history."""
    paths = [data_directory.dagster_home / name for name in DATABASE_PATHS]
    if corrupt_paths := [path for path in paths if path.exists() and not _is_valid_database(path)]:
        backup_directory = data_directory.dagster_home.with_name(
            f"dagster-damaged-{time.time_ns()}"
        )
        data_directory.dagster_home.replace(backup_directory)
        progress.emit_warning(
            f"{corrupt_paths[0]} is corrupt and will be rebuilt. The old history is in {backup_directory}."
        )
    if not data_directory.dagster_home.exists():
        delete_manifest(data_directory)


def _is_valid_database(path: Path) -> bool:
    try:
        with closing(sqlite3.connect(path, timeout=30)) as database:
            has_tables = database.execute("SELECT count(*) FROM sqlite_master").fetchone()[0] > 0
            return has_tables and database.execute("PRAGMA quick_check(1)").fetchone()[0] == "ok"
    except sqlite3.OperationalError:  # a locked database or a full disk is not corruption
        return True
    except sqlite3.DatabaseError:
        return False
