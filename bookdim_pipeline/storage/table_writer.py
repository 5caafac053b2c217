"""Writing a table atomically, conformed to its schema."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from bookdim_pipeline.core.hashing import hash_value
from bookdim_pipeline.schemas.columns import Schema
from bookdim_pipeline.schemas.metadata import TableAttributes, TableMetadata
from bookdim_pipeline.storage import checksums
from bookdim_pipeline.storage.duckdb_utils import (
    Connection,
    fetch_int,
    format_file_list,
    quote_identifier,
    quote_literal,
)
from bookdim_pipeline.storage.tables import FOOTER_KEY

if TYPE_CHECKING:
    import pandas as pd


ROW_GROUP_SIZE = 4096
VECTOR_ROW_GROUP_SIZE = 1024  # Reading one book's vectors decodes their entire row group.
# By default, DuckDB buffers 122,880 texts per thread, and tries to build a dictionary of them.
# Text decompresses twice as fast from LZ4 as from Snappy.
LONG_TEXT_OPTIONS = "ROW_GROUP_SIZE_BYTES '8MB', DICTIONARY_SIZE_LIMIT 2048, COMPRESSION lz4_raw"
_PLACEHOLDER_HASH = "<content hash..>"  # as long as a result of `hash_value`


class Query(NamedTuple):
    """A query whose rows DuckDB streams to disk without materializing them."""

    connection: Connection
    sql: str
    is_sorted: bool = False  # preserving the row order costs memory, so it is opt-in


type Rows = "Query | pa.Table | pd.DataFrame | list[dict[str, Any]] | Iterator[pa.Table]"


@dataclass
class TableOutput:
    """The output of a step for one table, or for one shard of it."""

    rows: Rows
    counts: dict[str, int] = field(default_factory=dict)  # input, kept and dropped rows
    attributes: TableAttributes = field(default_factory=TableAttributes)
    shard: int | None = None
    content_hash: str = ""  # if set, it replaces the hash of the rows in downstream cache keys
    extra_attributes: Mapping[str, Any] = field(default_factory=dict)  # by footer key


def write_table(path: Path, schema: Schema, rows: Rows, metadata: TableMetadata) -> None:
    """Cast `rows` to `schema` and write them atomically, with `metadata` and a checksum.

    An empty `metadata.content_hash` is replaced by a hash of the rows and the attributes.
    """
    stored_metadata = replace(metadata, content_hash=metadata.content_hash or _PLACEHOLDER_HASH)
    footer = {
        FOOTER_KEY: json.dumps(stored_metadata.to_footer()),
        checksums.KEY: checksums.PLACEHOLDER,
    }
    with checksums.write_checksummed_parquet(path) as temp_path:
        if isinstance(rows, Query):
            _write_query(rows, schema, temp_path, footer)
        else:
            _write_batches(rows, schema, temp_path, footer)
        if not metadata.content_hash:
            rows_hash = (
                _hash_query_file(rows, schema, temp_path)
                if isinstance(rows, Query)
                else checksums.hash_column_data(temp_path)
            )
            content_hash = hash_value([schema.column_names, rows_hash, metadata.content_attributes])
            checksums.replace_in_footer(temp_path, f'"{_PLACEHOLDER_HASH}"', f'"{content_hash}"')


def _write_batches(rows: Rows, schema: Schema, temp_path: Path, footer: dict[str, str]) -> None:
    arrow_schema = schema.arrow.with_metadata(footer)
    text_columns = [column.name for column in arrow_schema if column.type == pa.string()]
    # Vectors do not compress, and no query uses their min/max statistics.
    vector_options = {"compression": "none", "write_statistics": text_columns}
    has_vectors = "vector" in schema.column_names
    options = vector_options if has_vectors else {}
    row_group_size = VECTOR_ROW_GROUP_SIZE if has_vectors else ROW_GROUP_SIZE
    if "review_text" in schema.column_names:
        options = {"compression": "lz4"}
    with pq.ParquetWriter(
        temp_path, arrow_schema, use_dictionary=text_columns, **options
    ) as writer:
        for batch in rows if isinstance(rows, Iterator) else [rows]:
            writer.write_table(cast_to_schema(batch, schema.arrow), row_group_size)


def _hash_query_file(query: Query, schema: Schema, path: Path) -> int:
    """Sum the hashes of the rows, because DuckDB's threads write them in a varying layout."""
    values = [quote_identifier(name) for name in schema.column_names]
    if "text_hash" in schema.column_names:
        values.remove('"review_text"')  # saves a scan of all review texts
    if query.is_sorted:
        values.append("file_row_number")
    scan = f"read_parquet({format_file_list([path])}, hive_partitioning = false)"
    return fetch_int(query.connection, f"SELECT sum(hash(hash({', '.join(values)}))) FROM {scan}")


def _write_query(query: Query, schema: Schema, temp_path: Path, footer: dict[str, str]) -> None:
    casts_sql = ", ".join(
        f"{quote_identifier(c.name)}::{c.type.sql} AS {quote_identifier(c.name)}"
        for c in schema.columns
    )
    metadata_sql = ", ".join(f"{key}: {quote_literal(value)}" for key, value in footer.items())
    # DuckDB supports ROW_GROUP_SIZE_BYTES only without an insertion order.
    has_long_texts = "review_text" in schema.column_names and not query.is_sorted
    options_sql = f"{LONG_TEXT_OPTIONS}, " if has_long_texts else ""
    query.connection.execute(f"SET preserve_insertion_order = {query.is_sorted}")
    query.connection.execute(f"""
        COPY (SELECT {casts_sql} FROM ({query.sql})) TO {quote_literal(temp_path)}
        (FORMAT parquet, {options_sql}KV_METADATA {{{metadata_sql}}})""")


def cast_to_schema(rows: Any, schema: pa.Schema) -> pa.Table:
    """Convert an Arrow table, a DataFrame or a list of records to a table of `schema`."""
    if not len(rows):
        return schema.empty_table()
    if isinstance(rows, pa.Table):
        return rows.select(schema.names).cast(schema)
    if isinstance(rows, list):
        arrays = [pa.array([row[c.name] for row in rows], c.type, from_pandas=True) for c in schema]
    else:
        arrays = [pa.array(rows[c.name], from_pandas=True).cast(c.type) for c in schema]
    return pa.table(arrays, schema=schema)
