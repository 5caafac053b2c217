"""Filters books by their top genre."""

from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.reviews.config import GenreConfig
from bookdim_pipeline.storage.duckdb_utils import (
    GENRE_NAMES,
    Connection,
    fetch_counts,
    fetch_int,
    quote_literal,
)


def filter_books(
    connection: Connection, books: str, editions: str, config: GenreConfig
) -> tuple[str, dict[str, int]]:
    """Return the query for genre_books and its row counts. `books` and `editions` are SQL scans."""
    units_query = f"SELECT *, book_id AS work_id FROM {books}"
    if not config.join_editions:
        units_query = f"SELECT * RENAME (book_id AS work_id, edition_id AS book_id) FROM {editions}"
    sql_condition = "true"
    if config.genres:
        sql_condition = (
            f"list_has_any({GENRE_NAMES}, [{', '.join(map(quote_literal, config.genres))}])"
        )
    kept_count = fetch_int(
        connection, f"SELECT count(*) FROM ({units_query}) WHERE {sql_condition}"
    )
    if not kept_count:
        book_counts = fetch_counts(
            connection,
            f"SELECT genre, count(*) FROM ({units_query}) WHERE genre NOT NULL GROUP BY 1",
        )
        top_genres_text = "; ".join(
            sorted(book_counts, key=book_counts.__getitem__, reverse=True)[:12]
        )
        raise BookdimError(
            f"No book has the top genre {' or '.join(config.genres)}. Genres found: "
            f"{top_genres_text or 'none'}. Use --genres all to score every book."
        )
    total_count = fetch_int(connection, f"SELECT count(*) FROM ({units_query})")
    row_counts = {
        "in": total_count,
        "kept": kept_count,
        "another genre, or none": total_count - kept_count,
    }
    return f"FROM ({units_query}) WHERE {sql_condition} ORDER BY book_id", row_counts
