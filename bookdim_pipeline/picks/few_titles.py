"""The order of picks for a few titles: a sum of stored pair scores.

report/web/scripts/pick_scores.js sums the same scores, and must give the same order.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bookdim_pipeline.picks.features import UserHistory
from bookdim_pipeline.picks.listing import Support, mark_liked
from bookdim_pipeline.ratings.data import Ints32

MAX_TABLE_BOOKS = 5  # A table with more books that are not disliked is ranked by the ranker.


class HistoryLinks(NamedTuple):
    """The rows of pick_links for a history, in coordinate form. `sources` index the history."""

    sources: Ints32
    targets: Ints32
    scores: Ints32
    shared: Ints32
    has_agreement: NDArray[np.bool_]


def rank_linked_books(
    history: UserHistory, links: HistoryLinks, is_allowed: NDArray[np.bool_]
) -> tuple[NDArray[np.intp], Support]:
    """Return the allowed books that a liked book links to, best first, and their support.

    With the total scores L from liked books and D from disliked books, a book's score is
    L (L / (L + D))^2. Ties are in the order of the book indices, which is that of the ids.
    """
    books, row_indices = np.unique(links.targets, return_inverse=True)

    def build_matrix[T: np.generic](values: NDArray[T]) -> NDArray[T]:
        matrix = np.zeros((len(books), len(history.books)), values.dtype)
        matrix[row_indices, links.sources] = values
        return matrix

    is_liked = mark_liked(history)
    scores = build_matrix(links.scores.astype(float))
    liked_totals = scores @ is_liked
    liked_fractions = liked_totals / (liked_totals + scores @ history.is_disliked).clip(1)
    order = np.argsort(-liked_totals * liked_fractions * liked_fractions, kind="stable")
    order = order[is_allowed[books[order]] & (liked_totals[order] > 0)]
    support = Support(
        build_matrix(links.shared)[order],
        build_matrix(links.has_agreement)[order],
        (scores[order] * is_liked).astype(np.float32),
    )
    return books[order].astype(np.intp), support
