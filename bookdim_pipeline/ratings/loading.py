"""Conversion of the ratings and books tables to arrays."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bookdim_pipeline.core.errors import BookdimError, InsufficientDataError, MissingInputError
from bookdim_pipeline.core.types import Floats
from bookdim_pipeline.ratings.config import RatingSampleConfig
from bookdim_pipeline.ratings.data import Floats32, Ints32, Ratings
from bookdim_pipeline.storage.duckdb_utils import Connection, fetch_int
from bookdim_pipeline.storage.tables import Table

MAX_GENRES = 24
MIN_MODEL_RATINGS = 20
# Bit widths of a rating packed in an int64. From the lowest bit: stars * 100, book, reader.
STAR_BITS = 9
BOOK_BITS = 26


class RatingDataset(NamedTuple):
    """Ratings, with the id of each book index and reader index."""

    ratings: Ratings
    book_ids: pa.ChunkedArray
    user_ids: pa.ChunkedArray
    book_attributes: pa.Table  # A row per book, including year, times_rated, series and volume.

    @property
    def site_counts(self) -> Floats:
        """Each book's site-wide rating count, or NaN where the input has none."""
        return np.asarray(self.book_attributes["ratings_count"].cast(pa.float64()).to_numpy())


def load_model_ratings(
    connection: Connection,
    ratings: Table,
    books: Table,
    config: RatingSampleConfig,
    sampled: bool = False,
) -> RatingDataset:
    """Load the ratings to fit. If `sampled`, load about `config.evaluation_ratings` at most.

    Raises:
        MissingInputError: `ratings` is empty.
        InsufficientDataError: Fewer than MIN_MODEL_RATINGS ratings pass `config.min_ratings`.
        BookdimError: Fewer than that remain after sampling.
    """
    rating_count = ratings.metadata.row_count
    if not rating_count:
        raise MissingInputError("the input has no ratings with a reader")
    sample_size = config.evaluation_ratings if sampled else None
    dataset = load_ratings(connection, ratings.scan, books.scan, config.min_ratings, sample_size)
    if dataset and len(dataset.ratings) >= MIN_MODEL_RATINGS:
        return dataset
    if sample_size and rating_count > sample_size:
        raise BookdimError(
            f"With evaluation_ratings={sample_size}, the sample has under {MIN_MODEL_RATINGS} "
            f"ratings of books that reach min_ratings={config.min_ratings}. Raise evaluation_ratings."
        )
    raise InsufficientDataError(
        f"the input has {rating_count:,} ratings, and the model needs {MIN_MODEL_RATINGS} that "
        f"are of books with {config.min_ratings} ratings or more"
    )


def load_ratings(
    connection: Connection, ratings: str, books: str, min_ratings: int, limit: int | None = None
) -> RatingDataset | None:
    """Load the ratings of the books that have at least `min_ratings`, or None if no book has.

    `ratings` and `books` are SQL table expressions. Indices follow the order of the ids, so the
    result is independent of row order. With `limit`, readers are sampled by hash, with all their
    ratings, to leave about that many ratings.
    """
    rating_count = fetch_int(connection, f"SELECT count(*) FROM {ratings}")
    if limit and rating_count > limit:
        connection.execute(f"""
            CREATE OR REPLACE TEMP TABLE sampled AS FROM {ratings} SEMI JOIN (
                SELECT user_id FROM ({_build_sort_key_query(ratings)})
                WHERE md5_number_lower(sort_key) / 2 ** 64 < {limit / rating_count}) USING (user_id)""")
        ratings = "sampled"
    connection.execute(f"""
        CREATE OR REPLACE TEMP TABLE book_indices AS
        SELECT book_id, n, title, author, genres, year, ratings_count,
            greatest(n, ratings_count) AS times_rated,
            (row_number() OVER (ORDER BY book_id) - 1)::INTEGER AS book
        FROM (SELECT book_id, count(*) AS n FROM {ratings} GROUP BY 1 HAVING n >= {min_ratings})
        JOIN {books} USING (book_id);
        CREATE OR REPLACE TEMP TABLE reader_indices AS
        SELECT user_id, (row_number() OVER (ORDER BY sort_key) - 1)::BIGINT AS reader
        FROM ({_build_sort_key_query(f"{ratings} SEMI JOIN book_indices USING (book_id)")})""")
    attributes = connection.sql("""
        SELECT * EXCLUDE (title, author), TRY_CAST(volume_of(title) AS DOUBLE) AS volume,
            series_key(title) AS series,
            (dense_rank() OVER (ORDER BY writer_key(author, title, book_id)) - 1)::INTEGER AS author_index
        FROM book_indices ORDER BY book""").to_arrow_table()
    if not len(attributes):
        return None
    users = connection.sql("SELECT user_id FROM reader_indices ORDER BY reader").to_arrow_table()
    triples = _fetch_sorted_ratings(connection, ratings, pc.sum(attributes["n"]).as_py())
    author_indices = attributes["author_index"].to_numpy()
    volumes = attributes["volume"].fill_null(0).to_numpy().astype(np.float32)
    arrays = Ratings(
        *triples, len(users), author_indices, _build_side_features(attributes), volumes
    )
    return RatingDataset(arrays, attributes["book_id"], users["user_id"], attributes)


def _build_sort_key_query(ratings_scan: str) -> str:
    """Return SQL for each reader's (user_id, sort_key). The key is user_id, except for pseudonyms.

    A pseudonym depends on a random key of the data directory, on which the model must not depend,
    so its sort key is a hash of its ratings.
    """
    return f"""
        SELECT user_id, CASE WHEN signature IS NULL THEN user_id
            ELSE concat('anon_', signature, '_', row_number() OVER (PARTITION BY signature)) END AS sort_key
        FROM (SELECT user_id, bit_xor(CASE WHEN contains(user_id, 'anon_')
                THEN md5_number_lower(concat(book_id, ' ', rating)) END) AS signature
            FROM {ratings_scan} GROUP BY user_id)"""


def _fetch_sorted_ratings(
    connection: Connection, ratings_scan: str, rating_count: int
) -> tuple[Ints32, Ints32, Floats32]:
    """Return (readers, books, stars), sorted in that order by one in-place sort of packed keys."""
    packed_keys = np.empty(rating_count, np.int64)
    offset = 0
    for batch in connection.sql(f"""
        SELECT (reader << {BOOK_BITS + STAR_BITS}) + (book::BIGINT << {STAR_BITS})
            + round(rating * 100)::BIGINT
        FROM {ratings_scan} JOIN book_indices USING (book_id) JOIN reader_indices USING (user_id)
        """).to_arrow_reader(1 << 20):
        packed_keys[offset : offset + len(batch)] = batch[0].to_numpy()
        offset += len(batch)
    packed_keys.sort()
    readers = (packed_keys >> (BOOK_BITS + STAR_BITS)).astype(np.int32)
    books = (packed_keys >> STAR_BITS).astype(np.int32) & (2**BOOK_BITS - 1)
    star_hundredths = packed_keys.astype(np.int16) & (2**STAR_BITS - 1)
    return readers, books, star_hundredths / np.float32(100)


def _build_side_features(book_attributes: pa.Table) -> Floats32:
    """Return a column per frequent genre, valued 1 / its rank for the book, and two for log age."""
    genres = book_attributes["genres"].combine_chunks()
    genre_names = pc.list_flatten(genres)
    row_indices = pc.list_parent_indices(genres).to_numpy()
    genre_counts = sorted(
        (-row["counts"], row["values"]) for row in pc.value_counts(genre_names).to_pylist()
    )
    frequent_genres = pa.array([name for _, name in genre_counts[:MAX_GENRES]], pa.string())
    # Infrequent genres go to an extra column, which is dropped.
    column_indices = (
        pc.index_in(genre_names, frequent_genres).fill_null(len(frequent_genres)).to_numpy()
    )
    weights = np.zeros((len(genres), len(frequent_genres) + 1), np.float32)
    weights[row_indices, column_indices] = 1 / (
        1 + np.arange(len(row_indices)) - np.searchsorted(row_indices, row_indices)
    )
    years = book_attributes["year"].cast(pa.float64()).to_numpy()
    age = np.zeros(len(years))
    if np.isfinite(years).any():
        age = np.log1p(np.maximum(np.nanpercentile(years, 99) - years, 0))
        age = np.nan_to_num((age - np.nanmean(age)) / (np.nanstd(age) + 1e-9))
    return np.column_stack([weights[:, :-1], age / 3, age**2 / 6]).astype(np.float32)
