"""Builds the book_topics and review_topics tables."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import batched

import numpy as np
import pandas as pd

from bookdim_pipeline import __version__
from bookdim_pipeline.core import progress
from bookdim_pipeline.core.budget import Budget
from bookdim_pipeline.core.hashing import hash_value
from bookdim_pipeline.core.parallel import map_parallel
from bookdim_pipeline.core.types import Row
from bookdim_pipeline.embedding.encoder_selection import EncoderSpec
from bookdim_pipeline.embedding.texts import embed_texts
from bookdim_pipeline.embedding.vector_cache import VectorCache, hash_texts
from bookdim_pipeline.reviews.masking_batches import get_titles_and_authors
from bookdim_pipeline.schemas.metadata import SampleAttributes, TopicAttributes
from bookdim_pipeline.storage.table_writer import TableOutput
from bookdim_pipeline.storage.tables import Table
from bookdim_pipeline.topics.clusters import Vectors

CODE_VERSION = "4"  # Increment it when a book's sentences or topics change.
REVIEW_COLUMNS = ["book_id", "review_text", "rating", "spoiler"]  # those that topics depend on
REVIEW_COST = 10  # the processor time of a review's topics, relative to that of selecting it
BOOKS_PER_BATCH = 64
BOOKS_PER_BUDGETED_BATCH = 4


def select_books(ranked: pd.DataFrame, book_count: int) -> pd.DataFrame:
    """Return `book_count` books: a quarter from the top of `ranked`, the rest by review count."""
    top_ranked_books = ranked.dropna(subset="entropy").head(book_count // 4)
    candidates = pd.concat([top_ranked_books, ranked.nlargest(book_count, "n_reviews")])
    return candidates.drop_duplicates("book_id").head(book_count).sort_index()


def hash_book(reviews: pd.DataFrame, *parameters: object) -> str:
    """Return a fingerprint of one book's `reviews`, the `parameters` and the code version."""
    columns = [reviews[name].tolist() for name in REVIEW_COLUMNS]
    return hash_value([__version__, CODE_VERSION, columns, parameters])


class TopicTableBuilder:
    """Extracts the topics of the books whose reviews differ from those of `previous_tables`.

    Args:
        selected_reviews: The reviews of all books.
        spec: The encoder.
        cache: The cache of word and sentence vectors.
        previous_tables: Earlier versions of book_topics, and those of review_topics.
    """

    def __init__(
        self,
        selected_reviews: Table,
        spec: EncoderSpec,
        cache: VectorCache,
        previous_tables: tuple[Sequence[Table], Sequence[Table]] = ((), ()),
    ) -> None:
        self._reviews = selected_reviews
        self._spec = spec
        self._cache = cache
        self._keep_terms = selected_reviews.read_attributes(SampleAttributes).keep_terms
        self._topics, self._mentions = map(_read_rows_by_fingerprint, previous_tables)
        self._used_keys = [np.empty(0, np.uint64)]

    def _embed_texts(self, texts: list[str]) -> Vectors:
        self._used_keys.append(hash_texts(texts))
        return embed_texts(texts, self._spec, self._cache).vectors

    def build_tables(
        self, book_entropy: Table, book_count: int, budget: Budget | None = None
    ) -> tuple[TableOutput, TableOutput]:
        """Return book_topics and review_topics for `book_count` books, in ranking order.

        The result is partial if `budget` expires. If every book is extracted, the unused vectors
        are removed from the cache.
        """
        from bookdim_pipeline.topics.linking import link_topics  # slow to import

        books = select_books(book_entropy.read_frame(), book_count)
        names = get_titles_and_authors(books)
        job_size = REVIEW_COST * int(books["n_used"].sum())
        fingerprints: dict[str, str] = {}
        extracted_count = 0
        for batch_ids in batched(names, BOOKS_PER_BUDGETED_BATCH if budget else BOOKS_PER_BATCH):
            progress.report_progress("book_topics", len(fingerprints), len(books))
            frame = self._reviews.read_books(batch_ids, REVIEW_COLUMNS).to_pandas()
            changed_books = {}
            for book_id, reviews in frame.groupby("book_id"):
                arguments = (reviews, *names[book_id], self._keep_terms)
                fingerprints[book_id] = hash_book(*arguments, self._spec.encoder_key)
                if not self._has_rows(fingerprints[book_id]):
                    changed_books[fingerprints[book_id]] = arguments
            # So that every run makes progress, an expired budget applies only after one batch,
            # unless `book_entropy` is partial.
            is_expired = budget and budget.get_topic_seconds() < 0
            if changed_books and not (is_expired and (extracted_count or book_entropy.is_partial)):
                self._extract_topics(changed_books, job_size * len(changed_books) // len(batch_ids))
                extracted_count += len(changed_books)
        fingerprints = {
            key: fingerprints[key] for key in names if self._has_rows(fingerprints[key])
        }
        topics, mentions = (
            [row for fingerprint in fingerprints.values() for row in rows[fingerprint]]
            for rows in (self._topics, self._mentions)
        )
        topics = link_topics(topics, self._embed_texts)
        if pending_count := len(books) - len(fingerprints):
            progress.emit_warning(f"The budget left the topics of {pending_count} books for later.")
        if extracted_count == len(books):
            self._cache.retain_keys(np.concatenate(self._used_keys))
        attributes = TopicAttributes(
            book_ids=list(fingerprints), fingerprints=fingerprints, is_partial=pending_count > 0
        )
        return TableOutput(topics, attributes=attributes), TableOutput(
            mentions, attributes=attributes
        )

    def _has_rows(self, fingerprint: str) -> bool:
        return fingerprint in self._topics and fingerprint in self._mentions

    def _extract_topics(self, books: Mapping[str, tuple[object, ...]], job_size: int) -> None:
        """Store the rows of `books`, which maps fingerprints to the arguments of BookSentences."""
        from bookdim_pipeline.topics.candidates import BookSentences  # slow to import
        from bookdim_pipeline.topics.extraction import find_topics

        sentences = list(map_parallel(BookSentences, books.values(), job_size))
        topics, mentions = map(_group_by_book, find_topics(sentences, self._embed_texts, job_size))
        for fingerprint, book in zip(books, sentences, strict=True):
            self._topics[fingerprint] = topics[book.book_id]
            self._mentions[fingerprint] = mentions[book.book_id]


def _group_by_book(rows: Sequence[Row]) -> dict[str, list[Row]]:
    rows_by_book = defaultdict(list)
    for row in rows:
        rows_by_book[row["book_id"]].append(row)
    return rows_by_book


def _read_rows_by_fingerprint(tables: Sequence[Table]) -> dict[str, list[Row]]:
    rows_by_fingerprint = {}
    for table in tables:
        rows_by_book = _group_by_book(table.read().to_pylist())
        for book_id, fingerprint in table.read_attributes(TopicAttributes).fingerprints.items():
            rows_by_fingerprint[fingerprint] = rows_by_book[book_id]
    return rows_by_fingerprint
