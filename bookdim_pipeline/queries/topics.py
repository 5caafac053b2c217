"""One book's topics, read from the published tables or extracted on demand and cached."""

from contextlib import suppress
from functools import partial

from bookdim_pipeline import __version__
from bookdim_pipeline.core import progress
from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.core.hashing import hash_value
from bookdim_pipeline.core.types import Row
from bookdim_pipeline.schemas import SCHEMAS
from bookdim_pipeline.schemas.metadata import SampleAttributes, TopicAttributes
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.duckdb_utils import connect_duckdb, fetch_records, quote_literal
from bookdim_pipeline.storage.json_cache import read_json_cache, write_json_cache

TOPIC_TABLES = ("book_topics", "review_topics")


def get_book_topics(
    data_directory: DataDirectory, book: Row, extract_missing: bool = True
) -> dict[str, list[Row]]:
    """Return the rows of book_topics and review_topics for `book`, a row of book_entropy.

    The lists are empty if there is no book_topics table, or if the topics are neither published
    nor cached and `extract_missing` is false.
    """
    published_table = data_directory.get_table("book_topics")
    if not published_table.path.exists():
        return {name: [] for name in TOPIC_TABLES}
    if book["book_id"] in published_table.read_attributes(TopicAttributes).book_ids:
        connection = connect_duckdb()
        sql_clauses = f"WHERE book_id = {quote_literal(book['book_id'])} ORDER BY topic"
        scans = {
            name: data_directory.require_table(name).scan_with_missing_columns
            for name in TOPIC_TABLES
        }
        return {
            name: fetch_records(connection, f"FROM {scans[name]} {sql_clauses}")
            for name in TOPIC_TABLES
        }
    cache_path = data_directory.topics / f"{hash_value(book['book_id'])}.json"
    entropy_metadata = data_directory.require_table("book_entropy").metadata
    column_names = SCHEMAS["book_topics"].column_names
    table_keys = [entropy_metadata.cache_key, published_table.metadata.cache_key]
    cache_key = hash_value([__version__, column_names, *table_keys])
    topics = read_json_cache(cache_path)
    if topics.get("made_from") != cache_key:
        topics = _extract_topics(data_directory, book) if extract_missing else {}
        if topics:
            with suppress(OSError):  # The data directory may be read-only.
                write_json_cache(cache_path, topics | {"made_from": cache_key})
    return {name: topics.get(name, []) for name in TOPIC_TABLES}


def add_other_books(data_directory: DataDirectory, topics: list[Row]) -> list[Row]:
    """Add to one book's `topics` the number of other books that share each, and their median share."""
    statistics = {}
    if any(topic["shared_topic_id"] for topic in topics):
        scan = data_directory.require_table("book_topics").scan
        records = fetch_records(connect_duckdb(), f"""
            SELECT shared_topic_id, count(*) AS other_book_count, median(share) AS other_books_share
            FROM {scan} WHERE shared_topic_id IS NOT NULL AND book_id != {quote_literal(topics[0]["book_id"])}
            GROUP BY ALL""")  # fmt: skip
        statistics = {record["shared_topic_id"]: record for record in records}
    no_books = {"other_book_count": 0, "other_books_share": None}
    return [topic | statistics.get(topic["shared_topic_id"], no_books) for topic in topics]


def list_published_topics(data_directory: DataDirectory) -> list[Row]:
    """Return every row of book_topics, or none if the table does not exist."""
    table = data_directory.get_table("book_topics")
    if not table.path.exists():
        return []
    missing_values = dict.fromkeys(SCHEMAS["book_topics"].column_names)
    return [missing_values | row for row in table.read().to_pylist()]


def _extract_topics(data_directory: DataDirectory, book: Row) -> dict[str, list[Row]]:
    """Embed and cluster the book's review sentences. If that fails, warn and return no tables."""
    from bookdim_pipeline.embedding.encoder_table import load_encoder_spec, open_sentence_cache
    from bookdim_pipeline.settings.file import load_settings
    from bookdim_pipeline.topics.cached_vectors import embed_without_caching
    from bookdim_pipeline.topics.candidates import BookSentences
    from bookdim_pipeline.topics.extraction import find_topics
    from bookdim_pipeline.topics.linking import link_to_shared_topics

    progress.emit_warning(f"Finding the topics of {book['title']}.")
    reviews_table = data_directory.require_table("selected_reviews")
    reviews = reviews_table.read_books([book["book_id"]]).to_pandas()
    keep_terms = reviews_table.read_attributes(SampleAttributes).keep_terms
    sentences = BookSentences(reviews, book["title"], book["author"], keep_terms)
    model = load_settings(data_directory).model
    spec = load_encoder_spec(data_directory.require_table("encoder"), model)
    embed = partial(
        embed_without_caching, spec=spec, cache=open_sentence_cache(data_directory, spec)
    )
    try:
        topics, mentions = find_topics([sentences], embed)
        tables = (
            link_to_shared_topics(topics, list_published_topics(data_directory), embed),
            mentions,
        )
    except BookdimError as error:
        progress.emit_warning(f"The topics of {book['title']} could not be extracted: {error}")
        return {}
    return dict(zip(TOPIC_TABLES, tables, strict=True))
