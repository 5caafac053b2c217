"""Fewer fsync calls and checkpoints in Dagster's SQLite databases."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Engine, event


@contextmanager
def tune_sqlite_connections() -> Iterator[None]:
    """Keep one connection open to each database, and set `synchronous = NORMAL`.

    Dagster opens a connection for each event, and SQLite checkpoints its write-ahead log whenever
    the last connection closes. A power failure can lose the last events, but corrupts nothing.
    """
    connections: dict[str, sqlite3.Connection] = {}

    def tune_connection(connection: Any, record: Any) -> None:
        if not isinstance(connection, sqlite3.Connection):
            return
        connection.execute("PRAGMA synchronous = NORMAL")
        (_, _, path), *_ = connection.execute("PRAGMA database_list").fetchall()
        if path not in connections and connection.execute("PRAGMA journal_mode").fetchall() == [
            ("wal",)
        ]:
            connections[path] = sqlite3.connect(path, check_same_thread=False)
            connections[path].execute("PRAGMA schema_version").fetchall()  # a read opens the log

    event.listen(Engine, "connect", tune_connection)
    try:
        yield
    finally:
        event.remove(Engine, "connect", tune_connection)
        for connection in connections.values():
            connection.close()
