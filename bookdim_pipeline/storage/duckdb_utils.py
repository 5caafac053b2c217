"""DuckDB, for scans, joins and sorts that spill to disk."""

import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import duckdb

from bookdim_pipeline.core.cache_directories import get_temp_directory

Connection = duckdb.DuckDBPyConnection
_MACROS = [Path(__file__).parent / "sql" / name for name in ("cells.sql", "names.sql")]
# DuckDB's default limit is this fraction of the memory that a cgroup or Slurm job allows.
_DUCKDB_MEMORY_FRACTION = 0.8
MAX_MEMORY_FRACTION = 0.5  # the rest is for Arrow, NumPy and the encoder
# "history" and "biography" both match the genre "history, historical fiction, biography".
GENRE_NAMES = "list_transform(string_split(genre, ','), lambda name: trim(name))"


def connect_duckdb(spill_directory: Path | None = None, memory_gb: float = 4.0) -> Connection:
    """Open an in-memory database with bookdim's SQL macros.

    Args:
        spill_directory: Where to spill. The default is a private temporary directory.
        memory_gb: The memory limit. It is capped at half of the machine's or container's memory.
    """
    if spill_directory is None:
        with suppress(OSError):  # without a writable temporary directory, spilling is disabled
            spill_directory = get_temp_directory() / f"spill-{uuid.uuid4().hex}"
    connection = duckdb.connect(
        config={
            "temp_directory": str(spill_directory or ""),
            "preserve_insertion_order": False,
            "autoinstall_known_extensions": False,
        }
    )
    limit_bytes = int(
        min(memory_gb * 1e9, get_total_memory_bytes(connection) * MAX_MEMORY_FRACTION)
    )
    connection.execute(f"SET memory_limit = '{limit_bytes}B'; SET enable_progress_bar = false")
    for script in _MACROS:
        run_script(connection, script)
    return connection


def get_total_memory_bytes(connection: Connection | None = None) -> float:
    """Return the memory of the machine, container or Slurm job. `connection` must have no limit."""
    query = "SELECT parse_formatted_bytes(current_setting('memory_limit'))"
    return fetch_int(connection or duckdb.connect(), query) / _DUCKDB_MEMORY_FRACTION


def run_script(
    connection: Connection, script: Path, views: Mapping[str, str] | None = None, **variables: Any
) -> None:
    """Define `views` (name -> query) and the `getvariable` values, then run the SQL `script`."""
    for name, query in (views or {}).items():
        connection.execute(f"CREATE OR REPLACE TEMP VIEW {name} AS {query}")
    for name, value in variables.items():
        connection.execute(f"SET VARIABLE {name} = ?", [value])
    connection.execute(script.read_text("utf-8"))


def stream_probe_side(connection: Connection) -> None:
    """Make later joins stream their left table, and build the hash table from the right one.

    The optimizer underestimates the rows with review text, and would build its hash table from them.
    """
    connection.execute("SET disabled_optimizers = 'join_order,build_side_probe_side'")


def quote_literal(value: object) -> str:
    return "NULL" if value is None else "'" + str(value).replace("'", "''") + "'"


def quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def format_file_list(paths: Iterable[Path]) -> str:
    """Return a SQL list of `paths`, escaped because DuckDB treats each path as a glob pattern."""
    escaped_paths = ("".join(f"[{c}]" if c in "*?[" else c for c in str(path)) for path in paths)
    return f"[{', '.join(map(quote_literal, escaped_paths))}]"


def build_parquet_scan(paths: Iterable[Path]) -> str:
    return (
        f"read_parquet({format_file_list(paths)}, union_by_name = true, hive_partitioning = false)"
    )


def fetch_int(connection: Connection, query: str) -> int:
    return int(connection.execute(query).fetchall()[0][0] or 0)


def fetch_counts(connection: Connection, query: str) -> dict[str, int]:
    """Return the rows of a (name, count) query as a dictionary, sorted by name."""
    return {name: int(count) for name, count in sorted(connection.execute(query).fetchall())}


def fetch_records(connection: Connection, query: str) -> list[dict[str, Any]]:
    result = connection.execute(query)
    column_names = [column[0] for column in result.description]
    return [dict(zip(column_names, row, strict=True)) for row in result.fetchall()]
