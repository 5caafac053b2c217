"""Comparable titles and likely readers of a book that has content but too few ratings to model."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bookdim_pipeline.content.vectors import ContentVectors, load_content_vectors
from bookdim_pipeline.core.types import Row
from bookdim_pipeline.picks.evidence import describe_content_agreement, mark_agreement
from bookdim_pipeline.queries.search import embed_query
from bookdim_pipeline.ratings.config import LIKE_STARS
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.duckdb_utils import connect_duckdb, fetch_records, quote_literal

COMPARABLE_COUNT = 5
MAX_SIMILAR_BOOKS = 100
LIKELY_READER_COUNT = 10
MIN_LIKED_BOOKS = 2
MAX_QUOTED_TITLES = 2


class ContentMatches(NamedTuple):
    """The books and readers that match a book's tags and description.

    Attributes:
        comparable_titles: Rated books by other authors, one for each, with `book_id`, `title`,
            `author`, `similarity` and `evidence`.
        likely_readers: The readers whose liked books are most similar to it, with `user_id`,
            `liked_count`, which counts those books, and `liked_titles`, the nearest of them.
        likely_reader_count: The number of readers who liked MIN_LIKED_BOOKS similar books.
    """

    comparable_titles: list[Row]
    likely_readers: list[Row]
    likely_reader_count: int


def match_by_content(data_directory: DataDirectory, book_id: str) -> ContentMatches | None:
    """Match `book_id` with the books of rating_model. Return None if none has similar content."""
    content_table = data_directory.get_table("book_content")
    if not content_table.metadata.row_count:
        return None
    rated_ids = data_directory.require_table("book_neighbours").read(["book_id"])["book_id"]
    book_ids = pa.chunked_array([*rated_ids.chunks, [book_id]], pa.string())
    content = load_content_vectors(
        content_table, data_directory.require_table("tag_vectors"), book_ids
    )
    if not content:
        return None
    connection = connect_duckdb()
    books_scan = data_directory.require_table("books").scan
    query = f"SELECT author, description FROM {books_scan} WHERE book_id = {quote_literal(book_id)}"
    (book,) = fetch_records(connection, query)
    content = _embed_missing_description(data_directory, content, book["description"])
    query_indices = np.array([len(rated_ids)])
    cosine_sums = content.sum_cosines(query_indices).sum(axis=0)[:-1]
    similarities = content.average_cosines(cosine_sums, np.arange(len(rated_ids)), query_indices)
    indices = np.argsort(-similarities, kind="stable")[:MAX_SIMILAR_BOOKS]
    indices = indices[mark_agreement(content, query_indices, indices, similarities[indices])]
    if not len(indices):
        return None
    columns = {
        "book_id": book_ids.take(indices),
        "row": indices,
        "similarity": similarities[indices],
    }
    connection.register("similarities", pa.table(columns))
    similar_books_query = f"""(
        SELECT book_id, title, author, round(similarity::DOUBLE, 4) AS similarity, row
        FROM {books_scan} JOIN similarities USING (book_id) WHERE book_id <> {quote_literal(book_id)})"""
    comparable_titles = fetch_records(connection, f"""
        FROM {similar_books_query} WHERE coalesce(author <> {quote_literal(book["author"])}, true)
        QUALIFY row_number() OVER (PARTITION BY coalesce(author, book_id) ORDER BY similarity DESC, book_id) = 1
        ORDER BY similarity DESC, book_id LIMIT {COMPARABLE_COUNT}""")  # fmt: skip
    for row in comparable_titles:
        row["evidence"] = describe_content_agreement(content, len(rated_ids), row.pop("row"))
    readers = fetch_records(connection, f"""
        SELECT user_id, count(*) AS liked_count, count(*) OVER () AS total,
            list(title ORDER BY similarity DESC, book_id)[:{MAX_QUOTED_TITLES}] AS liked_titles
        FROM {data_directory.require_table("ratings").scan} JOIN {similar_books_query} USING (book_id)
        WHERE rating >= {LIKE_STARS} GROUP BY user_id HAVING liked_count >= {MIN_LIKED_BOOKS}
        ORDER BY round(sum(similarity ** 2), 6) DESC, user_id LIMIT {LIKELY_READER_COUNT}""")  # fmt: skip
    reader_counts = [reader.pop("total") for reader in readers]
    return ContentMatches(comparable_titles, readers, max(reader_counts, default=0))


def _embed_missing_description(
    data_directory: DataDirectory, content: ContentVectors, description: str | None
) -> ContentVectors:
    """Embed the `description` of the last book, if `max_descriptions` or the budget excluded it."""
    index = len(content.has_tags) - 1
    if description and content.has_description.any() and not content.has_description[index]:
        from bookdim_pipeline.content.descriptions import normalize_description

        vector = embed_query(
            data_directory, "description_encoder", normalize_description(description)
        )
        content = content.add_description(index, vector)
    return content
