"""Translation of the libraries' out-of-disk and out-of-memory errors into one message each."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from bookdim_pipeline.core.errors import BookdimError, ResumableError
from bookdim_pipeline.storage.data_directory import DataDirectory

DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# With less free space, Dagster's SQLite databases fail in ways that do not identify the cause.
MIN_FREE_BYTES = 10_000_000
_PROBE_BYTES = 1 << 20


class DiskFullError(ResumableError):
    """The file system that holds `directory` has too little free space."""

    @classmethod
    def from_directory(cls, directory: Path) -> "DiskFullError":
        return cls(
            f"The disk that holds {directory} is full ({_get_free_bytes(directory) / 1e6:,.1f} MB "
            "free). Existing results are unchanged. Free some space, then run the command again."
        )


def find_existing_directory(path: Path) -> Path:
    """Return `path` if it is a directory, or else its nearest existing parent."""
    resolved_path = path.resolve()
    return next(parent for parent in (resolved_path, *resolved_path.parents) if parent.is_dir())


def _get_free_bytes(directory: Path) -> int:
    usage = shutil.disk_usage(find_existing_directory(directory))
    return usage.free if usage.total else MIN_FREE_BYTES  # some network drives report no size


def _get_fullest_directory(data_directory: DataDirectory) -> Path:
    """Compare the root with the outputs that are links, possibly to other file systems."""
    output_paths = (data_directory.tables, data_directory.report, data_directory.figures)
    return min((data_directory.root, *filter(Path.is_symlink, output_paths)), key=_get_free_bytes)


def require_free_space(data_directory: DataDirectory) -> None:
    """Raise DiskFullError if an output's file system has less than `MIN_FREE_BYTES` free."""
    directory = _get_fullest_directory(data_directory)
    if _get_free_bytes(directory) < MIN_FREE_BYTES:
        raise DiskFullError.from_directory(directory)


@contextmanager
def translate_disk_errors(directory: Path) -> Iterator[None]:
    """Convert any error that a full disk caused to DiskFullError for `directory`."""
    try:
        yield
    except Exception as error:
        if _is_caused_by_full_disk(error, directory):
            raise DiskFullError.from_directory(directory) from None
        raise


@contextmanager
def translate_resource_errors(data_directory: DataDirectory) -> Iterator[None]:
    """Convert out-of-memory and disk-full errors to ResumableError."""
    try:
        yield
    except duckdb.InterruptException:
        raise KeyboardInterrupt from None
    except BookdimError:
        raise
    except Exception as error:
        directory = _get_fullest_directory(data_directory)
        if _is_caused_by_full_disk(error, directory):
            raise DiskFullError.from_directory(directory) from None
        if isinstance(error, duckdb.OutOfMemoryException):
            raise ResumableError(
                "A join ran out of memory, or of disk space to spill to. Raise memory_gb, or free "
                f"space in {data_directory.root}."
            ) from None
        raise


def _is_caused_by_full_disk(error: Exception, directory: Path) -> bool:
    if isinstance(error, BookdimError):
        return isinstance(error, DiskFullError)
    if isinstance(error, OSError) and error.errno in DISK_FULL_ERRNOS:
        return True
    # DuckDB's errors have the text of an errno, but not its number.
    if any(os.strerror(number) in str(error) for number in DISK_FULL_ERRNOS):
        return True
    return _get_free_bytes(directory) < MIN_FREE_BYTES or _is_over_quota(directory)


def _is_over_quota(directory: Path) -> bool:
    """Test with a write, because a quota does not show in the file system's free space."""
    try:
        with tempfile.TemporaryFile(dir=find_existing_directory(directory)) as probe:
            probe.write(bytes(_PROBE_BYTES))
    except OSError as error:
        return error.errno in DISK_FULL_ERRNOS
    return False
