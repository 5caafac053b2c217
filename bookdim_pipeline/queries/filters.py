"""Book filters for rankings and recommendations, as SQL predicates."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.duckdb_utils import (
    Connection,
    fetch_counts,
    fetch_int,
    quote_literal,
)

MAX_SUGGESTED_VALUES = 30


@dataclass(frozen=True)
class Filters:
    """Conditions on a book. `genre`, `without_genre` and `language` take comma-separated names."""

    genre: str | None = None
    author: str | None = None
    min_ratings: int | None = None
    max_ratings: int | None = None
    min_year: int | None = None
    max_year: int | None = None
    without_genre: str | None = None
    language: str | None = None

    def build_predicate(
        self,
        connection: Connection,
        data_directory: DataDirectory,
        rating_count_sql: str,
        id_column: str = "book_id",
    ) -> str:
        """Return a SQL predicate on a table with `author`, `year` and the work id in `id_column`.

        `rating_count_sql` is a SQL expression. A genre matches any of a book's genres and tags.

        Raises:
            BookdimError: No book has one of the requested genres or languages.
        """
        author_key_sql = f"bare_title_key({quote_literal(self.author)})"
        bounds = [
            (self.author, f"contains(bare_title_key(author), {author_key_sql})"),
            (self.min_ratings, f"{rating_count_sql} >= {quote_literal(self.min_ratings)}"),
            (self.max_ratings, f"{rating_count_sql} <= {quote_literal(self.max_ratings)}"),
            (self.min_year, f"year >= {quote_literal(self.min_year)}"),
            (self.max_year, f"year <= {quote_literal(self.max_year)}"),
        ]
        predicates = [sql for value, sql in bounds if value is not None]
        for names, operator, select_ids in (
            (self.genre, "IN", _select_ids_by_genre),
            (self.without_genre, "NOT IN", _select_ids_by_genre),
            (self.language, "IN", _select_ids_by_language),
        ):
            if name_list := _split_names(names):
                id_query = select_ids(connection, data_directory, name_list)
                predicates.append(f"({id_column} {operator} ({id_query}))")
        return " AND ".join(predicates) or "true"


def build_id_predicate(column: str, book_ids: Iterable[str]) -> str:
    """Return SQL for `column IN book_ids`. One delimited literal plans faster than thousands."""
    joined_ids_sql = quote_literal(chr(31).join(book_ids))
    return f"{column} IN (SELECT unnest({joined_ids_sql}.string_split(chr(31))))"


def _split_names(names: str | None) -> list[str]:
    return [name.strip().lower() for name in (names or "").split(",") if name.strip()]


def _select_ids_by_genre(
    connection: Connection, data_directory: DataDirectory, names: list[str]
) -> str:
    books_scan = data_directory.require_table("books").scan_with_missing_columns
    genre_names_sql = (
        "flatten(list_transform(genres, lambda genre: string_split_regex(genre, ' *, *')))"
    )
    predicates = []
    for name in names:
        # A shelf is spelled "science-fiction" where a genre is "science fiction".
        spellings = {name, *(re.sub("[-_ ]", separator, name) for separator in ("-", "_", " ", ""))}
        spellings_sql = f"[{', '.join(map(quote_literal, sorted(spellings)))}]"
        predicate = f"list_has_any({genre_names_sql}, {spellings_sql}) OR list_has_any(tags, {spellings_sql})"
        _require_value(connection, books_scan, "genre", name, predicate)
        predicates.append(predicate)
    return f"SELECT book_id FROM {books_scan} WHERE {' OR '.join(predicates)}"


def _select_ids_by_language(
    connection: Connection, data_directory: DataDirectory, names: list[str]
) -> str:
    # These imports are deferred for start-up time.
    from bookdim_pipeline.core.languages import normalize_language
    from bookdim_pipeline.reviews.book_languages import load_inferred_languages

    books, ratings = data_directory.require_table("books"), data_directory.get_table("ratings")
    connection.register("inferred_languages", load_inferred_languages(connection, books, ratings))
    books_sql = f"""(
        SELECT book_id, language FROM {data_directory.require_table("books").scan_with_missing_columns}
        UNION ALL FROM inferred_languages)"""
    predicates = [f"language = {quote_literal(normalize_language(name))}" for name in names]
    for name, predicate in zip(names, predicates, strict=True):
        _require_value(connection, books_sql, "language", name, predicate)
    return f"SELECT book_id FROM {books_sql} WHERE {' OR '.join(predicates)}"


def _require_value(
    connection: Connection, table_sql: str, column: str, value: str, predicate: str
) -> None:
    """Raise BookdimError with the most frequent values of `column` if no row meets `predicate`."""
    if fetch_int(connection, f"SELECT count(*) FROM (FROM {table_sql} WHERE {predicate} LIMIT 1)"):
        return
    query = f"SELECT {column}, count(*) FROM {table_sql} WHERE {column} NOT NULL GROUP BY 1"
    value_counts = fetch_counts(connection, query)
    suggestions = sorted(value_counts, key=value_counts.__getitem__, reverse=True)[
        :MAX_SUGGESTED_VALUES
    ]
    raise BookdimError(
        f"No book has the {column} {value!r}. Valid values: {'; '.join(suggestions) or 'none'}."
    )
