"""The metadata that the UI shows for a table, a shard or the report."""

import base64
from pathlib import Path
from typing import Any

import dagster as dg
import pyarrow.parquet as pq

from bookdim_pipeline.evaluation_age import describe_evaluation_age
from bookdim_pipeline.incremental.graph import REPORT
from bookdim_pipeline.incremental.staleness import Shard, StalenessResolver
from bookdim_pipeline.schemas.metadata import DumpAttributes, EmbeddingAttributes, TableAttributes
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.tables import read_metadata

PREVIEW_ROW_COUNT = 5
EMBEDDED_COUNT = "newly embedded"
PENDING_PATH = "path when `report` publishes it"


def describe_output(
    state: StalenessResolver, table_name: str, shard: Shard, is_cached: bool
) -> dict[str, Any]:
    """Return the metadata of a step's output. `is_cached` means that the step did not run."""
    if table_name == REPORT:
        return _describe_report(state.data_directory) | {"cached": is_cached}
    path = state.get_table(table_name).get_file(shard)
    footer = read_metadata(path)
    metadata = describe_file(path, state.data_directory.get_table(table_name).get_file(shard))
    row_count_key = "dagster/row_count" if shard is None else "dagster/partition_row_count"
    metadata |= {row_count_key: footer.row_count, "cached": is_cached}
    if ignored_files := footer.get_attributes(DumpAttributes).ignored_files:
        metadata["ignored files"] = dg.MetadataValue.json(dict(ignored_files))
    if table_name == "review_embeddings" and not is_cached:
        metadata[EMBEDDED_COUNT] = footer.get_attributes(EmbeddingAttributes).embedded_count
    if state.graph[table_name].is_evaluation and not footer.is_partial:
        metadata["age"] = describe_evaluation_age(state.get_table(table_name)) or "current"
    if footer.get_attributes(TableAttributes).is_deferred:
        metadata["note"] = "Empty: the time budget left this table for a later run."
    return metadata


def describe_file(path: Path, published_path: Path) -> dict[str, Any]:
    """Return a parquet file's path and preview, and whether it is published."""
    metadata = {
        "path": dg.MetadataValue.path(path),
        "published": path == published_path,
        "preview": _build_preview(path),
    }
    if path != published_path:
        metadata[PENDING_PATH] = dg.MetadataValue.path(published_path)
    return metadata


def _build_preview(path: Path) -> dg.MetadataValue[Any]:
    """Return the first rows as a table value. Markdown would interpret markup in a title."""
    file = pq.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False)
    first_row_group = range(min(file.num_row_groups, 1))
    batch = next(file.iter_batches(PREVIEW_ROW_COUNT, first_row_group, use_threads=False), None)
    records = [
        dg.TableRecord({name: _format_cell(value) for name, value in row.items()})
        for row in (batch.to_pylist() if batch else [])
    ]
    columns = [dg.TableColumn(column.name, str(column.type)) for column in file.schema_arrow]
    return dg.MetadataValue.table(records, dg.TableSchema(columns))


def _format_cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    return "" if value is None else str(value)[:80]


def _describe_report(data_directory: DataDirectory) -> dict[str, Any]:
    metadata = {"path": dg.MetadataValue.path(data_directory.report), "published": True}
    for path in sorted(data_directory.figures.glob("[!.]*.png")):
        image = base64.b64encode(path.read_bytes()).decode()
        metadata[path.stem] = dg.MetadataValue.md(f"![plot](data:image/png;base64,{image})")
    return metadata
