"""Infers the language of books that have none, from their titles and from co-read books."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq

from bookdim_pipeline import __version__
from bookdim_pipeline.core.cache_directories import get_cache_directory
from bookdim_pipeline.core.hashing import hash_value
from bookdim_pipeline.storage.atomic import write_atomically
from bookdim_pipeline.storage.checksums import get_file_version
from bookdim_pipeline.storage.duckdb_utils import Connection
from bookdim_pipeline.storage.tables import Table

LANGUAGES_PER_TITLE = 5
MIN_CONFIDENT_PROBABILITY = 0.8  # At or above this, co-read books are ignored.
MIN_TITLE_PROBABILITY = 0.01  # The probability of a language absent from the detector's output.
CO_READ_SMOOTHING = 0.05  # Added to each language's fraction of the co-read books.
_SCHEMA = pa.schema({"book_id": pa.string(), "language": pa.string()})


def load_inferred_languages(
    connection: Connection, books: Table, ratings: Table, book_ids: Sequence[str] | None = None
) -> pa.Table:
    """Return `infer_languages` for `book_ids` (default: all), cached in the user's cache directory."""
    versions = [t.metadata.content_hash or get_file_version(t.get_file()) for t in (books, ratings)]
    key = hash_value([__version__, versions, book_ids and sorted(book_ids)])
    name = hash_value([str(books.path), book_ids is None])
    path = get_cache_directory() / "languages" / f"{name}.parquet"
    with suppress(OSError, KeyError, pa.ArrowException):
        cached_languages = pq.ParquetFile(path).read()
        if (cached_languages.schema.metadata or {})[b"key"] == key.encode():
            return cached_languages
    books_sql = books.scan_with_missing_columns
    if book_ids is not None:
        connection.register("inferred_ids", pa.table({"id": pa.array(book_ids, pa.string())}))
        books_sql = f"(FROM {books_sql} WHERE language NOT NULL OR book_id IN (FROM inferred_ids))"
    languages = infer_languages(connection, books_sql, ratings.scan)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(path) as temp_path:
            pq.write_table(languages.replace_schema_metadata({"key": key}), temp_path)
    return languages


def infer_languages(connection: Connection, books: str, ratings: str) -> pa.Table:
    """Return `book_id` and `language` for the rows of the SQL table `books` without a language.

    If the title is ambiguous, the language maximizes the product of the detector's probability and
    the language's fraction of the other books of the book's readers in the SQL table `ratings`.
    """
    connection.register("title_languages", _detect_title_languages(connection, books))
    return connection.sql(f"""
        WITH confident AS (
                SELECT book_id, language FROM title_languages WHERE probability >= {MIN_CONFIDENT_PROBABILITY}),
            ambiguous AS (FROM title_languages ANTI JOIN confident USING (book_id)),
            reader_shares AS (
                SELECT user_id, language, count(*) / sum(count(*)) OVER (PARTITION BY user_id) AS share
                FROM {ratings}
                JOIN (FROM confident UNION ALL SELECT book_id, language FROM {books} WHERE language NOT NULL) USING (book_id)
                GROUP BY user_id, language),
            book_shares AS (
                SELECT book_id, language, sum(share) / sum(sum(share)) OVER (PARTITION BY book_id) AS share
                FROM {ratings} SEMI JOIN ambiguous USING (book_id) JOIN reader_shares USING (user_id)
                GROUP BY book_id, language)
        FROM confident UNION ALL
        SELECT book_id, arg_max(language,
            (coalesce(probability, {MIN_TITLE_PROBABILITY}) * (coalesce(share, 0) + {CO_READ_SMOOTHING}), language))
        FROM ambiguous FULL JOIN book_shares USING (book_id, language) GROUP BY book_id
        """).to_arrow_table().cast(_SCHEMA)  # fmt: skip


def _detect_title_languages(connection: Connection, books_sql: str) -> pa.Table:
    """Return each title's most probable languages. A title equal to `book_id` is skipped."""
    from bookdim_pipeline.reviews.language import load_detector, normalize_language_codes

    columns: dict[str, list[str | float]] = defaultdict(list)
    titles = connection.execute(f"""
        SELECT book_id, strip_series_suffix(title) FROM {books_sql}
        WHERE language IS NULL AND title <> book_id AND regexp_matches(title, '\\pL')""").fetchall()  # fmt: skip
    for book_id, title in titles:
        results = load_detector().detect(" ".join(title.split()), k=LANGUAGES_PER_TITLE)
        columns["book_id"] += [book_id] * len(results)
        columns["language"] += normalize_language_codes(result["lang"] for result in results)
        columns["probability"] += [result["score"] for result in results]
    schema = _SCHEMA.append(pa.field("probability", pa.float64()))
    return pa.table({name: columns[name] for name in schema.names}, schema)
