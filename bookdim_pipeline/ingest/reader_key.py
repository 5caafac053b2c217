"""The secret key with which a data directory pseudonymizes its readers' names."""

import re
import secrets

from bookdim_pipeline.storage.atomic import write_text_atomically
from bookdim_pipeline.storage.data_directory import DataDirectory

KEY_BYTES = 16


def generate_reader_key() -> str:
    return secrets.token_hex(KEY_BYTES)


def read_reader_key(data_directory: DataDirectory) -> str:
    """Return the directory's key, or "" if the key file is missing or corrupt."""
    path = data_directory.internal_directory / "reader.key"
    key = path.read_text("ascii", errors="replace") if path.exists() else ""
    return key if re.fullmatch(f"[0-9a-f]{{{2 * KEY_BYTES}}}", key) else ""


def ensure_reader_key(data_directory: DataDirectory) -> str:
    """Return the directory's key, creating it if there is none.

    A new key deletes the staged files first, since they hold the pseudonyms of another key.
    """
    if not (key := read_reader_key(data_directory)):
        for path in data_directory.staged.glob("*.parquet"):
            path.unlink()
        key = generate_reader_key()
        write_text_atomically(data_directory.internal_directory / "reader.key", key)
    return key
