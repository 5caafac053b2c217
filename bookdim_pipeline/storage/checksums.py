"""A checksum in each parquet file's footer, which covers every other byte of the file."""

import mmap
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import xxhash

from bookdim_pipeline import migrations
from bookdim_pipeline.core.cache_directories import get_cache_directory
from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.core.hashing import hash_value
from bookdim_pipeline.storage.atomic import flush_to_disk, write_atomically
from bookdim_pipeline.storage.json_cache import read_json_cache, write_json_cache

KEY = "bookdim_checksum"
_PREFIX = "bookdim-xxh3:"
_DIGIT_COUNT = 32
_TRAILER_BYTES = 8  # the footer's length, then "PAR1"
# Writers store this value under KEY, and `write_checksummed_parquet` overwrites its digits.
PLACEHOLDER = _PREFIX + "0" * _DIGIT_COUNT
# A table up to this size is hashed on every use. A larger one is hashed once for each file version.
MAX_SMALL_TABLE_BYTES = 16 << 20


@contextmanager
def write_checksummed_parquet(path: Path, flush: bool = True) -> Iterator[Path]:
    """Yield a temporary path for a file with `PLACEHOLDER`; then checksum it and rename it.

    A file that can be rebuilt needs no `flush`, because the checksum detects a lost write.
    """
    with write_atomically(path, flush) as temp_path:
        yield temp_path
        offset = _find_in_footer(temp_path, _PREFIX) + len(_PREFIX)
        checksum = _compute_checksum(temp_path, offset)
        with temp_path.open("rb+") as stream:
            stream.seek(offset)
            stream.write(checksum)


def hash_column_data(path: Path) -> str:
    """Hash the bytes of a parquet file that precede its footer."""
    hasher = xxhash.xxh3_128()
    with path.open("rb") as stream:
        trailer_offset = stream.seek(-_TRAILER_BYTES, os.SEEK_END)
        footer_offset = trailer_offset - int.from_bytes(stream.read(4), "little")
        stream.seek(0)
        _update_hash(hasher, stream, footer_offset)
    return hasher.hexdigest()


def replace_in_footer(path: Path, placeholder: str, text: str) -> None:
    """Overwrite the last `placeholder` in the footer with `text`, which has the same length."""
    offset = _find_in_footer(path, placeholder)
    with path.open("rb+") as stream:
        stream.seek(offset)
        stream.write(text.encode())


def _update_hash(hasher: xxhash.xxh3_128, stream: BinaryIO, end_offset: int) -> None:
    while chunk := stream.read(min(1 << 20, end_offset - stream.tell())):
        hasher.update(chunk)


def _find_in_footer(path: Path, text: str) -> int:
    """Return the file offset of the last `text` in the footer, or -1.

    This searches the raw bytes, because a corrupt footer can parse with its metadata missing.
    """
    if path.stat().st_size < _TRAILER_BYTES:
        return -1
    with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        footer_length = int.from_bytes(data[-_TRAILER_BYTES:-4], "little")
        return data.rfind(text.encode(), max(0, len(data) - _TRAILER_BYTES - footer_length))


def _compute_checksum(path: Path, offset: int) -> bytes:
    """Hash the file, except for the checksum's digits at `offset`."""
    hasher = xxhash.xxh3_128()
    with path.open("rb") as stream:
        _update_hash(hasher, stream, offset)
        stream.seek(offset + _DIGIT_COUNT)
        hasher.update(stream.read())
    return hasher.hexdigest().encode()


def has_checksum(path: Path) -> bool:
    """Return whether the footer has a checksum entry, valid or not."""
    return any(_find_in_footer(path, text) >= 0 for text in (_PREFIX, KEY))


def has_valid_checksum(path: Path) -> bool:
    """Hash the file and compare. A format-1 file has no checksum, so it is decoded instead."""
    try:
        if (start := _find_in_footer(path, _PREFIX)) < 0:
            return not has_checksum(path) and migrations.validate_format_1_file(path)
        offset = start + len(_PREFIX)
        with path.open("rb") as stream:
            stream.seek(offset)
            return stream.read(_DIGIT_COUNT) == _compute_checksum(path, offset)
    except (OSError, ValueError, pa.ArrowException):
        return False


def get_file_version(path: Path) -> str:
    """Return a key that changes when the file is written or replaced, but not linked or moved."""
    stat = path.stat()
    return f"{stat.st_ino}:{stat.st_size}:{stat.st_mtime_ns}"


def is_small_table(files: Sequence[Path]) -> bool:
    return sum(path.stat().st_size for path in files if path.exists()) <= MAX_SMALL_TABLE_BYTES


def require_valid_checksums(paths: Sequence[Path], cache_path: Path | None) -> None:
    """Verify `paths` for a reader, without writing to their data directory.

    Args:
        paths: The files to verify.
        cache_path: A `ChecksumVerifier`'s cache, whose file versions are trusted. Other versions
            are hashed once and recorded in the user's cache directory. None hashes every file.

    Raises:
        BookdimError: A file is corrupt.
    """
    if cache_path is None:
        for path in paths:
            if not has_valid_checksum(path):
                raise BookdimError(
                    f"{path} is corrupt: its checksum does not match. `bookdim run` rebuilds it."
                )
        return
    user_cache_path = get_cache_directory() / "verified" / f"{hash_value(cache_path)}.json"
    user_cache_versions = read_json_cache(user_cache_path)
    verified_versions = read_json_cache(cache_path) | user_cache_versions
    pending_paths = {
        version: p for p in paths if (version := get_file_version(p)) not in verified_versions
    }
    if pending_paths:
        require_valid_checksums(list(pending_paths.values()), None)
        with suppress(OSError):
            write_json_cache(
                user_cache_path, user_cache_versions | dict.fromkeys(pending_paths, True)
            )


class ChecksumVerifier:
    """Verifies files for a run, and caches the valid file versions in `cache_path`."""

    def __init__(self, cache_path: Path) -> None:
        self._cache_path = cache_path
        self._valid_versions = set(read_json_cache(cache_path))
        self._saved_versions = set(self._valid_versions)

    def is_valid(self, path: Path, rehash: bool = False) -> bool:
        """Return whether `path` exists and is valid. `rehash` ignores a cached result."""
        if not path.exists():
            return False
        version = get_file_version(path)
        if version in self._valid_versions and not rehash:
            return True
        if not has_valid_checksum(path):
            self._valid_versions.discard(version)
            return False
        if version not in self._valid_versions:
            with suppress(PermissionError):
                flush_to_disk(path)  # otherwise the file might be valid only in the page cache
            self._valid_versions.add(version)
        return True

    def save_cache(self) -> None:
        if self._valid_versions != self._saved_versions:
            write_json_cache(self._cache_path, dict.fromkeys(self._valid_versions, True))
            self._saved_versions = set(self._valid_versions)

    def retain_files(self, paths: Sequence[Path]) -> None:
        """Evict every cached version except the current versions of `paths`, and save."""
        self._valid_versions &= set(map(get_file_version, paths))
        self.save_cache()
