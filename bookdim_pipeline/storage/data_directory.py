"""The paths in a data directory."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.storage.settings_file import read_settings_file

if TYPE_CHECKING:
    from filelock import BaseFileLock

    from bookdim_pipeline.storage.tables import Table

DEFAULT_DATA_DIRECTORY = Path("bookdim-data")
DATA_DIRECTORY_VARIABLE = "BOOKDIM_OUT"


@dataclass(frozen=True)
class DataDirectory:
    root: Path

    @classmethod
    def from_path(cls, path: str | Path) -> "DataDirectory":
        """Resolve `path`. Raise BookdimError for a file, or for an unreadable format version."""
        directory = cls(Path(path).expanduser().resolve())
        if directory.root.is_file():
            raise BookdimError(
                f"{directory.root} is a file. The data directory must be a directory."
            )
        read_settings_file(directory.settings_file)
        return directory

    @property
    def settings_file(self) -> Path:
        return self.root / "bookdim.toml"

    @property
    def inbox(self) -> Path:
        return self.root / "inbox"

    @property
    def report(self) -> Path:
        return self.root / "report.html"

    @property
    def internal_directory(self) -> Path:
        return self.root / ".bookdim"

    @property
    def vectors(self) -> Path:
        return self.internal_directory / "vectors"

    @property
    def topics(self) -> Path:
        """The cache of topics that queries computed on demand."""
        return self.internal_directory / "topics"

    @property
    def tables(self) -> Path:
        return self.root / "tables"

    @property
    def figures(self) -> Path:
        return self.root / "figures"

    @property
    def staged(self) -> Path:
        """The parsed input files, as parquet."""
        return self.internal_directory / "staged"

    @property
    def unpublished(self) -> Path:
        """The tables that a run has built but not yet published."""
        return self.internal_directory / "unpublished"

    @property
    def scratch(self) -> Path:
        return self.internal_directory / "scratch"

    @property
    def dagster_home(self) -> Path:
        return self.internal_directory / "dagster"

    @property
    def checksum_cache(self) -> Path:
        """The file versions whose checksums a run has verified."""
        return self.get_json_cache_path("intact")

    def get_json_cache_path(self, name: str) -> Path:
        return self.internal_directory / "notes" / f"{name}.json"

    def to_stored_path(self, path: Path) -> str:
        """Make `path` relative if it is inside `root`, so that the directory can be moved."""
        return str(path.relative_to(self.root) if path.is_relative_to(self.root) else path)

    def get_table(self, name: str) -> "Table":
        """Return the published table, which verifies its checksums whenever it is read."""
        from bookdim_pipeline.storage.tables import Table

        return Table(name, self.tables / f"{name}.parquet", checksum_cache=self.checksum_cache)

    def require_table(self, name: str) -> "Table":
        """Return the published table. Raise BookdimError if it is missing or was deferred."""
        from bookdim_pipeline.schemas.metadata import TableAttributes
        from bookdim_pipeline.storage.tables import read_metadata

        table = self.get_table(name)
        if not table.path.exists():
            raise BookdimError(f"{self.root} has no {name} table. `bookdim run INPUT` builds it.")
        if read_metadata(table.path).get_attributes(TableAttributes).is_deferred:
            raise BookdimError(
                f"The time budget left the {name} table for a later run. `bookdim run` builds it."
            )
        return table

    def get_lock(self, name: str) -> "BaseFileLock":
        from filelock import FileLock

        return FileLock(self.internal_directory / f"{name}.lock")
