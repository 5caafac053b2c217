"""Atomic file system operations."""

import ctypes
import os
import shutil
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bookdim_pipeline.core.errors import ResumableError

TEMP_FILE_GLOB = ".*.draft"
OPEN_FILE_TIMEOUT_SECONDS = 30
_RETRY_INTERVAL_SECONDS = 0.05
_IS_WINDOWS = sys.platform == "win32"
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2  # RENAME_SWAP on macOS


@contextmanager
def write_atomically(path: Path, flush: bool = True) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block succeeds.

    With `flush`, the data reaches the disk before the rename.
    """
    temp_path = make_temp_path(path)
    try:
        yield temp_path
        if flush:
            flush_to_disk(temp_path)
        replace_path(temp_path, path)
    finally:
        temp_path.unlink(missing_ok=True)


def make_temp_path(path: Path) -> Path:
    """Create the parent of `path`, and return a unique hidden name in it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # Parquet readers skip names that start with a dot.
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.draft")


def replace_path(source: Path, target: Path) -> None:
    """Rename `source` to `target`, retrying on the PermissionError of an open file on Windows.

    Raises:
        ResumableError: The rename still fails after `OPEN_FILE_TIMEOUT_SECONDS`.
    """
    deadline = time.monotonic() + OPEN_FILE_TIMEOUT_SECONDS
    while True:
        try:
            source.replace(target)
            return
        except PermissionError:
            if not _IS_WINDOWS:
                raise
            if time.monotonic() >= deadline:
                raise ResumableError(
                    f"Cannot rename {source} to {target}: another program has a file open there. "
                    "Close it, then run the command again. Completed steps are not repeated."
                ) from None
            time.sleep(_RETRY_INTERVAL_SECONDS)


def flush_to_disk(path: Path) -> None:
    with path.open("rb+") as stream:
        os.fsync(stream.fileno())


def write_text_atomically(path: Path, text: str) -> None:
    with write_atomically(path) as temp_path:
        temp_path.write_text(text, "utf-8")


def link_or_copy(source: str | Path, target: str | Path) -> None:
    """Hard-link `source` to `target`, or copy it durably where a link is impossible."""
    Path(target).parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)
    except OSError:  # another file system, exFAT or a mounted cloud drive
        shutil.copyfile(source, target)
        flush_to_disk(Path(target))
        shutil.copystat(source, target)


def exchange_paths(first_path: Path, second_path: Path) -> bool:
    """Swap two existing paths atomically. Return False if that is unsupported or fails."""
    if _IS_WINDOWS:
        return False
    libc = ctypes.CDLL(None)
    source = os.fsencode(first_path)
    target = os.fsencode(second_path)
    if hasattr(libc, "renameat2"):  # Linux
        return bool(libc.renameat2(_AT_FDCWD, source, _AT_FDCWD, target, _RENAME_EXCHANGE) == 0)
    return hasattr(libc, "renamex_np") and libc.renamex_np(source, target, _RENAME_EXCHANGE) == 0
