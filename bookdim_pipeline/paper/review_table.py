"""The sampled reviews with their books, topics and vectors, as one parquet file."""

import hmac
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from bookdim_pipeline.core.types import Row
from bookdim_pipeline.ingest.reader_key import generate_reader_key, read_reader_key
from bookdim_pipeline.queries.topics import TOPIC_TABLES, get_book_topics
from bookdim_pipeline.reviews.alignment import filter_embedded_rows, iter_embedded_chunks
from bookdim_pipeline.reviews.redaction import redact_personal_details
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.table_writer import ROW_GROUP_SIZE
from bookdim_pipeline.topics.candidates import MAX_REVIEWS as MAX_TOPIC_REVIEWS

HASH_BYTES = 8


def write_reviews(
    data_directory: DataDirectory,
    selected_books: Sequence[Row],
    topic_book_ids: Collection[str],
    path: Path,
) -> None:
    """Write the sampled reviews of `selected_books`, or of all books if it is empty, to `path`.

    `topic_book_ids` are the books whose topics were extracted.
    """
    labels = _build_topic_labels(data_directory, selected_books)
    books = data_directory.require_table("book_entropy").read(
        ["book_id", "title", "author", "genre"]
    )
    is_extracted = pc.is_in(books["book_id"], pa.array(list(topic_book_ids), pa.string()))
    books = books.append_column("topics_extracted", is_extracted)
    reader_key = read_reader_key(data_directory) or generate_reader_key()
    chunks = (
        _join_review_columns(_hash_reader_ids(reviews, reader_key), vectors, books, labels)
        for reviews, vectors in _iter_reviews_and_vectors(data_directory, selected_books)
    )
    first_chunk = next(chunks)
    with pq.ParquetWriter(path, first_chunk.schema) as writer:
        writer.write_table(first_chunk, ROW_GROUP_SIZE)
        for chunk in chunks:
            writer.write_table(chunk, ROW_GROUP_SIZE)


def _hash_reader_ids(reviews: pa.Table, reader_key: str) -> pa.Table:
    """Replace each user_id with its HMAC, which cannot be reversed without `reader_key`.

    The column is null for the tables of a format that did not store it.
    """
    if "user_id" not in reviews.column_names:
        return reviews.append_column("user_id", pa.nulls(len(reviews), pa.string()))
    hashes = [
        user_id and hmac.digest(reader_key.encode(), user_id.encode(), "sha256")[:HASH_BYTES].hex()
        for user_id in reviews["user_id"].to_pylist()
    ]
    return reviews.set_column(
        reviews.column_names.index("user_id"), "user_id", pa.array(hashes, pa.string())
    )


def _iter_reviews_and_vectors(
    data_directory: DataDirectory, selected_books: Sequence[Row]
) -> Iterator[tuple[pa.Table, ...]]:
    reviews, embeddings = map(
        data_directory.require_table, ("selected_reviews", "review_embeddings")
    )
    if selected_books:
        ids = [book["book_id"] for book in selected_books]
        vectors = embeddings.read_books(ids)
        yield filter_embedded_rows(reviews.read_books(ids), vectors), vectors
    else:
        for shard in embeddings.list_existing_shards():
            yield from iter_embedded_chunks(reviews, embeddings, shard)


def _build_topic_labels(
    data_directory: DataDirectory, selected_books: Sequence[Row]
) -> dict[tuple[str, int], list[str]]:
    """Map (book_id, review index) to the labels of the review's topics, the most similar first."""
    topic_tables = [get_book_topics(data_directory, book) for book in selected_books]
    topic_tables = topic_tables or [
        {name: data_directory.require_table(name).read().to_pylist() for name in TOPIC_TABLES}
    ]
    labels = defaultdict(list)
    for rows in topic_tables:
        names = {
            (t["book_id"], t["topic"]): ", ".join(t["keywords"][:3]) for t in rows["book_topics"]
        }
        for row in sorted(rows["review_topics"], key=lambda row: -row["closeness"]):
            labels[row["book_id"], row["review"]].append(names[row["book_id"], row["topic"]])
    return dict(labels)


def _join_review_columns(
    reviews: pa.Table, vectors: pa.Table, books: pa.Table, labels: dict[tuple[str, int], list[str]]
) -> pa.Table:
    ids = reviews["book_id"].to_pandas()
    is_searched = ids.groupby(ids).cumcount().to_numpy() < MAX_TOPIC_REVIEWS
    topics = [labels.get(key, []) for key in zip(ids, ids.groupby(ids).cumcount(), strict=True)]
    book_columns = books.take(pc.index_in(reviews["book_id"], books["book_id"]))
    added_columns = {
        "topic": pa.array([names[0] if names else None for names in topics], pa.string()),
        "topics": pa.array(["; ".join(names) or None for names in topics], pa.string()),
        "vector": vectors["vector"],
    }
    added_columns["topics_extracted"] = pc.and_(
        book_columns["topics_extracted"], pa.array(is_searched)
    )
    columns = {name: book_columns[name] for name in book_columns.column_names[:-1]}
    # masked_terms is left out because it may hold a reviewer's name that redaction removes.
    for name in (
        n for n in reviews.column_names if n not in ("book_id", "n_reviews", "masked_terms")
    ):
        columns[f"kept_{name}" if name in {*columns, *added_columns} else name] = reviews[name]
    for name in columns.keys() & {"review_text", "embedded_text"}:
        columns[name] = redact_personal_details(columns[name])
    return pa.table(columns | added_columns)
