"""Readers that convert workbooks, Parquet and JSON to Arrow batches of text for DuckDB."""

import ast
import json
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineError, CalamineWorkbook

from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.ingest import files

MAX_NESTING = 32
MAX_DOCUMENT_CHARACTERS = 256 << 20
BATCH_ROWS = 8192
PARENT_PREFIX = "of the book: "  # Prefix of the keys that a nested review inherits from its book.
NESTED_KEY_SEPARATOR = " > "
_ENTITY_KEYS = ("book", "product", "item", "review", "user", "reviewer", "reader", "author")
NumberedBatch = tuple[np.ndarray, list[pa.Array]]  # Line numbers, and one text array per column.


class InvalidJsonError(BookdimError):
    """The text is truncated or malformed JSON."""


def format_cell(value: Any) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, default=str)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None or value != value else str(value)


def read_sheets(path: Path) -> dict[str, list[list[str]]]:
    try:
        with files.open_bytes(path) as stream:
            workbook = CalamineWorkbook.from_filelike(stream)
        sheets = {
            n: workbook.get_sheet_by_name(n, load_merged_cells=False) for n in workbook.sheet_names
        }
        return {
            n: [[*map(format_cell, row)] for row in s.to_python(False)] for n, s in sheets.items()
        }
    except CalamineError as error:
        raise BookdimError(f"it is a damaged workbook, or a misnamed archive ({error}).") from None


def iter_sheet_batches(path: Path, sheet: str, header_line: int) -> Iterator[NumberedBatch]:
    if rows := read_sheets(path)[sheet][header_line:]:
        columns = [pa.array(column, pa.string()) for column in zip(*rows, strict=True)]
        yield np.arange(len(rows)) + header_line + 1, columns


def iter_parquet_batches(path: Path) -> Iterator[NumberedBatch]:
    first_line = 1
    with files.open_bytes(path) as stream:
        for batch in pq.ParquetFile(stream).iter_batches():
            yield (
                np.arange(len(batch)) + first_line,
                [_cast_to_text(column) for column in batch.columns],
            )
            first_line += len(batch)


def _cast_to_text(column: pa.Array) -> pa.Array:
    if pa.types.is_nested(column.type):
        return pa.array(map(format_cell, column.to_pylist()), pa.string())
    return column.cast(pa.string())


def iter_line_batches(path: Path, encoding: str) -> Iterator[NumberedBatch]:
    """Yield the unparsed lines of a JSON Lines file, which DuckDB parses."""
    first_line = 1
    for block in files.iter_line_blocks(path, encoding):
        if not block.endswith("\n"):
            last_line = block.rpartition("\n")[2]
            if last_line.lstrip().startswith("{") and parse_line(last_line) is None:
                raise BookdimError("it is truncated: its last line is cut short.")
            block += "\n"
        data = block.encode()
        is_newline = np.frombuffer(data, np.uint8) == ord("\n")
        if data.isspace():
            first_line += int(np.count_nonzero(is_newline))
            continue
        offsets = np.append(0, np.flatnonzero(is_newline) + 1).astype(np.int32)
        lines = pa.StringArray.from_buffers(len(offsets) - 1, *map(pa.py_buffer, (offsets, data)))
        yield np.arange(len(lines)) + first_line, [lines]
        first_line += len(lines)


def iter_text_batches(texts: Iterable[str]) -> Iterator[NumberedBatch]:
    first_line = 1
    texts = iter(texts)
    while batch := list(islice(texts, BATCH_ROWS)):
        if max(map(len, batch)) > files.MAX_LINE_LENGTH:
            raise BookdimError(files.LINE_TOO_LONG)
        yield np.arange(len(batch)) + first_line, [pa.array(batch, pa.string())]
        first_line += len(batch)


def parse_line(line: str, is_python: bool = False) -> Any:
    """Parse one JSON value or Python literal. Return None if `line` is invalid."""
    try:
        return ast.literal_eval(line) if is_python else json.loads(line)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None


def read_json_documents(path: Path, encoding: str) -> Iterator[Any]:
    with files.open_text(path, encoding) as text_stream:
        document = text_stream.read(MAX_DOCUMENT_CHARACTERS + 1)
    if len(document) > MAX_DOCUMENT_CHARACTERS:
        raise BookdimError(
            f"it is one JSON document over the limit of {MAX_DOCUMENT_CHARACTERS >> 20} MB. Save its rows "
            "as an array, or as JSON lines."
        )
    return iter_json_values(document)


def iter_json_values(text: str) -> Iterator[Any]:
    """Yield consecutive JSON values, which may be separated by commas."""
    decoder = json.JSONDecoder()
    value_start_pattern = re.compile(r"[^\s,]")
    end_offset = 0
    while match := value_start_pattern.search(text, end_offset):
        try:
            value, end_offset = decoder.raw_decode(text, match.start())
        except RecursionError:
            raise BookdimError(f"it is nested deeper than {MAX_NESTING} levels.") from None
        except ValueError as error:
            raise InvalidJsonError(f"it is truncated, or is not valid JSON ({error}).") from None
        yield value


def flatten_entities(row: dict[str, Any]) -> dict[str, Any]:
    """Return the members of the objects under keys such as "book", named like "book > title"."""
    return {
        f"{key}{NESTED_KEY_SEPARATOR}{name}": value
        for key in _ENTITY_KEYS
        if isinstance(row.get(key), dict)
        for name, value in row[key].items()
    }


def build_json_path(column: str) -> str:
    """Return the JSONPath of a top-level key, or of a name from `flatten_entities`."""
    key, separator, member = column.partition(NESTED_KEY_SEPARATOR)
    keys = [key, member] if separator and key in _ENTITY_KEYS else [column]
    return "$" + "".join(f".{json.dumps(key, ensure_ascii=False)}" for key in keys)


def unnest_rows(objects: Iterable[Any], key: str) -> Iterator[Any]:
    """Yield a row for each item under `key`, with its parent's other fields prefixed."""
    for parent in objects:
        if not isinstance(parent, dict):
            yield parent
            continue
        parent_fields = {
            PARENT_PREFIX + name: value for name, value in parent.items() if name != key
        }
        for item in parent[key] if isinstance(parent.get(key), list) else ():
            yield parent_fields | (item if isinstance(item, dict) else {"review_text": item})
