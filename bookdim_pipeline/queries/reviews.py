"""A book's sampled reviews, filtered by topic, rating and spoiler flag."""

from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.core.types import Row
from bookdim_pipeline.queries.book_details import find_reviewed_book
from bookdim_pipeline.queries.topics import get_book_topics
from bookdim_pipeline.reviews.rating_thresholds import MAX_HATER_STARS, MIN_LOVER_STARS
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.snapshots import retry_on_snapshot_change

STAR_RANGE_BY_SIDE = {"lovers": (MIN_LOVER_STARS, 5), "haters": (0, MAX_HATER_STARS)}


@retry_on_snapshot_change
def list_reviews(
    data_directory: DataDirectory,
    query: str,
    topic: int | None,
    side: str | None,
    include_spoilers: bool,
) -> list[Row]:
    """Return the book's sampled reviews or, with `topic`, those that mention it, closest first."""
    if side and side not in STAR_RANGE_BY_SIDE:
        raise BookdimError(f"side must be one of {', '.join(STAR_RANGE_BY_SIDE)}; got {side!r}.")
    book = find_reviewed_book(data_directory, query)
    table = data_directory.require_table("selected_reviews").read_books([book["book_id"]])
    hidden_columns = ("n_reviews", "embedded_text", "masked_terms", "user_id")
    columns = [name for name in table.column_names if name not in hidden_columns]
    reviews = table.select(columns).to_pylist()
    if topic is not None:
        topics = get_book_topics(data_directory, book)
        mentions = [row for row in topics["review_topics"] if row["topic"] == topic]
        if not mentions:
            raise BookdimError(
                f"{book['title']} has {len(topics['book_topics'])} topics, and no topic {topic}. "
                f"`bookdim book {book['book_id']}` lists them."
            )
        mentions.sort(key=lambda row: -row["closeness"])
        reviews = [{"sentence": row["sentence"]} | reviews[row["review"]] for row in mentions]
    if side:
        min_stars, max_stars = STAR_RANGE_BY_SIDE[side]
        reviews = [
            row for row in reviews if row["rating"] and min_stars <= row["rating"] <= max_stars
        ]
    return [row for row in reviews if include_spoilers or not row["spoiler"]]
