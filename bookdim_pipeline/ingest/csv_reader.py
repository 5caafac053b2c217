"""Reading of delimited files with DuckDB, with a report of the rows that fail to parse."""

import mmap
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import duckdb

from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.ingest import files
from bookdim_pipeline.ingest.format_detection import InputFile
from bookdim_pipeline.ingest.table_structure import HEAD_CHARACTERS
from bookdim_pipeline.storage.duckdb_utils import (
    Connection,
    fetch_records,
    format_file_list,
    quote_literal,
)

STANDARD_DIALECT = """quote = '"', escape = '"'"""
BACKSLASH_DIALECT = """quote = '"', escape = '\\'"""
UNQUOTED_DIALECT = "quote = '', escape = ''"
BATCH_ROWS = 4096
MAX_REJECT_CHARACTERS = 10_000  # DuckDB truncates the text of a rejected row to this length.
_PARSE_ERROR_REASONS = {
    "MISSING COLUMNS": "it has fewer cells than the header",
    "TOO MANY COLUMNS": "it has more cells than the header",
    "UNQUOTED VALUE": "a quote is out of place or never closed",
}
_QUOTED_ROW_REASON = (
    "the whole row is inside one pair of quotes, as when a spreadsheet held it in one cell"
)


class RejectedRow(NamedTuple):
    """A row that failed to parse. `part` is the index of its file in the group."""

    part: int
    line: int
    problem: str


def read_delimited(
    connection: Connection,
    group: Sequence[InputFile],
    temp_directory: Path,
    write: Callable[[str], None],
) -> list[RejectedRow]:
    """Call `write` with a query for the cells of `group`, and return the rejected rows.

    `write` may be called again with another dialect; its last call has the final result.
    """
    first_file = group[0]
    paths = [
        _get_readable_path(file, temp_directory / f"{part}.csv") for part, file in enumerate(group)
    ]
    dialect = _infer_dialect(group, paths)

    def write_query(query: str) -> None:
        with connection.cursor() as parser:  # It parses while other threads cast and compress.
            parser.execute("SET enable_progress_bar = false")
            connection.register("records", parser.sql(query).to_arrow_reader(BATCH_ROWS))
            write("FROM records")

    with suppress(duckdb.InvalidInputException):  # Raised at the first invalid row or byte.
        write_query(_build_scan_query(paths, first_file, dialect))
        return []
    paths = [_copy_as_utf8(file, temp_directory / f"{part}.csv") for part, file in enumerate(group)]
    parse_errors = _find_parse_errors(connection, paths, first_file, dialect)
    fallback_dialect = _choose_fallback_dialect(
        dialect, parse_errors, first_file.structure.may_be_unquoted
    )
    if fallback_dialect == STANDARD_DIALECT and any(
        _find_unclosed_quote(path, first_file.structure.part) for path in paths
    ):
        fallback_dialect = None
    if fallback_dialect:
        fallback_errors = _find_parse_errors(connection, paths, first_file, fallback_dialect)
        if _count_rejected_rows(fallback_errors) < _count_rejected_rows(parse_errors):
            dialect = fallback_dialect
            parse_errors = fallback_errors
    rejected_rows = [
        rejected_row
        for parse_error in parse_errors
        for rejected_row in _build_rejected_rows(parse_error, group, paths)
    ]
    write_query(_build_scan_query(paths, first_file, dialect, ", ignore_errors = true"))
    return rejected_rows


def _find_parse_errors(
    connection: Connection, paths: list[Path], file: InputFile, dialect: str
) -> list[dict[str, Any]]:
    """Return one record for each row that DuckDB cannot parse in `dialect`."""
    with connection.cursor() as parser:
        try:
            parser.execute(
                f"SELECT max(line) FROM ({_build_scan_query(paths, file, dialect, _STORE_REJECTS)})"
            ).fetchall()
        except duckdb.InvalidInputException as error:
            reason = str(error).splitlines()[0]
            raise BookdimError(f"{file.path}: it cannot be read as a table ({reason}).") from None
        return fetch_records(parser, _REJECTS_QUERY)


_STORE_REJECTS = ", store_rejects = true"
_REJECTS_QUERY = r"""
    SELECT file_id AS part, line, any_value(csv_line) AS text,
        arg_max(error_type::VARCHAR, (error_type = 'LINE SIZE OVER MAXIMUM', error_type::VARCHAR)) AS kind
    FROM reject_errors
    GROUP BY file_id, line
    HAVING NOT regexp_full_match(text, '[\s,;|"]+') OR kind = 'UNQUOTED VALUE'
    ORDER BY file_id, line"""


def _infer_dialect(group: Sequence[InputFile], paths: list[Path]) -> str:
    structure = group[0].structure
    # TSV writers rarely quote, and a review that starts with a quote would consume later rows.
    if structure.part == "\t" and structure.may_be_unquoted:
        return UNQUOTED_DIALECT
    for file, path in zip(group, paths, strict=True):
        if line_number := _find_unclosed_quote(path, structure.part):
            if (
                structure.may_be_unquoted
                and path.stat().st_size < HEAD_CHARACTERS
                and path.read_bytes().endswith(b"\n")
            ):
                return UNQUOTED_DIALECT
            raise BookdimError(
                f"{file.path}: it is truncated, or the quote that opens in line {line_number} is never closed."
            )
    return STANDARD_DIALECT


def _find_unclosed_quote(path: Path, delimiter: str) -> int | None:
    """Return the line where a final unclosed quote opens, after which DuckDB drops all rows."""
    with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start_offset = len(data)
        while (end_offset := data.rfind(b'"', 0, start_offset) + 1) > 0:
            start_offset = end_offset - 1
            while start_offset and data[start_offset - 1] == ord('"'):
                start_offset -= 1
            if (end_offset - start_offset) % 2:  # A pair of quotes is an escaped quote.
                break
        boundaries = (delimiter.encode(), b"\n", b"\r")
        if not end_offset or not data[max(start_offset - 3, 0) : start_offset].removesuffix(
            b" "
        ).endswith(boundaries):
            return None
        quote_count = line_count = 0
        for block in (
            data[block_offset : min(block_offset + (1 << 24), start_offset)]
            for block_offset in range(0, start_offset, 1 << 24)
        ):
            quote_count += block.count(b'"')
            line_count += block.count(b"\n")
        may_close = end_offset == len(data) or data[end_offset : end_offset + 3].lstrip(
            b" "
        ).startswith(boundaries)
    return None if may_close and quote_count % 2 else line_count + 1


def _get_readable_path(file: InputFile, copy_path: Path) -> Path:
    """Return `file.path` if it is uncompressed UTF-8, else a converted copy at `copy_path`."""
    if file.path.is_file() and not file.encoding:
        with files.add_path_to_errors(file.path), file.path.open("rb") as stream:
            head_bytes = stream.read(8).removeprefix(b"\xef\xbb\xbf")
        if (
            head_bytes.isascii()
            and head_bytes.decode().isprintable()
            and not head_bytes.startswith(b"BZh")
        ):
            return file.path
    return _copy_as_utf8(file, copy_path)


def _copy_as_utf8(file: InputFile, copy_path: Path) -> Path:
    with files.add_path_to_errors(file.path):
        return files.copy_as_utf8(file.path, file.encoding, copy_path)


def _build_scan_query(paths: list[Path], file: InputFile, dialect: str, options: str = "") -> str:
    """Build a single-threaded scan, since a parallel one may start inside a multiline cell."""
    column_names = [f"c{position}" for position in range(1, len(file.structure.columns) + 1)]
    cell_expressions = (
        f"remove_quotes({name}) AS {name}" if dialect == UNQUOTED_DIALECT else name
        for name in column_names
    )
    return f"""
        SELECT file_index::INTEGER AS part, row_number() OVER () AS line, {", ".join(cell_expressions)}
        FROM read_csv({format_file_list(paths)}, columns = {dict.fromkeys(column_names, "VARCHAR")}, {dialect},
            sep = {quote_literal(file.structure.part)}, skip = {file.structure.header_line}, header = false,
            auto_detect = false, hive_partitioning = false, compression = 'none',
            max_line_size = {files.MAX_LINE_LENGTH}, buffer_size = {2 * files.MAX_LINE_LENGTH},
            parallel = false{options})"""


def _choose_fallback_dialect(
    dialect: str, parse_errors: list[dict[str, Any]], may_be_unquoted: bool
) -> str | None:
    if any(parse_error["kind"] not in _PARSE_ERROR_REASONS for parse_error in parse_errors):
        return None
    if dialect == UNQUOTED_DIALECT:
        return (
            STANDARD_DIALECT
            if any('"' in parse_error["text"] for parse_error in parse_errors)
            else None
        )
    if any('\\"' in parse_error["text"] for parse_error in parse_errors):
        return BACKSLASH_DIALECT
    has_unescaped_quotes = any(
        parse_error["kind"] == "UNQUOTED VALUE" for parse_error in parse_errors
    )
    return UNQUOTED_DIALECT if has_unescaped_quotes and may_be_unquoted else None


def _has_complete_text(parse_error: dict[str, Any]) -> bool:
    return 0 < len(parse_error["text"].encode()) < MAX_REJECT_CHARACTERS - 4


def _count_rejected_rows(parse_errors: list[dict[str, Any]]) -> int:
    return sum(len(_split_rejected_text(parse_error)) for parse_error in parse_errors)


def _split_rejected_text(parse_error: dict[str, Any]) -> list[str]:
    """Split a rejected record into rows, since an unescaped quote consumes the next lines."""
    text = parse_error["text"].strip()
    lines = text.splitlines() if parse_error["kind"] == "UNQUOTED VALUE" else [text]
    return [line for line in lines if line.strip()] or [""]


def _build_rejected_rows(
    parse_error: dict[str, Any], group: Sequence[InputFile], paths: list[Path]
) -> list[RejectedRow]:
    file = group[parse_error["part"]]
    text = parse_error["text"].strip()
    lines = _split_rejected_text(parse_error)
    error_message = _PARSE_ERROR_REASONS.get(parse_error["kind"])
    with files.add_path_to_errors(file.path):
        if not error_message:
            raise BookdimError(
                f"row {parse_error['line']}: a quote is never closed, or {files.LINE_TOO_LONG}"
            )
        if parse_error["kind"] == "UNQUOTED VALUE" and not _has_complete_text(parse_error):
            raise BookdimError(
                f"row {parse_error['line']}: a quote is never closed, and consumes the rows after it."
            )
        with paths[parse_error["part"]].open("rb") as stream:
            stream.seek(max(0, stream.seek(0, 2) - len(text.encode()) - 1))
            is_last = stream.read().lstrip(b"\r\n") == text.encode()
        if is_last and parse_error["kind"] != "TOO MANY COLUMNS" and len(lines) == 1:
            raise BookdimError("it is truncated: its last line is cut short.")
    if (
        parse_error["kind"] == "MISSING COLUMNS"
        and text.startswith('"')
        and file.structure.part in text
    ):
        inner_text = text[1:-1].replace('""', "")
        error_message = (
            _QUOTED_ROW_REASON if text.endswith('"') and '"' not in inner_text else error_message
        )
    return [RejectedRow(parse_error["part"], parse_error["line"], error_message)] * len(lines)
