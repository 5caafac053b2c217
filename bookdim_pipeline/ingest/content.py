"""Add the description, tags and series columns to the books table."""

import html
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bookdim_pipeline.ingest.dump import Dump
from bookdim_pipeline.storage.duckdb_utils import fetch_int, stream_probe_side

CONTENT_FIELDS = ("description", "tags", "tag_id", "series", "series_id")
MAX_TAGS = 50
MIN_PARTITION_SIZE = 8192
MAX_PARTITIONS = 100  # each is an open file
_PARAGRAPH_TAG = r"(?i)</?(p|div|blockquote|ul|ol|h[1-6])(\s[^<>]*)?>"
_LINE_BREAK_TAG = r"(?i)<(br|li)(\s[^<>]*)?/?>"
_OTHER_MARKUP = (
    r"(?is)<!--.*?-->|<(style|script)\b.*?</(style|script)>|</?[a-z][\w:]*(\s[^<>]*=[^<>]*)?\s*/?>"
)
# Matches every text that decoding entities and normalizing whitespace could change, or that is empty.
_IRREGULAR_TEXT = r"&[^ ]|[\t\v-\r\x1c-\x1f\x{85}\x{A0}\x{1680}\x{2000}-\x{200A}\x{2028}\x{2029}\x{202F}\x{205F}\x{3000}]|  | \n|\n |\n\n\n|^[ \n]|[ \n]$|^$"
_ENTITY = re.compile(r"&#?\w{1,32};")


def iter_books_with_content(
    dump: Dump, books: str, edition_priorities: str, scratch: Path
) -> Iterator[pa.Table]:
    """Yield the rows of the query `books`, sorted by id, with the content columns added.

    `edition_priorities` is a query of edition_id, book_id, title and priority. A work takes each
    value from the edition with the lowest priority that has one. The text is spilled to `scratch`.
    """
    files = [file for file in dump.files if any(map(file.has_field, CONTENT_FIELDS))]
    catalogue_files = [file for file in files if file.role == "books"]
    non_catalogue_queries = [
        dump.select_details([file for file in files if file.role == "details"]),
        dump.select_interactions([file for file in files if file.role == "opinions"]),
    ]
    content_queries = [
        f"SELECT *, true AS is_catalogue FROM {dump.select_catalogue(catalogue_files)}",
        *(
            f"SELECT *, false AS is_catalogue FROM {rows_query}"
            for rows_query in non_catalogue_queries
        ),
    ]
    view_queries = {
        "content_rows": f"SELECT * EXCLUDE (book_id, title) FROM ({' UNION ALL BY NAME '.join(content_queries)})",
        "staged_rows": dump.select_valid_rows(files),
        "edition_priorities": edition_priorities,
        "unnumbered_books": books,
        "tag_lookup": dump.select_lookup("tag_names", "tag_id", "tag_name"),
        "series_lookup": dump.select_lookup("series", "series_id", "series"),
    }
    dump.run_script("content", view_queries, max_tags=MAX_TAGS)
    book_count = fetch_int(dump.connection, "SELECT count(*) FROM numbered_books")
    partition_size = max(MIN_PARTITION_SIZE, math.ceil(book_count / MAX_PARTITIONS))
    start_indices = range(0, book_count, partition_size)
    paths = [scratch / f"content-{start}.arrow" for start in start_indices]
    _partition_content(dump, paths, partition_size)
    for start, path in zip(start_indices, paths, strict=True):
        with pa.OSFile(str(path)) as file:
            content = pa.ipc.open_stream(file).read_all()
        partition_query = f"""
            FROM numbered_books WHERE book_index >= {start} AND book_index < {start + partition_size}
            ORDER BY book_index"""
        yield _append_content(dump.connection.sql(partition_query).to_arrow_table(), content)


def _partition_content(dump: Dump, paths: Sequence[Path], partition_size: int) -> None:
    """Stream the view book_content into `paths`, with `partition_size` consecutive books in each.

    This replaces a sort, which exceeds memory_gb on rows as wide as these.
    """
    connection = dump.connection
    stream_probe_side(dump.connection)
    reader = connection.sql("FROM book_content").to_arrow_reader(MIN_PARTITION_SIZE)
    with ExitStack() as stack:
        writers = [stack.enter_context(pa.ipc.new_stream(str(p), reader.schema)) for p in paths]
        for batch in reader:
            partitions = batch["book_index"].to_numpy() // partition_size
            for partition in np.unique(partitions):
                writers[partition].write(batch.filter(partitions == partition))
    connection.execute("RESET disabled_optimizers")


def _append_content(books: pa.Table, content: pa.Table) -> pa.Table:
    for name in ("description", "tags", "tag_counts"):
        non_null_rows = content.select(["book_index", name]).drop_null()
        values = non_null_rows[name].take(
            pc.index_in(books["book_index"], non_null_rows["book_index"])
        )
        values = (
            strip_html(values.combine_chunks()) if name == "description" else values.fill_null([])
        )
        books = books.append_column(name, values)
    return books


def strip_html(texts: pa.Array) -> pa.Array:
    """Remove tags, decode entities and keep paragraph breaks. Blank texts become null."""
    for pattern, replacement in (
        (_PARAGRAPH_TAG, "\n\n"),
        (_LINE_BREAK_TAG, "\n"),
        (_OTHER_MARKUP, ""),
    ):
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    is_irregular = pc.match_substring_regex(texts, _IRREGULAR_TEXT).fill_null(False)
    decoded_texts = [
        _normalize_whitespace(_ENTITY.sub(lambda entity: html.unescape(entity[0]), text)) or None
        for text in texts.filter(is_irregular).to_pylist()
    ]
    return pc.replace_with_mask(texts, is_irregular, pa.array(decoded_texts, texts.type))


def _normalize_whitespace(text: str) -> str:
    lines = "\n".join([" ".join(line.split()) for line in text.splitlines()])
    return re.sub("\n\n\n+", "\n\n", lines).strip()  # A literal prefix is faster than \n{3,}.
