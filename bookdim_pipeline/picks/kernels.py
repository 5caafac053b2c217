"""Numba kernels that count the co-occurrences of books in readers' histories.

`by_book` is the book-by-reader CSR matrix, and `by_reader` is its transpose.
"""

from typing import Any

import numpy as np
from numba import prange

from bookdim_pipeline.ratings.kernels import jit_parallel

TASK_COUNT = 16
MAX_BOOK_READERS = 2000  # A book with more readers uses a strided sample of them.
MAX_HISTORY_LENGTH = 3000  # Longer histories are skipped: weak signal at quadratic cost.
SHRINKAGE = 5  # Added to each book's reader count, so that chance co-occurrences score low.


@jit_parallel
def find_nearest_books(by_book: Any, by_reader: Any, rating_counts: Any, books: Any, k: int) -> Any:
    """Return the top `k` neighbours of each of `books`, their co-occurrence counts and cosines.

    cosine(i, j) = shared(i, j) / sqrt((n_i + SHRINKAGE) * (n_j + SHRINKAGE)), where n is
    `rating_counts`. Rows are sorted by descending cosine and padded with the book index -1.
    """
    reader_counts = np.diff(by_book.indptr)
    inverse_norms = (1 / np.sqrt(rating_counts + SHRINKAGE)).astype(np.float32)
    neighbours = np.full((len(books), k), -1, np.int32)
    shared_counts = np.zeros((len(books), k), np.int32)
    cosines = np.zeros((len(books), k), np.float32)
    for task_index in prange(TASK_COUNT):
        # int16 holds MAX_BOOK_READERS, and lets more of the accumulator fit in the CPU cache.
        accumulator = np.zeros(len(reader_counts), np.int16)
        candidates = np.empty(len(reader_counts), np.int32)
        for row_index in range(task_index, len(books), TASK_COUNT):
            book = books[row_index]
            candidate_count = 0
            stride = 1 + reader_counts[book] // MAX_BOOK_READERS
            for reader in by_book.indices[by_book.indptr[book] : by_book.indptr[book + 1] : stride]:
                history = by_reader.indices[by_reader.indptr[reader] : by_reader.indptr[reader + 1]]
                for other_book in history[: len(history) * (len(history) <= MAX_HISTORY_LENGTH)]:
                    if other_book != book:
                        candidates[candidate_count] = other_book
                        candidate_count += accumulator[other_book] == 0
                        accumulator[other_book] += 1
            book_scale = stride * inverse_norms[book]
            min_cosine = np.float32(0)
            for other_book in candidates[:candidate_count]:
                shared_count = accumulator[other_book]
                accumulator[other_book] = 0
                cosine = np.float32(shared_count * book_scale * inverse_norms[other_book])
                if cosine <= min_cosine:  # Most candidates are outside the top k.
                    continue
                rank = k - 1
                while rank and cosine > cosines[row_index, rank - 1]:  # Insertion sort.
                    neighbours[row_index, rank] = neighbours[row_index, rank - 1]
                    shared_counts[row_index, rank] = shared_counts[row_index, rank - 1]
                    cosines[row_index, rank] = cosines[row_index, rank - 1]
                    rank -= 1
                neighbours[row_index, rank] = other_book
                shared_counts[row_index, rank] = shared_count
                cosines[row_index, rank] = cosine
                min_cosine = cosines[row_index, k - 1]
    return neighbours, shared_counts, cosines


@jit_parallel
def count_shared_readers(by_book: Any, by_reader: Any, books: Any, targets: Any) -> Any:
    """Return the number of readers of both books[i] and targets[i, j], or 0 for a target of -1.

    Readers are sampled as in `find_nearest_books`, so a count may be a lower bound.
    """
    reader_counts = np.diff(by_book.indptr)
    shared_counts = np.zeros(targets.shape, np.int32)
    for task_index in prange(TASK_COUNT):
        accumulator = np.zeros(
            len(reader_counts) + 1, np.uint16
        )  # It wraps around for non-targets.
        for row_index in range(task_index, len(books), TASK_COUNT):
            book = books[row_index]
            for target in targets[row_index]:
                accumulator[target] = 0
            stride = 1 + reader_counts[book] // MAX_BOOK_READERS
            for reader in by_book.indices[by_book.indptr[book] : by_book.indptr[book + 1] : stride]:
                history = by_reader.indices[by_reader.indptr[reader] : by_reader.indptr[reader + 1]]
                for other_book in history[: len(history) * (len(history) <= MAX_HISTORY_LENGTH)]:
                    accumulator[other_book] += 1
            for column_index in range(targets.shape[1]):
                shared_counts[row_index, column_index] = accumulator[
                    targets[row_index, column_index]
                ]
    return shared_counts


@jit_parallel
def compute_weighted_gram(by_book: Any, by_reader: Any, weights: Any, book_count: int) -> Any:
    """Return X' diag(weights) X, for the binary reader-by-book matrix X of `book_count` columns."""
    gram = np.zeros((book_count, book_count), np.float32)
    for task_index in prange(TASK_COUNT):
        for book in range(task_index, book_count, TASK_COUNT):
            for reader in by_book.indices[by_book.indptr[book] : by_book.indptr[book + 1]]:
                history = by_reader.indices[by_reader.indptr[reader] : by_reader.indptr[reader + 1]]
                for other_book in history:
                    gram[book, other_book] += weights[reader]
    return gram
