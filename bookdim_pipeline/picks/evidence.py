"""The evidence that links two books: shared readers, or agreement in content."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from bookdim_pipeline.ratings.data import Floats32

if TYPE_CHECKING:
    from bookdim_pipeline.content.vectors import ContentVectors

MIN_SHARED_READERS = 3
# Prolific readers link any two books by chance, so a smaller overlap is weak evidence.
STRONG_SHARED_READERS = 10
STRONG_OVERLAP_COSINE = 0.18
MIN_CONTENT_SIMILARITY = 0.25
AGREEMENT_FRACTION = 0.02
MIN_AGREEMENT_BOOKS = 20
MAX_SAMPLE_BOOKS = 2000
MAX_QUOTED_TAGS = 3
BLOCK_ROWS = 50_000


def mark_strong_overlaps(
    shared_counts: NDArray[np.number], cosines: NDArray[np.floating]
) -> NDArray[np.bool_]:
    """Mark the pairs whose shared readers are many, or a large part of both books' readers."""
    is_large_part = (shared_counts >= MIN_SHARED_READERS) & (cosines >= STRONG_OVERLAP_COSINE)
    return np.asarray(is_large_part | (shared_counts >= STRONG_SHARED_READERS))


def _compute_agreement_thresholds(
    content: "ContentVectors", books: NDArray[np.integer]
) -> Floats32:
    """Return the similarity above which another book's content matches that of each of `books`.

    At most AGREEMENT_FRACTION of a sample of the catalogue exceeds it, or MIN_AGREEMENT_BOOKS in a
    small catalogue.
    """
    population = np.flatnonzero(content.has_tags | content.has_description)
    sample = population[:: 1 + len(population) // MAX_SAMPLE_BOOKS]
    similarities = content.compute_similarities(sample, books)
    top_count = max(MIN_AGREEMENT_BOOKS, int(AGREEMENT_FRACTION * len(similarities)))
    rank = max(len(similarities) - 1 - top_count, 0)
    quantiles = np.partition(similarities, rank, axis=0)[rank]
    # The 1e-4 margin puts all books that tie with the quantile below the threshold.
    return np.asarray(np.maximum(quantiles + 1e-4, MIN_CONTENT_SIMILARITY))


def find_cells(mask: NDArray[np.bool_]) -> tuple[NDArray[np.intp], ...]:
    """Return `np.nonzero(mask)`, which itself has a fast path only for one dimension."""
    return np.unravel_index(np.flatnonzero(mask), mask.shape)


def mark_agreement(
    content: "ContentVectors",
    books: NDArray[np.integer],
    other_books: NDArray[np.integer],
    similarities: Floats32,
) -> NDArray[np.bool_]:
    """Mark the pairs that agree in content. `books` and `other_books` broadcast to `similarities`.

    A pair agrees if its similarity exceeds the threshold of its element of `books`, and rests on
    specific evidence: a description of each book, or a specific tag of both.
    """
    thresholds = _compute_agreement_thresholds(content, books.ravel()).reshape(books.shape)
    has_agreement = similarities > thresholds
    cells = find_cells(has_agreement)
    first_books, second_books = (
        np.broadcast_to(indices, similarities.shape)[cells] for indices in (books, other_books)
    )
    is_specific = content.has_description[first_books] & content.has_description[second_books]
    is_specific[~is_specific] = (
        find_specific_tags(content, first_books[~is_specific], second_books[~is_specific]) >= 0
    )
    has_agreement[cells] = is_specific
    return np.asarray(has_agreement)


def find_specific_tags(
    content: "ContentVectors", first_books: NDArray[np.integer], second_books: NDArray[np.integer]
) -> NDArray[np.intp]:
    """Return the index of each pair's heaviest specific tag that both books have, or -1.

    A tag is specific if at most AGREEMENT_FRACTION of the tagged books have it, or
    MIN_AGREEMENT_BOOKS in a small catalogue.
    """
    max_book_count = max(MIN_AGREEMENT_BOOKS, AGREEMENT_FRACTION * content.has_tags.sum())
    tag_indices = np.full(len(first_books), -1)
    for start in range(0, len(first_books), BLOCK_ROWS):
        block = slice(start, start + BLOCK_ROWS)
        products = content.tags[first_books[block]].multiply(content.tags[second_books[block]])
        cells = products.tocoo()
        indices = np.flatnonzero(content.tag_book_counts[cells.col] <= max_book_count)
        indices = indices[np.argsort(-cells.data[indices], kind="stable")]
        rows, first_indices = np.unique(cells.row[indices], return_index=True)
        tag_indices[start + rows] = cells.col[indices[first_indices]]
    return tag_indices


def describe_content_agreement(
    content: "ContentVectors", first_index: int, second_index: int
) -> str:
    """Name the heaviest tags of both books if one of their tags is specific, or else the descriptions."""
    if find_specific_tags(content, np.array([first_index]), np.array([second_index]))[0] < 0:
        return format_agreement([])
    tags = content.list_tags(first_index, content.tags[[second_index]].toarray()[0])
    return format_agreement(tags[:MAX_QUOTED_TAGS])


def format_agreement(tags: list[str]) -> str:
    return f"both tagged {' / '.join(tags)}" if tags else "similar description"
