"""Staleness of the tables in a data directory.

The cache key of a table or shard is a hash of its step's code version, its config and the content
of its inputs. It is current if its inputs are current, its checksum is valid and its footer has the
expected cache key. A table that is rebuilt with the same content leaves its descendants current.
"""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from bookdim_pipeline import __version__
from bookdim_pipeline.core.config import Config
from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.core.hashing import hash_value
from bookdim_pipeline.embedding.model_files import hash_model_directory
from bookdim_pipeline.incremental.graph import DUMP, REPORT, Graph, Step
from bookdim_pipeline.incremental.input_fingerprints import InputFingerprints
from bookdim_pipeline.incremental.integrity import is_report_valid
from bookdim_pipeline.schemas import SCHEMAS
from bookdim_pipeline.schemas.metadata import DumpAttributes, TableMetadata
from bookdim_pipeline.settings.model import Settings
from bookdim_pipeline.storage.checksums import ChecksumVerifier
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.json_cache import read_json_cache, write_json_cache
from bookdim_pipeline.storage.tables import Table, get_shard_path, read_metadata

Shard = int | None  # None for a table that is not sharded


def get_latest_table(data_directory: DataDirectory, name: str, shards: int) -> Table:
    """Return a handle that reads the unpublished files if they exist, else the published ones."""
    is_sharded = name in SCHEMAS and SCHEMAS[name].is_sharded
    path = data_directory.get_table(name).path
    return Table(name, path, data_directory.unpublished / path.name, shards if is_sharded else None)


def dump_config(config: Config) -> dict[str, Any]:
    """Return the values of `config`, with a local model's path replaced by its content hash."""
    values = config.model_dump()
    if "model" in values:
        values["model"] = hash_model_directory(values["model"]) or values["model"]
    return values


class StalenessResolver:
    """Resolves which tables are current. Call `clear_memos` before reusing it after a step."""

    def __init__(self, data_directory: DataDirectory, settings: Settings, graph: Graph) -> None:
        self.data_directory = data_directory
        self.settings = settings
        self.graph = graph
        self.inputs = InputFingerprints(data_directory, settings)
        self._step_hashes: dict[str, str] = {}
        self._cache_keys: dict[tuple[str, Shard], str] = {}
        self._input_hashes: dict[tuple[str, Shard], str] = {}
        self._metadata_by_path: dict[Path, TableMetadata] = {}
        self._is_branch_current: dict[str, bool] = {}

    def clear_memos(self) -> None:
        self._cache_keys.clear()
        self._input_hashes.clear()
        self._metadata_by_path.clear()
        self._is_branch_current.clear()

    @cached_property
    def verifier(self) -> ChecksumVerifier:
        return ChecksumVerifier(self.data_directory.get_json_cache_path("intact"))

    def get_table(self, name: str) -> Table:
        return get_latest_table(self.data_directory, name, self.settings.shards)

    def get_pending_path(self, name: str, shard: Shard) -> Path:
        """Return the path that holds a table or shard from its build until it is published."""
        file_name = self.get_table(name).path.name
        return get_shard_path(self.data_directory.unpublished / file_name, shard)

    def list_shards(self, step: Step) -> Sequence[Shard]:
        return range(self.settings.shards) if step.is_sharded else [None]

    def get_metadata(self, table: str, shard: Shard = None) -> TableMetadata:
        if table == REPORT:
            return TableMetadata.from_footer(
                read_json_cache(self.data_directory.get_json_cache_path(REPORT)).get("stamp", {})
            )
        return self._read_valid_metadata(self.get_table(table).get_file(shard))

    def _read_valid_metadata(self, path: Path) -> TableMetadata:
        if path not in self._metadata_by_path:
            self._metadata_by_path[path] = (
                read_metadata(path) if self.verifier.is_valid(path) else TableMetadata()
            )
        return self._metadata_by_path[path]

    def get_step_hash(self, step: Step) -> str:
        """Return a hash of the step's code version and config."""
        if step.name not in self._step_hashes:
            config = step.config and dump_config(self.settings.extract_config(step.config))
            self._step_hashes[step.name] = hash_value(
                [__version__, step.name, step.code_version, config]
            )
        return self._step_hashes[step.name]

    def get_lineage_hash(self, step: Step) -> str:
        """Return a hash of the code versions and configs of `step` and its ancestors."""
        return hash_value([*map(self.get_step_hash, (*self.graph.list_ancestors(step), step))])

    def get_cache_key(self, step: Step, shard: Shard = None) -> str:
        if (step.name, shard) not in self._cache_keys:
            input_files = [
                (table, input_shard)
                for table in self.list_available_parents(step)
                for input_shard in self.list_input_shards(table, [shard])
            ]
            key_components: list[Any] = [self.get_step_hash(step)]
            key_components += [self._get_input_hash(*file) for file in input_files]
            if self.graph.depends_on_branches(step):
                # A content hash omits the counts of dropped rows, which only these steps read.
                key_components += [self.get_metadata(*file).counts for file in input_files]
            if step.is_sharded:
                key_components.append(self.settings.shards)
            if step.is_evaluation:
                key_components.append(self.settings.reevaluation_fraction)
            if step.name == DUMP:
                key_components.append(self.inputs.content_and_path_hash)
            self._cache_keys[step.name, shard] = hash_value(key_components)
        return self._cache_keys[step.name, shard]

    def _get_input_hash(self, table: str, shard: Shard) -> str:
        """Return the content hash of a current file, or else a value that no child was built from."""
        if (table, shard) not in self._input_hashes:
            step = self.graph[table]
            # Later steps use the dump as it was staged, even if the input files have changed since.
            is_usable = step.name == DUMP or not self.list_stale_shards(step, [shard])
            content_hash = self.get_metadata(table, shard).content_hash if is_usable else "stale"
            self._input_hashes[table, shard] = content_hash
        return self._input_hashes[table, shard]

    def list_available_parents(self, step: Step) -> list[str]:
        """Return the step's parents, except those of another branch that is not current."""
        return [
            table
            for table in self.graph.list_parents(step)
            if (branch := self.graph[table].branch) in (None, step.branch)
            or self.has_branch(branch)
        ]

    def has_branch(self, branch: str | None) -> bool:
        if str(branch) not in self._is_branch_current:
            steps = [step for step in self.graph if step.branch == branch]
            self._is_branch_current[str(branch)] = all(map(self.is_current, steps))
        return self._is_branch_current[str(branch)]

    def list_input_shards(self, table: str, output_shards: Sequence[Shard]) -> Sequence[Shard]:
        """Return the shards of `table` that a step reads to build its `output_shards`."""
        writer = self.graph[table]
        return (
            output_shards
            if writer.is_sharded and None not in output_shards
            else self.list_shards(writer)
        )

    def is_current(self, step: Step) -> bool:
        return not self.list_stale_shards(step, self.list_shards(step))

    def list_stale_shards(self, step: Step, shards: Sequence[Shard]) -> list[Shard]:
        if step.name == REPORT and not is_report_valid(self.data_directory):
            return [None]
        return [
            shard
            for shard in shards
            if not all(
                self._is_metadata_current(step, shard, self.get_metadata(table, shard))
                for table in step.writes
            )
        ]

    def is_current_as_published(self, step: Step, shard: Shard) -> bool:
        paths = (self.data_directory.get_table(table).get_file(shard) for table in step.writes)
        return all(
            self._is_metadata_current(step, shard, self._read_valid_metadata(path))
            for path in paths
        )

    def _is_metadata_current(self, step: Step, shard: Shard, metadata: TableMetadata) -> bool:
        return metadata.cache_key == self.get_cache_key(step, shard) and all(
            (self.data_directory.staged / name).exists()
            for name in metadata.get_attributes(DumpAttributes).staged_files
        )

    def require_inputs(self, step: Step, shards: Sequence[Shard]) -> None:
        """Raise `BookdimError` if an input of these `shards` of `step` is missing or stale."""
        stale_shards: list[Shard]
        for table in step.reads:
            if self.graph[table].name == DUMP:
                stale_shards = [] if self.get_metadata(table).content_hash else [None]
            elif self.get_skip_reason(self.graph[table].branch):
                stale_shards = []
            else:
                stale_shards = self.list_stale_shards(
                    self.graph[table], self.list_input_shards(table, shards)
                )
            _raise_if_stale(step, table, stale_shards)
        if self.graph.depends_on_branches(step):
            for branch_step in self.graph:
                if branch_step.branch and not self.get_skip_reason(branch_step.branch):
                    _raise_if_stale(
                        step,
                        branch_step.name,
                        self.list_stale_shards(branch_step, self.list_shards(branch_step)),
                    )

    def get_skip_reason(self, branch: str | None) -> str | None:
        """Return why `branch` is skipped (the `only` setting, or too little data), or None."""
        if branch is None or branch == self.settings.only:
            return None
        if self.settings.only != "both":
            return f"only {self.settings.only} was asked for"
        marker = read_json_cache(self.data_directory.get_json_cache_path(f"no-{branch}"))
        is_valid = (
            marker
            and marker["version"] == __version__
            and marker["recipe"] == self._get_skip_key(self.graph[marker["step"]])
        )
        return marker["reason"] if is_valid else None

    def skip_branch(self, step: Step, reason: str) -> None:
        """Record that the step's branch is skipped for as long as its skip key is unchanged."""
        marker = {"step": step.name, "recipe": self._get_skip_key(step), "reason": reason}
        write_json_cache(
            self.data_directory.get_json_cache_path(f"no-{step.branch}"),
            marker | {"version": __version__},
        )

    def _get_skip_key(self, step: Step) -> str:
        """Return a key of `step` that needs no table of its branch, since a skip discards them."""
        shared_tables = [
            table
            for ancestor in (*self.graph.list_ancestors(step), step)
            for table in ancestor.reads
            if ancestor.branch and not self.graph[table].branch
        ]
        input_hashes = [self._get_input_hash(table, None) for table in shared_tables]
        return hash_value([self.get_lineage_hash(step), input_hashes])


def _raise_if_stale(step: Step, table: str, stale_shards: Sequence[Shard]) -> None:
    if not stale_shards:
        return
    if None not in stale_shards:
        table = f"shard {', '.join(f'{shard:02d}' for shard in stale_shards)} of {table}"
    raise BookdimError(
        f"{step.name} cannot be built: {table} is missing or out of date. "
        "Run `bookdim run`, or launch the refresh job."
    )
