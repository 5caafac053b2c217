"""Selection and ranking of gems: little-read books with high appeal to newcomers."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from bookdim_pipeline.gems.config import GemConfig
from bookdim_pipeline.gems.diversity import RERANK_COUNT, diversify_order
from bookdim_pipeline.ingest.series import SERIES_COMPANION
from bookdim_pipeline.picks.series_constraints import NO_PREDECESSOR
from bookdim_pipeline.ratings.data import Floats32
from bookdim_pipeline.schemas.metadata import GemAttributes
from bookdim_pipeline.storage.arrays import to_array
from bookdim_pipeline.storage.table_writer import TableOutput

MIN_BOOKS = 20  # With fewer books, a popularity percentile is not meaningful.
FAMOUS_PERCENTILE = 90
MIN_SHARED_READERS = (
    2  # The minimum number of shared readers for two books to be reported as related.
)
MAX_RELATED_TITLES = 3
# If fewer of the best gems have a coherent audience, the data is too sparse for that test.
MIN_COHERENT_FRACTION = 0.25
MODEL_COLUMNS = ["reading", "has_coherent_audience"]
_TITLE_SEPARATOR = re.compile(r"[:()]| - |,? #|, vol")


def rank_gems(
    book_appeal: pa.Table, neighbours: pa.Table, model_rows: pa.Table, config: GemConfig
) -> TableOutput:
    """Return hidden_gems. Its footer states the little-read limit, or why the table is empty.

    `model_rows` has MODEL_COLUMNS of rating_model, in the row order of `neighbours`
    (book_neighbours).
    """
    books = neighbours.select(["book_id", "n_regulars", "author_number", "follows"]).to_pandas()
    books["has_coherent_audience"] = model_rows["has_coherent_audience"].to_numpy()
    # The merge preserves the row order of `neighbours`, to which its book indices refer.
    books = books.merge(book_appeal.drop_columns("appeal_curve").to_pandas(), on="book_id")
    rating_counts = books["times_rated"]
    if len(books) < MIN_BOOKS:
        reason = f"{len(books)} books are too few to call any little read; it takes {MIN_BOOKS}"
        return TableOutput([], attributes=GemAttributes(empty_reason=reason))
    max_rating_count = int(np.percentile(rating_counts, config.little_read_percentile))
    is_gem = (rating_counts <= max_rating_count) & (rating_counts < rating_counts.max())
    is_gem &= books["appeal"] >= books["appeal"].median()
    # Exclude books rated mostly by low-activity accounts, such as the author's friends.
    active_fraction = books["n_regulars"] / books["n_ratings"]
    is_gem &= active_fraction >= active_fraction.median() / 2
    if not config.series_gems:
        is_gem &= (books["follows"] == NO_PREDECESSOR) & ~books["title"].str.contains(
            SERIES_COMPANION, na=False
        )
        is_gem &= ~_detect_trailing_volume_numbers(books)
    if not config.famous_gems:
        popularity_threshold = max(
            np.percentile(rating_counts, FAMOUS_PERCENTILE), max_rating_count
        )
        is_gem &= (
            rating_counts.groupby(books["author_number"]).transform("sum") - rating_counts
            <= popularity_threshold
        )
        is_spin_off = _detect_spin_offs(
            books[is_gem], books[rating_counts > max_rating_count], popularity_threshold
        )
        is_gem &= ~is_spin_off.reindex(books.index, fill_value=False)
    gems = books[is_gem].sort_values(["appeal_low", "book_id"], ascending=[False, True])
    gems = gems.drop_duplicates("author_number")
    embeddings = to_array(model_rows["reading"])[gems.index]
    gems = gems.iloc[rerank_gems(embeddings, gems["has_coherent_audience"].to_numpy())]
    related_titles = _list_related_titles(
        books, neighbours.take(gems.index.to_numpy()), rating_counts[gems.index]
    )
    gems = gems.assign(
        rank=np.arange(len(gems)) + 1, audience_loves=pd.Series(related_titles, gems.index, object)
    )
    if gems.empty:
        reason = "no little-read book is both liked and a place to start"
        return TableOutput(gems, attributes=GemAttributes(empty_reason=reason))
    definition = (
        f"Little-read means rated at most {max_rating_count:,} times, as {(rating_counts <= max_rating_count).mean():.0%} of the "
        f"{len(books):,} books here are."
    )
    return TableOutput(gems, attributes=GemAttributes(definition=definition))


def rerank_gems(embeddings: Floats32, is_coherent: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Return the final order of gems that are sorted by appeal_low.

    The first RERANK_COUNT ranks are a diverse selection of the gems with a coherent audience, and
    the other gems follow in their original order.
    """
    all_indices = np.arange(len(is_coherent))
    leading_flags = is_coherent[:RERANK_COUNT]
    is_testable = leading_flags.sum() >= MIN_COHERENT_FRACTION * len(leading_flags)
    eligible_indices = all_indices[is_coherent] if is_testable else all_indices
    top_indices = eligible_indices[diversify_order(embeddings[eligible_indices])[:RERANK_COUNT]]
    return np.concatenate([top_indices, np.delete(all_indices, top_indices)])


def _detect_trailing_volume_numbers(books: pd.DataFrame) -> "pd.Series[bool]":
    """Flag titles that end in a volume number above 1, such as "Berserk 14" but not "Apollo 13".

    The number counts as a volume if the book is a comic, its author has another title with the
    same stem, or a bracketed suffix also has a number.
    """
    groups = books["title"].str.extract(r"^(.*?)(?: (\d{1,2}))?( \[.* \d{1,2}\])?$")
    is_repeated = books.assign(stem=groups[0]).duplicated(["author_number", "stem"], keep=False)
    is_comic = books["genre"].str.contains("comic|manga", na=False)
    return (groups[1].astype(float) > 1) & (is_repeated | is_comic | groups[2].notna())


def _split_title(title: str) -> list[str]:
    return [part.strip().removeprefix("the ") for part in _TITLE_SEPARATOR.split(title.lower())]


def _detect_spin_offs(
    books: pd.DataFrame, popular_books: pd.DataFrame, popularity_threshold: float
) -> "pd.Series[bool]":
    """Flag the `books` with a multi-part title in which one part names one of `popular_books`.

    The matched book or series must have over `popularity_threshold` ratings, or the same author.
    """
    popular_titles = {
        name
        for title in popular_books.loc[popular_books["times_rated"] > popularity_threshold, "title"]
        for name in (_split_title(title)[0], *_split_title(title.partition("(")[2])[:1])
        if " " in name or "(" in title  # A one-word title outside a series is ambiguous.
    }
    main_titles = (_split_title(title)[0] for title in popular_books["title"])
    author_titles = set(zip(popular_books["author_number"], main_titles, strict=True))
    is_spin_off = [
        len(names := [name for name in _split_title(title.partition(" (")[0]) if name]) > 1
        and any(name in popular_titles or (author, name) in author_titles for name in names)
        for author, title in zip(books["author_number"], books["title"], strict=True)
    ]
    return pd.Series(is_spin_off, books.index, bool)


def _list_related_titles(
    books: pd.DataFrame, gem_neighbours: pa.Table, gem_counts: "pd.Series[int]"
) -> list[list[str]]:
    """List each gem's nearest neighbours with more ratings and at least median audience appeal."""
    rating_counts = books["times_rated"].to_numpy()
    titles = books["title"].to_numpy()
    is_liked = (books["audience_appeal"] >= books["audience_appeal"].median()).to_numpy()
    rows = gem_neighbours.select(["books", "shared"]).to_pylist()
    return [
        [
            f"{titles[book_index]} ({shared_count} readers)"
            for book_index, shared_count in zip(row["books"], row["shared"], strict=True)
            if shared_count >= MIN_SHARED_READERS
            and is_liked[book_index]
            and rating_counts[book_index] > gem_count
        ][:MAX_RELATED_TITLES]
        for row, gem_count in zip(rows, gem_counts, strict=True)
    ]
