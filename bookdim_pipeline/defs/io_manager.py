"""The IO manager that loads tables for user assets, and stores the tables that they return."""

from pathlib import Path
from typing import Any
from urllib.parse import quote

import dagster as dg
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.defs.event_metadata import describe_file
from bookdim_pipeline.defs.run_logging import convert_to_failure
from bookdim_pipeline.incremental.graph import DUMP, REPORT
from bookdim_pipeline.incremental.run_manifest import get_user_staging_directory
from bookdim_pipeline.incremental.run_settings import RunSettings
from bookdim_pipeline.incremental.staleness import get_latest_table
from bookdim_pipeline.schemas import SCHEMAS
from bookdim_pipeline.storage.atomic import write_atomically
from bookdim_pipeline.storage.resource_errors import translate_resource_errors
from bookdim_pipeline.storage.tables import Table


class ParquetIOManager(dg.IOManager):
    """Stores an asset as `tables/NAME.parquet`: a file, or a directory of one file per partition."""

    def __init__(self, run_settings: RunSettings) -> None:
        self.run_settings = run_settings
        self.data_directory = run_settings.data_directory

    @convert_to_failure()
    def handle_output(self, context: dg.OutputContext, obj: Any) -> None:
        if obj is None:
            return
        name = _get_table_name(context.asset_key)
        if not isinstance(obj, pd.DataFrame | pa.Table):
            raise BookdimError(
                f"{name} must return a DataFrame or an Arrow table; got {type(obj)}."
            )
        relative_path = Path(f"{name}.parquet")
        if context.has_asset_partitions:
            relative_path /= _get_file_name(context.asset_partition_key)
        path = published_path = self.data_directory.tables / relative_path
        with translate_resource_errors(self.data_directory), self.data_directory.get_lock("step"):
            # An asset that was computed from unpublished tables is published together with them.
            if any(self.data_directory.unpublished.glob("**/[!.]*.parquet")):
                path = self._get_staging_directory() / relative_path
            with write_atomically(path) as temp_path:
                pq.write_table(pa.table(obj), temp_path)
            metadata = describe_file(path, published_path)
        context.add_output_metadata(metadata | {"dagster/row_count": len(obj)})

    @convert_to_failure()
    def load_input(self, context: dg.InputContext) -> Table | pa.Table | pd.DataFrame | Path:
        """Return the parameter's type: a lazy `Table`, an Arrow table, or by default a DataFrame."""
        name = _get_table_name(context.asset_key)
        if name == REPORT:
            return self.data_directory.report
        table = self._get_table(name)
        input_type = context.dagster_type.typing_type
        if input_type is Table:
            return table
        paths = table.list_files()
        if context.has_asset_partitions:
            paths = [_get_partition_path(table, key) for key in context.asset_partition_keys]
        if missing_paths := [path for path in paths if not path.exists()]:
            raise BookdimError(f"{missing_paths[0]} is missing. Materialize {name} first.")
        rows = pa.concat_tables(pq.ParquetFile(path).read() for path in paths)
        return rows if input_type is pa.Table else rows.to_pandas()

    def _get_table(self, name: str) -> Table:
        if name in SCHEMAS:
            return get_latest_table(self.data_directory, name, self.run_settings.shard_count)
        path = self.data_directory.get_table(name).path
        return Table(name, path, self._get_staging_directory() / path.name)

    def _get_staging_directory(self) -> Path:
        settings = self.run_settings.load_settings()
        return get_user_staging_directory(
            self.data_directory, settings, self._get_table(DUMP).metadata
        )


def _get_table_name(key: dg.AssetKey) -> str:
    return "__".join(key.path)


def _get_file_name(partition_key: str) -> str:
    return f"{quote(partition_key, safe='')}.parquet"


def _get_partition_path(table: Table, partition_key: str) -> Path:
    file_name = _get_file_name(partition_key)
    pending_path = table.unpublished and table.unpublished / file_name
    return pending_path if pending_path and pending_path.exists() else table.path / file_name


@dg.io_manager(required_resource_keys={"settings"}, description=ParquetIOManager.__doc__)
def parquet_io_manager(context: dg.InitResourceContext) -> ParquetIOManager:
    return ParquetIOManager(context.resources.settings)
