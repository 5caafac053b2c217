"""Labels each taste axis with the books at its two ends."""

from typing import Any

import pandas as pd

from bookdim_pipeline.ingest.series import BOX_SET_OR_GUIDE

BOOKS_PER_END = 6
POPULAR_FRACTION = 0.2
MIN_POPULAR_BOOKS = 50
MIN_GENRE_FRACTION = 2 / 3


def describe_axis_ends(books: pd.DataFrame, axis_count: int) -> list[list[dict[str, Any]]]:
    """Return the low end and the high end of each of the first `axis_count` axes."""
    rated_books = books.dropna(subset="n_ratings")
    popular_books = rated_books.nlargest(
        max(int(POPULAR_FRACTION * len(rated_books)), MIN_POPULAR_BOOKS), "n_ratings", "all"
    )
    popular_books = popular_books[~popular_books["title"].str.contains(BOX_SET_OR_GUIDE, na=False)]
    axes = []
    for column in (f"factor_{n}" for n in range(1, axis_count + 1)):
        low_end, high_end = (
            _describe_end(popular_books, sign * popular_books[column]) for sign in (-1, 1)
        )
        if low_end["genre"] == high_end["genre"]:  # a shared genre does not distinguish the ends
            low_end["genre"] = high_end["genre"] = None
        axes.append([low_end, high_end])
    return axes


def _describe_end(books: pd.DataFrame, coordinates: "pd.Series[float]") -> dict[str, Any]:
    """Return the books with the largest `coordinates`, one per author, and their majority genre."""
    sorted_books = books.loc[
        coordinates[coordinates > 0].sort_values(ascending=False, kind="stable").index
    ]
    is_duplicate_author = sorted_books["author"].notna() & sorted_books["author"].duplicated()
    end_books = sorted_books[~is_duplicate_author].head(BOOKS_PER_END)
    genre_counts = end_books["genre"].value_counts()
    majority_genres = genre_counts[genre_counts >= MIN_GENRE_FRACTION * BOOKS_PER_END]
    names = end_books[["title", "author"]].fillna("").assign(key=end_books.index)
    return {"books": names.to_dict("records"), "genre": next(iter(majority_genres.index), None)}
