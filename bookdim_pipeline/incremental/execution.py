"""Execution of one step: under the step lock, only when it is stale, and from current inputs."""

import gc
import shutil
import time
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pyarrow as pa

from bookdim_pipeline.core import progress
from bookdim_pipeline.core.allocator import release_freed_memory
from bookdim_pipeline.core.errors import BookdimError, InsufficientDataError, MissingInputError
from bookdim_pipeline.core.hashing import hash_value
from bookdim_pipeline.incremental import deferral, overlap
from bookdim_pipeline.incremental.evaluation_reuse import reuse_or_evaluate
from bookdim_pipeline.incremental.graph import BRANCHES, DUMP, REPORT, Graph, Step
from bookdim_pipeline.incremental.integrity import repair_corrupt_files, require_writable_outputs
from bookdim_pipeline.incremental.publishing import publish_results
from bookdim_pipeline.incremental.staleness import Shard, StalenessResolver
from bookdim_pipeline.incremental.step_context import StepContext
from bookdim_pipeline.schemas import SCHEMAS
from bookdim_pipeline.schemas.metadata import TableAttributes, TableMetadata
from bookdim_pipeline.settings.model import Settings
from bookdim_pipeline.storage.atomic import TEMP_FILE_GLOB
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.resource_errors import translate_resource_errors
from bookdim_pipeline.storage.snapshots import recover_interrupted_swap
from bookdim_pipeline.storage.table_writer import TableOutput, write_table

# A shorter step allocates too little to justify a garbage collection.
LONG_STEP_SECONDS = 10
# If one of these settings differs from its default, an empty branch is an error, not a skip.
FILTER_SETTINGS = {
    "entropy": ("genres", "languages", "min_characters", "min_reviews"),
    "gems": ("min_ratings",),
}


@dataclass(frozen=True)
class BuildOptions:
    """The options of one run, which apply to each of its steps."""

    shards: Sequence[int] | None = None  # None selects all shards
    forced_shards: Sequence[int] = ()  # rebuilt without cached data, even if they are current
    force: bool = False  # forces every table and shard
    resume: bool = True  # rebuilds the tables that a time budget left partial
    started_at: float = field(default_factory=time.time)
    forced_steps: Collection[str] | None = None  # limits `forced_shards`; None selects all steps
    builds_all_steps: bool = False  # only such a run may build a step before its turn
    # The (step name, shard) pairs that this run has built before their step's turn.
    prebuilt_shards: set[tuple[str, Shard]] = field(default_factory=set)

    def filter_forced_shards(self, step: Step, shards: Sequence[Shard]) -> list[Shard]:
        is_selected = self.forced_steps is None or step.name in self.forced_steps
        return [
            shard
            for shard in shards
            if (self.force or (is_selected and shard in self.forced_shards))
            and (step.name, shard) not in self.prebuilt_shards
        ]


@dataclass
class PendingWrite:
    """A step's outputs for one table. Those of a sharded table are computed during `write`."""

    table: str
    state: StalenessResolver
    step: Step
    shards: Sequence[Shard]  # the requested shards; empty if the step's branch is skipped
    outputs: Iterable[Any] = ()
    on_written: Callable[[Shard], None] | None = None

    def write(self) -> Iterator[Shard]:
        """Write the outputs, and yield each shard once it is on disk. The report also publishes."""
        if self.table == REPORT:
            report_files = next(iter(self.outputs), None)
            publish_results(self.state, report_files, self._build_metadata(TableOutput([])))
            yield from [None] if report_files else []
            return
        for output in self.outputs:
            path = self.state.get_pending_path(self.table, output.shard)
            schema = SCHEMAS[self.table].add_text_columns(output.attributes.extra_columns)
            write_table(path, schema, output.rows, self._build_metadata(output))
            if self.on_written:
                self.on_written(output.shard)
            yield output.shard

    def _build_metadata(self, output: TableOutput) -> TableMetadata:
        step = self.step
        content_hash = output.content_hash and hash_value([output.content_hash, step.code_version])
        return TableMetadata(
            cache_key=self.state.get_cache_key(step, output.shard),
            content_hash=content_hash,
            counts=output.counts,
            encoded_attributes={**output.attributes.to_footer(), **output.extra_attributes},
        )


@contextmanager
def lock_build_state(
    data_directory: DataDirectory, settings: Settings, graph: Graph
) -> Iterator[StalenessResolver]:
    """Hold the step lock, and yield a snapshot of which tables are current."""
    recover_interrupted_swap(data_directory)
    with translate_resource_errors(data_directory), data_directory.get_lock("step"):
        # While this directory exists, `is_up_to_date` is false.
        data_directory.unpublished.mkdir(exist_ok=True)
        state = StalenessResolver(data_directory, settings, graph)
        yield state
        state.verifier.save_cache()


@contextmanager
def execute_step(
    state: StalenessResolver, step: Step, options: BuildOptions
) -> Iterator[list[PendingWrite]]:
    """Yield a `PendingWrite` for each of the step's tables. Write them inside the block."""
    require_writable_outputs(state.data_directory, state.settings.inputs)
    _remove_temp_files(state.data_directory)
    start_time = time.monotonic()
    if step.name == DUMP:
        repair_corrupt_files(state.data_directory, state.verifier)
    try:
        with ExitStack() as stack:
            pending_writes = stack.enter_context(_prepare_writes(state, step, options))
            if (
                step.name == overlap.SELECTION_STEP
                and options.builds_all_steps
                and pending_writes[0].outputs
                and overlap.should_overlap(state.settings)
            ):
                build = partial(_build_before_turn, state, options)
                pending_writes[-1].on_written = stack.enter_context(overlap.overlap_steps(build))
            yield pending_writes
        is_skipped = not pending_writes[0].shards
        progress.report_step_end(step.name, None if is_skipped else _count_rows(state, step))
    finally:
        _remove_temp_files(state.data_directory)
        if time.monotonic() - start_time > LONG_STEP_SECONDS:
            _release_memory()


@contextmanager
def _prepare_writes(
    state: StalenessResolver, step: Step, options: BuildOptions
) -> Iterator[list[PendingWrite]]:
    """Call the step's function if a shard is pending, and release its resources after the block."""
    shards = list_requested_shards(state, step, options)
    pending_shards = list_pending_shards(state, step, options)
    forced_shards = options.filter_forced_shards(step, shards)
    context = StepContext(
        state, step, pending_shards, forced_shards, options.started_at, options.builds_all_steps
    )
    outputs_by_table: Sequence[Iterable[Any]] = [()] * len(step.writes)
    try:
        try:
            if pending_shards:
                outputs_by_table = call_step_function(state, step, context)
        except InsufficientDataError as error:
            _skip_branch_or_raise(state, step, error)
            shards = []
        yield [
            PendingWrite(table, state, step, shards, outputs)
            for table, outputs in zip(step.writes, outputs_by_table, strict=True)
        ]
    finally:
        for outputs in outputs_by_table:
            if isinstance(outputs, Generator):
                outputs.close()  # stops its background threads
        context.close_connection()


def _build_before_turn(
    lock_holder: StalenessResolver,
    options: BuildOptions,
    name: str,
    shard: Shard,
    raise_if_canceled: Callable[[], None],
) -> None:
    """Build one shard of the step `name`, on another thread than that of the step lock's holder."""
    state = StalenessResolver(lock_holder.data_directory, lock_holder.settings, lock_holder.graph)
    options = replace(options, shards=None if shard is None else [shard])
    with _prepare_writes(state, state.graph[name], options) as pending_writes:
        written_shards: list[Shard] = []
        for pending_write in pending_writes:
            raise_if_canceled()
            written_shards += pending_write.write()
    state.verifier.save_cache()
    options.prebuilt_shards.update((name, shard) for shard in written_shards)
    if shard is None and written_shards:  # Otherwise its time would include the wait for its turn.
        progress.report_step_end(name, _count_rows(state, state.graph[name]))


def _count_rows(state: StalenessResolver, step: Step) -> int:
    return sum(metadata.row_count for metadata in state.get_table(step.name).shard_metadata)


def list_requested_shards(
    state: StalenessResolver, step: Step, options: BuildOptions
) -> Sequence[Shard]:
    """Return the shards of `step` that `options` selects, or none if its branch is skipped."""
    if state.get_skip_reason(step.branch):
        return []
    if step.is_sharded and options.shards is not None:
        return options.shards
    return state.list_shards(step)


def list_pending_shards(state: StalenessResolver, step: Step, options: BuildOptions) -> list[Shard]:
    """Return the requested shards that are stale, forced or to be resumed."""
    shards = list_requested_shards(state, step, options)
    if not shards:
        _revert_to_published(state, step, state.list_shards(step))
        return []
    state.require_inputs(step, shards)
    pending_shards = _revert_to_published(state, step, shards) + options.filter_forced_shards(
        step, shards
    )
    if options.resume:
        pending_shards += [
            shard for shard in shards if state.get_metadata(step.name, shard).is_partial
        ]
    return [shard for shard in shards if shard in pending_shards]


def _revert_to_published(
    state: StalenessResolver, step: Step, shards: Sequence[Shard]
) -> list[Shard]:
    """Delete each stale unpublished shard whose published file is current.

    Return the shards that are still stale.
    """
    stale_shards = state.list_stale_shards(step, shards)
    if step.name == REPORT:
        return stale_shards
    reverted_shards = [
        shard for shard in stale_shards if state.is_current_as_published(step, shard)
    ]
    for table in step.writes:
        for shard in reverted_shards:
            state.get_pending_path(table, shard).unlink(missing_ok=True)
    return [shard for shard in stale_shards if shard not in reverted_shards]


def call_step_function(
    state: StalenessResolver, step: Step, context: StepContext
) -> list[Iterable[Any]]:
    """Call the step's function, and return the outputs of each table in `step.writes`."""
    progress.report_progress(step.name, 0, 1)
    if state.graph.depends_on_branches(step) and not any(map(state.has_branch, BRANCHES)):
        reasons = "; ".join(str(state.get_skip_reason(branch)) for branch in BRANCHES)
        raise BookdimError(f"Nothing to score: {reasons}.")
    available_tables = state.list_available_parents(step)
    arguments: dict[str, Any] = {
        table: state.get_table(table) if table in available_tables else None for table in step.reads
    }
    if step.config:
        arguments["config"] = state.settings.extract_config(step.config)
    if "context" in step.parameters:
        arguments["context"] = context
    if step.is_sharded:
        return [step.function(**arguments)]
    if step.name == REPORT:
        return [[step.function(**arguments)]]
    compute = partial(_compute_outputs, state, step, context, arguments)
    outputs = reuse_or_evaluate(state, step, context, compute) if step.is_evaluation else compute()
    return [[output] for output in outputs]


def _compute_outputs(
    state: StalenessResolver, step: Step, context: StepContext, arguments: dict[str, Any]
) -> list[TableOutput]:
    """Return an output for each table of an unsharded step. A deferred step's are empty."""
    if step.is_deferrable and deferral.should_defer(state, step, context.budget):
        progress.emit_warning(f"The budget left {step.name} for a later run.")
        attributes = TableAttributes(is_partial=True, is_deferred=True)
        return [TableOutput([], attributes=attributes) for _ in step.writes]
    with deferral.record_duration(state, step):
        result = step.function(**arguments)
    results = result if step.also_writes else [result]
    return [rows if isinstance(rows, TableOutput) else TableOutput(rows) for rows in results]


def _skip_branch_or_raise(
    state: StalenessResolver, step: Step, error: InsufficientDataError
) -> None:
    """Mark the step's branch as skipped, unless the user selected it or changed its filters."""
    filters = () if isinstance(error, MissingInputError) else FILTER_SETTINGS[str(step.branch)]
    for name in ("only", *filters):
        if getattr(state.settings, name) != Settings.model_fields[name].default:
            raise BookdimError(f"Nothing to score: {error}.") from None
    state.skip_branch(step, str(error))


def _release_memory() -> None:
    """Collect garbage and release freed memory, so that two steps' peaks do not add up."""
    gc.collect()
    pa.default_memory_pool().release_unused()
    release_freed_memory()


def _remove_temp_files(data_directory: DataDirectory) -> None:
    """Remove the scratch directory, and the incomplete files of a killed run."""
    for directory in (data_directory.scratch, *data_directory.staged.glob(".copies-*")):
        shutil.rmtree(directory, ignore_errors=True)
    for temp_path in [
        *data_directory.staged.glob(TEMP_FILE_GLOB),
        *data_directory.unpublished.glob(f"**/{TEMP_FILE_GLOB}"),
    ]:
        temp_path.unlink(missing_ok=True)
