"""The input files of a data directory, with their content hashes and first-seen times."""

import time
from functools import cached_property
from pathlib import Path
from typing import Any

from bookdim_pipeline.core.hashing import hash_stream, hash_value
from bookdim_pipeline.ingest import files
from bookdim_pipeline.ingest.config import ReadingConfig
from bookdim_pipeline.ingest.discovery import DiscoveredInputs, FileTimestamps, discover_inputs
from bookdim_pipeline.settings.model import Settings
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.json_cache import read_json_cache, write_json_cache


class InputFingerprints:
    """Discovers and hashes the inputs. A file is hashed again only if its `stat` has changed."""

    def __init__(self, data_directory: DataDirectory, settings: Settings) -> None:
        self._data_directory = data_directory
        self._cache_path = data_directory.get_json_cache_path("inputs")
        self._paths = settings.inputs
        self._config = settings.extract_config(ReadingConfig)
        self._now = time.time()
        self._entries: dict[str, dict[str, Any]] = {}

    @cached_property
    def discovered(self) -> DiscoveredInputs:
        inbox = self._data_directory.inbox
        inputs = discover_inputs(self._paths, inbox, self._config, self._get_timestamps)
        for file in inputs.files:
            self._get_entry(file.path)
        # `bookdim plan` must not create files in a data directory that has no settings file yet.
        if self._entries != self._cached_entries and self._data_directory.settings_file.exists():
            write_json_cache(self._cache_path, self._entries)
        return inputs

    def get_fingerprint(self, path: Path) -> str:
        """Return a hash of the file's bytes."""
        return str(self._get_entry(path)["fingerprint"])

    @property
    def content_hash(self) -> str:
        """A hash of the files' names, bytes and parsing options, but not their directories."""
        file_entries = [
            (file.path.name, self.get_fingerprint(file.path), file.reader)
            for file in self.discovered.files
        ]
        return hash_value([file_entries, self._config.model_dump()])

    @property
    def content_and_path_hash(self) -> str:
        """A hash of `content_hash` and the paths of all files, including the ignored ones."""
        paths = [*(file.path for file in self.discovered.files), *self.discovered.ignored]
        return hash_value([self.content_hash, [*map(self._data_directory.to_stored_path, paths)]])

    def _get_timestamps(self, path: Path) -> FileTimestamps:
        first_seen = self._get_entry(path)["first_seen"]
        return FileTimestamps(first_seen, files.stat_file(path).st_mtime_ns)

    @cached_property
    def _cached_entries(self) -> dict[str, Any]:
        return read_json_cache(self._cache_path)

    @cached_property
    def _moved_first_seen(self) -> dict[str, float]:
        """The first-seen time, by fingerprint, of each cached file whose path no longer exists."""
        return {
            entry["fingerprint"]: entry["first_seen"]
            for stored_path, entry in self._cached_entries.items()
            if not files.get_disk_path(self._data_directory.root / stored_path).exists()
        }

    def _get_entry(self, path: Path) -> dict[str, Any]:
        stored_path = self._data_directory.to_stored_path(path)
        if stored_path not in self._entries:
            with files.add_path_to_errors(path):
                cached_entry = self._cached_entries.get(stored_path, {})
                self._entries[stored_path] = self._update_entry(path, cached_entry)
        return self._entries[stored_path]

    def _update_entry(self, path: Path, cached_entry: dict[str, Any]) -> dict[str, Any]:
        stat = files.stat_file(path)
        # On Windows, st_ctime is the creation time, which NTFS preserves for a file that
        # replaces another. There, st_ino reveals a replacement of equal size and mtime.
        version = [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino]
        if cached_entry.get("version") == version:
            return cached_entry
        with files.open_bytes(path) as stream:
            fingerprint = hash_stream(stream)
        # Only new content resets the first-seen time; chmod, touch and mv do not.
        if cached_entry.get("fingerprint") == fingerprint:
            first_seen = cached_entry["first_seen"]
        else:
            first_seen = self._moved_first_seen.get(fingerprint, self._now)
        return {"version": version, "fingerprint": fingerprint, "first_seen": first_seen}
