"""Item-item models of implicit feedback: k nearest neighbours and EASE."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack
from scipy.sparse import csr_array

from bookdim_pipeline.content.vectors import ContentVectors
from bookdim_pipeline.core.parallel import map_parallel
from bookdim_pipeline.picks.kernels import compute_weighted_gram, find_nearest_books
from bookdim_pipeline.ratings.data import Floats32, Ints32, Ratings

EASE_BOOKS = 12_000  # The Gram matrix takes 0.6 GB, and inverting it takes cubic time.
EASE_LINKS = 500  # The number of weights stored for each book.
NEIGHBOUR_COUNT = 30
RIDGE_SCALE = 1.2  # The L2 penalty, as a multiple of the mean history length.
DROPOUT = 0.5  # An additional L2 penalty, as a fraction of the Gram matrix's diagonal.
MIN_RIDGE = 40.0
# Identical tags count as this many shared readers, so content dominates only for sparse ratings.
TAG_READERS = 6.0
AUTHOR_READERS = 2.0  # The same for an identical author.
TAG_IDF_EXPONENT = -0.7
BLOCK_ROWS = 512
MAX_BLOCK_THREADS = 4  # It bounds the memory, since each thread holds a block's matrices.


class Neighbours(NamedTuple):
    """Each book's neighbours, nearest first, padded with -1. The field names are column names."""

    books: Ints32
    shared: Ints32  # The number of readers of both books.
    cosines: Floats32


class EaseModel(NamedTuple):
    """A sparsified EASE matrix B, where weights[i, j] = B[books[i], targets[i, j]]."""

    books: Ints32
    targets: Ints32
    weights: Floats32


def find_neighbours(
    ratings: Ratings, books: Ints32 | None = None, rating_counts: Ints32 | None = None
) -> Neighbours:
    """Return the nearest neighbours by cosine similarity of `books`, or of all books if None.

    The cosines are normalized by `rating_counts`, which defaults to the counts in `ratings`.
    """
    normalization_counts = (
        ratings.by_book.row_lengths.astype(np.int32) if rating_counts is None else rating_counts
    )
    books = np.arange(ratings.n_books, dtype=np.int32) if books is None else books
    arrays = find_nearest_books(
        ratings.by_book, ratings.by_reader, normalization_counts, books, NEIGHBOUR_COUNT
    )
    return Neighbours(*arrays)


def fit_ease(ratings: Ratings, content: ContentVectors | None = None) -> EaseModel:
    """Fit EASE (Steck, 2019) with side information, on the EASE_BOOKS most-rated books.

    With P = inv(X'WX + S + ridge), B[i, j] = -P[i, j] / P[j, j] and diag(B) = 0. X is the binary
    reader-by-book matrix, and W downweights readers with long histories. S is the weighted Gram
    matrix of the authors and of the tags in `content`.
    """
    has_pairs = ratings.by_reader.row_lengths > 1
    rating_counts = np.bincount(
        ratings.books[has_pairs[ratings.readers]], minlength=ratings.n_books
    )
    books = np.argsort(-rating_counts, kind="stable")[
        : min(EASE_BOOKS, max((rating_counts > 1).sum(), 1))
    ]
    ranks = np.full(ratings.n_books, -1, np.int32)
    ranks[books] = np.arange(len(books))
    subset = replace(ratings, books=ranks[ratings.books]).filter_rows(ranks[ratings.books] >= 0)
    history_lengths = subset.by_reader.row_lengths
    mean_length = (
        history_lengths[history_lengths > 1].mean() if (history_lengths > 1).any() else 1.0
    )
    reader_weights = (2 * mean_length / (history_lengths + mean_length)).astype(np.float32)
    gram = compute_weighted_gram(subset.by_book, subset.by_reader, reader_weights, len(books))
    ridge = max(RIDGE_SCALE * mean_length, MIN_RIDGE)
    gram[np.diag_indices_from(gram)] += ridge + DROPOUT * np.diag(gram)
    _add_side_information(gram, books, ratings.authors, content)
    cholesky, _ = lapack.spotrf(gram.T, overwrite_a=True)
    inverse_upper, _ = lapack.spotri(cholesky, overwrite_c=True)
    targets, weights = _select_top_weights(inverse_upper)
    return EaseModel(books.astype(np.int32), books[targets].astype(np.int32), weights)


def _add_side_information(
    gram: Floats32, books: NDArray[np.intp], authors: Ints32, content: ContentVectors | None
) -> None:
    """Add the similarities of authors and tags to `gram`, whose rows are `books`, in place."""
    tags = _reweight_tags(content, books) if content else None
    for start in range(0, len(books), BLOCK_ROWS):
        row_slice = slice(start, start + BLOCK_ROWS)
        gram[row_slice][authors[books[row_slice], None] == authors[books]] += AUTHOR_READERS
        if tags is not None:
            gram[row_slice] += (tags @ (TAG_READERS * tags[row_slice]).T.toarray()).T


def _reweight_tags(content: ContentVectors, books: NDArray[np.intp]) -> csr_array:
    """Return the unit tag vectors of `books`, with less weight on rare tags than in `content`."""
    idf = np.log((content.has_tags.sum() + 1) / content.tag_book_counts.clip(1))
    tags = content.tags[books]
    tags.data = tags.data * (idf**TAG_IDF_EXPONENT).astype(np.float32)[tags.indices]
    tags.data /= np.repeat(np.sqrt(tags.power(2).sum(axis=1)), np.diff(tags.indptr))
    return tags


def _select_top_weights(inverse_upper: Floats32) -> tuple[Ints32, Floats32]:
    """Return the columns and values of B's largest magnitudes per row, from P's upper triangle."""
    k = min(EASE_LINKS, len(inverse_upper))
    scale = -1 / np.diag(inverse_upper)

    def select_block(row_slice: slice) -> tuple[NDArray[np.intp], Floats32]:
        block = (inverse_upper[:, row_slice].T + inverse_upper[row_slice]) * scale
        np.fill_diagonal(block[:, row_slice], 0)
        targets = np.argpartition(np.abs(block), -k, axis=1)[:, -k:].copy()
        return targets, np.take_along_axis(block, targets, axis=1)

    tasks = ((slice(start, start + BLOCK_ROWS),) for start in range(0, len(scale), BLOCK_ROWS))
    targets, weights = zip(*map_parallel(select_block, tasks, 0, MAX_BLOCK_THREADS), strict=True)
    return np.concatenate(targets), np.concatenate(weights)
