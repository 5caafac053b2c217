"""review_embeddings as a fan-out over groups of shards, for several GPUs or machines."""

import sys
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

import dagster as dg

from bookdim_pipeline.core.budget import NO_BUDGET
from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.defs.assets import GRAPH
from bookdim_pipeline.defs.event_recording import log_materialization
from bookdim_pipeline.defs.materialization import (
    build_stale_ancestors,
    enter_step,
    lock_state,
    materialize_step,
)
from bookdim_pipeline.defs.partitions import get_build_options
from bookdim_pipeline.defs.run_logging import list_failures
from bookdim_pipeline.defs.step import SHARD_PARTITIONING, build_asset_out, build_check_specs
from bookdim_pipeline.embedding import gpus
from bookdim_pipeline.incremental.execution import (
    BuildOptions,
    PendingWrite,
    call_step_function,
    list_pending_shards,
)
from bookdim_pipeline.incremental.step_context import StepContext
from bookdim_pipeline.storage.resource_errors import translate_resource_errors

STEP = GRAPH["review_embeddings"]
(CHECK,) = build_check_specs(STEP)
SHARD_GROUP_IO_MANAGER = "shard_groups"


@dg.op(
    ins={name: dg.In(dg.Nothing) for name in STEP.reads},
    out=dg.DynamicOut(io_manager_key=SHARD_GROUP_IO_MANAGER),
    required_resource_keys={"settings"},
)
def split_shards(context: dg.OpExecutionContext) -> Iterator[Any]:
    """Splits the pending shards into one group for each worker."""
    if list_failures(context.instance, context.run_id):
        return
    options = get_build_options(context)
    with enter_step(context, STEP):
        build_stale_ancestors(context, STEP, options)
        with lock_state(context) as state:
            shards = list_pending_shards(state, STEP, options)
    if not state.settings.cluster:
        group_count = len(gpus.list_usable_gpu_ids())  # each process loads the model once
    elif state.settings.budget == NO_BUDGET:
        group_count = len(shards)  # a cluster worker keeps the model loaded between tasks
    else:
        group_count = 1  # otherwise the first shards in the queue would exhaust the budget
    for index, first_shard in enumerate(shards[:group_count]):
        yield dg.DynamicOutput(shards[index::group_count], f"{first_shard:02d}")


@dg.op(out=dg.Out(io_manager_key=SHARD_GROUP_IO_MANAGER), required_resource_keys={"settings"})
def embed_shards(context: dg.OpExecutionContext, shards: list[int]) -> list[int]:
    """Embeds a group of shards. It holds the step lock only to check its inputs and to write."""
    # The run's log does not reach the worker's terminal.
    print(f"Embedding shard {', '.join(map(str, shards))}", file=sys.__stderr__, flush=True)
    options = get_build_options(context)
    forced_shards = options.filter_forced_shards(STEP, shards)
    with enter_step(context, STEP):
        with lock_state(context) as state:
            state.require_inputs(STEP, shards)
            cache_keys = {shard: state.get_cache_key(STEP, shard) for shard in shards}
            step_context = StepContext(state, STEP, shards, forced_shards, options.started_at)
            (outputs,) = call_step_function(state, STEP, step_context)
        assert isinstance(outputs, Generator)
        with translate_resource_errors(state.data_directory), closing(outputs):
            for output in outputs:
                with lock_state(context) as state:
                    if state.get_cache_key(STEP, output.shard) != cache_keys[output.shard]:
                        raise BookdimError(
                            "The settings or inputs changed during the run. Run again."
                        )
                    pending_write = PendingWrite(STEP.name, state, STEP, shards, [output])
                    for shard in pending_write.write():
                        log_materialization(context, state, STEP.name, shard, is_cached=False)
    return shards


@dg.op(
    out={
        STEP.name: dg.Out(is_required=False),
        CHECK.get_python_identifier(): dg.Out(dg.Nothing, is_required=False),
    },
    required_resource_keys={"settings"},
)
def gather_shards(context: dg.AssetExecutionContext, groups: list[list[int]]) -> Iterator[Any]:
    """Emits the asset's output for all shards, and runs its check."""
    options = BuildOptions(
        get_build_options(context.op_execution_context).shards,
        resume=False,
        prebuilt_shards={(STEP.name, shard) for group in groups for shard in group},
    )
    yield from materialize_step(context, STEP, options)


@dg.graph_multi_asset(
    name=STEP.name,
    ins={name: dg.AssetIn() for name in STEP.reads},
    outs={STEP.name: build_asset_out(STEP, STEP.name)},
    check_specs=[CHECK],
    **SHARD_PARTITIONING,
)
def fanout_asset(selected_reviews: Any, encoder: Any) -> Any:
    groups = split_shards(selected_reviews=selected_reviews, encoder=encoder)
    return gather_shards(groups.map(embed_shards).collect())._asdict()
