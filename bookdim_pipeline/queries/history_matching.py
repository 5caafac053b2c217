"""Matches the rows of one reader's table to books: by id, then by ISBN, then by title."""

from collections import defaultdict

from bookdim_pipeline.core.types import Row
from bookdim_pipeline.queries.title_search import TitleIndex, TitleMatch, TitleQuery
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.duckdb_utils import Connection, fetch_records


def match_history(
    connection: Connection, data_directory: DataDirectory, table: str, has_goodreads_ids: bool
) -> tuple[list[Row], list[str]]:
    """Match the staged rows in the SQL table expression `table`.

    Returns:
        One entry per row, and the ids of all books that the rows marked as read match. An entry
        has the row's `line`, `title`, `author`, `rating` and `is_read`, which includes abandoned
        books, and its match's `book_id`, `matched_title`, `matched_author`, `matched_by` and
        `is_scored`. `reason` is the cause if an entry has no scored book.
    """
    has_appeal = data_directory.get_table("book_appeal").path.exists()
    title_index = TitleIndex(
        connection, data_directory, ["book_appeal" if has_appeal else "book_entropy"]
    )
    rows = fetch_records(connection, f"""
        SELECT line, title, author, year, stars AS rating,
            stars IS NOT NULL OR coalesce(times_read, 0) > 0
                OR NOT regexp_matches(coalesce(shelf, ''), 'to.read|wish|tbr|à lire|pense')
                OR regexp_matches(coalesce(other_shelves, ''), 'dnf|abandon|not-finish|gave-up') AS is_read
        FROM {table} ORDER BY line""")  # fmt: skip
    editions_scan = data_directory.require_table("editions").scan
    id_matches = fetch_records(connection, f"""
        SELECT line, e.book_id, 'id' AS matched_by FROM {table} x JOIN {editions_scan} e ON e.goodreads_id = x.book_id
        WHERE {has_goodreads_ids}
        UNION SELECT line, e.book_id, 'id' FROM {table} x JOIN {editions_scan} e ON e.edition_id = x.book_id WHERE x.title IS NULL
        UNION SELECT line, e.book_id, 'ISBN' FROM {table} x JOIN {editions_scan} e ON e.isbn = coalesce(x.isbn, x.isbn13)
        UNION SELECT line, e.book_id, 'ISBN' FROM {table} x JOIN {editions_scan} e ON e.isbn13 = coalesce(x.isbn13, x.isbn)
        ORDER BY matched_by DESC, book_id""")  # fmt: skip
    books = title_index.fetch_books_with_status(match["book_id"] for match in id_matches)
    matches_by_line = defaultdict(list)
    for id_match in id_matches:
        book = books[id_match["book_id"]]
        matches_by_line[id_match["line"]].append(TitleMatch(book, id_match["matched_by"]))
    queries = [TitleQuery(row["title"] or "", row["author"], row.pop("year")) for row in rows]
    entries = []
    read_book_ids: set[str] = set()
    for row, title_match in zip(rows, title_index.match_titles(queries), strict=True):
        matches = [*matches_by_line[row["line"]], title_match]
        best_match = next((match for match in matches if not match.reason), matches[0])
        book = best_match.book or {}
        entries.append(
            row
            | {
                "book_id": book.get("book_id"),
                "is_scored": not best_match.reason,
                "matched_by": best_match.matched_by,
                "matched_title": book.get("title"),
                "matched_author": book.get("author"),
                "reason": best_match.reason,
            }
        )
        if row["is_read"]:
            read_book_ids.update(match.book["book_id"] for match in matches if match.book)
            read_book_ids.update(title_match.duplicate_ids)
    return entries, sorted(read_book_ids)
