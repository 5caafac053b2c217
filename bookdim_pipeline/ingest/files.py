"""Byte and text access to input files: plain, compressed, or members of a zip archive."""

import codecs
import io
import json
import lzma
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import IO

import pyarrow as pa
from isal.igzip_lib import IsalError
from xopen import xopen

from bookdim_pipeline.core.errors import BookdimError

COMPRESSION_SUFFIXES = {".gz", ".bz2", ".xz", ".zst"}
MAX_LINE_LENGTH = 4 << 20
LINE_TOO_LONG = f"a line is longer than the limit of {MAX_LINE_LENGTH >> 20} MB."
_CORRUPTION_ERRORS = (
    EOFError,
    zlib.error,
    lzma.LZMAError,
    IsalError,
    zipfile.BadZipFile,
    pa.ArrowException,
)


@contextmanager
def add_path_to_errors(path: Path) -> Iterator[None]:
    """Convert errors caused by the file to a BookdimError whose message starts with `path`."""
    try:
        yield
    except BookdimError as error:
        raise type(error)(f"{path}: {error}") from None
    except UnicodeError as error:
        raise BookdimError(
            f"{path}: it is not text in {getattr(error, 'encoding', 'that encoding')}. Name its "
            "encoding with --encoding, such as cp1251, gbk or shift_jis."
        ) from None
    except (*_CORRUPTION_ERRORS, OSError) as error:  # type: ignore[misc]
        if isinstance(error, FileNotFoundError | PermissionError | IsADirectoryError):
            raise BookdimError(f"{path}: {error.strerror}.") from None
        if getattr(error, "errno", None):  # An operating system error is not caused by the file.
            raise
        raise BookdimError(f"{path}: it is truncated or damaged ({error}).") from None


def reject_lfs_pointer(head: bytes) -> None:
    """Raise BookdimError if `head`, the start of a file, is a Git LFS pointer."""
    if head.startswith(b"version https://git-lfs."):
        raise BookdimError(
            "it is a Git LFS pointer, not the data. Run `git lfs pull` in its repository."
        )


def strip_compression_suffix(path: Path) -> Path:
    """Return the file name without its compression suffix."""
    return Path(path.stem if path.suffix.lower() in COMPRESSION_SUFFIXES else path.name)


def normalize_file_name(path: Path) -> str:
    return strip_compression_suffix(path).name.lower()


def get_title_from_file_name(path: Path) -> str:
    return strip_compression_suffix(path).stem.replace("_", " ")


def is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and path.is_file()


def get_disk_path(path: Path) -> Path:
    """Return the archive that contains `path`, or `path` itself."""
    return next(filter(is_archive, path.parents), path) if ".zip" in str(path).lower() else path


def stat_file(path: Path) -> os.stat_result:
    return get_disk_path(path).stat()


def list_archive_members(archive: Path) -> list[Path]:
    """List the files in `archive` as paths below it, as if it were a directory."""
    with add_path_to_errors(archive), archive.open("rb") as stream:
        reject_lfs_pointer(stream.read(100))
        names = _open_archive(archive, archive.stat().st_mtime_ns).namelist()
    return sorted(archive / name.lstrip("/") for name in names if not name.endswith("/"))


@lru_cache(maxsize=8)
def _open_archive(archive: Path, mtime_ns: int) -> zipfile.ZipFile:
    return zipfile.ZipFile(archive)


def open_bytes(path: Path) -> IO[bytes]:
    if (archive := get_disk_path(path)) == path:
        return path.open("rb")
    try:
        return _open_archive(archive, stat_file(path).st_mtime_ns).open(
            path.relative_to(archive).as_posix()
        )
    except (RuntimeError, KeyError) as error:  # Encrypted, or an unsupported compression method.
        raise BookdimError(f"it cannot be read in its archive. Unpack it ({error}).") from None


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[IO[str]]:
    """Open `path` as text. An empty `encoding` reads UTF-16, or UTF-8 mixed with Windows-1252."""
    with open_bytes(path) as raw_stream, xopen(raw_stream, "rb", threads=0) as stream:
        detected_encoding = json.detect_encoding(stream.peek(4)[:4])  # type: ignore[attr-defined]
        errors = "strict" if encoding or "utf-8" not in detected_encoding else "bookdim-western"
        yield io.TextIOWrapper(stream, encoding or detected_encoding, errors)


def _decode_as_cp1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    window = error.object[error.start : error.start + 6]
    if (
        len(window) == 6
        and min(window) > 127
        and window.decode(errors="replace").count("\ufffd") > 2
    ):
        raise error  # Six consecutive non-ASCII bytes indicate a non-Latin script.
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("bookdim-western", _decode_as_cp1252)


def iter_line_blocks(path: Path, encoding: str, size: int = 1 << 18) -> Iterator[str]:
    """Yield blocks of complete lines, each of about `size` characters."""
    with open_text(path, encoding) as text_stream:
        while block := text_stream.read(size):
            line_remainder = text_stream.readline(MAX_LINE_LENGTH)
            if len(line_remainder) == MAX_LINE_LENGTH:
                raise BookdimError(LINE_TOO_LONG)
            yield block + line_remainder


def copy_as_utf8(path: Path, encoding: str, target: Path) -> Path:
    """Copy `path` to `target` as UTF-8 with LF line endings, for DuckDB's readers."""
    with open_text(path, encoding) as text_stream, target.open("wb") as target_stream:
        while block := text_stream.read(1 << 20):
            target_stream.write(block.encode())
    return target
