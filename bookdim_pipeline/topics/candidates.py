"""Finds a book's candidate topics from word vectors, without embedding its sentences."""

from collections.abc import Iterator, Sequence
from itertools import chain, compress
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import csr_array

from bookdim_pipeline.core.linalg import normalize_rows
from bookdim_pipeline.topics.clusters import Vectors, assign_sentences, fit_centroids
from bookdim_pipeline.topics.keywords import MAX_KEYWORDS, Vocabulary
from bookdim_pipeline.topics.reactions import find_reactions
from bookdim_pipeline.topics.sentences import (
    find_premise_terms,
    is_quotable,
    is_self_contained,
    split_book,
)

MAX_REVIEWS = 400
MIN_READERS = 4
MIN_REVIEW_FRACTION = 0.05
MIN_SIGNIFICANCE = 16  # the sum of -log10(p) over a topic's keywords
MIN_MENTION_COSINE = 0.25  # between a sentence with a keyword and the centroid
MIN_KEYWORD_COSINE = 0.2  # between a keyword and the centroid
MAX_OVERLAP = 0.5  # the fraction of a cluster's sentences that more significant clusters may have
MIN_WORD_SENTENCES = 2  # A rarer word is not embedded.
TARGET_FIT_SENTENCES = 2000
# The range of the sentences per review that fit the centroids, so that no review dominates them.
FIT_SENTENCE_LIMITS = (10, 30)
QUOTE_BONUS = 0.2  # added to a quote's cosine with the centroid, for each desirable property
MAX_SHORT_QUOTE_LENGTH = 200


class Candidate(NamedTuple):
    """A possible topic. Each of its sentences uses one of `keywords`, in some form."""

    keywords: list[str]
    rows: NDArray[np.intp]  # the indices of its sentences, by descending similarity
    similarities: Vectors  # their cosines with its centroid
    quote_rows: list[int]  # those that may be quoted, best first
    reader_count: int
    is_reaction: bool


class BookSentences:
    """The sentences and terms of one book. `reviews` are its rows of selected_reviews."""

    def __init__(
        self,
        reviews: pd.DataFrame,
        title: str | None,
        author: str | None,
        keep_terms: Sequence[str] = (),
    ) -> None:
        reviews = reviews.head(MAX_REVIEWS)
        self.book_id = reviews["book_id"].iloc[0]
        self.sentences, self.masked_sentences, self.review_indices, language = split_book(
            reviews["review_text"].tolist(), title, author, keep_terms
        )
        self.stars = reviews["rating"].to_numpy(float, na_value=np.nan)
        is_spoiler_review = reviews["spoiler"].to_numpy(bool)
        self._is_spoiler = is_spoiler_review[self.review_indices]
        self._premise_terms = find_premise_terms(
            reviews["review_text"][~is_spoiler_review].tolist()
        )
        title_and_author = f"{(title or '').partition(' (')[0]} {author or ''}"
        self._vocabulary = Vocabulary(
            self.sentences, language, title_and_author, self._premise_terms
        )
        self._words_by_sentence = [
            self._list_words(terms, sentence.casefold())
            for terms, sentence in zip(self._vocabulary.terms, self.masked_sentences, strict=True)
        ]
        self.words = sorted(set(chain.from_iterable(self._words_by_sentence)))

    def _list_words(self, terms: set[str], masked_sentence: str) -> list[str]:
        """Return the recurring single words among `terms` that are no names."""
        return sorted(
            term
            for term in terms
            if " " not in term
            and self._vocabulary.sentence_counts[term] >= MIN_WORD_SENTENCES
            and term in masked_sentence
        )

    def find_candidates(self, word_vectors: Vectors) -> list[Candidate]:
        """Return the clusters, then the reactions by descending reader count.

        `word_vectors` embed `words`.
        """
        if self.words:
            word_vectors = normalize_rows(word_vectors - word_vectors.mean(axis=0))
        vectors = self._average_word_vectors(word_vectors)
        reactions = sorted(self._iter_reactions(vectors), key=lambda topic: -topic.reader_count)
        min_reader_count = max(MIN_READERS, MIN_REVIEW_FRACTION * len(self.stars))
        candidates = [*self._iter_clusters(vectors, word_vectors), *reactions]
        return [topic for topic in candidates if topic.reader_count >= min_reader_count]

    def _average_word_vectors(self, word_vectors: Vectors) -> Vectors:
        """Return each sentence's mean-centred unit vector, or zeros if it has none of `words`."""
        vectors = np.zeros((len(self.sentences), word_vectors.shape[1]), np.float32)
        if self.words:
            index_by_word = {word: index for index, word in enumerate(self.words)}
            indices = [index_by_word[word] for words in self._words_by_sentence for word in words]
            offsets = np.cumsum([0, *map(len, self._words_by_sentence)])
            rows = np.flatnonzero(np.diff(offsets))
            word_counts = csr_array((np.ones(len(indices), np.float32), indices, offsets))
            vectors = normalize_rows(word_counts @ word_vectors)
            vectors[rows] = normalize_rows(vectors[rows] - vectors[rows].mean(axis=0))
        return vectors

    def _iter_clusters(self, vectors: Vectors, word_vectors: Vectors) -> Iterator[Candidate]:
        limit = np.clip(TARGET_FIT_SENTENCES // len(self.stars), *FIT_SENTENCE_LIMITS)
        first_rows = np.searchsorted(self.review_indices, self.review_indices)
        is_fitted = (np.arange(len(vectors)) - first_rows < limit) & vectors.any(axis=1)
        centroids = fit_centroids(vectors[is_fitted], self.review_indices[is_fitted])
        # A review that warns of spoilers counts towards a topic, but contributes no keywords.
        memberships = assign_sentences(vectors, centroids) & ~self._is_spoiler
        is_unrelated = centroids @ word_vectors.T < MIN_KEYWORD_COSINE
        keyword_scores = [
            self._vocabulary.find_keywords(
                np.flatnonzero(is_member), self.review_indices, set(compress(self.words, word_mask))
            )
            for is_member, word_mask in zip(memberships, is_unrelated, strict=True)
        ]
        significances = np.array([sum(scores.values()) for scores in keyword_scores])
        used_keywords: set[str] = set()
        is_used = np.zeros(len(vectors), bool)
        for index in np.argsort(-significances, kind="stable"):
            keywords = list(keyword_scores[index])
            if significances[index] < MIN_SIGNIFICANCE or keywords[0] in used_keywords:
                continue
            similarities = vectors @ centroids[index]
            has_keyword = self._vocabulary.mark_keyword_sentences(keywords)
            rows = np.flatnonzero(has_keyword & (similarities > MIN_MENTION_COSINE))
            if is_used[rows].sum() < MAX_OVERLAP * len(rows):
                used_keywords.update(keywords)
                is_used[rows] = True
                yield self._build_candidate(keywords, rows, similarities[rows], False)

    def _iter_reactions(self, vectors: Vectors) -> Iterator[Candidate]:
        for rows_by_keyword in find_reactions(self.masked_sentences).values():
            reader_counts = {
                keyword: len(np.unique(self.review_indices[rows]))
                for keyword, rows in rows_by_keyword.items()
            }
            keywords = sorted(reader_counts, key=lambda term: -reader_counts[term])[:MAX_KEYWORDS]
            rows, keyword_counts = np.unique(
                np.concatenate([rows_by_keyword[keyword] for keyword in keywords]),
                return_counts=True,
            )
            centroid = normalize_rows(keyword_counts.astype(np.float32) @ vectors[rows])
            yield self._build_candidate(keywords, rows, vectors[rows] @ centroid, True)

    def _build_candidate(
        self, keywords: list[str], rows: NDArray[np.intp], similarities: Vectors, is_reaction: bool
    ) -> Candidate:
        order = np.argsort(-similarities, kind="stable")
        quote_scores = {
            int(row): similarity
            + QUOTE_BONUS * _count_quote_merits(self.sentences[row], keywords[0])
            for row, similarity in zip(rows, similarities, strict=True)
            if not self._is_spoiler[row] and is_quotable(self.sentences[row], self._premise_terms)
        }
        return Candidate(
            keywords,
            rows[order],
            similarities[order],
            sorted(quote_scores, key=lambda row: -quote_scores[row]),
            len(np.unique(self.review_indices[rows])),
            is_reaction,
        )


def _count_quote_merits(sentence: str, top_keyword: str) -> int:
    has_top_keyword = top_keyword.casefold() in sentence.casefold()
    return has_top_keyword + is_self_contained(sentence) + (len(sentence) <= MAX_SHORT_QUOTE_LENGTH)
