"""Convert input files of any format to parquet files with bookdim's typed fields."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
from duckdb.func import PythonUDFType
from duckdb.sqltypes import VARCHAR

from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.ingest import files, records
from bookdim_pipeline.ingest.csv_reader import RejectedRow, read_delimited
from bookdim_pipeline.ingest.format_detection import InputFile
from bookdim_pipeline.storage import checksums
from bookdim_pipeline.storage.duckdb_utils import Connection, format_file_list, quote_literal
from bookdim_pipeline.storage.table_writer import LONG_TEXT_OPTIONS


class ColumnParser(NamedTuple):
    field: str  # the layout field to parse
    macro: str  # defined in storage/sql or in sql/content_cells.sql
    type: str = "VARCHAR"


_ID_FIELDS = (
    "book_id",
    "work_id",
    "review_id",
    "author_id",
    "goodreads_id",
    "row_id",
    "tag_id",
    "series_id",
)
COLUMN_PARSERS = {
    **{name: ColumnParser(name, "parse_id") for name in _ID_FIELDS},
    **{name: ColumnParser(name, "parse_author") for name in ("author", "author_sorted")},
    "tag_name": ColumnParser("tag_name", "normalize_whitespace"),
    **{name: ColumnParser(name, "lower") for name in ("shelf", "other_shelves", "review_source")},
    **{name: ColumnParser(name, "parse_isbn") for name in ("isbn", "isbn13")},
    **{
        name: ColumnParser(name, "parse_count", "BIGINT")
        for name in ("ratings_count", "times_read", "tag_count")
    },
    "title": ColumnParser("title", "parse_title"),
    "user_id": ColumnParser("user_id", "parse_reader_id"),
    "review_text": ColumnParser("review_text", "parse_review_text"),
    "text_key": ColumnParser("review_text", "hash_long_text", "UBIGINT"),
    "rating": ColumnParser("rating", "parse_rating", "DOUBLE"),
    "out_of": ColumnParser("rating", "parse_rating_maximum", "DOUBLE"),
    "unread_rating": ColumnParser("rating", "extract_non_numeric_text"),
    "date": ColumnParser("date", "parse_day_first", "BIGINT"),
    "date_month_first": ColumnParser("date", "parse_month_first", "BIGINT"),
    "spoiler": ColumnParser("spoiler", "parse_flag", "BOOLEAN"),
    "year": ColumnParser("year", "parse_year", "INTEGER"),
    "genres": ColumnParser("genres", "parse_genres", "VARCHAR[]"),
    "language": ColumnParser("language", "parse_language"),
    "average_rating": ColumnParser("average_rating", "parse_number", "DOUBLE"),
    "description": ColumnParser("description", "parse_description"),
    "tags": ColumnParser("tags", "discard_empty_list"),
    "series": ColumnParser("series", "parse_series_name"),
    "series_position": ColumnParser("series_position", "parse_number", "DOUBLE"),
}
KEPT_FIELD_PREFIX = "kept_"  # followed by an index into the keep_columns setting
# These are staged so that only the query that copies the review text has to decompress it.
TEXT_SUMMARIES = {
    "characters": ColumnParser("review_text", "length", "BIGINT"),
    "text_hash": ColumnParser("review_text", "md5_number_lower", "UBIGINT"),
}
EMPTY_ROWS_QUERY = "SELECT NULL::INTEGER AS rank, NULL::BIGINT AS line, NULL::VARCHAR AS problem, {} WHERE false".format(
    ", ".join(
        f"NULL::{parser.type} AS {name}"
        for name, parser in (COLUMN_PARSERS | TEXT_SUMMARIES).items()
    )
)


def stage_files(
    connection: Connection, group: Sequence[InputFile], target: Path
) -> list[RejectedRow]:
    """Write `group`, files of one structure and layout, to `target`. Return the rejected rows."""
    first_file = group[0]
    if first_file.has_field("language"):
        _define_language_parser(connection)
    with (
        checksums.write_checksummed_parquet(target, flush=False) as temp_path,
        tempfile.TemporaryDirectory(prefix=".copies-", dir=target.parent) as temp_directory,
    ):

        def write_cells(cells_query: str) -> None:
            _write_parquet(connection, _select_fields(first_file, cells_query), temp_path)

        if first_file.structure.kind == "delimited":
            return read_delimited(connection, group, Path(temp_directory), write_cells)
        errors = _register_records(connection, group, Path(temp_directory))
        write_cells(
            _select_json_cells(first_file.structure.columns)
            if first_file.structure.is_json
            else "FROM records"
        )
        for error in errors:
            raise error
    return []


def _define_language_parser(connection: Connection) -> None:
    """Define the macro `parse_language` on `connection`, unless it is defined already."""
    # The import takes 70 ms, which most inputs and queries do not need.
    from bookdim_pipeline.core.languages import normalize_language

    def normalize_languages(cells: pa.ChunkedArray) -> pa.Array:
        encoded_cells = cells.combine_chunks().dictionary_encode()
        codes = pa.array(map(normalize_language, encoded_cells.dictionary.to_pylist()), pa.string())
        return codes.take(encoded_cells.indices)

    with suppress(duckdb.NotImplementedException):  # DuckDB raises this for a second definition.
        connection.create_function(
            "normalize_language", normalize_languages, [VARCHAR], VARCHAR, type=PythonUDFType.ARROW
        )
        connection.execute("CREATE MACRO parse_language(x) AS normalize_language(parse_name(x))")


def _write_parquet(connection: Connection, query: str, temp_path: Path) -> None:
    connection.execute(f"""
        COPY ({query}) TO {quote_literal(temp_path)} (FORMAT parquet, PARQUET_VERSION V2,
            {LONG_TEXT_OPTIONS}, KV_METADATA {{{checksums.KEY}: '{checksums.PLACEHOLDER}'}})""")


def _register_records(
    connection: Connection, group: Sequence[InputFile], scratch_directory: Path
) -> list[BaseException]:
    """Register the rows of `group` as the view `records`.

    An exception that propagates through DuckDB loses its type, so the scan appends it to the
    returned list instead.
    """
    structure = group[0].structure
    errors: list[BaseException] = []
    column_names = (
        ["record"] if structure.is_json else [f"c{n}" for n in range(1, len(structure.columns) + 1)]
    )
    schema = pa.schema(
        {"part": pa.int32(), "line": pa.int64(), **dict.fromkeys(column_names, pa.string())}
    )

    def stream_batches() -> Iterator[pa.RecordBatch]:
        try:
            for part_index, file in enumerate(group):
                with files.add_path_to_errors(file.path):
                    for line_numbers, cells in _iter_batches(file, scratch_directory):
                        part_indices = np.full(len(line_numbers), part_index, np.int32)
                        yield pa.record_batch([part_indices, line_numbers, *cells], schema=schema)
        except (Exception, KeyboardInterrupt) as error:
            errors.append(error)

    connection.register("records", pa.RecordBatchReader.from_batches(schema, stream_batches()))
    return errors


def _iter_batches(file: InputFile, scratch_directory: Path) -> Iterator[records.NumberedBatch]:
    structure = file.structure
    if structure.kind == "parquet":
        return records.iter_parquet_batches(file.path)
    if structure.kind == "xlsx":
        return records.iter_sheet_batches(file.path, structure.part, structure.header_line)
    if structure.kind == "json lines" and not structure.part:
        return records.iter_line_batches(file.path, file.encoding)
    if structure.kind == "json array" and not structure.part:
        return records.iter_text_batches(_iter_array_items(file, scratch_directory))
    values = _iter_json_values(file, scratch_directory)
    rows = records.unnest_rows(values, structure.part) if structure.part else values
    return records.iter_text_batches(json.dumps(row, default=str) for row in rows)


def _iter_json_values(file: InputFile, scratch_directory: Path) -> Iterator[Any]:
    if file.structure.kind == "json":
        return records.read_json_documents(file.path, file.encoding)
    if file.structure.kind == "json array":
        return map(records.parse_line, _iter_array_items(file, scratch_directory))
    lines = (
        line
        for block in files.iter_line_blocks(file.path, file.encoding)
        for line in block.split("\n")
    )
    is_python = file.structure.kind == "python lines"
    return (records.parse_line(line, is_python) for line in lines if line.strip())


def _iter_array_items(file: InputFile, scratch_directory: Path) -> Iterator[str]:
    copy_path = files.copy_as_utf8(file.path, file.encoding, scratch_directory / "array.json")
    query = f"""FROM read_json_objects({format_file_list([copy_path])}, format = 'array',
        hive_partitioning = false, maximum_object_size = {files.MAX_LINE_LENGTH})"""
    try:
        with duckdb.cursor() as cursor:
            for batch in cursor.sql(query).to_arrow_reader(records.BATCH_ROWS):
                yield from batch[0].to_pylist()
    except (duckdb.InvalidInputException, OSError) as error:
        reason = str(error).splitlines()[0].replace(str(copy_path), file.path.name)[:200]
        raise BookdimError(
            f"it is truncated or not valid JSON, or {files.LINE_TOO_LONG} ({reason})"
        ) from None


def _select_json_cells(keys: Sequence[str]) -> str:
    paths_sql = ", ".join(quote_literal(records.build_json_path(key)) for key in keys)
    cells_sql = ", ".join(f"cells[{index}] AS c{index}" for index in range(1, len(keys) + 1))
    return f"""
        SELECT part, line, {cells_sql}, CASE WHEN cells IS NULL THEN describe_json_error(record) END AS fault
        FROM (SELECT *, extract_json_cells(record, [{paths_sql}]) AS cells FROM records
              WHERE CASE WHEN starts_with(record, '{{') THEN true ELSE regexp_matches(record, '\\S') END)"""


def _select_fields(file: InputFile, cells_query: str) -> str:
    """Select the typed fields and `problem` from `cells_query`, which has part, line, c1..."""
    fields = dict(file.layout.fields)
    if file.structure.kind == "delimited" and "review_text" in fields:
        fields["review_text"] = f"normalize_line_endings({fields['review_text']})"
    typed_columns = [
        f"{macro}(raw_{f}) AS {name}"
        for name, (f, macro, _) in COLUMN_PARSERS.items()
        if f in fields
    ]
    typed_columns += [
        f"raw_{field} AS {field}" for field in fields if field.startswith(KEPT_FIELD_PREFIX)
    ]
    typed_columns += [
        f"{macro}({f}) AS {name}" for name, (f, macro, _) in TEXT_SUMMARIES.items() if f in fields
    ]
    parse_error_sql = "fault" if file.structure.is_json else "NULL::VARCHAR"
    return f"""
        SELECT part, line, problem, {", ".join(typed_columns)} FROM (
            SELECT part, line, problem, {", ".join(f"trim_cell(v_{f}) AS raw_{f}" for f in fields)} FROM (
                SELECT part, line, {parse_error_sql} AS problem,
                    {", ".join(f"{sql} AS v_{f}" for f, sql in fields.items())}
                FROM ({cells_query}) WHERE {"true" if file.structure.is_json else _build_row_filter(file)}))"""


def _build_row_filter(file: InputFile) -> str:
    """Return a SQL predicate that drops blank rows, and headers repeated by concatenation."""
    header_cells = [
        (f"c{index}", name) for index, name in enumerate(file.structure.columns, 1) if name
    ]
    is_header_sql = " AND ".join(
        f"{cell} = {quote_literal(name)}" for cell, name in (header_cells[0], header_cells[-1])
    )
    has_value_sql = " OR ".join(f"trim_cell({cell}) IS NOT NULL" for cell, _ in header_cells)
    return f"""CASE WHEN {is_header_sql} THEN false WHEN ascii({header_cells[0][0]}) BETWEEN 33 AND 126 THEN true
        ELSE {has_value_sql} END"""
