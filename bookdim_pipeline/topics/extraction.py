"""Selects a book's topics from its candidates, and adds their statistics and quotes.

Only a sample of each candidate's sentences is embedded.
"""

from collections.abc import Callable, Sequence
from itertools import chain, islice, repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bookdim_pipeline.core.linalg import normalize_rows
from bookdim_pipeline.core.parallel import map_parallel
from bookdim_pipeline.core.significance import compute_wilson_interval
from bookdim_pipeline.core.types import Floats, Row
from bookdim_pipeline.reviews.rating_thresholds import MAX_HATER_STARS, MIN_LOVER_STARS
from bookdim_pipeline.topics.candidates import BookSentences, Candidate
from bookdim_pipeline.topics.claims import compute_topic_claims
from bookdim_pipeline.topics.clusters import Vectors
from bookdim_pipeline.topics.tone import GENERIC_SENTENCES, compute_tones
from bookdim_pipeline.topics.word_vectors import Embed, embed_keyword_lists, embed_words

MAX_TOPICS = 10
MAX_REACTIONS = 3
CLUSTER_SAMPLE_SIZE = 6
QUOTE_SAMPLE_SIZE = 3
SIDE_QUOTE_SAMPLE_SIZE = 4
MIN_ALIGNMENT = 0.22  # the mean cosine between a cluster's sentences and its keywords
MIN_QUOTE_TONE = 0.75  # in standard deviations of the tone of the book's embedded sentences


class Topics(NamedTuple):
    """Rows of book_topics, without the columns that link books, and of review_topics."""

    topics: list[Row]
    mentions: list[Row]


def find_topics(books: Sequence[BookSentences], embed: Embed, review_count: int = 0) -> Topics:
    """Extract the topics of `books`. `embed` gets all books' texts at once, for full batches.

    `review_count` is the size of the enclosing job, as `map_parallel` takes it.
    """
    words = sorted(set(chain.from_iterable(book.words for book in books)))
    index_by_word = {word: index for index, word in enumerate(words)}
    word_vectors = embed_words(words, embed)
    tasks = ((book, word_vectors[[index_by_word[word] for word in book.words]]) for book in books)
    candidate_lists = map_parallel(BookSentences.find_candidates, tasks, review_count)
    selectors = [_TopicSelector(*pair) for pair in zip(books, candidate_lists, strict=True)]
    sentence_lists = [GENERIC_SENTENCES, *(selector.list_sentences() for selector in selectors)]
    generic_vectors, *sentence_vectors = _embed_groups(sentence_lists, embed)
    keyword_vectors = _embed_groups(
        [[topic.keywords for topic in selector.candidates] for selector in selectors],
        lambda keyword_lists: embed_keyword_lists(keyword_lists, embed),
    )
    output = Topics([], [])
    row_tasks = zip(selectors, sentence_vectors, keyword_vectors, repeat(generic_vectors))
    for topics, mentions in map_parallel(_TopicSelector.build_rows, row_tasks, 0):
        output.topics.extend(topics)
        output.mentions.extend(mentions)
    return output


def _embed_groups[T](
    groups: Sequence[Sequence[T]], embed: Callable[[list[T]], Vectors]
) -> list[Vectors]:
    """Embed the items of all `groups` in one call, and return the vectors by group."""
    vectors = embed(list(chain.from_iterable(groups)))
    return np.split(vectors, np.cumsum(list(map(len, groups))))[:-1]


def _sample_evenly(rows: NDArray[np.intp], size: int) -> list[int]:
    size = min(size, len(rows))
    return [int(rows[(2 * index + 1) * len(rows) // (2 * size)]) for index in range(size)]


class _TopicSelector:
    """The candidates of one book, and the sample of their sentences that is embedded."""

    def __init__(self, book: BookSentences, candidates: Sequence[Candidate]) -> None:
        self._book = book
        reactions = [topic for topic in candidates if topic.is_reaction][:MAX_REACTIONS]
        self.candidates = reactions + [topic for topic in candidates if not topic.is_reaction]
        self._stars = book.stars[book.review_indices]
        self._side_masks = (self._stars >= MIN_LOVER_STARS, self._stars <= MAX_HATER_STARS)
        rows = chain.from_iterable(map(self._sample_sentences, self.candidates))
        self._rows = np.unique(np.fromiter(rows, np.intp))

    def _sample_sentences(self, topic: Candidate) -> list[int]:
        rows = [] if topic.is_reaction else _sample_evenly(topic.rows, CLUSTER_SAMPLE_SIZE)
        rows += topic.quote_rows[:QUOTE_SAMPLE_SIZE]
        for is_side in self._side_masks:
            rows += islice(filter(is_side.__getitem__, topic.quote_rows), SIDE_QUOTE_SAMPLE_SIZE)
        return rows

    def list_sentences(self) -> list[str]:
        """Return the sentences whose vectors `build_rows` takes."""
        return [self._book.masked_sentences[row] for row in self._rows]

    def build_rows(
        self, vectors: Vectors, keyword_vectors: Vectors, generic_vectors: Vectors
    ) -> Topics:
        """Return the book's topics, numbered by descending reader count.

        The arguments embed `list_sentences()`, the keywords of `candidates`, and `GENERIC_SENTENCES`.
        """
        output = Topics([], [])
        if not self.candidates:
            return output
        alignments = keyword_vectors @ normalize_rows(vectors - generic_vectors.mean(axis=0)).T
        pairs = list(zip(self.candidates, alignments, strict=True))
        scores = np.array([self._score_candidate(*pair) for pair in pairs])
        best_indices = np.argsort(-scores, kind="stable")[:MAX_TOPICS]
        selected_pairs = [pairs[index] for index in best_indices if scores[index] > 0]
        if not selected_pairs:
            return output
        selected_pairs.sort(key=lambda pair: -pair[0].reader_count)
        book = self._book
        has_topic = np.zeros((len(book.stars), len(selected_pairs)), bool)
        for index, (topic, _) in enumerate(selected_pairs):
            has_topic[book.review_indices[topic.rows], index] = True
        sentence_counts = np.bincount(book.review_indices, minlength=len(book.stars)).astype(float)
        claims = compute_topic_claims(
            has_topic, book.stars, sentence_counts, np.random.default_rng(0)
        )
        tones = compute_tones(vectors, self._stars[self._rows], generic_vectors)
        for index, (topic, alignment) in enumerate(selected_pairs):
            key = {"book_id": book.book_id, "topic": index + 1}
            output.topics.append(
                key | self._build_topic_row(topic, alignment, tones) | claims[index]
            )
            output.mentions.extend(key | row for row in self._build_mention_rows(topic))
        return output

    def _score_candidate(self, topic: Candidate, alignment: Vectors) -> float:
        """Return the priority of `topic`, or 0 if its sentences are not about its keywords.

        The sample is independent of the stars, because the selected topics are tested against them.
        """
        if topic.is_reaction:
            return np.inf
        indices = np.searchsorted(self._rows, _sample_evenly(topic.rows, CLUSTER_SAMPLE_SIZE))
        mean_alignment = float(alignment[indices].mean())
        return topic.reader_count * mean_alignment if mean_alignment >= MIN_ALIGNMENT else 0

    def _build_topic_row(self, topic: Candidate, alignment: Vectors, tones: Floats) -> Row:
        book = self._book
        indices = np.flatnonzero(np.isin(self._rows, topic.rows))
        rows = self._rows[indices]

        def select_quote(
            scores: Floats | Vectors, quote_rows: list[int], min_score: float
        ) -> str | None:
            """Return the sentence of `quote_rows` with the top score, if it has `min_score`."""
            is_eligible = np.isin(rows, quote_rows) & (scores >= min_score)
            if not is_eligible.any():
                return None
            return book.sentences[rows[is_eligible][scores[is_eligible].argmax()]]

        is_lover, is_hater = (is_side[rows] for is_side in self._side_masks)
        share_low, share_high = compute_wilson_interval(topic.reader_count, len(book.stars))
        return {
            "keywords": topic.keywords,
            "share": topic.reader_count / len(book.stars),
            "share_low": share_low,
            "share_high": share_high,
            "n_readers": topic.reader_count,
            "quote": select_quote(
                alignment[indices], topic.quote_rows[:QUOTE_SAMPLE_SIZE], -np.inf
            ),
            "lover_quote": select_quote(
                tones[indices] * is_lover, topic.quote_rows, MIN_QUOTE_TONE
            ),
            "hater_quote": select_quote(
                -tones[indices] * is_hater, topic.quote_rows, MIN_QUOTE_TONE
            ),
        }

    def _build_mention_rows(self, topic: Candidate) -> list[Row]:
        """Return a row for each review that mentions `topic`, with its most similar sentence."""
        review_indices = self._book.review_indices[topic.rows]
        return [
            {
                "review": int(review_indices[index]),
                "sentence": self._book.sentences[topic.rows[index]],
                "closeness": float(topic.similarities[index]),
            }
            for index in np.sort(np.unique(review_indices, return_index=True)[1])
        ]
