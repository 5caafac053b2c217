"""Comparable titles: the books that a book's readers are most likely to share with it.

A Poisson regression predicts the number of readers that two books share in a held-out half of the
readers, from the other half and from content. Content thus dominates where ratings are sparse.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.optimize import minimize

from bookdim_pipeline.content.vectors import ContentVectors, load_content_vectors
from bookdim_pipeline.core.types import Floats
from bookdim_pipeline.picks.evidence import MIN_SHARED_READERS, mark_agreement
from bookdim_pipeline.picks.item_similarity import find_neighbours
from bookdim_pipeline.picks.kernels import SHRINKAGE, count_shared_readers
from bookdim_pipeline.ratings.data import Floats32, Ints32, Ratings
from bookdim_pipeline.ratings.loading import RatingDataset
from bookdim_pipeline.storage.tables import Table

COMPARABLE_COUNT = 5
CONTENT_NEIGHBOUR_COUNT = 40
MAX_CONTENT_TARGETS = 12_000  # Only this many most-rated books can be neighbours by content.
MAX_TRAINING_BOOKS = 4000
BLOCK_ROWS = 500
COSINE_SCALE = 0.05
# For the co-reading cosine, and for the cosines of tags, subjects and descriptions.
DEFAULT_WEIGHTS = np.array([1.0, 1.0, 1.0, 1.0])
RIDGE = 1.0


class Comparables(NamedTuple):
    """Pairs of book indices, sorted by book and rank."""

    books: Ints32
    ranks: Ints32
    similar_books: Ints32
    shared: Ints32
    similarities: Floats32  # By readers if `shared` reaches MIN_SHARED_READERS, else by content.


class _Pairs(NamedTuple):
    """The candidates of a block of books. Each field has a row for each book."""

    targets: Ints32  # -1 for padding and for a repeated candidate.
    shared: Ints32
    cosines: Floats32  # The last axis is in the order of DEFAULT_WEIGHTS.


class _CandidateFinder:
    """Finds each book's nearest neighbours by shared readers and by content."""

    def __init__(self, ratings: Ratings, content: ContentVectors | None) -> None:
        self.content = content
        order = np.argsort(-ratings.by_book.row_lengths, kind="stable")
        self._targets = order[:MAX_CONTENT_TARGETS].astype(np.int32)
        if content:
            self._target_vectors = _stack_dense_vectors(content, self._targets)

    def find_pairs(self, ratings: Ratings, books: Ints32) -> _Pairs:
        targets = find_neighbours(ratings, books).books
        if self.content:
            scores = _stack_dense_vectors(self.content, books) @ self._target_vectors.T
            k = min(CONTENT_NEIGHBOUR_COUNT, len(self._targets))
            nearest_indices = np.argpartition(scores, -k, axis=1)[:, -k:]
            is_similar = np.take_along_axis(scores, nearest_indices, axis=1) > 0
            targets = np.hstack([targets, np.where(is_similar, self._targets[nearest_indices], -1)])
        targets = np.sort(targets, axis=1)
        targets[(np.diff(targets, axis=1, prepend=-1) == 0) | (targets == books[:, None])] = -1
        shared_reader_counts = count_shared_readers(
            ratings.by_book, ratings.by_reader, books, targets
        )
        cosines = np.zeros((*targets.shape, len(DEFAULT_WEIGHTS)), np.float32)
        cosines[..., 0] = shared_reader_counts / _compute_norms(ratings, books, targets)
        if self.content:
            row_indices, column_indices = np.nonzero(targets >= 0)
            pair_cosines = self.content.compute_pair_cosines(
                books[row_indices], targets[row_indices, column_indices]
            )
            cosines[row_indices, column_indices, 1:] = pair_cosines.T
        return _Pairs(targets, shared_reader_counts, cosines)


def _stack_dense_vectors(content: ContentVectors, books: Ints32) -> Floats32:
    return np.hstack(
        [content.compute_subject_vectors(books), content.get_description_vectors(books)]
    )


def _compute_norms(ratings: Ratings, books: Ints32, targets: Ints32) -> Floats:
    """Return the denominator of each pair's co-reading cosine."""
    rating_counts = ratings.by_book.row_lengths
    return np.asarray(
        np.sqrt((rating_counts[books, None] + SHRINKAGE) * (rating_counts[targets] + SHRINKAGE))
    )


def _compute_features(cosines: Floats32) -> Floats32:
    return np.concatenate([np.arcsinh(cosines[..., :1] / COSINE_SCALE), cosines[..., 1:]], axis=-1)


def _split_into_blocks(books: NDArray[np.integer]) -> list[Ints32]:
    return np.array_split(books.astype(np.int32), 1 + len(books) // BLOCK_ROWS)


def _fit_weights(ratings: Ratings, finder: _CandidateFinder, seed: int) -> Floats:
    """Fit the feature weights on pairs of books by different authors.

    The likelihood is conditional on each book's total, so only the order of its candidates counts.
    """
    rng = np.random.default_rng([seed, 5])
    is_test = (rng.random(ratings.n_readers) < 0.5)[ratings.readers]
    train = ratings.filter_rows(~is_test)
    test = ratings.filter_rows(is_test)
    blocks = []
    for books in _split_into_blocks(rng.permutation(ratings.n_books)[:MAX_TRAINING_BOOKS]):
        targets, _, cosines = finder.find_pairs(train, books)
        targets[ratings.authors[targets] == ratings.authors[books, None]] = -1
        shared_reader_counts = count_shared_readers(test.by_book, test.by_reader, books, targets)
        exposures = _compute_norms(test, books, targets) * (targets >= 0)
        blocks.append((_compute_features(cosines), shared_reader_counts, exposures))
    features, shared_reader_counts, exposures = (
        np.concatenate(arrays) for arrays in zip(*blocks, strict=True)
    )
    total_counts = shared_reader_counts.sum(axis=1, keepdims=True)
    labels = shared_reader_counts / np.sqrt(
        total_counts.clip(1)
    )  # Downweights the most-rated books in the loss.

    def compute_loss_and_gradient(weights: Floats) -> tuple[float, Floats]:
        logits = features @ weights
        rates = exposures * np.exp(logits)
        rate_totals = rates.sum(axis=1, keepdims=True) + 1e-12
        errors = labels.sum(axis=1, keepdims=True) * rates / rate_totals - labels
        deviation = weights - DEFAULT_WEIGHTS
        loss = np.sum(labels * (np.log(rate_totals) - logits)) + RIDGE * deviation @ deviation
        return float(loss), np.einsum("ij,ijk->k", errors, features) + 2 * RIDGE * deviation

    bounds = [(0, 10)] * len(DEFAULT_WEIGHTS)
    return np.asarray(
        minimize(compute_loss_and_gradient, DEFAULT_WEIGHTS, jac=True, bounds=bounds).x
    )


def find_comparables(ratings: Ratings, content: ContentVectors | None, seed: int) -> Comparables:
    """Return up to COMPARABLE_COUNT books for each book, with shared readers or similar content.

    The best book of each other author comes first. Further books of an author, and books of the
    query book's author, only fill the ranks that remain.
    """
    finder = _CandidateFinder(ratings, content)
    weights = _fit_weights(ratings, finder, seed) if content else DEFAULT_WEIGHTS
    blocks = []
    for books in _split_into_blocks(np.arange(ratings.n_books)):
        targets, shared_reader_counts, cosines = finder.find_pairs(ratings, books)
        has_readers = shared_reader_counts >= MIN_SHARED_READERS
        has_evidence = has_readers.copy()
        similarities = cosines[..., 0]
        if content:
            mean_cosines = content.average_cosines(
                cosines[..., 1:].sum(axis=-1), books[:, None], targets
            )
            has_evidence |= mark_agreement(content, books[:, None], targets, mean_cosines)
            similarities = np.where(has_readers, similarities, mean_cosines)
        row_indices, column_indices = np.nonzero(has_evidence & (targets >= 0))
        scores = _compute_features(cosines[row_indices, column_indices]) @ weights
        order = _order_pairs(
            books[row_indices], targets[row_indices, column_indices], scores, ratings.authors
        )
        ranks = np.arange(len(row_indices)) - np.searchsorted(row_indices, row_indices)
        is_top = ranks < COMPARABLE_COUNT
        cell_indices = (row_indices[order[is_top]], column_indices[order[is_top]])
        blocks.append(
            (
                books[cell_indices[0]],
                ranks[is_top] + 1,
                targets[cell_indices],
                shared_reader_counts[cell_indices],
                similarities[cell_indices],
            )
        )
    return Comparables(*(np.concatenate(arrays) for arrays in zip(*blocks, strict=True)))


def _order_pairs(
    books: Ints32, targets: Ints32, scores: Floats, authors: Ints32
) -> NDArray[np.intp]:
    """Sort by book, then with each other author's best book first, then by descending score."""
    order = np.argsort(-scores, kind="stable")
    keys = books.astype(np.int64) * len(authors) + authors[targets]
    is_repeated = np.ones(len(books), bool)
    is_repeated[order[np.unique(keys[order], return_index=True)[1]]] = False
    return np.lexsort((-scores, is_repeated | (authors[targets] == authors[books]), books))


def build_comparable_table(
    dataset: RatingDataset, content_tables: tuple[Table, Table], seed: int
) -> pa.Table:
    """Return the rows of comparable_books. `content_tables` is (book_content, tag_vectors)."""
    book_ids = dataset.book_ids
    comparables = find_comparables(
        dataset.ratings, load_content_vectors(*content_tables, book_ids), seed
    )
    columns = {
        "book_id": book_ids.take(comparables.books),
        "basis": np.where(comparables.shared >= MIN_SHARED_READERS, "readers", "content"),
        "rank": comparables.ranks,
        "similar_id": book_ids.take(comparables.similar_books),
        "similarity": comparables.similarities,
        "shared_readers": comparables.shared,
    }
    return pa.table(columns)
