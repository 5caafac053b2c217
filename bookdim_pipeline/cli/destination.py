"""The destination of a list command's result: stdout, or the file that --output names."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bookdim_pipeline.core.cache_directories import get_cache_directory, is_writable
from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.core.hashing import hash_file, hash_value
from bookdim_pipeline.storage.atomic import write_atomically
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.json_cache import read_json_cache, write_json_cache

FORMAT_BY_SUFFIX = {".csv": "csv", ".json": "json", ".xlsx": "xlsx"}


@dataclass(frozen=True)
class Destination:
    """An output format and a resolved file path. Without a path, the output goes to stdout."""

    format: str
    path: Path | None = None

    def write(self, content: bytes) -> None:
        """Write `content`. A file is replaced atomically, and its content hash is recorded."""
        if self.path is None:
            sys.stdout.buffer.write(content)
            return
        _require_replaceable(self.path)  # The file may have changed while the query ran.
        try:
            with write_atomically(self.path) as temp_path:
                temp_path.write_bytes(content)
                content_hash = hash_file(temp_path)
        except OSError as error:
            raise BookdimError(
                f"Cannot write --output {self.path}: {error.strerror}. Close any program that has "
                "the file open, or choose another path."
            ) from None
        write_json_cache(_get_export_record_path(self.path), {"content_hash": content_hash})


def resolve_destination(
    output_format: str | None,
    output_path: Path | None,
    data_directories: Sequence[DataDirectory],
    input_path: Path | None = None,
) -> Destination:
    """Validate --format and --output for a command that reads `data_directories` and `input_path`.

    Raises:
        BookdimError: The suffix is unknown or contradicts `output_format`, or `output_path` may
            not be written.
    """
    if output_path is None:
        if output_format == "xlsx" and sys.stdout.isatty():
            raise BookdimError("--format xlsx cannot write to a terminal. Add --output FILE.xlsx.")
        return Destination(output_format or "table")
    suffix_format = FORMAT_BY_SUFFIX.get(output_path.suffix.lower())
    if suffix_format is None:
        raise BookdimError(
            f"--output {output_path} must end in one of {', '.join(FORMAT_BY_SUFFIX)}, "
            "because the suffix selects the format."
        )
    if output_format not in (None, suffix_format):
        raise BookdimError(
            f"--format {output_format} conflicts with the suffix of --output {output_path}. "
            "Omit --format, or change the suffix."
        )
    path = output_path.expanduser().resolve()
    if input_path and input_path.exists() and path.exists() and path.samefile(input_path):
        raise BookdimError(f"--output {path} is an input of this command. Choose another path.")
    for data_directory in data_directories:
        _require_outside_managed_directories(path, data_directory)
    if not (path.parent.is_dir() and is_writable(path.parent)):
        raise BookdimError(
            f"Cannot write --output {path}: {path.parent} is not a writable directory. "
            "Create it, or choose another path."
        )
    _require_replaceable(path)
    return Destination(suffix_format, path)


def _require_outside_managed_directories(path: Path, data_directory: DataDirectory) -> None:
    """Reject a `path` in a subdirectory that runs write to or read their inputs from."""
    for directory in (
        data_directory.tables,
        data_directory.figures,
        data_directory.inbox,
        data_directory.internal_directory,
    ):
        if path.is_relative_to(directory.resolve()):
            raise BookdimError(
                f"--output {path} is inside {directory}, which `bookdim run` manages. "
                "Choose another directory."
            )


def _require_replaceable(path: Path) -> None:
    """Reject an existing `path` unless its content is what --output last wrote there."""
    if not path.exists():
        return
    recorded_hash = read_json_cache(_get_export_record_path(path)).get("content_hash")
    if not (recorded_hash and path.is_file() and hash_file(path) == recorded_hash):
        reason_text = "has changed since bookdim wrote it" if recorded_hash else "already exists"
        raise BookdimError(
            f"--output {path} {reason_text}, and bookdim replaces only its own unmodified exports. "
            "Move or delete it, or choose another path."
        )


def _get_export_record_path(path: Path) -> Path:
    """Return a path in the user's cache, because the data directory may be read-only."""
    return get_cache_directory() / "exports" / f"{hash_value(str(path))}.json"
