"""Inference of series order, and the author and series constraints on a recommendation list."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from bookdim_pipeline.ratings.data import Ints32, Ratings

if TYPE_CHECKING:
    from bookdim_pipeline.picks.item_similarity import Neighbours

MAX_BOOKS_PER_AUTHOR = 2
MIN_OVERLAP_FRACTION = 0.7
MIN_OVERLAP_READERS = 4
NO_PREDECESSOR = -1  # The book has no previous volume.
MISSING_PREDECESSOR = -2  # The book has a previous volume, which is not in the model.


def find_previous_volumes(ratings: Ratings, books: pa.Table, neighbours: "Neighbours") -> Ints32:
    """Return the index of each book's previous volume, or a negative sentinel.

    The series and volume columns of `books` take precedence. Otherwise the previous volume is the
    nearest neighbour that has the same author and more ratings, is not newer, and was rated by at
    least MIN_OVERLAP_FRACTION of the book's readers.
    """
    import pandas as pd  # Deferred, because queries import this module and pandas loads slowly.

    rating_counts = ratings.by_book.row_lengths
    years = books["year"].cast(pa.float64()).to_numpy()
    predecessors = np.full(ratings.n_books, NO_PREDECESSOR, np.int32)
    for neighbour_indices, shared_counts in zip(
        neighbours.books.T[::-1], neighbours.shared.T[::-1], strict=True
    ):
        has_overlap = (shared_counts >= MIN_OVERLAP_READERS) & (
            shared_counts >= MIN_OVERLAP_FRACTION * rating_counts
        )
        is_earlier = (rating_counts[neighbour_indices] > rating_counts) & ~(
            years[neighbour_indices] > years
        )
        is_match = (
            has_overlap & is_earlier & (ratings.authors[neighbour_indices] == ratings.authors)
        )
        predecessors[is_match] = neighbour_indices[is_match]
    numbered_books = books.select(["series", "volume"]).to_pandas().dropna()
    numbered_books["author"] = ratings.authors[numbered_books.index]
    numbered_books["row"] = numbered_books.index
    main_volumes = (
        numbered_books[numbered_books["volume"] % 1 == 0].query("volume >= 1").sort_values("volume")
    )
    if len(numbered_books):
        pairs = pd.merge_asof(
            numbered_books.sort_values("volume"), main_volumes, on="volume", by=["series", "author"],
            allow_exact_matches=False, suffixes=("", "_previous"),
        )  # fmt: skip
        previous_rows = pairs["row_previous"].fillna(MISSING_PREDECESSOR)
        predecessors[pairs["row"]] = previous_rows.where(pairs["volume"] != 1, NO_PREDECESSOR)
    return predecessors


def apply_list_constraints(
    ranked_books: Iterable[int], authors: Ints32, predecessors: Ints32, read_books: Iterable[int]
) -> Iterator[int]:
    """Yield `ranked_books` in order, with at most MAX_BOOKS_PER_AUTHOR by each author.

    A book is skipped if its previous volume is not in `read_books`.
    """
    allowed_predecessors = {NO_PREDECESSOR, *read_books}
    author_counts = Counter[int]()
    for book in ranked_books:
        if (
            predecessors[book] in allowed_predecessors
            and author_counts[authors[book]] < MAX_BOOKS_PER_AUTHOR
        ):
            author_counts[authors[book]] += 1
            yield book
