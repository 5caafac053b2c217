"""Lookup of single books, with their scores, ranks, topics and similar books."""

from collections.abc import Sequence

from bookdim_pipeline.content.tags import build_subject_tag_query
from bookdim_pipeline.core import progress
from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.core.types import Row
from bookdim_pipeline.missing_scores import Score
from bookdim_pipeline.queries.missing_scores import open_explainer, require_scores
from bookdim_pipeline.queries.title_search import (
    MAX_SUGGESTIONS,
    TitleIndex,
    drop_status,
    format_book,
)
from bookdim_pipeline.queries.topics import add_other_books, get_book_topics
from bookdim_pipeline.schemas.metadata import AppealAttributes, EntropyAttributes
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.duckdb_utils import connect_duckdb, fetch_records, quote_literal
from bookdim_pipeline.storage.snapshots import retry_on_snapshot_change


@retry_on_snapshot_change
def find_books(
    data_directory: DataDirectory, queries: Sequence[str], match_limit: int, extract_topics: bool
) -> list[Row]:
    """Call `find_book` for each query, joining the words of an unquoted title into one query.

    Single words stay separate only if each is an id or a full title, and their concatenation is not.
    """
    if len(queries) > 1 and not any(" " in query for query in queries):
        title_index = TitleIndex(connect_duckdb(), data_directory)
        if title_index.find_confident_match(" ".join(queries)) or not all(
            title_index.match_text(query, suggestion_limit=0).book for query in queries
        ):
            queries = [" ".join(queries)]
    return [find_book(data_directory, query, match_limit, extract_topics) for query in queries]


@retry_on_snapshot_change
def find_book_pages(
    data_directory: DataDirectory, queries: Sequence[str], match_limit: int
) -> list[Row]:
    """Return the results of `find_books`, with the keys that only the terminal's page shows.

    Those are `description`, `tags` (genres and subject tags, most used first), `year`,
    `missing_entropy` and `missing_appeal`. The last two are a sentence, or None if the score exists.
    """
    books = find_books(data_directory, queries, match_limit, extract_topics=True)
    connection = connect_duckdb()
    explainer = open_explainer(data_directory, connection)
    books_scan = data_directory.require_table("books").scan_with_missing_columns
    for book in books:
        work_id = book["entropy"]["work_id"] if book["entropy"] else book["book_id"]
        connection.execute(f"""
            CREATE OR REPLACE TEMP TABLE work AS
            FROM {books_scan} WHERE book_id = {quote_literal(work_id)}""")
        tags_query = f"{build_subject_tag_query('work')} ORDER BY frequency DESC, tag"
        book["tags"] = [row["tag"] for row in fetch_records(connection, tags_query)]
        book |= next(iter(fetch_records(connection, "SELECT description, year FROM work")), {})
        id_by_score: dict[Score, str] = {"entropy": book["book_id"], "appeal": work_id}
        for score, book_id in id_by_score.items():
            is_missing = book[f"{score}_rank"] is None
            sentences = explainer.map_sentences(score, [book_id]) if is_missing else {}
            book[f"missing_{score}"] = sentences.get(book_id)
    return books


@retry_on_snapshot_change
def find_book(
    data_directory: DataDirectory, query: str, match_limit: int = 5, extract_topics: bool = False
) -> Row:
    """Return the details of the best match for `query`, with the next best as `other_matches`.

    With `extract_topics`, topics that are neither published nor cached are extracted. A book
    without appeal also gets comparable titles and `likely_readers` by its content, if it has any.
    """
    connection = connect_duckdb()
    title_index = TitleIndex(connection, data_directory)
    book, other_matches = _require_match(title_index, query, match_limit)

    def fetch_rows(table_name: str, book_id: str, order_by: str = "book_id") -> list[Row]:
        table = data_directory.get_table(table_name)
        if not table.path.exists():
            return []
        clauses = f"WHERE book_id = {quote_literal(book_id)} ORDER BY {order_by}"
        return fetch_records(connection, f"FROM {table.scan_with_missing_columns} {clauses}")

    def fetch_row(table_name: str, book_id: str) -> Row:
        return next(iter(fetch_rows(table_name, book_id)), {})

    def compute_rank(prefix: str, column: str, row: Row) -> Row:
        """Return the rank, the number of ranked books and the percentile of `row[column]`."""
        if row.get(column) is None:
            return dict.fromkeys(f"{prefix}_{name}" for name in ("rank", "field", "percentile"))
        value_sql = f"{quote_literal(row[column])}::DOUBLE"
        return fetch_records(connection, f"""
            SELECT 1 + count(*) FILTER ({column} > {value_sql} OR ({column} = {value_sql} AND book_id < {quote_literal(row["book_id"])}))
                    AS {prefix}_rank, count({column}) AS {prefix}_field,
                50 * (count(*) FILTER ({column} < {value_sql}) + count(*) FILTER ({column} <= {value_sql}))
                    / count({column}) AS {prefix}_percentile
            FROM {data_directory.get_table(f"book_{prefix}").scan_with_missing_columns}""")[0]  # fmt: skip

    book_id = book["book_id"]
    entropy_row = fetch_row("book_entropy", book_id)
    work_id = entropy_row["work_id"] if entropy_row else book_id
    appeal_row = fetch_row("book_appeal", work_id)
    neighbours = fetch_rows("similar_books", work_id, "basis = 'reviews', rank")
    neighbours = neighbours or fetch_rows("similar_books", book_id, "rank")
    book_by_id = title_index.fetch_books([row["similar_id"] for row in neighbours])
    entropy_attributes = data_directory.get_table("book_entropy").read_attributes(EntropyAttributes)
    appeal_attributes = data_directory.get_table("book_appeal").read_attributes(AppealAttributes)
    # The rank is that of `top gems --books` and of the report. `appeal_low` can be null.
    appeal_column = "appeal" if appeal_row.get("appeal_low") is None else "appeal_low"
    topics = get_book_topics(data_directory, entropy_row, extract_topics) if entropy_row else {}
    details: Row = drop_status(book) | {
        **compute_rank("entropy", entropy_attributes.ranking_column, entropy_row),
        **compute_rank("appeal", appeal_column, appeal_row),
        "entropy": entropy_row or None,
        "headline": entropy_attributes.ranking_column,
        "unscored": fetch_row("unscored_books", book_id).get("reason"),
        "appeal": appeal_row or None,
        "bar": appeal_attributes.like_description,
        "gem_rank": fetch_row("hidden_gems", work_id).get("rank"),
        "topics": add_other_books(data_directory, topics.get("book_topics", [])),
        "similar": [
            {key: row[key] for key in ("basis", "shared_readers")} | book_by_id[row["similar_id"]]
            for row in neighbours
            if row["similar_id"] in book_by_id
        ],
        "other_matches": [drop_status(other) for other in other_matches[: match_limit - 1]],
    }
    if not appeal_row and data_directory.get_table("book_content").path.exists():
        from bookdim_pipeline.queries.unrated_books import match_by_content  # SciPy is slow to load

        if matches := match_by_content(data_directory, work_id):
            basis = {"basis": "content", "shared_readers": None}
            details["similar"][:0] = [basis | title for title in matches.comparable_titles]
            details["likely_readers"] = matches.likely_readers
            details["likely_reader_count"] = matches.likely_reader_count
    return details


def find_reviewed_book(data_directory: DataDirectory, query: str) -> Row:
    """Return the row of book_entropy that matches `query` exactly or apart from a typo."""
    return find_reviewed_books(data_directory, [query])[0]


def find_reviewed_books(data_directory: DataDirectory, queries: Sequence[str]) -> list[Row]:
    """Apply `find_reviewed_book` to each of `queries`, with one connection and one title index."""
    if not queries:
        return []
    scan = require_scores(data_directory, "entropy").scan_with_missing_columns
    connection = connect_duckdb()
    title_index = TitleIndex(connection, data_directory, ["book_entropy"])
    rows = []
    for query in queries:
        book, _ = _require_match(title_index, query)
        if not book["is_scored"]:
            explainer = open_explainer(data_directory, connection)
            sentences = explainer.map_sentences("entropy", [book["book_id"]]).values()
            raise BookdimError(
                f"No book with enough reviews matches {query!r}: it matches {format_book(book)}. "
                + " ".join([*sentences, "`bookdim top entropy` lists the scored books."])
            )
        book_id_sql = quote_literal(book["book_id"])
        rows.append(fetch_records(connection, f"FROM {scan} WHERE book_id = {book_id_sql}")[0])
    return rows


def _require_match(
    title_index: TitleIndex, query: str, match_limit: int = MAX_SUGGESTIONS
) -> tuple[Row, Sequence[Row]]:
    """Return the book that matches `query` and its alternatives, or raise BookdimError."""
    match = title_index.match_text(query, True, max(match_limit, MAX_SUGGESTIONS))
    if not match.book:
        reason = match.reason if match.alternatives else f"{match.reason}. Try its author's name."
        raise BookdimError(f"No book matches {query!r}: it is {reason}")
    if match.matched_by == "author":
        progress.emit_warning(
            f"{query!r} is an author, not a title. Using {format_book(match.book)}."
        )
    return match.book, match.alternatives


def flatten_book(book: Row) -> Row:
    """Merge the entropy row, the appeal row and the scalar values of a result of `find_book`."""
    scalars = {
        name: value
        for name, value in book.items()
        if name not in ("entropy", "appeal") and not isinstance(value, list)
    }
    return (book["entropy"] or {}) | (book["appeal"] or {}) | scalars
