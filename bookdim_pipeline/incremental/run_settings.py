"""The settings of one run: bookdim.toml, and overrides that are saved like a command's options."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.settings.file import load_settings, save_options
from bookdim_pipeline.settings.model import Settings
from bookdim_pipeline.settings.options import merge_options
from bookdim_pipeline.storage.atomic import write_text_atomically
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.json_cache import read_json_cache, write_json_cache


@dataclass(frozen=True)
class RunSettings:
    data_directory: DataDirectory
    shard_count: int  # the number of partitions in the loaded definitions
    overrides: dict[str, Any]
    force: bool
    launch_id: str  # shared by all runs of one backfill
    # See `BuildOptions`. The steps of a run share it, because they share this resource.
    prebuilt_shards: set[tuple[str, int | None]] = field(default_factory=set)

    def load_settings(self) -> Settings:
        settings = load_settings(self.data_directory, self._merge_overrides())
        if settings.shards != self.shard_count:
            raise BookdimError(
                f"shards changed from {self.shard_count} to {settings.shards}. Reload the definitions."
            )
        return settings

    def save_overrides(self) -> None:
        """Save the overrides once for each launch, so that a canceled run can be resumed."""
        if not self.overrides or self._read_backup():
            return
        options = self._merge_overrides() or {}
        path = self.data_directory.settings_file
        if not path.exists():
            save_options(self.data_directory, {})
        write_json_cache(self._backup_path, {self.launch_id: path.read_text("utf-8")})
        save_options(self.data_directory, options)

    def revert_overrides(self) -> None:
        """Restore bookdim.toml, so that the next run does not repeat a rejected setting."""
        if backup := self._read_backup():
            write_text_atomically(self.data_directory.settings_file, backup)

    @property
    def _backup_path(self) -> Path:
        return self.data_directory.get_json_cache_path("settings-backup")

    def _read_backup(self) -> str | None:
        return read_json_cache(self._backup_path).get(self.launch_id)

    def _merge_overrides(self) -> dict[str, Any] | None:
        if not self.overrides:
            return None
        values = dict(self.overrides)
        root = self.data_directory.root
        inputs = [root / Path(path).expanduser() for path in values.pop("inputs", [])]
        return merge_options(self.data_directory, inputs, values.pop("preset", None), values)
