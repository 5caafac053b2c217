"""The sentences, words and vectors that concepts are matched with, cached between queries."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd

from bookdim_pipeline.core import progress
from bookdim_pipeline.core.cache_directories import is_writable
from bookdim_pipeline.core.hashing import hash_value
from bookdim_pipeline.core.types import Row
from bookdim_pipeline.embedding.encoder_table import load_encoder_spec, open_sentence_cache
from bookdim_pipeline.embedding.texts import embed_texts
from bookdim_pipeline.embedding.vector_cache import CacheMissTracker, VectorCache, hash_texts
from bookdim_pipeline.embedding.vector_index import VectorIndex, to_vector_table
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.json_cache import read_json_cache, write_json_cache
from bookdim_pipeline.storage.resource_errors import translate_disk_errors
from bookdim_pipeline.topics.cached_vectors import read_cached_vectors
from bookdim_pipeline.topics.clusters import Vectors
from bookdim_pipeline.topics.concept_matching import SentenceWords, index_words
from bookdim_pipeline.topics.sentences import find_premise_terms, split_book
from bookdim_pipeline.topics.tables import hash_book
from bookdim_pipeline.topics.word_vectors import Embed

TEXTS_PER_CHUNK = 2048  # between two progress reports
MIN_ANNOUNCED_TEXTS = 100
PROGRESS_TASK = "Embedding the sentences"


class IndexedBook(NamedTuple):
    """The fields of a book's `Sentences` and `SentenceWords`, and its premise terms."""

    texts: list[str]
    masked_texts: list[str]
    review_indices: list[int]
    language: str
    vocabulary: list[str]
    word_indices: list[int]
    word_offsets: list[int]
    premise_terms: list[str]

    @property
    def words(self) -> SentenceWords:
        return SentenceWords(self.vocabulary, self.word_indices, self.word_offsets)


def load_indexed_book(
    data_directory: DataDirectory, book: Row, reviews: pd.DataFrame, keep_terms: Sequence[str]
) -> IndexedBook:
    """Return the sentences of `reviews`, the rows of selected_reviews for `book`."""
    path = data_directory.topics / f"{hash_value(book['book_id'])}-sentences.json"
    fingerprint = hash_book(reviews, book["title"], book["author"], keep_terms)
    cached = read_json_cache(path)
    if cached.get("fingerprint") == fingerprint:
        return IndexedBook(*cached["fields"])
    texts = reviews["review_text"]
    sentences = split_book(texts.tolist(), book["title"], book["author"], keep_terms)
    indexed_book = IndexedBook(
        sentences.texts,
        sentences.masked_texts,
        sentences.review_indices.tolist(),
        sentences.language,
        *index_words(sentences.texts, sentences.language),
        sorted(find_premise_terms(texts[~reviews["spoiler"]].tolist())),
    )
    with suppress(OSError):  # The data directory may be read-only.
        write_json_cache(path, {"fingerprint": fingerprint, "fields": indexed_book})
    return indexed_book


@contextmanager
def open_embedded_texts(
    data_directory: DataDirectory, model: str, words: Sequence[str], sentences: Sequence[str]
) -> Iterator[Embed]:
    """Embed the uncached texts with `model`, and yield a function that looks up their vectors.

    The vectors of `words`, which every book needs, are held in memory. The cache is separate from
    that of the topics, which a run prunes.
    """
    spec = load_encoder_spec(data_directory.require_table("encoder"), model)
    caches = [
        open_sentence_cache(data_directory, spec),
        VectorCache(data_directory.vectors / f"{spec.encoder_key}-concepts"),
    ]
    with TemporaryDirectory() as temp_directory:
        if not is_writable(data_directory.internal_directory):
            progress.emit_warning(f"{data_directory.root} is read-only, so no vector is cached.")
            caches.append(VectorCache(Path(temp_directory)))
        *source_caches, cache = caches
        texts = [*words, *sentences]
        keys = hash_texts(texts)
        rows = np.flatnonzero(CacheMissTracker(cache).mark_missing(keys))
        with translate_disk_errors(cache.directory):
            for source_cache in source_caches if len(rows) else []:
                is_cached, cached = read_cached_vectors(keys[rows], source_cache)
                if cached:
                    cache.add(to_vector_table(keys[rows[is_cached]], cached))
                    rows = rows[~is_cached]
            if len(rows) >= MIN_ANNOUNCED_TEXTS:
                progress.emit_warning(
                    f"Embedding {len(rows):,} sentences and words, which later concepts reuse. "
                    "An interrupted command resumes, and naming fewer books is faster."
                )
            for chunk_index, chunk in enumerate(batched(rows.tolist(), TEXTS_PER_CHUNK)):
                if len(rows) >= MIN_ANNOUNCED_TEXTS:
                    progress.report_progress(
                        PROGRESS_TASK, chunk_index * TEXTS_PER_CHUNK, len(rows)
                    )
                embed_texts([texts[row] for row in chunk], spec, cache)
            progress.report_progress(PROGRESS_TASK, len(rows), len(rows))
        index = VectorIndex()
        index.add_files(cache.list_files())
        word_vectors = index.read(index.locate_keys(keys[: len(words)])).vectors
        row_by_word = {word: row for row, word in enumerate(words)}

        def look_up_vectors(queries: list[str]) -> Vectors:
            if all(query in row_by_word for query in queries):
                return word_vectors[[row_by_word[query] for query in queries]]
            return index.read(index.locate_keys(hash_texts(queries))).vectors

        yield look_up_vectors
