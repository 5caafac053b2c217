"""Candidate table structures of a file: container format, header and sample rows."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import pyarrow.parquet as pq

from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.ingest import files, records

FileFormat = Literal[
    "delimited", "xlsx", "parquet", "json lines", "python lines", "json", "json array"
]
MAX_HEADER_LINE = 50
SAMPLE_ROWS = 200
JSON_KEY_SAMPLE_ROWS = 2000
HEAD_CHARACTERS = 1 << 20
DELIMITERS = ("::", ",", ";", "\t", "|")
csv.field_size_limit(2 * files.MAX_LINE_LENGTH)


@dataclass(frozen=True)
class TableStructure:
    """One way to parse a file as a table."""

    kind: FileFormat
    columns: tuple[str, ...]
    header_line: int = 0  # 1-based; 0 if the file has no header.
    part: str = ""  # The delimiter, the sheet name, or the JSON key of the nested rows.
    may_be_unquoted: bool = False  # Whether quote characters may be literal text.
    sample: list[list[str]] = field(default_factory=list, compare=False, repr=False)

    @property
    def is_json(self) -> bool:
        return self.kind not in ("delimited", "xlsx", "parquet")

    def get_values(self, column: str) -> list[str]:
        """Return the cell of `column` in each sample row."""
        return self.get_cells(self.columns.index(column))

    def get_cells(self, index: int) -> list[str]:
        return [row[index] if index < len(row) else "" for row in self.sample]


def iter_structures(path: Path, encoding: str) -> Iterator[TableStructure]:
    """Yield the candidate structures of `path`, the most likely first."""
    with files.open_bytes(path) as stream:
        head_bytes = stream.read(100)
        files.reject_lfs_pointer(head_bytes)
        magic = head_bytes[:4]
        if magic == b"PAR1":
            parquet_file = pq.ParquetFile(stream)
            rows = [
                r for b in islice(parquet_file.iter_batches(SAMPLE_ROWS), 1) for r in b.to_pylist()
            ]
            yield _build_record_structure("parquet", rows, parquet_file.schema_arrow.names)
            return
    if magic in (b"PK\3\4", b"\xd0\xcf\x11\xe0"):
        for name, cells in records.read_sheets(path).items():
            for line_number, header in enumerate(cells[:MAX_HEADER_LINE], 1):
                sample = [
                    [*map(str.strip, row)] for row in cells[line_number : line_number + SAMPLE_ROWS]
                ]
                yield TableStructure(
                    "xlsx", tuple(map(str.strip, header)), line_number, name, sample=sample
                )
        return
    with files.open_text(path, encoding) as text_stream:
        head = (
            text_stream.read(HEAD_CHARACTERS) + text_stream.readline(files.MAX_LINE_LENGTH)
        ).removeprefix("\ufeff")
    if not head.strip():
        raise BookdimError("it is empty, or starts with a megabyte of blank lines.")
    if re.match(r"\s*(\{|\[\s*[\[\]{])", head):
        yield _detect_json_structure(path, encoding, head)
    else:
        yield from _iter_delimited_structures(head)


def _iter_delimited_structures(head: str) -> Iterator[TableStructure]:
    """Yield a structure for each candidate header line and each delimiter in that line.

    The header determines the delimiter, because character counts fail on prose and titles.
    """
    line_limit = MAX_HEADER_LINE + 20 * SAMPLE_ROWS
    lines = head.split("\n", line_limit)[:line_limit]
    if max(map(len, lines)) >= files.MAX_LINE_LENGTH:
        raise BookdimError(files.LINE_TOO_LONG)
    for line_number, line in enumerate(lines[:MAX_HEADER_LINE], 1):
        delimiters = sorted(filter(line.__contains__, DELIMITERS), key=line.count, reverse=True)
        for delimiter in (delimiters or [","]) if line.strip() else ():
            header = next(_split_rows([line], delimiter))
            body = [row for row in lines[line_number:] if row.strip()]
            sample = list(islice(_split_rows(body, delimiter), SAMPLE_ROWS))
            # Data rows may omit the header's trailing delimiters.
            while header and not header[-1] and all(len(row) < len(header) for row in sample[:5]):
                header.pop()
            is_uniform = all(row.count(delimiter) == line.count(delimiter) for row in body)
            yield TableStructure(
                "delimited", tuple(header), line_number, delimiter, is_uniform, sample
            )


def _split_rows(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    rows: Iterable[list[str]] = (line.split(delimiter) for line in lines)
    if len(delimiter) == 1:
        rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    return ([cell.strip() for cell in row] for row in rows)


def _detect_json_structure(path: Path, encoding: str, head: str) -> TableStructure:
    lines = [line for line in islice(io.StringIO(head), JSON_KEY_SAMPLE_ROWS) if line.strip()]
    kind: FileFormat = "python lines" if head.lstrip().startswith("{'") else "json lines"
    objects: list[Any] = []
    if head.lstrip().startswith("["):
        kind = "json array"
        with suppress(records.InvalidJsonError):  # `head` may end inside an item.
            objects += islice(records.iter_json_values(head.lstrip()[1:]), JSON_KEY_SAMPLE_ROWS)
        if not objects:
            raise BookdimError(f"it is truncated or empty, or {files.LINE_TOO_LONG}")
    else:
        objects = [records.parse_line(line, kind == "python lines") for line in lines]
        is_one_value = len(lines) == 1 or lines[0].rstrip()[-1] in "[{" or not any(objects)
        if kind == "json lines" and is_one_value:
            kind = "json"
            objects = list(
                islice(records.read_json_documents(path, encoding), JSON_KEY_SAMPLE_ROWS)
            )
    objects = [value for value in objects if isinstance(value, dict)]
    if kind == "json" and objects and all(isinstance(v, dict) for v in objects[0].values()):
        raise BookdimError('it holds columns, not rows. In pandas, save with orient="records".')
    if key := _find_nested_key(objects, is_wrapper=kind == "json" and len(objects) == 1):
        objects = list(islice(records.unnest_rows(objects, key), JSON_KEY_SAMPLE_ROWS))
    objects = [row | records.flatten_entities(row) for row in objects]
    names = dict.fromkeys(name for row in objects for name in row)
    return replace(_build_record_structure(kind, objects, names), part=key)


def _find_nested_key(objects: list[dict[str, Any]], is_wrapper: bool) -> str:
    """Return the only key that lists a book's reviews or a wrapper object's rows, or ""."""
    keys = {
        key
        for row in objects[:SAMPLE_ROWS]
        for key, value in row.items()
        if isinstance(value, list) and value and isinstance(value[0], dict | str)
        if re.fullmatch(r"(?i)\w*(reviews|comments|ratings)(_?list)?", key)
        or (is_wrapper and isinstance(value[0], dict) and "book_id" not in row)
    }
    return keys.pop() if len(keys) == 1 else ""


def _build_record_structure(
    kind: FileFormat, rows: list[dict[str, Any]], names: Iterable[str]
) -> TableStructure:
    columns = tuple(names)
    sample = [[records.format_cell(row.get(n)) for n in columns] for row in rows[:SAMPLE_ROWS]]
    return TableStructure(kind, columns, sample=sample)
