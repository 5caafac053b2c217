"""The order of one reader's candidates, and the liked books that support each of them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bookdim_pipeline.core.types import Floats
from bookdim_pipeline.picks.evidence import MIN_SHARED_READERS, mark_agreement, mark_strong_overlaps
from bookdim_pipeline.picks.features import ItemModel, Links, UserHistory
from bookdim_pipeline.picks.ranker import Ranker
from bookdim_pipeline.ratings.data import Floats32, Ints32

MIN_LIKED_STARS = 3.5
MAX_REASONS = 2
PENALTY_HISTORY_SIZES = (5, 15)
POPULARITY_SMOOTHING = 30  # Added to each rating count, to limit the variance for rare books.
SIMILARITY_BONUS = 10.0  # The increase in the log score for each unit of content similarity.
DISLIKE_WEIGHT = 3.0  # The log-score penalty of a book that is similar only to disliked books.
# A book with this similarity to one disliked book, and none to others, gets half of the penalty.
HALF_PENALTY_READER_COSINE = 0.1
HALF_PENALTY_CONTENT_SIMILARITY = 0.3
POPULAR_AUTHOR_FRACTION = 0.1
MAX_POPULAR_AUTHORS = 500


class Support(NamedTuple):
    """The evidence for each candidate (row) from each history item (column).

    Attributes:
        shared: The number of shared readers, or 0 if it is below MIN_SHARED_READERS.
        has_agreement: Whether the content similarity exceeds the agreement threshold.
        strengths: The co-reading cosine plus the content similarity, or 0 without evidence.
    """

    shared: Ints32
    has_agreement: NDArray[np.bool_]
    strengths: Floats32

    def list_reasons(self, row_index: int) -> list[int]:
        """Return the history indices of the candidate's strongest evidence, strongest first."""
        strengths = self.strengths[row_index]
        column_indices = np.argsort(-strengths, kind="stable")[:MAX_REASONS]
        return [int(column) for column in column_indices if strengths[column] > strengths.max() / 2]


def mark_liked(history: UserHistory) -> NDArray[np.bool_]:
    """Mark the items with MIN_LIKED_STARS, or else the best rated, unless those are disliked."""
    return (
        history.stars >= min(MIN_LIKED_STARS, float(history.stars.max()))
    ) & ~history.is_disliked


def mark_rejected_books(
    history: UserHistory, authors: Ints32, predecessors: Ints32
) -> NDArray[np.bool_]:
    """Mark the sequels of disliked books, and all books of authors who are disliked and not liked."""
    disliked_books = history.books[history.is_disliked]
    rejected_authors = np.setdiff1d(
        authors[disliked_books], authors[history.books[mark_liked(history)]]
    )
    return np.isin(authors, rejected_authors) | np.isin(predecessors, disliked_books)


def mark_discoveries(
    read_books: NDArray[np.intp], authors: Ints32, times_rated: NDArray[np.integer]
) -> NDArray[np.bool_]:
    """Mark the books whose author wrote none of `read_books` and is not a popular author.

    Popular authors are the POPULAR_AUTHOR_FRACTION of authors with the highest total
    `times_rated`, up to MAX_POPULAR_AUTHORS.
    """
    author_rating_counts = np.bincount(authors, times_rated)
    popular_author_count = min(
        int(POPULAR_AUTHOR_FRACTION * len(author_rating_counts)), MAX_POPULAR_AUTHORS
    )
    is_excluded = author_rating_counts > np.sort(author_rating_counts)[-1 - popular_author_count]
    is_excluded[authors[read_books]] = True
    return ~is_excluded[authors]


def rank_candidates(
    item_model: ItemModel, ranker: Ranker, history: UserHistory, candidates: NDArray[np.intp]
) -> NDArray[np.intp]:
    """Return `candidates` from best to worst."""
    is_disliked = history.is_disliked
    positive_history = history._replace(
        ease_links=history.ease_links.drop_sources(is_disliked),
        neighbour_links=history.neighbour_links.drop_sources(is_disliked),
    )
    features, predicted_stars = item_model.compute_features(positive_history, candidates)
    # For a short history, a popularity penalty and a content bonus favour similar books.
    popularity_weight = np.interp((~is_disliked).sum(), PENALTY_HISTORY_SIZES, [1, 0])
    penalty = popularity_weight * np.log(
        item_model.rating_counts[candidates] + POPULARITY_SMOOTHING
    )
    disliked_fractions = np.zeros(len(candidates))
    if is_disliked.any():
        disliked_fractions = _compute_disliked_fractions(item_model, history, candidates)
    penalty += DISLIKE_WEIGHT * disliked_fractions
    if item_model.content and popularity_weight:
        similarities = item_model.content.compute_similarities(
            candidates, history.books[~is_disliked]
        )
        bonus = SIMILARITY_BONUS * similarities.max(axis=1, initial=0) * (1 - disliked_fractions)
        penalty -= popularity_weight * bonus
    order = np.argsort(penalty - ranker.compute_scores(features, predicted_stars), kind="stable")
    return candidates[order]


def _compute_disliked_fractions(
    item_model: ItemModel, history: UserHistory, candidates: NDArray[np.intp]
) -> Floats:
    """Return the disliked books' fraction of each candidate's squared similarity to `history`."""

    def compute_disliked_fraction(similarities: Floats32, smoothing: float) -> Floats:
        weights = np.square(similarities.clip(0), dtype=float)
        return np.asarray(weights @ history.is_disliked / (weights.sum(axis=1) + smoothing**2))

    cosines = _build_link_matrix(history.neighbour_links, item_model, history, candidates)
    fractions = compute_disliked_fraction(cosines, HALF_PENALTY_READER_COSINE)
    if content := item_model.content:
        similarities = content.compute_similarities(candidates, history.books)
        fractions = (
            fractions + compute_disliked_fraction(similarities, HALF_PENALTY_CONTENT_SIMILARITY)
        ) / 2
    return fractions


def _build_link_matrix(
    links: Links, item_model: ItemModel, history: UserHistory, candidates: NDArray[np.intp]
) -> Floats32:
    """Return the largest weight in `links` for each candidate (row) and history item (column)."""
    row_indices = np.full(len(item_model.authors), -1)
    row_indices[candidates] = np.arange(len(candidates))
    matrix = np.zeros((len(candidates) + 1, len(history.books)), np.float32)
    np.maximum.at(matrix, (row_indices[links.targets], links.sources), links.weights)
    return matrix[:-1]  # The last row collected the links to other books.


def compute_support(
    item_model: ItemModel,
    history: UserHistory,
    shared_links: Links,
    candidates: NDArray[np.intp],
    requires_strong_overlap: bool = False,
) -> Support:
    """Find the liked books that support `candidates`. `shared_links` has counts of shared readers.

    With `requires_strong_overlap`, only the counts that `mark_strong_overlaps` accepts are evidence.
    """
    is_liked = mark_liked(history)
    shared_counts = _build_link_matrix(shared_links, item_model, history, candidates)
    shared_counts *= is_liked & (shared_counts >= MIN_SHARED_READERS)
    norms = np.sqrt(item_model.rating_counts.clip(1), dtype=np.float32)
    strengths = shared_counts / np.outer(norms[candidates], norms[history.books])
    if requires_strong_overlap:
        shared_counts *= mark_strong_overlaps(shared_counts, strengths)
    has_agreement = np.zeros(shared_counts.shape, bool)
    if content := item_model.content:
        liked_books = history.books[is_liked]
        similarities = content.compute_similarities(candidates, liked_books)
        has_agreement[:, is_liked] = mark_agreement(
            content, liked_books, candidates[:, None], similarities
        )
        strengths[:, is_liked] += similarities.clip(0)
    return Support(
        shared_counts.astype(np.int32),
        has_agreement,
        strengths * (has_agreement | (shared_counts > 0)),
    )
