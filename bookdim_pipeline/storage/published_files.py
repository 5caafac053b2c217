"""Ownership of a data directory's tables, report and figures."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from bookdim_pipeline.core.cache_directories import is_writable
from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.migrations import RETIRED_TABLES
from bookdim_pipeline.schemas import SCHEMAS
from bookdim_pipeline.storage.checksums import ChecksumVerifier, has_checksum
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.json_cache import read_json_cache
from bookdim_pipeline.storage.ownership import OwnedFiles
from bookdim_pipeline.storage.tables import FOOTER_KEY

REPORT_FILE = "report.html"
FIGURE_FILES = ("figures/entropy.png", "figures/gems.png")
_SIGNATURES = {".html": b"<title>bookdim report", ".png": b"Software\0Matplotlib"}
_HEADER_BYTES = 4096


class PublishedFiles(OwnedFiles):
    """The files that a run publishes.

    The report and figures are in the manifest. A table needs no entry, because its footer
    identifies it and holds its checksum.
    """

    def __init__(self, data_directory: DataDirectory) -> None:
        super().__init__(
            data_directory.root, data_directory.get_json_cache_path("outputs"), "--out"
        )
        self._data_directory = data_directory
        self._verifier = ChecksumVerifier(data_directory.checksum_cache)
        # A directory that predates the manifest has the hashes only in the report's JSON cache.
        report_cache = read_json_cache(data_directory.get_json_cache_path("report"))
        for name, content_hash in report_cache.get("hashes", {}).items():
            self._hashes.setdefault(name, []).append(content_hash)
        self._recognized_names = {*self._recognize_report_files()}
        self.table_files = list(self._recognize_table_files())

    def _recognize_report_files(self) -> Iterator[str]:
        # Format 1 recorded no hashes, so its figures are identified through its report.
        is_unrecorded = not self._hashes and _has_signature(self.directory / REPORT_FILE)
        for name in (REPORT_FILE, *FIGURE_FILES):
            path = self.directory / name
            if _has_signature(path) and (is_unrecorded or name in self._hashes):
                yield name
            elif name in self._hashes and path.is_file() and not any(_read_header(path)):
                yield name  # empty or zero-filled, as after a power failure

    def _recognize_table_files(self) -> Iterator[Path]:
        """Yield the files with bookdim's footer, and unreadable ones if a run has published here."""
        has_footer_by_path = {
            path: _has_bookdim_footer(path)
            for name in (*SCHEMAS, *RETIRED_TABLES)
            for path in self._data_directory.get_table(name).list_files()
            if path.is_file() and not path.is_symlink()
        }
        has_published = bool(self._hashes) or any(has_footer_by_path.values())
        return (
            path
            for path, has_footer in has_footer_by_path.items()
            if has_footer or (has_footer is None and has_published)
        )

    def is_unmodified(self, name: str) -> bool:
        if name.endswith(".parquet"):
            return self._verifier.is_valid(self.directory / name)
        return super().is_unmodified(name)

    def is_owned(self, name: str) -> bool:
        if name.endswith(".parquet"):
            return self.directory / name in self.table_files
        return super().is_owned(name)

    def require_publishable(self, inputs: Sequence[str]) -> None:
        """Raise BookdimError if publishing would fail, or replace a user's file or an input."""
        for name in (REPORT_FILE, *FIGURE_FILES):
            self.require_replaceable(name)
            self._require_writable_parent(self.directory / name)
        for name, schema in SCHEMAS.items():
            table = self._data_directory.get_table(name)
            if table.path.is_symlink():
                raise BookdimError(
                    f"Refusing to replace the symbolic link {table.path}. Remove it. To store the "
                    f"tables elsewhere, make {table.path.parent} itself a link."
                )
            has_shards = schema.is_sharded and table.path.is_dir()
            for path in table.path.glob("[!.]*.parquet") if has_shards else [table.path]:
                self.require_replaceable(self._data_directory.to_stored_path(path))
        self._require_swappable_tables()
        self._require_separate_inputs(inputs)

    def _require_writable_parent(self, path: Path) -> None:
        parent = path.resolve().parent
        if not is_writable(parent) or (path.is_symlink() and not parent.exists()):
            raise BookdimError(f"Cannot write {path}: {parent} is missing or not writable.")

    def _require_swappable_tables(self) -> None:
        tables_directory = self._data_directory.tables
        self._require_writable_parent(tables_directory)
        target = tables_directory.resolve()
        if os.path.ismount(target) or self.directory.is_relative_to(target):
            raise BookdimError(
                f"A run renames {target} to publish the tables, which is impossible for a mount "
                f"point or a parent of --out. Make {tables_directory} a symbolic link to a subdirectory."
            )

    def _require_separate_inputs(self, inputs: Sequence[str]) -> None:
        output_paths = {self._data_directory.tables.resolve()}
        for path in self.table_files:
            output_paths |= {path.resolve(), path.parent.resolve()}
        for input_path in inputs:
            if Path(input_path).resolve() in output_paths:
                raise BookdimError(
                    f"The input {input_path} is also an output of this run. "
                    "Copy it elsewhere, or choose another directory with --out."
                )


def _read_header(path: Path) -> bytes:
    with path.open("rb") as stream:
        return stream.read(_HEADER_BYTES)


def _has_signature(path: Path) -> bool:
    return path.is_file() and _SIGNATURES[path.suffix] in _read_header(path)


def _has_bookdim_footer(path: Path) -> bool | None:
    """Return None if the file has no readable parquet footer."""
    if has_checksum(path):
        return True
    try:
        return FOOTER_KEY.encode() in (pq.read_metadata(path).metadata or {})
    except (OSError, ValueError, pa.ArrowException):
        return None
