"""Candidate generation and ranking features for one reader's history."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bookdim_pipeline.core.types import Floats
from bookdim_pipeline.ratings.data import Floats32, Ints32, LatentFactors, ReaderPrior
from bookdim_pipeline.ratings.fold_in import fold_in_reader

if TYPE_CHECKING:
    from bookdim_pipeline.content.vectors import ContentVectors

FEATURE_NAMES = (
    "arcsinh_ease_score",
    "arcsinh_neighbour_score",
    "log_author_history_count",
    "log_rating_count",
    "ease_score",
    "arcsinh_rating_weighted_ease_score",
    "author_mean_centred_stars",
    "predicted_rating_offset",
    "log_author_rating_count",
    "log_author_book_count",
    "log_history_length",
)
# These follow FEATURE_NAMES if the books have content vectors.
CONTENT_FEATURE_NAMES = (
    "mean_tag_cosine",
    "mean_subject_cosine",
    "mean_description_cosine",
    "max_tag_cosine",
    "max_subject_cosine",
    "max_description_cosine",
)
MAX_DISLIKE_STARS = 2.0
AUTHOR_HISTORY_COLUMN = FEATURE_NAMES.index("log_author_history_count")
SIMILAR_CANDIDATE_COUNT = 1500  # From each of EASE and the nearest neighbours.
POPULAR_CANDIDATE_COUNT = 300
CONTENT_CANDIDATE_COUNT = 400  # From each content representation.
AUTHOR_CANDIDATE_COUNT = 100  # From each author in the history.


class Links(NamedTuple):
    """Item-item weights in coordinate form, from indices in a history to book indices."""

    sources: Ints32
    targets: Ints32
    weights: Floats32

    def sum_by_target(self, book_count: int, source_weights: Floats32 | None = None) -> Floats:
        """Return each book's total weight, with each history item scaled by `source_weights`."""
        weights = self.weights
        if source_weights is not None:
            weights = weights * source_weights[self.sources]
        return np.asarray(np.bincount(self.targets, weights, book_count), float)

    def drop_sources(self, mask: NDArray[np.bool_]) -> "Links":
        """Return the links of the history items that `mask` does not select."""
        is_kept = ~mask[self.sources]
        return Links(self.sources[is_kept], self.targets[is_kept], self.weights[is_kept])


class UserHistory(NamedTuple):
    """A reader's rated books, with their implicit embeddings, EASE links and neighbour links.

    `content_scores` is the result of `ItemModel.score_content`.
    """

    books: Ints32
    stars: Floats32
    embeddings: Floats32
    ease_links: Links
    neighbour_links: Links
    content_scores: Floats32

    @property
    def is_disliked(self) -> NDArray[np.bool_]:
        return self.stars <= MAX_DISLIKE_STARS


@dataclass(frozen=True)
class ItemModel:
    """Each book's rating count, author index and factors, and the parameters for folding in."""

    rating_counts: Ints32
    authors: Ints32
    book_factors: LatentFactors
    mean: float
    noise: float
    prior: ReaderPrior
    content: "ContentVectors | None" = None

    @cached_property
    def _author_totals(self) -> tuple[Floats, NDArray[np.intp]]:
        """Each author's rating count and book count."""
        return np.bincount(self.authors, self.rating_counts).astype(float), np.bincount(
            self.authors
        )

    @cached_property
    def _books_by_author(self) -> NDArray[np.intp]:
        """The book indices, by author and then by descending rating count."""
        return np.lexsort((-self.rating_counts, self.authors))

    def score_content(self, books: Ints32, stars: Floats32) -> Floats32:
        """Return the z-score of every book's mean cosine with those of `books` that are not disliked.

        The result has a row for each content representation, or no row without content.
        """
        if not self.content:
            return np.empty((0, len(self.authors)), np.float32)
        cosine_sums = self.content.sum_cosines(books[stars > MAX_DISLIKE_STARS])
        cosine_sums -= cosine_sums.mean(axis=1, keepdims=True)
        return np.asarray(cosine_sums / (cosine_sums.std(axis=1, keepdims=True) + 1e-6))

    def find_candidates(
        self, history: UserHistory, is_allowed: NDArray[np.bool_]
    ) -> NDArray[np.intp]:
        """Return the indices of the books to rank, among those in `is_allowed` and not in `history`.

        They are the most-rated books of each of the history's authors, and the top books by EASE
        score, by neighbour score, by rating count and by content.
        """
        book_count = len(self.rating_counts)
        has_history_author = is_allowed & np.isin(
            self.authors, self.authors[history.books], kind="table"
        )
        books = self._books_by_author[has_history_author[self._books_by_author]]
        ranks = np.arange(len(books)) - np.searchsorted(self.authors[books], self.authors[books])
        is_candidate = np.zeros(book_count, bool)
        is_candidate[books[ranks < AUTHOR_CANDIDATE_COUNT]] = True
        sources: list[tuple[NDArray[np.number], int]] = [
            (history.ease_links.sum_by_target(book_count), SIMILAR_CANDIDATE_COUNT),
            (history.neighbour_links.sum_by_target(book_count), SIMILAR_CANDIDATE_COUNT),
            (self.rating_counts, POPULAR_CANDIDATE_COUNT),
            *((row, CONTENT_CANDIDATE_COUNT) for row in history.content_scores),
        ]
        for scores, k in sources:
            books = np.flatnonzero(is_allowed & (scores > 0))
            is_candidate[books[np.argpartition(-scores[books], min(k, len(books)) - 1)[:k]]] = True
        is_candidate[history.books] = False
        return np.flatnonzero(is_candidate)

    def predict_stars(
        self, history: UserHistory, books: NDArray[np.intp]
    ) -> tuple[Floats32, Floats32]:
        """Return the reader's predicted ratings of `books`, with and without the reader's mean."""
        bias, factors = self.book_factors
        history_factors = LatentFactors(bias[history.books], factors[history.books])
        reader_vector = fold_in_reader(
            self.mean, self.noise, self.prior, history_factors, history.embeddings, history.stars
        )
        rating_offsets = bias[books] + factors[books] @ reader_vector[:-1]
        return self.mean + reader_vector[-1] + rating_offsets, rating_offsets

    def compute_features(
        self, history: UserHistory, books: NDArray[np.intp]
    ) -> tuple[Floats32, Floats32]:
        """Return the features of `books`, scaled to order 1, and their predicted ratings."""
        book_count = len(self.rating_counts)
        authors = self.authors[books]
        predicted_stars, rating_offsets = self.predict_stars(history, books)
        centred_stars = history.stars - history.stars.sum() / max(len(history.books), 1)
        ease_scores = history.ease_links.sum_by_target(book_count)[books]
        history_counts = np.bincount(self.authors[history.books], minlength=book_count)[authors]
        star_sums = np.bincount(self.authors[history.books], centred_stars, book_count)[authors]
        author_rating_counts, author_book_counts = self._author_totals
        columns = [
            np.arcsinh(ease_scores / 0.02),
            np.arcsinh(history.neighbour_links.sum_by_target(book_count)[books] / 0.2),
            np.log1p(history_counts),
            np.log1p(self.rating_counts[books]) / 2 - 1.5,
            3 * ease_scores,
            np.arcsinh(history.ease_links.sum_by_target(book_count, centred_stars)[books] / 0.05),
            star_sums / (history_counts + 1),
            2 * rating_offsets,
            np.log1p(author_rating_counts[authors]) / 2 - 2,
            np.log(author_book_counts[authors]),
            np.full(len(books), np.log1p(len(history.books)) / 2 - 2),
        ]
        if self.content:
            cosines = self.content.compute_cosines(books, history.books[~history.is_disliked])
            columns += [*np.arcsinh(history.content_scores[:, books])]
            columns += [*2 * cosines.max(axis=2, initial=0)]
        return np.column_stack(columns).astype(np.float32), predicted_stars
