"""Chooses the books whose selection a time budget leaves for a later run."""

import timeit
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
from joblib import cpu_count

from bookdim_pipeline.core.budget import Budget
from bookdim_pipeline.core.parallel import MIN_REVIEWS_FOR_PROCESSES
from bookdim_pipeline.core.types import Row
from bookdim_pipeline.reviews import selection
from bookdim_pipeline.reviews.candidates import Candidates
from bookdim_pipeline.reviews.config import SelectionConfig
from bookdim_pipeline.reviews.masking_batches import BATCH_REVIEW_COUNT, add_embedded_texts

# Each run selects at least this many candidates, so a small input is never deferred.
MIN_REVIEW_COUNT = MIN_REVIEWS_FOR_PROCESSES
# The fractions of the remaining time after which no further book is selected. A book with fewer
# than `draw_size` candidates cannot get an entropy score, so it has the lower limit.
TIME_FRACTION = 2 / 3
SMALL_BOOK_TIME_FRACTION = 1 / 3
# Selection takes the sample's time for each character on all cores, and this multiple of it on one.
SERIAL_MULTIPLE = 0.15
SAMPLE_BOOK_SIZE = 64
SAMPLE_PASS_COUNT = 5


def find_deferred_books(
    books: Sequence[Row],
    deferrable_ids: Collection[str],
    candidates: Candidates,
    config: SelectionConfig,
    budget: Budget,
) -> list[Row]:
    """Return the least-reviewed `books` among `deferrable_ids` that do not fit in `budget`.

    `books` are records from `Candidates.hash_books`.
    """
    if not deferrable_ids or sum(book["review_count"] for book in books) <= MIN_REVIEW_COUNT:
        return []
    character_seconds = estimate_character_seconds(candidates, config)
    remaining_seconds = budget.get_topic_seconds()
    required_books = [book for book in books if book["book_id"] not in deferrable_ids]
    deferrable_books = sorted(
        (book for book in books if book["book_id"] in deferrable_ids),
        key=lambda book: (-book["review_count"], book["book_id"]),
    )
    character_count = sum(book["character_count"] for book in required_books)
    review_count = 0
    for index, book in enumerate(deferrable_books):
        character_count += book["character_count"]
        is_small = book["review_count"] < budget.draw_size
        max_seconds = remaining_seconds * (SMALL_BOOK_TIME_FRACTION if is_small else TIME_FRACTION)
        if review_count >= MIN_REVIEW_COUNT and character_count * character_seconds > max_seconds:
            return deferrable_books[index:]
        review_count += book["review_count"]
    return []


def estimate_character_seconds(candidates: Candidates, config: SelectionConfig) -> float:
    """Return selection's wall time for each character, from timing a sample on this machine."""
    reviews = candidates.fetch_first_reviews(BATCH_REVIEW_COUNT)
    book_ids = pa.array(np.arange(len(reviews)) // SAMPLE_BOOK_SIZE).cast(pa.string())
    reviews = reviews.append_column("book_id", book_ids)
    languages = selection.resolve_languages(config, candidates.model_revision)

    def select_sample() -> None:
        filtered_reviews = selection.filter_reviews(reviews, config, languages)
        add_embedded_texts(filtered_reviews.to_pandas(), {}, config)

    # The minimum excludes the first pass, which loads the kernels and fills the word caches.
    seconds = min(timeit.repeat(select_sample, repeat=SAMPLE_PASS_COUNT, number=1))
    character_count = int(reviews["characters"].to_numpy().sum())
    return seconds / character_count * (1 / cpu_count() + SERIAL_MULTIPLE)
