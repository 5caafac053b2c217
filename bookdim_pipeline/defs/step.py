"""The `@step` decorator, which turns a function of tables into an incrementally built asset."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import dagster as dg

from bookdim_pipeline.defs.materialization import GRAPH, materialize_step
from bookdim_pipeline.defs.partitions import build_shard_partitions, get_build_options
from bookdim_pipeline.defs.source_assets import list_dependencies
from bookdim_pipeline.incremental.graph import REPORT, Check, Step
from bookdim_pipeline.schemas import SCHEMAS
from bookdim_pipeline.settings.model import DEFAULT_SHARDS

# One run covers a range of shards, so the model loads once. `build_definitions` sets their count.
SHARD_PARTITIONING: dict[str, Any] = {
    "partitions_def": build_shard_partitions(DEFAULT_SHARDS),
    "backfill_policy": dg.BackfillPolicy.single_run(),
}


def step(
    *,
    group_name: str,
    code_version: str,
    also_writes: Sequence[str] = (),
    checks: Sequence[Check] = (),
    priority: int = 2,
    is_evaluation: bool = False,
    is_deferrable: bool = False,
) -> Callable[[Callable[..., Any]], dg.AssetsDefinition]:
    """Define an asset from a function that has the name of its table in `schemas/`.

    A parameter typed `Table` is the asset of that name, `config` is the step's settings, and
    `context` is a `StepContext`. The function returns rows or a `TableOutput`; a tuple of them
    with `also_writes`; or, for a sharded table, a `TableOutput` for each of `context.shards`.
    Increment `code_version` when its result changes. Among the steps that are ready, the one
    with the highest `priority` starts first; user assets have priority 0.

    The tables of a step with `is_evaluation` are reused until the ratings have changed by
    `reevaluation_fraction`. A step with `is_deferrable` runs after embedding, and a time budget may
    leave its tables empty and partial.
    """

    def define_asset(function: Callable[..., Any]) -> dg.AssetsDefinition:
        definition = Step(
            function,
            group_name,
            code_version,
            also_writes,
            checks,
            0 if is_deferrable else priority,
            is_evaluation,
            is_deferrable,
        )
        GRAPH.add_step(definition)

        @dg.multi_asset(
            name=definition.name,
            description=function.__doc__,
            deps=list_dependencies(GRAPH, definition),
            outs={table: build_asset_out(definition, table) for table in definition.writes},
            check_specs=build_check_specs(definition),
            required_resource_keys={"settings"},
            op_tags={"dagster/priority": definition.priority},
            can_subset=True,  # this also allows a skipped step to emit no check result
            **(SHARD_PARTITIONING if definition.is_sharded else {}),
        )
        def asset(context: dg.AssetExecutionContext) -> Iterator[Any]:
            options = get_build_options(context.op_execution_context)
            yield from materialize_step(context, definition, options)

        return asset

    return define_asset


def build_asset_out(definition: Step, table: str) -> dg.AssetOut:
    description = str(definition.function.__doc__)
    metadata = {}
    if table != REPORT:
        schema = SCHEMAS[table]
        description = f"{schema.description}\n\n`{definition.name}`: {description}"
        columns = [dg.TableColumn(c.name, c.type.name, c.description) for c in schema.columns]
        metadata["dagster/column_schema"] = dg.TableSchema(columns)
    return dg.AssetOut(
        is_required=False,
        description=description,
        metadata=metadata,
        group_name=definition.group,
        code_version=definition.code_version,
        kinds={"html" if table == REPORT else "parquet"},
    )


def build_check_specs(definition: Step) -> list[dg.AssetCheckSpec]:
    return [
        dg.AssetCheckSpec(
            check.name,
            asset=definition.name,
            description=check.run_check.__doc__,
            blocking=check.is_fatal,
        )
        for check in definition.checks
    ]
