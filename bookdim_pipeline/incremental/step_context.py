"""The `context` parameter of a step function."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from bookdim_pipeline.core import progress
from bookdim_pipeline.core.budget import NO_BUDGET, Budget, parse_duration
from bookdim_pipeline.incremental.deferral import estimate_deferrable_seconds, should_defer_ratings
from bookdim_pipeline.incremental.graph import BRANCHES, Step
from bookdim_pipeline.incremental.staleness import Shard, StalenessResolver
from bookdim_pipeline.storage.duckdb_utils import Connection, connect_duckdb
from bookdim_pipeline.storage.table_writer import Query
from bookdim_pipeline.storage.tables import Table


class StepContext:
    """A step's scratch directory, DuckDB connection, shards to build and time budget.

    None of these may change the step's result, except that `budget` may leave it partial.
    """

    def __init__(
        self,
        state: StalenessResolver,
        step: Step,
        shards: Sequence[Shard],
        forced_shards: Sequence[Shard],
        started_at: float,
        builds_all_steps: bool = False,
    ) -> None:
        self.data_directory = state.data_directory
        self.inputs = state.inputs
        self.model_location = state.settings.model
        self.shard_count = state.settings.shards
        self.shards = [shard for shard in shards if shard is not None]  # the shards to build
        self.forced_shards = forced_shards  # these must not use cached data
        self._started_at = started_at  # the start of the run
        self._builds_all_steps = builds_all_steps
        self._state = state
        self._step = step

    @cached_property
    def budget(self) -> Budget | None:
        settings = self._state.settings
        if settings.budget == NO_BUDGET:
            return None
        seconds = parse_duration(settings.budget)
        deferrable_seconds = estimate_deferrable_seconds(self._state)
        has_topics = settings.topic_books > 0
        book_count = self._state.get_metadata("books").row_count
        return Budget(
            self._started_at,
            seconds,
            settings.draw_size,
            has_topics,
            deferrable_seconds,
            book_count,
        )

    def should_defer_ratings(self) -> bool:
        return self._builds_all_steps and should_defer_ratings(self._state, self.budget)

    @property
    def step_hash(self) -> str:
        """A hash of the step's code version and config. A reused result must have the same one."""
        return self._state.get_step_hash(self._step)

    @property
    def skip_reasons(self) -> dict[str, str | None]:
        """By branch, why this run skips it, or None if it runs."""
        return {branch: self._state.get_skip_reason(branch) for branch in BRANCHES}

    @property
    def scratch(self) -> Path:
        """The step's own temporary directory, which is deleted when the step ends."""
        directory = self.data_directory.scratch / self._step.name
        directory.mkdir(parents=True, exist_ok=True)
        return directory

    @cached_property
    def connection(self) -> Connection:
        return connect_duckdb(self.scratch, self._state.settings.memory_gb)

    def build_query(self, sql: str, is_sorted: bool = False) -> Query:
        return Query(self.connection, sql, is_sorted)

    def close_connection(self) -> None:
        """Release DuckDB's memory. The next use of `connection` opens a new one."""
        if "connection" in vars(self):
            self.connection.close()
            del self.connection

    def iter_shards(self) -> Iterator[int]:
        for completed_count, shard in enumerate(self.shards):
            progress.report_progress(self._step.name, completed_count, len(self.shards))
            yield shard

    def get_cache_key(self, shard: Shard = None) -> str:
        return self._state.get_cache_key(self._step, shard)

    def list_previous_results(self, shard: Shard = None, name: str | None = None) -> list[Table]:
        """Return this step's unpublished and published tables, if `shard` is valid and not forced.

        `name` selects a table of the step's `also_writes` instead of its main table.
        """
        if shard in self.forced_shards:
            return []
        name = name or self._step.name
        tables = [
            self._state.get_table(name),
            self.data_directory.get_table(name),
        ]
        return [table for table in tables if self._state.verifier.is_valid(table.get_file(shard))]
