"""Construction of book_entropy and unscored_books from stored tables."""

from collections.abc import Mapping

import pandas as pd
import pyarrow as pa

from bookdim_pipeline.core.errors import InsufficientDataError, ResumableError
from bookdim_pipeline.entropy.book_table import compare_books
from bookdim_pipeline.schemas import SCHEMAS
from bookdim_pipeline.schemas.metadata import EntropyAttributes, SampleAttributes
from bookdim_pipeline.storage.duckdb_utils import Connection
from bookdim_pipeline.storage.tables import Table


def collect_unscored_reasons(table: Table) -> dict[str, str]:
    """Return the reasons, by book_id, that the footers of the shards of `table` record."""
    return {
        book_id: reason
        for metadata in table.shard_metadata
        for book_id, reason in metadata.get_attributes(SampleAttributes).unscored_reasons.items()
    }


def rank_books(
    connection: Connection,
    entropy_shards: Table,
    genre_books: Table,
    unscored_reasons: Mapping[str, str],
    ranking_column: str,
) -> pd.DataFrame:
    """Return the rows of book_entropy, or raise InsufficientDataError if no book was scored."""
    columns = [name for name in SCHEMAS[entropy_shards.name].column_names if name != "centroid"]
    scores = entropy_shards.read_frame(columns)
    if scores.empty and entropy_shards.is_partial:  # The branch must not be marked as skipped.
        raise ResumableError(
            "The budget ended before any book had enough usable reviews. Run again to continue."
        )
    if scores.empty:
        reason = next(iter(unscored_reasons.values()), "every review is pasted under several books")
        raise InsufficientDataError(f"no book has enough usable reviews (for one, {reason})")
    attributes_query = f"FROM {genre_books.scan} g SEMI JOIN {entropy_shards.scan} USING (book_id)"
    book_attributes = connection.sql(attributes_query).to_arrow_table().to_pandas()
    books = compare_books(scores.merge(book_attributes, on="book_id"), ranking_column)
    return books.assign(average_rating=books["average_rating"].fillna(books["mean_stars"]))


def build_unscored_query(
    connection: Connection,
    book_entropy: Table,
    genre_books: Table,
    reviews_query: str,
    unscored_reasons: Mapping[str, str],
    min_reviews: int,
) -> str:
    """Return the SQL for unscored_books, to be run on `connection`.

    `reviews_query` selects the book_id of every review.
    """
    books = book_entropy.read_frame(["book_id", "n_used", "entropy"])
    draw_size = book_entropy.read_attributes(EntropyAttributes).draw_size
    unscored_books = books[books["entropy"].isna()]
    reasons = dict(unscored_reasons) | {
        book_id: f"{review_count} reviews are usable, and entropy needs {draw_size}"
        for book_id, review_count in zip(
            unscored_books["book_id"], unscored_books["n_used"], strict=True
        )
    }
    columns = [pa.array(column, pa.string()) for column in (list(reasons), list(reasons.values()))]
    connection.register("reasons", pa.table(columns, ["book_id", "reason"]))
    return f"""
        SELECT book_id, title, author, coalesce(reason, 'of its ' || n || ' reviews, fewer than '
            || '{min_reviews} are long enough and its own') AS reason
        FROM {genre_books.scan}
        JOIN (SELECT book_id, count(*) AS n FROM ({reviews_query}) GROUP BY 1) USING (book_id)
        ANTI JOIN (FROM {book_entropy.scan} WHERE entropy IS NOT NULL) USING (book_id)
        LEFT JOIN reasons USING (book_id) ORDER BY n DESC, book_id"""
