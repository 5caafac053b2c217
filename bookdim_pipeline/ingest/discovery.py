"""List the files in the inputs and the inbox, and select those to read."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.ingest.column_scoring import normalize_name
from bookdim_pipeline.ingest.config import ReadingConfig
from bookdim_pipeline.ingest.file_versions import FileTimestamps, find_replaced_files
from bookdim_pipeline.ingest.files import (
    is_archive,
    list_archive_members,
    normalize_file_name,
    stat_file,
    strip_compression_suffix,
)
from bookdim_pipeline.ingest.format_detection import (
    InputFile,
    UnrecognizedTableError,
    detect_format,
)
from bookdim_pipeline.ingest.input_set import derive_readers, derive_titles, validate_input_set

TABLE_SUFFIXES = {
    ".csv", ".tsv", ".tab", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx", ".xls", ".ods"
}  # fmt: skip
POSSIBLE_TABLE_SUFFIXES = {".txt", ".dat", ""}
ARCHIVE_SUFFIXES = {".tar", ".tgz", ".7z"}
HIDDEN_PREFIXES = (".", "~$", "__MACOSX")
NOT_A_TABLE = "not a table"
PARTIAL_FILE_SUFFIXES = (".part", ".partial", ".crdownload", ".download", ".tmp")
INTERACTION_FILE_NAME = re.compile("review|rating", re.IGNORECASE)
# Normalized names of columns that only the output of top, recommend or paper has.
RESULT_COLUMNS = {"appeallow", "entropylow", "entropyadjusted", "becauseyouliked", "embeddedtext"}


@dataclass(frozen=True)
class DiscoveredInputs:
    files: list[InputFile]  # oldest first within a kind
    ignored: dict[Path, str]  # path -> reason


def list_input_files(directory: Path) -> list[Path]:
    """List `directory` recursively, skipping hidden files and bookdim's output."""
    if is_archive(directory):
        member_paths = list_archive_members(directory)
        return [
            p
            for p in member_paths
            if not any(n.startswith(HIDDEN_PREFIXES) for n in p.relative_to(directory).parts)
        ]
    paths = []
    for path in sorted(directory.iterdir()) if directory.is_dir() else []:
        if path.name.startswith(HIDDEN_PREFIXES) or (path / "bookdim.toml").exists():
            continue
        if path.name in ("tables", "inbox") and (directory / "bookdim.toml").exists():
            continue
        paths += list_input_files(path) if path.is_dir() or is_archive(path) else [path]
    return paths


def discover_inputs(
    inputs: Sequence[str],
    inbox: Path,
    config: ReadingConfig,
    get_timestamps: Callable[[Path], FileTimestamps],
) -> DiscoveredInputs:
    """Detect the format of each file. Raise BookdimError if the files cannot be read as a set."""
    collector = InputCollector(inbox, config, get_timestamps)
    for root in map(Path, inputs):
        collector.add_input(root)
    collector.add_directory(inbox)
    collector.drop_saved_results()
    collector.reject_unrecognized_interactions()
    files = derive_titles(list(collector.files.values()), config.columns.get("title") == "")
    replacements = find_replaced_files(files, inbox, collector.dump_roots, get_timestamps)
    collector.ignored |= {path: f"replaced by {newer}" for path, newer in replacements.items()}
    files = derive_readers([file for file in files if file.path not in collector.ignored])
    validate_input_set(files, config)
    files.sort(key=lambda file: (file.kind, stat_file(file.path).st_mtime_ns))
    return DiscoveredInputs(files, collector.ignored)


class InputCollector:
    """Accumulates the recognized, unrecognized and ignored files of all inputs."""

    def __init__(
        self, inbox: Path, config: ReadingConfig, get_timestamps: Callable[[Path], FileTimestamps]
    ):
        self.inbox = inbox
        self.config = config
        self.get_timestamps = get_timestamps
        self.files: dict[Path, InputFile] = {}
        self.unrecognized_tables: dict[Path, UnrecognizedTableError] = {}
        self.ignored: dict[Path, str] = {}
        self.dump_roots: dict[Path, Path] = {}  # file -> its input or inbox subdirectory

    def add_input(self, root: Path) -> None:
        if not root.is_dir() and not is_archive(root):
            self.files[root] = detect_format(root, self.config)
            self.dump_roots[root] = root
            return
        self.add_directory(root)
        if not any(path.is_relative_to(root) for path in self.files):
            errors = [
                error
                for path, error in self.unrecognized_tables.items()
                if path.is_relative_to(root)
            ]
            reason = "holds no table (CSV, TSV, JSON, parquet or xlsx). Unpack any archive but zip."
            raise errors[-1] if errors else BookdimError(f"{root} {reason}")

    def add_directory(self, root: Path) -> None:
        for path in list_input_files(root):
            top_level_path = root / path.relative_to(root).parts[0]
            self.dump_roots[path] = (
                top_level_path if root == self.inbox and top_level_path != path else root
            )
            suffix = strip_compression_suffix(path).suffix.lower()
            if suffix not in TABLE_SUFFIXES | POSSIBLE_TABLE_SUFFIXES:
                self.ignored[path] = (
                    "an archive: unpack it" if suffix in ARCHIVE_SUFFIXES else NOT_A_TABLE
                )
                continue
            try:
                self.files[path] = detect_format(path, self.config)
            except BookdimError as error:
                if suffix in TABLE_SUFFIXES:
                    if not isinstance(error, UnrecognizedTableError):
                        raise
                    self.unrecognized_tables[path] = error
                self.ignored[path] = str(error).removeprefix(f"{path}: ").partition("\n")[0]

    def reject_unrecognized_interactions(self) -> None:
        """Raise for an unrecognized table that may hold reviews or ratings, and ignore the rest."""
        interaction_files = [file for file in self.files.values() if file.layout.role == "opinions"]
        for path, error in self.unrecognized_tables.items():
            same_name_files = [
                other_path
                for other_path in self.files
                if normalize_file_name(other_path) == normalize_file_name(path)
            ]
            if any(self._is_from_earlier_dump(path, other_path) for other_path in same_name_files):
                self.ignored[path] = "replaced by a later dump's file"
            elif not interaction_files or INTERACTION_FILE_NAME.search(path.name):
                raise error
            elif path.is_relative_to(self.inbox) and self._may_supersede(
                path, same_name_files, interaction_files
            ):
                raise UnrecognizedTableError(
                    f"{error} If it is not wanted, take it out of the inbox."
                )

    def _may_supersede(
        self, path: Path, same_name_files: list[Path], interaction_files: list[InputFile]
    ) -> bool:
        """Return whether a file of the same name, all reviews or all ratings predate `path`."""
        kinds = {file.kind for file in interaction_files}
        groups = [[file.path for file in interaction_files if file.kind == kind] for kind in kinds]
        return any(
            all(self._is_from_earlier_dump(other_path, path) for other_path in group)
            for group in [*groups, *([same_name_file] for same_name_file in same_name_files)]
        )

    def _is_from_earlier_dump(self, path: Path, other_path: Path) -> bool:
        path_timestamps, other_timestamps = map(self.get_timestamps, (path, other_path))
        if self.dump_roots[path] == self.dump_roots[other_path]:
            # Each top-level file of the inbox is a separate dump.
            return (
                self.dump_roots[path] == self.inbox
                and path_timestamps.first_seen < other_timestamps.first_seen
            )
        if path_timestamps.first_seen == other_timestamps.first_seen:
            is_in_inbox = [candidate.is_relative_to(self.inbox) for candidate in (path, other_path)]
            if is_in_inbox[0] != is_in_inbox[1]:
                return is_in_inbox[1]
        return path_timestamps < other_timestamps

    def drop_saved_results(self) -> None:
        """Ignore the saved output of bookdim commands, unless it is the only data."""
        result_paths = {
            path
            for path, file in self.files.items()
            if not file.has_field("user_id")
            and RESULT_COLUMNS & {*map(normalize_name, file.header)}
        }
        other_files = {path: file for path, file in self.files.items() if path not in result_paths}
        if any(file.layout.role == "opinions" for file in other_files.values()):
            self.files = other_files
            self.ignored |= dict.fromkeys(sorted(result_paths), "a list that bookdim wrote")
